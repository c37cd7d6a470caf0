"""Following an upstream whose past or clock is not what it was."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from mirror_spider.feed import format as feed
from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.bookmark import Bookmark
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import FEED_HEAD, key_for
from tests.support.cli import Mirror
from tests.support.feeds import FeedSource, MemoryStore, asked, document, documents, feed_contents


def back_up(mirror):
    shutil.copytree(mirror.home, backup := mirror.home.with_name("backup"))

    def restore():
        shutil.rmtree(mirror.home)
        backup.rename(mirror.home)

    return restore


@pytest.mark.parametrize("release", ["this", "first"])
def test_an_upstream_that_is_restored_and_passes_its_old_serial(tmp_path, first_release, release):
    registry = Registry(papers=12)
    numbers = [paper.number for paper in registry.papers]
    follower = Mirror(tmp_path / "follower", registry)
    with Site(registry) as origin:
        primary = (first_release.mirror if release == "first" else Mirror)(tmp_path / "up", registry, origin)
        primary.run("sync", *numbers[:2])
        restore = back_up(primary)
        primary.run("sync", *numbers[2:5])
        follower.run("follow", primary.folder)
        restore()
        primary.run("sync", *numbers[5:])

    preview = follower.run("follow", primary.folder, "--dry-run").json["dry_run"]
    result = follower.run("follow", primary.folder)
    if release == "this":
        assert result.counts == {"stored": 7, "unchanged": 2} and "restored" in result.json["notes"][0]
        assert preview["documents"] == 27
    else:  # its heads name none before them, so each pack that is new to the follower is looked at
        assert result.counts == {"stored": 7} and preview["documents"] == 21
    assert follower.held() == set(numbers)
    assert follower.run("follow", primary.folder).json["notes"] == []


def test_a_head_from_the_future_is_refused_and_forgotten(upstream, served, follower, registry):
    honest = upstream.offer(registry.papers[:3])
    future = honest.model_copy(update={"serial": 10**9, "time": datetime(2099, 1, 1, tzinfo=UTC)})
    served.fail(FEED_HEAD, faults.body(future.encode()))
    result = follower.run("follow", served.url, "--max-age", "1d", code=1)
    assert "2099" in result.json["failures"][0] and not follower.held()

    served.heal()
    served.fail(FEED_HEAD, faults.body(future.encode()), times=1)
    assert follower.run("follow", served.url).counts == {"stored": 3}


def test_a_head_that_was_seen_with_a_wrong_clock_does_not_make_honest_ones_old(upstream):
    bookmark, head = Bookmark(), upstream.publish()
    future = head.model_copy(update={"serial": 10**9, "time": head.time + timedelta(days=9999)})
    bookmark.meet(FeedReader(future, None), "scope")
    assert not bookmark.is_ahead_of(FeedReader(head, None), signed=True)


def test_an_upstream_that_went_back_rolls_nothing_back(upstream, served, follower, registry):
    paper = registry.papers[0]
    upstream.offer([paper])
    restore = upstream.back_up()
    registry.update(paper, record=True)
    upstream.offer([paper], [Kind.BUNDLE, Kind.RECORD])
    follower.run("follow", served.url)
    before = feed_contents(follower.store)
    follower.store.delete_many([key_for(Kind.RECORD, paper.number)])
    restore()
    upstream.offer(registry.papers[1:])

    asked(served)
    result = follower.run("follow", served.url, "--hints", "none", code=None)
    assert result.counts["stored"] == 7 and before.items() <= feed_contents(follower.store).items()
    assert follower.store.read(key_for(Kind.RECORD, paper.number)) in (
        None,
        before[Kind.RECORD, paper.number],
    )


class Reader:
    """A follower's bookkeeping alone, which takes whatever the packs say."""

    def __init__(self, source):
        self.source, self.bookmark, self.held = source, Bookmark(), {}

    def entries(self, pack):
        return feed.read_index(pack, self.source.store.read)

    def follow(self, packs_at_most):
        """Gives whether it started again."""
        reader, bookmark = FeedReader.of_store(self.source.store), self.bookmark
        went_back = bookmark.meet(reader, "scope")
        listed = reader.packs(bookmark.cursor.serial)
        packs = list(filter(bookmark.needs, listed))
        for pack in packs[:packs_at_most]:
            place = bookmark.place_in(pack)
            self.held |= {
                (entry.name, entry.sha256): None for entry in self.entries(pack) if entry.serial > place
            }
            bookmark.mark_read(pack)
        if len(packs) <= packs_at_most:
            bookmark.catch_up(reader, listed)
        return bool(went_back)


@pytest.mark.parametrize("seed", range(4))
def test_compaction_is_never_taken_for_a_restore_and_never_hides_one(seed):
    random = Random(seed)
    small = replace(LIMITS, pack_documents=10, packs_in_head=8, small_packs=2, serials_per_catalogue_page=50)
    source = FeedSource(MemoryStore(), limits=small)
    source.publish(documents(range(30)))
    reader, restore, is_restored, alarms = Reader(source), source.back_up(), False, 0
    for step in range(1, 150):
        source.publish(documents(random.sample(range(60), random.randrange(8)), step))
        match random.randrange(20):
            case 0:
                restore = source.back_up()
            case 1:
                restore()
                is_restored = True
                source.publish(documents(random.sample(range(60), random.randrange(60)), -step))
            case 2 | 3:
                kind, name, _ = document(random.randrange(60))
                source.ledger.holdings.forget(kind, name)
                source.withdrawals = WithdrawalLog(withdrawals=[Withdrawal(target=name, at=str(step), by="")])
                source.purge(kind, name, source.withdrawals.announced())
        if random.randrange(3):
            continue
        packs_at_most = random.choice([1, 1000])
        started_again = reader.follow(packs_at_most)
        assert is_restored or not started_again
        alarms += started_again
        is_restored &= not started_again
        if packs_at_most > 1:
            live = {entry.name: entry.sha256 for pack in source.packs() for entry in reader.entries(pack)}
            assert live.items() <= reader.held.keys()
    assert alarms


def test_a_follower_that_has_lost_much_gets_it_back_from_the_packs(upstream, served, follower, registry):
    upstream.offer(registry.papers[:1])
    follower.run("follow", served.url)
    shutil.copytree(follower.folder, backup := follower.home / "backup")
    upstream.offer([registry.add() for _ in range(40)])
    follower.run("follow", served.url)
    shutil.rmtree(follower.folder)
    backup.rename(follower.folder)

    follower.run("follow", served.url)
    assert len(follower.held()) == 41 and not served.requests("bundle.json")
    assert feed_contents(follower.store) == feed_contents(upstream.store)
    assert follower.run("follow", served.url).counts == {}
