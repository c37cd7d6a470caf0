"""`--metrics-file` and `--metrics-port`: giving out a run's metrics as it goes."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from prometheus_client import start_http_server

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.mirror.overview import Overview
from mirror_spider.run.context import Context, Progress
from mirror_spider.run.metrics import Metrics, Step
from mirror_spider.text import printable

#: Describing a large mirror takes a while, and gets no more than this share of the run's time.
_SHARE = 0.02


class Monitor(Progress):
    """Stands in for the context's `progress`, and passes on what it hears."""

    def __init__(self, context: Context) -> None:
        config = context.config
        self._path = Path(config.metrics_file).expanduser() if config.metrics_file else None
        self._address = config.metrics_port
        self._metrics = Metrics(context.report, self._path)
        self._display = context.progress
        self._every = context.limits.metrics_every
        self._describe_at = 0.0
        self._ending = threading.Event()
        self._running = ExitStack()

    def start(self) -> None:
        if self._address:
            self._listen(self._address)
        if self._path:
            thread = threading.Thread(target=self._keep_writing, name="metrics", daemon=True)
            thread.start()
            self._running.callback(thread.join)

    def update(self, activity: str, done: int, total: int | None, unit: str = "records") -> None:
        self._metrics.step = Step(activity, done, total)
        self._display.update(activity, done, total, unit)

    def offer_status(self, describe: Callable[[], Overview]) -> None:
        if (began := time.monotonic()) >= self._describe_at:
            self._metrics.status = describe()
            self._describe_at = began + max(self._every, (time.monotonic() - began) / _SHARE)

    def finish(self) -> None:
        """Write the metrics of the ended run. Raises MirrorError."""
        self._ending.set()
        self._running.close()
        self._metrics.ended = True
        try:
            self._metrics.write()
        except OSError as error:
            raise MirrorError(
                f"Cannot write the metrics to {self._path}: {error.strerror}.", "Check --metrics-file."
            ) from None

    def _keep_writing(self) -> None:
        while not self._ending.is_set():
            with suppress(OSError):  # reported at the end, if it lasts
                self._metrics.write()
            self._ending.wait(self._every)

    def _listen(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        advice = "Give --metrics-port a free PORT, or HOST:PORT with an address of this machine."
        if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
            raise UsageError(f"{printable(address)!r} has no port from 1 to 65535.", advice)
        try:
            server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", self._metrics)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "that is not a host's name"
            raise UsageError(f"Cannot serve the metrics at {printable(address)}: {cause}.", advice) from None
        self._running.callback(server.server_close)
        self._running.callback(server.shutdown)
