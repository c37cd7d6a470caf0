"""What every command that works on a mirror starts with, and how its end is turned into a report."""

import logging
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.mirror.overview import Overview
from mirror_spider.outage import OutagePolicy
from mirror_spider.run.report import Report
from mirror_spider.stop import Stop
from mirror_spider.store.connect import normal_address
from mirror_spider.urls import is_http

log = logging.getLogger(__name__)


class Progress:
    """Hears how far a long piece of work has come. This one tells nobody."""

    def update(self, activity: str, done: int, total: int | None, unit: str = "records") -> None:
        pass

    def offer_status(self, describe: Callable[[], Overview]) -> None:
        """`describe` gives the state of the mirror. It reads the ledger, so it must be called at once or never."""


@dataclass
class Context:
    config: Config
    report: Report
    stop: Stop
    progress: Progress = field(default_factory=Progress)
    limits: Limits = LIMITS

    @classmethod
    def begin(cls, command: str, config: Config) -> "Context":
        tolerate = config.tolerate if "tolerate" in config.model_fields_set else None
        return cls(config, Report(command, normal_address(config.to), tolerate), Stop(config.max_time))

    def note_stop(self) -> None:
        self.report.signal = self.stop.signal
        self.report.stopped_by = self.stop.cause or self.report.stopped_by

    def outage_policy(self, ledger: Ledger, tick: Callable[[], None]) -> OutagePolicy:
        """For the sources, the metadata service and the upstream, each named by its address."""

        def not_before(address: str) -> float:
            return ledger.health_of(address).asked_to_wait_until if is_http(address) else 0

        patience = self.config.outage_seconds(self.report.command)
        return OutagePolicy(patience, self.stop.requested, self.report.note, tick, self.limits, not_before)

    def carry_out(self, command: Callable[["Context"], None]) -> Report:
        """Whatever happens, there is a report."""
        try:
            command(self)
        except Exception as error:
            log.debug("The run ended with an exception.", exc_info=True)
            self.report.error = to_mirror_error(error)
        if self.stop.signal:
            self.note_stop()
        return self.report


def to_mirror_error(error: Exception) -> MirrorError:
    if isinstance(error, MirrorError):
        return error
    if isinstance(error, sqlite3.OperationalError):
        advice = (
            "Check that the state folder and TMPDIR can be written to and have space. The store is unharmed."
        )
        return MirrorError(f"The ledger cannot be used: {error}.", advice)
    if isinstance(error, OSError) and error.strerror:
        return MirrorError(
            f"{error.filename or 'A file'}: {error.strerror}.", "Check its permissions and free space."
        )
    return MirrorError(
        f"Internal error: {type(error).__name__}: {error}.",
        "Run again with -v for a traceback, and report it.",
    )
