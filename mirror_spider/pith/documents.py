"""A verified document, and the order between two copies of one."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any

from mirror_spider.pith.fields import Json, dig, list_at, parse_time, text_at
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.strict_json import canonical_parsed, parse_json, without


class Kind(StrEnum):
    BUNDLE = "bundle"
    RECORD = "record"
    CITATION_RECORD = "citation_record"

    @property
    def is_named_by_paper(self) -> bool:
        """Whether all versions of an arXiv paper share one. The other kinds are named by a Pith Number."""
        return self is Kind.CITATION_RECORD

    @property
    def has_signed_date(self) -> bool:
        return self is Kind.BUNDLE


class Level(StrEnum):
    SIGNED = "signed"
    PARTLY_SIGNED = "partly signed"
    CHECKSUMMED = "checksummed"


class Freshness(StrEnum):
    SAME = "same"
    NEWER = "newer"
    STALE = "stale"
    CONFLICT = "conflict"


LEVELS = {
    Kind.BUNDLE: Level.SIGNED,
    Kind.RECORD: Level.PARTLY_SIGNED,
    Kind.CITATION_RECORD: Level.CHECKSUMMED,
}
STAMP_FIELDS = {Kind.BUNDLE: "built_at", Kind.RECORD: "updated_at", Kind.CITATION_RECORD: "as_of"}


@dataclass(frozen=True, slots=True)
class Document:
    """What `verify` returns. Nothing else makes one."""

    kind: Kind
    #: The Pith Number's ID or, for a citation record, the arXiv paper.
    name: str
    #: The bytes as received, in plain UTF-8.
    raw: bytes = field(repr=False)
    #: `built_at`, `updated_at` or `as_of`.
    stamp: datetime
    arxiv: ArxivId | None
    #: The trusted key that vouches for it; None for a citation record.
    key_id: str | None
    checks: tuple[str, ...]
    notes: tuple[str, ...]
    _tree: Json = field(repr=False, compare=False)

    @property
    def level(self) -> Level:
        return LEVELS[self.kind]

    def json(self) -> Any:
        """The document's values, in a fresh copy."""
        return parse_json(self.raw)

    @property
    def title(self) -> str:
        return text_at(description_of(self), "title")

    @property
    def categories(self) -> tuple[str, ...]:
        """The primary arXiv category and then the cross-lists, from the signed canonical record."""
        metadata = dig(self._tree, "canonical_record", "metadata")
        listed = [dig(metadata, "primary_cat"), *list_at(metadata, "cross_cats_sorted")]
        return tuple(category for category in listed if isinstance(category, str))

    @property
    def submitted(self) -> datetime | None:
        return parse_time(text_at(self._tree, "canonical_record", "metadata", "submitted_at"))


def compare(offered: Document, held: Document) -> Freshness:
    """How an offered copy stands to the copy of the same document that is held."""
    if offered.raw == held.raw or (offered.key_id == held.key_id and _content(offered) == _content(held)):
        return Freshness.SAME
    if offered.stamp == held.stamp:
        return Freshness.CONFLICT
    return Freshness.NEWER if offered.stamp > held.stamp else Freshness.STALE


def state_of(bundle: Document) -> bytes:
    """A bundle's state, as published beside it: in the plain form, whichever form `state_sha256` is the hash of."""
    return canonical_parsed(bundle._tree["state"])


def full_number_of(document: Document) -> str | None:
    """`pith:YEAR:ID`. A citation record has none."""
    return None if document.kind == Kind.CITATION_RECORD else str(document._tree["pith_number"])


def bundle_sha256_of(bundle: Document) -> str:
    return str(bundle._tree["bundle_signature"]["bundle_sha256"])


def values_of(document: Document) -> Json:
    """Like `Document.json()`, but shared and not parsed again: never change them."""
    return document._tree


def description_of(document: Document) -> Json:
    """The object that gives the paper's title, authors and so on. A bundle has it in its last graph snapshot."""
    holder = document._tree
    if document.kind == Kind.BUNDLE:
        snapshots = list_at(holder, "state", "current", "graph_snapshots")
        if snapshots:
            holder = dig(snapshots[-1], "payload", "graph_snapshot")
    description = dig(holder, "paper")
    return description if isinstance(description, dict) else {}


def _content(document: Document) -> bytes:
    return canonical_parsed(content_of(document))


def content_of(document: Document) -> Json:
    """What is left of a document without the parts that Pith renews when there is no news."""
    tree = document._tree
    if document.kind == Kind.BUNDLE:
        events = [without(event, "signature") for event in tree["events"]]
        return {**without(tree, "built_at", "bundle_signature"), "events": events}
    if document.kind == Kind.RECORD:
        return without(tree, "updated_at")
    return dict(_unstamped(without(tree, "as_of", "thesis", "context_digest")))


def _unstamped(value: Any, parent: str = "") -> Any:
    if isinstance(value, list):
        return [_unstamped(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _unstamped(item, key)
        for key, item in value.items()
        if not key.endswith("observed_at")
        and key != "observation_digest"
        and (parent, key) != ("standing_notice", "observation")
    }
