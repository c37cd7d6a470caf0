"""Reading lists in Markdown and HTML: every link or `arXiv:` id, wherever it stands."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import (
    BULLET,
    IDENTIFIERS,
    Shape,
    Trust,
    bare,
    paper_of,
    read_cell,
    read_mentions,
    shape_of,
)
from mirror_spider.lists.columns import Rank, rank_of
from mirror_spider.lists.entries import Entry, OutOfScope, Row
from mirror_spider.lists.files import Line, ListFile
from mirror_spider.lists.seeds import shown
from mirror_spider.lists.tables import RULE, id_names_in

_LINK = re.compile(r"(?i)\]\(|\]: *<?http|<a\s[^<>]{0,200}href|^#{2,6} (?!https?:|arxiv:).*arxiv[.:]")
_HEADING = re.compile(r"#{1,6} ")
# As in a plain list, where `# 2401.00001` is an id that was struck out.
_COMMENT = re.compile(r"\s*(?://|#[^#\s]|# (?:[-*] |https?:|arxiv:|\d{4}\.))", re.IGNORECASE)
_BLOCK = re.compile(r"p|div|li|d[td]|tr|br|table|body|title|h\d")


def is_markdown(lines: list[str], *, fits_csv: bool) -> bool:
    """Whether text has Markdown's links, or its bullets beside headings or a table. A table alone is a table."""
    bullets = sum(bool(BULLET.match(line)) for line in lines)
    has_rule = any("|" in line and RULE.fullmatch(line[:500]) for line in lines)
    if fits_csv and not has_rule and not (bullets and (_HEADING.match(lines[0]) or BULLET.match(lines[0]))):
        return False
    has_links = any(_LINK.search(line) for line in lines if not _COMMENT.match(line))
    return has_links or (bullets > 0 and (has_rule or any(map(_HEADING.match, lines))))


class _Header:
    def __init__(self, names: list[str]) -> None:
        self.ranks = [rank_of(name) for name in names[: LIMITS.columns]]
        self.best = min(self.ranks, default=Rank.NEVER)


def read_markdown(lines: Iterable[Line], label: str) -> Iterator[Row]:
    """A row is a line with a link, an id or a bullet, or a table's row. Prose is none."""
    header = _Header([])
    for number, line in lines:
        if _COMMENT.match(line) or RULE.fullmatch(line[:500]):
            continue
        where, inner = f"{label}:{number}", line.strip().removeprefix("|").removesuffix("|")
        cells = [cell.strip() for cell in inner.split("|")] if "|" in line else []
        # A sheet that was saved as a page may have a title above its header.
        is_header = not (cells and header.ranks) or (header.best > Rank.EXTRA and _names_ids(cells))
        header = _Header(cells) if is_header else header
        linked = read_mentions(line, where)
        found = _bare_ids(line, cells, header, where, has_links=bool(linked)) + linked
        papers = {paper_of(entry): entry for entry in found if not isinstance(entry, OutOfScope)}
        if found or BULLET.match(line) or (any(cells) and not is_header) or "://" in line:
            yield Row(
                number, where, line, [*papers.values()] or found[:1] or [OutOfScope(shown(line), where)]
            )


def _names_ids(cells: list[str]) -> bool:
    return id_names_in(cells, None) > 0 and not any(shape_of(cell) in IDENTIFIERS for cell in cells)


def _bare_ids(line: str, cells: list[str], header: _Header, where: str, *, has_links: bool) -> list[Entry]:
    """A number is taken for an id at the start of a line, or in a cell. Dates such as `2012.05` stand there too."""
    found: list[Entry] = []
    is_named = has_links or header.best <= Rank.ARXIV
    ranks = chain([Rank.GENERAL], header.ranks, repeat(Rank.OTHER))
    for rank, cell in zip(ranks, [line, *cells[: LIMITS.columns]], strict=False):
        words = bare(cell).split(maxsplit=1)
        shape = shape_of(words[0], Trust.LINE) if words else Shape.EMPTY
        is_id = shape is Shape.ID and (rank <= Rank.GENERAL or (rank is not Rank.NEVER and not is_named))
        is_date = len(words) > 1 and len(words[0]) <= len("2012.05")
        if is_id or (shape is Shape.BOTCHED and rank <= Rank.GENERAL and not is_date and not has_links):
            found += read_cell(cell, where, Trust.MAIN if cells else Trust.LINE)
    return found


def read_html(file: ListFile) -> Iterator[Row]:
    return read_markdown(_Blocks().lines(file), file.label)


class _Blocks:
    """A target for lxml's parser that makes a line of Markdown of each paragraph, item or table row."""

    def __init__(self) -> None:
        self._done: list[Line] = []
        self._text = ""
        self._number = self._first = 0
        self._is_hidden = False

    def lines(self, file: ListFile) -> Iterator[Line]:
        from lxml.etree import HTMLParser

        parser = HTMLParser(target=self, huge_tree=True)
        for self._number, line in file.lines():
            parser.feed(line + "\n")
            yield from self._done
            self._done.clear()
        if self._number:
            parser.close()
        yield from self._done

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self.end(tag)
        self._is_hidden = tag in ("script", "style")
        link = f" <{attributes['href']}> " if tag == "a" and "href" in attributes else ""
        self.data({"li": "- ", "td": "|", "th": "|"}.get(tag, link))

    def data(self, text: str) -> None:
        if not self._is_hidden:
            self._first = self._first if self._text.strip() else self._number
            self._text += text
        if len(self._text) > LIMITS.sample_bytes // 16:  # a page with no blocks
            self.close()

    def end(self, tag: str) -> None:
        self._is_hidden = False
        if _BLOCK.fullmatch(tag) and not (self._text.lstrip().startswith("|") and tag not in ("tr", "table")):
            self.close()

    def close(self) -> None:
        self._done += [(self._first, line.strip()) for line in [" ".join(self._text.split())] if line]
        self._text = ""
