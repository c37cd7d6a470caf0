"""A worker: the part of a run that fetches, verifies and writes. It never touches the ledger."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from mirror_spider.audit.examine import audit_groups
from mirror_spider.audit.examine_pack import audit_pack
from mirror_spider.audit.tasks import AuditGroups, AuditPack
from mirror_spider.errors import StoreError
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.net.pool import HostPool
from mirror_spider.store.base import Store
from mirror_spider.urls import is_http
from mirror_spider.workers.feed_files import FeedFiles
from mirror_spider.workers.file_tasks import FetchFile, FileResult
from mirror_spider.workers.spec import Destination, WorkerSpec
from mirror_spider.workers.task import Task, TaskResult

if TYPE_CHECKING:
    from mirror_spider.spiders.base import MirrorSpider

T = TypeVar("T")

_CLOSING_SECONDS = 3.0
_FAILED_EXPORT = "feedexport/failed_count/"


def open_destination(
    destination: Destination, fence: Callable[[], None], should_stop: Callable[[], bool]
) -> Store:
    """The store, from a process other than the coordinator's."""
    store = destination.store.open()
    store.conditional, store.fence = destination.conditional, fence
    store.wait_outage, store.has_worked = destination.wait_outage, destination.has_worked
    store.should_stop = should_stop
    found = read_descriptor(store)
    if found is None or found.mirror_id != destination.descriptor.mirror_id:
        raise StoreError(
            f"A worker does not find this mirror in {store.address}.",
            "Every worker needs the same folder under the same path, or credentials for the same bucket.",
        )
    return store


class Worker:
    """Runs an event loop on a thread of its own, and starts a spider on it when a task first needs one."""

    def __init__(self, spec: WorkerSpec, store: Store | None = None) -> None:
        self.failed_exports = 0
        self._spec = spec
        destination = spec.destination
        self._mirror = (
            OpenMirror(store, destination.keys, destination.descriptor, destination.withdrawals)
            if store and destination
            else None
        )
        self._hosts = HostPool(spec.http)
        self._hosts.name(filter(is_http, spec.sources))
        self._feed_files: FeedFiles | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="worker", daemon=True)
        self._thread.start()
        self._spider: asyncio.Task[MirrorSpider] | None = None
        self._crawl: asyncio.Task[None] | None = None

    def submit(self, task: Task[T]) -> Future[TaskResult[T]]:
        return asyncio.run_coroutine_threadsafe(self._run_task(task), self._loop)

    def fetch_file(self, task: FetchFile) -> FileResult:
        return self.submit(task).result().result

    def open(self, should_stop: Callable[[], bool]) -> None:
        """Start the spider now, so that a project's components run even if there is nothing to fetch."""
        opening = asyncio.run_coroutine_threadsafe(self._opened_spider(), self._loop)
        while not wait([opening], 0.1).done:
            if should_stop():
                return
        opening.result()

    def set_withdrawals(self, withdrawals: Withdrawals) -> None:
        """Only while no task is running."""
        assert self._mirror
        self._mirror = replace(self._mirror, withdrawals=withdrawals)

    def interrupt(self) -> None:
        asyncio.run_coroutine_threadsafe(self._interrupt(), self._loop)

    def close(self, stats: Mapping[str, int] | None = None, time_left: float = float("inf")) -> None:
        """`stats` go into Scrapy's closing stats. A project's components get the `time_left` to close."""
        closing = asyncio.run_coroutine_threadsafe(self._close(stats or {}), self._loop)
        patience = 0 if self._spec.project is None else min(time_left, self._spec.limits.export_seconds)
        try:
            closing.result(max(patience, _CLOSING_SECONDS))
        except TimeoutError:
            self.failed_exports += self._spec.project is not None
            return  # stuck, perhaps on a store that hangs; its fence keeps it from writing once the lock is gone
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _run_task(self, task: Task[Any]) -> TaskResult[Any]:
        if isinstance(task, AuditGroups | AuditPack):
            assert self._mirror
            if isinstance(task, AuditPack):
                return TaskResult(audit_pack(self._mirror.store, task.pack))
            return TaskResult(audit_groups(self._mirror, task.subjects))
        # A project's middlewares must see every request.
        if isinstance(task, FetchFile) and self._spec.spider == "follow" and self._spec.project is None:
            self._feed_files = self._feed_files or FeedFiles(self._spec, self._hosts)
            return TaskResult(await self._feed_files.fetch(task), self._hosts.take_findings())
        spider = await self._opened_spider()
        if self._mirror:
            spider.mirror = self._mirror
        result = await spider.run_task(task)
        close_reason = await spider.wait_for_close_reason()
        return TaskResult(result, spider.hosts.take_findings(), close_reason)

    async def _opened_spider(self) -> "MirrorSpider":
        self._spider = self._spider or asyncio.create_task(self._open_spider())
        return await self._spider

    async def _open_spider(self) -> "MirrorSpider":
        # Imported late: a run with nothing to fetch should not pay for Scrapy.
        from mirror_spider.workers.crawler import open_spider

        spider, self._crawl = await open_spider(self._spec, self._mirror, self._hosts)
        return spider

    async def _close_feed_files(self) -> None:
        if self._feed_files:
            self._hosts.stop()
            await self._feed_files.close()

    async def _interrupt(self) -> None:
        await self._close_feed_files()
        if self._spider:
            await (await self._spider).interrupt()

    async def _close(self, stats: Mapping[str, int]) -> None:
        await self._close_feed_files()
        if self._spider:
            await asyncio.wait([self._spider])
        if self._spider and self._crawl:
            spider = await self._spider
            for name, value in stats.items():
                spider.crawler.stats.set_value(name, value)
            await spider.interrupt()
            spider.submissions.close()
            await self._crawl
            self.failed_exports = sum(
                count
                for name, count in spider.crawler.stats.get_stats().items()
                if name.startswith(_FAILED_EXPORT)
            )
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if self._spec.project is not None:  # its components may have left tasks that never end
            for task in others:
                task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
