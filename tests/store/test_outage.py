import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mirror_spider.errors import StoreError
from mirror_spider.limits import LIMITS
from mirror_spider.store.base import ABSENT, Write
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.layout import DESCRIPTOR, key_for
from tests.store.test_lock import eventually
from tests.support.s3_proxy import Fault

BUNDLE = key_for("bundle", "A" * 26)
TRIES = 2
QUICK = replace(LIMITS, first_outage_pause=0.001, longest_outage_pause=0.02)


@pytest.fixture
def store(s3_proxy):
    store = s3_proxy.store(QUICK, tries=TRIES)
    store.use_guard(StoreGuard(wait_outage=60, limits=QUICK))
    return store


@pytest.mark.parametrize(
    "fault", [Fault.SLOW_DOWN, Fault.DOWN, Fault.LOST_REPLY, Fault.NO_BACKEND, Fault.LOGIN_PAGE]
)
def test_a_store_that_took_a_document_is_waited_for(store, s3_proxy, caplog, fault):
    caplog.set_level(logging.WARNING, "mirror_spider")
    store.put(BUNDLE, b"{}")
    rule = s3_proxy.fail(fault, times=8)
    assert store.put("key", b"x", ABSENT) == store.get("key").version
    assert rule.hits == 8
    began, ended = caplog.messages
    assert "Waiting for up to 60 s" in began and "is back" in ended


def test_so_is_one_that_gave_a_document(store, s3_proxy):
    s3_proxy.bucket.store().put(BUNDLE, b"{}")
    store.get(BUNDLE)
    s3_proxy.fail(Fault.INTERNAL_ERROR, times=8)
    assert [entry.key for entry in store.scan()] == [BUNDLE]


def test_one_that_did_neither_fails_at_once(store, s3_proxy):
    store.put(DESCRIPTOR, b"{}")
    assert store.get(BUNDLE) is None
    rule = s3_proxy.fail(Fault.SLOW_DOWN)
    with pytest.raises(StoreError, match="keeps failing"):
        store.put(BUNDLE, b"{}")
    assert rule.hits == TRIES


@pytest.mark.parametrize("fault", [Fault.ACCESS_DENIED, Fault.FULL, Fault.NO_BUCKET])
def test_a_refusal_is_no_outage(store, s3_proxy, fault):
    store.put(BUNDLE, b"{}")
    rule = s3_proxy.fail(fault)
    with pytest.raises(StoreError):
        store.put("key", b"x")
    assert rule.hits == 1


def test_one_request_asks_for_a_whole_batch(store, s3_proxy):
    store.put(BUNDLE, b"{}")
    rule = s3_proxy.fail(Fault.SLOW_DOWN)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(store.put_many, [Write(f"key{n}", b"x") for n in range(8)])
        eventually(lambda: rule.hits > 8 * TRIES + 5)
        asked = [len(s3_proxy.requests(key=f"key{n}")) for n in range(8)]
        s3_proxy.heal()
    assert sum(count > TRIES for count in asked) == 1
    assert all(batch.result())


@pytest.mark.parametrize("ends_by", ["time", "stop"])
def test_the_wait_ends_for_all_and_is_not_repeated(store, s3_proxy, ends_by):
    rule = s3_proxy.fail(Fault.SLOW_DOWN, key="key")
    may_stop = ends_by == "stop"
    patience = 60 if may_stop else 0.2
    store.use_guard(
        StoreGuard(wait_outage=patience, should_stop=lambda: may_stop and rule.hits > 12, limits=QUICK)
    )
    store.put(BUNDLE, b"{}")
    with pytest.raises(StoreError, match="keeps failing"):
        store.put_many([Write(f"key{n}", b"x") for n in range(4)])
    may_stop, before = False, rule.hits
    with pytest.raises(StoreError, match="keeps failing"):
        store.put("key", b"x")
    assert rule.hits == before + TRIES


def test_a_worker_goes_on_from_what_the_run_knows(store, s3_proxy):
    s3_proxy.fail(Fault.REFUSE_CONDITIONS)
    store.put(BUNDLE, b"{}", ABSENT)
    in_worker = s3_proxy.store(QUICK, tries=TRIES)
    in_worker.take_over(store.handover(), fence=lambda: None, should_stop=lambda: False)
    s3_proxy.fail(Fault.SLOW_DOWN, times=8)
    assert not in_worker.conditional and in_worker.put("key", b"x")


def test_a_run_that_has_failed_waits_no_more(store, s3_proxy):
    store.guard.stop_waiting()
    store.put(BUNDLE, b"{}")
    rule = s3_proxy.fail(Fault.SLOW_DOWN)
    with pytest.raises(StoreError, match="keeps failing"):
        store.put("key", b"x")
    assert rule.hits == TRIES
