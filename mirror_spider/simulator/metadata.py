"""arXiv's side of the simulation: an OAI-PMH service and a snapshot, whose metadata gives the papers' numbers."""

import json
import textwrap
from dataclasses import dataclass
from datetime import timedelta
from email.utils import format_datetime
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from mirror_spider.arxiv.oai import EARLIEST_DAY
from mirror_spider.arxiv.sets import ArxivSet, can_match
from mirror_spider.simulator import prose
from mirror_spider.simulator.exchange import Reply
from mirror_spider.simulator.paper import LICENSE, Paper
from mirror_spider.simulator.registry import Registry
from mirror_spider.simulator.signer import Json

XML = "application/xml"
SNAPSHOT_NAME = "arxiv-metadata-oai-snapshot.json"


def snapshot_line(paper: Paper, changed_on: str) -> Json:
    """With the line breaks and indents that arXiv leaves in its text."""
    dates = (paper.submitted + timedelta(hours=later) for later in range(paper.version))
    return {
        "id": paper.arxiv,
        "authors": prose.authors(paper.random("authors")),
        "title": "\n  ".join(textwrap.wrap(paper.title, 40, break_long_words=False, break_on_hyphens=False)),
        "doi": paper.chosen.doi,
        "categories": " ".join([paper.category, *reversed(paper.cross)]),
        "license": LICENSE,
        "abstract": "  " + paper.abstract.replace(". ", ".\n") + "\n",
        "versions": [
            {"version": f"v{version}", "created": format_datetime(date, usegmt=True)}
            for version, date in enumerate(dates, 1)
        ],
        "update_date": changed_on,
    }


def write_snapshot(registry: Registry, path: Path) -> Path:
    """All that arXiv has, as JSON lines. A name that ends in `.zip` gives them zipped."""
    text = "".join(json.dumps(snapshot_line(*entry)) + "\n" for entry in registry.on_arxiv())
    if path.suffix == ".zip":
        with ZipFile(path, "w", ZIP_DEFLATED) as archive:
            archive.writestr(SNAPSHOT_NAME, text)
    else:
        path.write_text(text)
    return path


@dataclass(frozen=True)
class OaiRoutes:
    """An OAI-PMH service with the habits of arXiv's.

    - It lists papers by their day of change, so a paper that changes moves to the end of the list.
    - A token is a day and an offset into the list from that day. It states an expiry, which is never checked.
    - A set includes aliases and retired archives, and a retired archive is no set.
    - Text is escaped, but control characters are sent as they are.
    """

    registry: Registry
    page_size: int

    def reply(self, query: str) -> Reply:
        arguments = dict(parse_qsl(query))
        verb = arguments.pop("verb", "")
        today = self.registry.today.isoformat()
        if verb not in ("GetRecord", "ListRecords"):
            return oai_error("badVerb", today)
        if verb == "ListRecords" and list(arguments) == ["resumptionToken"]:
            arguments = dict(parse_qsl(unquote(arguments["resumptionToken"])))
            if not arguments.get("skip", "").isdecimal():
                return oai_error("badResumptionToken", today)
        elif "skip" in arguments:
            return oai_error("badArgument", today)
        if arguments.get("metadataPrefix") != "arXivRaw":
            return oai_error("badArgument", today)
        if verb == "GetRecord":
            return self._get_record(arguments.get("identifier", ""), today)
        return self._list_records(arguments, today)

    def _get_record(self, identifier: str, today: str) -> Reply:
        for paper, day in self.registry.on_arxiv():
            if identifier == f"oai:arXiv.org:{paper.arxiv}":
                return _envelope(f"<GetRecord>{_record(paper, day)}</GetRecord>", today)
        return oai_error("idDoesNotExist", today)

    def _list_records(self, arguments: dict[str, str], today: str) -> Reply:
        entries = self.registry.on_arxiv()
        if spec := arguments.get("set"):
            entries = [(paper, day) for paper, day in entries if _is_in_set(paper, spec)]
            if not _is_set(spec, has_papers=bool(entries)):
                return oai_error("badArgument", today)
        if since := arguments.get("from"):
            if not EARLIEST_DAY <= since <= today:
                return oai_error("badArgument", today)
            entries = [(paper, day) for paper, day in entries if day >= since]
        skip = int(arguments.get("skip", 0))
        end = skip + self.page_size
        if skip >= len(entries):
            return oai_error("noRecordsMatch", today)
        if end < len(entries):
            token = self._token(arguments, [day for _, day in entries[skip : end + 1]])
        elif "skip" in arguments:
            token = "<resumptionToken/>"
        else:
            token = ""
        records = "".join(_record(paper, day) for paper, day in entries[skip:end])
        return _envelope(f"<ListRecords>{records}{token}</ListRecords>", today)

    def _token(self, arguments: dict[str, str], days: list[str]) -> str:
        """`days` are those of the page's records, and of the record after them."""
        if days[0] == days[-1]:
            following = {"skip": str(int(arguments.get("skip", 0)) + self.page_size)}
        else:
            following = {"from": days[-1], "skip": str(days.count(days[-1]) - 1)}
        midnight = f"{self.registry.today + timedelta(days=1)}T00:00:00Z"
        text = quote(urlencode(arguments | following))
        return f'<resumptionToken expirationDate="{midnight}">{text}</resumptionToken>'


def oai_error(code: str, today: str = "2025-01-01") -> Reply:
    return _envelope(f'<error code="{code}">Simulated.</error>', today)


def _envelope(content: str, today: str) -> Reply:
    text = (
        '<?xml version="1.0" encoding="UTF-8"?>\n<OAI-PMH xmlns="http://www.openarchives.org/OAI/2.0/">'
        f"<responseDate>{today}T12:00:00Z</responseDate><request>simulator</request>{content}</OAI-PMH>"
    )
    return Reply(body=text.encode(), content_type=XML)


def _set_named(spec: str) -> ArxivSet:
    group, *rest = spec.split(":")
    return ArxivSet(".".join(rest) or group)


def _is_set(spec: str, *, has_papers: bool) -> bool:
    """A made-up category that has papers stands for one that arXiv has added."""
    wanted = _set_named(spec)
    is_well_formed = wanted.spec in (spec, spec.partition(":")[0]) or spec == "physics"
    return is_well_formed and (has_papers or can_match(wanted.name))


def _is_in_set(paper: Paper, spec: str) -> bool:
    if spec == "physics":  # the group, which has more archives than the one of that name
        return any(own.startswith("physics:") for own in _sets(paper))
    return _set_named(spec).holds((paper.category, *paper.cross))


def _sets(paper: Paper) -> list[str]:
    return [ArxivSet(category).spec or "" for category in (paper.category, *paper.cross)]


def _record(paper: Paper, day: str) -> str:
    line = snapshot_line(paper, day)
    sets = "".join(f"<setSpec>{spec}</setSpec>" for spec in _sets(paper))
    versions = "".join(
        f'<version version="{entry["version"]}"><date>{entry["created"]}</date></version>'
        for entry in line["versions"]
    )
    names = ("id", "title", "authors", "categories", "doi", "license", "abstract")
    fields = "".join(f"<{name}>{escape(line[name])}</{name}>" for name in names if line[name])
    return (
        f"<record><header><identifier>oai:arXiv.org:{paper.arxiv}</identifier><datestamp>{day}</datestamp>{sets}"
        f'</header><metadata><arXivRaw xmlns="http://arxiv.org/OAI/arXivRaw/">{fields}{versions}</arXivRaw>'
        "</metadata></record>\n"
    )
