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

    versioning, lock = ask(client.get_bucket_versioning), ask(client.get_object_lock_configuration)
    lifecycle = ask(client.get_bucket_lifecycle_configuration)
    actions = {name for rule in (lifecycle or {}).get("Rules", ()) if _covers(rule, prefix) for name in rule}
    return BucketSettings(
        None if versioning is None else "Status" in versioning,
        None if lock is None else bool(lock.get("ObjectLockConfiguration", {}).get("Rule")),
        None if lifecycle is None else "NoncurrentVersionExpiration" in actions,
        None if lifecycle is None else "AbortIncompleteMultipartUpload" in actions,
    )


def erase(client: "S3Client", bucket: str, prefix: str, fence: Callable[[], None]) -> bool | None:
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
            erased = erased and status_of(error) == 404
    return erased


def _covers(rule: Mapping[str, Any], prefix: str) -> bool:
    where = rule.get("Filter", {})
    start = where.get("Prefix", rule.get("Prefix", ""))
    return rule.get("Status") == "Enabled" and where.keys() <= {"Prefix"} and prefix.startswith(start)
