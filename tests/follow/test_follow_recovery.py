"""Following an upstream that is damaged, dishonest, cached, replaced or busy."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import SigningKey, Site, faults, forge
from mirror_spider.store.layout import FEED_HEAD, key_for
from tests.support.cli import Mirror, finish
from tests.support.feeds import FeedSource, asked, feed_contents


def is_a_copy(follower, upstream):
    return feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_forgery_under_true_hashes_stores_nothing_and_stays_pending(upstream, served, follower, registry):
    victim = registry.papers[2]
    upstream.put(upstream.documents(registry.papers))
    upstream.publish([(Kind.BUNDLE, victim.number, forge(registry.bundle(victim)))])

    result = follower.run("follow", served.url, code=1)
    assert result.counts == {"stored": 7, "failed": 1} and set(result.reasons) == {"bad_signature"}
    assert not [key for key in follower.keys("") if victim.number in key or victim.arxiv in key]
    assert len(feed_contents(follower.store)) == 21
    assert follower.run("follow", served.url, code=1).counts == {"failed": 1}

    upstream.offer([victim], [Kind.BUNDLE])
    assert follower.run("follow", served.url).counts == {"stored": 1}
    assert is_a_copy(follower, upstream)


def test_nothing_rolls_back_and_an_entry_cannot_name_another_record(upstream, served, follower, registry):
    paper, other, third = registry.papers[:3]
    older = registry.bundle(paper)
    registry.update(paper)
    upstream.offer([paper])
    follower.run("follow", served.url)
    held = follower.bundle(paper)

    upstream.publish(
        [(Kind.BUNDLE, paper.number, older), (Kind.BUNDLE, other.number, registry.bundle(third))]
    )
    result = follower.run("follow", served.url, code=1)
    assert set(result.reasons) == {"stale", "wrong_record"}
    assert follower.held() == {paper.number} and follower.bundle(paper) == held


def test_the_followers_own_keys_decide(tmp_path, upstream, served, follower, registry):
    registry.key = SigningKey()
    upstream.offer(registry.papers)
    (alarm,) = follower.run("follow", served.url, code=5).json["alarms"]
    assert alarm["reason"] == "untrusted_key" and not feed_contents(follower.store)

    follower.trust = [registry.key.write_trust_file(tmp_path / "new.json")]
    assert follower.run("follow", served.url).counts == {"stored": 8}
    assert is_a_copy(follower, upstream)


@pytest.mark.parametrize("damage", ["altered", "403", "endless", "missing from a folder"])
def test_a_damaged_packs_records_are_fetched_singly(upstream, served, follower, registry, damage):
    upstream.offer(registry.papers[:3])
    upstream.offer(registry.papers[3:])
    pack, address = upstream.packs(Kind.BUNDLE)[0], served.url
    if damage == "altered":
        upstream.store.put(pack.key, upstream.store.read(pack.key)[:-1])
    elif damage == "403":  # what a bucket that may not be listed says of a missing object
        served.fail(pack.path, faults.status(403))
    elif damage == "endless":
        served.fail(pack.path, faults.endless_body())
    else:
        upstream.store.delete_many([pack.key])
        address = upstream.store.address

    result = follower.run("follow", address, "--hints", "none")
    assert result.counts == {"stored": 8}
    assert {problem["url"] for problem in result.json["problems"]} == {f"{address}/{pack.key}"}
    assert len(feed_contents(follower.store)) == 24
    assert len(served.requests("bundle.json")) == (3 if address == served.url else 0)


def test_a_record_that_the_feed_lists_and_nobody_has_keeps_failing(upstream, served, follower, registry):
    upstream.offer(registry.papers[:2])
    served.fail(upstream.packs(Kind.RECORD)[0].path, faults.status(404))
    served.fail(key_for(Kind.RECORD, registry.papers[0].number), faults.status(404))
    for _ in range(2):
        assert follower.run("follow", served.url, "--hints", "none", code=1).counts["failed"] == 1
    served.heal()
    follower.run("follow", served.url)
    assert is_a_copy(follower, upstream)


def test_a_pack_that_cannot_be_made_up_for_is_tried_again(upstream, served, follower, registry):
    upstream.offer(registry.papers[:3])
    upstream.offer(registry.papers[3:])
    lost, read = upstream.packs(Kind.BUNDLE)
    for file in (lost, lost.index):
        served.fail(file.path, faults.status(404))
    result = follower.run("follow", served.url, code=1)
    assert result.counts == {"stored": 5} and lost.path in result.json["failures"][0]

    served.heal()
    asked(served)
    follower.run("follow", served.url)
    assert is_a_copy(follower, upstream) and not served.requests(read.path)


def test_a_gap_and_compaction_during_the_run(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    follower.run("follow", served.url)
    for _ in range(80):
        upstream.offer([registry.add()], [Kind.BUNDLE])
    cached, packs = upstream.store.read(FEED_HEAD), set(upstream.packs())
    for _ in range(12):
        upstream.offer([registry.add()], [Kind.BUNDLE])
    dropped = packs - set(upstream.packs())
    upstream.store.delete_many([file.key for pack in dropped for file in (pack, pack.index)])
    served.fail(FEED_HEAD, faults.body(cached), times=1)

    result = follower.run("follow", served.url)
    assert dropped and result.counts["stored"] == 92 and is_a_copy(follower, upstream)
    assert not served.requests("bundle.json")


def test_an_older_head_a_restored_upstream_and_a_replaced_one(upstream, served, follower, registry):
    papers = registry.papers
    old = upstream.offer(papers[:2])
    upstream.offer(papers[2:5])
    follower.run("follow", served.url)

    asked(served)
    served.fail(FEED_HEAD, faults.body(old.encode()))
    assert "cache" in follower.run("follow", served.url).json["notes"][0]
    assert "no-cache" in served.requests(FEED_HEAD)[-1].headers["Cache-Control"]
    assert asked(served) == [f"/{FEED_HEAD}"] * 2
    served.heal()

    restored = FeedSource(upstream.store, registry)
    restored.mirror_id = upstream.mirror_id
    restored.store.put(FEED_HEAD, old.encode())
    assert restored.offer(papers[5:6]).session == old.session
    assert follower.run("follow", served.url).counts == {"stored": 1, "unchanged": 2}

    FeedSource(upstream.store, registry).offer(papers[6:])
    result = follower.run("follow", served.url)
    assert result.counts == {"stored": 2} and "replaced" in result.json["notes"][0]
    assert len(follower.held()) == 8, "absence never deletes"


def test_a_head_that_cannot_be_read_needs_a_person(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    upstream.edit_head(format=2)
    served.fail(FEED_HEAD, faults.login_page(), times=1)
    for reason in ("unreadable_feed", "newer_feed"):
        (alarm,) = follower.run("follow", served.url, code=5).json["alarms"]
        assert alarm["reason"] == reason and not follower.held()


def test_from_start_with_the_upstream_away_forgets_no_pending_record(upstream, served, follower, registry):
    paper = registry.papers[0]
    upstream.publish([(Kind.BUNDLE, paper.number, forge(registry.bundle(paper)))])
    follower.run("follow", served.url, code=1)
    served.fail(FEED_HEAD, faults.status(404), times=1)
    follower.run("follow", served.url, "--from-start", code=5)
    assert follower.run("follow", served.url, code=1).counts == {"failed": 1}


def kill_at(site, path, mirror, *arguments):
    site.fail(path, gate := faults.Gate())
    process = mirror.start(*arguments)
    try:
        gate.wait()
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    site.heal()
    gate.release()


def test_a_chain_of_three_is_identical_after_kills_and_a_lost_ledger(tmp_path, mirror, registry, origin):
    second, third = (Mirror(tmp_path / name, registry) for name in ("second", "third"))
    numbers = [paper.number for paper in registry.papers]
    kill_at(origin, key_for(Kind.RECORD, numbers[-1]), mirror, "sync", *numbers)
    assert mirror.held()
    shutil.rmtree(mirror.state)
    mirror.run("sync", *(numbers[-1:] + list(set(numbers) - mirror.held())))

    for source, follower in ((mirror, second), (second, third)):
        with Site.static(source.folder) as site:
            packs = FeedSource(source.store).packs
            kill_at(site, packs(Kind.RECORD)[0].path, follower, "follow", site.url)
            asked(site)
            follower.run("follow", site.url)
            assert not any(site.requests(pack.path) for pack in packs(Kind.BUNDLE)), "it resumes"
    assert feed_contents(third.store) == feed_contents(mirror.store)
    assert all(third.bundle(paper) == mirror.bundle(paper) is not None for paper in registry.papers)
    third.run("audit", "--source", origin.url)


def test_an_update_that_comes_neither_in_its_pack_nor_singly_is_asked_for_again(
    upstream, served, follower, registry
):
    paper = registry.papers[0]
    upstream.offer([paper])
    follower.run("follow", served.url)
    cached = follower.bundle(paper)
    registry.update(paper)
    upstream.offer([paper], [Kind.BUNDLE])
    served.fail(".pack.zst", faults.status(404))
    current = upstream.store.read(key := key_for(Kind.BUNDLE, paper.number))
    upstream.store.put(key, cached)
    assert follower.run("follow", served.url, "--hints", "none", code=1).counts == {"failed": 1}
    again = follower.run("follow", served.url, "--hints", "none", code=1)
    assert "came neither in its pack nor singly" in again.err and f"--ignore {paper.number}" in again.err
    served.heal()
    upstream.store.put(key, current)
    assert follower.run("follow", served.url, "--hints", "none").counts == {"updated": 1}
    assert follower.run("follow", served.url).json["problems"] == []


def test_a_damaged_position_skips_nothing(upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    follower.run("follow", served.url)
    upstream.offer(registry.papers[1:])
    with closing(sqlite3.connect(follower.state / "ledger.sqlite")) as db, db:
        flip = """UPDATE meta SET value = replace(value, ':3}', ':7}') WHERE key GLOB 'bookmark *'
                  AND instr(value, ':3}')"""
        assert db.execute(flip).rowcount == 1
    follower.run("follow", served.url)
    assert is_a_copy(follower, upstream)


def test_a_head_dated_before_any_calendar_is_unreadable(upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    head = json.loads(upstream.store.read(FEED_HEAD)) | {"time": "0001-01-01T00:00:00+23:00"}
    upstream.store.put(FEED_HEAD, json.dumps(head).encode())
    assert follower.run("follow", served.url, code=5).json["alarms"][0]["reason"] == "unreadable_feed"
