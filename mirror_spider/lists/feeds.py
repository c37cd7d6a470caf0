"""XML: sitemaps and their indexes, Atom, RSS and OAI-PMH. Only one item is held at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import paper_of
from mirror_spider.lists.columns import IdColumn, Rank, rank_of, row_of
from mirror_spider.lists.entries import Item, NamedPaper, Row
from mirror_spider.lists.unpacking import FORMATS, ListFile
from mirror_spider.seeds import Seed, shown

FEEDS = ("feed", "rss", "rdf", "oai-pmh")
ROOTS = (*FEEDS, "urlset", "sitemapindex")
_ITEM = re.compile(
    r"urlset/url|sitemapindex/sitemap|feed/entry|rss/channel/item|rdf/item|oai-pmh/\w+/(?:record|header)"
)
_ADDRESSES = ("loc", "id", "link", "guid", "identifier")
# These hold no items, and would pass for an empty feed. Zotero's RDF is one.
_NO_FEED = re.compile(
    r"rdf/(?!channel|item|image|textinput)\w+|oai-pmh/(?:identify|listsets|listmetadata\w+)"
)
_CHUNK_CHARS = 65_536


class XmlList:
    def __init__(self, file: ListFile) -> None:
        self.root = ""
        self._file = file
        # Templates put blank lines before `<?xml`, which XML forbids.
        self._blank_lines = file.head.count("\n", 0, file.head.index("<"))
        self._item_chars = 0

    def items(self) -> Iterator[Item]:
        """Each item's element, which is emptied when the next is asked for."""
        path: list[str] = []
        item = None
        for event, element in self._events():
            if item is not None and element is not item:
                continue
            self._item_chars = 0
            if event == "start":
                path.append(_name(element))
                self._check(element, path)
                item = element if _ITEM.fullmatch("/".join(path)) else None
                continue
            if item is not None:
                yield Item(item.sourceline + self._blank_lines, item)
            item = None
            path.pop()
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]

    def row(self, item: Item) -> Row:
        """The paper at one of the item's own addresses, or else one that a feed's entry links to."""
        addresses = addresses_in(item.value)
        cells = [(IdColumn(Rank.ADDRESS), address) for address in addresses]
        if self.root not in FEEDS:
            return row_of(self._file.label, item.number, cells, addresses)
        row = row_of(self._file.label, item.number, chain(cells, _other_fields(item.value)), addresses)
        # A feed's entry is about the paper, at whichever version.
        paper = paper_of(row.entries[0])
        if paper.startswith("arxiv:"):
            row.entries[0] = NamedPaper(Seed(paper), row.where)
        return row

    def _events(self) -> Iterator[tuple[str, Any]]:
        """The parser's events up to the first fault. libxml2 has its own limits on nesting and names."""
        from lxml.etree import XMLPullParser, XMLSyntaxError

        file = self._file
        parser = XMLPullParser(("start", "end"), remove_comments=True, remove_pis=True)
        chunk = file.text.read(_CHUNK_CHARS).lstrip()
        while not parser.feed_error_log.filter_from_fatals():
            self._item_chars += len(chunk)
            if self._item_chars > LIMITS.row_chars:
                file.break_off(f"The XML has an item of over {LIMITS.row_chars:,} characters.")
                return
            with suppress(XMLSyntaxError):  # the log has it, and an undeclared prefix does no harm
                if chunk:
                    parser.feed(chunk)
                else:
                    parser.close()
            if not chunk:
                break
            yield from parser.read_events()
            chunk = file.text.read(_CHUNK_CHARS)
        for fault in parser.feed_error_log.filter_from_fatals():
            why = f"The XML is cut short or not valid ({shown(fault.message)})."
            file.break_off(why, fault.line + self._blank_lines)

    def _check(self, element: Any, path: list[str]) -> None:
        label = self._file.label
        self.root = path[0]
        if len(path) == 1 and element.getroottree().docinfo.doctype:
            problem = f"{label} has a DOCTYPE, which can declare entities that expand without end."
            raise UsageError(problem, "A list needs none: remove it.")
        if self.root not in ROOTS or _NO_FEED.fullmatch("/".join(path)):
            name = shown(element.tag.rpartition("}")[2])
            raise UsageError(f"{label} is XML with <{name}>, not a sitemap or feed.", FORMATS)
        if path == ["oai-pmh", "error"] and element.get("code") != "noRecordsMatch":
            raise UsageError(f"{label} is an OAI-PMH error ({shown(element.get('code', ''))}), not a list.")


def addresses_in(item: Any) -> list[str]:
    addresses = []
    for child in item:
        name = _name(child)
        if name == "header":
            addresses += addresses_in(child)
        elif name in _ADDRESSES:
            addresses.append(child.get("href") or (child.text or "").strip())
    return addresses


def _other_fields(element: Any) -> Iterator[tuple[IdColumn, str]]:
    for child in element:
        if rank_of(_name(child)) < Rank.TITLE:
            yield IdColumn(Rank.NOTE), " ".join([child.text or "", *child.values()])
            yield from _other_fields(child)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].rpartition(":")[2].lower()
