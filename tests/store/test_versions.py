"""Buckets with versioning, Object Lock and lifecycle rules."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import boto3
import pytest

from mirror_spider.limits import LIMITS, MIB
from mirror_spider.store.base import Write
from mirror_spider.store.connect import acquire
from mirror_spider.store.lease import LEASE
from mirror_spider.store.s3.bucket import BucketSettings
from tests.store.test_lock import QUICK, eventually
from tests.support.s3 import Bucket
from tests.support.s3_proxy import Fault

DEPLOY = Path(__file__).parents[2] / "deploy/s3"
LIFECYCLE = json.loads((DEPLOY / "lifecycle.json").read_text())


@pytest.fixture(params=["minio", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def versioned(request):
    return request.getfixturevalue(f"{request.param}_bucket").keep_versions()


@pytest.fixture
def locked(minio_server):
    bucket = Bucket(minio_server, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
    bucket.client.put_object_lock_configuration(
        Bucket=bucket.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    return bucket


@pytest.mark.parametrize("size", [1, 5 * MIB + 1])
def test_uploads_do_not_pile_up(versioned, tmp_path, size):
    for byte in (b"1", b"2"):
        (tmp_path / "ledger").write_bytes(byte * size)
        versioned.store(replace(LIMITS, upload_part_bytes=5 * MIB)).upload("ledger", tmp_path / "ledger")
    assert [(key, body[:1]) for key, body in versioned.versions()] == [("ledger", b"2")]


def test_only_the_old_versions_that_are_named_are_erased(versioned):
    store = versioned.store()
    for body in (b"old", b"new"):
        store.put_many([Write(key, body) for key in ("a/deleted", "a/replaced", "b")])
    store.delete_many(["a/deleted"])
    assert store.erase_old_versions(["a/"]) == []
    assert versioned.versions() == [("a/replaced", b"new"), ("b", b"new"), ("b", b"old")]
    assert store.get_many(["a/deleted"]) == [None]


def test_a_lease_leaves_no_versions_and_erases_those_of_earlier_runs(s3_proxy):
    bucket = s3_proxy.bucket.keep_versions()
    bucket.store().put(LEASE, b'{"host": "private-name"}')
    acquire(bucket.store(), "short").release()
    assert [key for key, _ in bucket.versions() if key == LEASE] == []
    lock = acquire(s3_proxy.store(replace(QUICK, lease_release_seconds=60)), "me")
    eventually(lambda: len(s3_proxy.requests("PUT", "lease")) > 3)
    assert s3_proxy.requests("DELETE", "lease")
    lock.release()
    assert [key for key, _ in bucket.versions() if key == LEASE] == []


def test_under_object_lock_writes_work_and_what_remains_is_named(locked, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "mirror_spider")
    store = locked.store()
    store.put_many([Write("deleted", b"x"), Write("kept", b"x")])
    store.delete_many(["deleted"])
    assert store.erase_old_versions(["deleted", "kept"]) == ["deleted"]
    assert store.get("deleted") is None
    (tmp_path / "ledger").write_bytes(b"x")
    for _ in range(2):
        store.upload("ledger", tmp_path / "ledger")
    [warning] = caplog.messages
    assert "stays as an old version" in warning


@pytest.mark.parametrize("keeps_versions", [True, False])
def test_without_the_right_to_list_versions_the_bucket_is_judged_by_its_replies(s3_proxy, keeps_versions):
    if keeps_versions:
        s3_proxy.bucket.keep_versions()
    (store := s3_proxy.store()).put("key", b"x")
    s3_proxy.fail(Fault.ACCESS_DENIED)
    assert store.erase_old_versions(["key"]) == (["key"] if keeps_versions else [])


def test_settings_are_read_or_left_open(s3_proxy, locked):
    bucket, store = s3_proxy.bucket, s3_proxy.store()
    assert store.bucket_settings() == BucketSettings(False, False, False, False)
    assert locked.store().bucket_settings() == BucketSettings(True, True, False, False)
    bucket.keep_versions()
    for prefix, covered in (("", True), ("mirror/", True), ("other/", False), ("mirror/pith/", False)):
        rules = [rule | {"Filter": {"Prefix": prefix}} for rule in LIFECYCLE["Rules"]]
        bucket.client.put_bucket_lifecycle_configuration(
            Bucket=bucket.name, LifecycleConfiguration={"Rules": rules}
        )
        assert store.bucket_settings() == BucketSettings(True, False, covered, covered)
    s3_proxy.fail(Fault.ACCESS_DENIED)
    assert store.bucket_settings() == BucketSettings(None, None, None, None)


def test_the_iam_policy_allows_erasing_and_inspecting(minio_bucket, monkeypatch):
    policy = (
        (DEPLOY / "iam-policy.json").read_text().replace("example-mirror", minio_bucket.keep_versions().name)
    )
    keys = (
        boto3.Session()
        .client("sts", endpoint_url=minio_bucket.endpoint)
        .assume_role(
            RoleArn="arn:aws:iam::000000000000:role/mirror",
            RoleSessionName="mirror",
            Policy=json.dumps(json.loads(policy)),
        )["Credentials"]
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    (store := minio_bucket.store()).put("key", b"x")
    store.delete_many(["key"])
    assert store.erase_old_versions(["key"]) == minio_bucket.versions() == []
    assert store.bucket_settings() == BucketSettings(True, False, False, False)
