"""JSON and JSON Lines. A row is an id, a record with an id in some field, or an array of cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from mirror_spider.inputs.bounds import COLUMNS, JSON_DEPTH
from mirror_spider.inputs.cells import Shape, Trust, entries_in, shape_of
from mirror_spider.inputs.columns import (
    Column,
    Rank,
    choose_columns,
    named_column,
    plain_name,
    rank_of,
    read_row,
    trust_for,
)
from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Entry, OutOfScope, Unreadable
from mirror_spider.inputs.json_values import DECODER, Value, document_values, sample_of
from mirror_spider.inputs.rows import TOO_LONG, Line, Row
from mirror_spider.inputs.tables import read_rows

Path = tuple[str, ...]

_BLANK = re.compile(r"\s*(?:$|#|//|```)")


def read_json_lines(lines: Iterator[Line], label: str, column: str | None) -> Iterator[Entry]:
    return _read_values(_line_values(lines, label), label, column)


def read_json(text: Iterator[str], label: str, column: str | None) -> Iterator[Entry]:
    values = document_values(text, is_record=lambda record: _is_record(record, column), has_id=_has_id)
    return _read_values(values, label, column)


def _line_values(lines: Iterator[Line], label: str) -> Iterator[Value]:
    """A broken line becomes an `Unreadable` value, and the rest goes on."""
    for number, text in lines:
        if text is None:
            yield Value(number, 0, Unreadable("", f"{label}:{number}", TOO_LONG))
            continue
        try:
            value = DECODER.decode(text.rstrip(", \t"))
        except (ValueError, RecursionError):
            if _BLANK.match(text):
                continue
            value = Unreadable(
                shown(text), f"{label}:{number}", "The line is cut short or is not valid JSON."
            )
        yield Value(number, len(text), value)


def _read_values(values: Iterator[Value], label: str, column: str | None) -> Iterator[Entry]:
    sample, values = sample_of(values)
    records = [row.value for row in sample if isinstance(row.value, dict)]
    if not records and any(isinstance(row.value, list) for row in sample):
        yield from read_rows(map(_as_row, values), label, column)
        return
    fields = _IdFields(records, label, column if records else None)
    for line, _, value in values:
        if isinstance(value, dict):
            yield from fields.entries(value, f"{label}:{line}")
        elif isinstance(value, Unreadable):
            yield value
        else:
            yield from entries_in(_cell(value), f"{label}:{line}", Trust.MAIN)


def _as_row(row: Value) -> Row:
    if isinstance(row.value, Unreadable):
        return Row(row.line, [], row.value.message)
    return Row(
        row.line, [_cell(cell) for cell in (row.value if isinstance(row.value, list) else [row.value])]
    )


class _IdFields:
    """The fields that hold ids, chosen from the first records."""

    def __init__(self, records: list[dict[str, Any]], label: str, column: str | None) -> None:
        flat = [dict(_flatten(record)) for record in records]
        self._paths = list(islice(dict.fromkeys(path for record in flat for path in record), COLUMNS))
        self._is_declared = column is not None
        names = [".".join(path) for path in self._paths]
        if column is None:
            sample = [[record.get(path, "") for path in self._paths] for record in flat]
            self._columns = choose_columns(names, sample, label)
        else:
            self._columns = [named_column(names, column, label)]
        self._known = set(self._paths)

    def entries(self, record: dict[str, Any], where: str) -> Iterable[Entry]:
        found = read_row(self._cells(record), where)
        if not isinstance(found, OutOfScope | Unreadable):
            return found
        if isinstance(found, OutOfScope) and shape_of(found.text) is not Shape.FOREIGN:
            found = OutOfScope(shown(" | ".join(cell for _, cell in _flatten(record) if cell)), where)
        return (found,)

    def _cells(self, record: dict[str, Any]) -> Iterator[tuple[Column, str]]:
        for column in self._columns:
            value: Any = record
            for key in self._paths[column.index]:
                value = value.get(key) if isinstance(value, dict) else None
            yield column, _cell(value)
        if not self._is_declared:
            # Records leave out what they lack, so a field may first appear long after the sample.
            for path, cell in _flatten(record):
                if path not in self._known and (rank := rank_of(".".join(path))) is not Rank.UNNAMED:
                    yield Column(-1, trust_for(rank, Counter()), rank), cell


def _flatten(record: dict[str, Any], above: Path = ()) -> Iterator[tuple[Path, str]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield (*above, key), _cell(value)
        elif len(above) + 1 < JSON_DEPTH:
            yield from _flatten(value, (*above, key))


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(item for item in value if isinstance(item, str))
    return value if isinstance(value, str) else ""


def _is_record(record: dict[str, Any], column: str | None) -> bool:
    """`{"id": ID, "references": [...]}` is one paper; `{"next": ID, "papers": [...]}` is a page of them."""
    names = (".".join(path) for path, cell in _flatten(record) if _has_id(cell))
    return any(
        rank_of(name) is not Rank.UNNAMED or plain_name(name) == plain_name(column or "") for name in names
    )


def _has_id(value: Any) -> bool:
    if isinstance(value, dict):
        value = [cell for _, cell in _flatten(value)]
    cells = value[:COLUMNS] if isinstance(value, list) else [value]
    return any(isinstance(cell, str) and shape_of(cell) in (Shape.ID, Shape.BOTCHED) for cell in cells)
