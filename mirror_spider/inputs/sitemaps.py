"""Sitemaps and sitemap indexes, parsed as they arrive."""

from collections.abc import Iterator
from typing import NamedTuple
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from mirror_spider.errors import UsageError
from mirror_spider.inputs.bounds import RECORD_CHARS, XML_DEPTH, XML_NAMES
from mirror_spider.inputs.display import shown
from mirror_spider.inputs.streams import Damaged

_PAGE = ["urlset", "url"]
_SITEMAP = ["sitemapindex", "sitemap"]


class Location(NamedTuple):
    line: int
    url: str
    is_sitemap: bool


def read_sitemap(text: Iterator[str], label: str) -> Iterator[Location]:
    """Each `<loc>`. Raises `Damaged` after the last one if the XML does not end as it should."""
    reader = _Reader(label)
    for chunk in text:
        yield from reader.feed(chunk)
    yield from reader.feed(None)


class _Reader(ContentHandler):
    def __init__(self, label: str) -> None:
        super().__init__()
        self._label = label
        self._parser = create_parser(forbid_dtd=True)
        self._parser.setContentHandler(self)
        self._has_begun = False
        self._skipped_lines = 0
        self._open: list[str] = []
        self._names: set[str] = set()
        self._since_tag = 0
        self._url: list[str] = []
        self._line = 0
        self._found: list[Location] = []

    def feed(self, chunk: str | None) -> Iterator[Location]:
        """Parse a chunk, or finish on None."""
        damage = None
        try:
            self._parse(chunk)
        except DefusedXmlException:
            raise UsageError(
                f"{self._label} has a DOCTYPE, which can declare entities that expand without end.",
                "A sitemap needs none: remove it.",
            ) from None
        except SAXParseException as error:
            how = "cut short" if chunk is None else f"not valid XML ({error.getMessage()})"
            damage = Damaged(f"The sitemap is {how}.", (error.getLineNumber() or 0) + self._skipped_lines)
        except Damaged as error:
            damage = error
        found, self._found = self._found, []
        yield from found
        if damage:
            raise damage

    def _parse(self, chunk: str | None) -> None:
        if chunk is None:
            self._parser.close()
            return
        if not self._has_begun:  # templates put blank lines before `<?xml`, which XML forbids
            self._skipped_lines += chunk[: len(chunk) - len(chunk.lstrip())].count("\n")
            chunk = chunk.lstrip()
            self._has_begun = chunk != ""
        if chunk:
            self._since_tag += len(chunk)
            self._parser.feed(chunk)
        self._require(self._since_tag <= RECORD_CHARS, f"a tag or text over {RECORD_CHARS:,} characters")

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        local = name.rpartition(":")[2].lower()
        if not self._open and local not in (_PAGE[0], _SITEMAP[0]):
            raise UsageError(
                f"{self._label} is XML that begins with <{shown(name)}>, not a sitemap.",
                "Save the list as CSV, JSON or plain text.",
            )
        self._open.append(local)
        # The parser keeps every name that it has seen.
        self._names.update([name, *attrs.getNames()])
        self._require(len(self._names) <= XML_NAMES, f"over {XML_NAMES:,} kinds of tag and attribute")
        self._require(len(self._open) <= XML_DEPTH, f"tags nested over {XML_DEPTH} deep")
        if self._is_in_loc():
            self._url, self._line = [], self._current_line()
        if not self._url:
            self._since_tag = 0

    def characters(self, content: str) -> None:
        if self._is_in_loc():
            self._url.append(content)

    def endElement(self, name: str) -> None:
        if self._is_in_loc():
            self._found.append(Location(self._line, "".join(self._url).strip(), self._open[:2] == _SITEMAP))
            self._url = []
        self._open.pop()

    def _is_in_loc(self) -> bool:
        # Deeper ones, such as <image:loc>, belong to extensions.
        return self._open[2:] == ["loc"] and self._open[:2] in (_PAGE, _SITEMAP)

    def _current_line(self) -> int:
        return int(self._parser.getLineNumber()) + self._skipped_lines

    def _require(self, holds: bool, excess: str) -> None:
        if not holds:
            raise Damaged(f"The sitemap has {excess}.", self._current_line())
