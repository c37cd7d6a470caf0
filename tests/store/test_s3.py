import socket
import time
import traceback
from dataclasses import replace
from urllib.request import urlopen

import pytest

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.store import layout
from mirror_spider.store.base import ABSENT, Stored, Write
from mirror_spider.store.connect import open_store
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.s3.connection import RetryPolicy
from mirror_spider.store.s3.store import PROBES, S3Store
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.s3_proxy import Fault, FaultyProxy

BUNDLE = layout.key_for("bundle", "A" * 26)
SMALL_PARTS = replace(LIMITS, upload_part_bytes=5 * MIB)
WITHOUT_CONDITIONS = [Fault.REFUSE_CONDITIONS, Fault.IGNORE_CONDITIONS]


@pytest.fixture
def store(s3_proxy):
    return s3_proxy.store(SMALL_PARTS)


@pytest.fixture
def large_file(tmp_path):
    (path := tmp_path / "large").write_bytes(b"x" * (5 * MIB + 1))
    return path


def test_plain_http_serves_an_object_with_its_headers(bucket):
    bucket.store().put(BUNDLE, b"{}")
    bucket.make_public()
    with urlopen(f"{bucket.http_url}/{BUNDLE}") as reply:
        assert reply.read() == b"{}"
        assert reply.headers["Content-Type"] == "application/json"
        assert reply.headers["Cache-Control"] == layout.cache_control(BUNDLE)


def test_a_prefix_keeps_to_itself(moto_bucket):
    for key in ("mirror/", "mirror/folder/", "mirror/key", "mirror2/key"):
        moto_bucket.client.put_object(Bucket=moto_bucket.name, Key=key, Body=b"")
    whole = open_store(f"s3://{moto_bucket.name}", endpoint_url=moto_bucket.endpoint)
    assert [entry.key for entry in moto_bucket.store().scan()] == ["key"]
    assert [entry.key for entry in whole.scan()] == ["mirror/key", "mirror2/key"]


def test_a_new_object_costs_one_plain_request(store, s3_proxy):
    store.put(BUNDLE, b"{}", ABSENT)
    [request] = s3_proxy.log
    assert request.headers["if-none-match"] == "*"
    assert not [name for name in request.headers if name == "expect" or "checksum" in name or "acl" in name]


@pytest.mark.parametrize("fault", [Fault.INTERNAL_ERROR, Fault.SLOW_DOWN, Fault.DOWN, Fault.LOST_REPLY])
def test_a_burst_of_faults_passes(store, s3_proxy, fault):
    rules = [s3_proxy.fail(fault, method=method, times=3) for method in ("PUT", "GET", "DELETE")]
    version = store.put("key", b"x")
    assert store.get("key") == Stored(b"x", version)
    store.delete_many(["key"])
    assert list(store.scan()) == []
    assert [rule.hits for rule in rules] == [3, 3, 3]


def test_a_listing_goes_on_after_a_fault_between_pages(store, s3_proxy):
    store.put_many([Write(key, b"") for key in "abcde"])
    store.page_keys = 2
    s3_proxy.fail(Fault.SLOW_DOWN, after=1, times=1)
    s3_proxy.fail(Fault.CUT_BODY, after=2, times=1)
    assert [entry.key for entry in store.scan()] == list("abcde")
    assert len(s3_proxy.requests("GET")) == 5


def test_a_cut_body_is_fetched_again_and_never_returned(store, s3_proxy, tmp_path):
    store.put("key", b"x" * 1000)
    s3_proxy.fail(Fault.CUT_BODY, times=2)
    assert store.get("key").body == b"x" * 1000
    s3_proxy.fail(Fault.CUT_BODY)
    with pytest.raises(StoreError):
        store.download("key", tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


def test_a_lost_reply_to_a_conditional_write_is_a_success(bucket):
    with FaultyProxy(bucket) as proxy:
        store, version = proxy.store(), ABSENT
        for body in (b"first", b"second"):
            proxy.fail(Fault.LOST_REPLY, method="PUT", times=1)
            version = store.put("key", body, version)
            assert store.get("key") == Stored(body, version)
        assert [request.status for request in proxy.requests("PUT")] == [None, 412, None, 412]


def test_a_real_conflict_after_a_retry_is_still_one(store, s3_proxy):
    store.put("key", b"theirs")
    s3_proxy.fail(Fault.LOST_REPLY, times=1)
    assert store.put("key", b"ours", ABSENT) is None


def test_overlapping_conditional_writes_are_a_conflict(store, s3_proxy):
    s3_proxy.fail(Fault.CONFLICT)
    assert store.put("key", b"x", ABSENT) is None


@pytest.mark.parametrize(
    ("fault", "words", "tries"),
    [
        (Fault.EXPIRED_TOKEN, "expired.*Renew", 2),
        (Fault.ACCESS_DENIED, "denied.*ListBucket", 1),
        (Fault.WRONG_KEY, "does not accept the credentials", 1),
        (Fault.NO_BUCKET, "bucket does not exist", 1),
        (Fault.NO_BACKEND, "refused the request.*--endpoint-url", 1),
        (Fault.CLOCK_SKEW, "clock", 1),
        (Fault.FULL, "storage is full", 1),
        (Fault.CAP_EXCEEDED, "reached its cap.*Raise the cap", 1),
        (Fault.LOGIN_PAGE, "not answer like an S3 server", 1),
        (Fault.SLOW_DOWN, "keeps failing.*503", RetryPolicy.tries),
        (Fault.DOWN, "unreachable", RetryPolicy.tries),
    ],
)
def test_a_lasting_fault_is_explained_without_credentials(store, s3_proxy, fault, words, tries):
    s3_proxy.fail(fault)
    for use in (lambda: store.get("key"), lambda: store.put("key", b"", ABSENT), lambda: list(store.scan())):
        s3_proxy.log.clear()
        with pytest.raises(StoreError, match=words) as caught:
            use()
        shown = "".join(traceback.format_exception(caught.value))
        assert ACCESS_KEY not in shown and SECRET_KEY not in shown
        assert len(s3_proxy.log) == tries


def test_a_redirect_that_names_a_region_is_followed_once(store, s3_proxy):
    s3_proxy.fail(Fault.WRONG_REGION, times=1)
    assert store.put("key", b"x")
    assert [entry.key for entry in store.scan()] == ["key"]
    s3_proxy.fail(Fault.WRONG_REGION)
    for use in (lambda: store.get("key"), lambda: store.put("key", b"", ABSENT), lambda: list(store.scan())):
        with pytest.raises(StoreError, match=r"another region.*eu-west-1"):
            use()
    regions = [request.headers["authorization"].split("/")[2] for request in s3_proxy.log]
    assert regions == ["us-east-1", *["eu-west-1"] * 5]


def test_a_redirect_that_names_no_region_is_not_chased(store, s3_proxy):
    s3_proxy.region = None
    s3_proxy.fail(Fault.WRONG_REGION)
    with pytest.raises(StoreError, match="another region"):
        store.get("key")
    assert len(s3_proxy.log) == 1


def test_a_missing_bucket_is_not_an_empty_store(bucket):
    with pytest.raises(StoreError, match="bucket does not exist"):
        open_store("s3://no-such-bucket", endpoint_url=bucket.endpoint).get("key")


def test_a_wrong_secret_is_explained(minio_bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    with pytest.raises(StoreError, match="does not accept the credentials"):
        minio_bucket.store().get("key")


@pytest.mark.parametrize("unset", [["AWS_SECRET_ACCESS_KEY"], ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"]])
def test_missing_credentials_are_explained(s3_proxy, monkeypatch, unset):
    for name in unset:
        monkeypatch.delenv(name)
    with pytest.raises(StoreError, match="no credentials"):
        s3_proxy.store().get("key")


def test_a_closed_port_is_unreachable():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        store = S3Store("s3://bucket", endpoint_url=endpoint, policy=RetryPolicy(retry_unreachable_for=0))
        with pytest.raises(StoreError, match=f"{endpoint} is unreachable"):
            store.get("key")


def test_a_silent_server_gets_two_tries_once_time_is_up(s3_proxy):
    s3_proxy.fail(Fault.HANG)
    with pytest.raises(StoreError, match="does not answer"):
        s3_proxy.store(replace(LIMITS, store_read_seconds=0.3), retry_for=0).get("key")
    assert len(s3_proxy.log) <= 2


def test_a_batch_stops_at_its_first_failure(store, s3_proxy):
    s3_proxy.fail(Fault.ACCESS_DENIED)
    with pytest.raises(StoreError):
        store.put_many([Write(str(n), b"") for n in range(500)])
    assert len(s3_proxy.log) <= 2 * LIMITS.store_connections  # one round in bulk, and one to learn the cause


def test_the_fence_is_asked_before_each_try(store, s3_proxy):
    def fence():
        if s3_proxy.log:
            raise LockedError("lost")

    store.use_guard(StoreGuard(fence))
    s3_proxy.fail(Fault.SLOW_DOWN, times=1)
    with pytest.raises(LockedError):
        store.put("key", b"x")
    assert store.get("key") is None


def test_the_fence_stops_a_large_body_midway(store):
    asked = []

    def fence():
        asked.append(True)
        if len(asked) > 200:  # the 128 blocks are read twice: to be signed, and to be sent
            raise LockedError("lost")

    store.use_guard(StoreGuard(fence))
    with pytest.raises(LockedError):
        store.put("key", b"x" * (4 * MIB))
    assert store.get("key") is None


@pytest.mark.parametrize("fault", WITHOUT_CONDITIONS)
def test_without_conditional_writes_expectations_are_checked_by_reading(store, s3_proxy, fault):
    s3_proxy.fail(fault)
    store.prepare()
    assert not store.conditional
    s3_proxy.log.clear()
    first = store.put("key", b"1", ABSENT)
    assert store.put("key", b"2", ABSENT) is None
    second = store.put("key", b"3", first)
    assert store.put("key", b"4", first) is None
    assert [(entry.key, entry.version) for entry in store.scan()] == [("key", second)]
    assert not any(request.conditional for request in s3_proxy.log)


@pytest.mark.parametrize("probed", [True, False], ids=["coordinator", "worker"])
def test_a_provider_that_matches_only_unquoted_etags_keeps_conditional_writes(minio_bucket, probed):
    with FaultyProxy(minio_bucket) as proxy:
        quoted, store = proxy.fail(Fault.UNQUOTED_ETAGS), proxy.store()
        assert not probed or store.probe_conditional_writes()
        first = store.put("key", b"1", ABSENT)
        second = store.put("key", b"2", first)
        assert store.put("key", b"3", second) and store.put("key", b"4", first) is None
        assert store.conditional and quoted.hits == 1
        assert all(request.conditional for request in proxy.requests("PUT", "key"))


def test_a_true_conflict_is_not_tried_again_unquoted(store, s3_proxy):
    version, rival = store.put("key", b"ours"), s3_proxy.bucket.store()
    store.use_guard(StoreGuard(lambda: rival.put("key", b"theirs")))
    assert store.put("key", b"again", version) is None
    assert [request.headers.get("if-match") for request in s3_proxy.requests("PUT")] == [None, f'"{version}"']


def test_every_write_has_the_checksum_that_object_lock_needs(minio_bucket, large_file):
    with FaultyProxy(minio_bucket) as proxy:  # MinIO checks the value
        rule, store = proxy.fail(Fault.NEEDS_MD5), proxy.store(SMALL_PARTS)
        store.put_many([Write("empty", b""), Write("small", b"x"), Write("large", bytes(2 * MIB))])
        store.upload("parts", large_file)
    assert (rule.hits, len(proxy.requests("PUT"))) == (0, 5)


def test_a_lock_lost_during_an_upload_keeps_it_from_completing(store, s3_proxy, large_file):
    def fence():
        if len(s3_proxy.requests("PUT")) == 2:
            raise LockedError("lost")

    store.use_guard(StoreGuard(fence))
    with pytest.raises(LockedError):
        store.upload("key", large_file)
    assert store.get("key") is None


def test_a_refusal_is_noticed_without_a_probe(store, s3_proxy):
    s3_proxy.fail(Fault.REFUSE_CONDITIONS)
    assert store.put("key", b"x", ABSENT)
    assert not store.conditional


def test_the_probe_runs_once_and_is_not_misled_by_lost_replies(store, s3_proxy):
    s3_proxy.fail(Fault.LOST_REPLY, method="PUT", after=3, times=1)
    assert store.probe_conditional_writes()
    s3_proxy.log.clear()
    assert store.probe_conditional_writes()
    assert s3_proxy.log == []


def test_a_probe_survives_another_runs_clearing_up(store, s3_proxy):
    other = s3_proxy.bucket.store()
    other.put(PROBES + "left-by-a-kill", b"")
    store.use_guard(StoreGuard(lambda: other.prepare() if len(s3_proxy.log) == 1 else None))
    assert store.probe_conditional_writes()
    assert list(other.scan()) == []


def test_the_servers_time_is_known_even_from_a_refusal(store, s3_proxy):
    s3_proxy.clock_offset = 86400
    assert store.server_time() == pytest.approx(time.time() + 86400, abs=600)
    s3_proxy.fail(Fault.CLOCK_SKEW)
    assert store.server_time() == pytest.approx(time.time() + 86400, abs=600)


def test_an_upload_in_parts_survives_lost_replies(minio_bucket, large_file):
    with FaultyProxy(minio_bucket) as proxy:
        proxy.fail(Fault.LOST_REPLY, method="PUT", times=1)
        completion = proxy.fail(Fault.LOST_REPLY, method="POST", after=1, times=1)
        proxy.fail(Fault.NO_UPLOAD, method="POST", after=1)
        proxy.store(SMALL_PARTS).upload("key", large_file)
    assert completion.hits == 1 and len(proxy.requests("PUT")) == 3
    assert minio_bucket.store().get("key").body == large_file.read_bytes()


@pytest.mark.parametrize(
    ("fault", "method", "words"), [(Fault.FULL, "PUT", "full"), (Fault.NO_UPLOAD, "POST", "NoSuchUpload")]
)
def test_a_failed_upload_leaves_the_old_object_and_no_parts(
    store, s3_proxy, large_file, fault, method, words
):
    store.put("key", b"old")
    s3_proxy.fail(fault, method=method, after=1)
    with pytest.raises(StoreError, match=words):
        store.upload("key", large_file)
    assert store.get("key").body == b"old"
    assert "Uploads" not in s3_proxy.bucket.client.list_multipart_uploads(Bucket=store.bucket)
