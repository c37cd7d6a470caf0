"""XML: sitemaps and their indexes, Atom, RSS and OAI-PMH. Only one item is held at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import paper_of
from mirror_spider.lists.columns import IdColumn, Rank, rank_of, row_of
from mirror_spider.lists.entries import Item, NamedPaper, Row
from mirror_spider.lists.unpacking import FORMATS, ListFile
from mirror_spider.seeds import Seed, shown

FEEDS = ("feed", "rss", "rdf", "oai-pmh")
#: What may stand before the first tag of XML or HTML.
PROLOGUE = r"(?is)(?:\s+|<\?.*?\?>|<!--.*?-->)*+"
_FIRST_TAG = re.compile(PROLOGUE + r"<(?:[\w.-]+:)?(!?[\w.-]+)[\s/>]")
# Each of these names an element after its parent.
_ITEM = re.compile(
    r"urlset/url|sitemapindex/sitemap|feed/entry|(?:channel|rdf)/item|\w+records?/record|listidentifiers/header"
)
# These hold no items, and would pass for an empty feed. Zotero's RDF is one.
_NO_FEED = re.compile(r"rdf/(?!channel|item|image|textinput)\w+|oai-pmh/(?:identify|listsets|listmeta\w+)")
_CHUNK_CHARS = 65_536


def root_of(file: ListFile) -> str:
    """The name of the root element in lower case, or "" if the text is not XML."""
    name = match[1] if (match := _FIRST_TAG.match(file.head)) else ""
    if name.lower() in (*FEEDS, "urlset", "sitemapindex"):
        return name.lower()
    if name.lower() == "!doctype":
        problem = f"{file.label} has a DOCTYPE, which can declare entities that expand without end."
        raise UsageError(problem, "A list needs none: remove it.")
    if file.head.lstrip().startswith("<?xml"):
        raise UsageError(f"{file.label} is XML with <{shown(name)}>, not a sitemap or feed.", FORMATS)
    return ""


def read_items(file: ListFile, root: str) -> Iterator[Item]:
    """Each item's element, up to the first fault. libxml2 has its own limits on nesting and names."""
    from lxml.etree import XMLPullParser, XMLSyntaxError

    parser = XMLPullParser(remove_comments=True, remove_pis=True)
    # Templates put blank lines before `<?xml`, which XML forbids.
    blank_lines = file.head.count("\n", 0, file.head.index("<"))
    chunk = file.text.read(_CHUNK_CHARS).lstrip()
    held = 0  # characters since the last item
    while chunk and not parser.feed_error_log.filter_from_fatals():
        held += len(chunk)
        if held > LIMITS.row_chars:
            file.break_off(f"The XML has an item of over {LIMITS.row_chars:,} characters.")
            return
        with suppress(XMLSyntaxError):  # the log has it, and an undeclared prefix does no harm
            parser.feed(chunk)
        for _, element in parser.read_events():
            if _is_item(element, root, file.label):
                yield Item(element.sourceline + blank_lines, element)
                held = 0
                while element.getprevious() is not None:
                    del element.getparent()[0]
        chunk = file.text.read(_CHUNK_CHARS)
    with suppress(XMLSyntaxError):
        parser.close()
    for fault in parser.feed_error_log.filter_from_fatals():
        why = f"The XML is cut short or not valid ({shown(fault.message)})."
        file.break_off(why, fault.line + blank_lines)


def _is_item(element: Any, root: str, label: str) -> bool:
    parent = element.getparent()
    path = "" if parent is None else f"{_name(parent)}/{_name(element)}"
    if path == "oai-pmh/error" and element.get("code") != "noRecordsMatch":
        raise UsageError(f"{label} is an OAI-PMH error ({shown(element.get('code', ''))}), not a list.")
    if path.startswith(root) and _NO_FEED.fullmatch(path):
        raise UsageError(f"{label} is XML with <{shown(_name(element))}>, not a sitemap or feed.", FORMATS)
    return _ITEM.fullmatch(path) is not None


def item_row(item: Item, root: str, label: str) -> Row:
    """The paper at the item's own address, or else one that a feed's entry links to."""
    if root not in FEEDS:
        address = address_of(item)
        return row_of(label, item.number, [(IdColumn(Rank.ADDRESS), address)], [address])
    fields = sorted(_fields(item.value), key=lambda field: field[0].rank)
    row = row_of(label, item.number, fields, item.value.itertext())
    # A feed's entry is about the paper, at whichever version.
    paper = paper_of(row.entries[0])
    if paper.startswith("arxiv:"):
        row.entries[0] = NamedPaper(Seed(paper), row.where)
    return row


def address_of(item: Item) -> str:
    """The address of a sitemap's item."""
    return next(((child.text or "").strip() for child in item.value if _name(child) == "loc"), "")


def _fields(element: Any) -> Iterator[tuple[IdColumn, str]]:
    for child in element:
        if (rank := rank_of(_name(child))) < Rank.TITLE:
            yield from ((IdColumn(rank), text) for text in [child.text or "", *child.values()])
            yield from _fields(child)


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].rpartition(":")[2].lower()
