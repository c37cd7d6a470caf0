"""Lines of a list that `backfill` reads back, and that are harmless in a terminal or a spreadsheet."""

import re

from mirror_spider.inputs.cells import Named, Shape, Trust, parse_cell, shape_of
from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Month
from mirror_spider.inputs.seeds import Seed, ShortNumber
from mirror_spider.pith.ids import BadIdentifier

_ONE_CELL = re.compile(r"[A-Za-z0-9][\w.:/()%?&=+~-]*", re.ASCII)
# A separator would start a new cell, which could be a formula or another id.
_SEPARATORS = str.maketrans({",": " ", ";": " ", "|": "/", '"': "'"})
# Some spreadsheets split at spaces too.
_FORMULA_START = re.compile(r"(?<!\S)(?=[=+@-]\S)")


def export_line(text: str, comment: str) -> str:
    """`TARGET  # comment`, with no line ending. Text that is nothing like an id joins the comment."""
    try:
        target = _spelling(parse_cell(text, Trust.MAIN))
    except BadIdentifier:
        target = shown(text)
        if not _ONE_CELL.fullmatch(target) or shape_of(target) not in (Shape.FOREIGN, Shape.BOTCHED):
            return "  ".join(f"# {part}" for part in map(_harmless, (text, comment)) if part) or "#"
    return f"{target}  # {_harmless(comment)}".removesuffix("  # ")


def _spelling(named: Named) -> str:
    if isinstance(named, Seed):
        return named.target
    if isinstance(named, ShortNumber):
        return f"pith:{named.prefix}"
    return f"arxiv:{named.month}" if isinstance(named, Month) else str(named)


def _harmless(text: str) -> str:
    return _FORMULA_START.sub("'", " ".join(shown(text, 1000).translate(_SEPARATORS).split()))
