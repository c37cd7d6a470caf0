"""The item pipelines: verify a document, then write it to the mirror.

- No document passes `VerifyPipeline` unless it verifies. That pipeline also works in any other Scrapy project.
- `PublishPipeline` passes an item on only when the store has it durably.
- Both run before the pipelines of a project. The task that submitted an item gets its result as soon as the store
  has answered, so a project's pipelines can neither delay nor undo it.
- Under `scrapy crawl`, every document is an item in Scrapy's engine (`Submissions`). With no project, nothing else
  could see an item, so it goes straight to the two classes that do these pipelines' work (`pipeline_steps.py`).
"""

import asyncio
import copy
import hashlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from twisted.python.failure import Failure

from mirror_spider.items import DocumentItem
from mirror_spider.limits import Limits
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.write import WRITTEN, Written
from mirror_spider.net.fetch import Stopping
from mirror_spider.pipeline_steps import PublishStep, VerifyStep
from mirror_spider.pith import Keyring, Rejected
from mirror_spider.pith.documents import full_number_of
from mirror_spider.text import counted

log = logging.getLogger(__name__)


class PublishingSpider(Spider):
    """What the pipelines need of one of the mirror's own spiders."""

    #: None if the spider only downloads files.
    mirror: OpenMirror | None
    #: False if the copies come by way of another mirror.
    is_first_hand: bool
    submissions: "Submissions"


class InvalidDocument(DropItem):
    def __init__(self, rejection: Rejected) -> None:
        super().__init__(f"{rejection.reason}: {rejection.detail}")
        self.reason = str(rejection.reason)
        self.rejection = rejection


class VerifyPipeline(VerifyStep):
    """Trusts Pith's key and those in the files that MIRROR_TRUST lists. Items of other types pass untouched."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        spider = crawler.spider
        if not isinstance(spider, PublishingSpider):
            return cls(load_keys(map(str, crawler.settings.getlist("MIRROR_TRUST"))))
        # The mirror's own spiders bring their keys, since a worker's machine may not have the files.
        return cls(spider.mirror.keys if spider.mirror else Keyring.builtin())

    def process_item(self, item: Any) -> Any:
        if not isinstance(item, DocumentItem):
            return item
        try:
            document = self.verify(item)
        except Rejected as rejection:
            raise InvalidDocument(rejection) from None
        item.kind = str(document.kind)
        item.name = document.name
        item.sha256 = hashlib.sha256(document.raw).hexdigest()
        item.pith_number = full_number_of(document)
        item.arxiv = str(document.arxiv) if document.arxiv else None
        return item


class PublishPipeline(PublishStep):
    def __init__(self, mirror: OpenMirror | None, is_first_hand: bool, submissions: "Submissions") -> None:
        super().__init__(mirror, is_first_hand)
        self._submissions = submissions

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        spider = crawler.spider
        assert isinstance(spider, PublishingSpider)
        return cls(spider.mirror, spider.is_first_hand, spider.submissions)

    async def process_item(self, item: DocumentItem) -> DocumentItem:
        if item.action:  # The item is a local file, which the coordinator has stored.
            written = Written(Action(item.action))
        else:
            (written,) = await self.publish([item])
        item.action = str(written.action)
        self._submissions.published(item, written)
        if written.action == Action.WITHDRAWN:
            raise DropItem(written.action, log_level="DEBUG")
        if item.expectation.is_second_copy and written.action not in WRITTEN:
            raise DropItem(written.action, log_level="DEBUG")
        return copy.copy(item)  # The task still reads the item, whatever a later pipeline does to it.


class Submissions:
    """The items that tasks have submitted. The spider's `start()` yields them, and each result comes back here."""

    def __init__(self, crawler: Crawler, limits: Limits) -> None:
        self.is_closed = False
        self._limits = limits
        #: None marks the end.
        self._queue: asyncio.Queue[DocumentItem | None] = asyncio.Queue()
        #: The results that tasks are waiting for, by the `id` of the item.
        self._results: dict[int, asyncio.Future[Written]] = {}
        #: The asyncio tasks in which Scrapy takes published items through a project's pipelines.
        self._in_later_pipelines: set[asyncio.Task[object]] = set()
        self._draining: asyncio.Task[None] | None = None
        crawler.signals.connect(self._dropped, signals.item_dropped)
        crawler.signals.connect(self._failed, signals.item_error)
        crawler.signals.connect(self._abandon, signals.spider_closed)

    async def submit_all(self, items: Sequence[DocumentItem]) -> list[Written | Rejected | Stopping]:
        return await asyncio.gather(*map(self._submit, items))

    async def _submit(self, item: DocumentItem) -> Written | Rejected | Stopping:
        if self.is_closed:
            return Stopping()
        result = self._results[id(item)] = asyncio.Future[Written]()
        self._queue.put_nowait(item)
        try:
            return await result
        except (Rejected, Stopping) as error:
            return error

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
        """After `close`, wait until no item is in the pipelines."""
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        await asyncio.shield(self._draining)

    async def _drain(self) -> None:
        if self._results:
            await asyncio.wait(self._results.values())
        await self._wait_for_pipelines(0)

    async def _wait_for_pipelines(self, at_most: int) -> None:
        """Slow pipelines slow the crawl, so that memory stays bounded. Those that hang lose their items."""
        seconds = self._limits.pipeline_seconds
        while len(self._in_later_pipelines) > at_most:
            busy = set(self._in_later_pipelines)
            done, _ = await asyncio.wait(busy, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            if done:
                self._in_later_pipelines -= done
                continue
            log.error(
                "The project's pipelines finished no item in %g s. Giving up %s; the mirror has them.",
                seconds,
                counted(len(busy), "item"),
            )
            self._in_later_pipelines -= busy
            for task in busy:
                task.cancel()

    def published(self, item: DocumentItem, written: Written) -> None:
        """Must be called from the asyncio task that takes the item through the pipelines."""
        task = asyncio.current_task()
        if task:
            self._in_later_pipelines.add(task)
            task.add_done_callback(self._in_later_pipelines.discard)
        result = self._results.pop(id(item), None)
        if result:
            result.set_result(written)

    def _dropped(self, item: object, exception: Exception) -> None:
        if isinstance(exception, InvalidDocument):
            exception = exception.rejection
        result = self._results.pop(id(item), None)
        if result:
            result.set_exception(exception)

    def _failed(self, item: object, failure: Failure) -> None:
        assert isinstance(failure.value, Exception)
        self._dropped(item, failure.value)

    def _abandon(self) -> None:
        self.is_closed = True
        while self._results:
            _, result = self._results.popitem()
            result.set_exception(Stopping())
