"""XML: sitemaps and their indexes, Atom, RSS and OAI-PMH, parsed as they arrive."""

import re
from collections.abc import Iterator
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import paper_of
from mirror_spider.lists.columns import Column, Rank, row_of
from mirror_spider.lists.entries import Item, Row, Wanted
from mirror_spider.lists.files import FORMATS, ListFile
from mirror_spider.lists.seeds import Seed, shown

FEEDS = ("feed", "rss", "rdf", "oai-pmh")
_SITEMAPS = ("urlset", "sitemapindex")
# The paths of an item, and of its own addresses. Others belong to extensions.
_ITEM = (
    r"(?:urlset/url|sitemapindex/sitemap|feed/entry|rss/channel/item|rdf/item|oai-pmh/\w+/(?:record|header))"
)
_PATH = re.compile(rf"{_ITEM}(/(?:loc|id|link|guid|(?:header/)?identifier))?")
# These hold no items, and would pass for an empty feed. Zotero's RDF is one.
_NO_FEED = re.compile(
    r"rdf/(?!channel|item|image|textinput)\w+|oai-pmh/(?:identify|listsets|listmetadata\w+)"
)


class XmlList(ContentHandler):
    def __init__(self, file: ListFile) -> None:
        from defusedxml.expatreader import create_parser

        super().__init__()
        self.root, self._file = "", file
        self._parser = create_parser(forbid_dtd=True)
        self._parser.setContentHandler(self)
        self._open: list[str] = []
        self._names: set[str] = set()
        self._items: list[Item] = []  # the last may be unfinished
        self._address: list[str] | None = None
        self._since_tag = 0
        # Templates put blank lines before `<?xml`, which XML forbids.
        self._blank_lines = file.head.count("\n", 0, file.head.index("<"))

    def items(self) -> Iterator[Item]:
        """Each with the list of its addresses."""
        from defusedxml import DefusedXmlException

        file, size = self._file, LIMITS.sample_bytes // 16
        chunk = file.text.read(size).lstrip("\ufeff \t\n")
        try:
            while chunk:
                self._since_tag += len(chunk)
                self._parser.feed(chunk)
                if self._since_tag > LIMITS.row_chars:
                    raise OverflowError(f"a tag or text over {LIMITS.row_chars:,} characters")
                yield from self._items[:-1]
                del self._items[:-1]
                chunk = file.text.read(size)
            self._parser.close()
        except DefusedXmlException:
            problem = f"{file.label} has a DOCTYPE, which can declare entities that expand without end."
            raise UsageError(problem, "A list needs none: remove it.") from None
        except SAXParseException as error:
            why = f"not valid ({error.getMessage()})" if chunk else "cut short"
            file.break_off(f"The XML is {why}.", (error.getLineNumber() or 0) + self._blank_lines)
        except OverflowError as excess:
            file.break_off(f"The XML has {excess}.")
        yield from (item for item in self._items if item.value or not file.damage)

    def row(self, item: Item) -> Row:
        """A feed's entry is about the paper, at whichever version."""
        cells = [(Column(Rank.ADDRESS), address) for address in item.value]
        row = row_of(self._file.label, item.number, cells, item.value)
        if self.root in FEEDS and (paper := paper_of(row.entries[0])).startswith("arxiv:"):
            row.entries[0] = Wanted(Seed(paper), row.where)
        return row

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._open.append(name.rpartition(":")[2].lower())
        self.root, path = self._open[0], "/".join(self._open)
        if len(self._open) < 3 and self.root not in _SITEMAPS:
            self._require_feed(path, name, attrs)
        self._names.update((name, *attrs.getNames()))  # the parser keeps every name that it has seen
        if len(self._names) > LIMITS.xml_names or len(self._open) > LIMITS.xml_depth:
            raise OverflowError(f"over {LIMITS.xml_names:,} kinds of name or {LIMITS.xml_depth} nested tags")
        if (match := _PATH.fullmatch(path)) and match[1]:
            self._address = [attrs.get("href", "")]
        elif match:
            self._items.append(Item(self._parser.getLineNumber() + self._blank_lines, []))
        if self._address is None:
            self._since_tag = 0

    def _require_feed(self, path: str, name: str, attrs: AttributesImpl) -> None:
        label = self._file.label
        if self.root not in FEEDS or _NO_FEED.fullmatch(path):
            raise UsageError(f"{label} is XML with <{shown(name)}>, not a sitemap or feed.", FORMATS)
        if path == "oai-pmh/error" and (code := attrs.get("code", "")) != "noRecordsMatch":
            raise UsageError(f"{label} is an OAI-PMH error ({shown(code)}), not a list.")

    def characters(self, content: str) -> None:
        if self._address is not None:
            self._address.append(content)

    def endElement(self, name: str) -> None:
        if self._address is not None:
            self._items[-1].value.append("".join(self._address).strip())
            self._address = None
        self._open.pop()
