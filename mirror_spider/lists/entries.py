"""What reading a list gives. `where` is a place such as `papers.csv:17`; it and `text` are safe to print."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mirror_spider.seeds import Seed, ShortNumber, shown


@dataclass(frozen=True, slots=True)
class NamedPaper:
    seed: Seed | ShortNumber
    where: str


@dataclass(frozen=True, slots=True)
class Range(NamedPaper):
    """Papers with consecutive serial numbers, of which `seed` is the first. `read_rows` gives each instead."""

    pattern: str  # such as `arxiv:2412.{:05}`
    serials: range

    def papers(self) -> list[NamedPaper]:
        return [NamedPaper(Seed(self.pattern.format(serial)), self.where) for serial in self.serials]


@dataclass(frozen=True, slots=True)
class Month:
    month: str  # YYMM


@dataclass(frozen=True, slots=True)
class Category:
    name: str  # as typed: `all`, an archive such as `hep-th`, or a category such as `cs.AI`


@dataclass(frozen=True, slots=True)
class OutOfScope:
    """A row with no arXiv id or Pith Number. `doi` is its publisher's DOI, in lower case."""

    text: str
    where: str
    doi: str | None = None


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An id that cannot be read, or a part of the list that was lost. It counts as a failure."""

    text: str
    where: str
    message: str
    #: Whether it stands for any number of rows, such as the rest of a file that is cut short.
    is_gap: bool = False


Entry = NamedPaper | Month | Category | OutOfScope | Unreadable
_PAPERS = {NamedPaper, Range, Month, Category}


class Item(NamedTuple):
    """What a format's reader gives: a list of cells, a record or some text."""

    number: int
    value: Any
    problem: str = ""  # why it cannot be read


class Row(NamedTuple):
    """A line, a table's row, a record or a bibliography's entry, and what it asks for."""

    number: int  # of its first line, or in its sheet
    where: str
    raw: str  # what the id was taken from, or else the whole row
    entries: list[Entry]
    header: Sequence[str] = ()
    cells: Sequence[str] = ()
    record: dict[str, Any] | None = None
    key: str | None = None  # of a BibTeX entry
    addresses: Sequence[str] = ()  # the DOIs and links of a bibliography's entry

    @property
    def text(self) -> str:
        return shown(self.raw)


def broken_row(label: str, number: int, text: str, why: str, *, is_gap: bool = False) -> Row:
    where = f"{label}:{number}"
    return Row(number, where, text, [Unreadable(shown(text), where, why, is_gap)])


def asks_for_papers(entries: list[Entry]) -> bool:
    return not _PAPERS.isdisjoint(map(type, entries))
