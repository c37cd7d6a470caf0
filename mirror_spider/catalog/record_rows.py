"""The rows of `list` and `search`: what the catalog holds, with what the ledger knows of it and of the rest."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from mirror_spider.catalog.notice_index import MAY_HAVE_NOTICES, NoticeCounts
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.words import match_expression
from mirror_spider.errors import UsageError
from mirror_spider.feed.format import Announcement
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import (
    STATUS_IF_NOT_HELD,
    STATUS_OF_JOB,
    JobState,
    Status,
    arxiv_in,
    arxiv_target,
)
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.open_mirror import UnknownShortNumber
from mirror_spider.pith import ArxivId, BadIdentifier, Kind
from mirror_spider.seeds import Seed, ShortNumber, parse_seed
from mirror_spider.text import timestamp

IN_STORE = (Status.HELD, Status.GONE)
FIELDS = (
    "pith_number",
    "arxiv",
    "version",
    "title",
    "status",
    "level",
    "last_checked",
    "last_changed",
    "reason",
)

_WHY_NOT_HELD = {
    JobState.QUEUED: "waits for the next run",
    JobState.ACTIVE: "is being fetched, or waits for the next run",
    JobState.PENDING: "the upstream has it in no form that could be stored",
    JobState.FAILED: "could not be fetched",
    JobState.MISSING: "no source has it",
    JobState.GONE: "the store has lost it, and no source has it any more",
    JobState.OUT_OF_SCOPE: "outside this mirror's --category or --since",
}
_ORDER = "coalesce(paper, ''), coalesce(version, 0), number"
_OF_PAPER = "FROM documents WHERE name IN (number, paper)"
#: A record with any of these is failing, and no search finds it.
_FAULTS = "FROM documents INDEXED BY documents_faulty WHERE name IN (number, paper) AND fault IS NOT NULL"
_COLUMNS = f"""number, pith_number, paper, version, title, authors, submitted, level,
    {MAY_HAVE_NOTICES}, categories, (SELECT max(changed_at) {_OF_PAPER}),
    (SELECT 'the stored ' || replace(kind, '_', ' ') || ' does not verify: ' || fault {_FAULTS})"""
# A word counts most in the title, and least in a machine's summary and claims.
_RANK = "bm25(words, 10, 5, 1, 0.5)"
_PAGE = 1000
_BEST = LIMITS.search_results + 1


class RecordRow(NamedTuple):
    status: Status
    #: The ID alone.
    number: str | None = None
    pith_number: str | None = None
    arxiv: str | None = None
    version: int | None = None
    title: str | None = None
    authors: str | None = None
    submitted: str | None = None
    level: str | None = None
    notices: NoticeCounts = NoticeCounts()
    categories: tuple[str, ...] = ()
    last_checked: str | None = None
    last_changed: str | None = None
    reason: str | None = None
    #: What was asked for was stored, but is lost or does not verify.
    is_faulty: bool = False
    #: It is in the store, but its last check failed, or its bundle is still wanted. `--status` finds it by this too.
    second_status: Status | None = None
    #: A publisher's, if the user named the work by it.
    doi: str | None = None

    @property
    def names(self) -> list[str]:
        """Those under which the work may have notices."""
        return [name for name in (self.arxiv or self.number, self.doi) if name]

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}


@dataclass(frozen=True)
class Filter:
    statuses: tuple[Status, ...] = ()
    #: Patterns, as in a mirror's scope.
    categories: tuple[str, ...] = ()
    since: str | None = None
    notices: bool = False

    @cached_property
    def scope(self) -> Scope:
        return Scope(categories=self.categories, since=self.since)

    def admits(self, row: RecordRow) -> bool:
        is_wanted = row.status in self.statuses or row.second_status in self.statuses
        return (is_wanted or not self.statuses) and self.admits_paper(row)

    def admits_paper(self, row: RecordRow) -> bool:
        """Whatever its status."""
        if self.notices and not any(row.notices):
            return False
        return not self.scope.is_partial or self.scope.covers(row.categories, _latest_submission(row))


EVERYTHING = Filter()


def _latest_submission(row: RecordRow) -> str:
    """Of a paper that is not held, only the month in its id is known."""
    if row.submitted or not row.arxiv:
        return row.submitted or ""
    digits = row.arxiv.rpartition("/")[2]
    century = "19" if "/" in row.arxiv and digits >= "91" else "20"
    return f"{century}{digits[:2]}-{digits[2:4]}-31"


def count(catalog: Catalog) -> int:
    return int(catalog.db.one("SELECT count(*) FROM papers"))


def stored(catalog: Catalog, keep: Filter = EVERYTHING, prefix: str = "") -> Iterator[RecordRow]:
    """The records in the store, by arXiv id and version; or those whose id begins with `prefix`."""
    if keep.statuses == (Status.GONE,) and catalog.ledger:  # few among many
        gone = (number for number, _, until in catalog.ledger.refresh.disappearances() if until is None)
        found = [row for number in gone for row in _rows(catalog, "number = ?", [number], keep)]
        yield from sorted((row for row in found if (row.arxiv or "").startswith(prefix)), key=_place)
        return
    after: Sequence[Any] = (prefix, -1, "")
    condition = f"""coalesce(paper, '') >= ?1 AND ({_ORDER}) > (?1, ?2, ?3) AND coalesce(paper, '') < ?4
                    ORDER BY {_ORDER} LIMIT {_PAGE}"""
    # A page at a time: a reader who takes long must not keep a withdrawal from clearing the file.
    while page := _papers(catalog, condition, (*after, f"{prefix}~")):
        yield from _with_status(catalog, page, keep)
        after = _place(page[-1])


def _place(row: RecordRow) -> tuple[str, int, str]:
    return row.arxiv or "", row.version or 0, row.number or ""


def without_bundle(catalog: Catalog, keep: Filter) -> Iterator[RecordRow]:
    """Those of `stored` of which only the record file is held. They are few, and no other row is read."""
    for number in catalog.ledger.holdings.without_bundle() if catalog.ledger else ():
        yield from _rows(catalog, "number = ?", [number], keep)


def absent(catalog: Catalog, statuses: Sequence[Status]) -> Iterator[RecordRow]:
    """What was asked for and is not held, and what is withdrawn."""
    for state, status in STATUS_IF_NOT_HELD.items():
        if catalog.ledger and status in statuses:
            for target, *_ in catalog.ledger.in_state(state):
                if not catalog.numbers(target):
                    yield _with_notices(catalog, _not_held(catalog, target))
    if Status.WITHDRAWN in statuses:
        for entry in catalog.mirror.withdrawals.withdrawals:
            for target in entry.numbers or [entry.target]:
                yield _with_categories(catalog, _withdrawn(catalog, target, entry))


def row_of(catalog: Catalog, seed: Seed | ShortNumber) -> RecordRow:
    try:
        target = catalog.target(seed)
    except UnknownShortNumber:
        return RecordRow(Status.UNKNOWN, reason="no held record has this short number")
    except UsageError as error:
        return RecordRow(Status.UNREADABLE, reason=error.cause)
    number = catalog.number_meant(target)
    row = next(_rows(catalog, "number = ?", [number]), None) if number else None
    if row is None:
        return _with_notices(catalog, _not_held(catalog, target))
    for latest in catalog.numbers(target)[:1]:
        # A later version is passed over if it has no bundle. That is a loss only if it had one.
        if latest != number and (catalog.db.holds(Kind.BUNDLE, latest) or not catalog.is_stored(latest)):
            return row._replace(reason=f"the store has lost its later version {latest}", is_faulty=True)
    return row


def with_doi(catalog: Catalog, row: RecordRow, doi: str | None) -> RecordRow:
    """The row of a work that the user says has this DOI."""
    if doi is None or doi == row.doi:
        return row
    return _with_notices(catalog, row._replace(doi=doi))


def _with_notices(catalog: Catalog, row: RecordRow) -> RecordRow:
    if row.status == Status.WITHDRAWN:
        return row
    return row._replace(notices=catalog.notices.counts(row.names))


def search(catalog: Catalog, query: str, limit: int | None, keep: Filter = EVERYTHING) -> Iterator[RecordRow]:
    """The records that have every word, best first. A query that is a seed finds its record."""
    rows = (row for row in _matches(catalog, query) if row.status in IN_STORE and keep.admits(row))
    return islice(rows, limit)


def search_papers(catalog: Catalog, query: str, skip: int, limit: int) -> tuple[list[RecordRow], int]:
    """A part of the papers that have every word, best first, and how many there are in all.

    Each is given by its latest version that has the words. Past the last paper, the total is 0.
    """
    expression = match_expression(query)
    if not expression:
        return [], 0
    # `LIMIT -1` keeps SQLite from merging the two queries, after which it could not rank.
    found = catalog.db.execute(
        f"""SELECT id, count(*) OVER (), max(coalesce(version, 0))
            FROM (SELECT rowid AS id, {_RANK} AS score FROM words WHERE words MATCH ? LIMIT -1)
            JOIN papers USING (id)
            WHERE NOT EXISTS (SELECT 1 {_FAULTS})
            GROUP BY coalesce(paper, number) ORDER BY score, id LIMIT ? OFFSET ?""",
        (expression, limit, skip),
    ).fetchall()
    rows = [row for identity, _, _ in found for row in _rows(catalog, "id = ?", [identity])]
    return rows, found[0][1] if found else 0


def _matches(catalog: Catalog, query: str) -> Iterator[RecordRow]:
    expression, named = match_expression(query), None
    with suppress(BadIdentifier):
        yield (named := row_of(catalog, parse_seed(query)))
    if not expression:
        return
    for identity in _ranked(catalog, expression):
        yield from (row for row in _rows(catalog, "id = ?", [identity]) if row != named)


def _ranked(catalog: Catalog, expression: str) -> Iterator[int]:
    query = f"SELECT rowid FROM words WHERE words MATCH ? ORDER BY {_RANK}, rowid LIMIT ? OFFSET ?"
    # The best few are far cheaper to find than the order of all, and are usually enough.
    best = [identity for (identity,) in catalog.db.execute(query, (expression, _BEST, 0))]
    yield from best
    if len(best) == _BEST:
        yield from array(
            "q", (identity for (identity,) in catalog.db.execute(query, (expression, -1, _BEST)))
        )


def _rows(
    catalog: Catalog, condition: str, values: Sequence[Any], keep: Filter = EVERYTHING
) -> Iterator[RecordRow]:
    return _with_status(catalog, _papers(catalog, condition, values), keep)


def _papers(catalog: Catalog, condition: str, values: Sequence[Any]) -> list[RecordRow]:
    """As the catalog alone knows them."""
    found = catalog.db.execute(f"SELECT {_COLUMNS} FROM papers WHERE {condition}", values)
    rows = []
    for *plain, may_have_notices, categories, changed_at, fault in found.fetchall():
        row = RecordRow(Status.FAILING if fault else Status.HELD, *plain)._replace(
            categories=tuple(categories.split()),
            last_changed=changed_at and timestamp(changed_at),
            reason=fault,
            is_faulty=bool(fault),
        )
        rows.append(_with_notices(catalog, row) if may_have_notices else row)
    return rows


def _with_status(catalog: Catalog, rows: Iterable[RecordRow], keep: Filter) -> Iterator[RecordRow]:
    ledger, withdrawals = catalog.ledger, catalog.mirror.withdrawals
    for row in filter(keep.admits_paper, rows):
        assert row.number
        if not withdrawals.cover(row.number, ArxivId(row.arxiv, row.version) if row.arxiv else None):
            row = _by_the_ledger(ledger, row.number, row) if ledger and not row.is_faulty else row
            if keep.admits(row):
                yield row


def _by_the_ledger(ledger: Ledger, number: str, row: RecordRow) -> RecordRow:
    record = ledger.holdings.record(number)
    if record and not ledger.holdings.numbers(number):
        return row._replace(status=Status.FAILING, reason="the store has lost its bundle", is_faulty=True)
    if record and (checked := record.last_checked):
        row = row._replace(last_checked=timestamp(checked))
    if since := ledger.refresh.gone_since(number):
        return row._replace(status=Status.GONE, reason=f"no source has had it since {timestamp(since)}")
    targets = [number]
    if row.arxiv and (record is None or record.is_latest_version):
        targets.append(arxiv_target(row.arxiv))
    for state, reason, detail in filter(None, map(ledger.standing, targets)):
        if STATUS_OF_JOB[state] == Status.FAILING:
            return row._replace(
                reason=f"its last check failed: {detail or reason}", second_status=Status.FAILING
            )
        if record is None:
            why = f"only its record file is held, and its bundle is {STATUS_IF_NOT_HELD[state]}"
            return row._replace(reason=why, second_status=STATUS_IF_NOT_HELD[state])
    return row


def _named(status: Status, target: str, reason: str) -> RecordRow:
    if arxiv := arxiv_in(target):
        return RecordRow(status, arxiv=arxiv.paper, version=arxiv.version, reason=reason)
    return RecordRow(status, target, f"pith:{target}", reason=reason)


def _withdrawn(catalog: Catalog, target: str, entry: Announcement) -> RecordRow:
    reason = f": {entry.reason}" if entry.reason else ""
    row = _named(Status.WITHDRAWN, target, f"withdrawn from this mirror{reason}")
    if row.number is None:
        return row
    pith_number, paper, version = catalog.db.forgotten(row.number, entry.paper)
    return row._replace(pith_number=pith_number, arxiv=paper, version=version)


def _not_held(catalog: Catalog, target: str) -> RecordRow:
    return _with_categories(catalog, _why_not_held(catalog, target))


def _with_categories(catalog: Catalog, row: RecordRow) -> RecordRow:
    """With no bundle, they can only come from arXiv's metadata."""
    paper = catalog.ledger.papers.get(row.arxiv) if catalog.ledger and row.arxiv else None
    return row._replace(categories=paper.categories) if paper else row


def _why_not_held(catalog: Catalog, target: str) -> RecordRow:
    withdrawal = catalog.withdrawal_of(target)
    if withdrawal:
        return _withdrawn(catalog, catalog.former_number(target) or target, withdrawal)
    if catalog.ledger is None:
        return _named(Status.UNKNOWN, target, "not held; only the ledger could say why")
    if job := catalog.ledger.standing(target):
        state, _, detail = job
        status = STATUS_IF_NOT_HELD[state]
        if status == Status.PENDING or state == JobState.GONE:
            detail = ""  # the last try does not explain these
        return _named(status, target, detail or _WHY_NOT_HELD[state])
    if catalog.is_current and catalog.ledger.holdings.numbers(target, lost_too=True):
        return _named(Status.FAILING, target, "the store has lost it; the next run fetches it again")
    arxiv = arxiv_in(target)
    if arxiv and catalog.numbers(arxiv_target(arxiv.paper)):
        return _named(Status.UNKNOWN, target, "no list has asked for this version; another is held")
    return _named(Status.UNKNOWN, target, "no list has asked for it")
