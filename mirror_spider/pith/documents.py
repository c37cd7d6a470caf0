"""The kinds of document, a verified document, and the order between two copies of one.

Code that handles every kind asks `Kind` what it needs to know, and does not list the kinds. A new kind needs a row in
`_TRAITS`, its checks (`verification.py`) and its keys (`store/layout.py`).
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

from mirror_spider.pith.fields import Json, dig, list_at, parse_time, text_at
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.strict_json import canonical_parsed, parse_json, without

#: The date of a document that gives none.
UNDATED = datetime.fromtimestamp(0, UTC)


class Level(StrEnum):
    SIGNED = "signed"
    PARTLY_SIGNED = "partly signed"
    CHECKSUMMED = "checksummed"


class Kind(StrEnum):
    """In the order in which a record's documents are fetched and stored."""

    BUNDLE = "bundle"
    RECORD = "record"
    CITATION_RECORD = "citation_record"
    INTEGRITY_REPORT = "integrity_report"

    @property
    def label(self) -> str:
        """Its name in a sentence."""
        return "record file" if self == Kind.RECORD else self.replace("_", " ")

    @property
    def level(self) -> Level:
        return _TRAITS[self].level

    @property
    def has_signed_date(self) -> bool:
        return self.level == Level.SIGNED

    @property
    def is_named_by_paper(self) -> bool:
        """Whether all versions of an arXiv paper share one. The other kinds are named by a Pith Number."""
        return _TRAITS[self].is_named_by_paper

    @property
    def is_optional(self) -> bool:
        """Whether only some papers have one. It is asked for only if it is held, or another document announces it."""
        return _TRAITS[self].is_optional


class _Traits(NamedTuple):
    level: Level
    is_named_by_paper: bool = False
    is_optional: bool = False


_TRAITS = {
    Kind.BUNDLE: _Traits(Level.SIGNED),
    Kind.RECORD: _Traits(Level.PARTLY_SIGNED),
    Kind.CITATION_RECORD: _Traits(Level.CHECKSUMMED, is_named_by_paper=True),
    Kind.INTEGRITY_REPORT: _Traits(Level.PARTLY_SIGNED, is_named_by_paper=True, is_optional=True),
}


class Freshness(StrEnum):
    SAME = "same"
    NEWER = "newer"
    STALE = "stale"
    CONFLICT = "conflict"


@dataclass(frozen=True, slots=True)
class Document:
    """What `verify` returns. Only `recall` also makes one, from bytes that `verify` has accepted before."""

    kind: Kind
    #: The Pith Number's ID or, if the kind `is_named_by_paper`, the arXiv paper.
    name: str
    #: The bytes as received, in plain UTF-8.
    raw: bytes = field(repr=False)
    #: The date that it gives itself, such as a bundle's `built_at`.
    stamp: datetime
    arxiv: ArxivId | None
    #: The trusted key that vouches for it; None if nothing in it is signed.
    key_id: str | None
    checks: tuple[str, ...]
    notes: tuple[str, ...]
    _tree: Json = field(repr=False, compare=False)

    @property
    def level(self) -> Level:
        return self.kind.level

    @property
    def key_ids(self) -> set[str]:
        """Every trusted key that it needs. The events of an integrity report may each have another."""
        if self.kind == Kind.INTEGRITY_REPORT:
            return {event["signing_key_id"] for event in self._tree["events"]}
        return {self.key_id} if self.key_id else set()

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
    return signed_order(offered, held) or _by_date(offered.stamp, held.stamp)


def signed_order(offered: Document, held: Document) -> Freshness | None:
    """The order that signed parts give to two copies that differ. None if those parts do not tell them apart."""
    if offered.kind.has_signed_date:
        return _by_date(offered.stamp, held.stamp)
    if offered.kind == Kind.INTEGRITY_REPORT:
        return _by_signed_events(offered, held)
    return None


def _by_signed_events(offered: Document, held: Document) -> Freshness | None:
    def last_audit(report: Document) -> datetime:
        dates = (parse_time(text_at(event, "payload", "audited_at")) for event in report._tree["events"])
        return max(filter(None, dates), default=UNDATED)

    offered_events = {event["payload_sha256"] for event in offered._tree["events"]}
    held_events = {event["payload_sha256"] for event in held._tree["events"]}
    if offered_events < held_events:
        return Freshness.STALE
    if offered_events > held_events:
        return Freshness.NEWER
    if offered_events != held_events:
        return _by_date(last_audit(offered), last_audit(held))
    # No date need change when Pith signs the same events with its next key.
    return Freshness.NEWER if offered.key_ids != held.key_ids else None


def _by_date(offered: datetime, held: datetime) -> Freshness:
    if offered == held:
        return Freshness.CONFLICT
    return Freshness.NEWER if offered > held else Freshness.STALE


def state_of(bundle: Document) -> bytes:
    """A bundle's state, as published beside it: in the plain form, whichever form `state_sha256` is the hash of."""
    return canonical_parsed(bundle._tree["state"])


def full_number_of(document: Document) -> str | None:
    """`pith:YEAR:ID`. A document that is named by its paper has none."""
    return None if document.kind.is_named_by_paper else str(document._tree["pith_number"])


def bundle_sha256_of(bundle: Document) -> str:
    return str(bundle._tree["bundle_signature"]["bundle_sha256"])


def values_of(document: Document) -> Json:
    """Like `Document.json()`, but shared and not parsed again: never change them."""
    return document._tree


def graph_snapshot_of(document: Document) -> Any:
    """A bundle's last one, or the one in a record. None if there is none."""
    if document.kind != Kind.BUNDLE:
        return dig(document._tree, "graph_snapshot")
    snapshots = list_at(document._tree, "state", "current", "graph_snapshots")
    return dig(snapshots[-1], "payload", "graph_snapshot") if snapshots else None


def description_of(document: Document) -> Json:
    """The object that gives the paper's title, authors and so on. A bundle has it in its last graph snapshot."""
    holder = document._tree
    if document.kind == Kind.BUNDLE:
        holder = graph_snapshot_of(document) or holder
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
    if document.kind == Kind.CITATION_RECORD:
        return dict(unstamped(without(tree, "as_of", "thesis", "context_digest")))
    return tree


def unstamped(value: Any, parent: str = "") -> Any:
    """A part of a citation record, without the dates and digests that Pith renews when there is no news."""
    if isinstance(value, list):
        return [unstamped(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: unstamped(item, key)
        for key, item in value.items()
        if not key.endswith("observed_at")
        and key != "observation_digest"
        and (parent, key) != ("standing_notice", "observation")
    }
