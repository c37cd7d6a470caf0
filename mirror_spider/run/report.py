"""What a run did, and the exit code that follows from it.

A run that has no error, signal or alarm exits 1 in these cases:

- Something was added to `failures`. Nothing excuses that.
- A larger share of its records failed than `--tolerate` allows. The default share is 1%.
- `--tolerate` was not given, and a record has failed in more than one run, or a row of a list is unreadable.
  The default share is there for passing faults, and these do not pass.
"""

import logging
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from mirror_spider.errors import Exit, MirrorError
from mirror_spider.ledger.database import scratch_database
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.overview import Overview
from mirror_spider.net.findings import Alarm, Findings, Problem
from mirror_spider.run.details import Details
from mirror_spider.run.outcomes import Outcome
from mirror_spider.text import counted, printable, timestamp

log = logging.getLogger(__name__)
_never_quiet = log.getChild("warnings")
_never_quiet.setLevel(logging.WARNING)

COUNTED = (Outcome.STORED, Outcome.UPDATED, Outcome.UNCHANGED, Outcome.NOT_FOUND, Outcome.FAILED)
#: The commands that bring documents. Only they create a mirror, and only they count as its last good run.
CRAWLS = ("sync", "backfill", "follow")
FIGURES = ("requests", "bytes", "good_copies", "stale_copies", "bad_copies", "errors", "refusals")

_RANK = {outcome: rank for rank, outcome in enumerate(Outcome)}
#: The percentage of a run's records that may fail for the first time, when `--tolerate` is not given.
_FIRST_FAILURES_PERCENT = 1.0
#: How many records or rows get a message of their own.
_NAMED = 5


@dataclass
class _LastingFaults:
    """Faults of one sort that only an explicit `--tolerate` excuses. The first few are named."""

    noun: str
    #: With a place for the number of those that are not named.
    rest: str
    named: dict[str, str] = field(default_factory=dict)
    unnamed: int = 0

    def add(self, name: str, message: str) -> None:
        if name in self.named or len(self.named) < _NAMED:
            self.named[name] = message
        else:
            self.unnamed += 1

    def messages(self) -> list[str]:
        messages = list(self.named.values())
        if self.unnamed:
            messages.append(self.rest.format(counted(self.unnamed, self.noun)))
        return messages


class Report:
    def __init__(self, command: str, store: str, tolerate: float | None = None) -> None:
        """`tolerate` is None if the option was not given."""
        self.command = command
        self.store = store
        self.started = time.time()
        self.counts: Counter[Outcome] = Counter()
        #: Entries of a list that were held already.
        self.already_held = 0
        self.problems: list[Problem] = []
        self.problem_count = 0
        self.alarms: dict[tuple[str, str], Alarm] = {}
        self.figures: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: Causes of exit 1 that no tolerance excuses.
        self.failures: list[str] = []
        self.notes: list[str] = []
        #: See `Findings`.
        self.edited: list[str] = []
        self.details = Details()
        #: The state of the mirror afterwards, as `status` gives it.
        self.status: Overview | None = None
        self.stopped_by: str | None = None
        self.signal: int | None = None
        self.error: MirrorError | None = None
        #: Work is outstanding, and no source confirmed anything. Exit 0 then shows nothing about the mirror.
        self.checked_nothing = False
        self._tolerate = tolerate
        self._failed_again = _LastingFaults("more record", "{} failed in more than one run. See `status`.")
        self._unreadable_rows = _LastingFaults("more row", "{} could not be read. --export lists them.")
        self._outcomes = scratch_database(
            "CREATE TABLE outcomes (name TEXT PRIMARY KEY, outcome TEXT) WITHOUT ROWID"
        )

    def outcome_of(self, name: str) -> Outcome | None:
        row = self._outcomes.execute("SELECT outcome FROM outcomes WHERE name = ?", (name,)).fetchone()
        return Outcome(row[0]) if row else None

    def count(self, name: str, outcome: Outcome, *, clears_failure: bool = False) -> None:
        """Count a record once, however many ways it is reached, under the outcome that `Outcome` lists last."""
        if earlier := self.outcome_of(name):
            is_cleared = clears_failure and earlier == Outcome.FAILED
            if _RANK[earlier] >= _RANK[outcome] and not is_cleared:
                return
            self.counts[earlier] -= 1
        self.counts[outcome] += 1
        self._outcomes.execute("REPLACE INTO outcomes VALUES (?, ?)", (name, outcome))

    def failed_again(self, name: str, detail: str) -> None:
        """Say that a record has failed in more than one run, and is still failing. `--ignore` must accept `name`."""
        self._failed_again.add(
            name,
            f"{name} has failed in more than one run: {detail.rstrip('.')}."
            f" To try it now, give --retry-now. To go on without it, give `--ignore {name}`.",
        )

    def unreadable_row(self, where: str, detail: str) -> None:
        self._unreadable_rows.add(
            where, f"The row at {where} cannot be read: {detail.rstrip('.')}. Correct it or remove it."
        )

    def problem(self, problem: Problem) -> None:
        self.problem_count += 1
        log.info("%s: %s", problem.url, problem.detail, extra={"url": problem.url, "reason": problem.reason})
        if len(self.problems) < LIMITS.reported_problems:
            self.problems.append(Problem(problem.url, problem.reason, problem.detail))

    def alarm(self, alarm: Alarm) -> None:
        self.alarms.setdefault((alarm.source, alarm.reason), alarm)

    def add_findings(self, findings: Findings) -> None:
        for problem in findings.problems:
            self.problem(problem)
        self.edited += findings.edited
        for alarm in findings.alarms:
            self.alarm(alarm)
        for source, figures in findings.figures.items():
            self.figures[source].update(figures)

    def note(self, message: str) -> None:
        self.notes.append(printable(message))
        log.warning("%s", message)

    def warn(self, message: str) -> None:
        """A note that is printed even under `-q`, so that cron passes it on."""
        self.notes.append(printable(message))
        _never_quiet.warning("%s", message)

    @property
    def requests(self) -> int:
        return sum(figures["requests"] for figures in self.figures.values())

    def tolerates(self, failed: int, total: int, *, is_lasting: bool = False) -> bool:
        """Whether so many failures are excused. `is_lasting` is for those that another run would not mend."""
        if self._tolerate is not None:
            return 100 * failed <= self._tolerate * total
        if is_lasting:
            return failed == 0
        return 100 * failed <= _FIRST_FAILURES_PERCENT * total

    @property
    def causes_of_failure(self) -> list[str]:
        causes = list(self.failures)
        if self._tolerate is None:
            causes += self._failed_again.messages() + self._unreadable_rows.messages()
        failed = self.counts[Outcome.FAILED]
        total = self.counts.total() + self.already_held
        if rows := self.details.rows:  # the whole list, however much of it this run had to ask for
            total = max(total, rows.size_of_list)
        if not self.tolerates(failed, total):
            percent = _FIRST_FAILURES_PERCENT if self._tolerate is None else self._tolerate
            causes.append(f"{failed:,} of {counted(total, 'record')} failed (--tolerate is {percent:g}%).")
        return causes

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        if self.signal:
            return 128 + self.signal
        if self.alarms:
            return Exit.NEEDS_PERSON
        return Exit.FAILURES if self.causes_of_failure else Exit.GOOD

    @property
    def is_good(self) -> bool:
        """Whether a crawl counts as the last good run."""
        return self.exit_code == Exit.GOOD and not self.checked_nothing

    def summary(self) -> dict[str, Any]:
        """The part that the ledger keeps."""
        return {
            "command": self.command,
            "store": self.store,
            "started": timestamp(self.started),
            "seconds": round(time.time() - self.started, 2),
            "exit_code": int(self.exit_code),
            "stopped_by": self.stopped_by,
            "counts": {str(outcome): self.counts[outcome] for outcome in COUNTED},
            "skipped": {
                "held": self.already_held,
                "out_of_scope": self.counts[Outcome.OUT_OF_SCOPE],
                "withdrawn": self.counts[Outcome.WITHDRAWN],
                **({"ignored": self.counts[Outcome.IGNORED]} if self.counts[Outcome.IGNORED] else {}),
            },
            "requests": self.requests,
            "failures": [printable(cause) for cause in self.causes_of_failure[:20]],
            "alarms": [
                {"source": alarm.source, "reason": alarm.reason, "message": printable(alarm.message)}
                for alarm in self.alarms.values()
            ][:20],
            "notes": self.notes[:20],
            "error": self.error and printable(str(self.error)),
        }

    def as_json(self) -> dict[str, Any]:
        return {
            **self.summary(),
            "problem_count": self.problem_count,
            "problems": [
                {"url": item.url, "reason": item.reason, "detail": item.detail} for item in self.problems
            ],
            "sources": {
                source: {name: figures[name] for name in FIGURES} for source, figures in self.figures.items()
            },
            **({"held": self.status.held, "queued": self.status.queued} if self.status else {}),
            **self.details.as_json(),
        }
