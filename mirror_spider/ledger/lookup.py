"""What the published look-up index lists, and which parts of it are out of date."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

from mirror_spider.ledger.rows import ARXIV_PREFIX

#: Sorts after every key of the index.
END = "~"

Entry = tuple[str, list[str]]


class LookupTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def changed_prefixes(self) -> list[str]:
        return [prefix for (prefix,) in self._db.execute("SELECT prefix FROM lookup_changes")]

    def mark_published(self) -> None:
        self._db.execute("DELETE FROM lookup_changes")

    def entries(self, start: str, end: str) -> Iterator[Entry]:
        """In order, from `start` up to `end`: each ID with the hashes of its replaced bundles, and then each
        `arxiv:PAPER` with its `VERSION:ID`s, the latest first."""
        history = self._db.execute(
            """SELECT r.number, substr(key, -69, 64) FROM records AS r
               LEFT JOIN history ON history.name = r.number AND history.kind = 'bundle'
               WHERE r.number >= ? AND r.number < ? ORDER BY r.number, key""",
            (start, end),
        )
        for number, rows in groupby(history, lambda row: row[0]):
            yield number, [digest for _, digest in rows if digest]
        papers = self._db.execute(
            """SELECT paper, coalesce(paper_version, 0), number FROM records
               WHERE paper >= ? AND paper < ? ORDER BY paper""",
            (_paper_bound(start), _paper_bound(end)),
        )
        for paper, rows in groupby(papers, lambda row: row[0]):
            versions = sorted(rows, reverse=True)
            yield ARXIV_PREFIX + paper, [f"{version}:{number}" for _, version, number in versions]


def _paper_bound(key: str) -> str:
    return key.removeprefix(ARXIV_PREFIX) if key >= ARXIV_PREFIX else ""
