"""How real runs keep a mirror's own feed."""

import shutil
import time

import pytest

from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import FEED_FILES, FEED_HEAD
from tests.support.cli import Mirror, finish
from tests.support.feeds import FeedSource, feed_contents


def test_a_missing_feed_is_written_and_a_damaged_one_is_found_and_mended(mirror, registry):
    mirror.run("sync", *(paper.number for paper in registry.papers))
    whole, own = feed_contents(mirror.store), FeedSource(mirror.store)
    shutil.rmtree(mirror.folder / FEED_FILES)
    mirror.store.delete_many([FEED_HEAD])
    mirror.run("sync")
    assert feed_contents(mirror.store) == whole

    before = own.head
    mirror.store.put(before.packs[0].key, b"damaged")
    mirror.run("sync", "A" * 26, code=1)
    assert own.head == before, "a run that fails does not renew the time"
    assert "damaged_pack" in mirror.run("audit", code=1).out
    mirror.run("audit", "--repair")
    assert feed_contents(mirror.store) == whole and own.head.session == before.session


@pytest.mark.slow
def test_a_long_backfill_publishes_as_it_goes_and_workers_can_follow_it(tmp_path):
    registry = Registry(papers=1200)
    (tmp_path / "list.txt").write_text("\n".join(paper.number for paper in registry.papers))
    with Site(registry) as origin:
        mirror = Mirror(tmp_path / "first", registry, origin)
        origin.fail(registry.papers[-1].number, gate := faults.Gate())
        process = mirror.start("backfill", tmp_path / "list.txt", "--only", "bundles", "--timeout", "10m")
        try:
            gate.wait(timeout=200)
            deadline = time.monotonic() + 60
            while not mirror.store.read(FEED_HEAD) and time.monotonic() < deadline:
                time.sleep(0.1)
            assert len(feed_contents(mirror.store)) >= 900
        finally:
            gate.release()
            finish(process)
    follower = Mirror(tmp_path / "second", registry)
    assert follower.run("follow", mirror.folder, "--workers", "2").counts == {"stored": 1200}
    assert feed_contents(follower.store) == feed_contents(mirror.store)
