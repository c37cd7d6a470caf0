"""Read a list of papers from wherever it is. Its format is told from how it begins, never from its name."""

import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, BinaryIO
from urllib.parse import urljoin

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.lists.bibliographies import BIBTEX_START, RIS_START, read_bibtex, read_ris
from mirror_spider.lists.cells import IDENTIFIERS, Shape, Trust, mentions_paper, parse_cell, shape_of
from mirror_spider.lists.delimited import read_text
from mirror_spider.lists.entries import (
    Category,
    Entry,
    Item,
    Month,
    OutOfScope,
    Row,
    Unreadable,
    Wanted,
    asks_for_papers,
    broken_row,
)
from mirror_spider.lists.export import TOLERATED
from mirror_spider.lists.feeds import FEEDS, XmlList
from mirror_spider.lists.files import ListFile
from mirror_spider.lists.pages import read_html, read_markdown
from mirror_spider.lists.records import read_json
from mirror_spider.lists.seeds import is_never_fetched, shown
from mirror_spider.lists.spreadsheets import read_workbook
from mirror_spider.pith.ids import BadIdentifier
from mirror_spider.text import printable, redact

__all__ = ["Category", "Month", "OutOfScope", "Row", "Unreadable", "Wanted", "read_list", "read_rows"]

#: Gives the body of a URL, or raises `MirrorError`. The second argument is the location of the sitemap
#: index that named the URL, or None when the operator did.
Download = Callable[[str, str | None], AbstractContextManager[BinaryIO]]

_WEB = re.compile(r"https?://", re.IGNORECASE)
_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```)[^\n]*\n)*+")
_PROLOGUE = r"(?is)(?:\s+|<\?.*?>|<!--.*?-->)*+"
_HTML = re.compile(_PROLOGUE + r"<(?:!doctype\s+(?:html|netscape)|html|head|body|meta|title|[uod]l|table)\b")
# A README may begin with a comment, or with tags that centre its title.
_MARKDOWN = re.compile(_PROLOGUE + r"(?:[^<]|<(?:div|p|h\d|a|img|br|b|center|picture|details|span)[\s/>])")
_XML = re.compile(r"<[?!]|<[\w.-]+(?::[\w.-]+)?(?:\s|/?>)")
# Not `[1] arXiv:1904.01631` or `[1904.01631] Title`. JSON Lines may follow a title, or a record that `tail` cut.
_JSON = re.compile(
    r'\{\s*(?:["}/]|$)|\[\s*(?:["{\]/]|\[(?![\w ]+\]+\()|null|(?![\w.]+\](?: +\w|\())\d+\s*[.,]|$)'
    r'|.*\n(?:\{".*(?:\n+|$)){1,3}+(?:\{|$)'
)


def read_list(location: str, **options: Any) -> Iterator[Entry]:
    for row in read_rows(location, **options):
        yield from row.entries


def read_rows(
    location: str,
    *,
    column: str | None,
    download: Download,
    dois_count: bool = False,
    limits: Limits = LIMITS,
) -> Iterator[Row]:
    """The rows of a file, `-`, URL, range, month, category or single identifier, as they are read.

    Raises `UsageError` when the location is no list, or at the end when it held no id. A publisher's
    DOI is one if `dois_count`.
    """
    if location != "-" and not os.path.lexists(location):
        where = _label(location)
        try:
            return iter([Row(1, where, location, parse_cell(location, where, Trust.LINE))])
        except BadIdentifier as error:
            if not _WEB.match(location) or is_never_fetched(location):
                raise _no_such_list(location, error) from None
    return _Reader(download, dois_count, limits).read(location, column, ())


class _Reader:
    """One list, and the sitemaps that it leads to."""

    def __init__(self, download: Download, dois_count: bool, limits: Limits) -> None:
        self._download, self._dois_count, self._limits = download, dois_count, limits
        self._sitemaps: set[str] = set()

    def read(self, location: str, column: str | None, indexes: tuple[str, ...]) -> Iterator[Row]:
        """`indexes` are the sitemap indexes that led here, outermost first."""
        label, advice = _label(location), ""
        with self._open(location, indexes) as opened, ListFile(opened, label, self._limits) as file:
            start, xml = _PREAMBLE.sub("", file.head, count=1), None
            if file.is_workbook:
                rows = read_workbook(file, column)
            elif _HTML.match(file.head):
                rows = read_html(file)
                advice = "It is a web page, perhaps a login or error page. Give the address of the raw file."
            elif _XML.match(start) and (_MARKDOWN.match(start) or _HTML.match(start)):
                rows = read_markdown(file.lines(), label)
            elif _XML.match(start):
                rows = self._xml_rows(xml := XmlList(file), file, (*indexes, location))
            elif _JSON.match(start):
                rows = read_json(file, start, column)
            elif _opens_with(BIBTEX_START, file.head):
                rows = read_bibtex(file)
            elif _opens_with(RIS_START, file.head):
                rows = read_ris(file)
            elif start.startswith("%0 "):  # as plain text, its abstracts would be searched
                raise UsageError(f"{label} is in EndNote's own format.", "Export RIS or BibTeX instead.")
            else:
                rows = read_text(file, column)
            count, problem = yield from _until_an_id(chain(rows, file.losses()), self._dois_count)
            # arXiv's feeds are empty at weekends. Among a site's sitemaps, some list only other pages.
            may_have_none = xml and not problem and (indexes or (xml.root in FEEDS and count == 0))
            if count is not None and not (may_have_none or (count == 0 and TOLERATED in file.head)):
                hint = "Pith covers papers with an arXiv id or a Pith Number; name a column of those with --column."
                rest = f"Rows with no id: {count:,}. {hint}" if count else "It has no rows."
                if file.head and file.text.encoding.endswith(("_le", "_be")):
                    advice = "It was read as UTF-16. If it is not, save it as UTF-8."
                raise UsageError(f"Found no ids in {label}.", advice or problem or rest)

    def _open(self, location: str, indexes: tuple[str, ...]) -> AbstractContextManager[BinaryIO]:
        if indexes or _WEB.match(location):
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

    def _xml_rows(self, xml: XmlList, file: ListFile, indexes: tuple[str, ...]) -> Iterator[Row]:
        for item in xml.items():
            url = "".join(item.value[:1])
            if xml.root != "sitemapindex":
                yield xml.row(item)
            elif len(self._sitemaps) >= self._limits.sitemaps:
                file.break_off(f"The index leads to over {self._limits.sitemaps:,} sitemaps.")
                return
            else:
                try:
                    url = urljoin(indexes[-1], url) if url and _WEB.match(indexes[-1]) else url
                    yield from self._child_rows(url, indexes)
                except (MirrorError, ValueError) as error:
                    failure = Item(item.number, _without_query(url), printable(str(error)))
                    yield broken_row(file.label, failure, is_gap=True)

    def _child_rows(self, url: str, indexes: tuple[str, ...]) -> Iterable[Row]:
        if not _WEB.match(url) or len(url) > LIMITS.url_length or is_never_fetched(url):
            raise MirrorError(f"{_without_query(url)!r} is not the HTTP(S) address of a sitemap.")
        if url in self._sitemaps or url in indexes:
            return ()
        if len(indexes) > self._limits.index_depth:
            raise MirrorError(f"Sitemap indexes are nested over {self._limits.index_depth} deep.")
        self._sitemaps.add(url)
        return self.read(url, None, indexes)


def _opens_with(entry: re.Pattern[str], head: str) -> bool:
    """Exports may have a few lines before the first entry. A README has papers or a code fence there."""
    if not (match := entry.search(head)):
        return False
    before = [line for line in head[: match.start()].splitlines() if not line.lstrip().startswith("%")]
    return not any("```" in line or shape_of(line) is Shape.ID or mentions_paper(line) for line in before)


def _until_an_id(rows: Iterator[Row], dois_count: bool) -> Generator[Row, None, tuple[int | None, str]]:
    """Pass the rows on. If none held an id, as in a login page, return their count and the first problem."""
    count, problem = 0, ""
    for count, row in enumerate(rows, 1):  # noqa: B007
        yield row
        # A botched id, or a sitemap that could not be fetched, is a failure in a real list.
        failures = [entry for entry in row.entries if isinstance(entry, Unreadable)]
        has_doi = dois_count and getattr(row.entries[0], "doi", None)
        is_botched = any(shape_of(entry.text) in IDENTIFIERS for entry in failures)
        if has_doi or is_botched or asks_for_papers(row.entries):
            yield from rows
            return None, ""
        problem = problem or "".join(f"{entry.where}: {entry.message}" for entry in failures[:1])
    return count, problem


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
