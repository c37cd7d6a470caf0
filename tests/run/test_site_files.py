"""The manifest, the pages and the Atom feed that real runs write."""

import json
from urllib.request import urlopen

import pytest

from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import (
    CHANGES,
    FEED_HEAD,
    FRONT_PAGE,
    LOOKUP_SHARDS,
    MANIFEST,
    RECORD_PAGE,
    Role,
    classify,
    is_published,
)
from tests.support.damage import lose_ledger


def test_the_manifests_patterns_lead_to_the_documents(mirror, registry):
    paper = registry.papers[0]
    with Site.static(mirror.folder, prefix="pith-mirror") as site:
        mirror.run("sync", paper.number, "--public-url", f"http://user:secret@{site.host}/pith-mirror/")
        manifest = json.loads(mirror.store.read(MANIFEST))
        assert (manifest["manifest_type"], manifest["manifest_version"]) == ("pith_mirror_manifest", "1.0")
        (entry,) = manifest["mirrors"]
        assert entry["base_url"] == site.url and "secret" not in str(manifest)
        found = {}
        for name in ("bundle", "well_known", "state"):
            with urlopen(entry[f"{name}_pattern"].format(suffix=paper.number)) as reply:
                found[name] = json.load(reply)
    assert found["bundle"] == found["well_known"] == json.loads(mirror.bundle(paper))
    assert found["state"] == found["bundle"]["state"]
    assert b"127.0.0.1" not in mirror.store.read(FRONT_PAGE)


def test_the_page_names_no_private_source_or_address(mirror, follower, registry, origin):
    with Site(registry) as broken:
        broken.fail("bundle.json", faults.hang_up())
        mirror.run("sync", registry.papers[0].number, "--source", broken.url, "--source", origin.url)
    assert mirror.store.read(MANIFEST) is None
    follower.run(
        "follow", mirror.folder, "--public-url", "http://pith.corp.internal", "--layout", "well-known"
    )

    assert b"Private source" in mirror.store.read(FRONT_PAGE)
    for page in (mirror.store.read(FRONT_PAGE).decode(), follower.store.read(FRONT_PAGE).decode()):
        assert not [text for text in ("127.0.0.1", ".internal", str(mirror.home)) if text in page]
    served = [follower.store.read(key) for key in follower.keys("") if is_published(key)]
    assert not any(str(mirror.home).encode() in body for body in served)
    (entry,) = json.loads(follower.store.read(MANIFEST))["mirrors"]
    assert entry["bundle_pattern"] == entry["well_known_pattern"] and entry["state_pattern"] is None


def site_files(mirror):
    return {item.key: item.version for item in mirror.store.scan() if classify(item.key)[0] == Role.SITE_FILE}


def test_a_run_with_no_change_rewrites_only_the_front_page_and_never_the_users_files(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    before = site_files(mirror)
    mirror.run("sync", registry.papers[0].number)
    assert {key for key, _ in before.items() ^ site_files(mirror).items()} <= {FRONT_PAGE, FEED_HEAD}

    for key in (FRONT_PAGE, RECORD_PAGE, CHANGES):
        mirror.store.put(key, b"mine")
    mirror.run("sync", registry.papers[1].number)
    assert {mirror.store.read(key) for key in (FRONT_PAGE, RECORD_PAGE, CHANGES)} == {b"mine"}


def mentions(mirror, paper):
    words = [word.encode() for word in (paper.number, paper.arxiv, paper.title)]
    return {key for key in site_files(mirror) if any(word in mirror.store.read(key) for word in words)}


def test_a_mirror_of_the_first_release_gains_the_pages(first_release, mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number, program=first_release.command)
    mirror.run("sync")
    (shard,) = mirror.keys(LOOKUP_SHARDS)
    assert mentions(mirror, paper) == {FRONT_PAGE, CHANGES, shard} and mirror.store.read(RECORD_PAGE)


@pytest.mark.parametrize("next_run", ["good", "without a ledger", "an error"])
def test_a_withdrawal_that_was_cut_short_is_finished_in_the_pages(mirror, registry, next_run):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    assert len(mentions(mirror, paper)) == 3
    # All that a run has written if it is killed just after its decision.
    entry = Withdrawal(target=paper.number, numbers=(paper.number,), at="2026-01-01", by="x")
    WithdrawalLog(withdrawals=(entry,)).save(mirror.store)
    if next_run == "without a ledger":
        lose_ledger(mirror)
    if next_run == "an error":
        mirror.run("withdraw", "AAAAAAAA", code=2)
    else:
        mirror.run("sync")
    assert not mentions(mirror, paper) and mentions(mirror, other)


def test_a_follower_is_no_fresher_than_its_upstream(mirror, follower, registry):
    mirror.run("sync", registry.papers[0].number)
    head = json.loads(mirror.store.read(FEED_HEAD)) | {"time": "2025-02-03T04:05:06Z"}
    mirror.store.put(FEED_HEAD, json.dumps(head).encode())
    follower.run("follow", mirror.folder, code=None)
    assert b'up to date <time datetime="2025-02-03T04:05:06Z"' in follower.store.read(FRONT_PAGE)
    follower.run("sync", registry.papers[1].number, "--source", mirror.source.url)
    assert b"2025-02-03" not in follower.store.read(FRONT_PAGE)


@pytest.mark.parametrize(
    ("papers", "fault", "words"),
    [
        (6, faults.status(404), ["The last run did not go well", ">failing<"]),
        (1, faults.status(404), ["The sources no longer have 1 record"]),
        (6, faults.forged(), ["The last run did not go well", ">failing<", "6 records could not be fetched"]),
    ],
)
def test_the_page_says_when_a_refresh_went_badly(mirror, registry, origin, papers, fault, words):
    mirror.run("sync", *(paper.number for paper in registry.papers[:6]))
    good = mirror.store.read(FRONT_PAGE).decode()
    for paper in registry.papers[:papers]:
        origin.fail(paper.number, fault)
    mirror.run("sync", "--refresh-after", "0s", "--wait-outage", "0s", code=None)
    bad = mirror.store.read(FRONT_PAGE).decode()
    assert ">fresh<" in good and ">fresh<" not in bad and origin.host not in bad
    assert [part for part in words if part in bad and part not in good] == words
    mirror.run("sync")  # which has nothing to ask for
    later = mirror.store.read(FRONT_PAGE).decode()
    assert ">fresh<" not in later and all(part in later for part in words)
