"""What following costs, with real mirrors behind a plain static server."""

import time

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults, forge
from mirror_spider.store.layout import FEED_FILES
from tests.support.cli import Mirror, finish
from tests.support.feeds import FeedSource, asked, feed_contents

LEAN = ("--layout", "well-known")


@pytest.mark.parametrize("size", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_chain_of_three(tmp_path, size):
    registry = Registry(papers=size)
    first, second, third = (Mirror(tmp_path / name, registry) for name in ("first", "second", "third"))
    load = ("sync", "--offline", registry.write_tree(tmp_path / "tree", ["bundle"]), *LEAN)
    process = first.start(*load)
    while process.poll() is None and len(list(first.folder.glob(".well-known/pith/*"))) < size / 4:
        time.sleep(0.05)
    process.kill()
    finish(process, None)
    first.run(*load)
    raw = sum(len(first.bundle(paper)) for paper in registry.papers)

    with Site.static(first.folder) as site:
        assert second.run("follow", site.url, *LEAN).counts == {"stored": size}
        requests, sent = len(site.log), sum(request.bytes_sent for request in site.log)
        print(f"first follow: {requests} requests, {sent:,} of {raw:,} bytes ({sent / raw:.1%})")
        assert requests <= size / 100 and sent <= raw / 3

        asked(site)
        before = list(second.store.scan(FEED_FILES))
        assert second.run("follow", site.url).counts == {}
        assert len(asked(site)) == 1 and list(second.store.scan(FEED_FILES)) == before

        registry.update(paper := registry.papers[size // 2])
        (tmp_path / "update.json").write_bytes(registry.bundle(paper))
        first.run("sync", "--offline", tmp_path / "update.json")
        assert second.run("follow", site.url).counts == {"updated": 1}
        print(f"one update: {len(site.log)} requests, {sum(item.bytes_sent for item in site.log):,} bytes")
        assert len(asked(site)) <= 3

    # The second mirror turns dishonest, and the third is killed halfway through copying it.
    forger, victim = FeedSource(second.store), registry.add()
    forger.mirror_id = forger.head.mirror_id
    forger.publish([(Kind.BUNDLE, victim.number, forge(registry.bundle(victim)))])
    with Site.static(second.folder) as site:
        packs = forger.packs()
        site.fail(packs[(len(packs) + 1) // 2].path, gate := faults.Gate())
        process = third.start("follow", site.url, *LEAN)
        try:
            gate.wait(timeout=200)
        finally:
            process.kill()
        finish(process, None)
        gate.release()
        assert third.run("follow", site.url, "--tolerate", "100").counts["failed"] == 1

    assert third.bundle(victim) is None
    assert all(third.bundle(paper) == first.bundle(paper) for paper in registry.papers)
    assert feed_contents(third.store) == feed_contents(first.store)
