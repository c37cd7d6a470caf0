"""Finding papers by counting, where there is no metadata to list them: arXiv numbers each month's papers from 1."""

import math
import time
from collections.abc import Collection
from datetime import UTC, datetime

from mirror_spider.crawl.loop import Crawl
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.pith.ids import serial_width
from mirror_spider.run.writing import Run

#: The first month that `--new` has still to look through.
_NEW_FROM = meta.Key[str | None]("new_from", str | None)
#: About the size of arXiv's largest months.
_PAPERS_IN_A_MONTH = 30_000
_ACCEPTED_RISK = 0.01


def new_months(ledger: Ledger) -> list[str]:
    """This month and the last, and those that have gone by since `--new` last ran."""
    this_month = _month_at(time.time())
    months = [min(ledger.get(_NEW_FROM) or _left_off_at(ledger) or this_month, _shifted(this_month, -1))]
    while months[-1] < this_month:
        months.append(_shifted(months[-1], 1))
    return months


def _left_off_at(ledger: Ledger) -> str | None:
    """A ledger of the first release shows only that the month before its last run was walked."""
    last_run = ledger.get(meta.LAST_GOOD_RUN)
    month = _shifted(_month_at(last_run), -1) if last_run else None
    return month if month and ledger.get(meta.WALKED.of(month)) else None


def find_new_papers(run: Run, crawl: Crawl, listed: Collection[str] = ()) -> None:
    """`listed` are the months whose papers arXiv's metadata has already put in the queue."""
    months = new_months(run.ledger)
    for month in months:
        run.ledger.set(_NEW_FROM, min(month, months[-2]))
        if month not in listed:
            # A paper may reach Pith some days after later ones have.
            run.ledger.queue.requeue_in(month, JobState.MISSING, time.time() - LIMITS.recent_miss_retry)
            walk_month(run, crawl, month)
        if not crawl.can_go_on:
            return


def walk_month(run: Run, crawl: Crawl, month: str) -> None:
    """Ask for each number from where the last walk stopped, until a run of misses follows the last paper found."""
    ledger, width, walked = run.ledger, serial_width(month), meta.WALKED.of(month)

    def target(serial: int) -> str:
        return arxiv_target(f"{month}.{serial:0{width}d}")

    def frontier() -> int:
        found = (ledger.holdings.last_paper_of(month), ledger.queue.last_out_of_scope_in(month))
        return max((int(paper.partition(".")[2][:width]) for paper in found if paper), default=0)

    # What failed last time may be where the month goes on, so it comes before the walk.
    ledger.queue.requeue_in(month, JobState.FAILED, run.report.started)
    queued_to = ledger.get(walked)
    # Misses beyond the last paper found are not gaps. They are numbers that may not have been given out yet.
    ledger.queue.drop_walked_misses(month, target(frontier()))
    while crawl.can_go_on and queued_to < (goal := min(frontier() + run.config.miss_run, 10**width - 1)):
        targets = map(target, range(queued_to + 1, goal + 1))
        with ledger.transaction():
            ledger.queue.add(
                [Job(new, JobReason.WALK) for new in targets if not ledger.holdings.numbers(new)]
            )
            ledger.set(walked, frontier())
        queued_to = goal
        crawl.drain_queue()
    if crawl.can_go_on:
        ledger.set(walked, last := frontier())
        ledger.queue.drop_walked_misses(month, target(last))
        _warn_if_ended_early(run, month, last, last - ledger.queue.count_in(month, JobState.MISSING))


def _warn_if_ended_early(run: Run, month: str, last: int, found: int) -> None:
    """Where the source has few of a month's papers, a long run of misses comes by chance."""
    miss_run, advice = run.config.miss_run, "list the month with --arxiv-metadata"
    if run.config.arxiv_metadata not in (None, "none"):
        advice = "give an --arxiv-metadata that has the whole month"
    if not last:
        if month < _month_at(time.time()):
            run.report.warn(
                f"The walk through arxiv:{month} may have ended early: no source has any of its first"
                f" {miss_run:,} papers. Raise --miss-run, or {advice}."
            )
        return
    share = (max(found, 1) + 1) / (last + 2)  # a few papers say little, so this stays clear of 0 and 1
    enough = math.log(_ACCEPTED_RISK / (_PAPERS_IN_A_MONTH * share)) / math.log(1 - share)
    if miss_run < enough:
        run.report.warn(
            f"The walk through arxiv:{month} may have ended early, at number {last:,}: the sources have {found:,}"
            f" of the papers up to there, so {miss_run:,} misses in a row can be chance."
            f" Give --miss-run {math.ceil(enough / 40) * 50}, or {advice}."
        )


def _month_at(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%y%m")


def _shifted(month: str, by: int) -> str:
    year, index = divmod(int(month[:2]) * 12 + int(month[2:]) - 1 + by, 12)
    return f"{year:02}{index + 1:02}"
