"""Following through slow packs, outages, edited records, and keys that are not trusted."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.follow import follow
from mirror_spider.pith import Kind
from mirror_spider.simulator import SigningKey, Site, faults, forge
from mirror_spider.store.layout import FEED_HEAD, key_for
from tests.support.cli import Mirror
from tests.support.damage import documents, packs_of
from tests.support.feeds import asked, feed_contents


def is_a_copy(follower, upstream):
    return feed_contents(follower.store) == feed_contents(upstream.store)


def run_out_of_time_at(site, path, follower):
    """A run whose --max-time comes while it waits for this path, however busy the machine."""
    context, ended = follower.context("follow"), threading.Event()

    def outlast(request):
        context.stop.request("max_time")
        ended.wait(60)

    site.fail(path, faults.callback(outlast))
    report = context.carry_out(lambda context: follow(context, site.url))
    ended.set()
    site.heal()
    return report


def test_packs_that_outlast_every_run_are_taken_document_by_document(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    report = run_out_of_time_at(served, ".pack.zst", follower)
    assert report.exit_code == 1 and "singly" in report.failures[0]

    report = run_out_of_time_at(served, key_for(Kind.RECORD, registry.papers[0].number), follower)
    assert report.exit_code == 0 and report.stopped_by == "max_time" and follower.held()

    served.fail(".pack.zst", faults.hang())
    follower.run("follow", served.url)
    assert is_a_copy(follower, upstream)

    served.heal()
    upstream.offer([registry.add()])
    asked(served)
    assert follower.run("follow", served.url).counts == {"stored": 1}
    assert len(served.requests(".pack.zst")) == 3, "it goes back to packs"


def test_a_pack_labelled_with_its_own_compression(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    for pack in upstream.packs():
        served.fail(
            pack.path, faults.body(upstream.store.read(pack.key), headers={"Content-Encoding": "zstd"})
        )
    assert follower.run("follow", served.url).reasons == [] and is_a_copy(follower, upstream)


@pytest.mark.parametrize("status", [502, 404])
def test_an_upstream_that_stops_working_is_waited_for(upstream, served, follower, registry, status):
    upstream.offer(registry.papers)
    heads = []

    def is_down(path):
        heads.extend([path] if path.endswith(FEED_HEAD) else [])
        # From the first pack on, until the head has been tried, with its retries, in vain.
        return 1 <= len(heads) <= (4 if status == 502 else 2) and (len(heads) > 1 or "pack.zst" in path)

    served.fail(is_down, faults.status(status))
    result = follower.run("follow", served.url)
    assert ["stopped working" in result.json["notes"][0], "is back" in result.json["notes"][1]] == [
        True,
        True,
    ]
    assert is_a_copy(follower, upstream) and not served.requests("bundle.json")


def test_an_outage_that_is_not_waited_for_loses_nothing(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    served.fail(".pack.zst", faults.callback(lambda _: served.fail("/", faults.status(404))), times=1)
    assert "is gone" in follower.run("follow", served.url, "--wait-outage", "0", code=1).json["failures"][0]
    served.heal()
    follower.run("follow", served.url)
    assert is_a_copy(follower, upstream)


def test_an_edited_record_with_a_later_date_is_reported_and_never_wins(
    upstream, served, follower, registry, origin
):
    held, new = registry.papers[:2]
    upstream.offer([held])
    follower.run("follow", served.url)

    def edited(paper):
        record = json.loads(registry.record(paper))
        record["paper"]["title"] = "Retracted"
        record["updated_at"] = (datetime.now(UTC) + timedelta(hours=23)).isoformat()
        return Kind.RECORD, paper.number, json.dumps(record).encode()

    upstream.publish([*upstream.documents([new], [Kind.BUNDLE]), edited(held), edited(new)])
    result = follower.run("follow", served.url)
    assert result.reasons.count("edited") == 2 and held.number in result.json["notes"][0]
    assert b"Retracted" not in follower.store.read(key_for(Kind.RECORD, held.number))

    follower.run("sync", new.number, "--source", origin.url, "--hints", "none")
    assert b"Retracted" not in follower.store.read(key_for(Kind.RECORD, new.number))


@pytest.mark.parametrize("seed", ["number", "arxiv"])
def test_an_ignored_record_fails_nothing_and_comes_once_it_is_wanted(
    tmp_path, upstream, served, follower, registry, seed
):
    odd, key = registry.papers[2], SigningKey()
    upstream.put(upstream.documents(registry.papers))
    upstream.publish([(Kind.BUNDLE, odd.number, registry.bundle(odd, key=key))])
    ignoring = ("follow", served.url, "--ignore", getattr(odd, seed))
    if seed == "arxiv":  # it has failed before, and is pending
        assert "--ignore" in follower.run("follow", served.url, code=5).json["alarms"][0]["message"]
    assert "failed" not in follower.run(*ignoring).counts
    assert len(follower.held()) == 7 and len(feed_contents(follower.store)) == 21
    assert not [key for key in follower.keys("") if odd.number in key or odd.arxiv in key]

    follower.trust.append(key.write_trust_file(tmp_path / "other.json"))
    assert follower.run("follow", served.url).counts == {"stored": 1} and is_a_copy(follower, upstream)


def test_a_revoked_key_gets_its_own_advice_and_holds_up_nothing(
    tmp_path, upstream, served, follower, registry
):
    revoked = SigningKey()
    entry = json.loads(revoked.write_trust_file(file := tmp_path / "revoked.json").read_text())
    file.write_text(json.dumps(entry | {"revoked": True}))
    follower.trust.append(file)
    old = [(Kind.BUNDLE, paper.number, registry.bundle(paper, key=revoked)) for paper in registry.papers[:5]]
    upstream.publish(old)
    upstream.offer(registry.papers[5:])

    (alarm,) = follower.run("follow", served.url, "--hints", "none", code=5).json["alarms"]
    assert "revoked" in alarm["message"] and "--trust" not in alarm["message"]
    assert len(feed_contents(follower.store)) == 9


def test_a_number_withdrawn_before_it_is_held_brings_no_citation_record(upstream, served, follower, registry):
    kept, withdrawn = registry.papers[:2]
    upstream.offer([kept])
    follower.run("follow", served.url)
    follower.run("withdraw", withdrawn.number)
    upstream.offer([withdrawn])
    follower.run("follow", served.url)
    assert {name for _, name in feed_contents(follower.store)} == {kept.number, kept.arxiv}


def test_an_upstream_that_refuses_us_is_one_alarm(upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    served.fail("", faults.status(403))
    alarms = follower.run("follow", f"{served.url}/under/a/prefix", code=5).json["alarms"]
    assert [alarm["reason"] for alarm in alarms] == ["refused"]


def test_a_document_that_keeps_failing_fails_a_run_that_does_not_ask_for_it(
    upstream, served, follower, registry
):
    victim = registry.papers[0]
    upstream.publish([(Kind.BUNDLE, victim.number, forge(registry.bundle(victim)))], paper=victim.arxiv)
    for _ in range(2):
        follower.run("follow", served.url, "--hints", "none", code=1)
    for name in (victim.number, victim.arxiv):
        assert follower.run("list", name, code=None).json["status"] == "failing"
    result = follower.run("follow", served.url, "--hints", "none", "--limit", "0", code=1)
    assert f"{victim.number} has failed in more than one run" in result.err
    follower.run("follow", served.url, "--hints", "none", "--ignore", victim.number)


def test_an_index_that_a_bucket_forbids_is_only_missing(upstream, served, follower, registry):
    upstream.offer(registry.papers)
    served.fail(upstream.packs(Kind.RECORD)[0].index.path, faults.status(403))
    follower.run("follow", served.url, "--since", "1990")
    assert is_a_copy(follower, upstream)


def test_an_upstream_that_asks_for_a_longer_pause_than_the_wait_is_not_waited_for(
    upstream, served, follower, registry
):
    upstream.offer(registry.papers)
    served.fail(lambda path: len(served.log) > 2, faults.status(503, retry_after=7200))
    result = follower.run("follow", served.url, "--wait-outage", "20s", code=1)
    assert "Waiting for up to" not in result.err


@pytest.mark.parametrize("options", [(), ("--category", "cs.DL")], ids=["whole", "partial"])
def test_documents_without_a_bundle_come_singly_when_their_packs_are_damaged(
    mirror, follower, registry, options
):
    inside, outside, other = (registry.add(category=name, cross=()) for name in ("cs.DL", "math.AG", "cs.DL"))
    files = {
        "a": registry.record(inside),
        "b": registry.record(outside),
        "c": registry.citation_record(other),
    }
    for name, body in files.items():
        (mirror.home / name).write_bytes(body)
    mirror.run("sync", "--offline", *files)
    mirror.store.delete_many(packs_of(mirror))
    for _ in range(2):
        follower.run("follow", mirror.folder, "--hints", "none", *options)
    assert follower.held(Kind.RECORD) == {inside.number, *([] if options else [outside.number])}
    assert follower.held(Kind.CITATION_RECORD) == (set() if options else {other.arxiv})


def test_a_replaced_copy_from_a_cache_does_not_pass_for_the_listed_one(upstream, served, follower, registry):
    paper = registry.papers[0]
    key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    upstream.offer([paper])
    served.fail(key, faults.body(upstream.store.read(key)))
    registry.update(paper, bundle=False, citation_record=True)
    upstream.offer([paper], [Kind.CITATION_RECORD])
    for pack in upstream.packs(Kind.CITATION_RECORD):
        served.fail(pack.path, faults.status(404))
    follower.run("follow", served.url, "--hints", "none", code=1)
    served.heal()
    follower.run("follow", served.url, "--hints", "none")
    assert follower.store.read(key) == upstream.store.read(key)


def test_an_ignored_number_covers_the_citation_record_of_its_only_version(mirror, follower, registry):
    paper = registry.papers[0]
    key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    mirror.run("sync", paper.number)
    follower.run("follow", mirror.folder)
    before = follower.store.read(key)
    registry.update(paper, bundle=False, citation_record=True)
    mirror.run("sync", paper.number)
    for command in (["follow", mirror.folder], ["sync", "--offline", mirror.folder]):
        follower.run(*command, "--ignore", paper.number)
        assert follower.store.read(key) == before
    follower.run("follow", mirror.folder)
    assert follower.store.read(key) == mirror.store.read(key)

    mirror.store.delete_many([key])
    mirror.run("snapshot", "all.txt", code=1)
    mirror.run("snapshot", "all.txt", "--ignore", paper.number)
    mirror.run("snapshot", "again.txt", "--ignore", f"{paper.arxiv}v1")


def packs_of_kind(mirror, *kinds):
    return [pack.key for pack in FeedReader.of_store(mirror.store).packs() if pack.kind in kinds]


def test_a_follower_recovers_when_a_cache_gave_it_an_earlier_copy_of_the_same_content(
    mirror, follower, registry
):
    paper = registry.papers[0]
    key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    mirror.run("sync", paper.number)
    first = mirror.store.read(key)
    for step in (1, -1):
        paper.citation_revision += step
        mirror.run("sync", paper.number)
    with Site.static(mirror.folder) as site:
        for pack in packs_of_kind(mirror, Kind.CITATION_RECORD):
            site.fail(pack, faults.status(404))
        site.fail(key, faults.body(first))
        follower.run("follow", site.url, "--hints", "none", code=1)
        site.heal()
        follower.run("follow", site.url, "--hints", "none")
    assert follower.store.read(key) == mirror.store.read(key)


@pytest.mark.parametrize(
    "damaged", [[Kind.RECORD], [Kind.CITATION_RECORD], list(Kind)], ids=["record", "citations", "all"]
)
def test_a_partial_follower_gets_both_documents_of_a_record_without_a_bundle(
    mirror, follower, registry, damaged
):
    paper = registry.add(category="cs.DL", cross=())
    for kind in ("record", "citation_record"):
        (mirror.home / kind).write_bytes(getattr(registry, kind)(paper))
    mirror.run("sync", "--offline", "record", "citation_record")
    mirror.store.delete_many(packs_of_kind(mirror, *damaged))
    follower.run("follow", mirror.folder, "--hints", "none", "--category", "cs.DL")
    assert documents(follower) == documents(mirror)


def test_a_document_that_comes_singly_is_judged_as_if_its_pack_had_come(mirror, upstream, follower, registry):
    paper = registry.papers[0]
    key = key_for(Kind.CITATION_RECORD, paper.arxiv)
    forged = registry.citation_record(
        paper, built_at=registry.now + timedelta(days=30), edit=lambda tree: tree.update(note="added")
    )
    upstream.publish(
        [*upstream.documents([paper], [Kind.BUNDLE]), (Kind.CITATION_RECORD, paper.arxiv, forged)]
    )
    mirror.run("follow", upstream.store.address)
    follower.run("follow", mirror.folder)
    mirror.run("sync", paper.number)
    mirror.store.delete_many(packs_of_kind(mirror, Kind.CITATION_RECORD)[-1:])
    follower.run("follow", mirror.folder, "--hints", "none")
    assert forged != follower.store.read(key) == mirror.store.read(key)

    other = registry.papers[1]
    edited = registry.record(other, edit=lambda record: record["paper"].update(title="Another title"))
    upstream.publish([(Kind.RECORD, other.number, edited)])
    upstream.store.delete_many([upstream.packs(Kind.RECORD)[-1].key])
    assert "look edited" in mirror.run("follow", upstream.store.address, "--hints", "none").err


def test_a_replaced_copy_in_a_damaged_pack_is_not_asked_for(mirror, follower, registry):
    mirror.run("sync", *(paper.number for paper in registry.papers[:3]))
    registry.update(registry.papers[0])
    mirror.run("sync", registry.papers[0].number)
    mirror.store.delete_many(packs_of_kind(mirror, Kind.BUNDLE)[:1])
    follower.run("follow", mirror.folder, "--hints", "none")
    follower.run("compare", mirror.folder)


def test_a_copy_that_was_ignored_for_a_while_is_judged_as_if_its_pack_had_come(
    mirror, follower, registry, origin
):
    paper, other = registry.papers[0], Mirror(mirror.home / "other", registry, origin)
    for upstream in (mirror, other):
        upstream.run("sync", paper.number)
    follower.run("follow", mirror.folder)
    follower.run("follow", other.folder, "--ignore", paper.number)
    follower.run("follow", other.folder, "--hints", "none")
    assert follower.bundle(paper) == other.bundle(paper)
