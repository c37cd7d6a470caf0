"""Building an integrity report, and the summary of it that a record has."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from mirror_spider.simulator.parts import Edit
from mirror_spider.simulator.registry_clock import fine_stamp
from mirror_spider.simulator.signer import Json, SigningKey, compact, digest

_EVENT_TYPE = "pith.integrity.v1"
_DETECTOR = "doi_compliance"
_SEVERITIES = ("critical", "advisory", "informational")
_SUMMARY_FIELDS = (
    "detector",
    "finding_type",
    "severity",
    "verdict_class",
    "note",
    "detected_doi",
    "audited_at",
)


@dataclass(frozen=True)
class Detection:
    """What a detector said of one reference at one time."""

    arxiv: str
    version: int
    reference: int
    doi: str
    note: str
    severity: str
    at: datetime
    rescinds: bool = False

    def payload(self) -> Json:
        evidence = {"doi": self.doi, "ref_index": self.reference}
        return {
            "note": self.note,
            # Real snippets have text beyond ASCII, and are hashed in the escaped form.
            "snippet": f"Cl\u00e9ment M\u00fcller, \u201cA Made-up Work\u201d, doi:{self.doi}",
            "arxiv_id": self.arxiv,
            "detector": _DETECTOR,
            "evidence": evidence,
            "severity": self.severity,
            "ref_index": self.reference,
            "audited_at": fine_stamp(self.at, self.doi),
            "event_type": _EVENT_TYPE,
            "detected_doi": self.doi,
            "finding_type": "unresolvable_identifier",
            "evidence_hash": digest([self.arxiv, evidence]),
            "paper_version": self.version,
            "verdict_class": "rescinded" if self.rescinds else "cross_source",
            "detector_version": "1.0.0",
            "detected_arxiv_id": None,
        }


def build_integrity_report(
    arxiv: str, detections: Sequence[Detection], key: SigningKey, edit: Edit | None
) -> Json:
    report: Json = {
        "schema": "https://pith.science/schemas/pith-integrity/v1.json",
        "pith_number": arxiv,
        "arxiv_id": arxiv,
        "integrity": integrity_summary(arxiv, detections),
        "events": [
            {
                "event_id": position,
                "event_type": _EVENT_TYPE,
                "created_at": fine_stamp(detection.at, detection.doi, "+00:00"),
                "payload": detection.payload(),
            }
            for position, detection in enumerate(detections, 1)
        ],
    }
    if edit:
        report = json.loads(compact(report))
        edit(report)
    for event in report["events"]:
        event["payload_sha256"] = digest(event["payload"], escaped=True)
        event["signature_b64"] = key.sign(event["payload_sha256"], "", "")["signature_b64"]
        event["signing_key_id"] = key.key_id
    return report


def integrity_summary(arxiv: str, detections: Sequence[Detection]) -> Json:
    """It lists the findings that stand."""
    latest = {detection.reference: detection for detection in detections}
    payloads = [detection.payload() for detection in latest.values() if not detection.rescinds]
    severities = Counter(payload["severity"] for payload in payloads)
    counts = {severity: severities[severity] for severity in _SEVERITIES}
    by_detector = {_DETECTOR: {"total": len(payloads), **counts}} if payloads else {}
    summary = {
        "clean": not payloads,
        "summary": {**counts, "by_detector": by_detector},
        "endpoint": f"/pith/{arxiv}/integrity.json",
        "findings": [{name: payload[name] for name in _SUMMARY_FIELDS} for payload in payloads],
        "available": True,
        "detectors_run": [],
    }
    return summary | {"snapshot_sha256": digest(summary)}
