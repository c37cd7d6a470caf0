"""Pith's protocol as pure functions of bytes, keys and a time.

This is mirror-spider's public Python interface: what `__all__` lists keeps working in later releases.

    document = verify(raw, Keyring.builtin(), now=datetime.now(UTC))  # or raises Rejected
"""

from mirror_spider.pith.documents import Document, Freshness, Kind, Level, compare
from mirror_spider.pith.ids import ArxivId, BadIdentifier, parse_arxiv, parse_number
from mirror_spider.pith.keys import BadKey, Key, Keyring
from mirror_spider.pith.merge import merge_state
from mirror_spider.pith.reasons import Reason, Rejected
from mirror_spider.pith.record import pith_number_of
from mirror_spider.pith.strict_json import canonical_json, parse_json
from mirror_spider.pith.verification import verify

__all__ = [
    "ArxivId",
    "BadIdentifier",
    "BadKey",
    "Document",
    "Freshness",
    "Key",
    "Keyring",
    "Kind",
    "Level",
    "Reason",
    "Rejected",
    "canonical_json",
    "compare",
    "merge_state",
    "parse_arxiv",
    "parse_json",
    "parse_number",
    "pith_number_of",
    "verify",
]
