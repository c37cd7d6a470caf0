import asyncio
import hashlib
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from scrapy.http import Response

from mirror_spider.feed.format import Entry, FeedError, read_pack
from mirror_spider.feed.vouched import SignedFeed
from mirror_spider.follow.take_pack import PackResult, TakePack
from mirror_spider.items import DocumentItem, Expectation
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.mirror.open_mirror import OLDER, WRITTEN, Action, Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.stored import read_stored
from mirror_spider.pith import Document, Kind, Reason, Rejected
from mirror_spider.pith.record import TITLE_MISMATCH
from mirror_spider.pith.verification import claims_of
from mirror_spider.settings.follow import PROFILE
from mirror_spider.spiders.base import MirrorSpider
from mirror_spider.store.base import Store
from mirror_spider.store.layout import key_for
from mirror_spider.workers.task import Task

_CHUNK_BYTES = 3 * MIB  # a parsed document takes several times its size
_COMPARED = (*WRITTEN, *OLDER)
#: Faults of one large file, which its documents need not share. A bucket that may not be listed answers 403 for
#: what is missing; a real refusal covers the head too.
_WILL_NOT_ARRIVE = (
    FetchReason.TOO_LARGE,
    FetchReason.HTTP_403,
    FetchReason.TIMEOUT,
    FetchReason.CUT_SHORT,
    FetchReason.BAD_REPLY,
)


class FollowSpider(MirrorSpider):
    """Reads another mirror's packs, from a URL, a folder or a bucket."""

    name = "follow"
    custom_settings = PROFILE

    @property
    def upstream(self) -> str:
        return self.spec.sources[0]

    @cached_property
    def _upstream_store(self) -> Store | None:
        return self.spec.upstream.open() if self.spec.upstream else None

    async def fetch(
        self, url: str, fetch: FetchOptions, headers: dict[str, str] | None = None
    ) -> Response | None:
        store = self._upstream_store
        if store is None or not url.startswith(f"{self.upstream}/"):
            return await super().fetch(url, fetch, headers)
        body = await read_stored(self.hosts, store, self.upstream, url, fetch.limit)
        return None if body is None else Response(url, body=body)

    async def submit(self, item: DocumentItem) -> Written:
        """For a document that was fetched by itself. Breaking a pack must be no way round the head's signature."""
        if self.spec.upstream_keys and item.kind != Kind.BUNDLE and item.url.startswith(f"{self.upstream}/"):
            known = item.expectation.known
            if not (known and known.digest == hashlib.sha256(item.body).digest()):
                await self._check_listed(item)
        return await super().submit(item)

    async def _check_listed(self, item: DocumentItem) -> None:
        signed_feed, turn = self._signed_feed
        try:
            async with turn:
                if not await asyncio.to_thread(signed_feed.lists, Kind(item.kind or ""), item.body):
                    raise FeedError("the upstream's signed feed does not list this copy")
        except FeedError as error:
            raise Rejected(Reason.DIGEST_MISMATCH, str(error)) from None

    @cached_property
    def _signed_feed(self) -> tuple[SignedFeed, asyncio.Lock]:
        loop = asyncio.get_running_loop()

        def read(key: str) -> bytes | None:
            options = FetchOptions(self.spec.limits.pack_seconds, LIMITS.feed_file_bytes)
            fetching = self.fetch(f"{self.upstream}/{key}", options)
            response = asyncio.run_coroutine_threadsafe(fetching, loop).result()
            return response.body if response else None

        return SignedFeed(read, self.spec.upstream_keys), asyncio.Lock()

    async def run_task(self, task: Task[Any]) -> Any:
        return await (self._take_pack(task) if isinstance(task, TakePack) else super().run_task(task))

    async def _take_pack(self, task: TakePack) -> PackResult:
        url, result = f"{self.upstream}/{task.pack.key}", PackResult(task.pack)
        try:
            response = await self.fetch(
                url, FetchOptions(self.spec.limits.pack_seconds, LIMITS.pack_download_bytes)
            )
            contents = read_pack(task.pack, response.body if response else None)
        except Stopping:
            return result
        except FeedError as error:
            return PackResult(
                task.pack, fault=self.hosts.findings.problem(url, "damaged_pack", str(error)), damaged=True
            )
        except FetchError as error:
            fault = self.hosts.findings.problem(url, error.reason, error.detail)
            return PackResult(
                task.pack, fault=fault, damaged=error.reason in _WILL_NOT_ARRIVE and not error.host_wide
            )

        result.entries = [entry for entry, _ in contents]
        result.ignored = [
            entry for entry in result.entries if entry.serial > task.after and task.ignores(entry)
        ]
        wanted = [(entry, body) for entry, body in contents if task.wants(entry)]
        # Two chunks at a time: one is verified while the other is written.
        running: list[asyncio.Future[list[bool]]] = []
        for chunk in _chunks(wanted):
            if self.hosts.stopping:
                break
            running.append(asyncio.gather(*(self._take_entry(task, *pair, result) for pair in chunk)))
            if len(running) > 1:
                await running[-2]
        await asyncio.gather(*running)
        done = [settled for chunk in running for settled in chunk.result()]
        count = [*done, False].index(False)
        if count == len(wanted):
            result.read_up_to = task.pack.last_serial
        elif count:
            result.read_up_to = wanted[count - 1][0].serial
        return result

    async def _take_entry(self, task: TakePack, entry: Entry, body: bytes, result: PackResult) -> bool:
        """False if the run stopped first."""
        kind = task.pack.kind
        url = f"{self.upstream}/{key_for(kind, entry.name)}"
        item = DocumentItem(url=url, body=body, kind=kind, name=entry.name)
        known = task.known.get(entry.name)
        item.expectation = Expectation(known=known, probably_new=task.probably_new and not known)
        try:
            published = await super().submit(item)
        except Stopping:
            return False
        except Rejected as rejection:
            self.hosts.findings.count(self.upstream, "bad_copies")
            detail = f"in the pack {task.pack.path}: {rejection.detail}"
            result.rejected.append(
                (entry.name, self.hosts.findings.problem(url, rejection.reason, detail, body))
            )
            if rejection.reason == Reason.UNTRUSTED_KEY and not self.trusted_keys.get(claims_of(body).key_id):
                result.unknown_keys += 1
        else:
            published.report(self.hosts.findings, self.upstream, url, body)
            result.taken.append((entry.name, published.action, published.holding))
            assert item.document
            if published.action == Action.WITHDRAWN and kind == Kind.BUNDLE and item.document.arxiv:
                result.withdrawn_papers[entry.name] = item.document.arxiv.paper
            if published.action in _COMPARED and (signs := _signs_of_editing(item.document)):
                self.hosts.findings.problem(url, "edited", signs, body)
                result.edited.append(entry.name)
        return True


def _signs_of_editing(document: Document) -> str:
    if document.kind == Kind.BUNDLE:
        return ""
    signs = [TITLE_MISMATCH] if TITLE_MISMATCH in document.notes else []
    if document.stamp.timestamp() > time.time() + LIMITS.unsigned_date_ahead:
        signs.append(f"its unsigned date, {document.stamp.isoformat(timespec='seconds')}, is in the future")
    return "; ".join(signs)


def _chunks(contents: Sequence[tuple[Entry, bytes]]) -> Iterator[Sequence[tuple[Entry, bytes]]]:
    start = size = 0
    for end, (entry, _) in enumerate(contents, 1):
        size += entry.size
        if size >= _CHUNK_BYTES or end == len(contents):
            yield contents[start:end]
            start, size = end, 0
