"""CSV whose cells stay text, in a spreadsheet and on a terminal."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from mirror_spider.pith.fields import arxiv_or_none

# Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
_FORMULA = re.compile(r"^(?=\s*[=+@-])(?![+-]\d+(?:[.,]\d+)?\Z)|(?<=;)(?= *\"?[=+@-]\S)")
# All control codes but the tab and the line feed, and those that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ARXIV_FIELDS = ("arxiv", "citing_arxiv", "cited_arxiv")
# These may also hold a DOI.
_WORK_FIELDS = ("work", "cited_work")


def text_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], value.replace("\r\n", "\n"))
    return _FORMULA.sub("'", text)


def arxiv_cell(arxiv: str | None) -> str:
    """A spreadsheet would take 2401.10000 for a number, and save it as 2401.1."""
    return f"arXiv:{arxiv}" if arxiv else ""


def _cell(field: str, value: Any) -> Any:
    if field in _ARXIV_FIELDS:
        return arxiv_cell(value)
    if field in _WORK_FIELDS and arxiv_or_none(value):
        return arxiv_cell(value)
    if isinstance(value, tuple):
        return " ".join(value)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return value


class CsvTable:
    def __init__(self, stream: TextIO, fields: Sequence[str], more_headings: Iterable[str] = ()) -> None:
        self._writer = csv.writer(stream)
        self._fields = fields
        self._writer.writerow(map(text_cell, (*fields, *more_headings)))

    def write(self, values: Mapping[str, Any], more_cells: Iterable[str] = ()) -> None:
        cells = (_cell(name, values[name]) for name in self._fields)
        self._writer.writerow(map(text_cell, (*cells, *more_cells)))
