"""What publishing costs over years, and what it survives. The documents are small stand-ins."""

import time
from dataclasses import replace
from random import Random

import pytest

from mirror_spider.errors import StoreError
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.pith import Kind
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import FEED_FILES, FEED_HEAD, key_for
from tests.support.feeds import FeedSource, MemoryStore, document, documents, feed_contents

HEAD_BYTES = 40_000


def by_name(listed):
    return {(kind, name): body for kind, name, body in listed}


def feed_files(store):
    return {item.key for item in store.scan(FEED_FILES)}


@pytest.fixture
def source(tmp_path, clock):
    return FeedSource(FolderStore(tmp_path), clock=clock)


@pytest.fixture
def clock():
    class Clock:
        now = time.time()

        def __call__(self):
            self.now += 0.001
            return self.now

    return Clock()


def test_packs_hold_one_kind_close_when_full_and_precede_the_head():
    source = FeedSource(MemoryStore())
    large = [(Kind.RECORD, *document(index, size=7 * MIB)[1:]) for index in range(5)]
    source.publish(everything := documents(range(2100)) + large)

    assert [pack.documents for pack in source.packs(Kind.BUNDLE)] == [1000, 1000, 100]
    assert [pack.documents for pack in source.packs(Kind.RECORD)] == [4, 1]
    assert feed_contents(source.store) == by_name(everything)
    assert source.store.written.index(FEED_HEAD) == len(source.store.written) - 1

    before = source.head
    source.store.written.clear()
    after = source.publish()
    assert source.store.written == [FEED_HEAD]
    assert (after.serial, after.packs) == (before.serial, before.packs) and after.time > before.time


def live_through(hours, first, per_hour, clock, limits=LIMITS):
    """Hourly runs that add and replace documents, with a follower after each. Gives the source."""
    source, random = FeedSource(store := MemoryStore(), None, limits, clock), Random(5)
    held = by_name(documents(range(first)))
    head = source.publish(documents(range(first)))
    read_to, known = head.serial, set(source.packs())
    changed = packed = downloaded = largest_head = 0
    for hour in range(1, hours):
        clock.now += 3600
        count = len(held)
        replaced = random.sample(range(count), random.randrange(2 * per_hour))
        news = documents([*replaced, *range(count, count + random.randrange(per_hour))], hour)
        held |= by_name(news)
        head = source.publish(news)
        packs = source.packs()

        needed = [pack for pack in packs if pack.last_serial > read_to]
        assert len(needed) == bool(news), "a current follower reads one pack, or none"
        read_to = head.serial
        changed += len(news)
        assert head.serial == first + changed
        downloaded += sum(pack.documents for pack in needed)
        packed += sum(pack.documents for pack in packs if pack not in known)
        known = set(packs)
        largest_head = max(largest_head, len(store.read(FEED_HEAD)))
        assert sum(pack.documents for pack in packs) == head.serial, "no entry is dropped"

    print(
        f"{len(held)} documents in {len(packs)} packs; head up to {largest_head} bytes; a first copy reads"
        f" {head.serial / len(held):.2f}; each change packed {packed / changed:.1f}"
        f" and read {downloaded / changed:.1f} times"
    )
    assert feed_contents(store) == held
    assert largest_head < HEAD_BYTES and head.catalogue
    assert packed < 10 * changed and downloaded < 5 * changed
    assert len(packs) < 3 * head.serial / limits.pack_documents + 20
    assert len(feed_files(store)) < 2 * len(packs) + 200, "dropped files do not pile up"
    return source


def test_months_of_hourly_runs_with_small_packs(clock):
    small = replace(LIMITS, pack_documents=20, packs_in_head=16, serials_per_catalogue_page=500)
    source = live_through(600, 300, 3, clock, small)

    assert len(source.head.packs) <= 16 and len(source.head.catalogue) > 1
    source.store.objects = {FEED_HEAD: source.store.read(FEED_HEAD)}
    assert source.packs(after=source.head.serial - 1), "a current follower needs no catalogue page"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_year_of_hourly_runs(clock):
    live_through(365 * 24, 40_000, 8, clock)


def test_one_change_never_rewrites_a_full_pack(source):
    full = set(source.publish(documents(range(3000))).packs)
    for index in range(40):
        source.publish(documents([75 * index], revision=1))
    assert full < set(source.packs()) and len(source.packs()) <= 4 + LIMITS.small_packs


def test_a_dropped_pack_stays_for_a_day(source, clock):
    (old,) = source.publish(documents(range(4))).packs
    while old in source.packs():
        source.publish(documents(range(4), revision=source.head.serial))
    clock.now += LIMITS.feed_grace - 60
    source.publish()
    assert {old.key, old.index.key} <= feed_files(source.store)
    clock.now += 120
    source.publish()
    assert feed_files(source.store) == {file.key for pack in source.packs() for file in (pack, pack.index)}


def test_runs_that_always_reach_their_time_limit_still_compact(source, clock):
    for index in range(40):
        clock.now += LIMITS.feed_grace
        source.publish(documents([index]), stopping=True)
    assert len(source.packs()) <= LIMITS.small_packs + 1
    assert len(feed_files(source.store)) < 50
    assert feed_contents(source.store) == by_name(documents(range(40)))


def test_a_run_that_dies_before_the_head_is_made_good(clock):
    source = FeedSource(store := MemoryStore(), clock=clock)
    before = source.publish(documents(range(3)))
    store.refused = FEED_HEAD
    with pytest.raises(StoreError):
        source.publish(documents([3]))
    assert source.head == before

    store.refused = None
    source.publish(documents([4]), thorough=True)
    clock.now += 2 * LIMITS.feed_grace
    source.publish()
    assert feed_contents(store) == by_name(documents(range(5)))
    assert len(feed_files(store)) == 2 * len(source.packs())


def test_a_lost_ledger_keeps_the_session_and_packs_only_what_is_missing(source):
    before = source.publish(documents(range(5)))
    source.ledger = Ledger(None)
    after = source.publish(documents(range(6)), thorough=True)
    assert (after.session, after.serial, after.packs[:1]) == (before.session, 6, before.packs)


@pytest.mark.parametrize("accident", ["deleted", "damaged", "rolled back"])
def test_a_lost_head_starts_a_new_session_with_everything(source, accident):
    old = source.publish(documents(range(2)))
    source.publish(documents([2]))
    if accident == "deleted":
        source.store.delete_many([FEED_HEAD])
    else:
        source.store.put(FEED_HEAD, b"{" if accident == "damaged" else old.encode())
    assert source.publish().session != old.session
    assert feed_contents(source.store) == by_name(documents(range(3)))


def test_a_store_that_goes_back_to_an_earlier_session_gets_a_third(source):
    first = source.publish(documents(range(2)))
    source.store.delete_many([FEED_HEAD])
    second = source.publish()
    source.store.put(FEED_HEAD, first.encode())
    source.writer().publish(source.withdrawals, renew=False, should_stop=lambda: False)
    assert source.head.session not in (first.session, second.session) and source.head.time > second.time


def test_purging_reaches_superseded_and_dropped_copies_and_moves_the_serial(source):
    source.publish(documents([0]))
    source.publish(documents(range(5), revision=1))
    before = source.publish(documents([0], revision=2))
    kind, name, _ = document(0)
    source.store.delete_many([key_for(kind, name)])
    source.ledger.holdings.forget(kind, name)
    withdrawals = WithdrawalLog(withdrawals=[Withdrawal(target=name, at="", by="")]).announced()
    source.purge(kind, name, withdrawals)

    (pack,) = source.packs()
    assert feed_files(source.store) == {pack.key, pack.index.key, source.head.withdrawals.key}
    assert feed_contents(source.store) == by_name(documents(range(1, 5), revision=1))
    assert source.head.serial > before.serial and source.head.time == before.time
