"""When a run has to end early: at a signal, or at `--max-time`."""

import os
import signal
import threading
import time
from types import FrameType

from mirror_spider.limits import LIMITS

_LONGEST_WRAP_UP = 15.0


class Stop:
    def __init__(self, max_time: float | None = None) -> None:
        self.signal: int | None = None
        # A part of the time is kept for publishing the feed and saving the ledger.
        working_time = float("inf") if max_time is None else max_time - min(max_time / 10, _LONGEST_WRAP_UP)
        self._deadline = time.monotonic() + working_time

    def requested(self) -> bool:
        return self.signal is not None or time.monotonic() >= self._deadline

    def listen(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        # A kill is safe at any moment, so a stop that hangs, or a second Ctrl-C, simply ends the process.
        if self.signal == number == signal.SIGINT:
            os._exit(128 + number)
        self.signal = self.signal or number
        last_resort = threading.Timer(LIMITS.exit_seconds, os._exit, [128 + self.signal])
        last_resort.daemon = True
        last_resort.start()
