"""Every sheet of an .xlsx, .xls or .ods file.

Calamine reads them in a process of its own with capped memory and time. It lays each sheet out as a full grid,
so two cells far apart in a small file can take gigabytes, and it aborts when it cannot have them.
"""

import json
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, zip_longest
from typing import Any

from mirror_spider.errors import UsageError
from mirror_spider.lists.cells import ATTEMPTS, IDENTIFIERS, Number, read_mentions, shape_of
from mirror_spider.lists.columns import NoSuchColumn
from mirror_spider.lists.entries import Item, Row
from mirror_spider.lists.files import ListFile
from mirror_spider.lists.seeds import shown
from mirror_spider.lists.sheet_links import links_of
from mirror_spider.lists.tables import id_names_in, read_table, sample_of


def read_workbook(file: ListFile, column: str | None) -> Iterator[Row]:
    """A sheet of notes or figures beside the list is passed over."""
    refusal, has_list = None, False
    for name, rows in groupby(_sheet_rows(file), lambda row: row[0]):
        sample, table = sample_of(Item(number, cells) for _, number, cells in rows)
        # With zeros added, a price such as 1204.25 would be an id.
        cells = (cell for row in sample for cell in row.value if not re.fullmatch(r"\d+\.\d\d?", cell))
        has_ids = any(shape_of(cell) in IDENTIFIERS or read_mentions(cell, "") for cell in cells)
        if has_ids or id_names_in(sample[0].value, column):
            try:
                yield from read_table(table, f"{file.label}[{shown(name)}]", column)
                has_list = True
            except NoSuchColumn as error:
                refusal = refusal or error
    if refusal and not has_list:
        raise refusal


def _sheet_rows(file: ListFile) -> Iterator[tuple[str, int, list[str]]]:
    caps = str(file.limits.workbook_memory), str(file.limits.workbook_seconds)
    command, pipe = [sys.executable, "-Pm", __name__, *caps], subprocess.PIPE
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
    links = links_of(sys.stdin.buffer)
    sys.stdin.buffer.seek(0)
    workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
    for name in (each.name for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet):
        sheet = workbook.get_sheet_by_name(name)
        margin = [""] * sheet.start[1] if sheet.start else []  # calamine leaves out empty columns on the left
        rows = (margin + row for row in sheet.iter_rows()) if sheet.start else ()
        for number, (row, linked) in enumerate(
            zip_longest(rows, links.get(name, ()), fillvalue=list[Any]()), 1
        ):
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


if __name__ == "__main__":
    _print_rows(*map(int, sys.argv[1:]))
