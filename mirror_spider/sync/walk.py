"""Finding papers by counting, where there is no metadata to list them. arXiv numbers each month's papers from 1.

1. A walk asks for every number up to `--miss-run` beyond the last paper found.
2. When all of those are missing, it probes the rest of the month at growing steps. If a probe finds a paper, the walk
   asks for the numbers in between, and goes on from there.
3. Misses before the last paper found are gaps, and are asked for again like any miss. Those after it are forgotten
   when the walk ends, because arXiv may not have given those numbers out yet.
"""

import time
from collections.abc import Collection, Iterable, Iterator

from mirror_spider.clock import latest_plausible
from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.paper_news import month_at
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job, JobReason, arxiv_target
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.pith.ids import serial_width
from mirror_spider.run.writing import Run
from mirror_spider.sync.listed_jobs import is_done, queue_listed

#: The first month that `--new` has still to look through.
_NEW_FROM = meta.MetaKey[str | None]("new_from", str | None)
#: What a month's last walk has ignored. If any of it is no longer ignored, the month is walked from its start.
_WALKED_IGNORING = meta.MetaKey[list[str]]("walked_ignoring", list[str], "[]")
#: The step between probes is their distance from the last paper found, divided by this.
_STEP_DIVISOR = 8
#: How far `--new` looks back for a held paper when its own position is unknown.
_MONTHS_LOOKED_BACK = 12


def new_months(ledger: Ledger) -> list[str]:
    """This month and the last, and those that have gone by since `--new` last ran."""
    this_month = month_at(time.time())
    last_month = _shifted(this_month, -1)
    first = ledger.get(_NEW_FROM) or last_month
    # The saved position is always before the month of the run that saved it.
    if first >= month_at(latest_plausible()):
        first = _last_month_with_papers(ledger, last_month)
    months = [min(first, last_month)]
    while months[-1] < this_month:
        months.append(_shifted(months[-1], 1))
    return months


def _last_month_with_papers(ledger: Ledger, up_to: str) -> str:
    for back in range(_MONTHS_LOOKED_BACK):
        month = _shifted(up_to, -back)
        if ledger.holdings.last_paper_of(month):
            return month
    return up_to


def find_new_papers(run: Run, crawl: Crawl, listed: Collection[str] = ()) -> None:
    """`listed` are the months whose papers arXiv's metadata has already put in the queue."""
    months = new_months(run.ledger)
    last_month = months[-2]
    for month in months:
        run.ledger.set(_NEW_FROM, min(month, last_month))
        if month not in listed:
            MonthWalk(run, crawl, month, run.config.depth).walk()
        if not crawl.can_go_on:
            return


class MonthWalk:
    def __init__(self, run: Run, crawl: Crawl, month: str, depth: int) -> None:
        self._depth = depth
        self._ledger = run.ledger
        self._crawl = crawl
        self._month = month
        self._miss_run = run.config.miss_run
        ignored = Ignored.of(run.config.ignore)
        self._ignored = [*ignored.numbers, *map(str, ignored.papers)]
        self._width = serial_width(month)
        self._highest_serial: int = 10**self._width - 1
        #: Every number up to this one is held, has a job or was ignored, so the next walk starts after it.
        self._position = meta.WALKED.of(month)
        self._walked_before = self._ledger.get(self._position)
        if set(self._ledger.get(_WALKED_IGNORING.of(month))).difference(self._ignored):
            self._walked_before = 0

    def walk(self) -> None:
        # The papers of earlier walks may not have had their citations followed.
        asked_to = 0 if self._depth else self._walked_before
        while self._crawl.can_go_on:
            last_found = self._last_found()
            goal = min(last_found + self._miss_run, self._highest_serial)
            if asked_to < goal:
                self._ask(range(asked_to + 1, goal + 1), last_found)
                asked_to = goal
                continue
            self._ask(self._probes(last_found), last_found)
            if self._crawl.can_go_on and self._last_found() == last_found:
                self._ledger.queue.drop_walked_misses(self._month, self._target(last_found))
                return

    def _probes(self, last_found: int) -> Iterator[int]:
        distance = self._miss_run + 1
        while last_found + distance <= self._highest_serial:
            yield last_found + distance
            distance += max(1, distance // _STEP_DIVISOR)

    def _ask(self, serials: Iterable[int], last_found: int) -> None:
        ledger = self._ledger
        targets = [self._target(serial) for serial in serials if self._is_open(serial)]
        with ledger.transaction():
            queue_listed(ledger, (Job(target, JobReason.WALK, self._depth) for target in targets))
            ledger.set(self._position, last_found)
            ledger.set(_WALKED_IGNORING.of(self._month), self._ignored)
        self._crawl.drain_queue()

    def _is_open(self, serial: int) -> bool:
        target = self._target(serial)
        if serial <= self._walked_before:
            return not self._ledger.lists.is_followed(target, self._depth)
        return not is_done(self._ledger, target, self._depth)

    def _last_found(self) -> int:
        """The highest number that a source has, whether or not the paper is in scope."""
        held = self._ledger.holdings.last_paper_of(self._month)
        out_of_scope = self._ledger.queue.last_out_of_scope_in(self._month)
        serials = [int(paper.partition(".")[2][: self._width]) for paper in (held, out_of_scope) if paper]
        return max(serials, default=0)

    def _target(self, serial: int) -> str:
        return arxiv_target(f"{self._month}.{serial:0{self._width}d}")


def _shifted(month: str, by: int) -> str:
    year, index = divmod(int(month[:2]) * 12 + int(month[2:]) - 1 + by, 12)
    return f"{year:02}{index + 1:02}"
