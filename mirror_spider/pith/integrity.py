"""The checks on an integrity report, and the findings in one.

Only each event's payload is signed. The summary, the events' dates and the list of events itself are not, so a source
can leave findings out. Findings are therefore read from the payloads alone.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime

from mirror_spider.pith import fields
from mirror_spider.pith.documents import UNDATED, Document, Kind, values_of
from mirror_spider.pith.fields import Json, arxiv_or_none, list_at, parse_time, text_at
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.inspection import Inspection
from mirror_spider.pith.reasons import Reason, Rejected, require
from mirror_spider.pith.strict_json import require_digest

_FINDING = "pith.integrity.v1"


@dataclass(frozen=True, slots=True)
class IntegrityFinding:
    """Something that Pith's detectors found in a paper. All of it is signed."""

    #: Identifies the finding.
    evidence_hash: str
    audited_at: datetime | None
    #: Pith has taken it back.
    rescinded: bool
    #: What was found. Readers are given this whole, as a notice's `content`.
    payload: Json = field(repr=False)


def check_integrity_report(inspection: Inspection) -> Document:
    tree = inspection.tree
    arxiv = arxiv_or_none(fields.field(tree, "arxiv_id", str))
    if arxiv is None:
        raise Rejected(Reason.MALFORMED, "`arxiv_id` is not an arXiv id")
    events = fields.objects(tree, "events")
    for event in events:
        for name in ("payload_sha256", "signature_b64", "signing_key_id"):
            fields.field(event, name, str)
        fields.field(event, "payload", dict)
    inspection.checks.append("fields")

    keys = [inspection.trusted_key(event["signing_key_id"]) for event in events]
    for position, (event, key) in enumerate(zip(events, keys, strict=True), 1):
        label, payload = f"event {position}", event["payload"]
        digest = require_digest(payload, event["payload_sha256"], f"{label} does not match its hash")
        is_signed = key.signed(digest, event["signature_b64"])
        require(is_signed, Reason.BAD_SIGNATURE, f"the signature of {label} is wrong")
        is_own = ArxivId(arxiv.paper).covers(arxiv_or_none(payload.get("arxiv_id")))
        require(is_own, Reason.WRONG_RECORD, f"{label} is about another paper")
        if not _is_finding(payload):
            inspection.notes.append(f"{label} is of an unknown type, and is not shown as a finding")
    if events:
        inspection.checks += ["trusted keys", "events' hashes", "events' signatures"]
    else:
        inspection.notes.append("it has no events, so nothing in it is signed")

    # In spite of its name, `pith_number` holds an arXiv id here.
    also_named = arxiv_or_none(tree.get("pith_number")) or arxiv
    require(also_named.paper == arxiv.paper, Reason.WRONG_RECORD, "`pith_number` names another paper")
    inspection.check_expected_paper(arxiv.paper)
    first_key = keys[0] if keys else None
    return inspection.conclude(
        Kind.INTEGRITY_REPORT, arxiv.paper, ArxivId(arxiv.paper), first_key, date_of_report(tree)
    )


def date_of_report(tree: Json) -> datetime:
    """A report has no date of its own, so the latest in it stands for one. Only `audited_at` is signed."""
    dates = [text_at(run, "ran_at") for run in list_at(tree, "integrity", "detectors_run")]
    for event in tree["events"]:
        dates += [text_at(event, "created_at"), text_at(event, "payload", "audited_at")]
    return max(filter(None, map(parse_time, dates)), default=UNDATED)


def findings_of(report: Document) -> list[IntegrityFinding]:
    """Each finding once, oldest first. The latest event about a finding says whether it stands."""
    events = [event for event in values_of(report)["events"] if _is_finding(event["payload"])]
    # The order of the list is not signed, so it must decide nothing.
    events.sort(key=lambda event: event["payload_sha256"])
    stated = sorted(map(_finding_in, events), key=lambda one: (one.audited_at or UNDATED, one.rescinded))
    findings: dict[str, IntegrityFinding] = {}
    for finding in stated:
        earlier = findings.get(finding.evidence_hash)
        if earlier and finding.rescinded:
            findings[finding.evidence_hash] = replace(earlier, rescinded=True)
        else:
            findings[finding.evidence_hash] = finding
    return list(findings.values())


def shows_findings(tree: Json) -> bool:
    """Whether the values of a record or a bundle say that its paper has an integrity report."""
    snapshots = [tree.get("graph_snapshot")]
    for event in list_at(tree, "events"):
        if text_at(event, "event_type") == _FINDING:
            return True
        snapshots.append(fields.dig(event, "payload", "graph_snapshot"))
    for snapshot in snapshots:
        if fields.dig(snapshot, "integrity", "clean") is False or list_at(snapshot, "integrity", "findings"):
            return True
    return False


def _is_finding(payload: Json) -> bool:
    return bool(payload.get("event_type", _FINDING) == _FINDING)


def _finding_in(event: Json) -> IntegrityFinding:
    payload = event["payload"]
    return IntegrityFinding(
        evidence_hash=text_at(payload, "evidence_hash") or event["payload_sha256"],
        audited_at=parse_time(text_at(payload, "audited_at")),
        rescinded=payload.get("verdict_class") == "rescinded",  # this is inferred from Pith's schema
        payload=payload,
    )
