"""Read a list of papers from wherever it is.

- The content decides the format, and the name never does. Text that is not clearly structured is prose.
- Rows are given as they are read. A part that cannot be read becomes a row that says so.
- A list with no id at all is an error, since it is probably a login page or the wrong file.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import chain
from typing import BinaryIO
from urllib.parse import urljoin

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.lists.bibliographies import bibliography_reader
from mirror_spider.lists.cells import IDENTIFIERS, Shape, Trust, first_word, parse_cell, shape_of
from mirror_spider.lists.columns import has_id_name
from mirror_spider.lists.delimited import EXCEL_HINT, find_separator, split
from mirror_spider.lists.entries import Range, Row, Unreadable, asks_for_papers, broken_row
from mirror_spider.lists.export_lines import TOLERATED
from mirror_spider.lists.feeds import FEEDS, PROLOGUE, address_of, item_row, read_items, root_of
from mirror_spider.lists.free_text import html_lines, is_plain_list, read_plain_list, read_prose
from mirror_spider.lists.json_lists import read_json
from mirror_spider.lists.spreadsheets import read_workbook
from mirror_spider.lists.table_rows import is_comment, read_table, sample_of
from mirror_spider.lists.unpacking import ListFile
from mirror_spider.pith.ids import BadIdentifier
from mirror_spider.seeds import is_never_fetched, shown
from mirror_spider.text import printable, redact
from mirror_spider.urls import is_http

#: Gives the body of a URL, or raises `MirrorError`. The second argument is the location of the sitemap
#: index that named the URL, or None when the operator did.
Download = Callable[[str, str | None], AbstractContextManager[BinaryIO]]

_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```)[^\n]*\n)*+")
_HTML = re.compile(PROLOGUE + r"<(?:!doctype\s+(?:html|netscape)|html|head|body|meta|title|[uod]l|table)\b")
# An array's first value must be followed by more JSON: `[1] Title` and `[[link][title]]` are prose.
# JSON Lines may follow a title, or a record that `tail` cut.
_JSON = re.compile(
    r'\{\s*(?:["}/]|$)|\[[\s\[]*+(?:\{|//|(?:"(?:[^"\\\n]|\\.)*+"|[\d.]++|null)?[\s\]]*+(?:,|$))'
    r'|.*\n(?:\{".*(?:\n+|$)){1,3}+(?:\{|$)'
)
# Ranges take a few bytes for any number of ids. The first is more than a month has, the second more than arXiv.
RANGE_IDS_IN_ROW = 100_000
RANGE_IDS_IN_LIST = 5_000_000


def read_rows(
    location: str,
    *,
    column: str | None,
    download: Download,
    dois_count: bool = False,
    limits: Limits = LIMITS,
    check_stop: Callable[[], None] = lambda: None,
) -> Iterator[Row]:
    """The rows of a file, `-`, URL, range, month, category or single identifier, as they are read.

    Raises `UsageError` when the location is no list, or at the end when it held no id. A publisher's
    DOI is one if `dois_count`. `check_stop` may raise to end a list that is long but has few rows.
    """
    rows: Iterable[Row] = _ListReader(download, dois_count, limits, check_stop).read(location, column, ())
    if location != "-" and not os.path.lexists(location):
        where = _label(location)
        try:
            rows = [Row(1, where, location, parse_cell(location, where, Trust.LINE))]
        except BadIdentifier as error:
            if not is_http(location) or is_never_fetched(location):
                raise _no_such_list(location, error) from None
    return _fill_ranges(rows, check_stop)


@dataclass
class _ListReader:
    """One list, and the sitemaps that it leads to."""

    _download: Download
    _dois_count: bool
    _limits: Limits
    _check_stop: Callable[[], None]
    _sitemaps: set[str] = field(default_factory=set)

    def read(self, location: str, column: str | None, indexes: tuple[str, ...]) -> Iterator[Row]:
        """`indexes` are the sitemap indexes that led here, outermost first."""
        label = _label(location)
        with (
            self._open(location, indexes) as opened,
            ListFile(opened, label, self._limits, self._check_stop) as file,
        ):
            root = ""  # of XML
            if file.is_workbook:
                rows = read_workbook(file, column, dois_count=self._dois_count)
            elif _HTML.match(file.head):
                rows = read_prose(html_lines(file), label)
            elif root := root_of(file):
                rows = self._xml_rows(file, root, (*indexes, location))
            else:
                rows = _read_text(file, column)
            rows = chain(rows, file.losses())
            count = 0
            problem = ""
            for row in rows:
                yield row
                if self._shows_an_id(row):
                    yield from rows
                    return
                count += 1
                if not problem and isinstance(row.entries[0], Unreadable):
                    problem = f"{row.where}: {row.entries[0].message}"
            if count == 0 and TOLERATED in file.head:
                return
            # arXiv's feeds are empty at weekends. Among a site's sitemaps, some list only other pages.
            if root and not problem and (indexes or (root in FEEDS and count == 0)):
                return
            raise UsageError(f"Found no ids in {label}.", _advice(file, count, problem))

    def _shows_an_id(self, row: Row) -> bool:
        """A mistyped id, or a sitemap that could not be fetched, also shows that this is a real list."""
        if asks_for_papers(row.entries) or (self._dois_count and getattr(row.entries[0], "doi", None)):
            return True
        failures = (entry for entry in row.entries if isinstance(entry, Unreadable))
        return any(shape_of(first_word(entry.text)) in IDENTIFIERS for entry in failures)

    def _open(self, location: str, indexes: tuple[str, ...]) -> AbstractContextManager[BinaryIO]:
        if indexes or is_http(location):
            return self._download(location, indexes[-1] if indexes else None)
        if location == "-":
            if sys.stdin is None:
                raise UsageError("Standard input is closed.", "Pipe a list in, or name a file.")
            return nullcontext(sys.stdin.buffer)
        if os.path.isdir(location):
            raise UsageError(f"{_label(location)} is a folder, not a list.", "Name the files in it.")
        try:
            return open(location, "rb")
        except OSError as error:
            raise UsageError(f"Cannot read {_label(location)}: {error.strerror}.") from None

    def _xml_rows(self, file: ListFile, root: str, indexes: tuple[str, ...]) -> Iterator[Row]:
        for item in read_items(file, root):
            if root != "sitemapindex":
                yield item_row(item, root, file.label)
            elif len(self._sitemaps) >= self._limits.sitemaps:
                file.break_off(f"The index leads to over {self._limits.sitemaps:,} sitemaps.")
                return
            else:
                url = address_of(item)
                try:
                    url = urljoin(indexes[-1], url) if url and is_http(indexes[-1]) else url
                    yield from self._child_rows(url, indexes)
                except (MirrorError, ValueError) as error:
                    why = printable(str(error))
                    yield broken_row(file.label, item.number, _without_query(url), why, is_gap=True)

    def _child_rows(self, url: str, indexes: tuple[str, ...]) -> Iterable[Row]:
        if not is_http(url) or len(url) > LIMITS.url_length or is_never_fetched(url):
            raise MirrorError(f"{_without_query(url)!r} is not the HTTP(S) address of a sitemap.")
        if url in self._sitemaps or url in indexes:
            return ()
        if len(indexes) > self._limits.index_depth:
            raise MirrorError(f"Sitemap indexes are nested over {self._limits.index_depth} deep.")
        self._sitemaps.add(url)
        return self.read(url, None, indexes)


def _read_text(file: ListFile, column: str | None) -> Iterator[Row]:
    start = _PREAMBLE.sub("", file.head, count=1)
    if _JSON.match(start):
        return read_json(file, start, column)
    if read_bibliography := bibliography_reader(file.head):
        return read_bibliography(file)
    if start.startswith("%0 "):  # as prose, its abstracts would be searched
        raise UsageError(f"{file.label} is in EndNote's own format.", "Export RIS or BibTeX instead.")
    sample, lines = sample_of(file.lines(), lambda line: not is_comment([line[1] or "#"]))
    texts = [text for _, text in sample if text.strip() and not is_comment([text])]
    first = texts[0] if texts else ""
    if hint := EXCEL_HINT.fullmatch(first):
        return read_table(split((line for line in lines if line[1] != first), hint[1]), file.label, column)
    separator = find_separator(sample, column)
    if separator or column:
        return read_table(split(lines, separator), file.label, column)
    if not is_plain_list(texts):
        return read_prose(lines, file.label)
    if has_id_name([first]) and ":" not in first:  # a CSV file of one column
        return read_table(split(lines, None), file.label, None)
    return read_plain_list(lines, file.label)


def _advice(file: ListFile, count: int, problem: str) -> str:
    if _HTML.match(file.head):
        return "It is a web page, perhaps a login or error page. Give the address of the raw file."
    if file.head.startswith("# mirror-spider snapshot "):
        return "It is a snapshot, not a list. Give it to `export --snapshot` or to `compare`."
    if problem:
        return problem
    hint = "Pith covers papers with an arXiv id or a Pith Number; name a column of those with --column."
    return f"Rows with no id: {count:,}. {hint}" if count else "It has no rows."


def _fill_ranges(rows: Iterable[Row], check_stop: Callable[[], None]) -> Iterator[Row]:
    # Reading ahead refuses a short list of huge ranges before any of them is filled in.
    _, rows_again = sample_of(_limit_ranges(rows))
    for row in rows_again:
        if Range in map(type, row.entries):
            check_stop()
            papers = (entry.papers() if isinstance(entry, Range) else [entry] for entry in row.entries)
            row.entries[:] = chain.from_iterable(papers)
        yield row


def _limit_ranges(rows: Iterable[Row]) -> Iterator[Row]:
    total = 0
    for row in rows:
        count = sum(len(entry.serials) for entry in row.entries if isinstance(entry, Range))
        total += count
        if count > RANGE_IDS_IN_ROW or total > RANGE_IDS_IN_LIST:
            raise UsageError(
                f"{row.where}: Ranges may name {RANGE_IDS_IN_ROW:,} ids in a row and {RANGE_IDS_IN_LIST:,} in a list.",
                "Name whole months as arxiv:YYMM instead.",
            )
        yield row


def _label(location: str) -> str:
    if location == "-":
        return "stdin"
    return printable(location) if os.path.lexists(location) else _without_query(location)


def _without_query(url: str) -> str:
    """The query is where a signed URL keeps its secret."""
    return shown(redact(url).partition("?")[0])


def _no_such_list(location: str, error: BadIdentifier) -> UsageError:
    is_id = shape_of(location) is not Shape.TEXT or re.match(r"(?i)arxiv:|pith:|https?:", location)
    if is_id and not re.match(r"(?i)(?!http)\w+://", location):
        return UsageError(str(error))
    return UsageError(
        f"There is no file {shown(location)!r}.",
        "A list is a file, - for standard input, an HTTP(S) URL, a range, a month, a category or one identifier.",
    )
