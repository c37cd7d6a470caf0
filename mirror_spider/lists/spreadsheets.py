"""Every sheet of an .xlsx, .xls or .ods file.

Calamine reads them in a process of its own with capped memory and time. It lays each sheet out as a full grid,
so two cells far apart in a small file can take gigabytes, and it aborts when it cannot have them.
"""

import json
import re
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, zip_longest
from typing import IO, Any

from mirror_spider.errors import UsageError
from mirror_spider.lists.cells import ATTEMPTS, IDENTIFIERS, Number, read_mentions, shape_of
from mirror_spider.lists.columns import NoSuchColumn, has_id_name, row_of
from mirror_spider.lists.entries import Item, OutOfScope, Row, Unreadable
from mirror_spider.lists.table_rows import read_table, sample_of
from mirror_spider.lists.unpacking import ListFile
from mirror_spider.seeds import shown

_HYPERLINK = re.compile(r'(?i)(?:of:)?=HYPERLINK\(\s*"([^"]+)"\s*[,;)]')
# In a sheet's XML, or in the file beside it that holds its links' targets.
_PAPER_LINK = re.compile(
    rb'(?i)(?:HYPERLINK\(|Target="|href=")[^<>]{0,200}(?:arxiv|pith|\d{4}\.\d{4}|/\d{7})'
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ANCHOR = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}a"
_HREF = "{http://www.w3.org/1999/xlink}href"
_HIDDEN_LINKS = (
    "The row shows no id, and links behind the cells of an .xls file cannot be read. Save the file as .xlsx."
)


def read_workbook(file: ListFile, column: str | None, *, dois_count: bool) -> Iterator[Row]:
    for row in _read_sheets(file, column):
        entry = row.entries[0]
        if file.is_xls and isinstance(entry, OutOfScope) and not (dois_count and entry.doi):
            row.entries[0] = Unreadable(entry.text, entry.where, _HIDDEN_LINKS)
        yield row


def _read_sheets(file: ListFile, column: str | None) -> Iterator[Row]:
    """A sheet of notes or figures beside the list is passed over, unless its links cannot be seen."""
    refusal = None
    has_list = False
    for name, rows in groupby(_sheet_rows(file), lambda row: row[0]):
        label = f"{file.label}[{shown(name)}]"
        sample, table = sample_of(Item(number, cells) for _, number, cells in rows)
        # With zeros added, a price such as 1204.25 would be an id.
        cells = (cell for row in sample for cell in row.value if not re.fullmatch(r"\d+\.\d\d?", cell))
        has_ids = any(shape_of(cell) in IDENTIFIERS or read_mentions(cell, "") for cell in cells)
        if has_ids or has_id_name(sample[0].value, column):
            try:
                yield from read_table(table, label, column)
                has_list = True
                continue
            except NoSuchColumn as error:
                refusal = refusal or error
        if file.is_xls and column is None:
            refusal = None
            yield from (row_of(label, item.number, (), item.value) for item in sample)
    if refusal and not has_list:
        raise refusal


def _sheet_rows(file: ListFile) -> Iterator[tuple[str, int, list[str]]]:
    caps = str(file.limits.workbook_memory), str(file.limits.workbook_seconds)
    command = [sys.executable, "-Pm", __name__, *caps]
    pipe = subprocess.PIPE
    decoder = json.JSONDecoder(parse_float=Number)
    with subprocess.Popen(command, stdin=file.copy(), stdout=pipe, stderr=pipe, process_group=0) as child:
        assert child.stdout and child.stderr
        try:
            yield from (decoder.decode(line.decode()) for line in child.stdout if line.endswith(b"\n"))
            why = child.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            if child.wait() < 0 or "MemoryError" in why:
                why = "it takes too much memory or time. Delete cells that lie far outside the list"
            if child.returncode:
                why = shown(why.rpartition("Error: ")[2])
                raise UsageError(f"{file.label} cannot be read as a spreadsheet: {why}.")
        finally:
            child.kill()


def _print_rows(memory: int, seconds: int) -> None:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    caps = {resource.RLIMIT_AS: memory, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
    for kind, limit in caps.items():
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (limit, limit))
    links = _links_of(sys.stdin.buffer)
    sys.stdin.buffer.seek(0)
    workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    for name in (each.name for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet):
        sheet = workbook.get_sheet_by_name(name)
        margin = [""] * sheet.start[1] if sheet.start else []  # calamine leaves out empty columns on the left
        rows = (margin + row for row in sheet.iter_rows()) if sheet.start else ()
        rows_with_links = zip_longest(rows, links.get(name, ()), fillvalue=list[Any]())
        for number, (row, linked) in enumerate(rows_with_links, 1):
            if linked or row.count("") < len(row):
                cells = [_cell(*pair) for pair in zip_longest(row, linked, fillvalue="")]
                if any(cells):
                    print(json.dumps([name, number, cells]))


def _cell(value: object, link: str) -> str | float:
    """A link to a paper is given as Markdown writes it, unless the cell shows an id: copies keep stale links."""
    if link and isinstance(value, str) and shape_of(value) not in ATTEMPTS and shape_of(link) in ATTEMPTS:
        return f"[{re.sub(r'[][#]|//', '', value)}]({link})"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value.is_integer() else float(f"{value:.15g}")  # the digits that Excel shows


def _links_of(file: IO[bytes]) -> dict[str, Iterable[list[str]]]:
    """For each sheet of an .xlsx or .ods its rows, with a link or "" for each cell.

    Calamine cannot see links. Reading them is far slower, so it is done only for a file that links to papers.
    """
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


if __name__ == "__main__":
    _print_rows(*map(int, sys.argv[1:]))
