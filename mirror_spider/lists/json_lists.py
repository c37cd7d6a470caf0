"""JSON and JSON Lines. A row is an id, a record with an id in some field, or an array of cells.

Each row is parsed by `json`. ijson would stream as well, but it gives no line numbers, refuses the `NaN` that
Python writes, and crashes on a very long number (version 3.6).
"""

import json
import re
import tempfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import ATTEMPTS, IDENTIFIERS, Trust, paper_of, read_cell, shape_of
from mirror_spider.lists.columns import TRUSTS, IdColumn, Rank, choose_columns, has_id_name, rank_of, row_of
from mirror_spider.lists.entries import Item, Row, asks_for_papers, broken_row
from mirror_spider.lists.table_rows import read_table, sample_of
from mirror_spider.lists.unpacking import ListFile

# Numbers stay text: as a float, 2401.10000 would lose its zeros.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)
_BETWEEN = re.compile(r"(?:[\s,:\ufeff\x1a]+|(?://|#|```)[^\n]*)*+")
# pandas writes a column as `{"0": ..., "1": ...}`.
_ARRAY = re.compile(r'\[|\{\s*"\d+"\s*:')
# Arrays of objects that say where the record itself is, unlike its authors or references.
_OWN_ARRAY = re.compile(r"(?i)locations|eprints|identifiers|links?$")


def read_json(file: ListFile, start: str, column: str | None) -> Iterator[Row]:
    items = _json_lines(file) if _is_json_lines(start) else _JsonDocument(file, column).rows()
    sample, items = sample_of(items)
    records = [dict(flatten(item.value)) for item in sample if isinstance(item.value, dict)]
    if not records and any(isinstance(item.value, list) for item in sample):
        table = (item if item.problem else Item(item.number, _cells(item.value)) for item in items)
        return read_table(table, file.label, column)
    return _read_records(items, records, file.label, column if records else None)


def _read_records(
    items: Iterator[Item], sample: list[dict[str, str]], label: str, column: str | None
) -> Iterator[Row]:
    names = list(islice(dict.fromkeys(chain(*sample)), LIMITS.columns))
    chosen = choose_columns(names, [[each.get(name, "") for name in names] for each in sample], label, column)
    columns = {names[each.position]: each for each in chosen}
    best = next(iter(columns), "")

    def fields_of(record: dict[str, Any]) -> Iterator[tuple[IdColumn, str]]:
        for name, cell in flatten(record):
            if name == "note" and not column:  # CSL's `note` is Zotero's `Extra`
                yield IdColumn(Rank.EXTRA), cell
            if name in columns:
                yield columns[name], cell
            # Records leave out what they lack, so a field may first appear after the sample.
            elif not column and (rank := rank_of(name)) < Rank.TITLE:
                yield IdColumn(rank, TRUSTS.get(rank, Trust.SIDE)), cell
        if not column:  # a record with no id may be a topic or a folder, with many papers in it
            nested = flatten(record, every_array=True)
            yield IdColumn(Rank.NOTE), "\n".join(cell for name, cell in nested if rank_of(name) < Rank.TITLE)

    for number, value, problem in items:
        where = f"{label}:{number}"
        if problem:
            yield broken_row(label, number, value, problem)
        elif not isinstance(value, dict):
            yield Row(number, where, _cell(value), read_cell(_cell(value), where, Trust.MAIN))
        else:  # the best field spares most records the search
            row = row_of(label, number, [(columns[best], _cell(value.get(best)))] if best else [], ())
            if not asks_for_papers(row.entries):
                cells = sorted(fields_of(value), key=lambda field: field[0].rank)
                row = row_of(label, number, cells, (cell for _, cell in flatten(value)))
            yield Row(number, where, row.raw, row.entries, record=value)


def _is_json_lines(start: str) -> bool:
    """Whether half of the first lines are whole rows, with no comma after them and no array around them."""
    lines = [line.strip() for line in start.split("\n", 20)[:20] if not _BETWEEN.fullmatch(line)]
    whole = [line for line in lines if line.endswith(("}", "]")) and not _read_line(1, line).problem]
    return 1 < len(lines) <= 2 * len(whole) and all(line.count("[") <= line.count("]") for line in lines[:2])


def _json_lines(file: ListFile) -> Iterator[Item]:
    for item in (_read_line(number, text) for number, text in file.lines() if not _BETWEEN.fullmatch(text)):
        if item.problem and file.is_in_line:
            file.break_off("The file ends within a line of JSON.")
        else:
            yield item


def _read_line(number: int, text: str) -> Item:
    try:
        return Item(number, _DECODER.decode(text.rstrip(", \t")))
    except (ValueError, RecursionError):
        return Item(number, text, "The line is cut short or is not valid JSON.")


class _JsonDocument:
    """Steps over the outer brackets of one JSON document, and holds one row at a time."""

    def __init__(self, file: ListFile, column: str | None) -> None:
        self._file = file
        self._column = column
        self._buffer = ""
        self._at = 0
        self._line = 1

    def rows(self) -> Iterator[Item]:
        """The rows of an array, of an object around arrays (`{"papers": [...]}`), or of a run of either."""
        try:
            while first := self._peek():
                if first == "{":
                    yield from self._object(LIMITS.record_depth)
                else:
                    yield from self._elements() if first == "[" else [self._value()]
        except (ValueError, RecursionError):
            why = f"The JSON is cut short or not valid, or a record has over {LIMITS.row_chars:,} characters."
            self._file.break_off(why, self._line)

    def _object(self, depth: int) -> Iterator[Item]:
        try:
            is_record = self._is_record(_DECODER.raw_decode(self._buffer, self._at)[0], depth)
        except (ValueError, RecursionError):  # too large to hold, or broken after some rows
            is_record = False
        if is_record:
            yield self._value()
            return
        for _ in self._members():
            key = self._value()
            if _has_id(key.value):
                self._value()
                yield key
            elif self._peek() and _ARRAY.match(self._buffer, self._at):
                yield from _if_any_has_id(self._elements())
            # Semantic Scholar describes there the paper whose references these are.
            elif self._peek() == "{" and depth > 1 and key.value != "citingPaperInfo":
                yield from self._object(depth - 1)
            else:
                self._value()

    def _is_record(self, value: dict[str, Any], depth: int) -> bool:
        """`{"id": ID, "references": [...]}` is one paper; `{"next": ID, "papers": [...]}` is a page of them."""
        is_flat = not any(isinstance(each, list | dict) for each in value.values())
        if depth == LIMITS.record_depth and is_flat and _has_id(value):
            return True
        ids = [
            (name, paper_of(read_cell(cell, "", Trust.SIDE)[0]))
            for name, cell in flatten(value)
            if has_id_name([name], self._column) and _has_id(cell)
        ]
        return len({paper for _, paper in ids}) == 1 or any(name in value for name, _ in ids)

    def _elements(self) -> Iterator[Item]:
        has_keys = self._peek() == "{"
        for _ in self._members():
            if has_keys:
                self._value()
            yield self._value()

    def _members(self) -> Iterator[None]:
        self._at += 1
        while self._peek() not in ("]", "}"):
            yield None
        self._at += 1

    def _value(self) -> Item:
        self._peek()
        value, end = _DECODER.raw_decode(self._buffer, self._at)
        if self._buffer[end - 1].isdigit() and self._buffer[end : end + 2] in ("", "."):
            raise ValueError("a number that may have had more digits")
        found = Item(self._line, value)
        self._advance(end)
        return found

    def _peek(self) -> str:
        """The next character that matters, with the longest allowed row in the buffer; "" at the end."""
        while True:
            unread = len(self._buffer) - self._at
            if unread < LIMITS.row_chars and (
                more := self._file.text.read(LIMITS.row_chars * 5 // 4 - unread)
            ):
                self._buffer, self._at = self._buffer[self._at :] + more, 0
            between = _BETWEEN.match(self._buffer, self._at)
            if not between or not between[0]:
                return self._buffer[self._at : self._at + 1]
            self._advance(between.end())

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to


def flatten(
    record: dict[str, Any], above: str = "", depth: int = 1, *, every_array: bool = False
) -> Iterator[tuple[str, str]]:
    """Each field's path and text."""
    for key, value in record.items():
        if not isinstance(value, dict):
            yield above + key, _cell(value)
        is_searched = isinstance(value, list) and (every_array or _OWN_ARRAY.search(key))
        for item in value if is_searched else [value]:
            if isinstance(item, dict) and depth < LIMITS.record_depth:
                yield from flatten(item, f"{above}{key}.", depth + 1, every_array=every_array)


def _cells(value: Any) -> list[str]:
    return [*map(_cell, value if isinstance(value, list) else [value])]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(item for item in value if isinstance(item, str))
    return value if isinstance(value, str) else ""


def _if_any_has_id(rows: Iterator[Item]) -> Iterator[Item]:
    """All the rows of an array, or none. Those before the first id wait on disk."""
    with tempfile.SpooledTemporaryFile(LIMITS.sample_bytes, "w+") as before:
        for row in rows:
            if _has_id(row.value):
                before.seek(0)
                yield from chain((Item(*json.loads(line)) for line in before), [row], rows)
            else:
                before.write(json.dumps(row) + "\n")


def _has_id(value: Any) -> bool:
    if not isinstance(value, dict):
        return any(shape_of(cell) in ATTEMPTS for cell in _cells(value)[: LIMITS.columns])
    for name, cell in flatten(value):
        # A record with a publisher's DOI is a paper too.
        if shape_of(cell) in (IDENTIFIERS if "doi" in name.lower() else ATTEMPTS):
            return True
        if ("arxiv.org/" in cell or "; arXiv:" in f"; {cell}") and rank_of(name) < Rank.TITLE:
            return True
    return False
