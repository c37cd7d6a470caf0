"""The work of `notices`: a row for each notice on some works, and how much the mirror knows of those works."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any

from mirror_spider.catalog import changes
from mirror_spider.catalog.descriptions import NoticeKind, Relation, Work
from mirror_spider.catalog.notice_index import FoundNotice
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.record_rows import IN_STORE, RecordRow
from mirror_spider.ledger.rows import Status, arxiv_target
from mirror_spider.lists.entries import Row
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.text import timestamp

FIELDS = (
    "work",
    "relation",
    "kind",
    "signed",
    "rescinded",
    "cited_work",
    "found_in",
    "content",
    "at",
    "cursor",
)
#: What a list adds, in front of those.
LIST_FIELDS = ("row", "input", "key")


@dataclass(frozen=True, slots=True)
class NoticeRow:
    """One notice, as it stands to one work."""

    #: An arXiv id or a DOI.
    work: str
    relation: Relation
    kind: NoticeKind
    signed: bool
    rescinded: bool
    #: The work that the notice is about, if the relation is `cites`.
    cited_work: Work | None
    #: The keys of the stored documents that carry it.
    found_in: tuple[str, ...]
    content: Any
    #: When the mirror first had it.
    at: datetime
    #: Give it as `after` to get the notices that came later.
    cursor: str
    #: The row of the user's list that names the work.
    listed: Row | None = field(default=None, repr=False)

    def as_json(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in FIELDS}
        values["at"] = timestamp(self.at.timestamp())
        if self.cited_work:
            values["cited_work"] = self.cited_work.arxiv or self.cited_work.doi or self.cited_work.title
        return values


class Knowledge(Enum):
    """What the mirror can say of a work. The first that applies counts."""

    HAS_NOTICE = auto()
    CITES_NOTICED_WORK = auto()
    #: It is held, or a held citation record says that Pith looked for notices on it.
    NONE_FOUND = auto()
    NO_EVIDENCE = auto()


@dataclass
class Notices:
    #: Oldest first. Each is read from the store when it is asked for.
    rows: Iterator[NoticeRow]
    #: The number of the named works of which each is known, whenever their notices came.
    works: Counter[Knowledge]
    #: The rows of lists, or the names, of those with no evidence.
    without_evidence: list[str]
    #: The rows of lists that could not be read, each with its reason.
    unreadable: list[str]


def find_notices(
    catalog: Catalog,
    named: Iterable[tuple[RecordRow, Row | None]] | None,
    after: str | datetime | None = None,
) -> Notices:
    """The notices on the named works or, with None, on every work."""
    index = catalog.notices
    position_of = changes.positions(catalog, after)
    waiting: list[tuple[changes.Position, str, FoundNotice, Row | None]] = []

    def add(work: str, found: Iterable[FoundNotice], listed: Row | None) -> None:
        for notice in found:
            position = position_of(notice.mentions[0].change)
            if position:
                waiting.append((position, work, notice, listed))

    def rows() -> Iterator[NoticeRow]:
        read = index.reader()
        for position, work, found, listed in sorted(waiting, key=lambda item: item[0].place):
            notice = read(found)
            yield NoticeRow(
                work=work,
                relation=found.relation,
                kind=notice.kind,
                signed=notice.signed,
                rescinded=notice.rescinded,
                cited_work=notice.work,
                found_in=notice.found_in,
                content=notice.content,
                at=position.at,
                cursor=position.cursor,
                listed=listed,
            )

    result = Notices(rows(), Counter(), [], [])
    if named is None:
        for work in index.works():
            add(work, index.find([work]), None)
        return result

    seen: set[tuple[str, str | None]] = set()
    for row, listed in named:
        if row.status == Status.UNREADABLE:
            result.unreadable.append(f"{listed.where}: {row.reason}" if listed else str(row.reason))
        work = row.names[0] if row.names else ""
        # A category or a month gives each held version of a paper.
        key = (work, listed.where if listed else None)
        if work and key in seen:
            continue
        seen.add(key)
        found = [] if row.status == Status.WITHDRAWN else index.find(row.names)
        add(work, found, listed)
        knowledge = _knowledge(catalog, row, found)
        result.works[knowledge] += 1
        if knowledge == Knowledge.NO_EVIDENCE:
            label = listed.key if listed else None
            result.without_evidence.append(label or work or (listed.where if listed else "a short number"))
    return result


def _knowledge(catalog: Catalog, row: RecordRow, found: list[FoundNotice]) -> Knowledge:
    standing = {notice.relation for notice in found if not notice.mentions[0].rescinded}
    if Relation.ABOUT in standing:
        return Knowledge.HAS_NOTICE
    if standing:
        return Knowledge.CITES_NOTICED_WORK
    if row.status == Status.WITHDRAWN:
        return Knowledge.NO_EVIDENCE
    names = catalog.notices.all_names(row.names)
    is_held = row.status in IN_STORE or any(
        catalog.numbers(arxiv_target(name)) for name in filter(arxiv_or_none, names)
    )
    if found or is_held or catalog.notices.was_checked(names):
        return Knowledge.NONE_FOUND
    return Knowledge.NO_EVIDENCE
