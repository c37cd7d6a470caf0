"""Pith hashes JSON with and without escapes, and each digest may match either form."""

import itertools
import json

import pytest

from mirror_spider.pith import Freshness, Keyring, Rejected, compare, merge_state, verify
from mirror_spider.pith.documents import bundle_sha256_of, state_of
from mirror_spider.pith.strict_json import require_digest
from mirror_spider.pith.verification import claims_of
from mirror_spider.simulator import Registry
from mirror_spider.simulator.bundle_builder import event_hashes, merge
from mirror_spider.simulator.signer import digest_without
from tests.support.cli import Mirror, run

REGISTRY = Registry()
KEYS = Keyring.builtin().with_keys(REGISTRY.key.public())
BUILDERS = (REGISTRY.bundle, REGISTRY.record, REGISTRY.citation_record)


@pytest.mark.parametrize("form", ["plain", "escaped"])
@pytest.mark.parametrize("category", ["cs.LG", "cs.\x7f", "cs.\U0001d400"])
def test_every_kind_is_accepted_however_it_is_sent(form, category):
    paper = REGISTRY.add(form=form, category=category)
    for build, name in zip(BUILDERS, (paper.number, paper.number, paper.arxiv), strict=True):
        raw = build(paper)
        assert not raw.isascii()
        assert b"\x7f" in raw
        document = verify(raw, KEYS, now=None, from_network=True)
        respelled = verify(json.dumps(json.loads(raw)).encode(), KEYS, now=None, from_network=True)
        assert (document.name, document.notes) == (name, ())
        assert compare(respelled, document) == Freshness.SAME


@pytest.mark.parametrize(("events", "state", "whole"), list(itertools.product([False, True], repeat=3)))
def test_each_digest_of_a_bundle_has_its_own_form(events, state, whole):
    def rehash(bundle):
        for event in bundle["events"]:
            event |= event_hashes(event, escaped=events)
            event["signature"] = REGISTRY.key.sign(event["content_sha256"], "", "")
        bundle["state"] = merge(bundle, escaped=state)

    raw = REGISTRY.bundle(REGISTRY.add(form="escaped" if whole else "plain"), edit=rehash)
    bundle = verify(raw, KEYS, now=None)
    assert json.loads(state_of(bundle)) == merge_state(bundle.json()) == bundle.json()["state"]
    assert claims_of(raw).bundle_sha256 == bundle_sha256_of(bundle)


def test_the_number_and_the_signature_belong_to_the_digest_that_matched():
    paper = REGISTRY.add(form="escaped", category="cs.\u00c9")
    record, bundle = json.loads(REGISTRY.record(paper)), json.loads(REGISTRY.bundle(paper))
    record["canonical_sha256"] = digest_without(record["canonical_record"])
    bundle["bundle_signature"]["bundle_sha256"] = digest_without(bundle, "bundle_signature")
    for tree, reason in ((record, "wrong_record"), (bundle, "bad_signature")):
        with pytest.raises(Rejected, match=reason):
            verify(json.dumps(tree).encode(), KEYS, now=None)


def test_escapes_are_not_padding():
    paper = REGISTRY.add(form="escaped", title="\x7f" * 100_000)
    raw = json.dumps(json.loads(REGISTRY.bundle(paper))).encode()
    assert verify(raw, KEYS, now=None, from_network=True).name == paper.number


def test_the_command_accepts_both_and_rejects_a_changed_accent(tmp_path):
    trust = REGISTRY.key.write_trust_file(tmp_path / "key.json")
    for form in ("plain", "escaped"):
        raw = REGISTRY.bundle(REGISTRY.add(form=form))
        (tmp_path / "good.json").write_bytes(raw)
        (tmp_path / "bad.json").write_bytes(raw.replace("\u00c1".encode(), "\u00c0".encode()))
        run("verify", tmp_path / "good.json", "--trust", trust)
        assert "digest_mismatch" in run("verify", tmp_path / "bad.json", "--trust", trust, code=1).out


def test_both_are_mirrored_updated_and_passed_on(mirror, registry, tmp_path):
    papers = [registry.add(form=form) for form in ("plain", "escaped")]
    seeds = [paper.arxiv for paper in papers]
    assert mirror.run("sync", *seeds).counts == {"stored": 2}
    assert mirror.run("sync", *seeds).counts == {"unchanged": 2}
    registry.update(papers[1], record=True, citation_record=True)
    assert mirror.run("sync", *seeds).counts == {"unchanged": 1, "updated": 1}
    follower = Mirror(tmp_path / "follower", registry)
    assert follower.run("follow", mirror.folder).counts == {"stored": 2}
    assert [each.run("audit").json["fault_count"] for each in (mirror, follower)] == [0, 0]


def test_the_digests_that_pith_really_signed_match(pith_data):
    events = [json.loads(line) for line in (pith_data / "integrity-events.jsonl").read_bytes().splitlines()]
    assert any(not json.dumps(event["payload"], ensure_ascii=False).isascii() for event in events)
    for event in events:
        assert require_digest(event["payload"], event["payload_sha256"], "").hex() == event["payload_sha256"]
