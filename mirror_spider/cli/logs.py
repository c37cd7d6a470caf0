"""Logs and progress, which go to standard error. Nothing printed can act on a terminal."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mirror_spider.config import Config
from mirror_spider.run.context import Progress
from mirror_spider.text import duration, printable, timestamp

log = logging.getLogger("mirror_spider")

_PROGRESS_LINE_EVERY = 30.0


class _LogFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage())
        level = record.levelname.lower()
        trace = self.formatException(record.exc_info).splitlines() if record.exc_info else []
        if not self._as_json:
            label = f"{level}: " if record.levelno >= logging.WARNING else ""
            return "\n".join([label + message, *map(printable, trace)])
        extras = {name: getattr(record, name) for name in ("url", "reason", "run") if hasattr(record, name)}
        if trace:
            extras["traceback"] = "\n".join(map(printable, trace))
        return json.dumps({"time": timestamp(record.created), "level": level, "message": message, **extras})


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because the progress display swaps the stream while it is shown.
        print(self.format(record), file=sys.stderr, flush=True)


def set_up_logging(config: Config) -> None:
    handler = _StandardError()
    handler.setFormatter(_LogFormatter(config.log_format == "json"))
    # Libraries stay at errors even with -v: botocore's debug lines hold credentials.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    log.setLevel(_level(config))
    logging.getLogger("mirror_spider.progress").setLevel(logging.ERROR if config.quiet else logging.INFO)
    project = {name: value for name, (value, _) in (config.project or {}).items()}
    if project.keys() & {"LOG_LEVEL", "LOG_FILE", "LOG_ENABLED"}:
        from mirror_spider.cli.scrapy_log import log_as_scrapy_does

        log_as_scrapy_does(project, handler)


def _level(config: Config) -> int:
    if config.quiet:
        return logging.ERROR
    if config.verbose:
        return logging.DEBUG
    return logging.INFO if config.log_format == "json" else logging.WARNING


class _LoggedProgress(Progress):
    """Works out the rate and the time left, and now and then logs them."""

    _every = _PROGRESS_LINE_EVERY

    def __init__(self) -> None:
        self._activity = ""
        self._began = self._shown = time.monotonic()
        self._done_before = 0

    def update(self, activity: str, done: int, total: int | None, unit: str = "records") -> None:
        now = time.monotonic()
        if activity != self._activity:
            self._activity = activity
            self._began = now
            self._done_before = done
        if now - self._shown < self._every:
            return
        self._shown = now
        rate = (done - self._done_before) / max(now - self._began, 1e-3)
        count = f"{done:,} of {total:,}" if total else f"{done:,}"
        text = f"{count} {unit}, {rate:,.1f} a second"
        if total and rate:
            text += f", {duration((total - done) / rate)} left"
        self._show(activity, done, total, text)

    def _show(self, activity: str, done: int, total: int | None, text: str) -> None:
        logging.getLogger("mirror_spider.progress").info("%s: %s", activity, text)


class _ProgressBar(_LoggedProgress):
    _every = 0.1

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(16),
            progress.TextColumn("{task.fields[text]}", markup=False),
        )
        console = Console(stderr=True, markup=False, highlight=False)
        self.display = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self.display.add_task("Starting", total=None, text="")

    def _show(self, activity: str, done: int, total: int | None, text: str) -> None:
        self.display.update(
            self._task, description=activity, completed=done if total else 0, total=total, text=text
        )


@contextmanager
def showing_progress(config: Config) -> Iterator[Progress]:
    if config.quiet or config.log_format == "json" or not sys.stderr.isatty():
        yield _LoggedProgress()
        return
    bar = _ProgressBar()
    with bar.display:
        yield bar
