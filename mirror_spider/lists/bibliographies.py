"""BibTeX and RIS, an entry at a time.

An entry's id comes from its usual fields, or else from an arXiv link in any other field that `columns.py` allows.
Text between BibTeX entries is prose.
"""

import logging
import re
from collections.abc import Callable, Iterator

from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import Trust, mentions_paper
from mirror_spider.lists.columns import IdColumn, Rank, rank_of, row_of
from mirror_spider.lists.entries import Row, asks_for_papers, broken_row
from mirror_spider.lists.free_text import read_prose
from mirror_spider.lists.unpacking import ListFile

_BIBTEX_START = re.compile(r"^[ \t]*@[a-zA-Z]+[ \t]*[{(]", re.MULTILINE)
_RIS_START = re.compile(r"^TY {1,2}- ", re.MULTILINE)
# The first entry of a bibliography. In YAML or Markdown, one that is quoted is indented.
_FIRST_BIBTEX = re.compile(r"(?m)(?:\A\s*|^ ?)@[a-zA-Z]+[ \t]*[{(]")
_CODE_BLOCK = re.compile(r"(?im)```|^~~~[a-z]*$|<pre\b|<code\b|#\+begin_")
_TEX_COMMENT = re.compile(r"(?m)^[ \t]*%.*")
_RIS_FIELD = re.compile(r"^([A-Z][A-Z0-9]) {1,2}-(?: |$)(.*(?:\n(?![A-Z][A-Z0-9] {1,2}-).*)*)", re.MULTILINE)
_TEX = re.compile(r'\\(?:url|href|text\w\w)\b|[{}"]|\\(?![a-z])')
# The parser takes the next field for more of the value.
_NO_COMMA = re.compile(r'(?i)[\w}"]\s+(?:eprint|url|doi|journal|volume|note|howpublished)\s*=\s*[{"\d]')
_NOT_BIBTEX = "The entry is cut short, too long or not valid BibTeX. Check its braces, quotes and commas."
# BibTeX's fields and RIS's tags, best first. Any other name has the rank that it would have as a column's.
_FIELDS = {
    Rank.ARXIV: "eprint arxiv pith",
    Rank.GENERAL: "preprint",
    Rank.ADDRESS: "doi do url ur ee link pdf adsurl l1 l2 lk",
    Rank.VENUE: "journal journaltitle jo jf ja j2 t2 booktitle howpublished volume vl number is eid pages sp"
    " publisher pb series institution an m1 m3 c1 c7 note addendum n1 file",
    Rank.NEVER: "title ti t1 st ab n2 cr",
}
_RANKS = {name: rank for rank, names in _FIELDS.items() for name in names.split()}
_PLACES = {name: place for place, name in enumerate(_RANKS)}

logging.getLogger("bibtexparser").setLevel(logging.CRITICAL)  # a broken entry is reported as a row


def bibliography_reader(head: str) -> Callable[[ListFile], Iterator[Row]] | None:
    """Text is a bibliography if an entry comes before any paper or block of code, unlike in a README."""
    for first_entry, reader in ((_FIRST_BIBTEX, _read_bibtex), (_RIS_START, _read_ris)):
        before, *entries = first_entry.split(_TEX_COMMENT.sub("", head), maxsplit=1)
        if entries and not (_CODE_BLOCK.search(before) or mentions_paper(before)):
            return reader
    return None


def _read_bibtex(file: ListFile) -> Iterator[Row]:
    from bibtexparser.entrypoint import parse_string
    from bibtexparser.model import Entry, ImplicitComment, ParsingFailedBlock

    for first, text in _entries(file, _BIBTEX_START):
        for block in parse_string(_TEX_COMMENT.sub("", text), parse_stack=[]).blocks:
            number = first + (block.start_line or 0)
            raw = block.raw or ""
            entry = getattr(block, "ignore_error_block", None) or block  # a repeated field does no harm
            if isinstance(entry, Entry):
                row = _row([(each.key.lower(), _plain(each.value)) for each in entry.fields], file, number)
                if not asks_for_papers(row.entries) and _NO_COMMA.search(raw):
                    row = broken_row(file.label, number, raw, _NOT_BIBTEX)
                yield row._replace(key=entry.key)
            elif isinstance(entry, ParsingFailedBlock):
                yield broken_row(file.label, number, raw, _NOT_BIBTEX)
            elif isinstance(entry, ImplicitComment):
                rows = read_prose(enumerate(raw.split("\n"), number), file.label)
                yield from (row for row in rows if asks_for_papers(row.entries))


def _plain(tex: str) -> str:
    return _TEX.sub("", tex.replace("}{", " ").replace("~", " ")).strip()


def _read_ris(file: ListFile) -> Iterator[Row]:
    """Not with rispy, which drops an entry without its `ER` in silence."""
    for number, text in _entries(file, _RIS_START):
        fields = [(tag.lower(), value.strip()) for tag, value in _RIS_FIELD.findall(text)]
        if "er" in dict(fields):
            yield _row(fields, file, number)
        elif _RIS_START.match(text):
            yield broken_row(file.label, number, text, "The entry has no ER: it is cut short or too long.")


def _entries(file: ListFile, start: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """The text before the first entry, and from each entry up to the next, cut off at the limit of a row."""
    first = 1
    text = ""
    for number, line in file.lines():
        if start.match(line):
            yield first, text
            first = number
            text = ""
        if len(text) <= LIMITS.row_chars:
            text += line + "\n"
    yield first, text


def _row(fields: list[tuple[str, str]], file: ListFile, number: int) -> Row:
    named = dict(fields)
    archive = (named.get("archiveprefix") or named.get("eprinttype") or "").lower()
    ranks = {name: _RANKS.get(name) or rank_of(name) for name in named}
    fields = [(name, value) for name, value in fields if ranks[name] < Rank.TITLE]
    fields.sort(key=lambda field: (ranks[field[0]], _PLACES.get(field[0], len(_PLACES))))
    says_arxiv = any(re.search(r"(?i)arxiv|\bcorr\b", value) for name, value in fields if name in _RANKS)
    cells = []
    for name, value in fields:
        column = IdColumn(ranks[name])
        if name == "eprint" and archive == "arxiv":
            column = IdColumn(Rank.ARXIV, Trust.MAIN)
        elif name == "eprint" and archive and "arxiv" not in archive:
            column = IdColumn(Rank.VENUE)
        elif says_arxiv and name in _RANKS and re.fullmatch(r"\d{4}\.\d{4,5}(v\d+)?", value):
            value = f"arXiv:{value}"  # as in `volume`
        cells.append((column, value))
    row = row_of(file.label, number, cells, [named.get(name, "") for name in ("title", "ti", "t1")])
    return row._replace(addresses=[value for name, value in fields if ranks[name] is Rank.ADDRESS])
