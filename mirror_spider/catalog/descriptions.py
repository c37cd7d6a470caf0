"""What verified documents say about a paper. No I/O happens here."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from datetime import date
from enum import StrEnum
from typing import Any

from mirror_spider.pith import Document, Kind, Level
from mirror_spider.pith.agreement import disagreements
from mirror_spider.pith.documents import description_of, graph_snapshot_of, values_of
from mirror_spider.pith.fields import dig, list_at, text_at
from mirror_spider.pith.integrity import findings_of
from mirror_spider.pith.links import cited_paper, citing_paper, doi_in

#: Tells whether the arXiv paper of this id is withdrawn from the mirror.
IsWithdrawn = Callable[[str], bool]

# A larger total is no count of citations, and would not fit a table's column.
_LARGEST_TOTAL = 2**31


@dataclass(frozen=True, slots=True)
class Work:
    """A work that a paper cites, or a paper that cites it. Nobody signs these."""

    arxiv: str | None
    doi: str | None = None
    #: None if it is not known, or the work is withdrawn from this mirror.
    title: str | None = None


class NoticeKind(StrEnum):
    #: From a bundle's signed state.
    CORRECTION = "correction"
    #: From a signed event of an integrity report.
    INTEGRITY_FINDING = "integrity_finding"
    #: From a citation record, which passes on what Crossref and Retraction Watch say of a cited work.
    NOTICE = "notice"


class Relation(StrEnum):
    ABOUT = "about"
    CITES = "cites"


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that Pith says is wrong with a paper, or with a work that the paper cites."""

    #: The cited work, or None for the paper itself.
    work: Work | None
    signed: bool
    #: Whatever Pith published, as JSON values. None if it is about a withdrawn work, or cannot be read.
    content: Any
    kind: NoticeKind = NoticeKind.NOTICE
    #: Pith has taken this finding back.
    rescinded: bool = False
    #: The keys of the stored documents that carry it.
    found_in: tuple[str, ...] = ()

    @property
    def relation(self) -> Relation:
        return Relation.CITES if self.work else Relation.ABOUT

    def as_json(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)} | {"relation": self.relation}


@dataclass(frozen=True, slots=True)
class Claim:
    """What a machine took the paper to claim. The authors have not said so."""

    claim_id: str | None
    kind: str | None
    status: str | None
    text: str


@dataclass(frozen=True, slots=True)
class Paper:
    """One version of a paper, from documents that have just been verified."""

    #: As `pith:YEAR:ID`.
    pith_number: str
    #: The ID alone.
    number: str
    #: The arXiv id without its version.
    arxiv: str | None
    version: int | None
    title: str
    #: One text, as Pith gives it: sorted by first name, and not in the paper's order.
    authors: str
    #: Pith cuts it at 600 characters.
    abstract: str = field(repr=False)
    #: The primary one first.
    categories: tuple[str, ...]
    submitted: date | None
    doi: str | None
    #: Of the fields above: `signed` from a bundle, `partly signed` where only the record is held.
    level: Level
    #: The address of its licence.
    license: str | None
    #: These two are a machine's reading of the paper. Most papers have neither.
    summary: str | None = field(repr=False)
    claims: tuple[Claim, ...] = field(repr=False)
    #: How many there are by Pith's count, for it cuts its lists. None without a citation record.
    cites_total: int | None
    cited_by_total: int | None
    references: tuple[Work, ...] = field(repr=False)
    notices: tuple[Notice, ...] = field(repr=False)
    bundle: Document | None = field(repr=False)
    #: None also if it disagrees with what the bundle signs.
    record: Document | None = field(repr=False)
    citation_record: Document | None = field(repr=False)
    #: Only a paper that has had findings has one.
    integrity_report: Document | None = field(default=None, repr=False)

    @property
    def primary_category(self) -> str | None:
        return self.categories[0] if self.categories else None

    @property
    def read_by(self) -> str | None:
        """Who wrote the summary and the claims, if there are any."""
        return "machine" if self.summary or self.claims else None

    @property
    def cites(self) -> tuple[str, ...]:
        """The arXiv ids among its references."""
        return tuple(dict.fromkeys(work.arxiv for work in self.references if work.arxiv))

    @property
    def documents(self) -> tuple[Document, ...]:
        return tuple(filter(None, (self.bundle, self.record, self.citation_record, self.integrity_report)))


def paper_of(
    main: Document,
    record: Document | None = None,
    citation_record: Document | None = None,
    is_withdrawn: IsWithdrawn = lambda _: False,
) -> Paper:
    """`main` is the bundle or, failing that, the record. The notices are only those of these documents."""
    tree = values_of(main)
    about = description_of(main)
    is_bundle = main.kind == Kind.BUNDLE
    if not is_bundle:
        record = main
    elif record and disagreements(record, main):
        record = None
    submitted = main.submitted
    snapshot = graph_snapshot_of(main)
    return Paper(
        pith_number=tree["pith_number"],
        number=main.name,
        arxiv=main.arxiv.paper if main.arxiv else None,
        version=main.arxiv.version if main.arxiv else None,
        title=main.title,
        authors=text_at(about, "authors_text"),
        abstract=text_at(about, "abstract_excerpt"),
        categories=main.categories,
        submitted=submitted.date() if submitted else None,
        doi=doi_of(main),
        level=main.level,
        license=text_at(tree, "canonical_record", "metadata", "license") or None,
        summary=text_at(snapshot, "verdict", "one_line_summary") or None,
        claims=_claims(snapshot),
        cites_total=cites_total(citation_record) if citation_record else None,
        cited_by_total=_cited_by_total(citation_record) if citation_record else None,
        references=references(citation_record, is_withdrawn) if citation_record else (),
        notices=(*notices(main), *(notices(citation_record, is_withdrawn) if citation_record else ())),
        bundle=main if is_bundle else None,
        record=record,
        citation_record=citation_record,
    )


def doi_of(document: Document) -> str | None:
    """One that Pith names, or else the one that arXiv registers for each of its papers."""
    tree = values_of(document)
    for alias in list_at(tree, "source_aliases") or list_at(tree, "aliases"):
        if text_at(alias, "alias_kind") == "doi" and (doi := text_at(alias, "alias_value")):
            return doi
    return f"10.48550/arXiv.{document.arxiv.paper}" if document.arxiv else None


def _claims(snapshot: Any) -> tuple[Claim, ...]:
    """The listed ones, and the two of the verdict if the list lacks them."""
    claims = []
    for item in list_at(snapshot, "claims", "items"):
        labels = {name: text_at(item, name) or None for name in ("claim_id", "kind", "status")}
        claims.append(Claim(**labels, text=text_at(item, "text")))
    for kind in ("strongest_claim", "weakest_assumption"):
        text = text_at(snapshot, "verdict", kind)
        if all(claim.text != text for claim in claims):
            claims.append(Claim(None, kind, None, text))
    return tuple(claim for claim in claims if claim.text)


def cites_total(citation_record: Document) -> int:
    tree = values_of(citation_record)
    return _total(dig(tree, "reference_resolution", "total_outbound_references"), tree["outbound"])


def _cited_by_total(citation_record: Document) -> int:
    tree = values_of(citation_record)
    lanes = (lane for lane in list_at(tree, "coverage") if dig(lane, "lane") == "inbound_itemization")
    return _total(dig(next(lanes, None), "denominator"), tree["inbound"])


def _total(stated: Any, listed: list[Any]) -> int:
    if isinstance(stated, int) and len(listed) < stated < _LARGEST_TOTAL:
        return int(stated)
    return len(listed)


def checked_references(citation_record: Document) -> list[bool]:
    """For each of its references, whether Pith says that it looked for notices on that work."""
    items = values_of(citation_record)["outbound"]
    return [dig(item, "standing_notice", "state") == "measured" for item in items]


def references(citation_record: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> tuple[Work, ...]:
    return tuple(_cited(item, is_withdrawn) for item in values_of(citation_record)["outbound"])


def citing_papers(citation_record: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> Iterator[Work]:
    for item in values_of(citation_record)["inbound"]:
        paper = dig(item, "citation", "citing_paper")
        yield _work(citing_paper(item), paper, text_at(paper, "title"), is_withdrawn)


def notices(document: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> list[Notice]:
    tree = values_of(document)
    if document.kind == Kind.INTEGRITY_REPORT:
        return [
            Notice(None, True, finding.payload, NoticeKind.INTEGRITY_FINDING, finding.rescinded)
            for finding in findings_of(document)
        ]
    if document.kind != Kind.CITATION_RECORD:
        corrections = dig(tree, "state", "current", "corrections") if document.kind == Kind.BUNDLE else None
        return [Notice(None, True, content, NoticeKind.CORRECTION) for content in _items(corrections)]
    found = []
    for item in tree["outbound"]:
        for content in _items(dig(item, "standing_notice", "events")):
            work = _cited(item, is_withdrawn)
            # A notice may quote the title of its work.
            found.append(Notice(work, False, None if work.arxiv and is_withdrawn(work.arxiv) else content))
    return found


def notice_text(kind: NoticeKind, content: Any) -> str:
    """For people. Only a finding has a known shape, so any other notice is given whole."""
    note = text_at(content, "note") if kind == NoticeKind.INTEGRITY_FINDING else ""
    if not note:
        return json.dumps(content, ensure_ascii=False)
    version = dig(content, "paper_version")
    labels = [text_at(content, "severity"), f"version {version}" if version else ""]
    return f"{note} ({', '.join(filter(None, labels))})"


def shown_of(listed: int, total: int | None) -> str:
    """The length of a list of citations, such as "100 of 134" if Pith has cut it."""
    return f"{listed:,} of {total:,}" if total and total > listed else f"{listed:,}"


def _items(value: Any) -> list[Any]:
    """No real notice has been seen, so one that comes outside a list still counts."""
    return value if isinstance(value, list) else [value] if value else []


def _cited(item: Any, is_withdrawn: IsWithdrawn) -> Work:
    paper, work = dig(item, "citation", "cited_paper"), dig(item, "citation", "cited_work")
    return _work(cited_paper(item), work, text_at(paper, "title") or text_at(work, "title"), is_withdrawn)


def _work(arxiv: str | None, about: Any, title: str, is_withdrawn: IsWithdrawn) -> Work:
    hidden = arxiv is not None and is_withdrawn(arxiv)
    return Work(arxiv, doi_in(about) or None, None if hidden else title or None)
