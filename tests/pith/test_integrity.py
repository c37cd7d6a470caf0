"""Integrity reports: Pith's real events, what is rejected, the findings, and the order of two copies."""

import json
from datetime import UTC, datetime

import pytest

from mirror_spider.pith import Freshness, Keyring, Kind, Level, Reason, Rejected, compare, parse_arxiv, verify
from mirror_spider.pith.integrity import findings_of
from mirror_spider.simulator import Registry, SigningKey, forge

NOW = datetime.now(UTC)
NEXT_KEY = SigningKey()


@pytest.fixture
def registry():
    registry = Registry(papers=2)
    registry.add_finding(registry.papers[0])
    return registry


def checked(registry, raw, **options):
    keys = Keyring().with_keys([registry.key.public(), NEXT_KEY.public()])
    return verify(raw, keys, now=NOW, **options)


def edited(raw, edit):
    edit(tree := json.loads(raw))
    return json.dumps(tree).encode()


def test_each_real_event_verifies_in_a_report_of_its_own_paper_alone(pith_data):
    whole = (pith_data / "integrity-report.completed.json").read_bytes()
    report = verify(whole, Keyring.builtin(), now=NOW, from_network=True)
    assert (report.kind, report.name, report.level) == (
        Kind.INTEGRITY_REPORT,
        "2604.19423",
        Level.PARTLY_SIGNED,
    )
    for line in (pith_data / "integrity-events.jsonl").read_bytes().splitlines():
        event = json.loads(line)
        paper = event["payload"]["arxiv_id"]
        tree = {"schema": report.json()["schema"], "arxiv_id": paper, "events": [event]}
        (finding,) = findings_of(verify(json.dumps(tree).encode(), Keyring.builtin(), now=NOW))
        assert (finding.payload, finding.rescinded) == (event["payload"], False)
        with pytest.raises(Rejected, match="about another paper"):
            verify(json.dumps(tree | {"arxiv_id": "1904.01631"}).encode(), Keyring.builtin(), now=NOW)


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda tree: tree["events"][0]["payload"].update(severity="advisory"), Reason.DIGEST_MISMATCH),
        (lambda tree: tree["events"][0].update(signing_key_id=NEXT_KEY.key_id), Reason.BAD_SIGNATURE),
        (lambda tree: tree["events"][0].update(signing_key_id="other"), Reason.UNTRUSTED_KEY),
        (lambda tree: tree["events"].append({"payload": {}}), Reason.MALFORMED),
        (lambda tree: tree.update(pith_number="1904.01631"), Reason.WRONG_RECORD),
        (lambda tree: tree.update(schema=tree["schema"].replace("v1", "v2")), Reason.UNSUPPORTED_VERSION),
        (lambda tree: tree["events"][0].update(created_at="2999-01-01"), Reason.FROM_FUTURE),
    ],
)
def test_an_edit_is_rejected_with_its_reason(registry, edit, reason):
    with pytest.raises(Rejected) as rejection:
        checked(registry, edited(registry.integrity_report(registry.papers[0]), edit))
    assert rejection.value.reason == reason


def test_a_forgery_and_another_papers_report_are_rejected(registry):
    raw = registry.integrity_report(registry.papers[0])
    with pytest.raises(Rejected, match="bad_signature"):
        checked(registry, forge(raw))
    with pytest.raises(Rejected, match="wrong_record"):
        checked(registry, raw, expect=parse_arxiv(registry.papers[1].arxiv))


def test_findings_come_from_the_signed_payloads_in_any_order(registry):
    paper = registry.papers[0]
    registry.rescind(paper, registry.add_finding(paper, doi="10.5555/sound"))

    def edit(tree):
        tree["events"].reverse()
        tree["integrity"]["findings"] = [{"detected_doi": "10.5555/unsigned"}]

    findings = findings_of(checked(registry, edited(registry.integrity_report(paper), edit)))
    assert [(found.payload["detected_doi"], found.rescinded) for found in findings] == [
        ("10.5555/made-up.1", False),
        ("10.5555/sound", True),
    ]


def test_signed_events_order_two_copies_before_any_unsigned_date(registry):
    paper = registry.papers[0]
    registry.add_finding(paper)
    raw = registry.integrity_report(paper)

    def copy(*positions, created_at="2025-01-01"):
        def edit(tree):
            tree["events"] = [tree["events"][at] | {"created_at": created_at} for at in positions]

        return checked(registry, edited(raw, edit))

    later = "2025-06-01"
    assert compare(copy(1, created_at=later), copy(0, 1)) == compare(copy(), copy(0)) == Freshness.STALE
    assert compare(copy(0, 1), copy(1, created_at=later)) == Freshness.NEWER
    assert compare(copy(0, created_at=later), copy(1)) == Freshness.STALE
    assert compare(copy(0, created_at=later), copy(0)) == Freshness.NEWER
    signed_anew = checked(registry, registry.integrity_report(paper, key=NEXT_KEY))
    assert compare(signed_anew, checked(registry, raw)) == Freshness.NEWER
