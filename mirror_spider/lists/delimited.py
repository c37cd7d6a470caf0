"""Plain lists, CSV and TSV."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import IDENTIFIERS, Shape, mentions_paper, shape_of
from mirror_spider.lists.columns import plain_name
from mirror_spider.lists.entries import Item, Row
from mirror_spider.lists.files import Line, ListFile
from mirror_spider.lists.pages import is_markdown, read_markdown
from mirror_spider.lists.tables import id_names_in, is_comment, read_table, sample_of

_EXCEL_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)

# The csv module's limit is process-wide, and by default less than a large collaboration's author list.
csv.field_size_limit(max(csv.field_size_limit(), 2 * LIMITS.row_chars))


def read_text(file: ListFile, column: str | None) -> Iterator[Row]:
    sample, lines = sample_of(file.lines(), lambda line: not is_comment([line[1] or "#"]))
    if sample and (hint := _EXCEL_HINT.fullmatch(sample[0][1])):
        return read_table(_split(islice(lines, 1, None), hint[1]), file.label, column)
    # `csv.Sniffer` knows nothing of ids: it splits `2401,00001`, and takes a plain list's remarks for columns.
    candidates = [None, *(each for each in "\t;,| " if each in file.head)]
    merits = {each: _merit(_split(sample, each), each, column) for each in candidates}
    separator = max(merits, key=merits.__getitem__)
    fits_csv = bool(separator and merits[separator][0])
    if column is None and is_markdown([line for _, line in sample if line], fits_csv=fits_csv):
        return read_markdown(lines, file.label)
    return read_table(_split(lines, separator), file.label, column)


def _merit(table: Iterable[Item], separator: str | None, column: str | None) -> tuple[int, ...]:
    """How well a separator sets ids and known column names apart."""
    rows = [row.value[: LIMITS.columns] for row in table if not is_comment(row.value)]
    names = [
        id_names_in(cells, column) or any(plain_name(cell[:20]) in ("title", "abstract") for cell in cells)
        for cells in rows[: LIMITS.title_rows]
    ]
    widths = Counter(map(len, rows))
    # Words of free text are not cells, so spaces separate only under a header that every row fits.
    if not rows or (separator == " " and not (names[0] and len(widths) == 1)):
        return ()
    # A reference as it is printed is one cell, whatever its commas.
    shapes = [
        {Shape.ID} if not separator and " " in row[0] and mentions_paper(row[0]) else set(map(shape_of, row))
        for row in rows
    ]
    width, fitting = widths.most_common(1)[0]
    is_regular = width > 1 and 2 * fitting > len(rows)
    has_ids = any(
        Shape.ID in shapes[n] or any(names[n : n + 1]) for n, row in enumerate(rows) if len(row) == width
    )
    clean = sum(Shape.ID in row for row in shapes)
    any_kind = sum(not row.isdisjoint(IDENTIFIERS) for row in shapes)
    # Regular rows come first: read as a plain list, a quoted abstract can have more lines that are ids.
    # `2401.00001,Title` is a botched id as a whole, so clean ones count before those.
    return is_regular and has_ids, clean, max(names), any_kind, is_regular


def _split(lines: Iterable[Line], separator: str | None) -> Iterator[Item]:
    """Rows that are not blank. With no separator, each line is one cell."""
    lines, again = iter(lines), deque[Line]()
    while line := again.popleft() if again else next(lines, None):
        number, text = line
        if separator is None:
            cells = [text]
        elif '"' not in text:
            cells = text.split(None if separator == " " else separator)
        else:  # a line is given back only once, which keeps this linear
            cells = _quoted(text, separator, iter(()) if again or text.startswith("# ") else lines, again)
        if any(map(str.strip, cells)):
            yield Item(number, cells)


def _quoted(first: str, separator: str, lines: Iterator[Line], again: deque[Line]) -> list[str]:
    """Read a row that may go on over more lines. A stray quote must not swallow them, so they are given back."""
    taken: list[Line] = []

    def continued() -> Iterator[str]:
        yield first + "\n"
        size = len(first)
        for number, text in islice(lines, LIMITS.quoted_lines):
            taken.append((number, text))
            if (size := size + len(text)) > LIMITS.row_chars:
                return
            yield text + "\n"

    try:
        return next(csv.reader(continued(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        again.extend(taken)
    if first.count('"') % 2:
        return first.split(separator)
    return next(csv.reader([first], delimiter=separator, skipinitialspace=True))
