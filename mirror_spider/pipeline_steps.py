"""The work of the two item pipelines: verify a document, then write it to the mirror.

The classes in `pipelines.py` add only what Scrapy's engine needs. These are apart from them, so that a process that
only takes packs does not spend time and memory on loading Scrapy.
"""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from mirror_spider.items import DocumentItem, WrongPaper
from mirror_spider.mirror.copies import expected
from mirror_spider.mirror.open_mirror import Offer, OpenMirror
from mirror_spider.mirror.write import Written
from mirror_spider.pith import Document, Keyring, Kind, Rejected, verify

#: A batch is ready when it has this many documents, or when no document has arrived for `_LULL` seconds.
_FULL_BATCH = 256
_LULL = 0.001


async def _wait_for_batch(arrived: Callable[[], int]) -> None:
    seen = 0
    while seen < arrived() < _FULL_BATCH:
        seen = arrived()
        await asyncio.sleep(_LULL)


class VerifyStep:
    def __init__(self, keys: Keyring) -> None:
        self._keys = keys

    def verify(self, item: DocumentItem) -> Document:
        """Set the item's `document`, or raise `Rejected`."""
        kind = Kind(item.kind) if item.kind else None
        expect = expected(kind, item.name) if kind and item.name else item.name
        document = verify(
            item.body, self._keys, now=datetime.now(UTC), kind=kind, expect=expect, from_network=True
        )
        paper = item.expectation.paper
        if paper and not paper.covers(document.arxiv):
            raise WrongPaper(document.arxiv)
        item.document = document
        return document


class PublishStep:
    """Writes documents in batches, on another thread. What arrives while one batch is written forms the next.

    A spider has only so many items in flight, so a slow store slows the crawl.
    """

    def __init__(self, mirror: OpenMirror | None, is_first_hand: bool) -> None:
        self._mirror = mirror
        self._is_first_hand = is_first_hand
        self._offers: list[Offer] = []
        #: Who waits for which of the offers.
        self._waiting: list[tuple[slice, asyncio.Future[list[Written]]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._failure: Exception | None = None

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
        return Offer(item.document, known, expectation.probably_new, outranks, expectation.from_pack)

    async def _write(self) -> None:
        while self._waiting:
            # Making a batch durable costs about the same whatever its size.
            await _wait_for_batch(lambda: len(self._offers))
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
    """Takes items through the two steps without Scrapy's engine, which costs more than writing them does."""

    def __init__(self, mirror: OpenMirror, *, is_first_hand: bool) -> None:
        self._verify = VerifyStep(mirror.keys)
        self._publish = PublishStep(mirror, is_first_hand)
        self._arrived = 0
        self._gathering: asyncio.Task[None] | None = None

    async def _wait_for_others(self, count: int) -> None:
        """Fetching and verifying take less CPU time in long turns than when they alternate for each document."""
        if self._gathering is None or self._gathering.done():
            self._arrived = 0
            self._gathering = asyncio.create_task(_wait_for_batch(lambda: self._arrived))
        self._arrived += count
        await asyncio.shield(self._gathering)

    async def submit_all(self, items: Sequence[DocumentItem]) -> list[Written | Rejected]:
        await self._wait_for_others(len(items))
        rejections = [self._rejection(item) for item in items]
        valid = [item for item, rejection in zip(items, rejections, strict=True) if rejection is None]
        written = iter(await self._publish.publish(valid) if valid else ())
        return [rejection or next(written) for rejection in rejections]

    def _rejection(self, item: DocumentItem) -> Rejected | None:
        try:
            self._verify.verify(item)
        except Rejected as rejection:
            return rejection
        return None
