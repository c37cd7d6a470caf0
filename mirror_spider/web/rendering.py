"""Templates. Each page is one file with its style and script inside, so that it works wherever it is put or saved."""

import base64
import hashlib
import json
import re
from datetime import UTC, datetime
from functools import cache
from importlib import resources
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mirror_spider import text
from mirror_spider.catalog.descriptions import notice_text, shown_of
from mirror_spider.limits import KIB
from mirror_spider.store import layout
from mirror_spider.web.typed import MISTAKES

_PAGE_MARK = '<meta name="generator" content="mirror-spider">'
_FEED_MARK = "<generator>mirror-spider</generator>"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode()


def is_ours(body: bytes) -> bool:
    """Whether a run wrote this page or Atom feed, and so may replace it."""
    return any(mark.encode() in body[:KIB] for mark in (_PAGE_MARK, _FEED_MARK))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        optimized=False,  # a run renders each template once, so only the compiling counts
        finalize=_plain,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        as_json=lambda value: json.dumps(value, ensure_ascii=False),
        as_data=quote,
        counted=text.counted,
        grouped="{:,}".format,
        percent="{:.2f}%".format,
        policy_hash=_policy_hash,
        size=text.size,
        timestamp=text.timestamp,
        utc=lambda seconds: datetime.fromtimestamp(seconds, UTC),
    )
    environment.globals.update(
        page_mark=Markup(_PAGE_MARK),
        feed_mark=Markup(_FEED_MARK),
        style=Markup(_source("templates/style.css")),
        script_of=_joined,
        paths=layout,
        notice_text=notice_text,
        shown_of=shown_of,
        mistakes=MISTAKES,
    )
    return environment


def _plain(value: object) -> object:
    """Escaping stops markup, but not credentials in a URL or characters that turn the text around."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.printable(" ".join(value.split()))
    return value


@cache
def _joined(entry: str) -> Markup:
    """A module after all that it imports, as one module: a page opened from a file may load no other."""
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        source = _source(f"scripts/{name}")
        for imported in _IMPORT.findall(source):
            if imported not in sources:
                add(imported)
        sources[name] = _EXPORT.sub("", _IMPORT.sub("", source))

    add(entry)
    return Markup("\n".join(sources.values()))


def _source(path: str) -> str:
    return resources.files(__package__).joinpath(path).read_text(encoding="utf-8")


def _policy_hash(source: str) -> Markup:
    return Markup(f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'")
