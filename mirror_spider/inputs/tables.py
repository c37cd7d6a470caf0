"""Plain lists, CSV and TSV. A plain list is a table with one column."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from mirror_spider.errors import UsageError
from mirror_spider.inputs.bounds import COLUMNS, SAMPLE_CHARS, SAMPLE_ROWS, TITLE_ROWS
from mirror_spider.inputs.cells import Shape, Trust, entries_in, shape_of
from mirror_spider.inputs.columns import (
    Column,
    Rank,
    choose_columns,
    describe_columns,
    named_column,
    plain_name,
    rank_of,
    read_row,
)
from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Entry, OutOfScope, Unreadable
from mirror_spider.inputs.rows import Line, Row, split_rows
from mirror_spider.inputs.streams import look_ahead

_SEPARATORS = (None, "\t", ";", ",", "|")
_EXCEL_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)
_COMMENT_MARKS = ("#", "//", "```")
_ERROR_CELL = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_RULE = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*")
_DATE = re.compile(r"20\d\d([-./]?)[01]\d\1[0-3]\d|\d\d?[-./]\d\d?[-./]20\d\d")
_LEAST_COST = SAMPLE_CHARS // SAMPLE_ROWS
_ATTEMPTS = {Shape.ID, Shape.BOTCHED}


def read_table(lines: Iterator[Line], label: str, column: str | None) -> Iterator[Entry]:
    sample, lines = look_ahead(lines, SAMPLE_CHARS, _line_cost)
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0][1] or "")):
        return read_rows(split_rows(islice(lines, 1, None), hint[1]), label, column)
    return read_rows(split_rows(lines, _separator(sample, column)), label, column)


def read_rows(rows: Iterator[Row], label: str, column: str | None) -> Iterator[Entry]:
    sample, rows = look_ahead(rows, SAMPLE_CHARS, lambda row: max(_LEAST_COST, sum(map(len, row.cells))))
    start, header = _find_header([row.cells for row in sample], column)
    body = [row.cells for row in sample[start:] if row.cells and not _is_comment(row.cells)]
    width = min(max(map(len, [header, *body])), COLUMNS)
    names = (header + [""] * width)[:width]
    columns = _columns(names, body, label, column) if width else [Column(0, Trust.MAIN)]
    for position, (line, cells, problem) in enumerate(rows):
        where = f"{label}:{line}"
        if problem:
            yield Unreadable("", where, problem)
        elif position < start or cells == header or _is_remark(cells, width, columns):
            continue
        elif not columns:
            yield from chain.from_iterable(
                entries_in(cell, where, Trust.MAIN) for cell in cells if cell.strip()
            )
        else:
            yield from _row_entries(cells, columns, header, where)


def _line_cost(line: Line) -> int:
    # Blank lines and comments cost little, so that a long preamble does not use up the sample.
    text = line[1] or ""
    return max(len(text), _LEAST_COST if text.strip() and not text.startswith(_COMMENT_MARKS) else 50)


def _separator(sample: list[Line], column: str | None) -> str | None:
    """The one that best sets ids and known column names apart; None for a plain list."""
    text = "".join(line or "" for _, line in sample)
    tables = {
        separator: [row.cells for row in split_rows(iter(sample), separator) if row.cells]
        for separator in (*_SEPARATORS, " ")
        if separator is None or separator in text
    }
    # Words of free text are not cells, so spaces separate only under a header that every row fits.
    spaced = [cells for cells in tables.get(" ", ()) if not _is_comment(cells)]
    if not spaced or not _names_in(spaced[0], column) or len(set(map(len, spaced))) > 1:
        tables.pop(" ", None)

    return max(tables, key=lambda separator: _merit(tables[separator], column))


def _merit(table: list[list[str]], column: str | None) -> tuple[int, ...]:
    rows = [cells[:COLUMNS] for cells in table if not _is_comment(cells)]
    shapes = [set(map(shape_of, cells)) for cells in rows]
    names = [_names_in(cells, column) for cells in rows[:TITLE_ROWS]]
    # Regular rows come first: read as a plain list, a quoted abstract can have more lines that are ids.
    width, fitting = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
    is_regular = width > 1 and 2 * fitting > len(rows)
    is_table_of_ids = is_regular and any(
        len(cells) == width and (Shape.ID in shapes[at] or any(names[at : at + 1]))
        for at, cells in enumerate(rows)
    )
    # `2401.00001,Title` is a botched id as a whole, so clean ones count before those.
    return (
        is_table_of_ids,
        sum(Shape.ID in row for row in shapes),
        max(names, default=0),
        sum(not row <= {Shape.TEXT, Shape.EMPTY} for row in shapes),
        is_regular,
    )


def _names_in(cells: Sequence[str], column: str | None) -> int:
    wanted = plain_name(column or "")
    return sum(
        2 if wanted and plain_name(cell) == wanted else rank_of(cell) is not Rank.UNNAMED
        for cell in cells[:COLUMNS]
    )


def _find_header(sample: list[list[str]], column: str | None) -> tuple[int, list[str]]:
    """How many rows come before the data, and the header among them, if there is one."""
    width = max((len(cells) for cells in sample if not _is_comment(cells)), default=0)
    above: dict[int, list[str]] = {}  # rows before the first id
    commented: list[str] = []
    first_data = None
    for position, cells in enumerate(sample):
        if _is_comment(cells):
            # `#,arxiv,title` and `# arxiv,title` are headers.
            if len(cells) == width > 1 and _names_in(cells, column) and not above and first_data is None:
                commented = cells
            continue
        shapes = {shape_of(cell) for cell in cells[:COLUMNS]}
        if shapes & _ATTEMPTS or len(above) == TITLE_ROWS or (width == 1 and _is_list_item(cells, column)):
            first_data = position if first_data is None and len(above) < TITLE_ROWS else first_data
            break
        if Shape.FOREIGN not in shapes:
            above[position] = cells
        elif first_data is None:
            first_data = position

    def fullness(position: int) -> tuple[int, int]:
        # A title fills fewer cells than the header; rows without an id come after it.
        return sum(bool(cell.strip()) for cell in above[position]), position if width == 1 else -position

    if named := [position for position, cells in above.items() if _names_in(cells, column)]:
        best = max(named, key=fullness)
        return best + 1, above[best]
    if commented:
        return 0, commented
    titles = [position for position in above if first_data is None or position < first_data]
    if not titles or (width == 1 and first_data is None):
        return 0, []
    best = max(titles, key=fullness)
    return best + 1, above[best]


def _is_list_item(cells: list[str], column: str | None) -> bool:
    """Whether a line of a plain list is an attempt at an id, which must not be dropped as a title."""
    words = cells[0].split() if cells else []
    if not words or _names_in(cells, column):
        return False
    if len(words) == 1:
        return (
            shape_of(words[0], Trust.MAIN) is Shape.ID or sum(map(str.isdigit, _DATE.sub("", words[0]))) > 4
        )
    return any(not isinstance(entry, OutOfScope) for entry in islice(entries_in(cells[0], "", Trust.MAIN), 1))


def _columns(names: list[str], body: list[list[str]], label: str, column: str | None) -> list[Column]:
    """No columns means that every cell is an id, as in `2401.00001, 2401.00002`."""
    if column is not None:
        return [named_column(names, column, label)]
    if len(names) == 1:
        return [Column(0, Trust.DECLARED if rank_of(names[0]) is Rank.PITH else Trust.MAIN)]
    if not any(rank_of(name) is not Rank.UNNAMED for name in names) and sum(map(bool, names)) < 2:
        shapes = [shape_of(cell) for cells in body for cell in cells[:COLUMNS]]
        filled = len(shapes) - shapes.count(Shape.EMPTY)
        if shapes.count(Shape.ID) + shapes.count(Shape.BOTCHED) > 0.75 * filled:
            return []
    if columns := choose_columns(names, body, label):
        return columns
    if not any(names):  # the first rows may all be out of scope
        return [Column(index, Trust.SIDE) for index in range(len(names))]
    raise UsageError(
        f"Found no ids in {label}: no column holds arXiv ids or Pith Numbers.",
        f"{describe_columns(names)} Name the right one with --column.",
    )


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].lstrip().startswith(_COMMENT_MARKS)


def _is_remark(cells: list[str], width: int, columns: list[Column]) -> bool:
    """A comment or a ruled line. `#MeToo,2401.00001` and `#N/A,Title` are rows."""
    if _is_comment(cells):
        if _ERROR_CELL.fullmatch(cells[0].strip()):
            return False
        is_full = len(cells) == width and bool(columns) and columns[0].index > 0
        return not (is_full and cells[0][1:2].isalnum())
    return all(len(cell) < 500 and (not cell or _RULE.fullmatch(cell)) for cell in cells)


def _row_entries(cells: list[str], columns: list[Column], header: list[str], where: str) -> Iterable[Entry]:
    chosen = ((column, cells[column.index]) for column in columns if column.index < len(cells))
    found = read_row(chosen, where)
    if not isinstance(found, OutOfScope | Unreadable):
        return found
    text = shown(" | ".join(cell for cell in cells if cell.strip()))
    if 0 < len(header) < len(cells) and Shape.ID in map(shape_of, cells):
        message = (
            "The row has more cells than the header, so its id is in the wrong column. Check its quotes."
        )
        return (Unreadable(text, where, message),)
    if isinstance(found, OutOfScope) and shape_of(found.text) is not Shape.FOREIGN:
        return (OutOfScope(text, where),)
    return (found,)
