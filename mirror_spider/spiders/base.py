"""What every spider can do: fetch an address, and send a copy through the pipelines."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings

from mirror_spider.addon import MirrorAddon, force
from mirror_spider.crawl.jobs import FetchRecords, JobResult
from mirror_spider.crawl.numbers import Numbers
from mirror_spider.crawl.record_crawl import RecordCrawl
from mirror_spider.crawl.sites import SiteCache
from mirror_spider.errors import UsageError
from mirror_spider.items import DocumentItem
from mirror_spider.ledger.rows import Job
from mirror_spider.middlewares.base import header
from mirror_spider.middlewares.hold import holding_open
from mirror_spider.mirror.open_mirror import OpenMirror, Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.pool import HostPool
from mirror_spider.net.resolver import RESOLVER_REDIRECT
from mirror_spider.net.rules import is_found
from mirror_spider.pith import Keyring
from mirror_spider.signals import run_stopping
from mirror_spider.spiders.submissions import Submissions
from mirror_spider.urls import check_url, is_http
from mirror_spider.workers.file_tasks import ExportStored, FetchFile, FileResult
from mirror_spider.workers.spec import WorkerSpec
from mirror_spider.workers.task import Task

_WATCH_EVERY = 0.02


class MirrorSpider(Spider):
    """Stays open for a whole run, and works through the tasks that it is handed.

    Each record is a coroutine that awaits its requests and its items, because what it asks for next depends on the
    pipelines' verdict. Nothing passes through the scheduler or a duplicate filter, so no request can vanish.
    """

    submissions: Submissions

    def __init__(self, spec: WorkerSpec, mirror: OpenMirror | None, hosts: HostPool) -> None:
        super().__init__()
        self.spec = spec
        self.hosts = hosts
        self.trusted_keys = mirror.keys if mirror else Keyring.builtin()
        #: Set if Scrapy closed the spider before the run did, as for CLOSESPIDER_ITEMCOUNT.
        self.close_reason: str | None = None
        self._is_closing, self._has_closed = False, asyncio.Event()
        self._mirror = mirror
        self._order = itertools.count(1)

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # Last, so that it sees what other add-ons have set.
        force(settings, "ADDONS", {**settings.getdict("ADDONS"), MirrorAddon: 1_000_000})

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        if not args:
            raise UsageError(
                f"The spider {cls.name} runs only through mirror-spider's own `scrapy crawl`.",
                "Import mirror_spider.settings.base into the project's settings.",
            )
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.submissions = Submissions(crawler, spider.spec.limits)
        return spider

    async def start(self) -> AsyncIterator[DocumentItem]:
        if self.spec.project is not None and not self.crawler.engine.needs_backout():
            self._watching = asyncio.create_task(self._watch_for_closing())
        async for item in self.submissions.items():
            yield item

    async def _watch_for_closing(self) -> None:
        """A project's extension may close the spider. No signal says so until all downloads and items have ended."""
        async with holding_open(self.crawler):
            while not self.submissions.is_closed:
                if self.crawler.engine.needs_backout():  # with our settings, only when it is closing
                    self._is_closing = True
                    await self.interrupt()
                    self.submissions.break_off()
                await asyncio.sleep(_WATCH_EVERY)
            await self.submissions.drain()
            await asyncio.sleep(_WATCH_EVERY)  # a dropped item has its verdict just before it ends

    async def interrupt(self) -> None:
        """End every request, sent or waiting, with `Stopping`. What is being written is finished."""
        self.hosts.stop()
        await self.crawler.signals.send_catch_log_async(run_stopping)

    def closed(self, reason: str) -> None:
        self.close_reason = reason
        self._has_closed.set()
        self.hosts.stop()

    @property
    def mirror(self) -> OpenMirror:
        assert self._mirror, "this spider was given no mirror to write to"
        return self._mirror

    @mirror.setter
    def mirror(self, mirror: OpenMirror) -> None:
        self._mirror = mirror

    @cached_property
    def sites(self) -> SiteCache:
        return SiteCache(self)

    @cached_property
    def numbers(self) -> Numbers:
        return Numbers(self, self.sites)

    @cached_property
    def hints(self) -> str:
        return self.spec.hints or str(self.settings["PITH_HINTS"])

    @cached_property
    def _places(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.settings.getint("PITH_RECORDS_AT_ONCE"))

    async def wait_for_close_reason(self) -> str | None:
        if self._is_closing:
            await self._has_closed.wait()
        return self.close_reason

    async def run_task(self, task: Task[Any]) -> Any:
        match task:
            case FetchRecords():
                self.sites.hear(task)
                return await asyncio.gather(*map(self._fetch_record, task.jobs))
            case FetchFile():
                return await self._fetch_file(task)
            case ExportStored():
                return await self._export_stored(task)
        raise TypeError(f"the spider {self.name} cannot run {type(task).__name__}")

    async def _fetch_record(self, job: Job) -> JobResult:
        async with self._places:
            return await RecordCrawl(self, self.sites, self.numbers, job, next(self._order)).run()

    async def _export_stored(self, task: ExportStored) -> None:
        items = (DocumentItem(url=url, body=body, action=action) for url, body, action in task.documents)
        await asyncio.gather(*map(self.submit, items), return_exceptions=True)

    async def _fetch_file(self, task: FetchFile) -> FileResult:
        if task.named and is_http(task.url):
            self.hosts.name([task.url])
        fetch = FetchOptions(task.timeout, task.limit, sink=Path(task.sink) if task.sink else None)
        fetch.stop_at = RESOLVER_REDIRECT if task.is_resolver else None
        try:
            response = await self.fetch(
                task.url, fetch, {"Cache-Control": "no-cache"} if task.fresh else None
            )
        except Stopping:
            return FileResult()
        except FetchError as error:
            return FileResult(fault=self.hosts.findings.problem(task.url, error.reason, error.detail))
        if response is None:
            return FileResult()
        return FileResult(
            response.body, headers={name: header(response, name) for name in ("Date", "Location")}
        )

    async def fetch(
        self, url: str, fetch: FetchOptions, headers: dict[str, str] | None = None
    ) -> Response | None:
        """A 200, a 304 that was invited, or a redirect to stop at. None if there is no such document."""
        try:
            check_url(url)
            request = Request(url, headers=headers, meta={"fetch": fetch})
        except ValueError as error:
            raise FetchError(FetchReason.BAD_URL, str(error)) from None
        response = await self._download(request, fetch)
        return response if is_found(response.status, fetch, headers or {}) else None

    async def _download(self, request: Request, options: FetchOptions) -> Response:
        try:
            return await self.crawler.engine.download_async(request)
        except (FetchError, Stopping):
            raise
        except Exception as error:
            if self.hosts.stopping:
                raise Stopping from None
            if self.spec.project is None:
                raise
            detail = f"a downloader middleware of the project raised {type(error).__name__}: {error}"
            raise FetchError(FetchReason.MIDDLEWARE_ERROR, detail) from None
        finally:
            self.hosts.end_turn(options)  # a project's middleware may have swapped the request for another

    async def submit(self, item: DocumentItem) -> Written:
        """Verify and publish. Raises `Rejected`."""
        return await self.submissions.submit(item)
