"""CSV and TSV: whether text is clearly a table, and its rows of cells.

Text is a table if its first rows fit a header with a known name, or line up with ids in cells of their own.
Commas in sentences and the bars of a Markdown table do not make one.
"""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import islice

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import BULLET, IDENTIFIERS, Shape, mentions_paper, shape_of
from mirror_spider.lists.columns import has_id_name, plain_name
from mirror_spider.lists.entries import Item
from mirror_spider.lists.table_rows import RULE, find_header, is_comment
from mirror_spider.lists.unpacking import Line

EXCEL_HINT = re.compile(r'"?sep=([^\w"])"?[,;\s]*', re.IGNORECASE)
# CleverCSV is slow, so it sees only this many characters.
_DIALECT_SAMPLE = 20_000

# The csv module's limit is process-wide, and by default less than a large collaboration's author list.
csv.field_size_limit(max(csv.field_size_limit(), 2 * LIMITS.row_chars))


def find_separator(sample: list[Line], column: str | None) -> str | None:
    """None if the text is not clearly a table. `--column` with a position says that it is one."""
    lines = [line for _, line in sample if line.strip() and not is_comment([line])]
    if column is None and any("|" in line and RULE.fullmatch(line.strip()[:500]) for line in lines):
        return None
    text = "\n".join(lines)
    present = [separator for separator in "\t;,| " if separator in text]
    fitting = [each for each in present if _is_table(list(split(sample, each)), each, column)]
    if not fitting and column and column.isdigit():
        fitting = [each for each in present if each != " "]
    if len(fitting) > 1:
        from clevercsv import Detector

        dialect = Detector().detect(text[:_DIALECT_SAMPLE], delimiters=fitting)
        if dialect and dialect.delimiter in fitting:
            return dialect.delimiter
    return fitting[0] if fitting else None


def _is_table(table: list[Item], separator: str, column: str | None) -> bool:
    rows: list[list[str]] = [item.value[: LIMITS.columns] for item in table]
    data = [cells for cells in rows if not is_comment(cells)]
    if separator == " ":  # words of free text are not cells
        is_grid = len(set(map(len, data))) == 1 and len(data) > 1 and len(data[0]) > 1
        return is_grid and has_id_name(data[0], column)
    start, header = find_header(rows, column)
    has_title = any(plain_name(cell[:20]) in ("title", "abstract") for cell in header)
    if len(header) > 1 and (has_title or has_id_name(header, column)):
        # In a sentence that looks like a header, the lines above it would pass for titles.
        above = " ".join(" ".join(cells) for cells in rows[: start - 1] if not is_comment(cells))
        longest = len(header) if _is_spaced(header) else LIMITS.columns
        fit = [1 < len(cells) <= longest for cells in rows[start:] if not is_comment(cells)]
        if 2 * sum(fit) >= len(fit) and not mentions_paper(above):
            return True
    return bool(data) and _line_up(data)


def _line_up(rows: list[list[str]]) -> bool:
    """Whether rows with no known header are a table, and not sentences or lines of several ids."""
    width = Counter(map(len, rows)).most_common(1)[0][0]
    regular = [cells for cells in rows if len(cells) == width]
    if width == 1 or 2 * len(regular) <= len(rows):
        return False
    if any(BULLET.match(cells[0]) or re.search(r"\]\(|\[[^][]*$", cells[0]) for cells in rows):
        return False
    filled = [cell for cells in regular for cell in cells if cell.strip()]
    ids = [cell for cell in filled if shape_of(cell) in IDENTIFIERS]
    if 2 * sum(map(_is_spaced, regular)) > len(regular):
        # Printed references have such commas too, but they do not all line up, and their ids are not bare.
        has_bare_id = any(shape_of(cell) is Shape.ID and not mentions_paper(cell) for cell in ids)
        if len(regular) < len(rows) or not has_bare_id:
            return False
    has_header = set(ids).isdisjoint(regular[0])
    return bool(ids) and (has_header or len(ids) <= 0.75 * len(filled))


def _is_spaced(cells: list[str]) -> bool:
    """Whether a space follows each separator, as in a sentence."""
    return all(cell.startswith(" ") or not cell for cell in cells[1:])


def split(lines: Iterable[Line], separator: str | None) -> Iterator[Item]:
    """Rows that are not blank. With no separator, each line is one cell."""
    lines = iter(lines)
    again = deque[Line]()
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
