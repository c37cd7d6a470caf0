"""A worker: what a task can use to fetch, verify and write.

- `fetch` is the only way to get a file from a source or an upstream.
- `submit` and `submit_pack` are the only ways for a task to put a document into the mirror.
- A worker never touches the ledger. What it has to report goes into the task's result, or into `hosts.findings`.

A run has one worker in each process. All methods here must be called on the worker's own event loop.
"""

import asyncio
import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from mirror_spider.errors import StoreError
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.vouched import SignedFeed
from mirror_spider.items import DocumentItem
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.write import Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, HttpReply, Stopping
from mirror_spider.net.pool import HostPool
from mirror_spider.pipeline_steps import DirectSubmissions
from mirror_spider.pith import Kind, Reason, Rejected
from mirror_spider.store.base import Store
from mirror_spider.urls import is_http
from mirror_spider.workers.spec import WorkerSpec

if TYPE_CHECKING:
    from mirror_spider.workers.crawler import OpenCrawler

T = TypeVar("T")


class Worker:
    def __init__(self, spec: WorkerSpec, mirror: OpenMirror | None) -> None:
        self.spec = spec
        self.hosts = HostPool(spec.http)
        self.hosts.name(filter(is_http, spec.sources))
        self._mirror = mirror
        self._shared: dict[object, object] = {}
        self._opening: asyncio.Task[OpenCrawler] | None = None
        self._crawler: OpenCrawler | None = None
        self._is_closed = False
        self._signed_feed: SignedFeed | None = None
        self._signed_feed_lock = asyncio.Lock()

    @property
    def mirror(self) -> OpenMirror:
        assert self._mirror, "this worker was given no mirror"
        return self._mirror

    @property
    def hints(self) -> str:
        """The value of `--hints`, or the spider's default. Await `open` first."""
        return self.spec.hints or str(self._setting("PITH_HINTS"))

    @property
    def records_at_once(self) -> int:
        """How many records may be fetched side by side. Await `open` first."""
        return int(self._setting("PITH_RECORDS_AT_ONCE"))

    def _setting(self, name: str) -> Any:
        assert self._crawler, "the worker is not open"
        return self._crawler.spider.settings[name]

    def shared(self, make: Callable[["Worker"], T]) -> T:
        """An object that this worker's tasks share. `make` is called once, when a task first asks."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return cast(T, self._shared[make])

    async def fetch(
        self, url: str, options: FetchOptions, headers: dict[str, str] | None = None
    ) -> HttpReply | None:
        """Return a 200, a 304 that the headers asked for, or a redirect that `options.stop_at` matches.

        None means that there is no such file. Everything else raises `FetchError`, or `Stopping` when the run ends.
        An upstream that is a folder or a bucket is read as if it were a site.
        """
        key = self._upstream_key(url)
        if key is not None and self._upstream_store is not None:
            return await self._read_stored(self._upstream_store, key, options.limit)
        crawler = await self.open()
        return await crawler.spider.download(url, options, headers)

    async def submit(self, item: DocumentItem) -> Written:
        """Verify a document and write it. Raises `Rejected`, or `Stopping` when the run ends."""
        if self._needs_signed_feed(item):
            await self._check_signed_feed(item)
        (result,) = await self.submit_pack([item])
        if isinstance(result, Exception):
            raise result
        return result

    async def submit_pack(self, items: Sequence[DocumentItem]) -> Sequence[Written | Rejected | Stopping]:
        """As `submit`, for documents of a pack, which the upstream's feed lists. They are written as one batch."""
        if self._is_closed:
            return [Stopping() for _ in items]
        if self.spec.project is None:
            return await self._direct_submissions.submit_all(items)
        crawler = await self.open()
        return await crawler.spider.submissions.submit_all(items)

    @cached_property
    def _direct_submissions(self) -> DirectSubmissions:
        return DirectSubmissions(self.mirror, is_first_hand=self.spec.upstream is None)

    # A follower's upstream

    def _upstream_key(self, url: str) -> str | None:
        """The key that a URL has in the upstream. None if it is not the upstream's."""
        upstream = self.spec.upstream
        if upstream is None or not url.startswith(f"{upstream}/"):
            return None
        return url.removeprefix(f"{upstream}/")

    @cached_property
    def _upstream_store(self) -> Store | None:
        return self.spec.upstream_store.open() if self.spec.upstream_store else None

    async def _read_stored(self, store: Store, key: str, limit: int) -> HttpReply | None:
        if self.hosts.stopping:
            raise Stopping
        assert self.spec.upstream
        self.hosts.findings.count(self.spec.upstream, "requests")
        try:
            body = await asyncio.to_thread(store.read, key)
        except StoreError as error:
            raise FetchError(FetchReason.UNREACHABLE, str(error), host_wide=True) from None
        if body is None:
            return None
        if len(body) > limit:
            raise FetchError(FetchReason.TOO_LARGE, "the file is larger than such a file may be")
        return HttpReply(200, body)

    def _needs_signed_feed(self, item: DocumentItem) -> bool:
        """With `--upstream-key`, a partly signed document from the upstream must be listed in the signed feed.

        Otherwise, whoever can damage a pack could make a follower take an edited document that comes by itself.
        """
        if not self.spec.upstream_keys or self._upstream_key(item.url) is None:
            return False
        if item.kind == Kind.BUNDLE:
            return False
        known = item.expectation.known
        return known is None or known.digest != hashlib.sha256(item.body).digest()

    async def _check_signed_feed(self, item: DocumentItem) -> None:
        assert item.kind
        try:
            async with self._signed_feed_lock:
                is_listed = await asyncio.to_thread(
                    self._open_signed_feed().lists, Kind(item.kind), item.body
                )
        except FeedError as error:
            raise Rejected(Reason.DIGEST_MISMATCH, str(error)) from None
        if not is_listed:
            raise Rejected(Reason.DIGEST_MISMATCH, "the upstream's signed feed does not list this copy")

    def _open_signed_feed(self) -> SignedFeed:
        """It is used on another thread, and fetches on this worker's event loop."""
        head = self.spec.signed_head
        if head is None:
            raise FeedError("the upstream has no current signed head that could vouch for this copy")
        if self._signed_feed and self._signed_feed.head is head:
            return self._signed_feed
        loop = asyncio.get_running_loop()

        def read(key: str) -> bytes | None:
            options = FetchOptions(
                self.spec.limits.pack_seconds, LIMITS.feed_file_bytes, may_be_forbidden=True
            )
            fetching = self.fetch(f"{self.spec.upstream}/{key}", options)
            reply = asyncio.run_coroutine_threadsafe(fetching, loop).result()
            return reply.body if reply else None

        self._signed_feed = SignedFeed(head, read)
        return self._signed_feed

    # Starting and ending

    async def open(self) -> "OpenCrawler":
        """Start Scrapy, unless it runs already. `fetch` and `submit` do this themselves if they need it."""
        if self._opening is None:
            if self._is_closed:
                raise Stopping
            # This import is late, because a run with nothing to fetch should not spend time on loading Scrapy.
            from mirror_spider.workers.crawler import open_crawler

            self._opening = asyncio.create_task(open_crawler(self.spec, self._mirror, self.hosts))
        self._crawler = await self._opening
        return self._crawler

    async def close_reason(self) -> str | None:
        """Why Scrapy has closed the spider before the run did. None if it has not."""
        return await self._crawler.spider.close_reason() if self._crawler else None

    async def interrupt(self) -> None:
        """Make the running tasks end soon, with what they have."""
        self.hosts.stop()
        if self._crawler:
            await self._crawler.spider.interrupt()

    async def close(self, stats: Mapping[str, int]) -> bool:
        """Put `stats` into Scrapy's closing stats, and close it. False if a feed export has failed."""
        self._is_closed = True
        self.hosts.stop()
        if self._opening is None:
            return True
        await asyncio.wait([self._opening])
        if self._opening.exception():
            return True  # The task that started Scrapy has raised that error.
        return await self._opening.result().close(stats)
