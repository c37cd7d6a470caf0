"""The replaced copies under `history/`, and which of them the feed lacks."""

import sqlite3
from collections.abc import Iterator

from mirror_spider.ledger.packs import mark_of
from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.pith import Kind
from mirror_spider.store.layout import DocRef


class HistoryTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def note(self, ref: DocRef, key: str) -> None:
        self._db.execute(
            """INSERT INTO history (kind, name, key) VALUES (?, ?, ?)
               ON CONFLICT (name, key) DO UPDATE SET digest = NULL WHERE digest = x''""",
            (*ref, key),
        )

    def has(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM history WHERE key = ?", (key,)).fetchone() is not None

    def has_copy(self, ref: DocRef, digest: bytes) -> bool:
        query = "SELECT 1 FROM history WHERE kind = ? AND name = ? AND digest = ?"
        return self._db.execute(query, (*ref, digest)).fetchone() is not None

    def has_copy_dated_as_late(self, ref: DocRef) -> bool:
        """Whether a replaced copy may be dated no earlier than the current one."""
        query = """SELECT 1 FROM history JOIN documents USING (name, kind)
                   WHERE kind = ? AND name = ? AND coalesce(history.stamp >= documents.stamp, 1)"""
        return self._db.execute(query, ref).fetchone() is not None

    def forget(self, key: str) -> None:
        self._db.execute("DELETE FROM history WHERE key = ?", (key,))

    def keys_between(self, after: str = "", up_to: str = "~") -> Iterator[str]:
        return (
            key
            for (key,) in self._db.execute(
                "SELECT key FROM history WHERE key > ? AND key <= ?", (after, up_to)
            )
        )

    def unexamined(self, count: int) -> list[tuple[DocRef, str]]:
        query = (
            "SELECT kind, name, key FROM history INDEXED BY history_unexamined WHERE digest IS NULL LIMIT ?"
        )
        return [(DocRef(Kind(kind), name), key) for kind, name, key in self._db.execute(query, (count,))]

    def set_examined(self, ref: DocRef, key: str, copy: Fingerprint | None) -> None:
        """`copy` is None if the object is missing or does not verify. It is then never published."""
        digest, stamp = (copy.digest, copy.stamp) if copy else (b"", None)
        self._db.execute(
            """UPDATE history SET digest = ?4, stamp = ?5, owed = ?5 NOTNULL AND NOT EXISTS (
                   SELECT 1 FROM entries WHERE kind = ?1 AND name = ?2 AND mark = ?6
               ) WHERE name = ?2 AND key = ?3""",
            (*ref, key, digest, stamp, mark_of(digest)),
        )

    def examine_again(self, key: str) -> None:
        self._db.execute("UPDATE history SET digest = NULL WHERE key = ?", (key,))

    def examine_again_for(self, pack: int) -> None:
        """For a pack that the feed has lost."""
        query = "UPDATE history SET digest = NULL WHERE name IN (SELECT name FROM entries WHERE pack = ?)"
        self._db.execute(query, (pack,))

    def examine_invalid_again(self) -> None:
        """For when other keys are trusted."""
        self._db.execute("UPDATE history SET digest = NULL WHERE digest = x''")

    def owe_current_copies(self) -> None:
        """A replaced copy is published only together with the current one, which must have the higher serial."""
        self._db.execute(
            "UPDATE documents SET in_feed = 0 WHERE (name, kind) IN (SELECT name, kind FROM history WHERE owed)"
        )

    def names_owed(self, kind: Kind, first: str, last: str) -> set[str]:
        query = "SELECT name FROM history WHERE owed AND kind = ? AND name BETWEEN ? AND ?"
        return {name for (name,) in self._db.execute(query, (kind, first, last))}

    def take_owed(self, kind: Kind, name: str) -> list[tuple[str, bytes]]:
        """The key and digest of each, oldest first. Call this in the transaction that publishes them."""
        where = "WHERE owed AND kind = ? AND name = ?"
        query = f"SELECT key, digest FROM history {where} AND digest NOTNULL ORDER BY stamp"
        rows = self._db.execute(query, (kind, name)).fetchall()
        self._db.execute(f"UPDATE history SET owed = 0 {where}", (kind, name))
        return rows
