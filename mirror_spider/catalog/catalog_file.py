"""The catalog's file: where it lies, opening it, and taking documents out of it.

1. All of it is derived from the store, so a file that is damaged or has another format is deleted and built again.
2. Each set of trusted keys has a file of its own, because the keys decide what verifies.
3. What is forgotten leaves no text in the file.
"""

import fcntl
import hashlib
import json
import logging
import os
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mirror_spider.feed.format import Announcement
from mirror_spider.ledger.database import delete_database, is_corruption
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.state import is_own_folder
from mirror_spider.pith import Kind
from mirror_spider.store.base import Store
from mirror_spider.store.layout import key_for

log = logging.getLogger(__name__)

_SCHEMA = resources.files(__package__).joinpath("schema.sql").read_text()
_CACHE_KIB = 16_000
_TABLES = (
    "meta",
    "documents",
    "papers",
    "words",
    "forgotten",
    "citations",
    "notices",
    "dois",
    "changes",
    "events",
)


class Database:
    def __init__(self, path: Path | None) -> None:
        """With no path, a file that goes when it is closed."""
        self.path = path
        self._db = sqlite3.connect(
            path or "", isolation_level=None, timeout=LIMITS.catalog_wait, check_same_thread=False
        )
        self.execute = self._db.execute
        self.executemany = self._db.executemany
        try:
            self._db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            if not self._has_tables():
                self._create()
            self._file = path.stat() if path else None
        except BaseException:
            self.close()
            raise

    def _has_tables(self) -> bool:
        return bool(self.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        with self.updating():
            if not self._has_tables():
                self._db.executescript(
                    f"""PRAGMA journal_mode = WAL; BEGIN; {_SCHEMA} PRAGMA user_version = 1;
                        INSERT INTO meta VALUES ('id', '"{_new_id()}"'); COMMIT;"""
                )

    @property
    def is_deleted(self) -> bool:
        """Whether another process has deleted or replaced the file since it was opened."""
        if self.path is None or self._file is None:
            return False
        try:
            return not os.path.samestat(self._file, self.path.stat())
        except FileNotFoundError:
            return True

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def updating(self, *, wait: bool = True) -> Iterator[None]:
        """One reader at a time brings a catalog up to date. Without `wait`, raises `BlockingIOError`."""
        if self.path is None:
            yield
            return
        with self.path.with_suffix(".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                logging.getLogger("mirror_spider.progress").info(
                    "Waiting while another reader updates the catalog."
                )
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def one(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(query, values).fetchall()
        return rows[0][0] if rows else None

    def get(self, key: str, default: Any = None) -> Any:
        value = self.one("SELECT value FROM meta WHERE key = ?", key)
        return default if value is None else json.loads(value)

    def set(self, key: str, value: Any) -> None:
        self.execute("REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def clear(self) -> None:
        with self.transaction():
            for table in _TABLES:
                self.execute(f"DELETE FROM {table}")
            self.execute("INSERT INTO words (words) VALUES ('rebuild')")
            self.set("id", _new_id())

    def is_damaged(self) -> bool:
        try:
            self.execute("INSERT INTO words (words) VALUES ('integrity-check')")
            return bool(self.one("PRAGMA quick_check") != "ok")
        except sqlite3.DatabaseError as error:
            return is_corruption(error)

    def numbers(self, target: str) -> list[str]:
        """The records that a target means, latest version first."""
        if arxiv := arxiv_in(target):
            rows = self.execute(
                """SELECT number FROM papers WHERE coalesce(paper, '') = ?1 AND coalesce(version = ?2, ?2 IS NULL)
                   ORDER BY coalesce(version, 0) DESC, number DESC""",
                (arxiv.paper, arxiv.version),
            )
        else:
            rows = self.execute("SELECT number FROM papers WHERE number = ?", (target,))
        return [number for (number,) in rows]

    def purge(self, mirror: OpenMirror) -> None:
        """Forget what is withdrawn, and leave none of its text in the file."""
        withdrawals = mirror.withdrawals
        going = {document for entry in withdrawals.withdrawals for document in self._covered_by(entry)}
        # What was withdrawn and let back in since the last look may not have come back.
        lifted = {f"lifted {entry.target} {entry.at}": entry for entry in withdrawals.lifted}
        unseen = [key for key in lifted if not self.has_event(key)]
        doubtful = [document for key in unseen for document in self._covered_by(lifted[key])]
        stored = mirror.store.get_many([key_for(kind, name) for name, kind in doubtful])
        going.update(document for document, found in zip(doubtful, stored, strict=True) if not found)
        obeyed = set(self.get("withdrawn", []))
        if not going and not unseen and obeyed.issuperset(withdrawals.targets):
            return
        with self.transaction():
            self.set("withdrawn", sorted(obeyed.union(withdrawals.targets)))
            self.executemany("INSERT OR IGNORE INTO events VALUES (?)", [(key,) for key in unseen])
            self.forget(going)
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _covered_by(self, entry: Announcement) -> list[tuple[str, str]]:
        """The name and kind of each document."""
        arxiv = arxiv_in(entry.target)
        names = {*entry.names, *self.numbers(entry.target)}
        if arxiv and arxiv.version is None:
            names.add(arxiv.paper)
        query = "SELECT name, kind FROM documents WHERE name = ? AND (held OR fault IS NOT NULL)"
        return [document for name in names for document in self.execute(query, (name,))]

    def forget(self, documents: Collection[tuple[str, str]]) -> None:
        """Each is a name and a kind. Call it in a transaction."""
        if not documents:
            return
        self.executemany("UPDATE documents SET held = 0, fault = NULL WHERE name = ? AND kind = ?", documents)
        for table in ("notices", "dois"):
            self.executemany(f"DELETE FROM {table} WHERE name = ? AND document = ?", documents)
        emptied = [(name,) for name, _ in documents if not any(self.holds(kind, name) for kind in Kind)]
        self.executemany("DELETE FROM words WHERE rowid IN (SELECT id FROM papers WHERE number = ?)", emptied)
        self.executemany(
            "REPLACE INTO forgotten SELECT number, pith_number, paper, version FROM papers WHERE number = ?",
            emptied,
        )
        self.executemany("DELETE FROM papers WHERE number = ?", emptied)
        self.executemany("DELETE FROM citations WHERE citing = ?", emptied)
        # FTS5 only marks words as deleted, until its index is merged.
        self.execute("INSERT INTO words (words) VALUES ('optimize')")

    def forgotten(self, number: str, paper: str | None) -> tuple[str, str | None, int | None]:
        """The Pith Number, paper and version of a record that is not held, as far as they are known."""
        query = "SELECT pith_number, paper, version FROM forgotten WHERE number = ?"
        return next(self.execute(query, (number,)), (f"pith:{number}", paper, None))

    def has_event(self, key: str) -> bool:
        return bool(self.one("SELECT 1 FROM events WHERE key = ?", key))

    def holds(self, kind: Kind, name: str) -> bool:
        return bool(self.one("SELECT held FROM documents WHERE name = ? AND kind = ?", name, kind))


def _new_id() -> str:
    return uuid.uuid4().hex[:8]


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\n".join(parts))).hexdigest()[:12]


#: The name of each file that belongs to a catalog of the present format begins with this.
_PREFIX = f"catalog-{_digest(_SCHEMA)}-"


def _discard_other_formats(folder: Path) -> None:
    """No withdrawal could be carried out in those."""
    for path in folder.glob("catalog-" + "[0-9a-f]" * 12 + "[.-]*"):
        if not path.name.startswith(_PREFIX):
            with suppress(OSError):  # it may be another user's
                path.unlink()


def _cache_folder(store: Store, mirror_id: str) -> Path:
    return user_cache_path("mirror-spider") / _digest(store.address, mirror_id)


def _folders(state_folder: Path, store: Store, mirror_id: str) -> tuple[Path, Path]:
    """Wherever this user may have a catalog of the mirror."""
    return state_folder, _cache_folder(store, mirror_id)


def open_database(state_folder: Path, mirror: OpenMirror) -> Database:
    """In the state folder if that is this user's, or else in the user's cache, or else in a temporary file."""
    for folder in _folders(state_folder, mirror.store, mirror.descriptor.mirror_id):
        _discard_other_formats(folder)
    keys = sorted(f"{key.key_id} {key.fingerprint} {key.revoked}" for key in mirror.keys)
    name = f"{_PREFIX}{_digest(*keys)}.sqlite"
    with suppress(OSError, sqlite3.OperationalError):
        # A file of another user's would be one that `withdraw` cannot clean.
        if is_own_folder(state_folder):
            return _open(state_folder / name)
    with suppress(OSError, sqlite3.OperationalError):
        cache = _cache_folder(mirror.store, mirror.descriptor.mirror_id)
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _open(cache / name)
    log.warning(
        "There is no folder in which to keep the catalog, so it is built each time. Set XDG_CACHE_HOME."
    )
    return Database(None)


def _open(path: Path) -> Database:
    if not all(os.access(place, os.W_OK) for place in (path.parent, path) if place.exists()):
        raise PermissionError(path)
    try:
        return Database(path)
    except sqlite3.DatabaseError as error:
        if not is_corruption(error):
            raise
    delete_database(path)
    return Database(path)


def purge_catalogs(state_folder: Path, mirror: OpenMirror) -> None:
    """For a run that withdraws: its user's catalogs must not keep the text until they are next read."""
    for folder in _folders(state_folder, mirror.store, mirror.descriptor.mirror_id):
        _discard_other_formats(folder)
        for path in folder.glob(f"{_PREFIX}*.sqlite"):
            try:
                with closing(Database(path)) as database:
                    database.purge(mirror)
            except sqlite3.DatabaseError:
                delete_database(path)


def discard_catalogs(state_folder: Path, store: Store, mirror_id: str) -> None:
    """In place of `purge_catalogs`, where there is no space to write."""
    for folder in _folders(state_folder, store, mirror_id):
        for path in folder.glob("catalog-*.sqlite"):
            delete_database(path)
