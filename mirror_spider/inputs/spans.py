"""Names for many papers at once: a range of arXiv ids, or a whole month."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mirror_spider.inputs.display import shown
from mirror_spider.inputs.entries import Month
from mirror_spider.inputs.seeds import Seed
from mirror_spider.pith.ids import BadIdentifier, parse_arxiv

_FLAGS = re.ASCII | re.IGNORECASE
_MONTH = re.compile(r"arxiv: ?(\d{4})", _FLAGS)
_END = r"(?:arxiv: ?)?((?:[a-z][a-z.-]{1,30}/|\d{3,4}\.)?\d{1,7}(?:v\d+)?)"
_RANGE = re.compile(rf"{_END} ?\.\.\.? ?{_END}", _FLAGS)


@dataclass(frozen=True, slots=True)
class Range:
    """Serial numbers `first` to `last`, both included, after a `stem` such as `2412.` or `hep-th/9802`."""

    stem: str
    first: str
    last: str

    def __str__(self) -> str:
        return f"arxiv:{self.stem}{self.first}..{self.stem}{self.last}"

    def seeds(self) -> Iterator[Seed]:
        for serial in range(int(self.first), int(self.last) + 1):
            yield Seed(f"arxiv:{self.stem}{serial:0{len(self.first)}}")


def parse_span(text: str) -> Range | Month | None:
    """None when the text has neither form. Raises `BadIdentifier` when it has the form but makes no sense."""
    if match := _MONTH.fullmatch(text):
        if match[1] < "0704" or not "01" <= match[1][2:] <= "12":
            raise BadIdentifier(f"{text!r} is not a month. Write arxiv:YYMM, from arxiv:0704 on.")
        return Month(match[1])
    if match := _RANGE.fullmatch(text):
        (stem, first), (last_stem, last) = _split(match[1], text), _split(match[2], text)
        if stem != last_stem:
            raise BadIdentifier(
                f"The range {text!r} leaves its month. Give a range for each month, or months as arxiv:YYMM."
            )
        if first > last:
            raise BadIdentifier(f"The range {text!r} runs backwards. Put the lower id first.")
        return Range(stem, first, last)
    return None


def _split(end: str, whole: str) -> tuple[str, str]:
    try:
        arxiv = parse_arxiv(end)
    except BadIdentifier:
        arxiv = None
    if arxiv is None or arxiv.version is not None:
        raise BadIdentifier(
            f"Each end of the range {shown(whole)!r} must be a whole arXiv id with no version, "
            "as in arxiv:2412.00001..2412.00500."
        )
    cut = -3 if "/" in arxiv.paper else 5
    return arxiv.paper[:cut], arxiv.paper[cut:]
