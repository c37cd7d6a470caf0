"""The registry's time. It moves only when something is built, so that runs can be repeated."""

import threading
import zlib
from collections.abc import Hashable
from datetime import UTC, datetime, timedelta

START = datetime(2025, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)


class Clock:
    """Each document has its own second hand, so a long crawl does not carry the clock into the future."""

    def __init__(self, start: datetime) -> None:
        #: The latest time given out.
        self.now = self._floor = start
        self._last: dict[Hashable, datetime] = {}
        self._lock = threading.Lock()

    def tick(self, document: Hashable) -> datetime:
        """A time later than any that this document has had."""
        with self._lock:
            time = self._last[document] = self._last.get(document, self._floor) + SECOND
            self.now = max(self.now, time)
            return time

    def advance(self) -> datetime:
        """A time after all that were given out, and before all that will be."""
        with self._lock:
            self.now = self._floor = self.now + SECOND
            self._last.clear()
            return self.now


def stamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def fine_stamp(time: datetime, salt: str, zone: str = "Z") -> str:
    """A time with microseconds, which vary with `salt` so that it compresses no better than a real one."""
    return f"{stamp(time)[:-1]}.{zlib.crc32(salt.encode()) % 1_000_000:06}{zone}"
