"""The rows of `list`, `search`, `changes` and `notices`."""

import json
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import TYPE_CHECKING, Any

from mirror_spider.catalog import changes, notices, record_rows
from mirror_spider.catalog.csv_cells import arxiv_cell
from mirror_spider.catalog.notice_index import NoticeCounts
from mirror_spider.cli.printing import is_for_people, open_csv, print_rows, say
from mirror_spider.cli.record_view import notice_details
from mirror_spider.config import Config
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.text import counted, first_few, printable

if TYPE_CHECKING:
    from mirror_spider.lists.entries import Row

_NOTICE_REMARKS = {
    "corrections": ("signed correction", "of it"),
    "findings": ("signed integrity finding", "about it"),
    "rescinded_findings": ("rescinded finding", "about it"),
    "notices_about": ("unsigned notice", "about it"),
    "notices_cited": ("unsigned notice", "on what it cites"),
}
_KNOWLEDGE = {
    notices.Knowledge.HAS_NOTICE: "with a notice of their own",
    notices.Knowledge.CITES_NOTICED_WORK: "only citing a work with one",
    notices.Knowledge.NONE_FOUND: "with none found",
    notices.Knowledge.NO_EVIDENCE: "with no evidence either way",
}
_WORKS_NAMED = 20
_BARE_ARXIV = re.compile(r"\d{4}\.\d{4,5}")


@dataclass(frozen=True)
class _ShownRecord:
    row: record_rows.RecordRow
    #: The row of the user's list that names it.
    listed: "Row | None"
    fields: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        values = _of_list(self.listed) | self.row.as_json() | self.row.notices._asdict()
        shown = {name: values[name] for name in self.fields}
        # Only BibTeX has keys, and a table may have a column of that name.
        if values["key"] is not None:
            shown["key"] = values["key"]
        return shown


def _of_list(listed: "Row | None") -> dict[str, Any]:
    if listed is None:
        return dict.fromkeys(notices.LIST_FIELDS)
    return {"row": listed.number, "input": listed.text, "key": listed.key}


def print_records(
    config: Config, found: Iterable[tuple[record_rows.RecordRow, "Row | None"]], from_lists: bool
) -> None:
    fields: tuple[str, ...] = record_rows.FIELDS
    if from_lists:
        fields = ("row", "input", *fields)
    if config.notices:
        fields += NoticeCounts._fields
    records = (_ShownRecord(row, listed, fields) for row, listed in found)
    if config.csv and from_lists:
        _print_with_own_columns(records, fields)
        return
    statuses: Counter[str] = Counter()

    def view(shown: _ShownRecord) -> Iterator[str]:
        statuses[shown.row.status] += 1
        yield _line(shown.row, shown.listed)

    print_rows(config, records, view, fields)
    if is_for_people(config) and not config.quiet:
        totals = ", ".join(
            f"{count:,} {status.replace('_', ' ')}" for status, count in statuses.most_common()
        )
        print(f"{totals or 'No record matches'}.", file=sys.stderr)


def _line(row: record_rows.RecordRow, listed: "Row | None") -> str:
    arxiv = str(ArxivId(row.arxiv, row.version)) if row.arxiv else ""
    about = row.title or ""
    if not (row.number or row.arxiv):
        about = listed.text if listed else row.doi or ""
    if listed and listed.key:
        about = f"{listed.key}: {about}"
    remarks = [row.reason, *_notice_remarks(row.notices)]
    words = " ".join([*about.split(), *(f"[{remark}]" for remark in remarks if remark)])
    names = f"{arxiv:<13} {row.number or '':<26}"
    if listed:
        return f"{listed.number:>5}  {names}  {row.status:<12} {words}"
    return f"{names}  {row.status:<7} {words}"


def _notice_remarks(counts: NoticeCounts) -> Iterator[str]:
    for name, number in zip(counts._fields, counts, strict=True):
        if number:
            noun, subject = _NOTICE_REMARKS[name]
            yield f"{counted(number, noun)} {subject}"


def _print_with_own_columns(records: Iterable[_ShownRecord], fields: tuple[str, ...]) -> None:
    """A later sheet, file or long row may bring new columns, so the rows wait on disk until all are known."""
    places: dict[tuple[str, int], int] = {}
    has_keys = False
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        for record in records:
            row, listed = record.row, record.listed
            values, cells = record.as_json(), {}
            has_keys |= "key" in values
            columns = [places.setdefault(heading, len(places)) for heading in _headings(listed)]
            for column, cell in zip(columns, listed.cells if listed else (), strict=False):
                cells[column] = _keeping_zeros(cell, row.arxiv)
            values["input"] = _keeping_zeros(values["input"] or "", row.arxiv)
            waiting.write(json.dumps([values, list(cells.items())]) + "\n")
        waiting.seek(0)
        if has_keys:
            fields += ("key",)
        table = open_csv(fields, _unique((name for name, _ in places), fields))
        for line in waiting:
            values, pairs = json.loads(line)
            cells = dict(pairs)
            table.write({"key": None} | values, (cells.get(place, "") for place in range(len(places))))


def _headings(listed: "Row | None") -> list[tuple[str, int]]:
    """Each column's name, and how many before it have the same."""
    header, width = (listed.header, max(len(listed.header), len(listed.cells))) if listed else ((), 0)
    seen: Counter[str] = Counter()
    headings = []
    for index in range(width):
        name = (header[index] if index < len(header) else "") or f"column {index + 1}"
        headings.append((name, seen[name]))
        seen[name] += 1
    return headings


def _unique(names: Iterable[str], ours: Sequence[str]) -> list[str]:
    """A program that reads by name would otherwise get the list's `title` or `status` in place of ours."""
    taken = dict.fromkeys(ours)
    for name in names:
        spellings = chain([name], (f"{name} ({number})" for number in count(2)))
        taken[next(spelling for spelling in spellings if spelling not in taken)] = None
    return list(taken)[len(ours) :]


def _keeping_zeros(cell: str, arxiv: str | None) -> str:
    return arxiv_cell(arxiv) if cell.strip() == arxiv and _BARE_ARXIV.fullmatch(cell.strip()) else cell


def print_changes(config: Config, found: Iterable[changes.Change]) -> None:
    last_cursor = None

    def view(change: changes.Change) -> Iterator[str]:
        nonlocal last_cursor
        last_cursor = change.cursor
        part = "" if change.kind == Kind.BUNDLE else f"{change.kind.label}: "
        what = f"[{part}{change.what}]" if change.what else ""
        words = " ".join([*(change.title or "").split(), what]).strip()
        yield f"{change.as_json()['at']}  {change.action:<9} {change.arxiv or change.pith_number:<10}  {words}"

    print_rows(config, found, view, changes.FIELDS)
    if last_cursor is not None:
        say(f"Next time: --after {last_cursor}")


@dataclass(frozen=True)
class _ShownNotice:
    notice: notices.NoticeRow
    from_lists: bool
    is_csv: bool

    def as_json(self) -> dict[str, Any]:
        if not self.from_lists:
            return self.notice.as_json()
        values = _of_list(self.notice.listed) | self.notice.as_json()
        if self.is_csv:
            values["input"] = _keeping_zeros(values["input"] or "", self.notice.work)
        return values


def print_notices(config: Config, found: notices.Notices, from_lists: bool) -> None:
    last_cursor = None

    def view(shown: _ShownNotice) -> Iterator[str]:
        nonlocal last_cursor
        notice = shown.notice
        last_cursor = notice.cursor
        yield _notice_line(notice)
        yield from notice_details(notice.kind, notice.content, notice.found_in)

    fields = notices.LIST_FIELDS + notices.FIELDS if from_lists else notices.FIELDS
    print_rows(config, (_ShownNotice(row, from_lists, config.csv) for row in found.rows), view, fields)
    if last_cursor is not None:
        say(f"Next time: --after {last_cursor}")
    if found.works and not config.quiet:
        sys.stdout.flush()
        for line in _knowledge_lines(found):
            print(printable(line), file=sys.stderr)


def _notice_line(notice: notices.NoticeRow) -> str:
    values = notice.as_json()
    work = notice.work
    if notice.listed:
        work += f" ({notice.listed.key or f'row {notice.listed.number}'})"
    what = f"{'signed' if notice.signed else 'unsigned'} {notice.kind.replace('_', ' ')}"
    if notice.rescinded:
        what = f"RESCINDED {what}"
    subject = "this work"
    if notice.cited_work:
        subject = f"a work that it cites, {values['cited_work'] or 'which is not identified'}"
    return f"{values['at']}  {work}: {what} about {subject}"


def _knowledge_lines(found: notices.Notices) -> Iterator[str]:
    parts = ", ".join(f"{found.works[knowledge]:,} {words}" for knowledge, words in _KNOWLEDGE.items())
    yield f"{counted(found.works.total(), 'work')}: {parts}."
    if found.without_evidence:
        yield f"No evidence: {first_few(found.without_evidence, _WORKS_NAMED)}."
