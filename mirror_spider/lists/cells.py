"""The ids in one piece of text: a table's cell, a record's field or a line.

`parse_cell` reads text that is one id as a whole, `read_mentions` finds links and `arXiv:` ids in free text,
and `read_cell` tries both. How readily text counts as a short number or a failure depends on its `Trust`.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto

from mirror_spider.limits import LIMITS
from mirror_spider.lists.entries import Category, Entry, Month, NamedPaper, OutOfScope, Range, Unreadable
from mirror_spider.pith.ids import ARCHIVES, BadIdentifier, parse_arxiv, serial_width
from mirror_spider.seeds import NotCovered, Seed, ShortNumber, parse_seed, shown, tidy

_FLAGS = re.ASCII | re.IGNORECASE
BULLET = re.compile(r"\s*+(?:[-*+\u2022\u25e6\u2013]|\d{1,6}[.)]|\[\d{1,6}\])\s+")
COMMENT = re.compile(r"\s(?:#|//)")
# A Markdown link, or `[1904.01631]` as the title of arXiv's page begins.
_BRACKETED = re.compile(r"\[[^\]]*\]\(([^\s\]]+)\)|\[([^\s\]]+)\]")
_QUOTES = "\"'`*_~\u2018\u2019\u201c\u201d"
_DECIMAL = re.compile(r"\d{4}[.,]\d{4,5}", _FLAGS)
# Most cells of a long list are ids since 2008 that need no tidying, which spares them the general parser.
_CANONICAL = re.compile(
    r"(?=..(?:0[1-9]|1[0-2]))(?:(?:0[89]|1[0-4])..\.\d{4}|(?:1[5-9]|2\d)..\.\d{5})", _FLAGS
)
_MONTH = re.compile(r"arxiv: ?(\d{4})", _FLAGS)
# `ArxivSet.named` checks the name. With a space it must be a known one, since YAML has `arxiv: null`.
_CATEGORY = re.compile(rf"arxiv:(?: (?=all$|(?:{ARCHIVES})\b))?(\+?[a-z][a-z-]+(?:\.[a-z][a-z-]+)?)", _FLAGS)
_END = r"(?:arxiv: ?)?((?:[a-z][a-z.-]{1,30}/|\d{3,4}\.)?\d{1,7}(?:v\d+)?)"
# Two ids with a dash between them were probably meant as a range too.
_RANGE = re.compile(rf"(?![\d.]{{1,7}}[ -]){_END} ?(?:\.\.\.?|(?:-|to)(?=.+[./]\d{{4}})) ?{_END}", _FLAGS)
_BETWEEN_IDS = re.compile(r"[\s;|]+|(?<!\b\d{4}),|,(?!\d{4,5}(?![\d.]))")
_PLACEHOLDER = re.compile(
    r"\W*+(?:n/?a|n\.a|nan|nil|none|null|unknown|pending|tb[ad]|total|no|0)?\W*", _FLAGS
)
_BOTCHED = re.compile(
    r"(?:arxiv|pith): ?\S*\d\S*|pith:\S+|\S*(?:arxiv\.org/|arxiv\.\d|/pith/|/paper/)\S*"
    r"|\d?\d(?:0[1-9]|1[0-2])[.,]\d{1,2}|\d{3,4}[.,]\d{3,}\S*|[a-z.-]+/\d{5,}\S*|(?=.*\d)[a-z2-7]{24,28}"
    rf"|\d[., ']\d{{3}}[.,]\d{{4,5}}|\d{{3}}(?:[.,]\d{{3}}){{2}}|\d[.,]\d+e\+0?3"
    rf"|arxiv: ?(?:all|(?:{ARCHIVES})[a-z.-]*)",
    _FLAGS,
)
_YEAR_AND_MONTH = re.compile(r"(?:19|20)\d\d\.\d\d?", _FLAGS)
# A link that was meant to name a paper has its digits. A template has `XXXX.XXXXX` or `1234.56789`.
_MEANT_AS_ID = re.compile(r"(?!.*(?:xxx|1234\.\d|0000\.0)).*(?:\d{3}\.\d|\d{5}|pith)", _FLAGS)
_JOINED_LINKS = re.compile(r"[,;|(>\u3001\uff0c\uff1b]<?https?://")
_ID_INSIDE = re.compile(r"\d{3}\.\d{3}|[a-z]/\d{7}|pith:\w|\b[a-z2-7]{26}\b", _FLAGS)
_SUBJECT = rf"(?:{ARCHIVES})(?:\.[a-z-]{{2,20}})?"
_MENTION = re.compile(
    r"(?<![a-z\d])(?:(?:https?://|www\.|(?:arxiv|doi)\.org/|huggingface\.co/)[\w./:?&=%#+~@-]*[\w/]"
    r"|10\.\d{4,9}/(?:[\w./:+-]|\(\d+\)(?=\w)){0,300}\w"
    rf"|pith:(?:\d{{4}}:)?[a-z2-7]{{8,26}}\b|{_SUBJECT}/\d{{7}}(?:v\d+)?\b"
    rf"|(?:arxiv|abs/|e-?print)(?:[\W_]{{0,4}}(?:e-?prints?|preprint|id|allowbreak|nbsp|{_SUBJECT})){{0,2}}"
    r"[\W_]{0,6}(\d{4}\.\d{3,}(?:v\d+)?))",
    _FLAGS,
)


class Number(str):
    """A spreadsheet's number cell, which has lost any zeros at its ends."""


class Trust(Enum):
    """How sure we are that a cell is meant to hold an id."""

    SIDE = auto()  # a column such as `url` or `id`, which may hold anything
    MAIN = auto()  # the id column: what cannot be read there is a failure
    LINE = auto()  # the same for a line of a plain list, which alone may name a whole category
    DECLARED = auto()  # said to hold Pith Numbers, so even a word such as `abstract` is a short one


class Shape(Enum):
    EMPTY = auto()
    TEXT = auto()
    FOREIGN = auto()  # an id that Pith does not cover
    BOTCHED = auto()
    ID = auto()


ATTEMPTS = (Shape.ID, Shape.BOTCHED)
IDENTIFIERS = (*ATTEMPTS, Shape.FOREIGN)


def shape_of(cell: str, trust: Trust = Trust.SIDE) -> Shape:
    """What the cell is as a whole: the evidence from which separators, headers and columns are told."""
    text = bare(cell)
    if len(text) > LIMITS.url_length or text.count(" ") > 4:
        return Shape.TEXT
    if _PLACEHOLDER.fullmatch(text):
        return Shape.EMPTY
    try:
        parse_cell(text, "", trust)
    except NotCovered:
        return Shape.FOREIGN
    except BadIdentifier:
        return Shape.BOTCHED if _BOTCHED.fullmatch(text) else Shape.TEXT
    return Shape.ID


def parse_cell(cell: str, where: str, trust: Trust) -> list[Entry]:
    """The paper, range, month or category that the whole cell names, or raise `BadIdentifier`."""
    if _CANONICAL.fullmatch(cell):
        return [NamedPaper(Seed(f"arxiv:{cell}"), where)]
    text = bare(cell)
    if _DECIMAL.fullmatch(text):
        text = text.replace(",", ".")
    elif match := _MONTH.fullmatch(text):
        if match[1] < "0704" or not "01" <= match[1][2:] <= "12":
            raise BadIdentifier(f"{text!r} is not a month. Write arxiv:YYMM, from arxiv:0704 on.")
        return [Month(match[1])]
    elif trust is Trust.LINE and (match := _CATEGORY.fullmatch(text)):
        return [Category(match[1])]
    elif match := _RANGE.fullmatch(text):
        return [_range(match, where)]
    seed = parse_seed(text)
    # Any word of eight letters is a well-formed short number, and so is most of Zotero's `Key` column.
    if isinstance(seed, ShortNumber) and text.isalnum() and trust is not Trust.DECLARED:
        is_word = not text.isupper() and (text.isalpha() or text.isdigit())
        if is_word or trust is Trust.SIDE:
            raise BadIdentifier(
                f"{text!r} is not an id. If it is a short Pith Number, write pith:{seed.prefix}."
            )
    return [NamedPaper(seed, where)]


def read_cell(cell: str, where: str, trust: Trust) -> list[Entry]:
    """The entries that a cell asks for, or the one reason why it asks for none."""
    # Addresses that are joined with no space would pass for the first of them.
    if _JOINED_LINKS.search(cell) and mentions_paper(bare(cell)):
        return read_mentions(bare(cell), where)
    try:
        return parse_cell(cell, where, trust)
    except BadIdentifier as error:
        problem = error
    text = bare(cell)
    span = _RANGE.match(text)  # its first end must not pass for the whole range
    if span and (span[0] == text or (" " in span[0] and shape_of(span[2]) in ATTEMPTS)):
        return [Unreadable(shown(text), where, str(problem))]
    if trust is not Trust.SIDE and (entries := _leading_ids(text, where)):
        return entries
    if isinstance(problem, NotCovered):
        return [OutOfScope(shown(text), where, problem.doi)]
    if entries := read_mentions(text, where):
        return entries
    shape = shape_of(text)
    if shape is Shape.BOTCHED or (shape is Shape.TEXT and _is_meant_as_id(text, trust)):
        return [Unreadable(shown(text), where, str(problem))]
    return [OutOfScope(shown(text), where)]


def _is_meant_as_id(text: str, trust: Trust) -> bool:
    """Among ids, a single word is a failure. A phrase, or a name such as `Nature`, says that there is none."""
    if trust is Trust.SIDE:
        return False
    if " " in text:
        return _ID_INSIDE.search(text) is not None
    is_name = text.isalpha() and not text.islower()
    return trust is Trust.DECLARED or not is_name


def read_mentions(text: str, where: str) -> list[Entry]:
    """Each paper that free text links to or calls an arXiv paper, once. Else its first DOI, or nothing."""
    found: dict[str, Entry] = {}
    foreign: list[Entry] = []
    for match in _MENTION.finditer(tidy(text)):
        try:
            entry = NamedPaper(parse_seed(match[1] or match[0]), where)
            found.setdefault(paper_of(entry), entry)
        except NotCovered as error:
            foreign += [OutOfScope(shown(match[0]), where, error.doi)] if error.doi else []
        except BadIdentifier as error:
            if _BOTCHED.fullmatch(match[1] or match[0]) and _MEANT_AS_ID.match(match[0]):
                found[match[0]] = Unreadable(shown(match[0]), where, str(error))
    return list(found.values()) or foreign[:1]


def first_doi(texts: Iterable[str]) -> str | None:
    """The first publisher's DOI in them, in lower case."""
    for text in texts:
        if "10." in text:
            # The whole text comes first, because a search ends a DOI at its first odd character.
            for candidate in (text, *(match[0] for match in _MENTION.finditer(text))):
                if doi := getattr(read_cell(candidate, "", Trust.SIDE)[0], "doi", ""):
                    return doi
    return None


def mentions_paper(text: str) -> bool:
    return any(isinstance(entry, NamedPaper) for entry in read_mentions(text, ""))


def paper_of(entry: Entry) -> str:
    """What is the same for every version of a paper."""
    if isinstance(entry, NamedPaper) and isinstance(entry.seed, Seed):
        return re.sub(r"v\d+$", "", entry.seed.target)
    return repr(entry)


def first_word(text: str) -> str:
    return _BETWEEN_IDS.split(text.strip(), maxsplit=1)[0]


def bare(cell: str) -> str:
    """Without a comment, a bullet, quotes, or the `'…` and `="…"` that keep a spreadsheet's hands off."""
    if isinstance(cell, Number):
        month, _, serial = cell.partition(".")
        restored = f"{month:0>4}.{serial:0<{serial_width(month.zfill(4))}}"
        return restored if shape_of(restored) is Shape.ID else str(cell)
    text = tidy(cell)
    if " " in text or "\t" in text:
        text = COMMENT.split(text, maxsplit=1)[0].rstrip()
        if bullet := BULLET.match(text):
            text = text[bullet.end() :]
    if text.startswith("[") and (bracketed := _BRACKETED.fullmatch(text)):
        text = bracketed[1] or bracketed[2]
    return text.lstrip(_QUOTES + "=< ").rstrip(_QUOTES + ">.,;: ")


def _range(match: re.Match[str], where: str) -> Range:
    name = f"range {shown(match[0])!r}"
    if ".." not in match[0] or any(
        "v" in end[-5:] or shape_of(end) is not Shape.ID for end in match.groups()
    ):
        raise BadIdentifier(
            f"The {name} needs two dots between whole arXiv ids with no version, as in arxiv:2412.00001..2412.00500."
        )
    first, last = (parse_arxiv(end).paper for end in match.groups())
    cut = len(first) - 3 if "/" in first else 5
    if first[:cut] != last[:cut]:
        raise BadIdentifier(
            f"The {name} leaves its month. Give a range for each month, or months as arxiv:YYMM."
        )
    if first > last:
        raise BadIdentifier(f"The {name} runs backwards. Put the lower id first.")
    serials = range(int(first[cut:]), int(last[cut:]) + 1)
    return Range(Seed(f"arxiv:{first}"), where, f"arxiv:{first[:cut]}{{:0{len(first) - cut}}}", serials)


def _leading_ids(text: str, where: str) -> list[Entry]:
    """Several ids in a row, or one with a remark after it."""
    words = [word for word in _BETWEEN_IDS.split(text) if word]
    if len(words) < 2 or _YEAR_AND_MONTH.fullmatch(words[0]) or shape_of(words[0]) not in IDENTIFIERS:
        return []
    # In a run of ids, one bad word must not hide those after it.
    ids = [word for word in words if shape_of(word) in IDENTIFIERS and not _YEAR_AND_MONTH.fullmatch(word)]
    if 2 * len(ids) > len(words):
        return [entry for word in ids for entry in read_cell(word, where, Trust.SIDE)]
    return [] if shape_of(words[0]) is Shape.FOREIGN else read_cell(words[0], where, Trust.SIDE)
