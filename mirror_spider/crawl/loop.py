"""Handing jobs to workers, and holding back those that met an outage until it is over."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from mirror_spider.crawl.fetch_records import FetchRecords
from mirror_spider.crawl.jobs import Conclusion, JobResult, Outcome, Retry
from mirror_spider.crawl.number_plans import Numbering
from mirror_spider.crawl.outages import Outages
from mirror_spider.crawl.results import NO_RESOLVER_ADVICE, Results
from mirror_spider.crawl.sampling import choose_samples
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_in, arxiv_target
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.overview import state_of
from mirror_spider.net.fetch import FetchReason, Outage
from mirror_spider.net.findings import Alarm, Problem
from mirror_spider.net.samples import Sample, Samples
from mirror_spider.pith import Kind
from mirror_spider.run.writing import Run
from mirror_spider.urls import is_http, origin_of
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import TaskResult

#: Gives up to so many jobs.
Supply = Callable[[int], list[Job]]

_AT_ONCE_WHEN_PACED = 16
_AT_ONCE = 128
_BATCH = 128


class Crawl:
    def __init__(
        self,
        run: Run,
        workers: Workers,
        seeds: Mapping[str, Kind] | None = None,
        numbering: Numbering | None = None,
    ) -> None:
        """Without a `numbering`, arXiv ids go to the resolver, and no job is queued for a second chance."""
        self._run = run
        self._limits = run.limits
        self._workers = workers
        self._numbering = numbering
        self._queue = run.ledger.queue
        self._results = Results(run, seeds or {})
        self._named = set(workers.spec.sources)
        self._ignored = Ignored.of(run.config.ignore)
        # Politeness needs no coordination as long as one process does all the paced fetching.
        self._spread = workers.is_spread and not run.config.rate
        self._started = self._finished = 0
        self._host_faults_in_a_row = self._unconfirmed_in_a_row = self._held_back_in_a_row = 0
        self._queue_is_blocked = False
        self._samples: Samples | None = None
        self._outages = Outages(run)
        self._held_back: list[tuple[JobResult, Outage]] = []
        self._again: deque[Job] = deque()
        #: Misses that were not believed. They are asked for once more if a source turns out to work.
        self._unconfirmed: Problem | None = None
        self._unconfirmed_count = 0
        self._has_asked_again = self._resolver_missed = False
        #: Records that are due but not in the queue, for the progress display.
        self.expected = 0
        #: Whether a named source has answered for any record, and whether one was left without its answer.
        self.has_checked = self.has_unchecked = False
        for number in self._ignored.among(run.ledger.holdings):
            self._queue.forget_failure(number)
        for target in (*self._ignored.numbers, *map(arxiv_target, self._ignored.papers)):
            self._queue.forget_failure(target)

    @property
    def can_go_on(self) -> bool:
        return (
            not self._run.stop.requested()
            and self._run.report.stopped_by is None
            and not self._queue_is_blocked
        )

    def drain_queue(self) -> None:
        # Second chances wait for the end of the first tries, which show what the sources have.
        for supply in (partial(self._queue.take_queued, second_chances=False), self._queue.take_queued):
            self._queue_is_blocked = self._queue_is_blocked or not self.drain(supply)
        if self._unconfirmed and self.has_checked and self.can_go_on and not self._has_asked_again:
            self._has_asked_again, self._unconfirmed, self._unconfirmed_count = True, None, 0
            for reason in (FetchReason.SOURCE_EMPTY, FetchReason.NO_RESOLVER):
                self._queue.requeue(JobState.FAILED, reason)
            self.drain_queue()

    def drain(self, supply: Supply, *, conditional: bool = True) -> bool:
        """Work through a supply of jobs. False if that was given up because no source could be asked."""
        self._host_faults_in_a_row = self._unconfirmed_in_a_row = 0
        self._dispatch(partial(self._take, supply), conditional)
        while self._held_back:
            self._wait_for_outage(conditional)
            self._dispatch(partial(self._take, supply), conditional)
        if self._is_halted:
            self._fail("The sources could not be asked, so the rest of the work stays queued.")
        return not self._is_halted

    def conclude(self) -> None:
        """Report the misses that were not believed, and raise the alarm for named sources that refuse us."""
        report, hosts = self._run.report, self._run.ledger.hosts()
        if self._unconfirmed:
            report.counts[Outcome.FAILED] += self._unconfirmed_count
            self._fail_as_unconfirmed(self._unconfirmed)
        if self._resolver_missed and not self._run.ledger.tally("documents"):
            # Its manifest shows that the source works, but not that it has a resolver.
            report.warn(f"No source has given any listed paper yet. {NO_RESOLVER_ADVICE}")
        for origin in {
            origin_of(source) for source in self._named if is_http(source)
        } & report.figures.keys():
            figures, health = report.figures[origin], hosts.get(origin)
            if any(why == "refused" and origin_of(site) == origin for site, why in report.alarms):
                continue  # a follower has said so of its upstream
            if health and health.refusals and (state_of(health) == "refusing" or not figures["answers"]):
                message = (
                    f"{origin} refuses us ({health.last_fault}). Ask its operator; a lower --rate and a --contact"
                    " may help. The work stays queued, and each run asks once whether it has relented."
                )
                report.alarm(Alarm(origin, "refused", message))

    @property
    def _is_halted(self) -> bool:
        return (
            self._host_faults_in_a_row >= self._limits.deferrals_before_halt
            or self._unconfirmed_in_a_row >= self._limits.unconfirmed_before_halt
        )

    def _wait_for_outage(self, conditional: bool) -> None:
        """One job finds out whether the source is back. The others follow it, or fail with it."""
        (first, outage), *others = self._held_back
        self._held_back, self._held_back_in_a_row = [], 0
        if not self._outages.wait(outage.source, outage.detail, outage.not_before):
            if self._run.stop.signal:
                return  # they stay queued, like any job that a signal breaks off
            self._again.extend(result.job for result, other in others if other.source != outage.source)
            with self._run.ledger.transaction():
                for result in (first, *(result for result, other in others if other.source == outage.source)):
                    self._settle(result)
            return
        jobs = [first.job]
        self._dispatch(lambda _: [jobs.pop()] if jobs else [], conditional, rechecks=True)
        if self._run.stop.requested():
            self._held_back = [(first, outage)]
        if self._held_back:
            self._held_back += others
        else:
            self._outages.end(outage.source)
            self._again.extend(result.job for result, _ in others)

    def _dispatch(self, take: Supply, conditional: bool, *, rechecks: bool = False) -> None:
        width = 2 if self._spread else _AT_ONCE_WHEN_PACED if self._run.config.rate else _AT_ONCE
        tasks = partial(self._tasks, take, conditional, rechecks)
        for results in self._workers.dispatch(tasks, spread=self._spread, per_process=width):
            self._receive(results)

    def _tasks(self, take: Supply, conditional: bool, rechecks: bool, room: int) -> list[FetchRecords]:
        batch = _BATCH if self._spread else 1
        jobs = [self._prepare(job, conditional) for job in take(room * batch)]
        if not jobs:
            return []
        self._samples = self._samples or choose_samples(
            self._run.ledger, self._ignored, self._limits.probe_records
        )
        return [
            FetchRecords(jobs[start : start + batch], self._ignored, self._samples, rechecks)
            for start in range(0, len(jobs), batch)
        ]

    def _take(self, supply: Supply, count: int) -> list[Job]:
        limit = self._run.config.limit
        # While other sources give records, the work goes on, and the outage is waited for afterwards.
        is_out = self._held_back_in_a_row >= _AT_ONCE_WHEN_PACED
        if self._is_halted or is_out or len(self._held_back) >= self._limits.unconfirmed_before_halt:
            return []
        if self._again:
            return [self._again.popleft() for _ in range(min(count, len(self._again)))]
        if limit is not None and self._started >= limit:
            self._run.report.stopped_by = "limit"
            return []
        with self._run.ledger.transaction():
            jobs = supply(count if limit is None else min(count, limit - self._started))
        self._started += len(jobs)
        return jobs

    def _prepare(self, job: Job, conditional: bool) -> Job:
        if job.source:
            self._named.add(job.source)
        if held := self._run.ledger.holdings.record(job.target):
            job = replace(job, held=held if conditional else replace(held, validators={}))
        if self._numbering and not self._ignored.cover_target(job.target):
            return self._numbering.with_plan(job)
        return job

    def _receive(self, results: list[TaskResult[list[JobResult]]]) -> None:
        run = self._run
        with run.ledger.transaction():
            for done in results:
                run.add_findings(done.findings)
                for result in done.result:
                    self._record(result)
        waiting = run.ledger.tally("jobs").get(JobState.QUEUED, 0)
        run.progress.update("Fetching", self._finished, max(self._started + waiting, self.expected))
        run.tick()

    def _record(self, result: JobResult) -> None:
        run, name = self._run, result.number or result.job.target
        contested = self._spread and run.report.outcome_of(name) is not None
        for holding in result.holdings:
            run.mirror.record(holding, contested=contested)
        if result.served_by and self._samples and result.served_by not in self._samples.served:
            arxiv = next((holding.arxiv for holding in result.holdings if holding.arxiv), None)
            sample = Sample(result.number, arxiv.paper if arxiv else None)
            self._samples = replace(self._samples, served={**self._samples.served, result.served_by: sample})
        outage = result.conclusion and result.conclusion.outage
        if result.change and (outage or not result.conclusion):
            run.report.count(name, result.change)
        if outage and self._outages.is_worth_waiting_for(outage.source):
            self._held_back.append((result, outage))
            self._held_back_in_a_row += 1
        else:
            self._held_back_in_a_row = 0
            self._settle(result)

    def _settle(self, result: JobResult) -> None:
        job, conclusion = result.job, result.conclusion
        self._finished += 1
        if self._numbering:
            self._numbering.observe(result)
        if result.second_chance:
            self._queue.give_second_chance(job.target)
        if conclusion is None:
            return
        is_checked = bool(conclusion.checked_with or (job.kinds and conclusion.changed))
        self.has_checked |= is_checked
        self.has_unchecked |= not is_checked and conclusion.outcome in (Outcome.UNCHANGED, Outcome.FAILED)
        if conclusion.outage and conclusion.outcome == Outcome.FAILED:
            self._fail(
                f"{conclusion.outage.source} stopped working and has not come back. The work stays queued:"
                " run again, or raise --wait-outage."
            )
        if conclusion.unconfirmed and not conclusion.outage and self._is_new_miss(job, conclusion):
            self._put_off(job, conclusion.unconfirmed)
            return
        if conclusion.unconfirmed and job.held:
            self._fail_as_unconfirmed(conclusion.unconfirmed)
        self._unconfirmed_in_a_row = 0
        if conclusion.outcome == Outcome.NOT_FOUND and job.reason == JobReason.LIST:
            self._resolver_missed |= job.plan.needs_resolver and arxiv_in(job.target) is not None
        # A record with a site of its own says nothing about the sources that the rest of the queue needs.
        if job.source in (None, *self._workers.spec.sources):
            host_wide = conclusion.outcome == Outcome.FAILED and conclusion.retry == Retry.NEXT_RUN
            self._host_faults_in_a_row = self._host_faults_in_a_row + 1 if host_wide else 0
        self._results.enter(result, conclusion)

    @staticmethod
    def _is_new_miss(job: Job, conclusion: Conclusion) -> bool:
        return not job.held and conclusion.outcome == Outcome.FAILED and job.reason != JobReason.FEED

    def _put_off(self, job: Job, problem: Problem) -> None:
        """Behind the rest of the queue, since the source may only lack this record after all."""
        self._queue.park(job, JobState.FAILED, time.time(), problem.reason, problem.detail)
        self._unconfirmed = problem
        self._unconfirmed_count += 1
        self._unconfirmed_in_a_row += 1

    def _fail_as_unconfirmed(self, problem: Problem) -> None:
        advice = "Check --source, and run again."
        has_served = self._samples and problem.url in self._samples.served
        if problem.reason == FetchReason.SOURCE_EMPTY and not has_served:
            advice += f" {NO_RESOLVER_ADVICE}"
        self._fail(f"The misses at {problem.url} do not count: {problem.detail}. {advice}")

    def _fail(self, failure: str) -> None:
        if failure not in self._run.report.failures:
            self._run.report.failures.append(failure)
