"""Rows of cells under a header, from CSV, a spreadsheet or JSON. The first rows decide the id columns."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

from mirror_spider.batching import batches_by_size
from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import ATTEMPTS, Shape, Trust, mentions_paper, read_mentions, shape_of
from mirror_spider.lists.columns import IdColumn, NoSuchColumn, Rank, choose_columns, has_id_name, row_of
from mirror_spider.lists.entries import Item, Row, Unreadable, asks_for_papers, broken_row
from mirror_spider.seeds import shown

T = TypeVar("T")

_ERROR_CELL = re.compile(r"#N/A|#[A-Z/0]+[!?]")
RULE = re.compile(r"(?=[-=:+| ]*(?:[-=]{3}|-\|))[-=:+| ]+")
# In a table of one column, a first row with these is a mistyped id, and must not be dropped as a title.
_ID_DIGITS = re.compile(r"[./]\d{5}|\d{4}\.\d{3}")
_SHIFTED = "The row's id is not in the id column. Check its quotes and its number of cells."


def sample_of(rows: Iterable[T], counts: Callable[[T], bool] = bool) -> tuple[list[T], Iterator[T]]:
    """The first rows, and all of them again. Each row that `counts` uses up at least its share of the sample."""
    rows = iter(rows)
    share = LIMITS.sample_bytes // LIMITS.sample_rows
    batches = batches_by_size(rows, lambda row: max(len(str(row)), share * counts(row)), LIMITS.sample_bytes)
    sample = next(batches, [])
    return sample, chain(sample, rows)


def read_table(table: Iterable[Item], label: str, column: str | None) -> Iterator[Row]:
    sample, table = sample_of(table, lambda row: not is_comment(row.value))
    top: list[list[str]] = [[] if row.problem else row.value[: LIMITS.columns] for row in sample]
    start, header = find_header(top, column)
    body = [cells for cells in top[start:] if cells and not is_comment(cells)]
    width = max(map(len, [header, *body]))
    columns = _columns((header + [""] * width)[: width or 1], body, label, column)
    for position, item in enumerate(table):
        cells = item.value
        if item.problem:
            yield broken_row(label, *item)
        elif position >= start and cells != header and not _is_remark(cells, width, columns):
            row = _row(label, item.number, cells, columns)
            if not asks_for_papers(row.entries):
                if len(cells) > len(header) and Shape.ID in map(shape_of, cells):
                    row.entries[:] = [Unreadable(shown(row.raw), row.where, _SHIFTED)]
                elif len(cells) == 1 < width:  # a line after the table, such as a bullet
                    row.entries[:] = read_mentions(row.raw, row.where) or row.entries
            yield row._replace(header=header, cells=cells) if header or width > 1 else row


def _row(label: str, number: int, cells: list[str], columns: list[IdColumn]) -> Row:
    chosen = ((each, cells[each.position]) for each in columns if each.position < len(cells))
    return row_of(label, number, chosen, cells)


def is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].lstrip().startswith(("#", "//", "```"))


def find_header(sample: list[list[str]], column: str | None) -> tuple[int, list[str]]:
    """How many rows come before the data, and the header among them, if there is one."""
    width = max((len(cells) for cells in sample if not is_comment(cells)), default=0)
    above: dict[int, list[str]] = {}  # rows before the first id
    first_data = None
    for at, cells in enumerate(sample):
        # `#,arxiv,title` and `# arxiv,title` are headers.
        if is_comment(cells) and not (len(cells) == width > 1 and has_id_name(cells, column)):
            continue
        if len(above) == LIMITS.title_rows:
            break
        shapes = set(map(shape_of, cells))
        is_data = not shapes.isdisjoint(ATTEMPTS) or (width == 1 and any(map(_ID_DIGITS.search, cells)))
        # A title may mention a paper too, but it fills only one cell.
        has_paper = any(mentions_paper(cell) or shape_of(cell.split(" ")[0]) is Shape.ID for cell in cells)
        is_reference = has_paper and sum(map(bool, cells)) > 1
        if not (is_data or is_reference or Shape.FOREIGN in shapes):
            above[at] = cells
        elif first_data is None:
            first_data = at
        if is_data:
            break
    named = [at for at, cells in above.items() if has_id_name(cells, column)]
    titles = [at for at in above if (width > 1 if first_data is None else at < first_data)]
    likely = [at for at in named if not is_comment(above[at])] or named or titles
    if not likely:
        return 0, []
    # A title fills fewer cells than the header; rows without an id come after it.
    best = max(likely, key=lambda at: (sum(map(bool, above[at])), at if width == 1 else -at))
    return best + 1, above[best]


def _columns(names: list[str], body: list[list[str]], label: str, column: str | None) -> list[IdColumn]:
    columns = choose_columns(names, body, label, column)
    if len(names) == 1 and not any(each.trust is Trust.DECLARED for each in columns):
        return [IdColumn(Rank.CONTENT, Trust.LINE)]
    has_id_column = bool(columns) and columns[0].rank <= Rank.EXTRA
    if not any(names):  # any cell may name the paper, and the first rows may all be out of scope
        rank = Rank.VENUE if has_id_column else Rank.GENERAL
        return [each._replace(rank=min(each.rank, rank)) for each in columns]
    if has_id_column or any(asks_for_papers(_row(label, 0, cells, columns).entries) for cells in body):
        return columns
    raise NoSuchColumn(f"Found no ids in {label}: no column holds arXiv ids or Pith Numbers.", names)


def _is_remark(cells: list[str], width: int, columns: list[IdColumn]) -> bool:
    """A comment or a ruled line. `#MeToo,2401.00001` and `#N/A,Title` are rows."""
    if not is_comment(cells):
        return not cells[0].strip("-=:+| ") and RULE.fullmatch("|".join(cells)[:500]) is not None
    is_full = len(cells) == width and columns[0].position > 0
    return not (_ERROR_CELL.fullmatch(cells[0].strip()) or (is_full and cells[0][1:2].isalnum()))
