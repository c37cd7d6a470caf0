"""The changes to a mirror, in one order that cursors count.

1. A change gets its place when somebody first asks for it, and keeps it. So a catalog gives each change once.
2. A cursor also names a point in the feed. Another catalog starts from there: it may repeat changes, but skips none.
"""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.clock import is_in_future
from mirror_spider.config import Age
from mirror_spider.dates import with_first_day
from mirror_spider.errors import UsageError
from mirror_spider.feed.format import Announcement
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import parse_time
from mirror_spider.text import timestamp

FIELDS = ("at", "cursor", "kind", "action", "pith_number", "arxiv", "title", "what")

# The catalog and the place in it; then, for any other catalog, the feed's session, a serial and its time.
_CURSOR = re.compile(r"c([0-9a-f]{8})\.(\d{1,18})\.(\w{0,8})\.(\d{1,18})\.(\d{1,18})")
_COLUMNS = "place, at, kind, action, name, paper, what, mark"
#: A key that names it, and then the time, action, ID, paper and words of a change.
_Event = tuple[str, float, str, str, str | None, str]
_PAGE = 1000
# A withdrawal is dated to the second, and belongs after whatever else happened in it.
_ADD_EVENT = """INSERT INTO changes (at, kind, action, name, paper, what)
    SELECT coalesce(max(at), ?1), 'bundle', ?2, ?3, ?4, ?5 FROM changes
    WHERE place IS NULL AND ?1 = round(?1) AND at >= ?1 AND at < ?1 + 1"""


@dataclass(frozen=True, slots=True)
class Change:
    """One thing that happened to a record."""

    #: When it happened in this mirror. For an upstream's withdrawal, it is when the upstream decided. If the feed
    #: gives no time, it is the document's own date.
    at: datetime
    #: Give it as `after` to get the changes that follow this one.
    cursor: str
    kind: Kind
    #: `added`, `updated`, `gone`, `withdrawn` or `restored`.
    action: str
    pith_number: str | None
    arxiv: str | None
    #: None while the record is withdrawn.
    title: str | None
    #: In words.
    what: str

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"at": timestamp(self.at.timestamp())}


def changes(catalog: Catalog, after: str | datetime | None = None) -> Iterator[Change]:
    """Oldest first, after a time, an age or a cursor."""
    db = catalog.db
    place, condition, values = _start(catalog, after)
    _put_in_order(catalog)
    query = f"SELECT {_COLUMNS} FROM changes WHERE place > ? AND ({condition}) ORDER BY place LIMIT {_PAGE}"
    while page := db.execute(query, (place, *values)).fetchall():
        yield from _changes(catalog, page)
        place = page[-1][0]


class Position(NamedTuple):
    """Where a change stands among the others."""

    place: int
    at: datetime
    cursor: str


def positions(catalog: Catalog, after: str | datetime | None) -> Callable[[int | None], Position | None]:
    """A function that gives the position of the change with a rowid, or None if it did not come `after`."""
    start, condition, values = _start(catalog, after)
    _put_in_order(catalog)
    query = f"SELECT place, at FROM changes WHERE rowid = ? AND place > ? AND ({condition})"

    def position_of(rowid: int | None) -> Position | None:
        for place, at in catalog.db.execute(query, (rowid, start, *values)).fetchall():
            return Position(place, datetime.fromtimestamp(at, UTC), _cursor_at(catalog, place))
        return None

    return position_of


def parse_after(after: str) -> float | re.Match[str]:
    """A time, or a cursor's parts."""
    text = after.strip()
    if cursor := _CURSOR.fullmatch(text):
        return cursor
    if moment := parse_time(with_first_day(text)):
        return moment.timestamp()
    try:
        return time.time() - float(TypeAdapter(Age).validate_python(text))
    except ValueError:
        raise UsageError(
            f"{text[:80]!r} is not a date, an age or a cursor.",
            "Give 2026-06-30, 2026-06-30T12:00Z, 30d, or the `cursor` of the last change that you have seen.",
        ) from None


def _start(catalog: Catalog, after: str | datetime | None) -> tuple[int, str, tuple[float, ...]]:
    if after is None:
        return 0, "1", ()
    start = parse_after(after if isinstance(after, str) else after.isoformat())
    if isinstance(start, float):
        # A withdrawal of release 0.1 has only whole seconds, so it may have come after a time within its second.
        return 0, "at >= ? OR (at = ? AND action IN ('withdrawn', 'restored'))", (start, start // 1)
    identity, place, session, serial, published = start.groups()
    # A catalog that was itself restored from a backup has given its later places to other changes.
    if identity == catalog.db.get("id") and start[0] == _cursor_at(catalog, int(place)):
        return int(place), "1", ()
    if session != _session(catalog) or is_in_future(int(published) / 1000):
        return 0, "1", ()
    # A feed that was restored from a backup uses serials again, but at later times.
    return 0, "serial IS NULL OR serial > ? OR published > ?", (int(serial), int(published))


def _session(catalog: Catalog) -> str:
    return re.sub(r"\W", "", catalog.db.get("cursor", {}).get("session", ""))[:8]


def _cursor_at(catalog: Catalog, place: int) -> str:
    mark = catalog.db.one("SELECT mark FROM changes WHERE place = ?", place)
    return f"c{catalog.db.get('id')}.{place}.{mark}"


def _put_in_order(catalog: Catalog) -> None:
    """Give the changes found since the last call their places, by time. No place ever changes."""
    db = catalog.db
    events = {key: values for key, *values in _events(catalog) if not db.has_event(key)}
    if not events and not db.one("SELECT 1 FROM changes WHERE place IS NULL LIMIT 1"):
        return
    with db.transaction():
        for key, values in events.items():
            if db.execute("INSERT OR IGNORE INTO events VALUES (?)", (key,)).rowcount:
                db.execute(_ADD_EVENT, values)
        # Compaction may leave a record ahead of its bundle in the feed, where it passes for a paper of its own.
        db.execute(
            """DELETE FROM changes WHERE place IS NULL AND kind = 'record' AND action = 'added'
               AND (SELECT held FROM documents WHERE name = changes.name AND kind = 'bundle')"""
        )
        last = db.one("SELECT coalesce(max(place), 0) FROM changes")
        mark = db.one("SELECT mark FROM changes WHERE place = ?", last) or "0.0.0"
        db.execute("CREATE TEMP TABLE places (place INTEGER PRIMARY KEY, change INTEGER UNIQUE)")
        db.execute(
            "INSERT INTO places SELECT NULL, rowid FROM changes WHERE place IS NULL ORDER BY at, rowid"
        )
        added = db.execute(
            """UPDATE changes SET mark = ?, place = ? + (SELECT place FROM places WHERE change = changes.rowid)
               WHERE place IS NULL""",
            (mark, last),
        ).rowcount
        db.execute("DROP TABLE places")
        # A catalog with other keys may have changes in what did not verify here.
        if added and not catalog.count_faulty():
            serial = db.get("cursor", {}).get("serial", 0)
            published = db.get("published", 0)
            mark = f"{_session(catalog)}.{serial}.{published}"
            db.execute("UPDATE changes SET mark = ? WHERE place = ?", (mark, last + added))


def _events(catalog: Catalog) -> Iterator[_Event]:
    """What the feed's entries do not tell of."""
    disappearances = catalog.ledger.refresh.disappearances() if catalog.ledger else ()
    for number, since, until in disappearances:
        key = f"{number} {since!r}"
        now = time.time()
        yield (
            f"gone {key}",
            min(since, now),
            "gone",
            number,
            None,
            "the sources no longer have it; this mirror keeps its copy",
        )
        if until:
            yield f"back {key}", min(until, now), "restored", number, None, "a source has it again"
    withdrawals = catalog.mirror.withdrawals
    for lifting in withdrawals.lifted:
        yield from _of_withdrawal(lifting, lifting.at, "withdrawn", "withdrawn from this mirror")
        yield from _of_withdrawal(lifting, lifting.lifted_at, "restored", "its withdrawal was lifted")
    for entry in withdrawals.withdrawals:
        yield from _of_withdrawal(entry, entry.at, "withdrawn", "withdrawn from this mirror")


def _of_withdrawal(entry: Announcement, when: str, action: str, what: str) -> Iterator[_Event]:
    arxiv, moment = arxiv_in(entry.target), parse_time(when)
    at = min(moment.timestamp(), time.time()) if moment else time.time()
    for number in entry.numbers or [""]:
        yield (
            f"{action} {entry.target} {entry.at} {number}",
            at,
            action,
            number,
            arxiv.paper if arxiv else entry.paper,
            what,
        )


def _changes(catalog: Catalog, found: list[Any]) -> Iterator[Change]:
    identity = catalog.db.get("id")
    for place, at, kind, action, name, paper, what, mark in found:
        names_paper = Kind(kind).is_named_by_paper
        numbers = catalog.numbers(arxiv_target(name) if names_paper else name)
        query = "SELECT pith_number, paper, title FROM papers WHERE number = ?"
        held = catalog.db.execute(query, numbers[:1]).fetchone() if numbers else None
        if held is None and name and not names_paper:
            held = (*catalog.db.forgotten(name, paper)[:2], None)
        pith_number, arxiv, title = held or (None, paper, None)
        moment = datetime.fromtimestamp(at, UTC)
        yield Change(
            moment, f"c{identity}.{place}.{mark}", Kind(kind), action, pith_number, arxiv, title, what
        )
