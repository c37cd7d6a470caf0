"""Threads for work that only reads.

Python waits at exit for a `ThreadPoolExecutor`, so a store that hangs would keep a stopped server alive.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class DaemonThreads:
    def __init__(self, count: int) -> None:
        self._count = count
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._work, daemon=True).start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._waiting.put((work, future))
        return future

    def close(self) -> None:
        """The threads end after what was submitted. Does not wait for them."""
        for _ in range(self._count):
            self._waiting.put(None)

    def _work(self) -> None:
        for work, future in iter(self._waiting.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
