"""One cell of a table, field of a JSON record or line of a plain list."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from itertools import chain

from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Entry, Month, OutOfScope, Unreadable, Wanted
from mirror_spider.inputs.seeds import NotCovered, Seed, ShortNumber, parse_seed, tidy
from mirror_spider.inputs.spans import Range, parse_span
from mirror_spider.limits import LIMITS
from mirror_spider.pith.ids import BadIdentifier

Named = Seed | ShortNumber | Range | Month

_FLAGS = re.ASCII | re.IGNORECASE
_COMMENT = re.compile(r"\s(?:#|//)")
_BULLET = re.compile(r"(?:[-*\u2022]|\d{1,6}[.)]|\[\d{1,6}\])\s+")
# A Markdown link, or `[1904.01631]` as the title of arXiv's page begins.
_BRACKETED = re.compile(r"\[[^\]]*\]\((\S+)\)|\[([^\s\]]+)\]")
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_DECIMAL_COMMA = re.compile(r"\d{4},\d{4,5}", _FLAGS)
_BETWEEN_IDS = re.compile(r"[\s;|]+|(?<!\b\d{4}),|,(?!\d{4,5}(?![\d.]))")
_PLACEHOLDER = re.compile(r"\W*(?:n/?a|n\.a|nan|nil|none|null|unknown|pending|tb[ad]|total|no|0)?\W*", _FLAGS)
_BOTCHED = re.compile(
    r"(?:arxiv|pith): ?\S*\d\S*|pith:\S+|\S*(?:arxiv\.org/|arxiv\.\d|/pith/|/paper/)\S*"
    r"|\d?\d(?:0[1-9]|1[0-2])[.,]\d{1,2}|\d{3,4}[.,]\d{3,}\S*|[a-z.-]+/\d{5,}\S*|(?=.*\d)[a-z2-7]{24,28}"
    r"|\d[., ']\d{3}[.,]\d{4,5}|\d{3}(?:[.,]\d{3}){2}|\d[.,]\d+e\+0?3",
    _FLAGS,
)
_ID_INSIDE = re.compile(r"\d{3}\.\d{3}|[a-z]/\d{7}|pith:\w|\b[a-z2-7]{26}\b", _FLAGS)


class Trust(Enum):
    """How sure we are that a cell is meant to hold an id."""

    SIDE = auto()  # a column such as `url` or `id`, which may hold anything
    MAIN = auto()  # the id column, or a plain list: what cannot be read there is a failure
    DECLARED = auto()  # said to hold Pith Numbers, so even a word such as `abstract` is a short one


class Shape(Enum):
    EMPTY = auto()
    TEXT = auto()
    FOREIGN = auto()  # an id that Pith does not cover
    BOTCHED = auto()
    ID = auto()


def shape_of(cell: str, trust: Trust = Trust.SIDE) -> Shape:
    """What the cell is as a whole: the evidence from which separators, headers and columns are told."""
    text = _bare(cell)
    if len(text) > LIMITS.url_length:
        return Shape.TEXT
    if _PLACEHOLDER.fullmatch(text):
        return Shape.EMPTY
    if text.count(" ") > 4:
        return Shape.TEXT
    try:
        parse_cell(text, trust)
    except NotCovered:
        return Shape.FOREIGN
    except BadIdentifier:
        return Shape.BOTCHED if _BOTCHED.fullmatch(text) else Shape.TEXT
    return Shape.ID


def parse_cell(cell: str, trust: Trust) -> Named:
    """The one thing that the whole cell names, or raise `BadIdentifier`."""
    text = _bare(cell)
    if span := parse_span(text):
        return span
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    seed = parse_seed(text)
    if isinstance(seed, ShortNumber) and text.isalnum() and not _is_short_number(text, trust):
        raise BadIdentifier(f"{text!r} is not an id. If it is a short Pith Number, write pith:{seed.prefix}.")
    return seed


def read_cell(cell: str, where: str, trust: Trust) -> Iterable[Entry] | OutOfScope | Unreadable:
    """The entries that a cell asks for, or why it asks for none."""
    try:
        return expand(parse_cell(cell, trust), where)
    except BadIdentifier as error:
        problem = error
    text = _bare(cell)
    if trust is not Trust.SIDE and (entries := _leading_ids(text, where)) is not None:
        return entries
    if isinstance(problem, NotCovered) or not _is_meant_as_id(text, trust):
        return OutOfScope(shown(text), where)
    return Unreadable(shown(text), where, str(problem))


def entries_in(cell: str, where: str, trust: Trust) -> Iterable[Entry]:
    found = read_cell(cell, where, trust)
    return (found,) if isinstance(found, OutOfScope | Unreadable) else found


def expand(named: Named, where: str) -> Iterable[Entry]:
    if isinstance(named, Range):
        return (Wanted(seed, where) for seed in named.seeds())
    return (named,) if isinstance(named, Month) else (Wanted(named, where),)


def _bare(cell: str) -> str:
    """Without a comment, a bullet, quotes, or the `'…` and `="…"` that keep a spreadsheet's hands off."""
    text = tidy(cell)
    if " " in text or "\t" in text:
        text = _COMMENT.split(text, maxsplit=1)[0].rstrip()
        if bullet := _BULLET.match(text):
            text = text[bullet.end() :]
    if text.startswith("[") and (bracketed := _BRACKETED.fullmatch(text)):
        text = bracketed[1] or bracketed[2]
    return text.lstrip(_QUOTES + "=< ").rstrip(_QUOTES + ">.,; ")


def _is_short_number(word: str, trust: Trust) -> bool:
    # Any word of eight letters is a well-formed short number, and so is most of Zotero's `Key` column.
    if trust is Trust.MAIN:
        return word.isupper() or not (word.isalpha() or word.isdigit())
    return trust is Trust.DECLARED


def _leading_ids(text: str, where: str) -> Iterable[Entry] | None:
    """Several ids in a row, or one with a remark after it. Ids further into a sentence are not mined."""
    words = [word for word in _BETWEEN_IDS.split(text) if word]
    if len(words) < 2 or (first := shape_of(words[0])) not in (Shape.ID, Shape.BOTCHED, Shape.FOREIGN):
        return None
    if first is Shape.ID and words[1] in ("-", "to", "..") and any(map(_is_attempt, words[2:3])):
        message = f"{shown(text)!r} is not a range. Write it as in arxiv:2412.00001..2412.00500."
        return (Unreadable(shown(text), where, message),)
    # In a run of ids, one bad word must not hide those after it.
    if 2 * sum(map(_is_attempt, words)) <= len(words):
        words = words[:1]
    if len(words) == 1 and first is Shape.FOREIGN:
        return None
    return chain.from_iterable(entries_in(word, where, Trust.SIDE) for word in words)


def _is_attempt(word: str) -> bool:
    return shape_of(word) in (Shape.ID, Shape.BOTCHED, Shape.FOREIGN)


def _is_meant_as_id(text: str, trust: Trust) -> bool:
    if trust is Trust.SIDE:
        return shape_of(text) is Shape.BOTCHED
    if len(text) <= LIMITS.url_length and _PLACEHOLDER.fullmatch(text):
        return False
    return " " not in text or shape_of(text) is Shape.BOTCHED or _ID_INSIDE.search(text) is not None
