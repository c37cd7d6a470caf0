"""`check` on the folders and buckets of the mirror and its state."""

import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mirror_spider.check.check_result import CheckResult
from mirror_spider.errors import Exit, StoreError
from mirror_spider.store.base import Store
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import PRIVATE

if TYPE_CHECKING:
    from mirror_spider.store.s3.store import S3Store

_APPLY_LIFECYCLE = "Apply deploy/s3/lifecycle.json to the bucket."


def check_rights(name: str, store: Store) -> Iterator[CheckResult]:
    if isinstance(store, FolderStore) and not store.root.exists():
        parent = next(folder for folder in store.root.parents if folder.exists())
        yield _can_create(name, store.root, parent)
        return
    key = f"{PRIVATE}check-{uuid.uuid4().hex}"
    for right, attempt in (
        ("writing", lambda: store.put(key, b"check")),
        ("listing", lambda: list(store.scan(PRIVATE))),
        ("deleting", lambda: store.delete_many([key])),
    ):
        try:
            attempt()
        except StoreError as error:
            yield CheckResult.from_error(f"{name}: {right}", error)
        else:
            yield CheckResult(f"{name}: {right}", store.address)
    with suppress(StoreError):  # already reported as a missing right
        if store.erase_old_versions([key]):
            yield CheckResult(
                f"{name}: erasing old versions",
                "They cannot be erased, so withdrawn records remain and each upload of a ledger stays.",
                "Allow s3:ListBucketVersions and s3:DeleteObjectVersion, unless Object Lock is the cause.",
            )


def check_conditional_writes(store: "S3Store") -> CheckResult:
    if store.probe_conditional_writes():
        return CheckResult("store: conditional writes", "The provider honours them.")
    fix = "The lease is then best effort: never start two runs on this mirror at once."
    return CheckResult("store: conditional writes", "The provider refuses or ignores them.", fix)


def check_bucket(name: str, store: "S3Store") -> Iterator[CheckResult]:
    """`name` is "store" or "state"."""
    settings = store.bucket_settings()
    check = f"{name}: versioning"
    if settings.versioned is None:
        fix = "Allow what deploy/s3/iam-policy.json lists, or look at the bucket's settings yourself."
        yield CheckResult(
            check,
            "It cannot be read: the provider has no such setting, or the credentials lack the right.",
            fix,
        )
    elif not settings.versioned:
        yield CheckResult(check, "It is off.")
    elif settings.expires_old_versions:
        yield CheckResult(check, "It is on, and old versions expire.")
    else:
        detail = "It is on, and no rule can be seen that expires old versions, which are billed."
        yield CheckResult(check, detail, _APPLY_LIFECYCLE)
    if settings.locked:
        detail = (
            "Each upload of the ledger stays until its retention ends."
            if name == "state"
            else "A withdrawn record cannot be erased until its retention ends."
        )
        yield CheckResult(f"{name}: Object Lock", detail, "Use a bucket without a default retention.")
    if name == "state" and settings.aborts_uploads is False:
        detail = "No rule removes what a killed run has uploaded of the ledger, which is billed."
        yield CheckResult(f"{name}: unfinished uploads", detail, _APPLY_LIFECYCLE)


def _can_create(name: str, folder: Path, parent: Path) -> CheckResult:
    if os.access(parent, os.W_OK | os.X_OK):
        return CheckResult(f"{name}: writing", f"{folder} can be created.")
    fix = "Create it, and give it to the user that runs the mirror."
    return CheckResult(f"{name}: writing", f"{folder} cannot be created in {parent}.", fix, Exit.BROKEN)
