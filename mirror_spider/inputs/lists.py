"""Read a list of papers from wherever it is, in whatever form."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import BinaryIO
from urllib.parse import urljoin

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.inputs.bounds import INDEX_DEPTH, SAMPLE_CHARS, SITEMAPS
from mirror_spider.inputs.cells import Shape, Trust, entries_in, expand, parse_cell, shape_of
from mirror_spider.inputs.decoding import read_text, split_lines
from mirror_spider.inputs.display import printable, shown, shown_url
from mirror_spider.inputs.entries import Entry, Month, OutOfScope, Unreadable, Wanted
from mirror_spider.inputs.formats import Format, format_of
from mirror_spider.inputs.json_lists import read_json, read_json_lines
from mirror_spider.inputs.seeds import is_never_fetched
from mirror_spider.inputs.sitemaps import read_sitemap
from mirror_spider.inputs.streams import Damaged, look_ahead
from mirror_spider.inputs.tables import read_table
from mirror_spider.limits import LIMITS
from mirror_spider.pith.ids import BadIdentifier

__all__ = ["Download", "Entry", "Month", "OutOfScope", "Unreadable", "Wanted", "read_list"]

#: Gives the body of a URL, or raises `MirrorError`. The second argument is the location of the sitemap
#: index that named the URL, or None when the operator did.
Download = Callable[[str, str | None], AbstractContextManager[BinaryIO]]

_WEB = re.compile(r"https?://", re.IGNORECASE)


def read_list(location: str, *, column: str | None, download: Download) -> Iterator[Entry]:
    """The entries of a file, `-`, URL, range, month or single identifier, as they are read.

    Raises `UsageError` when the location is no list, or at the end when it held no id.
    """
    if location != "-" and not os.path.lexists(location):
        try:
            named = parse_cell(location, Trust.MAIN)
        except BadIdentifier as error:
            if not _WEB.match(location) or is_never_fetched(location):
                raise _no_such_list(location, error) from None
        else:
            yield from expand(named, _label(location))
            return
    yield from _Reader(download).read(location, column, ())


class _Reader:
    """One list, and the sitemaps that it leads to."""

    def __init__(self, download: Download) -> None:
        self._download = download
        self._sitemaps: set[str] = set()

    def read(self, location: str, column: str | None, indexes: tuple[str, ...]) -> Iterator[Entry]:
        """`indexes` are the sitemap indexes that led here, outermost first."""
        label = _label(location)
        with self._open(location, indexes) as file:
            head, text = look_ahead(read_text(file, label), SAMPLE_CHARS, len)
            form = format_of("".join(head))
            if form is Format.WEB_PAGE:
                raise UsageError(
                    f"{label} is a web page, not a list.",
                    "It may be a login or error page. Give the address of the raw file, or save it as CSV.",
                )
            if form is Format.SITEMAP:
                entries = self._sitemap_entries(text, label, (*indexes, location))
            elif form is Format.JSON:
                entries = read_json(text, label, column)
            elif form is Format.JSON_LINES:
                entries = read_json_lines(split_lines(text), label, column)
            else:
                entries = read_table(split_lines(text), label, column)
            entries = _reporting_damage(entries, label)
            # Among a site's sitemaps, some list only other pages.
            yield from entries if indexes and form is Format.SITEMAP else _requiring_ids(entries, label)

    def _open(self, location: str, indexes: tuple[str, ...]) -> AbstractContextManager[BinaryIO]:
        if indexes or _WEB.match(location):
            return self._download(location, indexes[-1] if indexes else None)
        if location == "-":
            if sys.stdin is None:
                raise UsageError("Standard input is closed.", "Pipe a list in, or name a file.")
            return nullcontext(sys.stdin.buffer)
        try:
            return open(location, "rb")
        except IsADirectoryError:
            raise UsageError(
                f"{_label(location)} is a folder, not a list.", "Name the files in it."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot read {_label(location)}: {error.strerror}.") from None

    def _sitemap_entries(self, text: Iterator[str], label: str, indexes: tuple[str, ...]) -> Iterator[Entry]:
        for line, url, is_sitemap in read_sitemap(text, label):
            where = f"{label}:{line}"
            if not is_sitemap:
                yield from entries_in(url, where, Trust.SIDE)
                continue
            url = _absolute(url, indexes[-1])
            try:
                yield from self._child_entries(url, indexes)
            except MirrorError as error:
                yield Unreadable(shown_url(url), where, str(error))

    def _child_entries(self, url: str, indexes: tuple[str, ...]) -> Iterable[Entry]:
        if not _WEB.match(url) or len(url) > LIMITS.url_length or is_never_fetched(url):
            raise MirrorError(f"{shown_url(url)!r} is not the HTTP(S) address of a sitemap.")
        if url in self._sitemaps or url in indexes:
            return ()
        if len(indexes) > INDEX_DEPTH:
            raise MirrorError(f"Sitemap indexes are nested over {INDEX_DEPTH} deep.")
        if len(self._sitemaps) >= SITEMAPS:
            raise Damaged(f"The index leads to over {SITEMAPS:,} sitemaps.")
        self._sitemaps.add(url)
        return self.read(url, None, indexes)


def _absolute(address: str, index: str) -> str:
    try:
        return urljoin(index, address) if address and _WEB.match(index) else address
    except ValueError:
        return ""


def _label(location: str) -> str:
    if location == "-":
        return "stdin"
    return printable(location) if os.path.lexists(location) else shown_url(location)


def _no_such_list(location: str, error: BadIdentifier) -> UsageError:
    is_id = shape_of(location) is not Shape.TEXT or re.match(r"(?i)arxiv:|pith:|https?:", location)
    if is_id and not re.match(r"(?i)(?!http)\w+://", location):
        return UsageError(str(error))
    return UsageError(
        f"There is no file {shown(location)!r}.",
        "A list is a file, - for standard input, an HTTP(S) URL, a range, a month or one identifier.",
    )


def _reporting_damage(entries: Iterator[Entry], label: str) -> Iterator[Entry]:
    try:
        yield from entries
    except Damaged as damage:
        where = label if damage.line is None else f"{label}:{damage.line}"
        yield Unreadable("", where, f"{damage} The rest of the list was not read.")


def _requiring_ids(entries: Iterator[Entry], label: str) -> Iterator[Entry]:
    """A login page or the wrong file must not pass for a list with nothing to do."""
    rows = 0
    problem = None
    for entry in entries:
        yield entry
        # A botched id, or a sitemap that could not be fetched, is a failure in a real list.
        if isinstance(entry, Wanted | Month) or (
            isinstance(entry, Unreadable) and shape_of(entry.text) in (Shape.BOTCHED, Shape.FOREIGN)
        ):
            yield from entries
            return
        rows += 1
        if problem is None and isinstance(entry, Unreadable):
            problem = f"{entry.where}: {entry.message}"
    advice = (
        f"Rows out of scope: {rows:,}. Pith covers papers with an arXiv id or a Pith Number; "
        "if a column holds those, name it with --column."
    )
    raise UsageError(f"Found no ids in {label}.", problem or (advice if rows else "It has no rows."))
