import json

from mirror_spider.pith import Kind
from mirror_spider.simulator import SigningKey
from tests.support.cli import run
from tests.support.damage import documents, faults_in, key_of, numbers, write_list

PITH_KEY = "pith-v1-2026-05"


def test_nothing_new_is_accepted_after_not_after_and_what_is_held_stays_valid(mirror, registry):
    held, new = registry.papers[:2]
    mirror.run("sync", held.number)
    before = documents(mirror)
    registry.update(held)
    registry.key.write_trust_file(mirror.trust[0], not_after="2020-01-01")
    result = mirror.run("sync", held.number, new.number, code=5)
    assert set(result.reasons) == {"untrusted_key"}
    assert documents(mirror) == before
    mirror.run("audit")


def test_what_only_a_revoked_key_vouches_for_is_listed_and_replaced_at_any_date(mirror, registry, origin):
    by_sync, by_repair = papers = registry.papers[:2]
    old_key, new_key = registry.key, SigningKey()
    earlier = mirror.home / "earlier.json"
    earlier.write_bytes(registry.bundle(by_sync, key=new_key))
    registry.update(by_sync)
    mirror.run("sync", *numbers(papers))
    old_key.write_trust_file(mirror.trust[0], revoked=True)
    mirror.trust.append(new_key.write_trust_file(mirror.home / "new.json"))
    assert faults_in(mirror.run("audit", code=1)) == {
        key_of(paper, role): "revoked_key" for paper in papers for role in (Kind.BUNDLE, Kind.RECORD)
    }

    assert mirror.run("sync", "--offline", earlier).counts == {"updated": 1}
    assert mirror.bundle(by_sync) == earlier.read_bytes()
    registry.key = new_key
    repair = mirror.run("audit", "--repair")
    assert json.loads(mirror.bundle(by_repair))["bundle_signature"]["key_id"] == new_key.key_id
    replaced = sorted(key.split("/")[1] for key in repair.json["revoked_history"])
    assert replaced == sorted(numbers(papers) * 2), "each paper's bundle and record"


def test_an_unknown_key_stops_the_source_and_the_next_run_catches_up(mirror, registry, origin):
    papers = [registry.add() for _ in range(300)]
    mirror.run("sync", registry.papers[0].number, "--only", "bundles", "--layout", "well-known")
    registry.key = SigningKey()
    origin.clear_log()
    stopped = mirror.run("backfill", write_list(mirror, papers), code=5)
    assert registry.key.fingerprint in stopped.err and "--trust" in stopped.err
    assert len(origin.requests("bundle.json")) < 150  # with no --rate, 128 are under way at once
    assert not origin.requests("signing-key") and len(mirror.held()) == 1

    offered = mirror.state / f"offered-key-{registry.key.fingerprint}.json"
    assert f"--trust {offered}" in stopped.err
    mirror.trust.append(offered)
    assert mirror.run("sync").json["queued"] == 0
    assert mirror.held() >= set(numbers(papers))


def test_keys_lists_each_key_with_its_standing(tmp_path):
    trusted, retired, file = SigningKey(), SigningKey(), tmp_path / "keys.json"
    entries = [trusted.public(), retired.public() | {"not_after": "2020-01-31"}]
    file.write_text(json.dumps([*entries, {"key_id": PITH_KEY, "revoked": True}]))
    assert [line.split()[:3] for line in run("keys", "--trust", file, cwd=tmp_path).out.splitlines()] == [
        [PITH_KEY, "8d4b5ee74e4693bcd1df2446408b0d54", "revoked"],
        [trusted.key_id, trusted.fingerprint, "trusted"],
        [retired.key_id, retired.fingerprint, "retired,"],
    ]


def test_the_built_in_key_can_be_retired_and_revoked(mirror, pith_data):
    limit = mirror.trust[0]
    mirror.run("sync", "--offline", pith_data / "samples/bundle.json")
    limit.write_text(json.dumps({"key_id": PITH_KEY, "not_after": "2020-01-31"}))
    refused = mirror.run("sync", "--offline", pith_data / "samples/record.json", code=1)
    assert refused.reasons == ["untrusted_key"]
    limit.write_text(json.dumps({"key_id": PITH_KEY, "revoked": True}))
    assert list(faults_in(mirror.run("audit", code=1)).values()) == ["revoked_key"]


def test_an_offered_key_that_was_cut_short_is_written_again_and_an_edited_one_is_not(mirror, registry):
    registry.key = SigningKey()
    offered = mirror.state / f"offered-key-{registry.key.fingerprint}.json"
    sync = ("sync", registry.papers[0].number, "--retry-now")
    mirror.run(*sync, code=5)
    whole = offered.read_text()
    edited = json.dumps(json.loads(whole) | {"revoked": True})
    for before, after in ((whole[:20], whole), (edited, edited)):
        offered.write_text(before)
        assert str(offered) in mirror.run(*sync, code=5).err
        assert offered.read_text() == after


def test_a_dry_run_counts_the_records_that_a_newly_trusted_key_lets_in(mirror, registry):
    trust, mirror.trust = mirror.trust, []
    mirror.run("sync", *(paper.number for paper in registry.papers[:3]), code=5)
    mirror.trust = trust
    assert mirror.run("sync", "--dry-run").json["dry_run"]["new"] == 3
    assert mirror.run("sync").counts == {"stored": 3}
