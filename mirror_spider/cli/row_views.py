"""The rows of `list`, `search` and `changes`."""

import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import TYPE_CHECKING, Any

from mirror_spider.catalog import changes, record_rows
from mirror_spider.catalog.csv_cells import arxiv_cell
from mirror_spider.cli.printing import is_for_people, open_csv, print_rows, say
from mirror_spider.config import Config
from mirror_spider.pith import Kind

if TYPE_CHECKING:
    from mirror_spider.lists import lists

_LISTED_FIELDS = ("row", "input", *record_rows.FIELDS)
_BARE_ARXIV = re.compile(r"\d{4}\.\d{4,5}")


@dataclass(frozen=True)
class _ShownRecord:
    row: record_rows.RecordRow
    #: The row of the user's list that names it.
    listed: "lists.Row | None"
    from_lists: bool

    def as_json(self) -> dict[str, Any]:
        return _values(self.row, self.listed) if self.from_lists else self.row.as_json()


def print_records(
    config: Config, found: Iterable[tuple[record_rows.RecordRow, "lists.Row | None"]], from_lists: bool
) -> None:
    if config.csv and from_lists:
        _print_with_own_columns(found)
        return
    statuses: Counter[str] = Counter()

    def view(shown: _ShownRecord) -> Iterator[str]:
        statuses[shown.row.status] += 1
        yield _line(shown.row, shown.listed)

    print_rows(
        config, (_ShownRecord(row, listed, from_lists) for row, listed in found), view, record_rows.FIELDS
    )
    if is_for_people(config) and not config.quiet:
        totals = ", ".join(
            f"{count:,} {status.replace('_', ' ')}" for status, count in statuses.most_common()
        )
        print(f"{totals or 'No record matches'}.", file=sys.stderr)


def _values(row: record_rows.RecordRow, listed: "lists.Row | None") -> dict[str, Any]:
    return {"row": listed and listed.number, "input": listed and listed.text, **row.as_json()}


def _line(row: record_rows.RecordRow, listed: "lists.Row | None") -> str:
    arxiv = (row.arxiv or "") + f"v{row.version}" * bool(row.version)
    about = row.title or (listed.text if listed and not (row.number or row.arxiv) else "")
    remarks = [row.reason, f"notices: {row.notices}" if row.notices else None]
    words = " ".join([*about.split(), *(f"[{remark}]" for remark in remarks if remark)])
    names = f"{arxiv:<13} {row.number or '':<26}"
    if listed:
        return f"{listed.number:>5}  {names}  {row.status:<12} {words}"
    return f"{names}  {row.status:<7} {words}"


def _print_with_own_columns(found: Iterable[tuple[record_rows.RecordRow, "lists.Row | None"]]) -> None:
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
        table = open_csv(_LISTED_FIELDS, _unique(name for name, _ in places))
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


def _keeping_zeros(cell: str, row: record_rows.RecordRow) -> str:
    return (
        arxiv_cell(row.arxiv) if cell.strip() == row.arxiv and _BARE_ARXIV.fullmatch(cell.strip()) else cell
    )


def print_changes(config: Config, found: Iterable[changes.Change]) -> None:
    last_cursor = None

    def view(change: changes.Change) -> Iterator[str]:
        nonlocal last_cursor
        last_cursor = change.cursor
        part = "" if change.kind == Kind.BUNDLE else f"{change.kind.replace('_', ' ')}: "
        what = f"[{part}{change.what}]" if change.what else ""
        words = " ".join([*(change.title or "").split(), what]).strip()
        yield f"{change.as_json()['at']}  {change.action:<9} {change.arxiv or change.pith_number:<10}  {words}"

    print_rows(config, found, view, changes.FIELDS)
    if last_cursor is not None:
        say(f"Next time: --after {last_cursor}")
