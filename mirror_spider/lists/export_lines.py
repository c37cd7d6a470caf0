"""Lines of a list that `backfill` reads back, and that are harmless in a terminal or a spreadsheet."""

import re

from mirror_spider.lists.cells import IDENTIFIERS, Trust, read_cell, shape_of
from mirror_spider.lists.entries import NamedPaper
from mirror_spider.seeds import Seed, shown

#: Begins the comment for an unreadable row that its list could afford. A list of only those is not an error.
TOLERATED = "# tolerated: "
_ONE_CELL = re.compile(r"[A-Za-z0-9][\w.:/()%?&=+~-]*", re.ASCII)
# A separator would start a new cell, which could be a formula or another id. `](` would make it Markdown.
_HARMLESS = str.maketrans({",": " ", ";": " ", "|": "/", '"': "'", "]": ")", "[": "(", "<": "("})
# Some spreadsheets split at spaces too.
_FORMULA_START = re.compile(r"(?<!\S)(?=[=+@-]\S)")


def export_line(text: str, comment: str) -> str:
    """`TARGET  # comment`, with no line ending. Text that is nothing like an id joins the comment."""
    target, shape = shown(text), shape_of(text, Trust.MAIN)
    entry = read_cell(text, "", Trust.MAIN)[0]
    if shape in IDENTIFIERS and isinstance(entry, NamedPaper) and ".." not in text:
        target = entry.seed.target if isinstance(entry.seed, Seed) else f"pith:{entry.seed.prefix}"
    elif shape not in IDENTIFIERS or not _ONE_CELL.fullmatch(target):
        return "  ".join(f"# {part}" for part in map(_harmless, (text, comment)) if part) or "#"
    return f"{target}  # {_harmless(comment)}".removesuffix("  # ")


def _harmless(text: str) -> str:
    return _FORMULA_START.sub("'", " ".join(shown(text, 1000).translate(_HARMLESS).split()))
