"""The part of `sync` that checks held records when they are due."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from mirror_spider.crawl.loop import Crawl
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.refresh import Schedule
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.overview import refresh_requests, schedule_of
from mirror_spider.mirror.pace import IGNORED, pace_of, remember_pace
from mirror_spider.pith import Kind
from mirror_spider.run.writing import Run
from mirror_spider.sync.list_table import ListTable
from mirror_spider.text import counted, duration

_READ_AT_ONCE = 128


class Refresher:
    def __init__(self, run: Run, list_table: ListTable | None) -> None:
        self._run = run
        self._refresh = run.ledger.refresh
        self._list_table = list_table
        self._scope = run.mirror.descriptor.scope
        ignored = Ignored.of(run.config.ignore).among(run.ledger.holdings)
        self._schedule: Schedule = schedule_of(pace_of(run.config), self._scope, ignored)
        self._listed = 0
        remember_pace(run.ledger, run.config)
        run.ledger.set(IGNORED, ignored)
        #: How many records were due when the refresh began.
        self.due = 0

    def refresh(self, crawl: Crawl) -> None:
        run = self._run
        if run.config.listed_only:
            numbers = self._due_and_listed()
        else:
            numbers = self._due_in_mirror()
            self.due = self._refresh.backlog(self._schedule, run.report.started)[0]
        crawl.expected += self.due
        # A record that no named source answered for stays due, but one try in a run is enough.
        jobs = (self._job(number) for number in numbers if not run.report.outcome_of(number))
        crawl.drain(lambda count: list(islice(jobs, count)))

    def _job(self, number: str) -> Job:
        kinds = self._refresh.kinds_due(self._schedule, self._run.report.started, number)
        return Job(number, JobReason.REFRESH, kinds=kinds if len(kinds) < len(self._scope.kinds) else None)

    def _due_in_mirror(self) -> Iterator[str]:
        position = (float("-inf"), "")
        while rows := self._refresh.due(self._schedule, self._run.report.started, position, _READ_AT_ONCE):
            position = rows[-1]
            yield from (number for _, number in rows)

    def _due_and_listed(self) -> Iterator[str]:
        """Longest unchecked first, like the others, so that a run which is cut short starves none."""
        if self._list_table is None:
            return
        with closing(scratch_database("CREATE TABLE due (checked_at REAL, number TEXT UNIQUE)")) as db:
            for number in self._list_table.held_numbers(self._run.ledger):
                self._listed += 1
                if self._run.stop.requested():
                    return
                if row := self._refresh.due_one(self._schedule, self._run.report.started, number):
                    self.due += db.execute("INSERT OR IGNORE INTO due VALUES (?, ?)", row).rowcount
            yield from (number for (number,) in db.execute("SELECT number FROM due ORDER BY checked_at"))

    def warn_if_falling_behind(self) -> None:
        run, schedule = self._run, self._schedule
        config, report = run.config, run.report
        period = max(schedule.after, schedule.longest)
        records = self._listed if config.listed_only else run.ledger.tally("documents").get(Kind.BUNDLE, 0)
        full = records * refresh_requests(self._scope) / config.rate if config.rate else 0
        less_often = "--refresh-max" if schedule.backs_off else "--refresh-after, or give --refresh-max"
        if 0 < period < full:
            report.warn(
                f"This mirror cannot keep up: a full refresh takes {duration(full)} at this rate,"
                f" and records are due after {duration(period)}. Raise --rate or {less_often}."
            )
        elif (run.stop.requested() or report.stopped_by) and not (run.stop.signal or config.listed_only):
            due, oldest = self._refresh.backlog(schedule, time.time())
            if oldest and (overdue := time.time() - oldest[2]) > schedule.after:
                option = "--limit" if report.stopped_by == "limit" else "--max-time"
                report.warn(
                    f"This mirror cannot keep up: {counted(due, 'record')} still due, the oldest for"
                    f" {duration(overdue)}. Run more often, or raise {option}, --rate or {less_often}."
                )


def due_by_schedule(run: Run) -> int:
    """How many records the mirror's usual `sync` would check now. None are due where it has had none."""
    pace, scope = run.ledger.get(meta.PACE), run.mirror.descriptor.scope
    if pace is None:
        return 0
    return run.ledger.refresh.backlog(schedule_of(pace, scope, run.ledger.get(IGNORED)), time.time())[0]
