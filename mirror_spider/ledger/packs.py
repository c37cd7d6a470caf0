"""Which pack of the feed holds which copy of a document."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mirror_spider.pith import Kind
from mirror_spider.store.layout import DocRef


@dataclass(frozen=True, slots=True)
class PackRow:
    id: int
    #: The pack's entry in the head, as JSON.
    reference: str


class EntryRow(NamedTuple):
    serial: int
    name: str
    digest: bytes
    #: In milliseconds.
    first_stored: int | None


def mark_of(digest: bytes) -> bytes:
    """Enough of a hash to tell the copies of one document apart."""
    return digest[:8]


class PackTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[PackRow]:
        return [PackRow(*row) for row in self._db.execute("SELECT id, reference FROM packs")]

    def add(self, path: str, reference: str, kind: Kind, entries: Sequence[EntryRow]) -> None:
        """Of all the entries of a name, that with the highest serial is live."""
        execute = self._db.execute
        pack = execute("INSERT INTO packs VALUES (NULL, ?, ?)", (path, reference)).lastrowid
        for serial, name, digest, first_stored in entries:
            rival = execute(
                "SELECT serial, pack FROM entries WHERE name = ? AND kind = ? AND live = 1", (name, kind)
            ).fetchone()
            live = rival is None or rival[0] < serial
            since = first_stored / 1000 if first_stored and kind == Kind.BUNDLE else None
            execute(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
                (pack, serial, name, kind, mark_of(digest), since, live),
            )
            if live:
                execute(
                    "UPDATE documents SET in_feed = (digest = ?) WHERE name = ? AND kind = ?",
                    (digest, name, kind),
                )
            if live and rival:
                execute("UPDATE entries SET live = 0 WHERE serial = ? AND pack = ?", rival)

    def remove(self, pack: int) -> None:
        """Take a pack out. Its live documents are owed to the feed again, until another pack has them."""
        self._db.execute(
            """UPDATE documents SET in_feed = 0
               WHERE (name, kind) IN (SELECT name, kind FROM entries WHERE pack = ? AND live)""",
            (pack,),
        )
        self._db.execute("DELETE FROM entries WHERE pack = ?", (pack,))
        self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))

    def owe_what_no_pack_has(self) -> None:
        self._db.execute(
            """UPDATE documents SET in_feed = 0 WHERE in_feed AND NOT EXISTS (
                   SELECT 1 FROM entries WHERE name = documents.name AND kind = documents.kind AND live = 1
               )"""
        )

    def recover_dates(self) -> None:
        """A ledger that was rebuilt learns from the feed when each record was first stored."""
        earliest = "(SELECT min(first_stored) FROM entries WHERE name = number AND kind = 'bundle')"
        self._db.execute(f"UPDATE records SET added_at = {earliest} WHERE {earliest} < added_at - 0.001")

    def marks(self, kind: Kind, name: str) -> list[bytes]:
        """Those of all the entries of a document, oldest first."""
        rows = self._db.execute(
            "SELECT mark FROM entries WHERE name = ? AND kind = ? ORDER BY serial", (name, kind)
        )
        return [mark for (mark,) in rows]

    def holding(self, documents: Iterable[DocRef]) -> dict[PackRow, list[DocRef]]:
        """The packs with any copy of some documents, superseded ones too."""
        query = "SELECT id, reference FROM packs WHERE id IN (SELECT pack FROM entries WHERE kind = ? AND name = ?)"
        packs: dict[PackRow, list[DocRef]] = {}
        for document in documents:
            for row in self._db.execute(query, document):
                packs.setdefault(PackRow(*row), []).append(document)
        return packs

    def retire(self, paths: Iterable[str], now: float) -> None:
        self._db.executemany("INSERT OR IGNORE INTO retired VALUES (?, ?)", ((path, now) for path in paths))

    def unretire(self, paths: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM retired WHERE path = ?", ((path,) for path in paths))

    def retired_before(self, time: float, or_after: float = float("inf")) -> list[str]:
        rows = self._db.execute("SELECT path FROM retired WHERE at < ? OR at > ?", (time, or_after))
        return [path for (path,) in rows]

    def disputed(self) -> list[tuple[int, DocRef]]:
        """By pack, the feed's current entries whose document the store lacks or has with other bytes."""
        rows = self._db.execute(
            """SELECT pack, kind, name FROM entries LEFT JOIN documents USING (name, kind)
               LEFT JOIN wanted USING (name, kind) WHERE live AND (in_feed IS NOT 1 OR why = 'lost') ORDER BY pack"""
        )
        return [(pack, DocRef(Kind(kind), name)) for pack, kind, name in rows]
