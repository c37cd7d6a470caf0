"""The checks on a bundle, in the order in which they decide the reason."""

from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import Json, dig, field, number_or_none, objects, text_at, time_field
from mirror_spider.pith.inspection import Inspection
from mirror_spider.pith.keys import Key
from mirror_spider.pith.merge import KNOWN_EVENT_TYPES, MERGE_VERSION, check_state
from mirror_spider.pith.reasons import Reason, require
from mirror_spider.pith.record import check_identity, check_identity_fields
from mirror_spider.pith.strict_json import canonical_parsed, require_digest, without

MAX_SIGNATURE_BYTES = 2048


def check_bundle(inspection: Inspection) -> Document:
    tree = inspection.tree
    _check_fields(tree)
    inspection.checks.append("version and fields")
    key = _check_signature(inspection)
    number, arxiv, canonical_digest = check_identity(inspection)
    _check_events(inspection, number, canonical_digest)

    state = tree["state"]
    require_digest(
        without(state, "state_sha256"), state["state_sha256"], "`state_sha256` is not the hash of the state"
    )
    inspection.checks.append("state's hash")
    if tree.get("merge_version") == MERGE_VERSION:
        check_state(tree, number)
        inspection.checks.append("state agrees with the events")
    else:
        inspection.notes.append("the merge version is unknown, so the state was not recomputed")
    return inspection.conclude(Kind.BUNDLE, number, arxiv, key, time_field(tree, "built_at"))


def _check_fields(tree: Json) -> None:
    version = field(tree, "bundle_version", str)
    require(
        version.partition(".")[0] == "1",
        Reason.UNSUPPORTED_VERSION,
        f"bundle version {version[:20]!r} is not known to this release",
    )
    check_identity_fields(tree)
    time_field(tree, "built_at")
    objects(tree, "events")
    state = field(tree, "state", dict)
    field(state, "state_sha256", str)
    if tree.get("merge_version") == MERGE_VERSION:
        applied = field(state, "applied_event_ids", list)
        require(all(isinstance(item, str) for item in applied), Reason.MALFORMED, "an event id is no string")

    # This part lies outside the hash, so anyone can edit it: leave no room to hide a payload.
    signature = field(tree, "bundle_signature", dict)
    for name in ("key_id", "bundle_sha256", "signature_b64", *signature):
        require(
            isinstance(signature.get(name), str),
            Reason.MALFORMED,
            f"{name[:40]!r} in `bundle_signature` is missing or is not a string",
        )
    require(
        len(canonical_parsed(signature)) <= MAX_SIGNATURE_BYTES,
        Reason.MALFORMED,
        "`bundle_signature` is larger than 2 KiB",
    )


def _check_signature(inspection: Inspection) -> Key:
    signature = inspection.tree["bundle_signature"]
    key = inspection.trusted_key(signature["key_id"])
    inspection.checks.append("trusted key")
    found = require_digest(
        without(inspection.tree, "bundle_signature"),
        signature["bundle_sha256"],
        "`bundle_sha256` is not the hash of the bundle",
    )
    inspection.checks.append("bundle's hash")
    require(
        key.signed(found, signature["signature_b64"]), Reason.BAD_SIGNATURE, "the bundle's signature is wrong"
    )
    inspection.checks.append("bundle's signature")
    return key


def _check_events(inspection: Inspection, number: str, canonical_digest: bytes) -> None:
    events = _applied_events(inspection)
    for label, event in events:
        if event.get("event_type") in KNOWN_EVENT_TYPES:
            subject = number_or_none(event.get("subject_pith_number"))
            require(subject == number, Reason.WRONG_RECORD, f"{label} is about another record")
        else:
            inspection.notes.append(f"{label} is of an unknown type; its effect was not recomputed")

    digests = [_check_event_hash(label, event) for label, event in events]
    inspection.checks.append("events' hashes")

    for (label, event), found in zip(events, digests, strict=True):
        inspection.check_inner_signature(event.get("signature"), found, label)
    inspection.checks.append("events' signatures")

    for label, event in events:
        if event.get("event_type") == "record_created":
            canonical = dig(event, "payload", "canonical_record")
            require_digest(canonical, canonical_digest.hex(), f"{label} holds another canonical record")
            inspection.check_inner_signature(
                dig(event, "payload", "receipt"), canonical_digest, "the receipt"
            )
    inspection.checks.append("receipt")


def _check_event_hash(label: str, event: Json) -> bytes:
    detail = f"{label} does not match its hash"
    content = without(event, "signature", "content_sha256", "event_id")
    digest = require_digest(content, event.get("content_sha256"), detail)
    require(event.get("event_id") == f"sha256:{digest.hex()}", Reason.DIGEST_MISMATCH, detail)
    return digest


def _applied_events(inspection: Inspection) -> list[tuple[str, Json]]:
    listed = inspection.tree["state"].get("applied_event_ids")
    # Under an unknown merge it may be absent, or have another shape. Every event is then checked.
    applied = (
        set(listed) if isinstance(listed, list) and all(isinstance(item, str) for item in listed) else None
    )
    events = []
    for position, event in enumerate(inspection.tree["events"], 1):
        label = f"event {position} ({text_at(event, 'event_type')[:40]})"
        if applied is None or text_at(event, "event_id") in applied:
            events.append((label, event))
        else:
            inspection.notes.append(f"{label} is left out of the signed state and was not checked")
    return events
