"""Pith Numbers and arXiv ids. Whatever these functions return is safe inside a path."""

import base64
import re
from dataclasses import dataclass

_FLAGS = re.ASCII | re.IGNORECASE
_NUMBER = re.compile(r"(?:pith:(?:\d{4}:)?)?([A-Z2-7]{26})", _FLAGS)
_VERSION = r"(?:v([1-9]\d{0,3}))?"
_NEW_ARXIV = re.compile(r"(\d\d(?:0[1-9]|1[0-2]))\.(\d{4,5})" + _VERSION, _FLAGS)
_ARCHIVE = r"([a-z]{2,8}|[a-z]{1,8}-[a-z]{2,8})"
_OLD_ARXIV = re.compile(_ARCHIVE + r"(?:\.[a-z-]{2,20})?/(\d\d(?:0[1-9]|1[0-2])\d{3})" + _VERSION, _FLAGS)

#: Every archive that arXiv has had, as a pattern. Ids in free text are told by it.
ARCHIVES = (
    "acc-phys|adap-org|alg-geom|ao-sci|astro-ph|atom-ph|bayes-an|chao-dyn|chem-ph|cmp-lg|comp-gas|cond-mat|cs|"
    "dg-ga|econ|eess|funct-an|gr-qc|hep-ex|hep-lat|hep-ph|hep-th|math-ph|math|mtrl-th|nlin|nucl-ex|nucl-th|"
    "patt-sol|physics|plasm-ph|q-alg|q-bio|q-fin|quant-ph|solv-int|stat|supr-con"
)


class BadIdentifier(ValueError):
    """The text is not an identifier of the kind that was asked for."""


@dataclass(frozen=True)
class ArxivId:
    """A paper on arXiv (`1904.01631`, `hep-th/9802116`), or one version of it."""

    paper: str
    version: int | None = None

    def __str__(self) -> str:
        return self.paper if self.version is None else f"{self.paper}v{self.version}"

    def covers(self, other: "ArxivId | None") -> bool:
        """Whether `other` is this paper and, if this id names a version, that version."""
        return other is not None and other.paper == self.paper and self.version in (None, other.version)


def parse_number(text: str) -> str:
    """The 26-character ID of a Pith Number, given in full or bare, in any letter case."""
    match = _NUMBER.fullmatch(text)
    if not match:
        raise BadIdentifier(f"{text[:80]!r} is not a Pith Number")
    return match[1].upper()


def number_from_digest(digest: bytes) -> str:
    """The ID that belongs to the SHA-256 of a canonical record."""
    # The 26th character takes bits from the 17th byte, so the digest cannot be cut to 128 bits first.
    return base64.b32encode(digest[:20]).decode()[:26]


def serial_width(month: str) -> int:
    """How many digits follow the dot in month YYMM: arXiv went from four to five in January 2015."""
    return 5 if month >= "1501" else 4


def parse_arxiv(text: str) -> ArxivId:
    """An arXiv id, bare or after `arxiv:`, in its canonical spelling."""
    bare = text[6:] if text[:6].lower() == "arxiv:" else text
    if match := _NEW_ARXIV.fullmatch(bare):
        month, serial, version = match.groups()
        if month >= "0704" and len(serial) == serial_width(month):
            return ArxivId(f"{month}.{serial}", int(version) if version else None)
    elif match := _OLD_ARXIV.fullmatch(bare):
        archive, serial, version = match.groups()
        return ArxivId(f"{archive.lower()}/{serial}", int(version) if version else None)
    raise BadIdentifier(f"{text[:80]!r} is not an arXiv id")
