"""The second pipeline: writes verified documents, off the event loop."""

import asyncio
import copy
from typing import Self

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem

from mirror_spider.items import DocumentItem
from mirror_spider.mirror.open_mirror import WRITTEN, Action, Offer, OpenMirror, Written

_FULL_BATCH = 96
_LULL = 0.001


class PublishPipeline:
    """Whatever arrives while one batch is being written forms the next.

    An item is not done until it is durable, and a spider has only so many in flight. So a slow store slows the crawl.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._waiting: list[tuple[Offer, asyncio.Future[Written]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_item(self, item: DocumentItem) -> DocumentItem:
        assert item.document
        expectation = item.expectation
        known = expectation.known
        outranks = known is not None and known.second_hand and self._crawler.spidercls.name != "follow"
        if item.action:  # a local file, which the coordinator has stored
            result = Written(Action(item.action))
        else:
            result = await self._publish(Offer(item.document, known, expectation.probably_new, outranks))
        item.action = str(result.action)
        self._crawler.spider.submissions.published(item, result)  # type: ignore[union-attr]
        if result.action == Action.WITHDRAWN or (expectation.is_second_copy and result.action not in WRITTEN):
            raise DropItem(result.action, log_level="DEBUG")
        return copy.copy(item)  # the spider still reads the item, whatever a later pipeline does to it

    def _publish(self, request: Offer) -> asyncio.Future[Written]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((request, done))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return done

    async def _gather_a_batch(self) -> None:
        """Making a batch durable costs about the same whatever its size, so wait while items keep coming."""
        seen = 0
        while seen < len(self._waiting) < _FULL_BATCH:
            seen = len(self._waiting)
            await asyncio.sleep(_LULL)

    async def _write(self) -> None:
        mirror: OpenMirror = self._crawler.spider.mirror  # type: ignore[union-attr]
        while self._waiting:
            await self._gather_a_batch()
            batch, self._waiting = self._waiting, []
            try:
                # A store that has failed is not made to fail again, slowly, for each batch behind it.
                if self._failure:
                    raise self._failure
                results = await asyncio.to_thread(mirror.write, [offer for offer, _ in batch])
            except Exception as error:
                self._failure = error
                for _, done in batch:
                    done.set_exception(error)
            else:
                for (_, done), result in zip(batch, results, strict=True):
                    done.set_result(result)
