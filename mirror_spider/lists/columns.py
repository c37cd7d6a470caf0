"""Which columns of a table, or fields of an entry, hold the ids, and the id that a row gives.

Every structured format ends in `row_of`, which tries the fields in the order of their `Rank`. If the usual
fields have no id, an arXiv link in any other counts, except in a title, an abstract or a list of references.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum, auto
from functools import lru_cache
from itertools import chain, combinations
from typing import NamedTuple

from mirror_spider.errors import UsageError
from mirror_spider.lists.cells import Shape, Trust, paper_of, read_cell, read_mentions, shape_of
from mirror_spider.lists.entries import Entry, OutOfScope, Row, Unreadable, asks_for_papers
from mirror_spider.seeds import shown, tidy
from mirror_spider.text import first_few


class Rank(IntEnum):
    """What a column promises. In each row, the first column in this order that has an id decides."""

    PITH = auto()
    ARXIV = auto()
    CONTENT = auto()  # of any name, but mostly ids
    GENERAL = auto()
    ADDRESS = auto()
    EXTRA = auto()  # Zotero's lines of `name: value`
    VENUE = auto()  # says where the paper appeared, as in `arXiv preprint arXiv:1904.01631`
    OTHER = auto()
    NOTE = auto()  # free text, in which only a link counts
    TITLE = auto()  # counts only if the whole cell is an id or a link
    NEVER = auto()  # an abstract, a list of other papers, or a measurement


#: What these names promise, whatever the first cells hold.
TRUSTS = {Rank.PITH: Trust.DECLARED, Rank.ARXIV: Trust.MAIN}
_SUFFIX = r"(?:ids?|identifier|number|num|no|nr|url|link|doi|eprint|eprintsvalue|paperid)?"
_NAMES = {
    Rank.PITH: re.compile(rf"pith{_SUFFIX}"),
    Rank.ARXIV: re.compile(rf"(?:id|metadata|url|link)?arxiv{_SUFFIX}"),
    Rank.GENERAL: re.compile(rf"ids?|identifier|archiveid|seed|(?:paper|eprint|preprint){_SUFFIX}"),
    Rank.ADDRESS: re.compile(r"(?:pdf|abs|doi|oa|landingpage)?(?:ur[li]|link)|doi|loc"),
    Rank.EXTRA: re.compile(r"extra"),
    Rank.VENUE: re.compile(
        r"(?:journal|publication|container|book|source)(?:title)?|venue|volume|pages|howpublished"
    ),
    Rank.NOTE: re.compile(r".*(?:note|comment|description).*"),
    Rank.TITLE: re.compile(r".*title"),
}
_NEVER = re.compile(
    r"(?<!p)refer|^refs|bibliogr|cite[sd]|citing|citation|related|seealso|parent|summary"
    r"|(?<!url)(?<!link)(?<!linkto)abstract(?:$|inv|note|text)"
    r"|(?:score|relevance|similarity|weight|price|cost|amount)$"
)
# Semantic Scholar puts each paper of a list of citations or references under one of these.
_WRAPPER = re.compile(r"^cit(?:ing|ed)Paper[._]")
# arXiv indents the wrapped lines of a comment. Scopus puts the whole reference list in a note, and Zotero
# writes its user's notes as HTML.
_ABOUT_ANOTHER = re.compile(
    r"(?i)\b(?:overlap|see also|cites|supersede|extends|extension of|comment on|reply|follow[s -]|companion|sequel)"
    r".*(?:\n[ \t].*)*|(?s:(?:\b(?:references|bibliography) ?:|^<(?:p|div|h\d)\b).*)"
)
_EXTRA_LINE = re.compile(r"(?im)^[ \t]*(?:arxiv|doi|_eprint|tex\.eprint) ?: ?\S+")
_ARXIV_LINK = re.compile(r"(?i)arxiv\.org/|10\.48550/|/arxiv/")
_REMARK = re.compile(r"(?s)(?<=\d{4})(?:v\d+)?[,;]?\s.*")
_NUMERIC = re.compile(r"[\d.,' ]+(?:[eE][-+]?\d+)?")


class NoSuchColumn(UsageError):
    def __init__(self, problem: str, names: Sequence[str]) -> None:
        listed = first_few([shown(name) for name in names if name], 100)
        unnamed = f"It has no header; --column also takes a position, here from 1 to {max(len(names), 1)}."
        named = f"Its columns are: {listed}. Name one with --column."
        super().__init__(problem, named if listed else unnamed)


class IdColumn(NamedTuple):
    rank: Rank
    trust: Trust = Trust.SIDE
    position: int = 0


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, tidy(name).casefold()))


def rank_of(name: str) -> Rank:
    """`name` may be a path into a JSON record, such as `externalIds.ArXiv`."""
    return _rank_of(name[:100])


@lru_cache(maxsize=4096)
def _rank_of(name: str) -> Rank:
    whole, last = plain_name(_WRAPPER.sub("", name)), plain_name(name.rpartition(".")[2])
    ranks = (rank for rank, names in _NAMES.items() if names.fullmatch(whole) or names.fullmatch(last))
    if _NEVER.search(whole):
        return Rank.NEVER
    return next(ranks, Rank.OTHER)


def has_id_name(cells: Sequence[str], column: str | None = None) -> bool:
    """Whether a row could be a header: it has a usual name for a column of ids, or that of `--column`."""
    wanted = plain_name(column or "")
    return any(rank_of(cell) <= Rank.EXTRA or (wanted and plain_name(cell) == wanted) for cell in cells)


def _named_column(names: Sequence[str], wanted: str, label: str) -> IdColumn:
    """The column that `--column` means: by name in any spelling, else by its position, counting from 1."""
    for spelling in (str.strip, plain_name):
        for at, name in enumerate(names):
            if spelling(name) == spelling(wanted) != "":
                return IdColumn(Rank.CONTENT, Trust.DECLARED, at)
    if re.fullmatch(r"[1-9][0-9]{0,3}", wanted) and int(wanted) <= len(names):
        return IdColumn(Rank.CONTENT, Trust.DECLARED, int(wanted) - 1)
    raise NoSuchColumn(f"{label} has no column {shown(wanted)!r}.", names)


class _Sample:
    """The first cells of one column, and how many of them are ids."""

    def __init__(self, position: int, name: str, rows: list[list[str]]) -> None:
        self.position = position
        self.rank = rank_of(name)
        self.cells = [row[position] if position < len(row) else "" for row in rows]
        # In a column that is named for ids, `2401.00001 (withdrawn)` is one.
        shapes = Counter(shape_of(_REMARK.sub("", c) if self.rank < Rank.EXTRA else c) for c in self.cells)
        self.ids = shapes[Shape.ID]
        self.attempts = self.ids + shapes[Shape.BOTCHED]
        self.foreign = shapes[Shape.FOREIGN]
        self.texts = shapes[Shape.TEXT]
        self.is_mostly_ids = self.attempts > 0 and self.attempts + self.foreign >= self.texts
        self.is_numeric = all(
            _NUMERIC.fullmatch(cell) or shape_of(cell) is Shape.EMPTY for cell in self.cells
        )

    def column(self, rank: Rank) -> IdColumn:
        text = "".join(self.cells).lower()
        # Among linked titles or cells like `arXiv preprint arXiv:ID`, a word such as `word2vec` is no mistyped id.
        is_prose = "](" in text or (self.rank is Rank.VENUE and "arxiv" in text)
        if rank is Rank.ARXIV and self.texts and not self.attempts:  # it may hold yes and no
            return IdColumn(rank, Trust.SIDE, self.position)
        trust = Trust.MAIN if rank < Rank.EXTRA and self.is_mostly_ids and not is_prose else Trust.SIDE
        return IdColumn(rank, TRUSTS.get(rank, trust), self.position)


def choose_columns(names: list[str], rows: list[list[str]], label: str, wanted: str | None) -> list[IdColumn]:
    """The columns to read, best first. One with a telling name counts even if it is empty in the sample."""
    if wanted is not None:
        return [_named_column(names, wanted, label)]
    samples = [_Sample(at, name, rows) for at, name in enumerate(names) if rank_of(name) is not Rank.NEVER]
    found = _columns_of_ids(samples)
    for pair in combinations(found, 2):
        if False in _agreement(*pair):
            first, second = (shown(names[each.position]) or each.position + 1 for each in pair)
            problem = f"Columns {first!r} and {second!r} of {label} name different papers."
            raise UsageError(problem, "Choose one with --column.")
    columns = [each.column(Rank.CONTENT if each in found else each.rank) for each in samples]
    return sorted(columns, key=lambda column: column.rank)


def _columns_of_ids(samples: list[_Sample]) -> list[_Sample]:
    """The columns with no telling name that hold mostly ids, and more of them than those with one."""
    named = [each for each in samples if each.rank <= Rank.EXTRA and each.attempts]
    if any(each.rank <= Rank.ARXIV for each in named):
        return []
    likely = [each for each in samples if each.rank > Rank.EXTRA and each.rank is not Rank.NOTE]
    likely = [each for each in likely if each.is_mostly_ids and not _are_mere_numbers(each, samples)]
    to_beat = max((each.ids for each in named), default=0)
    found = [each for each in likely if each.ids > to_beat]
    return found if found or named else likely[:1]  # that one's ids are all mistyped


def _are_mere_numbers(sample: _Sample, samples: list[_Sample]) -> bool:
    """Where rows name papers elsewhere, numbers are ids only if nearly all are valid and they do not just clash."""
    others = [each for each in samples if not each.is_numeric and (each.ids or each.foreign)]
    if not sample.is_numeric or not others:
        return False
    are_valid = sample.ids >= 0.9 * (sample.attempts + sample.texts)
    return not are_valid or any(_agreement(sample, other) == {False} for other in others)


def _agreement(one: _Sample, other: _Sample) -> set[bool]:
    """Whether two columns name the same paper, in each row where both have an arXiv id or both a Pith Number."""
    pairs = [
        pair for pair in zip(one.cells, other.cells, strict=True) if set(map(shape_of, pair)) == {Shape.ID}
    ]
    papers = ([paper_of(read_cell(cell, "", Trust.SIDE)[0]) for cell in pair] for pair in pairs)
    return {first == second for first, second in papers if (":" in first) == (":" in second)}


def row_of(label: str, number: int, cells: Iterable[tuple[IdColumn, str]], whole: Iterable[str]) -> Row:
    """Take the first cell that names a paper. Else give the `whole` row, and the problem that says most."""
    where = f"{label}:{number}"
    problems: list[Entry] = []
    for column, cell in cells:
        entries = _read_under(column, cell, where) if cell else []
        if asks_for_papers(entries):
            return Row(number, where, cell, entries)
        problems += entries
    text = " | ".join(cell for cell in whole if cell.strip())
    skipped = [entry for entry in problems if isinstance(entry, OutOfScope)]
    telling = chain[Entry](
        (entry for entry in problems if isinstance(entry, Unreadable)),
        (entry for entry in skipped if entry.doi),
        (entry for entry in skipped if shape_of(entry.text) is Shape.FOREIGN),
    )
    return Row(number, where, text, [next(telling, OutOfScope(shown(text), where))])


def _read_under(column: IdColumn, cell: str, where: str) -> list[Entry]:
    if column.rank < Rank.EXTRA:
        return read_cell(cell, where, column.trust)
    if column.rank is Rank.EXTRA:
        own = read_mentions(" ".join(_EXTRA_LINE.findall(cell)), where)
        if asks_for_papers(own) or not _ARXIV_LINK.search(cell):
            return own
    may_be_id = column.rank in (Rank.OTHER, Rank.TITLE) and not _NUMERIC.fullmatch(cell)
    if may_be_id and shape_of(cell) is Shape.ID:
        return read_cell(cell, where, column.trust)
    if column.rank is Rank.VENUE or (column.rank < Rank.TITLE and _ARXIV_LINK.search(cell)):
        return read_mentions(_ABOUT_ANOTHER.sub("", cell), where)
    return []
