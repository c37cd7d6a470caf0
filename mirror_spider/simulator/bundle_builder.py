"""Building and signing a bundle."""

import json
from collections.abc import Sequence
from datetime import datetime

from mirror_spider.simulator import parts
from mirror_spider.simulator.paper import Hint, Paper
from mirror_spider.simulator.parts import Edit, Issuer
from mirror_spider.simulator.registry_clock import fine_stamp, stamp
from mirror_spider.simulator.signer import Json, compact, digest, digest_without

MERGE_VERSION = "pith-open-graph-merge-v1"


def build_bundle(
    paper: Paper, issuer: Issuer, hints: Sequence[Hint], built_at: datetime, edit: Edit | None
) -> Json:
    canonical_record = paper.canonical_record()
    canonical_sha256 = digest(canonical_record, escaped=paper.is_escaped)
    created = {
        "canonical_record": canonical_record,
        "canonical_sha256": canonical_sha256,
        "receipt": parts.receipt(paper, canonical_sha256, issuer),
        "source_kind": "arxiv",
        "source_id": paper.arxiv,
        "source_version": paper.version,
        "attestation_state": "computed",
    }
    snapshot = {"graph_snapshot": parts.graph_snapshot(paper, paper.bundle_revision), "verdict_id": None}
    primary = _hint(issuer.origin, paper, "Simulated Resolver", "primary")
    bundle: Json = {
        "bundle_type": "pith_open_graph_bundle",
        "bundle_version": "1.0",
        "pith_number": paper.pith_number,
        "short_pith_number": f"pith:{paper.number[:8]}",
        "canonical_record": canonical_record,
        "canonical_sha256": canonical_sha256,
        "source": paper.source(),
        "source_aliases": parts.aliases(paper, stamp(issuer.since)),
        "events": [
            _event("record_created", "record", created, paper, issuer, built_at),
            _event("graph_snapshot", "graph", snapshot, paper, issuer, built_at),
        ],
        "timestamp_proofs": [],
        "mirror_hints": [
            primary,
            *(_hint(h, paper, "Simulated Mirror", "active") if isinstance(h, str) else h for h in hints),
        ],
        "public_keys": [issuer.key.public()],
        "merge_version": MERGE_VERSION,
        "built_at": stamp(built_at),
        "links": {
            "resolver": f"{issuer.origin}/pith/{paper.number}",
            "bundle": primary["bundle_url"],
            "state": primary["state_url"],
            "well_known_bundle": primary["well_known_bundle_url"],
        },
    }
    bundle["state"] = merge(bundle, escaped=paper.is_escaped, corrections=paper.corrections)
    if edit:
        # Events and state share objects, and an edit must change only the place that it names.
        bundle = json.loads(compact(bundle))
        edit(bundle)
    bundle_sha256 = digest_without(bundle, "bundle_signature", escaped=paper.is_escaped)
    signature = issuer.key.sign(bundle_sha256, "bundle_sha256_bytes", fine_stamp(built_at, bundle_sha256))
    return bundle | {"bundle_signature": signature | {"bundle_sha256": bundle_sha256}}


def event_hashes(event: Json, *, escaped: bool = False) -> Json:
    content_sha256 = digest_without(event, "signature", "content_sha256", "event_id", escaped=escaped)
    return {"content_sha256": content_sha256, "event_id": f"sha256:{content_sha256}"}


def merge(bundle: Json, *, escaped: bool = False, corrections: Sequence[Json] = ()) -> Json:
    """The state that a bundle's events lead to."""
    events = bundle["events"]

    def entries(event_type: str) -> list[Json]:
        names = ("event_id", "target", "created_at", "signer", "payload")
        return [{name: e[name] for name in names} for e in events if e["event_type"] == event_type]

    state = {
        "state_type": "pith_open_graph_state",
        "state_version": "1.0",
        "pith_number": bundle["pith_number"],
        "merge_version": MERGE_VERSION,
        "event_count": len(events),
        "valid_event_count": len(events),
        "invalid_event_count": 0,
        "equivocation_count": 0,
        "current": {
            "canonical_record": bundle["canonical_record"],
            "source_aliases": bundle["source_aliases"],
            "graph_snapshots": entries("graph_snapshot"),
            "author_attestations": [],
            "timestamp_anchors": [],
            "storage_attestations": [],
            "citation_signatures": [],
            "replication_records": [],
            "corrections": list(corrections),
            "mirror_hints": [],
            "record_created": entries("record_created")[0],
        },
        "equivocations": [],
        "invalid_events": [],
        "applied_event_ids": [event["event_id"] for event in events],
    }
    # The real site sorts the keys in here and nowhere else, which makes its bundles compress a little worse.
    state["current"] = json.loads(json.dumps(state["current"], sort_keys=True))
    return state | {"state_sha256": digest(state, escaped=escaped)}


def _event(kind: str, target: str, payload: Json, paper: Paper, issuer: Issuer, built_at: datetime) -> Json:
    event: Json = {
        "event_type": kind,
        "subject_pith_number": paper.pith_number,
        "target": target,
        "payload": payload,
        "signer": {
            "signer_id": "simulator",
            "signer_type": "pith_registry",
            "key_id": issuer.key.key_id,
            "public_key_fingerprint": issuer.key.fingerprint,
        },
        "created_at": stamp(issuer.since),
        "supersedes": [],
        "prev_event": None,
        "schema_version": "1.0",
    }
    event |= event_hashes(event, escaped=paper.is_escaped)
    signed_at = fine_stamp(built_at, event["event_id"])
    event["signature"] = issuer.key.sign(event["content_sha256"], "open_graph_event_sha256_bytes", signed_at)
    return event


def _hint(base_url: str, paper: Paper, name: str, status: str) -> Json:
    base_url = base_url.rstrip("/")
    return {
        "mirror_type": "https" if base_url.startswith("https:") else "http",
        "name": name,
        "base_url": base_url,
        "bundle_url": f"{base_url}/pith/{paper.number}/bundle.json",
        "state_url": f"{base_url}/pith/{paper.number}/state.json",
        "well_known_bundle_url": f"{base_url}/.well-known/pith/{paper.number}/bundle.json",
        "status": status,
    }
