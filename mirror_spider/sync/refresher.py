"""Which held records a `sync` checks, and whether the mirror keeps up with them."""

import time
from collections.abc import Iterator

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger, scratch_database
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.overview import refresh_requests, schedule_of
from mirror_spider.mirror.pace import IGNORED, pace_of, remember_pace
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.sync.list_table import ListTable
from mirror_spider.text import counted, duration


class Refresher:
    """Records come longest unchecked first, so that runs which are cut short still reach them all."""

    def __init__(self, context: Context, ledger: Ledger, scope: Scope, lists: ListTable) -> None:
        self._context = context
        self._ledger = ledger
        self._scope = scope
        self._lists = lists
        self._ignored = Ignored.of(context.config.ignore).among(ledger.holdings)
        self._schedule = schedule_of(pace_of(context.config), scope, self._ignored)
        #: With `--listed-only`: the listed records that are due, and how many are held in all.
        self._listed = scratch_database("CREATE TABLE due (checked_at REAL, number TEXT UNIQUE)")
        self._listed_count = 0
        #: How many records `find_due` found.
        self.due = 0

    def save_schedule(self) -> None:
        """`status` and the pages judge the mirror by it."""
        remember_pace(self._ledger, self._context.config)
        self._ledger.set(IGNORED, self._ignored)

    def find_due(self) -> None:
        refresh, started = self._ledger.refresh, self._context.report.started
        if not self._context.config.listed_only:
            self.due = refresh.backlog(self._schedule, started)[0]
            return
        for number in self._lists.held_numbers(self._ledger):
            if self._context.stop.requested():
                return
            self._listed_count += 1
            if row := refresh.due_one(self._schedule, started, number):
                self.due += self._listed.execute("INSERT OR IGNORE INTO due VALUES (?, ?)", row).rowcount

    def count_jobs(self) -> int:
        """Call `find_due` first. Unlike `due`, this leaves out the records that wait in the queue."""
        return sum(1 for _ in self._numbers()) if self.due else 0

    def _numbers(self) -> Iterator[str]:
        if self._context.config.listed_only:
            return (
                number for (number,) in self._listed.execute("SELECT number FROM due ORDER BY checked_at")
            )
        return self._ledger.refresh.due(self._schedule, self._context.report.started)

    def jobs(self) -> Iterator[Job]:
        """Call `find_due` first."""
        refresh, report = self._ledger.refresh, self._context.report
        for number in self._numbers():
            # A record that no named source answered for stays due, but one try in a run is enough.
            if report.outcome_of(number):
                continue
            kinds = refresh.kinds_due(self._schedule, report.started, number)
            is_whole_record = len(kinds) == len(self._scope.kinds)
            yield Job(number, JobReason.REFRESH, kinds=None if is_whole_record else kinds)

    def warn_if_falling_behind(self) -> None:
        if problem := self._rate_is_too_low() or self._run_is_too_short():
            longer = "--refresh-max" if self._schedule.backs_off else "--refresh-after, or give --refresh-max"
            self._context.report.warn(f"This mirror cannot keep up: {problem} or {longer}.")

    def _rate_is_too_low(self) -> str | None:
        config = self._context.config
        period = max(self._schedule.after, self._schedule.longest)
        if not config.rate or not period:
            return None
        records = self._ledger.tally("documents").get(Kind.BUNDLE, 0)
        if config.listed_only:
            records = self._listed_count
        seconds = records * refresh_requests(self._scope) / config.rate
        if seconds <= period:
            return None
        return (
            f"a full refresh takes {duration(seconds)} at this rate, and records are due after {duration(period)}."
            " Raise --rate"
        )

    def _run_is_too_short(self) -> str | None:
        context = self._context
        was_cut_short = context.stop.requested() or context.report.stopped_by
        if not was_cut_short or context.stop.signal or context.config.listed_only:
            return None
        now = time.time()
        due, oldest = self._ledger.refresh.backlog(self._schedule, now)
        if oldest is None or now - oldest.due_at <= self._schedule.after:
            return None
        option = "--limit" if context.report.stopped_by == "limit" else "--max-time"
        return (
            f"{counted(due, 'record')} still due, the oldest for {duration(now - oldest.due_at)}."
            f" Run more often, or raise {option}, --rate"
        )


def due_by_schedule(ledger: Ledger, scope: Scope) -> int:
    """How many records the mirror's usual `sync` would check now. None are due where it has had none."""
    pace = ledger.get(meta.PACE)
    if pace is None:
        return 0
    return ledger.refresh.backlog(schedule_of(pace, scope, ledger.get(IGNORED)), time.time())[0]
