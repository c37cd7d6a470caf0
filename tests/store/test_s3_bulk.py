"""A large batch of writes takes another way to the bucket, and must end as each would by itself."""

import pytest

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.store.base import ABSENT, Write
from mirror_spider.store.guard import StoreGuard
from tests.support.s3_proxy import Fault, FaultyProxy

CREATES = [Write(f"{n:02}.json", b"%d" % n, ABSENT) for n in range(20)]


@pytest.fixture
def proxy(minio_bucket):
    with FaultyProxy(minio_bucket) as proxy:
        yield proxy


def versions_in(store):
    return [entry.version for entry in store.scan()]


def test_each_create_is_one_request_and_connections_are_kept(proxy):
    store = proxy.store()
    assert store.put_many(CREATES) == versions_in(proxy.bucket.store())
    for _ in range(5):
        assert store.put_many(CREATES) == [None] * 20
    assert [request.method for request in proxy.log] == ["PUT"] * 120
    assert len({request.port for request in proxy.log}) <= 20
    assert all({"content-md5", "cache-control"} <= request.headers.keys() for request in proxy.log)
    assert {request.headers["content-type"].partition(";")[0] for request in proxy.log} == {
        "application/json"
    }


@pytest.mark.parametrize(
    "fault", [Fault.LOST_REPLY, Fault.DOWN, Fault.SLOW_DOWN, Fault.EXPIRED_TOKEN, Fault.REFUSE_CONDITIONS]
)
def test_a_fault_in_the_batch_changes_no_result(proxy, fault):
    store = proxy.store()
    store.put_many([Write(f"warm/{n}", b"") for n in range(20)])  # a kept connection is what aiohttp retries
    store.put("07.json", b"another's")
    rule = proxy.fail(fault, method="PUT", key="0[57]", times=2)
    written = store.put_many(CREATES)
    assert rule.hits == 2
    held = versions_in(store)[:20]
    assert written == [*held[:7], None, *held[8:]]
    assert store.read("07.json") == b"another's"


def test_a_page_that_is_not_from_s3_is_no_success(proxy):
    proxy.fail(Fault.LOGIN_PAGE)
    with pytest.raises(StoreError, match="S3"):
        proxy.store().put_many(CREATES)


def test_nothing_is_sent_once_the_fence_is_closed(proxy):
    store, allowed = proxy.store(), iter(range(5))

    def fence():
        if next(allowed, None) is None:
            raise LockedError("The lock is lost.")

    store.use_guard(StoreGuard(fence))
    with pytest.raises(LockedError):
        store.put_many(CREATES)
    assert len(proxy.log) == len(versions_in(proxy.bucket.store())) == 5
