"""Items on their way through the pipelines. `start()` yields them, and each verdict comes back here."""

import asyncio
import logging
from collections.abc import AsyncIterator

from scrapy import signals
from scrapy.crawler import Crawler
from twisted.python.failure import Failure

from mirror_spider.items import DocumentItem
from mirror_spider.limits import Limits
from mirror_spider.mirror.open_mirror import Written
from mirror_spider.net.fetch import Stopping
from mirror_spider.pipelines.verify import InvalidDocument
from mirror_spider.text import counted

log = logging.getLogger(__name__)


class Submissions:
    """A verdict is in once the store has answered, so a project's pipelines can neither delay nor undo it."""

    def __init__(self, crawler: Crawler, limits: Limits) -> None:
        self._limits = limits
        self._queue: asyncio.Queue[DocumentItem | None] = asyncio.Queue()
        self._verdicts: dict[int, asyncio.Future[Written]] = {}
        #: The tasks in which Scrapy takes published items through the later pipelines.
        self._past_the_store: set[asyncio.Task[object]] = set()
        self.is_closed = False
        self._draining: asyncio.Task[None] | None = None
        crawler.signals.connect(self._dropped, signals.item_dropped)
        crawler.signals.connect(self._failed, signals.item_error)
        crawler.signals.connect(self._abandon, signals.spider_closed)

    async def submit(self, item: DocumentItem) -> Written:
        """Verify and publish. Raises `Rejected`."""
        if self.is_closed:
            raise Stopping
        verdict = self._verdicts[id(item)] = asyncio.Future[Written]()
        self._queue.put_nowait(item)
        return await verdict

    def close(self) -> None:
        self.is_closed = True
        self._queue.put_nowait(None)

    def break_off(self) -> None:
        """Close, and give up the items that Scrapy has not taken yet."""
        while not self._queue.empty():
            self._dropped(self._queue.get_nowait(), Stopping())
        self.close()

    async def items(self) -> AsyncIterator[DocumentItem]:
        while item := await self._queue.get():
            await self._wait_for_pipelines(self._limits.pipeline_items)
            yield item
        await self.drain()

    async def drain(self) -> None:
        """Once closed: wait until no item is in the pipelines."""
        self._draining = self._draining or asyncio.create_task(self._drain())
        await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        if self._verdicts:
            await asyncio.wait(self._verdicts.values())
        await self._wait_for_pipelines(0)

    async def _wait_for_pipelines(self, at_most: int) -> None:
        """Slow pipelines slow the crawl, so that memory stays bounded. Those that hang lose their items."""
        while len(self._past_the_store) > at_most:
            busy, seconds = set(self._past_the_store), self._limits.pipeline_seconds
            done, _ = await asyncio.wait(busy, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            self._past_the_store -= done or busy
            if not done:
                log.error(
                    "The project's pipelines finished no item in %g s. Giving up %s; the mirror has them.",
                    seconds,
                    counted(len(busy), "item"),
                )
                for task in busy:
                    task.cancel()

    def published(self, item: DocumentItem, result: Written) -> None:
        """Called from the task that takes the item through the pipelines."""
        if task := asyncio.current_task():
            self._past_the_store.add(task)
            task.add_done_callback(self._past_the_store.discard)
        if verdict := self._verdicts.pop(id(item), None):
            verdict.set_result(result)

    def _dropped(self, item: object, exception: Exception) -> None:
        if verdict := self._verdicts.pop(id(item), None):
            verdict.set_exception(
                exception.rejection if isinstance(exception, InvalidDocument) else exception
            )

    def _failed(self, item: object, failure: Failure) -> None:
        assert isinstance(failure.value, Exception)
        self._dropped(item, failure.value)

    def _abandon(self) -> None:
        self.is_closed = True
        while self._verdicts:
            self._verdicts.popitem()[1].set_exception(Stopping())
