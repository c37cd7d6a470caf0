"""The resolver, which turns an arXiv id into a Pith Number. Its replies are unsigned, and only ever a proposal."""

import re
from contextlib import suppress

from mirror_spider.pith import ArxivId, Rejected, parse_json
from mirror_spider.pith.fields import dig, number_or_none

RESOLVER_PATH = "/api/pith-number/resolve"
RESOLVER_REDIRECT = re.compile(
    r"/pith/(?:pith(?::|%3A)\d{4}(?::|%3A))?([A-Z2-7]{26})(?![A-Z0-9])", re.I | re.A
)


def resolver_url(source: str, arxiv: ArxivId) -> str:
    return f"{source}{RESOLVER_PATH}?arxiv={arxiv}&json=true"


def read_reply(body: bytes, location: str) -> str | None:
    """The ID in a JSON object's `pith_number` or in a redirect. None for a reply of any other form."""
    if match := RESOLVER_REDIRECT.search(location):
        return match[1].upper()
    with suppress(Rejected):
        return number_or_none(dig(parse_json(body), "pith_number"))
    return None
