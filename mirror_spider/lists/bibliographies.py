"""BibTeX and RIS, an entry at a time. The id is the entry's own: abstracts and titles are never searched."""

import logging
import re
from collections.abc import Iterator

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import Trust
from mirror_spider.lists.columns import Column, Rank, row_of
from mirror_spider.lists.entries import Item, Row, asks_for_papers, broken_row
from mirror_spider.lists.files import ListFile

BIBTEX_START = re.compile(r"^[ \t]*@[a-zA-Z]+[ \t]*[{(]", re.MULTILINE)
RIS_START = re.compile(r"^TY {1,2}- ", re.MULTILINE)
_RIS_FIELD = re.compile(r"^([A-Z][A-Z0-9]) {1,2}-(?: |$)(.*(?:\n(?![A-Z][A-Z0-9] {1,2}-).*)*)", re.MULTILINE)
_TEX = re.compile(r'\\(?:url|href|text\w\w)\b|[{}"]|\\(?![a-z])')
# The parser takes the next field for more of the value.
_NO_COMMA = re.compile(r'(?i)[\w}"]\s+(?:eprint|url|doi|journal|volume|note|howpublished)\s*=\s*[{"\d]')
_NOT_BIBTEX = "The entry is cut short, too long or not valid BibTeX. Check its braces, quotes and commas."
# BibTeX's fields and RIS's tags, best first.
_FIELDS = {
    Rank.ARXIV: "eprint arxiv arxivid arxiv_id pith",
    Rank.ADDRESS: "doi do url ur ee link pdf adsurl bdsk-url-1 l1 l2 lk",
    Rank.VENUE: "journal journaltitle jo jf ja j2 t2 booktitle howpublished volume vl number is eid pages sp"
    " publisher pb series institution an m1 m3 c1 c7 note addendum n1 file",
}
_RANKS = {name: rank for rank, names in _FIELDS.items() for name in names.split()}
_PLACES = {name: place for place, name in enumerate(_RANKS)}

logging.getLogger("bibtexparser").setLevel(logging.CRITICAL)  # a broken entry is reported as a row


def read_bibtex(file: ListFile) -> Iterator[Row]:
    from bibtexparser.entrypoint import parse_string
    from bibtexparser.model import Entry, ParsingFailedBlock

    for first, text in _entries(file, BIBTEX_START):
        for block in parse_string(re.sub(r"(?m)^[ \t]*%.*", "", text), parse_stack=[]).blocks:
            number, raw = first + (block.start_line or 0), block.raw or ""
            entry = getattr(block, "ignore_error_block", None) or block  # a repeated field does no harm
            if isinstance(entry, Entry):
                row = _row([(each.key.lower(), _plain(each.value)) for each in entry.fields], file, number)
                is_sound = asks_for_papers(row.entries) or not _NO_COMMA.search(raw)
                yield row if is_sound else broken_row(file.label, Item(number, raw, _NOT_BIBTEX))
            elif isinstance(entry, ParsingFailedBlock):
                yield broken_row(file.label, Item(number, raw, _NOT_BIBTEX))


def _plain(tex: str) -> str:
    return _TEX.sub("", tex.replace("}{", " ").replace("~", " ")).strip()


def read_ris(file: ListFile) -> Iterator[Row]:
    """Not with rispy, which drops an entry without its `ER` in silence."""
    for number, text in _entries(file, RIS_START):
        fields = [(tag.lower(), value.strip()) for tag, value in _RIS_FIELD.findall(text)]
        if "er" in dict(fields):
            yield _row(fields, file, number)
        else:
            yield broken_row(
                file.label, Item(number, text, "The entry has no ER: it is cut short or too long.")
            )


def _entries(file: ListFile, start: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """The text from each line that starts an entry up to the next, cut off at the limit of a row."""
    first, text = 0, ""
    for number, line in file.lines():
        if start.match(line):
            if first:
                yield first, text
            first, text = number, ""
        if len(text) <= LIMITS.row_chars:
            text += line + "\n"
    if first:
        yield first, text


def _row(fields: list[tuple[str, str]], file: ListFile, number: int) -> Row:
    named = dict(fields)
    archive = (named.get("archiveprefix") or named.get("eprinttype") or "").lower()
    fields = sorted((field for field in fields if field[0] in _RANKS), key=lambda field: _PLACES[field[0]])
    says_arxiv = any(re.search(r"(?i)arxiv|\bcorr\b", value) for _, value in fields)
    cells = []
    for name, value in fields:
        column = Column(_RANKS[name])
        if name == "eprint" and archive == "arxiv":
            column = Column(Rank.ARXIV, Trust.MAIN)
            if re.fullmatch(r"\d{7}(v\d+)?", value):  # Mendeley keeps an old id's archive apart
                value = f"{named.get('primaryclass') or named.get('eprintclass', '')}/{value}"
        elif name == "eprint" and archive and "arxiv" not in archive:
            column = Column(Rank.VENUE)
        elif says_arxiv and re.fullmatch(r"\d{4}\.\d{4,5}(v\d+)?", value):  # as in `volume`
            value = f"arXiv:{value}"
        cells.append((column, value))
    return row_of(file.label, number, cells, [named.get(name, "") for name in ("title", "ti", "t1")])
