"""From an address to a store."""

from pathlib import Path

from mirror_spider.errors import UsageError
from mirror_spider.store.base import Store
from mirror_spider.store.disk import explained
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.names import S3_SCHEME, normal_address

__all__ = ["normal_address", "open_store"]


def open_store(address: str, *, endpoint_url: str | None = None, profile: str | None = None) -> Store:
    """Opens no connection and creates nothing. A missing folder reads as empty until the first write."""
    address = normal_address(address)
    if address.startswith(S3_SCHEME):
        from mirror_spider.store.s3 import S3Store  # boto3 is slow to import

        return S3Store(address, endpoint_url=endpoint_url, profile=profile)
    root = Path(address)
    with explained("open", address):
        nearest = next(path for path in (root, *root.parents) if path.exists())
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is a file, not a folder.", "Give a folder, or s3://bucket/prefix.")
    return FolderStore(root)
