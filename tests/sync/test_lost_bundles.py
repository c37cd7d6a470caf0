"""An older copy must not get in through a bundle that someone deleted from the store."""

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import classify, key_for
from tests.run.test_recovery import as_if_killed
from tests.support.damage import lose_ledger
from tests.support.feeds import feed_contents


@pytest.fixture
def paper(registry):
    return registry.papers[0]


def hold_newer_and_lose_it(mirror, registry, paper, *options):
    registry.update(paper)
    mirror.run("sync", paper.number, *options)
    newer = mirror.bundle(paper)
    mirror.store.delete_many([key_for(Kind.BUNDLE, paper.number)])
    return newer


@pytest.mark.parametrize("command", ["follow", "sync"])
def test_the_second_copy_holds_an_older_bundle_back(mirror, upstream, registry, paper, command):
    upstream.offer([paper], [Kind.BUNDLE])
    with Site(registry.snapshot()) as stale:
        newer = hold_newer_and_lose_it(mirror, registry, paper)
        if command == "sync":
            lose_ledger(mirror)
        given = [upstream.store.address] if command == "follow" else [paper.number, "--source", stale.url]
        assert "stale" in mirror.run(command, *given, "--hints", "none").reasons
    assert mirror.bundle(paper) == newer
    assert mirror.run("audit").json["faults"] == []


@pytest.mark.parametrize("is_noticed", [True, False])
def test_with_no_second_copy_a_followers_feed_does_not_go_back(mirror, upstream, registry, paper, is_noticed):
    upstream.offer([paper], [Kind.BUNDLE])
    newer = hold_newer_and_lose_it(mirror, registry, paper, "--layout", "well-known")
    if is_noticed:
        assert "from its packs" in mirror.run("follow", upstream.store.address, "--hints", "none").err
    else:  # it goes only after the run has begun
        mirror.run("audit", "--repair", "--offline")
        with Site.static(upstream.store.address) as site:
            site.fail(
                "feed.json",
                faults.callback(lambda _: mirror.store.delete_many([key_for(Kind.BUNDLE, paper.number)])),
            )
            assert "audit --repair" in mirror.run("follow", site.url, "--hints", "none", code=1).err
        assert feed_contents(mirror.store)[Kind.BUNDLE, paper.number] == newer
        mirror.run("sync", "--offline")
    assert feed_contents(mirror.store)[Kind.BUNDLE, paper.number] == mirror.bundle(paper) == newer


@pytest.mark.parametrize("command", ["follow", "sync"])
@pytest.mark.parametrize("kind", [Kind.RECORD, Kind.CITATION_RECORD])
@pytest.mark.parametrize("source_has_it", [True, False])
def test_a_lost_document_whose_paper_has_no_bundle_comes_back_or_is_named(
    mirror, follower, origin, registry, paper, command, kind, source_has_it
):
    origin.fail("bundle.json", faults.status(404))
    seed = paper.number if kind == Kind.RECORD else f"arxiv:{paper.arxiv}"
    mirror.run("sync", seed, "--hints", "none", code=1)
    (key,) = (key for key in mirror.keys("") if (found := classify(key)) and found[0] == kind)
    damaged, given = (follower, [mirror.folder]) if command == "follow" else (mirror, [])
    follower.run("follow", mirror.folder)
    assert key in damaged.keys("")
    damaged.store.delete_many([key, *(key for key in damaged.keys("") if key.endswith(".pack.zst"))])
    as_if_killed(damaged)
    if not source_has_it:
        origin.fail(key, faults.status(404))
        mirror.store.delete_many([key])
        assert key in damaged.run(command, *given, "--hints", "none", code=1).err
        return
    damaged.run(command, *given, "--hints", "none")
    assert key in damaged.keys("") and mirror.run("status").json["missing"] == 1
    assert damaged.run("audit").json["faults"] == []


def test_a_dry_run_counts_the_losses_that_retry_now_asks_for_again(mirror, registry):
    lost, kept = registry.papers[:2]
    mirror.run("sync", lost.number, kept.number, "--only", "bundles")
    registry.remove(lost)
    mirror.store.delete_many([key for key in mirror.keys("") if lost.number in key or key.endswith(".zst")])
    mirror.run("sync", code=1)
    assert mirror.run("sync", "--dry-run").json["dry_run"]["requests"] == 0
    assert mirror.run("sync", "--dry-run", "--retry-now").json["dry_run"]["requests"] > 0


def test_a_lost_bundle_is_exported_and_an_older_file_does_not_pass_for_it(mirror, registry):
    lost, kept = registry.papers[:2]
    (mirror.home / "old.json").write_bytes(registry.bundle(lost))
    (mirror.home / "mine.txt").write_text(f"{lost.number}\n{kept.number}\n")
    registry.update(lost)
    mirror.run("sync", "--list", "mine.txt", "--only", "bundles")
    registry.remove(lost)
    mirror.store.delete_many([key for key in mirror.keys("") if lost.number in key or key.endswith(".zst")])
    assert "older" in mirror.run("sync", "--offline", "old.json", code=1).err
    mirror.run("sync", code=1)
    for command in (["sync", "--list", "mine.txt"], ["status"]):
        mirror.run(*command, "--export", "left.txt", code=None)
        assert (mirror.home / "left.txt").read_text().startswith(f"{lost.number}  # failing")


def test_an_older_file_fails_no_run_that_gets_the_lost_bundle_back(mirror, registry):
    paper = registry.papers[0]
    (mirror.home / "old.json").write_bytes(registry.bundle(paper))
    registry.update(paper)
    mirror.run("sync", paper.number)
    mirror.store.delete_many([key for key in mirror.keys("") if paper.number in key or key.endswith(".zst")])
    mirror.run("sync", "old.json")
    assert mirror.bundle(paper) != (mirror.home / "old.json").read_bytes()


def test_a_crawl_notes_a_loss_that_shows_when_an_older_copy_is_offered(mirror, registry, origin):
    paper = registry.papers[0]
    origin.freeze()
    registry.update(paper)
    (mirror.home / "new.json").write_bytes(registry.bundle(paper))
    mirror.run("sync", "--offline", "new.json", "--only", "bundles", "--layout", "well-known")

    def lose_it_meanwhile(path):
        if paper.number in path:
            mirror.store.delete_many([key for key in mirror.keys("") if paper.number in key])
        return False

    origin.fail(lose_it_meanwhile, faults.forged())
    assert "had gone from the store" in mirror.run("sync", "--refresh-after", "0s", code=1).err
    assert mirror.run("status", code=None).json["lost"] == 1
