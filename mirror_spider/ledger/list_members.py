"""The saved lists, the targets that each had when it was last read, and how far their citations were followed."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from mirror_spider.ledger.holdings import Holdings
from mirror_spider.ledger.meta import decode, encode
from mirror_spider.ledger.rows import Job, JobState, month_bounds

HELD = "held"
LOST = "lost"


@dataclass(frozen=True)
class SavedList:
    #: Its location, in a form that holds no credentials and means the same in any working folder.
    name: str
    column: str | None = None
    depth: int = 0
    #: None if `--arxiv-metadata` was not given.
    metadata: str | None = None
    had_credentials: bool = False
    #: What it named besides single papers, when it was last read.
    months: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    #: None until it has been read to its end.
    read_at: float | None = None


_MEMBERS = "SELECT target FROM list_members WHERE list = (SELECT id FROM lists WHERE name = ?)"
#: A walk finds a month's papers by itself, so they are taken from the records and the queue.
WAITING_IN_MONTH = """SELECT target FROM jobs WHERE target > 'arxiv:' || ? AND target < 'arxiv:' || ?
                      AND target NOT GLOB 'arxiv:*v*'"""
_OF_MONTH = (
    f" UNION SELECT 'arxiv:' || paper FROM records WHERE paper > ? AND paper < ? UNION {WAITING_IN_MONTH}"
)
#: The row of the record of a paper, a Pith Number or a paper's version, in the order of how often lists name them.
#: The indexes alone give it. It is 0 if there is none.
_RECORD = """coalesce(
    (SELECT rowid FROM records WHERE paper = substr(target, 7)),
    (SELECT rowid FROM records WHERE number = target),
    (SELECT rowid FROM records WHERE paper = rtrim(rtrim(substr(target, 7), '0123456789'), 'v')
        AND target = 'arxiv:' || paper || 'v' || paper_version), 0)"""
_LOST = (
    "SELECT records.rowid FROM wanted JOIN records ON number = name WHERE kind = 'bundle' AND why = 'lost'"
)


class ListMembers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def saved(self) -> dict[str, SavedList]:
        rows = self._db.execute("SELECT name, settings FROM lists ORDER BY id")
        return {name: decode(SavedList, settings) for name, settings in rows}

    def save(self, saved: SavedList) -> None:
        self._db.execute(
            "INSERT INTO lists VALUES (NULL, ?, ?) ON CONFLICT (name) DO UPDATE SET settings = excluded.settings",
            (saved.name, encode(SavedList, saved)),
        )

    def forget(self, name: str) -> None:
        self.replace_targets(name, ())
        self._db.execute("DELETE FROM lists WHERE name = ?", (name,))

    def targets(self, name: str) -> Iterator[str]:
        return (target for (target,) in self._db.execute(_MEMBERS, (name,)))

    def replace_targets(self, name: str, targets: Iterable[str]) -> None:
        for (identity,) in self._db.execute("SELECT id FROM lists WHERE name = ?", (name,)).fetchall():
            self._db.execute("DELETE FROM list_members WHERE list = ?", (identity,))
            self._db.executemany(
                "INSERT INTO list_members VALUES (?, ?)", ((identity, target) for target in targets)
            )

    def count(self, saved: SavedList, is_wanted: Callable[[str], bool]) -> Counter[str | None]:
        """Its targets by `HELD`, `LOST` or the state of their job. Those that nothing asks for count under None.

        `is_wanted` says whether an upstream has failed to supply a target.
        """
        members = _MEMBERS + _OF_MONTH * len(saved.months)
        bounds = [bound for month in saved.months for bound in month_bounds(month) * 2]
        values = (saved.name, *bounds)
        doubtful = f"""SELECT target,
                           iif({_RECORD}, '{LOST}', (SELECT state FROM jobs WHERE jobs.target = member.target))
                       FROM ({members}) AS member WHERE {_RECORD} IN (SELECT 0 UNION {_LOST})"""
        # That query is quick because it looks at only one record of a paper. Another version may be held.
        holdings = Holdings(self._db)
        rows = self._db.execute(doubtful, values)
        counts: Counter[str | None] = Counter()
        for target, state in rows:
            if state == LOST and holdings.numbers(target):
                continue
            counts[JobState.PENDING if is_wanted(target) else state] += 1
        (listed,) = self._db.execute(f"SELECT count(*) FROM ({members})", values).fetchone()
        counts[HELD] = listed - counts.total()
        return counts

    def is_followed(self, target: str, depth: int) -> bool:
        """Whether a list has already had this target's citations followed so far."""
        if depth == 0:
            return True
        query = "SELECT 1 FROM followed WHERE target = ? AND depth >= ?"
        return self._db.execute(query, (target, depth)).fetchone() is not None

    def note_followed(self, jobs: Iterable[Job]) -> None:
        self._db.executemany(
            "INSERT INTO followed VALUES (?, ?) ON CONFLICT (target) DO UPDATE SET depth = max(depth, excluded.depth)",
            ((job.target, job.depth) for job in jobs),
        )
