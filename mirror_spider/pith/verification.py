"""The one way from untrusted bytes to a `Document`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mirror_spider.pith.bundle import check_bundle
from mirror_spider.pith.citations import check_citation_record
from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import text_at, time_field
from mirror_spider.pith.ids import ArxivId, parse_number
from mirror_spider.pith.inspection import Inspection
from mirror_spider.pith.integrity import check_integrity_report, date_of_report
from mirror_spider.pith.keys import Keyring
from mirror_spider.pith.reasons import Reason, Rejected, require
from mirror_spider.pith.record import check_record
from mirror_spider.pith.strict_json import canonical_sizes, parse_json, stated_or_plain_hash, to_utf8, without

MAX_PADDING = 4

_CHECKS = {
    Kind.BUNDLE: check_bundle,
    Kind.RECORD: check_record,
    Kind.CITATION_RECORD: check_citation_record,
    Kind.INTEGRITY_REPORT: check_integrity_report,
}
#: The kinds that name a schema: its name up to the version, and the version that is known.
_SCHEMAS = {
    Kind.CITATION_RECORD: ("pith.paper-citation-record.v", "1"),
    Kind.INTEGRITY_REPORT: ("https://pith.science/schemas/pith-integrity/v", "1.json"),
}


def verify(
    raw: bytes,
    keys: Keyring,
    *,
    now: datetime | None,
    kind: Kind | None = None,
    expect: str | ArxivId | None = None,
    from_network: bool = False,
) -> Document:
    """Run every check on a document of any kind, or raise `Rejected`.

    `now` is the time, with a time zone. Pass None for a document that was accepted earlier: neither its date
    nor its key's `not_after` is then held against the clock. `kind` and `expect` (a Pith Number or an arXiv
    id) say what was asked for. `from_network` also rejects a copy that is padded with white space.
    """
    tree = parse_json(raw)
    found = _kind_of(tree)
    expect = parse_number(expect) if isinstance(expect, str) else expect
    inspection = Inspection(to_utf8(raw), tree, keys, now, expect, ["size and depth", "strict JSON"])
    try:
        require(kind in (None, found), Reason.WRONG_RECORD, f"its kind is {found}, not {kind}")
        if from_network:
            require(
                any(len(raw) <= MAX_PADDING * size for size in canonical_sizes(tree)),
                Reason.TOO_LARGE,
                "the copy is over four times its canonical size",
            )
        return _CHECKS[found](inspection)
    except Rejected as rejection:
        rejection.kind, rejection.checks = found, tuple(inspection.checks)
        raise


@dataclass(frozen=True)
class Claims:
    """What a document says of itself. None of it is verified."""

    key_ids: tuple[str, ...]
    stamp: float
    bundle_sha256: str = ""


def claims_of(raw: bytes) -> Claims:
    """For a document that `verify` rejected as `untrusted_key`, and so is known to be well formed."""
    tree = parse_json(raw)
    kind = _kind_of(tree)
    if kind == Kind.INTEGRITY_REPORT:
        key_ids = tuple(event["signing_key_id"] for event in tree["events"])
        return Claims(key_ids, date_of_report(tree).timestamp())
    if kind == Kind.BUNDLE:
        signature = tree["bundle_signature"]
        sha256 = stated_or_plain_hash(without(tree, "bundle_signature"), signature["bundle_sha256"])
        return Claims((signature["key_id"],), time_field(tree, "built_at").timestamp(), sha256)
    return Claims((tree["receipt"]["key_id"],), time_field(tree, "updated_at").timestamp())


def _kind_of(tree: Any) -> Kind:
    if text_at(tree, "bundle_type") == "pith_open_graph_bundle":
        return Kind.BUNDLE
    if text_at(tree, "record_type") == "pith_number_record":
        return Kind.RECORD
    schema = text_at(tree, "schema")
    for kind, (name, version) in _SCHEMAS.items():
        if schema.startswith(name):
            unknown = f"{schema[:80]!r} is not known to this release"
            require(schema == name + version, Reason.UNSUPPORTED_VERSION, unknown)
            return kind
    raise Rejected(Reason.UNKNOWN_DOCUMENT, "this JSON is no Pith document")
