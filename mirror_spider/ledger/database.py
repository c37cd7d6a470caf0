"""Opening the ledger, and its small tables."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mirror_spider.clock import is_in_future, unless_in_future
from mirror_spider.errors import UsageError
from mirror_spider.ledger import meta
from mirror_spider.ledger.history import HistoryTable
from mirror_spider.ledger.holdings import Holdings
from mirror_spider.ledger.list_members import WAITING_IN_MONTH, ListMembers, SavedList
from mirror_spider.ledger.lookup import LookupTable
from mirror_spider.ledger.meta import CorruptValue, MetaKey, RunSummary, decode
from mirror_spider.ledger.packs import PackTable
from mirror_spider.ledger.papers import Papers
from mirror_spider.ledger.queue import Queue
from mirror_spider.ledger.refresh import Refresh
from mirror_spider.ledger.rows import (
    ARXIV_PREFIX,
    LOST_BUNDLE,
    STATUS_OF_JOB,
    HostHealth,
    JobState,
    Status,
    arxiv_in,
    count_by_status,
    month_bounds,
)
from mirror_spider.ledger.wanted import Want, Wanted
from mirror_spider.limits import LIMITS
from mirror_spider.urls import origin_of

SCHEMA_VERSION = 2

T = TypeVar("T")


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return (
        isinstance(error, CorruptValue)
        or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or str(error).startswith(("no such table", "no such column", "no such index", "Could not decode"))
    )


def scratch_database(schema: str) -> sqlite3.Connection:
    """A table too large for memory. SQLite unlinks the file at once, so not even a kill leaves it behind."""
    db = sqlite3.connect("")
    db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -8000; {schema}")
    return db


def delete_database(path: Path) -> None:
    """The write-ahead log goes first. After a kill, it must not be left for a new file of the same name."""
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class OldFormat(Exception):
    """The ledger has to go through `mirror_spider.migrations` first."""


def create_tables(db: sqlite3.Connection) -> None:
    schema = resources.files(__package__).joinpath("schema.sql").read_text()
    db.executescript(f"BEGIN; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")


class Identity(NamedTuple):
    """Whose ledger a file is. Both are None where it does not say."""

    mirror_id: str | None = None
    #: The store's address in the last run.
    store: str | None = None


def read_identity(path: Path) -> Identity:
    """This reads only what every format has, so the ledger need not be migrated."""
    query = """SELECT (SELECT value FROM meta WHERE key = 'mirror_id'),
                      (SELECT value FROM meta WHERE key = 'store'),
                      (SELECT summary FROM runs ORDER BY id DESC LIMIT 1)"""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as db:
            mirror_id, store, last_run = (json.loads(text or "null") for text in db.execute(query).fetchone())
    except (sqlite3.Error, ValueError):
        return Identity()
    if store is None and isinstance(last_run, dict):
        store = last_run.get("store")
    return Identity(mirror_id, store)


class Ledger:
    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        """With no path, an empty ledger in memory."""
        address = f"{path.absolute().as_uri()}?mode={'rw' if read_only else 'rwc'}" if path else ":memory:"
        self._db = sqlite3.connect(address, uri=True, isolation_level=None, timeout=30)
        try:
            self._set_up(path, read_only)
        except BaseException:
            self._db.close()
            raise
        self.holdings = Holdings(self._db)
        self.history = HistoryTable(self._db)
        self.wanted = Wanted(self._db)
        self.queue = Queue(self._db)
        self.refresh = Refresh(self._db)
        self.packs = PackTable(self._db)
        self.lookup = LookupTable(self._db)
        self.papers = Papers(self._db)
        self.lists = ListMembers(self._db)

    def _set_up(self, path: Path | None, read_only: bool) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise UsageError(
                f"The ledger {path} has format {version}, and this release knows only {SCHEMA_VERSION}.",
                "Upgrade mirror-spider. Nothing was changed.",
            )
        if 0 < version < SCHEMA_VERSION:
            raise OldFormat
        if read_only:
            self._db.execute("PRAGMA query_only = ON")
            return
        # A power cut may take the last commits, but not consistency. The next run then catches up with the store.
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000;"
            "PRAGMA wal_autocheckpoint = 8000; PRAGMA fullfsync = ON;"  # the last is for macOS
        )
        if version == 0:
            create_tables(self._db)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._db.in_transaction:
            yield
            return
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def copy_to(self, path: Path) -> None:
        """A consistent copy in one file."""
        path.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as copy:
            self.copy_into(copy)

    def copy_into(self, other: sqlite3.Connection) -> None:
        self._db.backup(other)

    def get(self, key: MetaKey[T]) -> T:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key.name,)).fetchone()
        value: T = key.read(row[0]) if row else decode(key.kind, key.default)
        return value

    def set(self, key: MetaKey[T], value: T) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key.name, key.write(value)))

    def tally(self, name: str) -> dict[str, int]:
        """Totals of `documents` and `bytes` by kind, of `jobs` by state, of records by `category` and day `added`."""
        totals = Counter(
            dict(self._db.execute("SELECT key, n FROM tallies WHERE name = ? AND n > 0", (name,)))
        )
        return dict(totals - Counter(self.wanted.count_lost()) if name == "documents" else totals)

    def count_history(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM history").fetchone()[0])

    def standing(self, target: str) -> tuple[JobState, str, str] | None:
        """Why a target is not held, or not whole: its state, and the reason and detail of its last try."""
        arxiv = arxiv_in(target)
        by_name = self.wanted.listed(name=target.removeprefix(ARXIV_PREFIX))
        by_paper = self.wanted.listed_of(arxiv) if arxiv and not self.holdings.numbers(target) else ()
        for document in chain(by_name, by_paper):
            if document.why == Want.LISTED:
                return JobState.PENDING, document.listed.reason, document.listed.detail
        job = self.queue.standing(target)
        if job is None and self.holdings.numbers(target, lost_too=True) and not self.holdings.numbers(target):
            return LOST_BUNDLE
        return job

    def papers_of_month(self, month: str) -> Iterator[str]:
        """Those that arXiv's metadata lists, and those that a walk or a list is still waiting for."""
        query = f"""SELECT paper FROM papers WHERE paper > ? AND paper < ?
                    UNION SELECT substr(target, 7) FROM ({WAITING_IN_MONTH})"""
        return (paper for (paper,) in self._db.execute(query, month_bounds(month) * 2))

    def count_list(self, saved: SavedList) -> Counter[str | None]:
        """See `ListMembers.count`."""
        has_wanted = not self.wanted.is_empty()

        def is_wanted(target: str) -> bool:
            standing = self.standing(target) if has_wanted else None
            return standing is not None and standing[0] == JobState.PENDING

        return self.lists.count(saved, is_wanted)

    def in_state(self, state: JobState, count: int = -1) -> Iterator[tuple[str, str, str, int, float]]:
        """As `Queue.in_state`. What is pending is not in the queue, but among the wanted documents."""
        if state != JobState.PENDING:
            return self.queue.in_state(state, count)
        now = time.time()
        pending = self.wanted.listed(count)
        return ((each.target, each.listed.reason, each.listed.detail, each.attempts, now) for each in pending)

    def current_as_of(self) -> float | None:
        """The time that every age check goes by. None if it is not known."""
        last_good = unless_in_future(self.get(meta.LAST_GOOD_RUN))
        as_of = unless_in_future(self.get(meta.CURRENT_AS_OF))
        return min(last_good, as_of) if last_good and as_of else None

    def still_to_come(self) -> int:
        """How many records are queued. A mirror that only follows also lacks what its upstream has queued."""
        queued = count_by_status(self.tally("jobs"), STATUS_OF_JOB)[Status.PENDING]
        return queued + (self.get(meta.QUEUED_UPSTREAM) if self.only_follows() else 0)

    def only_follows(self) -> bool:
        """Whether the mirror has followed another, and has had no `sync` of its own."""
        return self.get(meta.PACE) is None and bool(self.get(meta.UPSTREAMS))

    def check_values(self) -> None:
        """Raise for damage in the values that a run might not read, but `status` would."""
        for (value,) in self._db.execute("SELECT value FROM meta WHERE length(value) < 100000"):
            decode(Any, value)
        for (summary,) in self._db.execute("SELECT summary FROM runs"):
            decode(RunSummary, summary)
        self.hosts()

    def health_of(self, url: str) -> HostHealth:
        return self.hosts().get(origin_of(url)) or HostHealth()

    def hosts(self) -> dict[str, HostHealth]:
        """A pause is left out if the clock was ahead when it began."""
        hosts = {}
        query = "SELECT origin, health, seen_at FROM hosts ORDER BY seen_at DESC"
        for origin, health, seen_at in self._db.execute(query):
            hosts[origin] = decode(HostHealth, health)
            if is_in_future(seen_at):
                hosts[origin].paused_until = 0
        return hosts

    def save_host(self, origin: str, health: HostHealth) -> None:
        self._db.execute(
            "REPLACE INTO hosts VALUES (?, ?, ?)", (origin, json.dumps(asdict(health)), time.time())
        )

    def forget_hosts(self) -> None:
        self._db.execute("DELETE FROM hosts")

    def add_run(self, summary: dict[str, Any]) -> None:
        added = self._db.execute("INSERT INTO runs (summary) VALUES (?)", (json.dumps(summary),))
        self._db.execute("DELETE FROM runs WHERE id <= ? - ?", (added.lastrowid, LIMITS.runs_kept))
        self._db.execute(
            "DELETE FROM hosts WHERE origin NOT IN (SELECT origin FROM hosts ORDER BY seen_at DESC LIMIT ?)",
            (LIMITS.hosts_kept,),
        )

    def recent_runs(self, count: int) -> list[dict[str, Any]]:
        rows = self._db.execute("SELECT summary FROM runs ORDER BY id DESC LIMIT ?", (count,))
        return [decode(dict[str, Any], summary) for (summary,) in rows if decode(RunSummary, summary)]
