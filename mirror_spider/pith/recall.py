"""A `Document` from bytes that `verify` has accepted before. The caller must have proof that they are the same."""

from datetime import UTC, datetime

from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.record import arxiv_of
from mirror_spider.pith.strict_json import parse_again, parse_json, to_utf8

#: The kinds whose verdict depends on no key but the one in `Document.key_id`.
RECALLED_KINDS = (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)


def recall(
    raw: bytes, kind: Kind, name: str, stamp: float, key_id: str | None, *, only_to_read: bool = False
) -> Document:
    """The name, stamp and key are what `verify` found. No check is run, so the document lists no checks and no notes.

    `only_to_read` is quicker, but such a document must not be given to `compare` or `state_of`.
    """
    raw = to_utf8(raw)
    tree = parse_again(raw) if only_to_read else parse_json(raw)
    arxiv = ArxivId(name) if kind.is_named_by_paper else arxiv_of(tree["canonical_record"])
    return Document(kind, name, raw, datetime.fromtimestamp(stamp, UTC), arxiv, key_id, (), (), tree)
