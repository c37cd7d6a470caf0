"""Entering the outcome of each job in the ledger and the report."""

import random
import time
from collections.abc import Iterable

from mirror_spider.crawl.jobs import Conclusion, JobResult, Outcome, Retry
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_in, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchReason
from mirror_spider.run.writing import Run

NO_RESOLVER_ADVICE = "For arXiv ids, a source with no resolver needs --arxiv-metadata."


class Results:
    def __init__(self, run: Run, seeds: Iterable[str]) -> None:
        self._report = run.report
        self._queue = run.ledger.queue
        self._holdings = run.ledger.holdings
        self._refresh = run.ledger.refresh
        self._seeds = set(seeds)
        self._has_metadata = (run.config.arxiv_metadata or "none").lower() != "none"
        self._visited = scratch_database(
            "CREATE TABLE visited (target TEXT PRIMARY KEY, depth) WITHOUT ROWID"
        )

    def enter(self, result: JobResult, conclusion: Conclusion) -> None:
        job, outcome = result.job, conclusion.outcome
        if conclusion.retry != Retry.NEXT_RUN:
            self._note_check(result, conclusion)
        if job.reason == JobReason.FEED and outcome == Outcome.NOT_FOUND:
            outcome = Outcome.FAILED  # the upstream's feed says that it exists
        self._report.count(result.number or job.target, outcome, clears_failure=job.reason == JobReason.FEED)
        self._reschedule(job, conclusion, outcome)
        self._follow_leads(result)
        if job.target in self._seeds:
            self._answer_for_seed(job.target, conclusion)

    def _note_check(self, result: JobResult, conclusion: Conclusion) -> None:
        held, now = result.job.held, time.time()
        number = result.number or (held and held.number)
        if not number:
            return
        if held and held.number == number:
            self._refresh.back_off(number, now, conclusion.changed)
            if conclusion.is_gone:
                self._refresh.mark_gone(number, now)
            elif result.served_by:
                self._refresh.mark_returned(number, now)
        if conclusion.checked_with:
            self._refresh.mark_checked(number, now, conclusion.checked_with, result.validators)
        elif result.job.kinds:
            self._refresh.save_validators(number, result.validators)

    def _reschedule(self, job: Job, conclusion: Conclusion, outcome: Outcome) -> None:
        now = time.time()
        cause = (conclusion.cause.reason, conclusion.cause.detail) if conclusion.cause else ("", "")
        if conclusion.retry == Retry.NEXT_RUN:
            return  # it stays taken until the run ends, and so keeps its place
        if job.reason == JobReason.FEED:
            if outcome in (Outcome.FAILED, Outcome.IGNORED):
                self._queue.postpone(job.target, now)
            else:
                self._queue.finish(job.target)
        elif conclusion.retry == Retry.LATER:
            wait = min(LIMITS.first_retry * 2 ** min(job.attempts, 20), LIMITS.longest_retry)
            self._queue.park(job, JobState.FAILED, now + wait * random.uniform(0.8, 1.2), *cause)
        elif outcome == Outcome.OUT_OF_SCOPE:
            self._queue.park(job, JobState.OUT_OF_SCOPE, now, "out_of_scope", "outside --category or --since")
        elif outcome == Outcome.NOT_FOUND and job.reason in (JobReason.LIST, JobReason.WALK) and not job.held:
            self._queue.park(job, JobState.MISSING, now, *cause)
        else:
            self._queue.complete(job)

    def _follow_leads(self, result: JobResult) -> None:
        job = result.job
        if result.later_version:
            self._queue.add([Job(arxiv_target(result.later_version), JobReason.LINK)])
        if not job.depth and job.reason != JobReason.LINK:
            return
        papers = [arxiv_target(holding.arxiv.paper) for holding in result.holdings if holding.arxiv]
        if job.held and job.held.arxiv:
            papers.append(arxiv_target(job.held.arxiv.paper))
        self._visited.executemany(
            "INSERT INTO visited VALUES (?, ?) ON CONFLICT (target) DO UPDATE SET depth = max(depth, excluded.depth)",
            ((target, job.depth) for target in {job.target, *papers}),
        )
        leads = (
            Job(arxiv_target(paper), JobReason.LINK, job.depth - 1, job.source) for paper in result.neighbours
        )
        worthwhile = [lead for lead in leads if self._is_worth_following(lead)]
        self._queue.add(worthwhile)
        self._queue.deepen(worthwhile)

    def _is_worth_following(self, lead: Job) -> bool:
        query = "SELECT 1 FROM visited WHERE target = ? AND depth >= ?"
        if self._visited.execute(query, (lead.target, lead.depth)).fetchone():
            return False
        # A held paper is fetched only to look beyond it. Its own refresh comes when it is due.
        return lead.depth > 0 or not self._holdings.numbers(lead.target)

    def _answer_for_seed(self, target: str, conclusion: Conclusion) -> None:
        report = self._report
        if conclusion.outcome == Outcome.NOT_FOUND:
            report.failures.append(f"No source has {target}. Check the identifier and --source.")
        elif conclusion.outcome == Outcome.FAILED:
            report.failures.append(
                f"{target} failed: {conclusion.cause.detail if conclusion.cause else 'no cause given'}."
            )
        elif conclusion.outcome == Outcome.OUT_OF_SCOPE:
            report.note(f"{target} is outside this mirror's --category or --since, and was not stored.")
        elif conclusion.outcome == Outcome.WITHDRAWN:
            report.note(f"{target} is withdrawn from this mirror. `restore` lets it back in.")
        elif conclusion.outcome == Outcome.IGNORED:
            report.note(f"{target} was not fetched, because of --ignore.")
        elif conclusion.cause and conclusion.cause.reason == FetchReason.NOT_FOUND:
            advice = f" {NO_RESOLVER_ADVICE}" if arxiv_in(target) and not self._has_metadata else ""
            report.warn(f"No source gave a bundle for {target}; only its other documents were found.{advice}")
