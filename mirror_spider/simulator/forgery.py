"""What someone without the key can do to a document."""

import json

from mirror_spider.pith.ids import number_from_digest
from mirror_spider.simulator.bundle_builder import event_hashes, merge
from mirror_spider.simulator.citation_builder import observation_digest
from mirror_spider.simulator.signer import Json, compact, digest, digest_without, sha256

FORGED_TITLE = "A Forged Title"


def forge(raw: bytes) -> bytes:
    """The document with another title, and hashes to match. Only its signature gives it away.

    A citation record has no signature, so its outer digest is left wrong. For a false one that passes, use
    `Registry.citation_record(paper, edit=...)`.
    """
    tree = json.loads(raw)
    if "bundle_type" in tree:
        _forge_bundle(tree)
    elif "record_type" in tree:
        _forge_record(tree)
    elif "context_digest" in tree:
        _forge_citation_record(tree)
    elif "integrity" in tree and tree.get("events"):
        event = tree["events"][0]
        event["payload"]["note"] = FORGED_TITLE
        event["payload_sha256"] = digest(event["payload"], escaped=True)
    else:
        raise ValueError("this is no document that can be forged")
    return compact(tree)


def _forge_bundle(bundle: Json) -> None:
    for event in bundle["events"]:
        if event["event_type"] == "graph_snapshot":
            event["payload"]["graph_snapshot"]["paper"]["title"] = FORGED_TITLE
            event |= event_hashes(event)
    bundle["state"] = merge(bundle)
    bundle["bundle_signature"]["bundle_sha256"] = digest_without(bundle, "bundle_signature")


def _forge_record(record: Json) -> None:
    # Only the canonical record is signed, and a change to it brings a new number.
    record["paper"]["title"] = FORGED_TITLE
    record["canonical_record"]["metadata"]["title_canon_sha256"] = sha256(FORGED_TITLE.lower())
    canonical_sha256 = digest(record["canonical_record"])
    number = number_from_digest(bytes.fromhex(canonical_sha256))
    record["canonical_sha256"] = record["receipt"]["canonical_sha256"] = canonical_sha256
    record["pith_number"] = record["pith_number"][: -len(number)] + number
    record["short_pith_number"] = f"pith:{number[:8]}"


def _forge_citation_record(document: Json) -> None:
    document["paper"]["title"] = FORGED_TITLE
    for item in document["outbound"]:
        item["citation"]["citing_paper"]["title"] = FORGED_TITLE
        item["observation_digest"] = observation_digest(item)
