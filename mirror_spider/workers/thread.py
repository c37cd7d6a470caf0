"""Running a worker on a thread of its own, so that ordinary code can hand it tasks and wait for them."""

import asyncio
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import TypeVar

from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.store.base import Store
from mirror_spider.workers.spec import WorkerSpec
from mirror_spider.workers.task import Task, TaskResult
from mirror_spider.workers.worker import Worker

T = TypeVar("T")

#: Seconds that a worker always gets to close.
_CLOSING_SECONDS = 3.0


class WorkerThread:
    def __init__(self, spec: WorkerSpec, store: Store | None) -> None:
        """`store` is the one that `spec.destination` names, if the spec has one."""
        #: Set at `close` if a project's feed export failed, or its components did not close in time.
        self.export_failed = False
        self._spec = spec
        mirror = None
        if spec.destination:
            assert store
            destination = spec.destination
            mirror = OpenMirror(store, destination.keys, destination.descriptor, destination.withdrawals)
        self.worker = Worker(spec, mirror)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="worker", daemon=True)
        self._thread.start()

    def submit(self, task: Task[T]) -> Future[TaskResult[T]]:
        return asyncio.run_coroutine_threadsafe(self._run(task), self._loop)

    async def _run(self, task: Task[T]) -> TaskResult[T]:
        result = await task.run(self.worker)
        close_reason = await self.worker.close_reason()
        return TaskResult(result, self.worker.hosts.take_findings(), close_reason)

    def open(self, should_stop: Callable[[], bool]) -> None:
        """Start Scrapy now, so that a project's components run even if there is nothing to fetch."""
        opening = asyncio.run_coroutine_threadsafe(self.worker.open(), self._loop)
        while not wait([opening], 0.1).done:
            if should_stop():
                return
        opening.result()

    def interrupt(self) -> None:
        asyncio.run_coroutine_threadsafe(self.worker.interrupt(), self._loop)

    def close(self, stats: Mapping[str, int] | None = None, time_left: float = float("inf")) -> None:
        """`stats` go into Scrapy's closing stats. A project's components get the `time_left` to close."""
        has_project = self._spec.project is not None
        seconds = _CLOSING_SECONDS
        if has_project:
            seconds = max(seconds, min(time_left, self._spec.limits.export_seconds))
        closing = asyncio.run_coroutine_threadsafe(self._close(stats or {}), self._loop)
        try:
            closing.result(seconds)
        except TimeoutError:
            # The thread is left behind, perhaps in a store that hangs. The store's fence keeps it from writing
            # once the lock is gone.
            self.export_failed = has_project
            return
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self, stats: Mapping[str, int]) -> None:
        self.export_failed = not await self.worker.close(stats)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if self._spec.project is not None:  # Its components may have left tasks that never end.
            for task in others:
                task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
