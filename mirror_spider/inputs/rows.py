"""From lines to rows of cells, without letting a stray quote swallow the rows after it."""

import csv
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from mirror_spider.inputs.bounds import QUOTED_LINES, RECORD_CHARS
from mirror_spider.inputs.streams import Damaged

Line = tuple[int, str | None]

TOO_LONG = f"The line is longer than {RECORD_CHARS:,} characters."

# The csv module's limit is process-wide, and by default less than a large collaboration's author list.
csv.field_size_limit(max(csv.field_size_limit(), 2 * RECORD_CHARS))


class Row(NamedTuple):
    line: int
    cells: list[str]
    problem: str = ""  # why the line has no cells


def split_rows(lines: Iterator[Line], separator: str | None) -> Iterator[Row]:
    """Rows that are not blank. With no separator, each line is one cell."""
    again: deque[Line] = deque()
    while line := again.popleft() if again else next(lines, None):
        number, text = line
        if text is None:
            yield Row(number, [], TOO_LONG)
            continue
        if separator is None:
            cells = [text]
        elif '"' not in text:
            cells = text.split(None if separator == " " else separator)
        elif again or text.startswith("# "):  # a line is given back only once, which keeps this linear
            cells = _alone(text, separator)
        else:
            cells = _quoted(text, separator, lines, again)
        if any(map(str.strip, cells)):
            yield Row(number, cells)


def _quoted(first: str, separator: str, lines: Iterator[Line], again: deque[Line]) -> list[str]:
    """Read a row that may go on over more lines. If its quotes make no sense, give those lines back."""
    taken: list[Line] = []

    def continued() -> Iterator[str]:
        yield first + "\n"
        size = len(first)
        while size < RECORD_CHARS and len(taken) < QUOTED_LINES:
            line = next(lines, None)
            if line is None:
                return
            taken.append(line)
            if line[1] is None:
                return
            size += len(line[1])
            yield line[1] + "\n"

    try:
        return next(csv.reader(continued(), delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        again.extend(taken)
        return _alone(first, separator)
    except Damaged as damage:
        if taken:
            damage.line = taken[0][0] - 1
        raise


def _alone(text: str, separator: str) -> list[str]:
    if text.count('"') % 2:
        return text.split(separator)
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
