"""The spiders `sync`, `backfill` and `follow`. They differ only in their settings.

A spider stays open for a whole run and does two things for the tasks of its worker: it downloads an address
through the middlewares, and it sends a document through the pipelines. It decides nothing and has no callbacks.

A task awaits each request and each item, because what it asks for next depends on the result. Nothing passes through
Scrapy's scheduler or duplicate filter, so no request can be lost there.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings

from mirror_spider.addon import MirrorAddon, force
from mirror_spider.errors import UsageError
from mirror_spider.handler import run_stopping
from mirror_spider.items import DocumentItem
from mirror_spider.limits import Limits
from mirror_spider.middlewares import GuardedSpider, download_directly, header, holding_open, make_request
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.net.fetch import (
    KEPT_HEADERS,
    REDIRECTS,
    FetchError,
    FetchOptions,
    FetchReason,
    HttpReply,
    Stopping,
)
from mirror_spider.net.pool import HostPool
from mirror_spider.pipelines import PublishingSpider, Submissions
from mirror_spider.settings.backfill import PROFILE as BACKFILL_PROFILE
from mirror_spider.settings.follow import PROFILE as FOLLOW_PROFILE
from mirror_spider.settings.sync import PROFILE as SYNC_PROFILE
from mirror_spider.urls import check_url

#: Seconds between two checks of whether a project's extension is closing the spider.
_WATCH_EVERY = 0.02


class MirrorSpider(GuardedSpider, PublishingSpider):
    def __init__(
        self,
        hosts: HostPool,
        mirror: OpenMirror | None,
        limits: Limits,
        *,
        is_first_hand: bool,
        has_project: bool,
    ) -> None:
        super().__init__()
        self.hosts = hosts
        self.mirror = mirror
        self.is_first_hand = is_first_hand
        self._limits = limits
        self._has_project = has_project
        self._close_reason: str | None = None
        self._is_closing = False
        self._has_closed = asyncio.Event()

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        super().update_settings(settings)
        # Our add-on comes last, so that it sees what other add-ons have set.
        force(settings, "ADDONS", {**settings.getdict("ADDONS"), MirrorAddon: 1_000_000})

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        if not args:
            raise UsageError(
                f"The spider {cls.name} runs only through mirror-spider's own `scrapy crawl`.",
                "Import mirror_spider.settings.base into the project's settings.",
            )
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.submissions = Submissions(crawler, spider._limits)
        return spider

    async def start(self) -> AsyncIterator[DocumentItem]:
        if self._has_project and not self.crawler.engine.needs_backout():
            self._watching = asyncio.create_task(self._watch_for_closing())
        async for item in self.submissions.items():
            yield item

    async def download(
        self, url: str, options: FetchOptions, headers: dict[str, str] | None = None
    ) -> HttpReply | None:
        """The HTTP part of `Worker.fetch`, which states the rules."""
        try:
            check_url(url)
            request = make_request(url, options, headers)
        except ValueError as error:
            raise FetchError(FetchReason.BAD_URL, str(error)) from None
        response = await self._send(request, options)
        if response.status in (404, 410) or (response.status == 403 and options.may_be_forbidden):
            return None
        _check_status(response.status, options, headers or {})
        kept = {name: header(response, name) for name in KEPT_HEADERS}
        return HttpReply(response.status, response.body, kept)

    async def _send(self, request: Request, options: FetchOptions) -> Response:
        try:
            if self._has_project:
                return await self.crawler.engine.download_async(request)
            return await download_directly(self.crawler, request)
        except (FetchError, Stopping):
            raise
        except Exception as error:
            if self.hosts.stopping:
                raise Stopping from None
            if not self._has_project:
                raise
            detail = f"a downloader middleware of the project raised {type(error).__name__}: {error}"
            raise FetchError(FetchReason.MIDDLEWARE_ERROR, detail) from None
        finally:
            self.hosts.end_turn(options)  # A project's middleware may have swapped the request for another.

    async def interrupt(self) -> None:
        """End every request, sent or waiting, with `Stopping`. What is being written is finished."""
        self.hosts.stop()
        await self.crawler.signals.send_catch_log_async(run_stopping)

    async def _watch_for_closing(self) -> None:
        """A project's extension may close the spider. No signal says so until all downloads and items have ended."""
        async with holding_open(self.crawler):
            while not self.submissions.is_closed:
                if self.crawler.engine.needs_backout():  # With our settings, this means that it is closing.
                    self._is_closing = True
                    await self.interrupt()
                    self.submissions.break_off()
                await asyncio.sleep(_WATCH_EVERY)
            await self.submissions.drain()
            await asyncio.sleep(_WATCH_EVERY)  # Scrapy signals a dropped item just before it is done with it.

    def closed(self, reason: str) -> None:
        self._close_reason = reason
        self._has_closed.set()
        self.hosts.stop()

    async def close_reason(self) -> str | None:
        """Why Scrapy has closed the spider, as it does for CLOSESPIDER_ITEMCOUNT. None while it is open."""
        if self._is_closing:
            await self._has_closed.wait()
        return self._close_reason


def _check_status(status: int, options: FetchOptions, headers: dict[str, str]) -> None:
    if status == 200:
        return
    if status in REDIRECTS and options.stop_at:
        return
    if status != 304:
        raise FetchError(f"http_{status}", f"the server answers HTTP {status}")
    if not any(name.startswith("If-") for name in headers):
        raise FetchError(
            FetchReason.UNEXPECTED_304, "the server says 'not modified' of a copy that we do not have"
        )


class SyncSpider(MirrorSpider):
    """Fetches seeds and their neighbours, and refreshes what is due."""

    name = "sync"
    custom_settings = SYNC_PROFILE


class BackfillSpider(MirrorSpider):
    """Loads a long list."""

    name = "backfill"
    custom_settings = BACKFILL_PROFILE


class FollowSpider(MirrorSpider):
    """Reads another mirror's packs, from a URL, a folder or a bucket."""

    name = "follow"
    custom_settings = FOLLOW_PROFILE


SPIDERS = {spider.name: spider for spider in (SyncSpider, BackfillSpider, FollowSpider)}
