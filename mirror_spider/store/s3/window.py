"""How many writes may be on their way to a bucket at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mirror_spider.limits import Limits


class UploadWindow:
    """Grows while replies come quickly, and is halved by a slow one, as TCP's congestion window is.

    All connections share one uplink. If it is slow, a fixed number of writes would all time out together,
    and so would their retries.
    """

    def __init__(self, limits: Limits) -> None:
        self._largest = limits.store_connections
        self._size = min(limits.store_first_connections, self._largest)
        # Replies take twice as long after each doubling, which must still leave them short of the timeout.
        self._slow_seconds = limits.store_read_seconds / 4
        self._in_flight = 0
        self._changed = threading.Condition()

    def enter(self) -> float:
        """Wait for room. Gives the time of entry, which `leave` takes."""
        with self._changed:
            self._changed.wait_for(lambda: self._in_flight < self._size)
            self._in_flight += 1
        return time.monotonic()

    def leave(self, entered: float) -> None:
        with self._changed:
            if time.monotonic() - entered > self._slow_seconds:
                self._size = max(1, self._size // 2)
            elif 2 * self._in_flight >= self._size:  # a window that is hardly used has proved nothing
                self._size = min(self._size + 1, self._largest)
            self._in_flight -= 1
            self._changed.notify(2)

    @contextmanager
    def slot(self) -> Iterator[None]:
        entered = self.enter()
        try:
            yield
        finally:
            self.leave(entered)
