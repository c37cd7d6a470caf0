"""Reading an upstream's head and lists with no spider, so that a `follow` with no change loads no Scrapy."""

from typing import TYPE_CHECKING

from mirror_spider import __version__
from mirror_spider.net.fetch import FetchError, FetchOptions, Stopping
from mirror_spider.net.pool import HostPool
from mirror_spider.net.stored import read_stored
from mirror_spider.workers.file_tasks import FetchFile, FileResult
from mirror_spider.workers.spec import WorkerSpec

if TYPE_CHECKING:
    from mirror_spider.net.direct import DirectFetcher


class FeedFiles:
    def __init__(self, spec: WorkerSpec, hosts: HostPool) -> None:
        self._base = spec.sources[0]
        self._hosts = hosts
        self._store = spec.upstream.open() if spec.upstream else None
        self._fetcher: DirectFetcher | None = None

    async def fetch(self, task: FetchFile) -> FileResult:
        try:
            return FileResult(await self._read(task))
        except Stopping:
            return FileResult()
        except FetchError as error:
            return FileResult(fault=self._hosts.findings.problem(task.url, error.reason, error.detail))

    async def close(self) -> None:
        if self._fetcher:
            await self._fetcher.close()

    async def _read(self, task: FetchFile) -> bytes | None:
        if self._store:
            return await read_stored(self._hosts, self._store, self._base, task.url, task.limit)
        # Imported late: a folder needs no aiohttp either.
        from mirror_spider.net.direct import DirectFetcher

        self._fetcher = self._fetcher or DirectFetcher(self._hosts, __version__)
        headers = {"Cache-Control": "no-cache"} if task.fresh else {}
        return await self._fetcher.fetch(task.url, FetchOptions(task.timeout, task.limit), headers)
