"""A bucket's versioning, Object Lock and lifecycle rules, as they bear on a mirror."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from mirror_spider.store.s3.failures import code_of, is_refusal, status_of

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_NOT_SET = ("NoSuchLifecycleConfiguration", "ObjectLockConfigurationNotFoundError")


@dataclass(frozen=True)
class BucketSettings:
    """None where the provider, or the credentials' rights, will not say."""

    #: True also if versioning is suspended, which keeps the versions that there are.
    versioned: bool | None
    #: Object Lock retains each new object by default.
    locked: bool | None
    #: A lifecycle rule does this under the whole of the store's prefix.
    expires_old_versions: bool | None
    aborts_uploads: bool | None


def read_settings(client: "S3Client", bucket: str, prefix: str) -> BucketSettings:
    def ask(operation: Callable[..., Mapping[str, Any]]) -> Mapping[str, Any] | None:
        try:
            return operation(Bucket=bucket)
        except ClientError as error:
            if not is_refusal(error):
                raise
            return {} if code_of(error) in _NOT_SET else None

    versioned = locked = expires_old_versions = aborts_uploads = None
    versioning = ask(client.get_bucket_versioning)
    if versioning is not None:
        versioned = "Status" in versioning
    object_lock = ask(client.get_object_lock_configuration)
    if object_lock is not None:
        locked = bool(object_lock.get("ObjectLockConfiguration", {}).get("Rule"))
    lifecycle = ask(client.get_bucket_lifecycle_configuration)
    if lifecycle is not None:
        rules = [rule for rule in lifecycle.get("Rules", ()) if _covers(rule, prefix)]
        expires_old_versions = any("NoncurrentVersionExpiration" in rule for rule in rules)
        aborts_uploads = any("AbortIncompleteMultipartUpload" in rule for rule in rules)
    return BucketSettings(versioned, locked, expires_old_versions, aborts_uploads)


def delete_old_versions(
    client: "S3Client", bucket: str, prefix: str, fence: Callable[[], None]
) -> bool | None:
    """Delete the versions that are not the latest. False if one is refused; None if they may not be listed."""
    pages = client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix)
    try:
        # A key's latest delete marker stays: removing it could bring an older version back.
        old = [
            (entry["Key"], entry["VersionId"])
            for page in pages
            for entry in (*page.get("Versions", ()), *page.get("DeleteMarkers", ()))
            if entry.get("IsLatest") is False and entry["Key"].startswith(prefix)
        ]
    except ClientError as error:
        if not is_refusal(error):
            raise
        return True if status_of(error) == 501 else None  # a provider without versions
    erased = True
    for key, version in old:
        fence()
        try:
            client.delete_object(Bucket=bucket, Key=key, VersionId=version)
        except ClientError as error:
            if not is_refusal(error):
                raise
            if status_of(error) != 404:
                erased = False
    return erased


def _covers(rule: Mapping[str, Any], prefix: str) -> bool:
    """Whether a lifecycle rule applies to every object under the prefix."""
    if rule.get("Status") != "Enabled":
        return False
    conditions = rule.get("Filter", {})
    if conditions.keys() - {"Prefix"}:
        return False
    return prefix.startswith(conditions.get("Prefix", rule.get("Prefix", "")))
