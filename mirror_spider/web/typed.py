"""What a visitor typed or pasted. `scripts/ids.js` reads it in the same way, and is given `MISTAKES` by its page."""

import re
from urllib.parse import unquote_plus

from mirror_spider.seeds import Seed, ShortNumber, parse_seed, tidy

_OWN_ADDRESS = re.compile(
    r"\S*/(?:record\.html\?id|search/?\?q)=([^&#]*)|\S*/pith/((?:[a-z.-]+/)?[0-9.]{7,}(?:v[0-9]+)?)/?$"
)
_OPENING = "\"'`\u201c\u2018\u201e\u00ab<([ "
_CLOSING = "\"'`\u201d\u2019\u201c\u00bb>).,;:!? "

#: Text that was meant as an identifier and is none: a pattern for its start, and what is wrong with it.
#: Each pattern must mean the same in Python and in JavaScript.
MISTAKES = (
    (
        r"[A-Za-z]+://|www\.|(?:(?:doi|DOI):? ?)?10\.[0-9]{4,9}/",
        "It is not the address or the DOI of a paper on arXiv or Pith. Pith covers only arXiv.",
    ),
    (
        r"(?:ar[xX]iv:? ?)?[A-Za-z.-]+/[0-9]{3,}(?:v[0-9]*)?$",
        "An older arXiv id has an archive, a slash and 7 digits, as in hep-th/9802116.",
    ),
    (
        r"ar[xX]iv:|[0-9]{3,4}[.,][0-9]+(?:v[0-9]*)?$",
        "An arXiv id has 4 digits for the year and month, a dot, and then 5 digits (4 before 2015),"
        " as in 1904.01631.",
    ),
    (
        r"(?:pith|Pith|PITH):|[A-Za-z0-9]{24,32}$|[A-Z2-7]{7,}$|(?=.*[2-7])[a-z2-7]{11,}$",
        "A Pith Number ends in 26 characters from A to Z and 2 to 7. Its short forms have the first 8, 12 or 16.",
    ),
)


def read_typed(text: str) -> Seed | ShortNumber:
    """Raises `BadIdentifier`."""
    return parse_seed(_bare(text))


def mistake_in(text: str) -> str | None:
    """Why text that `read_typed` refuses is no identifier. None if it does not look like one at all."""
    bare = _bare(text)
    return next((reason for pattern, reason in MISTAKES if re.match(pattern, bare)), None)


def is_like_a_word(text: str) -> bool:
    """Many words, such as "learning" and "word2vec", have the form of a short number."""
    bare = _bare(text)
    return bare.isalnum() and not bare.isupper()


def _bare(text: str) -> str:
    """Without the address of one of our pages, and without the punctuation of a sentence around it."""
    text = _without_punctuation(tidy(text))
    address = _OWN_ADDRESS.match(text)
    return _without_punctuation(unquote_plus(address[1] or address[2] or "")) if address else text


def _without_punctuation(text: str) -> str:
    # In `1904.01631 [cs.DC]`, the bracket is a part of the identifier.
    closing = _CLOSING if "[" in text.lstrip(_OPENING) else _CLOSING + "]"
    return text.lstrip(_OPENING).rstrip(closing)
