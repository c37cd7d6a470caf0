"""Opening the ledger, and its small tables."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Any

from mirror_spider.errors import UsageError
from mirror_spider.ledger.holdings import Holdings
from mirror_spider.ledger.packs import PackTable
from mirror_spider.ledger.queue import Queue
from mirror_spider.ledger.rows import HostHealth

SCHEMA_VERSION = 1

_RUNS_KEPT = 200
_HOSTS_KEPT = 500


def is_corruption(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "no such table" in str(error)


def scratch_database(schema: str) -> sqlite3.Connection:
    """A table too large for memory. SQLite unlinks the file at once, so not even a kill leaves it behind."""
    db = sqlite3.connect("")
    db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -8000; {schema}")
    return db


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
        self.queue = Queue(self._db)
        self.packs = PackTable(self._db)

    def _set_up(self, path: Path | None, read_only: bool) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise UsageError(
                f"The ledger {path} has format {version}, and this release knows only {SCHEMA_VERSION}.",
                "Upgrade mirror-spider. Nothing was changed.",
            )
        if read_only:
            self._db.execute("PRAGMA query_only = ON")
            return
        # A power cut may take the last commits, but not consistency. The next run then catches up with the store.
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -16000;"
            "PRAGMA wal_autocheckpoint = 8000;"
        )
        if version == 0:
            schema = resources.files(__package__).joinpath("schema.sql").read_text()
            self._db.executescript(f"BEGIN; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")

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
        copy = sqlite3.connect(path)
        try:
            self._db.backup(copy)
        finally:
            copy.close()

    def get(self, key: str, default: Any = None) -> Any:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else default

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def tally(self, name: str) -> dict[str, int]:
        """Totals of `documents` and `bytes` by kind, of `jobs` by state, of records by `category` and day `added`."""
        return dict(self._db.execute("SELECT key, n FROM tallies WHERE name = ? AND n > 0", (name,)))

    def hosts(self) -> dict[str, HostHealth]:
        rows = self._db.execute("SELECT origin, health FROM hosts ORDER BY seen_at DESC")
        return {origin: HostHealth(**json.loads(health)) for origin, health in rows}

    def save_host(self, origin: str, health: HostHealth) -> None:
        self._db.execute(
            "REPLACE INTO hosts VALUES (?, ?, ?)", (origin, json.dumps(asdict(health)), time.time())
        )

    def forget_hosts(self) -> None:
        self._db.execute("DELETE FROM hosts")

    def add_run(self, summary: dict[str, Any]) -> None:
        added = self._db.execute("INSERT INTO runs (summary) VALUES (?)", (json.dumps(summary),))
        self._db.execute("DELETE FROM runs WHERE id <= ? - ?", (added.lastrowid, _RUNS_KEPT))
        self._db.execute(
            "DELETE FROM hosts WHERE origin NOT IN (SELECT origin FROM hosts ORDER BY seen_at DESC LIMIT ?)",
            (_HOSTS_KEPT,),
        )

    def recent_runs(self, count: int) -> list[dict[str, Any]]:
        rows = self._db.execute("SELECT summary FROM runs ORDER BY id DESC LIMIT ?", (count,))
        return [json.loads(summary) for (summary,) in rows]
