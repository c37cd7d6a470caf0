"""The links behind a workbook's cells, which calamine cannot see.

Reading them is far slower, so it is done only for a file that links to papers.
"""

import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

_HYPERLINK = re.compile(r'(?i)(?:of:)?=HYPERLINK\(\s*"([^"]+)"\s*[,;)]')
# In a sheet's XML, or in the file beside it that holds its links' targets.
_PAPER_LINK = re.compile(
    rb'(?i)(?:HYPERLINK\(|Target="|href=")[^<>]{0,200}(?:arxiv|pith|\d{4}\.\d{4}|/\d{7})'
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ANCHOR = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}a"
_HREF = "{http://www.w3.org/1999/xlink}href"


def links_of(file: IO[bytes]) -> dict[str, Iterable[list[str]]]:
    """For each sheet of an .xlsx or .ods its rows, with a link or "" for each cell."""
    if not zipfile.is_zipfile(file):
        return {}
    archive = zipfile.ZipFile(file)
    parts = [name for name in archive.namelist() if name.startswith(("xl/worksheets/", "content.xml"))]
    if not any(_PAPER_LINK.search(archive.read(name)) for name in parts):
        return {}
    if "content.xml" in parts:
        return dict(_ods_sheets(archive.open("content.xml")))
    from openpyxl import load_workbook

    return {
        sheet.title: (
            [_link(cell.value, getattr(cell.hyperlink, "target", "")) for cell in row] for row in sheet
        )
        for sheet in load_workbook(file).worksheets
    }


def _ods_sheets(content: IO[bytes]) -> Iterator[tuple[str, list[list[str]]]]:
    from defusedxml.ElementTree import iterparse

    rows: list[list[str]] = []
    for _, element in iterparse(content):
        if element.tag == _TABLE + "table-row":
            rows += [_ods_row(element)] * _repeats(element, "rows")
            element.clear()
        elif element.tag == _TABLE + "table":
            yield element.get(_TABLE + "name", ""), rows
            rows = []


def _ods_row(row: Any) -> list[str]:
    """Up to its last link: a row often ends with thousands of empty cells."""
    links: list[str] = []
    column = 0
    for cell in row:
        anchor = next((each.get(_HREF) for each in cell.iterfind(f"*//{_ANCHOR}")), "")
        if link := _link(cell.get(_TABLE + "formula"), anchor):
            links += [""] * (column - len(links)) + [link] * _repeats(cell, "columns")
        column += _repeats(cell, "columns")
    return links


def _repeats(element: Any, of: str) -> int:
    return int(element.get(f"{_TABLE}number-{of}-repeated", 1))


def _link(formula: object, target: str | None) -> str:
    match = _HYPERLINK.match(str(formula))
    return match[1] if match else target or ""
