"""An upstream that is a folder or a bucket, read as if it were a site."""

import asyncio

from mirror_spider.errors import StoreError
from mirror_spider.net.fetch import FetchError, FetchReason, Stopping
from mirror_spider.net.pool import HostPool
from mirror_spider.store.base import Store


async def read_stored(hosts: HostPool, store: Store, base: str, url: str, limit: int) -> bytes | None:
    if hosts.stopping:
        raise Stopping
    hosts.findings.count(base, "requests")
    try:
        body = await asyncio.to_thread(store.read, url.removeprefix(f"{base}/"))
    except StoreError as error:
        raise FetchError(FetchReason.UNREACHABLE, str(error), host_wide=True) from None
    if body is not None and len(body) > limit:
        raise FetchError(FetchReason.TOO_LARGE, "the file is larger than such a file may be")
    return body
