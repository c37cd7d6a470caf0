"""What reading a list gives. `where` is a place such as `papers.csv:17`; it and `text` are safe to print."""

from dataclasses import dataclass

from mirror_spider.inputs.seeds import Seed, ShortNumber


@dataclass(frozen=True, slots=True)
class Wanted:
    seed: Seed | ShortNumber
    where: str


@dataclass(frozen=True, slots=True)
class Month:
    """Every arXiv paper of month YYMM. Only asking shows how many there are."""

    month: str


@dataclass(frozen=True, slots=True)
class OutOfScope:
    """A row with no id, or with one that Pith does not cover."""

    text: str
    where: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An id that cannot be read, or a part of the list that was lost. It counts as a failure."""

    text: str
    where: str
    message: str


Entry = Wanted | Month | OutOfScope | Unreadable
