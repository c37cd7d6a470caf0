"""Which pack of the feed holds which document, and how much of each pack is still current."""

import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mirror_spider.pith import Kind
from mirror_spider.store.layout import DocRef


@dataclass(frozen=True, slots=True)
class PackRow:
    id: int
    #: The pack's entry in the head, as JSON.
    reference: str
    live_documents: int
    live_bytes: int


class PackTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def all(self) -> list[PackRow]:
        return [
            PackRow(*row)
            for row in self._db.execute("SELECT id, reference, live_documents, live_bytes FROM packs")
        ]

    def add(
        self, path: str, reference: str, kind: Kind, entries: Sequence[tuple[int, str, bytes, int]]
    ) -> None:
        """Enter a pack with the serial, name, digest and size of each document. A name's highest serial is live."""
        execute = self._db.execute
        pack = execute("INSERT INTO packs VALUES (NULL, ?, ?, 0, 0)", (path, reference)).lastrowid
        documents = total = 0
        for serial, name, digest, size in entries:
            rival = execute(
                "SELECT serial, pack, size FROM entries WHERE name = ? AND kind = ? AND live = 1",
                (name, kind),
            ).fetchone()
            live = rival is None or rival[0] < serial
            execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", (pack, serial, name, kind, size, live))
            if not live:
                continue
            documents, total = documents + 1, total + size
            execute(
                "UPDATE documents SET in_feed = (digest = ?) WHERE name = ? AND kind = ?",
                (digest, name, kind),
            )
            if rival:
                execute("UPDATE entries SET live = 0 WHERE serial = ? AND pack = ?", rival[:2])
                self._adjust(rival[1], -1, -rival[2])
        self._adjust(pack, documents, total)

    def _adjust(self, pack: int | None, documents: int, size: int) -> None:
        self._db.execute(
            "UPDATE packs SET live_documents = live_documents + ?, live_bytes = live_bytes + ? WHERE id = ?",
            (documents, size, pack),
        )

    def remove(self, pack: int) -> None:
        """Take a pack out. Its live documents are owed to the feed again, until another pack has them."""
        self._db.execute(
            """UPDATE documents SET in_feed = 0
               WHERE (name, kind) IN (SELECT name, kind FROM entries WHERE pack = ? AND live)""",
            (pack,),
        )
        self._db.execute("DELETE FROM entries WHERE pack = ?", (pack,))
        self._db.execute("DELETE FROM packs WHERE id = ?", (pack,))

    def live_serials(self, pack: int) -> set[int]:
        return {
            serial
            for (serial,) in self._db.execute("SELECT serial FROM entries WHERE pack = ? AND live", (pack,))
        }

    def holding(self, kind: Kind, name: str) -> list[PackRow]:
        """The packs with any copy of a document, superseded ones too."""
        rows = self._db.execute(
            """SELECT id, reference, live_documents, live_bytes FROM packs
               WHERE id IN (SELECT pack FROM entries WHERE name = ? AND kind = ?)""",
            (name, kind),
        )
        return [PackRow(*row) for row in rows]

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
