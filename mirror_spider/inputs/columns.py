"""Which columns of a table, or fields of JSON records, hold the ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import combinations

from mirror_spider.errors import UsageError
from mirror_spider.inputs.cells import Shape, Trust, parse_cell, read_cell, shape_of
from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Entry, OutOfScope, Unreadable
from mirror_spider.inputs.seeds import Seed, tidy


class Rank(IntEnum):
    """What a column's name promises. In each row, the first column in this order that has an id decides."""

    PITH = 0
    ARXIV = 1
    UNNAMED = 2
    GENERAL = 3
    ADDRESS = 4
    EXTRA = 5


_SUFFIX = r"(?:ids?|identifier|number|num|no|nr|url|link|doi|eprint|paperid)?"
_NAMES = {
    Rank.PITH: re.compile(rf"pith{_SUFFIX}"),
    Rank.ARXIV: re.compile(rf"(?:id)?arxiv{_SUFFIX}"),
    Rank.GENERAL: re.compile(rf"ids?|identifier|archiveid|seed|(?:paper|eprint|preprint){_SUFFIX}"),
    Rank.ADDRESS: re.compile(r"(?:pdf|abs|doi)?(?:ur[li]|link)|doi|loc"),
    Rank.EXTRA: re.compile(r"extra"),
}
# An id in one of these is some other paper's, or part of free text.
_ABOUT_OTHERS = re.compile(r"refer|cite[sd]|citing|citation|related|seealso|parent|abstract$|note|comment")
_EXTRA_LINE = re.compile(r"^[ \t]*((?:arxiv|doi) ?: ?\S+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Column:
    index: int
    trust: Trust
    rank: Rank = Rank.UNNAMED


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, tidy(name).casefold()))


def rank_of(name: str) -> Rank:
    """`name` may be a path into a JSON record, such as `externalIds.ArXiv`."""
    return _rank_of(name) if len(name) <= 100 else Rank.UNNAMED


@lru_cache(maxsize=1024)
def _rank_of(name: str) -> Rank:
    if not _ABOUT_OTHERS.search(plain_name(name)):
        for rank, pattern in _NAMES.items():
            if pattern.fullmatch(plain_name(name)) or pattern.fullmatch(plain_name(name.split(".")[-1])):
                return rank
    return Rank.UNNAMED


def named_column(names: Sequence[str], wanted: str, label: str) -> Column:
    """The column that `--column` means: by name in any spelling, else by its position, counting from 1."""
    for spelling in (str.strip, plain_name):
        for index, name in enumerate(names):
            if spelling(name) == spelling(wanted) != "":
                return Column(index, Trust.DECLARED, _extra_or_unnamed(name))
    if re.fullmatch(r"[1-9][0-9]{0,3}", wanted) and int(wanted) <= len(names):
        return Column(int(wanted) - 1, Trust.DECLARED)
    raise UsageError(f"{label} has no column {shown(wanted)!r}.", describe_columns(names))


def describe_columns(names: Sequence[str]) -> str:
    if not any(names):
        return f"It has no header; --column also takes a position, here from 1 to {max(len(names), 1)}."
    listed = ", ".join(shown(name) for name in names[:100] if name)
    return f"Its columns are: {listed}{', ...' if len(names) > 100 else ''}."


def choose_columns(names: Sequence[str], sample: Sequence[Sequence[str]], label: str) -> list[Column]:
    """The columns to read, best first. One with a telling name counts even if it is empty in the sample."""
    shapes = [
        Counter(_shape_under(name, row[index]) for row in sample if index < len(row))
        for index, name in enumerate(names)
    ]
    named = [
        Column(index, trust_for(rank, shapes[index]), rank)
        for index, name in enumerate(names)
        if (rank := rank_of(name)) is not Rank.UNNAMED
    ]
    if any(column.rank <= Rank.ARXIV and _attempts(shapes[column.index]) for column in named):
        return sorted(named, key=lambda column: column.rank)
    to_beat = max((shapes[column.index][Shape.ID] for column in named), default=0)
    unnamed = [
        index
        for index, name in enumerate(names)
        if rank_of(name) is Rank.UNNAMED
        and _is_mostly_ids(shapes[index])
        and not _ABOUT_OTHERS.search(plain_name(name))
    ]
    # Prices and measurements look like botched ids, so such a column counts only when there is no other.
    found = [index for index in unnamed if shapes[index][Shape.ID] > to_beat]
    if not found and not any(_attempts(shapes[column.index]) for column in named):
        found = unnamed[:1]
    found.sort(key=lambda index: -shapes[index][Shape.ID])
    _refuse_rivals(found, names, sample, label)
    return sorted(named + [Column(index, Trust.MAIN) for index in found], key=lambda column: column.rank)


def trust_for(rank: Rank, shapes: Counter[Shape]) -> Trust:
    if rank is Rank.PITH:
        return Trust.DECLARED
    # A column called `arXiv` may hold yes and no.
    if rank is Rank.ARXIV and (_attempts(shapes) or not shapes[Shape.TEXT]):
        return Trust.MAIN
    return Trust.MAIN if rank is not Rank.EXTRA and _is_mostly_ids(shapes) else Trust.SIDE


def read_row(cells: Iterable[tuple[Column, str]], where: str) -> Iterable[Entry] | OutOfScope | Unreadable:
    """What the first cell with an id asks for. Else the problem that says most."""
    problem: OutOfScope | Unreadable | None = None
    for column, cell in cells:
        for text in _EXTRA_LINE.findall(cell) if column.rank is Rank.EXTRA else (cell,):
            if not text:
                continue
            found = read_cell(text, where, column.trust)
            if not isinstance(found, OutOfScope | Unreadable):
                return found
            if problem is None or _weight(found) > _weight(problem):
                problem = found
    return problem or OutOfScope("", where)


def _shape_under(name: str, cell: str) -> Shape:
    """In a column that is named for ids, `2401.00001 (withdrawn)` is one."""
    shape = shape_of(cell)
    if shape is Shape.TEXT and rank_of(name) <= Rank.ARXIV and shape_of(cell.split()[0]) is Shape.ID:
        return Shape.ID
    return shape


def _weight(problem: OutOfScope | Unreadable) -> int:
    return 2 if isinstance(problem, Unreadable) else int(shape_of(problem.text) is Shape.FOREIGN)


def _extra_or_unnamed(name: str) -> Rank:
    return Rank.EXTRA if rank_of(name) is Rank.EXTRA else Rank.UNNAMED


def _attempts(shapes: Counter[Shape]) -> int:
    return shapes[Shape.ID] + shapes[Shape.BOTCHED]


def _is_mostly_ids(shapes: Counter[Shape]) -> bool:
    return _attempts(shapes) > 0 and _attempts(shapes) + shapes[Shape.FOREIGN] >= shapes[Shape.TEXT]


def _refuse_rivals(
    found: list[int], names: Sequence[str], sample: Sequence[Sequence[str]], label: str
) -> None:
    """Columns known only by content may fill each other's gaps, but must not name different papers."""
    for row in sample if len(found) > 1 else ():
        papers = {index: paper for index in found if index < len(row) and (paper := _paper(row[index]))}
        for one, other in combinations(sorted(papers), 2):
            if papers[one] != papers[other] and (":" in papers[one]) == (":" in papers[other]):
                first, second = (repr(shown(names[i])) if names[i] else str(i + 1) for i in (one, other))
                raise UsageError(
                    f"Columns {first} and {second} of {label} name different papers.",
                    "Choose one with --column.",
                )


def _paper(cell: str) -> str | None:
    if shape_of(cell) is Shape.ID and isinstance(seed := parse_cell(cell, Trust.SIDE), Seed):
        return re.sub(r"v\d+$", "", seed.target)
    return None
