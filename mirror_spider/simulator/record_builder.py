"""Building a record."""

import json
from datetime import datetime

from mirror_spider.simulator import parts
from mirror_spider.simulator.paper import Paper
from mirror_spider.simulator.parts import Edit, Issuer
from mirror_spider.simulator.registry_clock import fine_stamp
from mirror_spider.simulator.signer import Json, compact, digest

_ACTIONS = {
    "anchor_timestamp": "timestamp_anchor",
    "attest_storage": "storage_attestation",
    "attest_author": "author_attestation",
    "sign_citation": "citation_signature",
    "submit_replication": "replication_record",
}


def build_record(
    paper: Paper, issuer: Issuer, integrity: Json, updated_at: datetime, edit: Edit | None
) -> Json:
    canonical_record = paper.canonical_record()
    canonical_sha256 = digest(canonical_record, escaped=paper.is_escaped)
    snapshot = parts.graph_snapshot(paper, paper.record_revision)
    created_at = fine_stamp(issuer.since, paper.number, "+00:00")
    page = f"{issuer.origin}/pith/{paper.number}"
    api = f"{issuer.origin}/api/pith-number"
    links = {
        "html": page,
        "json": f"{page}.json",
        "graph_json": f"{api}/{paper.number}/graph.json",
        "events_json": f"{api}/{paper.number}/events.json",
        "paper": f"{issuer.origin}/paper/{paper.number[:8]}",
    }
    record: Json = {
        "record_type": "pith_number_record",
        "schema_url": f"{issuer.origin}/schemas/pith-number/v1.json",
        "pith_number": paper.pith_number,
        "short_pith_number": f"pith:{paper.number[:8]}",
        "schema_version": "1.0",
        "canonical_sha256": canonical_sha256,
        "source": paper.source(),
        "attestation_state": "computed",
        "paper": snapshot["paper"],
        "verification_status": {
            "content_addressed": True,
            "pith_receipt": True,
            "author_attested": False,
            "weak_author_claims": 0,
            "strong_author_claims": 0,
            "externally_anchored": False,
            "storage_verified": False,
            "citation_signatures": 0,
            "replication_records": 0,
            "graph_snapshot": True,
            "references_resolved": False,
            "formal_links_present": False,
        },
        "canonical_record": canonical_record,
        "receipt": parts.receipt(paper, canonical_sha256, issuer),
        "graph_snapshot": snapshot | {"integrity": integrity},
        "aliases": parts.aliases(paper, created_at),
        "events": [],
        "event_summary": {},
        "paper_claims": [],
        "inbound_citations": {"count": 0, "internal_anchor_count": 0, "sample": []},
        "formal_canon": {"evidence_count": 0, "sample": [], "anchors": []},
        "links": links,
        "agent_actions": {
            "view_html": links["html"],
            "download_json": links["json"],
            "view_paper": links["paper"],
            "resolve_alias": f"{api}/resolve?arxiv={paper.arxiv}&json=true",
            "fetch_graph": links["graph_json"],
            "fetch_events": links["events_json"],
            "actions": {name: f"{page}/action/{form}" for name, form in _ACTIONS.items()},
        },
        "created_at": created_at,
        "updated_at": fine_stamp(updated_at, paper.number, "+00:00"),
    }
    if edit:
        record = json.loads(compact(record))
        edit(record)
    return record
