"""arXiv's snapshot: a list whose lines are also the papers' metadata."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from mirror_spider.arxiv.raw_record import read_record
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.lists.entries import Row, Unreadable
from mirror_spider.lists.lists import read_rows
from mirror_spider.pith import BadIdentifier

_KEYS = {"id", "title", "abstract", "categories", "versions"}


class DamagedSnapshot(MirrorError):
    """Some of its papers were lost, so it cannot stand for all of arXiv."""


def paper_in(row: Row) -> ArxivPaper | None:
    """None for a row of any other list."""
    if row.record is None or not row.record.keys() >= _KEYS:
        return None
    try:
        return read_record(row.record)
    except BadIdentifier:
        return None


def check_snapshot(path: Path) -> None:
    row = next(_rows(path), None)
    if row is None or paper_in(row) is None:
        raise UsageError(
            f"{path} is not a snapshot of arXiv's metadata.",
            f"That is JSON lines, zipped or not, with the keys {', '.join(sorted(_KEYS))}.",
        )


def read_snapshot(path: Path) -> Iterator[ArxivPaper]:
    """Raises `DamagedSnapshot` at the end, once all that can be read has been given."""
    damage = None
    for row in _rows(path):
        if paper := paper_in(row):
            yield paper
        elif damage is None:
            entry = row.entries[0]
            damage = f"{row.where}: {entry.message if isinstance(entry, Unreadable) else 'It is no paper.'}"
    if damage:
        raise DamagedSnapshot(f"The snapshot is damaged at {damage}", "Download it again.")


def _rows(path: Path) -> Iterator[Row]:
    def download(url: str, parent: str | None) -> NoReturn:
        raise UsageError(f"{path} is a sitemap, not a snapshot.")

    return read_rows(str(path), column=None, download=download)


class Spool:
    """Papers that wait on disk while lists are read, which is before the ledger is opened."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = 0

    def add(self, paper: ArxivPaper) -> None:
        pickle.dump(paper, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[ArxivPaper]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))
