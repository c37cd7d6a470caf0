"""A run's Prometheus metrics, while it goes and once it has ended."""

import errno
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from mirror_spider.clock import is_in_future
from mirror_spider.mirror.overview import Overview
from mirror_spider.run.details import Audited
from mirror_spider.run.report import COUNTED, Report
from mirror_spider.store.disk import replacing
from mirror_spider.text import printable

_PREFIX = "mirror_spider_"
_LAST_GOOD = "last_good_run_timestamp_seconds"
_LAST_GOOD_HELP = "When the last good run ended; 0 if none has."


@dataclass(frozen=True)
class _Gauge:
    name: str
    help: str
    value: float
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    activity: str
    done: int
    total: int | None


class Metrics(Collector):
    """Other threads collect these while the run goes, so nothing here touches the ledger."""

    def __init__(self, report: Report, path: Path | None) -> None:
        self.ended = False
        self.step: Step | None = None
        #: The state of the mirror, as the run last described it.
        self.status: Overview | None = None
        self._report = report
        self._path = path and Path(os.path.realpath(path))
        self._labels = {"mirror": printable(report.store), "command": report.command}
        self._earlier = self._read()

    def collect(self) -> Iterable[Metric]:
        families: dict[str, GaugeMetricFamily] = {}
        for sample in self._after_the_run() if self.ended else self._during_the_run():
            labels = self._labels | {name: printable(value) for name, value in sample.labels.items()}
            if sample.name not in families:
                families[sample.name] = GaugeMetricFamily(_PREFIX + sample.name, sample.help)
            families[sample.name].add_sample(_PREFIX + sample.name, labels, sample.value)
        return families.values()

    def write(self) -> None:
        """Renew the file, if there is one, for node_exporter's textfile collector."""
        if not (path := self._path):
            return
        if path.exists() and not path.is_file():  # renaming into place would replace a pipe or a device
            raise OSError(errno.EINVAL, "it is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(generate_latest(self))
            os.fchmod(file.fileno(), 0o644)

    def _read(self) -> list[_Gauge]:
        """The file may last have been written for another mirror or command, whose runs are not ours."""
        if not self._path:
            return []
        with suppress(OSError, ValueError):
            text = self._path.read_text() if self._path.is_file() else ""
            return [
                _Gauge(family.name.removeprefix(_PREFIX), family.documentation, sample.value, sample.labels)
                for family in text_string_to_metric_families(text)
                for sample in family.samples
                if self._labels.items() <= sample.labels.items()
            ]
        return []

    def _during_the_run(self) -> Iterator[_Gauge]:
        report, step, status = self._report, self.step, self.status
        yield _running(True)
        yield _Gauge("run_started_timestamp_seconds", "When this run began.", report.started)
        yield _Gauge("run_alive_timestamp_seconds", "When this run last gave its metrics.", time.time())
        yield from _counts("run", "this run", report)
        if step:
            labels = {"activity": step.activity}
            yield _Gauge("run_progress", "How far the present activity has come.", step.done, labels)
            if step.total:
                yield _Gauge("run_progress_goal", "Where it will end, as far as known.", step.total, labels)
        news = [*_mirror(status), *_sources(status, report)] if status else []
        if last_good := self._earlier_good_run(status):
            news.append(_Gauge(_LAST_GOOD, _LAST_GOOD_HELP, last_good))
        yield from news
        # What the last run said stands until there is news, or its alerts would clear at every start.
        renewed = {(sample.name, sample.labels.get("source")) for sample in news}
        for sample in self._earlier:
            if not (sample.name.startswith("run_") or (sample.name, sample.labels.get("source")) in renewed):
                yield sample

    def _after_the_run(self) -> Iterator[_Gauge]:
        report, now = self._report, time.time()
        yield _running(False)
        yield _Gauge("last_run_timestamp_seconds", "When the last run ended.", now)
        yield _Gauge("last_run_exit_code", "How the last run ended.", report.exit_code)
        yield _Gauge("last_run_duration_seconds", "How long the last run took.", now - report.started)
        last_good = now if report.is_good else self._earlier_good_run(report.status)
        yield _Gauge(_LAST_GOOD, _LAST_GOOD_HELP, last_good)
        yield from _counts("last_run", "the last run", report)
        if isinstance(audited := report.details.result, Audited):
            yield _Gauge("last_run_faults", "Faults that remain after the last audit.", audited.fault_count)
        if report.status:
            yield from _mirror(report.status)
            yield from _sources(report.status, report)

    def _earlier_good_run(self, status: Overview | None) -> float:
        """A run that could not even open the ledger still finds this in the file that it replaces."""
        times = [
            sample.value
            for sample in self._earlier
            if sample.name == _LAST_GOOD and not is_in_future(sample.value)
        ]
        if status and status.last_good_run and self._report.command != "audit":
            times.append(datetime.fromisoformat(status.last_good_run).timestamp())
        return max(times, default=0.0)


def _running(value: bool) -> _Gauge:
    return _Gauge("run_in_progress", "Whether a run has begun and not ended.", value)


def _counts(prefix: str, run: str, report: Report) -> Iterator[_Gauge]:
    requests = sum(figures["requests"] for figures in report.figures.copy().values())
    yield _Gauge(f"{prefix}_requests", f"Requests of {run}.", requests)
    yield _Gauge(f"{prefix}_alarms", f"Things in {run} that need a person.", len(report.alarms))
    for outcome in COUNTED:
        yield _Gauge(f"{prefix}_records", f"Records of {run}.", report.counts[outcome], {"outcome": outcome})


def _mirror(status: Overview) -> Iterator[_Gauge]:
    as_of = datetime.fromisoformat(status.current_as_of).timestamp() if status.current_as_of else 0
    yield _Gauge(
        "current_as_of_timestamp_seconds", "When the mirror was last known to be current; 0 if never.", as_of
    )
    yield _Gauge("records_held", "Records whose bundle is held.", status.held)
    yield _Gauge("records_failing", "Records that failed and will be tried again.", status.failing)
    yield _Gauge("records_queued", "Records that wait to be fetched.", status.queued)
    yield _Gauge(
        "records_gone", "Records that are held, but that the named sources no longer have.", status.gone
    )
    yield _Gauge(
        "records_lost", "Records that the store has lost, and that have not been fetched again.", status.lost
    )
    if refresh := status.refresh:
        overdue = refresh.oldest_overdue.seconds if refresh.oldest_overdue else 0
        full = refresh.full_seconds or 0
        yield _Gauge("records_due", "Records that are due for a refresh.", refresh.due)
        yield _Gauge("oldest_overdue_seconds", "How long the oldest record has been due.", overdue)
        yield _Gauge("full_refresh_seconds", "The time to refresh everything at this rate.", full)
        yield _Gauge("refresh_after_seconds", "The value of --refresh-after.", refresh.after_seconds)
        yield _Gauge("refresh_max_seconds", "The value of --refresh-max.", refresh.max_seconds)


def _sources(status: Overview, report: Report) -> Iterator[_Gauge]:
    for source, health in status.sources.items():
        is_up = health.state == "ok"
        # The ledger remembers hosts that nothing asks any more, and their alerts would never clear.
        if is_up or health.paused_until or source in report.figures:
            yield _Gauge("source_up", "Whether a host answered when last asked.", is_up, {"source": source})
