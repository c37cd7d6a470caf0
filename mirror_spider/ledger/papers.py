"""What arXiv's metadata says of each paper: its categories, its DOIs and the numbers that it should have."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mirror_spider.ledger.meta import decode
from mirror_spider.ledger.rows import month_bounds


@dataclass(frozen=True, slots=True)
class ArxivPaper:
    id: str
    categories: tuple[str, ...]
    #: Computed for each version, from the first. Empty if the metadata is not enough.
    numbers: tuple[str, ...]
    #: The day on which arXiv last changed its record; empty if that is not known.
    changed_on: str
    #: When its latest version came out, as far as is known.
    new_at: int
    #: Publishers' DOIs, in lower case. They are kept for looking up, and are not read back.
    dois: tuple[str, ...] = ()

    @property
    def version(self) -> int:
        return len(self.numbers)


def _paper(row: Any) -> ArxivPaper:
    paper, categories, numbers, changed_on, new_at = row
    return ArxivPaper(paper, tuple(categories.split()), tuple(numbers.split()), changed_on, new_at)


class Papers:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, paper: str) -> ArxivPaper | None:
        row = self._db.execute("SELECT * FROM papers WHERE paper = ?", (paper,)).fetchone()
        return _paper(row) if row else None

    def put(self, paper: ArxivPaper) -> None:
        self._db.execute(
            "REPLACE INTO papers VALUES (?, ?, ?, ?, ?)",
            (paper.id, " ".join(paper.categories), " ".join(paper.numbers), paper.changed_on, paper.new_at),
        )

    def add_dois(self, paper: ArxivPaper) -> None:
        self._db.executemany(
            "INSERT OR IGNORE INTO dois VALUES (?, ?)", ((doi, paper.id) for doi in paper.dois)
        )

    def has_dois(self) -> bool:
        return self._db.execute("SELECT 1 FROM dois").fetchone() is not None

    def with_doi(self, doi: str) -> list[str]:
        """Usually one paper, but several preprints may have led to one article."""
        return [
            paper for (paper,) in self._db.execute("SELECT paper FROM dois WHERE doi = ?", (doi.lower(),))
        ]

    def categories(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Every paper, with its categories."""
        for paper, categories in self._db.execute("SELECT paper, categories FROM papers"):
            yield paper, tuple(categories.split())

    def listed_sets(self) -> list[str]:
        """The names of the sets that have been harvested whole, and `all` if a snapshot has been read to its end."""
        names = []
        query = "SELECT key, value FROM meta WHERE key GLOB 'harvest *' OR key = 'snapshot'"
        for key, value in self._db.execute(query):
            saved = decode(Any, value)
            if key == "snapshot":
                names += ["all"] if saved else []
            elif saved and saved.get("was_whole") and not saved["start"]:
                names.append(key.split()[1])
        return names

    def of_month(self, month: str) -> Iterator[str]:
        rows = self._db.execute("SELECT paper FROM papers WHERE paper > ? AND paper < ?", month_bounds(month))
        return (paper for (paper,) in rows)

    def any_after(self, month: str) -> bool:
        """Whether a paper of a later month is known. Old-style ids begin with a letter, which sorts after `:`."""
        query = "SELECT 1 FROM papers WHERE paper > ? AND paper < ':'"
        return self._db.execute(query, month_bounds(month)[1:]).fetchone() is not None
