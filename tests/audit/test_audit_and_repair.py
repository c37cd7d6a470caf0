import json
from unittest.mock import Mock

import pytest

from mirror_spider.audit.audit import audit
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults, forge
from mirror_spider.store.layout import FEED_HEAD, Role, history_prefix
from tests.support.cli import Mirror, finish
from tests.support.damage import (
    contents,
    documents,
    edit_json,
    faults_in,
    key_of,
    lose_ledger,
    numbers,
    packs_of,
    write_list,
)


def destroy(mirror, paper):
    """Leave the store with no good copy of a bundle."""
    mirror.store.put(key_of(paper), b"{")
    mirror.store.delete_many([key_of(paper, Role.BUNDLE_COPY), *packs_of(mirror)])


@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.slow)])
def test_audit_names_each_fault_and_repair_mends_them_from_the_store(
    place, tmp_path, registry, origin, request
):
    bucket = request.getfixturevalue("moto_bucket") if place == "s3" else None
    mirror = Mirror(tmp_path, registry, origin, bucket)
    store, papers = mirror.store, registry.papers
    forged, misplaced, gone, copied, rolled_back, rebuilt, unsigned, replaced = papers
    mirror.run("sync", *numbers(papers))
    old = mirror.bundle(rolled_back)
    registry.update(rolled_back)
    registry.update(replaced)
    mirror.run("sync", rolled_back.number, replaced.number)
    sound = documents(mirror)
    (history,) = mirror.keys(history_prefix(replaced.number))

    store.put(key_of(forged), forge(mirror.bundle(forged)))
    store.put(key_of(misplaced), mirror.bundle(gone))
    store.delete_many([key_of(gone, role) for role in (Kind.BUNDLE, Role.BUNDLE_COPY, Role.STATE)])
    store.delete_many([key_of(gone, Kind.RECORD), key_of(copied, Role.STATE)])
    store.put(key_of(copied, Role.BUNDLE_COPY), b"")
    store.put(key_of(rolled_back), old)
    store.put(key_of(rebuilt), json.dumps(json.loads(mirror.bundle(rebuilt)), indent=1).encode())
    edit_json(mirror, key_of(unsigned, Kind.RECORD), updated_at="2096-01-01T00:00:00Z")
    store.put(key_of(unsigned, Kind.CITATION_RECORD), sound[key_of(unsigned, Kind.CITATION_RECORD)][:-9])
    store.put(history, b"<html>")
    store.put("notes.txt", b"mine")
    expected = {
        key_of(forged): "bad_signature",
        key_of(misplaced): "wrong_record",
        key_of(gone): "missing",
        key_of(gone, Kind.RECORD): "missing",
        key_of(copied, Role.STATE): "missing",
        key_of(copied, Role.BUNDLE_COPY): "copy_differs",
        key_of(rolled_back): "rolled_back",
        key_of(rebuilt): "altered",
        key_of(unsigned, Kind.RECORD): "altered",
        key_of(unsigned, Kind.CITATION_RECORD): "not_json",
        history: "not_json",
        "notes.txt": "unknown_object",
    }
    origin.clear_log()
    before = list(store.scan())
    found = faults_in(mirror.run("audit", code=1))
    assert expected.items() <= found.items()
    assert {found[key] for key in found.keys() - expected.keys()} <= {"copy_differs"}
    assert list(store.scan()) == before

    repair = mirror.run("audit", "--repair", code=1)
    assert faults_in(repair) == {"notes.txt": "unknown_object"}
    assert faults_in(repair, "repaired").keys() == found.keys() - {"notes.txt"}
    assert documents(mirror) == sound
    assert store.read("notes.txt") == b"mine"
    assert not origin.log
    assert forge(sound[key_of(forged)]) in {path.read_bytes() for path in mirror.state.glob("quarantine/*")}


def test_repair_asks_sources_and_hints_without_validators_and_never_rolls_back(mirror, registry, origin):
    from_source, from_hint, only_stale = papers = registry.papers[:3]
    origin.validators = True
    with Site(registry) as hinted:
        registry.hints = [hinted.url]
        stale = registry.bundle(only_stale)
        registry.update(only_stale)
        mirror.run("sync", *numbers(papers), "--hints", "none")
        for paper in papers:
            destroy(mirror, paper)
        origin.fail(f"{from_hint.number}/bundle", faults.forged())
        for site in (origin, hinted):
            site.fail(f"{only_stale.number}/bundle", faults.body(stale))
        origin.clear_log()

        repair = mirror.run("audit", "--repair", "--allow-host", hinted.host, code=1)
    assert faults_in(repair) == {key_of(only_stale): "not_json"}
    assert key_of(from_source) in faults_in(repair, "repaired")
    assert hinted.requests(from_hint.number)
    assert mirror.bundle(only_stale) != stale
    assert not any(r.headers["If-None-Match"] or r.headers["If-Modified-Since"] for r in origin.log)

    origin.heal()
    assert not mirror.run("audit", "--repair", "--hints", "none").json["faults"]


def test_without_a_ledger_the_feed_still_shows_what_is_gone_or_rolled_back(mirror, registry):
    gone, rolled_back = papers = registry.papers[:2]
    mirror.run("sync", *numbers(papers))
    old = {role: mirror.store.read(key_of(rolled_back, role)) for role in (Kind.BUNDLE, Role.STATE)}
    registry.update(rolled_back)
    mirror.run("sync", rolled_back.number)
    sound = documents(mirror)
    mirror.store.delete_many([key_of(gone, role) for role in (Kind.BUNDLE, Role.BUNDLE_COPY, Role.STATE)])
    for role, body in (old | {Role.BUNDLE_COPY: old[Kind.BUNDLE]}).items():
        mirror.store.put(key_of(rolled_back, role), body)
    lose_ledger(mirror)

    repair = mirror.run("audit", "--repair", "--offline")
    assert faults_in(repair, "repaired").keys() == {key_of(gone), key_of(rolled_back)}
    assert documents(mirror) == sound


@pytest.mark.parametrize("way", ["crawled", "followed", "ledger rebuilt"])
def test_a_deleted_replaced_bundle_is_missed_and_comes_back_from_a_pack(mirror, registry, way):
    paper = registry.papers[0]
    audited = Mirror(mirror.home / "follower", registry) if way == "followed" else mirror
    for seeds in (numbers(registry.papers), [paper.number]):
        registry.update(paper)
        mirror.run("sync", *seeds)
        if way == "followed":
            audited.run("follow", mirror.folder)
    if way == "ledger rebuilt":
        lose_ledger(mirror)
        mirror.run("sync", "--limit", "0")
    sound, (replaced,) = documents(audited), audited.keys("history/")
    audited.store.delete_many([replaced])

    assert faults_in(audited.run("audit", code=1)) == {replaced: "missing"}
    assert faults_in(audited.run("audit", "--repair", "--offline"), "repaired") == {replaced: "missing"}
    assert documents(audited) == sound


def test_a_replaced_bundle_that_no_pack_has_is_reported_lost_once(mirror, registry):
    paper = registry.papers[0]
    for _ in range(2):
        registry.update(paper)
        mirror.run("sync", paper.number)
    (replaced,) = mirror.keys("history/")
    mirror.store.delete_many([replaced, *packs_of(mirror)])
    mirror.run("sync", "--limit", "0")  # which packs the current copies again

    assert faults_in(mirror.run("audit", code=1)) == {replaced: "missing"}
    repair = mirror.run("audit", "--repair", code=1)
    assert (faults_in(repair), faults_in(repair, "repaired")) == ({replaced: "lost"}, {})
    assert not mirror.run("audit").json["faults"]


def test_repair_mends_the_feed_enters_strays_and_finishes_withdrawals(mirror, registry):
    kept, withdrawn, stray = registry.papers[:3]
    mirror.run("sync", kept.number, withdrawn.number)
    body = mirror.bundle(withdrawn)
    mirror.run("withdraw", withdrawn.number)
    mirror.store.put(key_of(withdrawn), body)
    mirror.store.put(key_of(stray), registry.bundle(stray))
    pack = packs_of(mirror)[0]
    mirror.store.put(pack, mirror.store.read(pack)[:-1])

    repaired = faults_in(mirror.run("audit", "--repair", "--offline"), "repaired")
    expected = {key_of(withdrawn): "withdrawn", key_of(stray): "not_in_ledger", pack: "damaged_pack"}
    assert expected.items() <= repaired.items()
    assert mirror.held() == mirror.held(Role.STATE) == {kept.number, stray.number}

    mirror.store.put(FEED_HEAD, b"{}")
    before = contents(mirror.folder)
    shown = mirror.run("audit", "--repair", "--dry-run", text=True, code=1)
    assert f"damaged_feed  {FEED_HEAD}" in shown.out
    assert contents(mirror.folder) == before
    assert faults_in(mirror.run("audit", "--repair", "--offline"), "repaired") == {FEED_HEAD: "damaged_feed"}
    assert mirror.run("audit", "--workers", "2").json["fault_count"] == 0


def test_successive_samples_cover_everything_once(mirror, registry):
    papers = [*registry.papers, *(registry.add() for _ in range(40))]
    mirror.run("backfill", write_list(mirror, papers), "--only", "bundles")
    mirror.store.delete_many([key_of(paper, Role.STATE) for paper in papers])
    parts = [faults_in(mirror.run("audit", "--sample", "25%", code=1)) for _ in range(4)]
    assert sorted(key for part in parts for key in part) == sorted(key_of(p, Role.STATE) for p in papers)


def test_audit_beside_a_crawl_finds_only_real_faults(mirror, registry, origin):
    held, slow = registry.papers[0], registry.papers[-1]
    mirror.run("sync", held.number)
    mirror.store.put(key_of(held, Role.STATE), b"{}")
    origin.fail(f"{slow.number}.json", gate := faults.Gate())
    crawl = mirror.start("sync", *numbers(registry.papers[1:]), "--timeout", "5m")
    try:
        gate.wait()
        assert faults_in(mirror.run("audit", code=1)) == {key_of(held, Role.STATE): "copy_differs"}
        mirror.run("audit", "--repair", code=4)
    finally:
        gate.release()
        finish(crawl)


@pytest.mark.slow
def test_an_audit_that_runs_out_of_time_goes_on_and_only_a_whole_pass_is_good(mirror, registry):
    papers = [*registry.papers, *(registry.add() for _ in range(800))]
    mirror.run("backfill", write_list(mirror, papers), "--only", "bundles", "--layout", "well-known")

    def part():
        """An audit whose time ends as soon as it has verified anything."""
        context = mirror.context("audit", max_time="1h")
        context.progress = Mock(
            update=lambda activity, done, *_: (
                activity == "Verifying" and done and context.stop.request("max_time")
            )
        )
        return context.carry_out(audit)

    def whole_pass():
        reports = [part()]
        while reports[-1].checked_nothing:
            reports.append(part())
        return reports

    reports = whole_pass()
    assert len(reports) > 1 and [report.is_good for report in reports] == [False] * (len(reports) - 1) + [
        True
    ]
    assert sum(report.details.result.objects for report in reports) == mirror.run("audit").json["objects"]

    mirror.store.put(key_of(min(papers, key=lambda paper: paper.number)), b"{")
    assert whole_pass()[-1].exit_code == 1, "a fault of an earlier part still fails the pass"
    assert "got no further" in mirror.run("audit", "--max-time", "0s", code=1).err
