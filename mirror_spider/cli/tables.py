"""Rows on standard output: for people, as JSON lines, or as CSV."""

import io
import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, Any

from mirror_spider.catalog import changes, rows
from mirror_spider.catalog.csv_cells import CsvTable, arxiv_cell
from mirror_spider.cli.output import say, say_json
from mirror_spider.config import Config
from mirror_spider.pith import Kind

if TYPE_CHECKING:
    from mirror_spider.lists import lists

_LISTED_FIELDS = ("row", "input", *rows.FIELDS)
_BARE_ARXIV = re.compile(r"\d{4}\.\d{4,5}")


def print_rows(
    config: Config, found: Iterable[tuple[rows.Row, "lists.Row | None"]], from_lists: bool
) -> None:
    if config.csv and from_lists:
        _print_with_own_columns(found)
    elif config.csv:
        table = _csv(rows.FIELDS)
        for row, _ in found:
            table.write(row.as_json())
    elif config.as_json:
        for row, listed in found:
            say_json(_values(row, listed) if from_lists else row.as_json())
    else:
        statuses: Counter[str] = Counter()
        for row, listed in found:
            statuses[row.status] += 1
            say(_line(row, listed))
        if not config.quiet:
            totals = ", ".join(
                f"{count:,} {status.replace('_', ' ')}" for status, count in statuses.most_common()
            )
            print(f"{totals or 'No record matches'}.", file=sys.stderr)


def _values(row: rows.Row, listed: "lists.Row | None") -> dict[str, Any]:
    return {"row": listed and listed.number, "input": listed and listed.text, **row.as_json()}


def _line(row: rows.Row, listed: "lists.Row | None") -> str:
    arxiv = (row.arxiv or "") + f"v{row.version}" * bool(row.version)
    about = row.title or (listed.text if listed and not (row.number or row.arxiv) else "")
    remarks = [row.reason, f"notices: {row.notices}" if row.notices else None]
    words = " ".join([*about.split(), *(f"[{remark}]" for remark in remarks if remark)])
    names = f"{arxiv:<13} {row.number or '':<26}"
    if listed:
        return f"{listed.number:>5}  {names}  {row.status:<12} {words}"
    return f"{names}  {row.status:<7} {words}"


def _csv(fields: Sequence[str], more_headings: Iterable[str] = ()) -> CsvTable:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever cron's locale is
    return CsvTable(sys.stdout, fields, more_headings)


def _print_with_own_columns(found: Iterable[tuple[rows.Row, "lists.Row | None"]]) -> None:
    """A later sheet, file or long row may bring new columns, so the rows wait on disk until all are known."""
    places: dict[tuple[str, int], int] = {}
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for row, listed in found:
            values, cells = _values(row, listed), {}
            columns = [places.setdefault(heading, len(places)) for heading in _headings(listed)]
            for column, cell in zip(columns, listed.cells if listed else (), strict=False):
                cells[column] = _keeping_zeros(cell, row)
            values["input"] = _keeping_zeros(values["input"] or "", row)
            waiting.write(json.dumps([values, list(cells.items())]) + "\n")
        waiting.seek(0)
        table = _csv(_LISTED_FIELDS, _unique(name for name, _ in places))
        for line in waiting:
            values, pairs = json.loads(line)
            cells = dict(pairs)
            table.write(values, (cells.get(place, "") for place in range(len(places))))


def _headings(listed: "lists.Row | None") -> list[tuple[str, int]]:
    """Each column's name, and how many before it have the same."""
    header, width = (listed.header, max(len(listed.header), len(listed.cells))) if listed else ((), 0)
    seen: Counter[str] = Counter()
    headings = []
    for index in range(width):
        name = (header[index] if index < len(header) else "") or f"column {index + 1}"
        headings.append((name, seen[name]))
        seen[name] += 1
    return headings


def _unique(names: Iterable[str]) -> list[str]:
    """A program that reads by name would otherwise get the list's `title` or `status` in place of ours."""
    taken = dict.fromkeys(_LISTED_FIELDS)
    for name in names:
        spellings = chain([name], (f"{name} ({number})" for number in count(2)))
        taken[next(spelling for spelling in spellings if spelling not in taken)] = None
    return list(taken)[len(_LISTED_FIELDS) :]


def _keeping_zeros(cell: str, row: rows.Row) -> str:
    return (
        arxiv_cell(row.arxiv) if cell.strip() == row.arxiv and _BARE_ARXIV.fullmatch(cell.strip()) else cell
    )


def print_changes(config: Config, found: Iterable[changes.Change]) -> None:
    table, last = _csv(changes.FIELDS) if config.csv else None, None
    for last in found:
        values = last.as_json()
        if table:
            table.write(values)
        elif config.as_json:
            say_json(values)
        else:
            part = "" if last.kind == Kind.BUNDLE else f"{last.kind.replace('_', ' ')}: "
            what = f"[{part}{last.what}]" if last.what else ""
            words = " ".join([*(last.title or "").split(), what])
            say(f"{values['at']}  {last.action:<9} {last.arxiv or last.pith_number:<10}  {words.strip()}")
    if last and not (table or config.as_json):
        say(f"Next time: --after {last.cursor}")
