"""The item pipelines: verify a document, then write it to the mirror.

- No document passes `VerifyPipeline` unless it verifies. That pipeline also works in any other Scrapy project.
- `PublishPipeline` passes an item on only when the store has it durably.
- Both run before the pipelines of a project. The task that submitted an item gets its result as soon as the store
  has answered, so a project's pipelines can neither delay nor undo it.
- Under `scrapy crawl`, every document is an item in Scrapy's engine (`Submissions`). With no project, nothing else
  could see an item, so it goes straight to the same two pipelines (`DirectSubmissions`).
"""

import asyncio
import copy
import hashlib
import logging
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Any, Self

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem
from twisted.python.failure import Failure

from mirror_spider.items import DocumentItem, WrongPaper
from mirror_spider.limits import Limits
from mirror_spider.mirror.copies import expected
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.open_mirror import Offer, OpenMirror
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.write import WRITTEN, Written
from mirror_spider.net.fetch import Stopping
from mirror_spider.pith import Keyring, Kind, Rejected, verify
from mirror_spider.pith.documents import full_number_of
from mirror_spider.text import counted

log = logging.getLogger(__name__)

#: A batch is written when it has this many documents, or when no document has arrived for `_LULL` seconds.
_FULL_BATCH = 96
_LULL = 0.001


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


class VerifyPipeline:
    """Trusts Pith's key and those in the files that MIRROR_TRUST lists. Items of other types pass untouched."""

    def __init__(self, keys: Keyring) -> None:
        self._keys = keys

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
        kind = Kind(item.kind) if item.kind else None
        expect = expected(kind, item.name) if kind and item.name else item.name
        try:
            document = verify(
                item.body, self._keys, now=datetime.now(UTC), kind=kind, expect=expect, from_network=True
            )
        except Rejected as rejection:
            raise InvalidDocument(rejection) from None
        paper = item.expectation.paper
        if paper and not paper.covers(document.arxiv):
            raise InvalidDocument(WrongPaper(document.arxiv))
        item.document = document
        item.kind = str(document.kind)
        item.name = document.name
        item.sha256 = hashlib.sha256(document.raw).hexdigest()
        item.pith_number = full_number_of(document)
        item.arxiv = str(document.arxiv) if document.arxiv else None
        return item


class PublishPipeline:
    """Writes documents in batches, on another thread. What arrives while one batch is written forms the next.

    A spider has only so many items in flight, so a slow store slows the crawl.
    """

    def __init__(
        self, mirror: OpenMirror | None, is_first_hand: bool, submissions: "Submissions | None"
    ) -> None:
        self._mirror = mirror
        self._is_first_hand = is_first_hand
        self._submissions = submissions
        self._offers: list[Offer] = []
        #: Who waits for which of the offers.
        self._waiting: list[tuple[slice, asyncio.Future[list[Written]]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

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
        assert self._submissions
        self._submissions.published(item, written)
        if written.action == Action.WITHDRAWN:
            raise DropItem(written.action, log_level="DEBUG")
        if item.expectation.is_second_copy and written.action not in WRITTEN:
            raise DropItem(written.action, log_level="DEBUG")
        return copy.copy(item)  # The task still reads the item, whatever a later pipeline does to it.

    def publish(self, items: Sequence[DocumentItem]) -> asyncio.Future[list[Written]]:
        """Add verified items to the next batch."""
        start = len(self._offers)
        self._offers += map(self._offer, items)
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((slice(start, len(self._offers)), done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return done

    def _offer(self, item: DocumentItem) -> Offer:
        assert item.document
        expectation = item.expectation
        known = expectation.known
        held_is_second_hand = known is not None and known.second_hand
        outranks = held_is_second_hand and self._is_first_hand
        return Offer(item.document, known, expectation.probably_new, outranks, expectation.replaces)

    async def _wait_for_batch(self) -> None:
        """Making a batch durable costs about the same whatever its size, so wait while items keep coming."""
        seen = 0
        while seen < len(self._offers) < _FULL_BATCH:
            seen = len(self._offers)
            await asyncio.sleep(_LULL)

    async def _write(self) -> None:
        while self._waiting:
            await self._wait_for_batch()
            offers = self._offers
            waiting = self._waiting
            self._offers = []
            self._waiting = []
            try:
                # After one failure the store is not asked again, since each further batch would fail as slowly.
                if self._failure:
                    raise self._failure
                assert self._mirror
                results = await asyncio.to_thread(self._mirror.write, offers)
            except Exception as error:
                self._failure = error
                for _, done in waiting:
                    done.set_exception(error)
            else:
                for part, done in waiting:
                    done.set_result(results[part])


class DirectSubmissions:
    """Takes items through the two pipelines without Scrapy's engine, which costs more than writing them does."""

    def __init__(self, mirror: OpenMirror, *, is_first_hand: bool) -> None:
        self._verify = VerifyPipeline(mirror.keys)
        self._publish = PublishPipeline(mirror, is_first_hand, None)

    async def submit_all(self, items: Sequence[DocumentItem]) -> list[Written | Rejected]:
        rejections = [self._rejection(item) for item in items]
        valid = [item for item, rejection in zip(items, rejections, strict=True) if rejection is None]
        written = iter(await self._publish.publish(valid) if valid else ())
        return [rejection or next(written) for rejection in rejections]

    def _rejection(self, item: DocumentItem) -> Rejected | None:
        try:
            self._verify.process_item(item)
        except InvalidDocument as invalid:
            return invalid.rejection
        return None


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
