"""Text that is none of the structured formats: plain lists, Markdown, HTML, LaTeX, printed references.

- A line gives every paper that it links to or names as `arXiv:ID`.
- A bare number is an id at the start of a line or item, or in a table's cell. In a line with no other id it
  also counts alone in brackets, before a comma, or at the end.
- An item of a list, or a line with a link, is a row even if it has no id. Other prose and markup is no row.
- In a plain list, where most lines begin with an id, every line is a row and may be a mistyped id.
  Elsewhere only a link, an `arXiv:` id or an item that is nearly an id can be unreadable.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise, repeat

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import (
    BULLET,
    COMMENT,
    IDENTIFIERS,
    Shape,
    Trust,
    first_word,
    paper_of,
    read_cell,
    read_mentions,
    shape_of,
)
from mirror_spider.lists.columns import Rank, has_id_name, rank_of
from mirror_spider.lists.entries import Entry, NamedPaper, OutOfScope, Range, Row, Unreadable, asks_for_papers
from mirror_spider.lists.table_rows import RULE, is_comment
from mirror_spider.lists.unpacking import Line, ListFile
from mirror_spider.seeds import shown, tidy

# Outside a plain list `#` is markup, as in a heading, a tag or reST's `#.`, unless it strikes out an id or an item.
_STRUCK_OUT = re.compile(r"\s*(?://|# ?(?:[-*] |https?:|arxiv:|\d{4}\.|[a-z-]+/\d{7}))", re.IGNORECASE)
# In a plain list `#` starts a comment, but a heading with a link and reST's `#.` are markup even there.
_HEADING = re.compile(r"(?i)##+ .*(?:arxiv|://)|# [^]]*\]\(|\s*#\. ")
# What may stand before an item's text: bullets, quote marks, a check box, org's TODO, `\item` or `id:`.
_ITEM_START = re.compile(
    rf"(?:{BULLET.pattern}|\s*(?:[>\-*#]+ |#\. |\[[ xX-]\]|TODO |DONE |\\[a-z]+ |id: ))*+"
)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
# `1411.7031` may be a measurement, so outside brackets only ids since 2015 count.
_BARE_ID = re.compile(
    r"[(\[](\d{4}\.\d{4,5}(?:v\d+)?)[)\]]|[\s,;\"'[](\d{4}\.\d{5}(?:v\d+)?)(?=[\"']?[],;]|[\"'.]{0,2}$)"
)
_NEARLY_ID = re.compile(r"(?:[7-9]|\d\d)(?:0[1-9]|1[0-2])\.\d{3,6}(?:v\d+)?")
# Of the single words in a plain list, these are failures. Others are headings, such as `Vision:` or a date.
_MISTYPED = re.compile(r"[a-z][a-z_-]*|(?![\d./-]{10}$)(?:\D*\d){5}.*")
# An id that a printed page broke in two: the end of one line, and the start of the next.
_ID_START = re.compile(r"(?i)(?:arxiv[:.] ?|abs/|pdf/|\[)(?:\d{4}\.|[a-z]+-|[a-z-]+/)$")
_ID_REST = re.compile(r"\d{4,7}(?![.\d]\d)|[a-z]+/\d{7}")

_HTML_BLOCK = re.compile(r"p|div|li|d[td]|tr|br|table|body|title|h\d")
_HTML_PIECE = re.compile(r"(?s).{1,1000}[^<]*")
# The parser searches the open tags for each end tag, so it is replaced when this many were never closed.
_OPEN_TAGS = 200
# A page with no blocks is cut into lines of this length.
_BLOCK_CHARS = 65_536


def is_plain_list(lines: list[str]) -> bool:
    """Whether most of these lines, none of them blank or a comment, begin with an identifier."""
    items = [_without_markup(line) for line in lines]
    if any("](" in item for item in items):
        return False
    ids = sum(
        shape_of(item, Trust.LINE) in IDENTIFIERS or shape_of(first_word(item)) is Shape.ID for item in items
    )
    return 2 * ids >= len(items)


def read_plain_list(lines: Iterable[Line], label: str) -> Iterator[Row]:
    is_title = True  # no id has been seen yet
    for (_, previous), (number, line) in pairwise(_mend_broken_ids(lines)):
        if _HEADING.match(line):
            yield from read_prose([(number, line)], label)
        if not line.strip() or is_comment([line]) or RULE.fullmatch(line.strip()[:500]):
            continue
        where = f"{label}:{number}"
        text = _without_markup(line)
        entries = _read_plain_line(text, where)
        if isinstance(entries[0], Unreadable) and " " not in text and shape_of(text) is Shape.TEXT:
            is_heading = text.isalpha() and (is_title or not previous.strip() or text != line.strip())
            if is_heading or not _MISTYPED.fullmatch(text):
                entries = [OutOfScope(shown(text), where)]
        is_phrase = isinstance(entries[0], OutOfScope) and not entries[0].doi
        if is_title and is_phrase and shape_of(first_word(text)) is not Shape.FOREIGN:
            continue
        is_title = False
        yield Row(number, where, line, entries)


def read_prose(lines: Iterable[Line], label: str) -> Iterator[Row]:
    ranks: list[Rank] = []  # of the columns of the table that the line is in
    for number, line in _mend_broken_ids(lines):
        if _STRUCK_OUT.match(line) or RULE.fullmatch(line.strip()[:500]):
            continue
        where = f"{label}:{number}"
        cells = line.strip().removeprefix("|").split("|")[: LIMITS.columns] if "|" in line else []
        is_header = not cells or not ranks
        if is_header:
            is_title = sum(bool(cell.strip()) for cell in cells) == 1 and not has_id_name(cells)
            ranks = [] if is_title else [rank_of(cell) for cell in cells]
        entries = _read_prose_line(line, where)
        entries = _merged(_read_cells(cells, ranks, where, has_links=asks_for_papers(entries)), entries)
        is_item = BULLET.match(line) or "://" in line or (not is_header and line.strip("| "))
        if not entries and is_item:
            entries = [OutOfScope(shown(line), where)]
        if entries:
            yield Row(number, where, line, entries)


def _without_markup(line: str) -> str:
    return _ITEM_START.sub("", tidy(_COLOUR_CODE.sub("", line)), count=1).strip()


def _read_plain_line(text: str, where: str) -> list[Entry]:
    word = first_word(text)
    leading = read_cell(text, where, Trust.LINE)
    if word == text or isinstance(leading[0], Range):
        return leading
    if shape_of(word, Trust.LINE) in IDENTIFIERS:
        return _merged(leading, read_mentions(COMMENT.split(text, maxsplit=1)[0], where))
    return _merged(leading if asks_for_papers(leading) else [], _read_sentence(text, where)) or leading


def _read_prose_line(line: str, where: str) -> list[Entry]:
    text = _without_markup(line)
    word = first_word(text)
    is_name = text.startswith("arxiv:") and shape_of(text, Trust.LINE) is Shape.ID  # papers print `arXiv:`
    if is_name or shape_of(word) is Shape.ID:
        return _read_plain_line(text, where)
    entries = _read_sentence(text, where)
    if not entries and _NEARLY_ID.fullmatch(word) and (word == text or BULLET.match(line)):
        return read_cell(word, where, Trust.MAIN)
    return entries


def _read_sentence(text: str, where: str) -> list[Entry]:
    """The papers that the text mentions. If there are none, its bare ids."""
    entries = read_mentions(text, where)
    if asks_for_papers(entries):
        return entries
    numbers = (in_brackets or at_end for in_brackets, at_end in _BARE_ID.findall(text))
    bare_ids = [read_cell(number, where, Trust.SIDE)[0] for number in numbers]
    return _merged([entry for entry in bare_ids if isinstance(entry, NamedPaper)], entries)


def _read_cells(cells: list[str], ranks: list[Rank], where: str, *, has_links: bool) -> list[Entry]:
    """The bare ids in a table's row. Beside a link or an `arxiv` column, other numbers are measurements."""
    is_named = has_links or min(ranks, default=Rank.OTHER) <= Rank.ARXIV
    entries: list[Entry] = []
    for cell, rank in zip(cells, chain(ranks, repeat(Rank.OTHER)), strict=False):
        trust = Trust.DECLARED if rank is Rank.PITH else Trust.SIDE
        word = first_word(cell)
        if shape_of(word, trust) is Shape.ID:
            if rank <= Rank.GENERAL or not (is_named or rank is Rank.NEVER):
                entries += read_cell(cell, where, Trust.DECLARED)
        elif rank <= Rank.GENERAL and not has_links and _NEARLY_ID.fullmatch(word):
            entries += read_cell(word, where, Trust.MAIN)
    return entries


def _merged(first: list[Entry], more: list[Entry]) -> list[Entry]:
    """The entries of both, without a second one for the same paper. A row with a paper needs no other link."""
    seen = set(map(paper_of, first))
    entries = first + [entry for entry in more if paper_of(entry) not in seen]
    return [entry for entry in entries if not isinstance(entry, OutOfScope)] or entries[:1]


def _mend_broken_ids(lines: Iterable[Line]) -> Iterator[Line]:
    """An empty line 0, and then the lines, of which those are joined that an id runs across."""
    first, text = 0, ""
    for number, line in lines:
        is_broken = _ID_START.search(text.rstrip()[-20:]) and _ID_REST.match(line.lstrip())
        if is_broken and len(text) < LIMITS.url_length:
            text = text.rstrip() + line.lstrip()
        else:
            yield first, text
            first, text = number, line
    yield first, text


def html_lines(file: ListFile) -> Iterator[Line]:
    """A web page as text, with a line for each paragraph, item or table row, numbered by where that ends."""
    from lxml.etree import HTMLParser

    page = _PageText()
    parser = HTMLParser(target=page, huge_tree=True)
    for number, line in file.lines():
        for piece in _HTML_PIECE.findall(line + "\n"):
            if page.open_tags > _OPEN_TAGS and piece.startswith("<"):
                parser.close()
                parser.feed("<html><body>")  # libxml2 before 2.14 stops at a page that begins with an end tag
                page.open_tags = 0
            parser.feed(piece)
            yield from zip(repeat(number), page.lines)
            page.lines.clear()
    parser.feed("\n")  # a parser that was never fed cannot be closed
    parser.close()
    yield from zip(repeat(file.line), page.lines)


class _PageText:
    """A target for lxml's parser that writes links, items and cells as Markdown does."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.open_tags = 0
        self._text = ""
        self._is_hidden = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.open_tags += 1
        self._end_line_at(tag)
        self._is_hidden = tag in ("script", "style")
        link = f" <{attributes['href']}> " if tag == "a" and "href" in attributes else ""
        self.data({"li": "- ", "td": "|", "th": "|"}.get(tag, link))

    def data(self, text: str) -> None:
        if not self._is_hidden:
            self._text += text if self._text else text.lstrip()
        if len(self._text) > _BLOCK_CHARS:
            self.close()

    def end(self, tag: str) -> None:
        self.open_tags -= 1
        self._is_hidden = False
        self._end_line_at(tag)

    def close(self) -> None:
        if self._text:
            self.lines.append(" ".join(self._text.split()))
        self._text = ""

    def _end_line_at(self, tag: str) -> None:
        is_in_cell = self._text.startswith("|")
        if tag in ("tr", "table") or (_HTML_BLOCK.fullmatch(tag) and not is_in_cell):
            self.close()
