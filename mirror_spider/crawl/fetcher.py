"""What the parts of a record's crawl need of their spider."""

from typing import Protocol

from scrapy.http import Response

from mirror_spider.items import DocumentItem
from mirror_spider.mirror.open_mirror import OpenMirror, Written
from mirror_spider.net.fetch import FetchOptions
from mirror_spider.net.pool import HostPool
from mirror_spider.workers.spec import WorkerSpec


class Fetcher(Protocol):
    spec: WorkerSpec
    hosts: HostPool

    @property
    def mirror(self) -> OpenMirror: ...

    @property
    def hints(self) -> str: ...

    async def fetch(
        self, url: str, fetch: FetchOptions, headers: dict[str, str] | None = None
    ) -> Response | None: ...

    async def submit(self, item: DocumentItem) -> Written: ...
