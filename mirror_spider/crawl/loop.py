"""The crawl's loop, which runs in the coordinator.

Each job is given a plan and handed to a worker. What the worker stored is entered in the ledger at once. Its result
then goes to `SourceHealth`, which may keep it for a while or have the job repeated. A result that comes out of there
is concluded, reported, and entered in the queue by `ResultWriter`.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from mirror_spider.batching import batches
from mirror_spider.crawl.fetch_records import FetchRecords
from mirror_spider.crawl.jobs import Conclusion, FetchFault, JobPlan, JobResult, Retry
from mirror_spider.crawl.number_plans import Numbering
from mirror_spider.crawl.outcome import change_of, conclude, gets_second_chance
from mirror_spider.crawl.probes import Prober
from mirror_spider.crawl.results import NO_RESOLVER_ADVICE, ResultWriter
from mirror_spider.crawl.source_health import SourceHealth
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.takedown import learn_papers
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Alarm, Findings
from mirror_spider.pith import Kind
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.urls import is_http, origin_of
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import TaskResult

#: Gives up to so many jobs.
Supply = Callable[[int], list[Job]]

#: How many jobs are under way in one process, with and without a --rate.
_AT_ONCE_WHEN_PACED = 16
_AT_ONCE = 128
#: Other processes get their jobs in batches of this size, and two batches at a time.
_BATCH = 256
_BATCHES_AT_ONCE = 2
#: A drain is given up when no source could be asked for so many jobs in a row.
DEFERRALS_BEFORE_HALT = 100
#: The worker reports these where they arise, with the evidence.
_ALREADY_REPORTED = (FetchReason.STALE, FetchReason.UNREADABLE_RESOLVER)


def supply_of(jobs: Iterable[Job]) -> Supply:
    """Gives the jobs in their order."""
    rest = iter(jobs)
    return lambda count: list(islice(rest, count))


class Crawl:
    def __init__(
        self,
        run: Run,
        workers: Workers,
        seeds: Mapping[str, Kind] | None = None,
        numbering: Numbering | None = None,
    ) -> None:
        """Without a `numbering`, arXiv ids go to the resolver, and no job is queued for a second chance."""
        #: Records that are due but not in the queue, for the progress display.
        self.expected = 0
        #: Whether a named source has answered for any record.
        self.has_checked = False
        #: Whether any record was left without such an answer.
        self.has_unchecked = False

        self._run = run
        self._workers = workers
        self._numbering = numbering
        self._queue = run.ledger.queue
        self._results = ResultWriter(run, seeds or {})
        self._ignored = Ignored.of(run.config.ignore)
        self._prober = Prober(run.ledger, workers, self._ignored)
        self._health = SourceHealth(run, self._prober, workers.spec.sources)
        self._named = set(workers.spec.sources)
        # Politeness needs no coordination as long as one process does all the paced fetching.
        self._spread = workers.is_spread and not run.config.rate
        self._started = 0
        self._finished = 0
        self._deferrals_in_a_row = 0
        self._queue_is_blocked = False
        self._resolver_missed = False
        self._reported_sites: set[tuple[str, str]] = set()

        for number in self._ignored.among(run.ledger.holdings):
            self._queue.forget_failure(number)
        for target in (*self._ignored.numbers, *map(arxiv_target, self._ignored.papers)):
            self._queue.forget_failure(target)

    @property
    def can_go_on(self) -> bool:
        if self._run.stop.requested() or self._queue_is_blocked:
            return False
        return self._run.report.stopped_by is None

    def drain_queue(self) -> None:
        # Second chances wait for the end of the first tries, which show what the sources have.
        for supply in (partial(self._queue.take_queued, second_chances=False), self._queue.take_queued):
            if not self._queue_is_blocked:
                self._queue_is_blocked = not self.drain(supply)

    def drain(self, supply: Supply, *, conditional: bool = True) -> bool:
        """Work through a supply of jobs. False if that was given up because no source could be asked."""
        self._deferrals_in_a_row = 0
        self._dispatch(supply, conditional)
        while self._health.is_waiting and not self._run.stop.requested():
            self._judge(self._health.move_on)
            self._dispatch(supply, conditional)
        if self._run.stop.requested() and not self._run.stop.signal:
            self._judge(self._health.give_up)
        if self._is_halted:
            self._fail("The sources could not be asked, so the rest of the work stays queued.")
        return not self._is_halted

    def conclude(self) -> None:
        """Say what the whole crawl has shown about the named sources."""
        self._prober.save()
        report = self._run.report
        if self._resolver_missed and not self._run.ledger.tally("documents"):
            # Its manifest shows that the source works, but not that it has a resolver.
            report.warn(f"No source has given any listed paper yet. {NO_RESOLVER_ADVICE}")
        origins = {origin_of(source) for source in self._named if is_http(source)}
        # A follower may already have raised this alarm for its upstream.
        alarmed = {origin_of(site) for site, reason in report.alarms if reason == "refused"}
        asked = (origins - alarmed) & report.figures.keys()
        for origin, health in self._run.ledger.hosts().items():
            if origin not in asked or not health.refusals:
                continue
            if health.is_refusing or not report.figures[origin]["answers"]:
                message = (
                    f"{origin} refuses us ({health.last_fault}). Ask its operator; a lower --rate and a --contact"
                    " may help. The work stays queued, and each run sends one request to see if that has ended."
                )
                report.alarm(Alarm(origin, "refused", message))

    @property
    def _is_halted(self) -> bool:
        return self._deferrals_in_a_row >= DEFERRALS_BEFORE_HALT

    # Handing out jobs

    def _dispatch(self, supply: Supply, conditional: bool) -> None:
        if self._spread:
            width = _BATCHES_AT_ONCE
        elif self._run.config.rate:
            width = _AT_ONCE_WHEN_PACED
        else:
            width = _AT_ONCE
        tasks = partial(self._tasks, supply, conditional)
        for results in self._workers.dispatch(tasks, spread=self._spread, per_process=width):
            self._receive(results)

    def _tasks(self, supply: Supply, conditional: bool, room: int) -> list[FetchRecords]:
        batch = _BATCH if self._spread else 1
        try:
            plans = [
                self._plan(job, conditional, repeats) for job, repeats in self._take(supply, room * batch)
            ]
        except Stopped:
            return []
        resolvers = self._prober.working_resolvers
        answered = dict(self._prober.answered)
        return [FetchRecords(each, self._ignored, resolvers, answered) for each in batches(plans, batch)]

    def _take(self, supply: Supply, count: int) -> list[tuple[Job, int]]:
        """Each job, with the number of times that this run has already made it."""
        if self._is_halted or self._health.is_out:
            return []
        to_repeat = self._health.to_repeat
        if to_repeat:
            plans = [to_repeat.popleft() for _ in range(min(count, len(to_repeat)))]
            return [(plan.job, plan.repeats + 1) for plan in plans]
        limit = self._run.config.limit
        if limit is not None:
            count = min(count, limit - self._started)
            if count <= 0:
                self._run.report.stopped_by = "limit"
                return []
        with self._run.ledger.transaction():
            jobs = supply(count)
        self._started += len(jobs)
        return [(job, 0) for job in jobs]

    def _plan(self, job: Job, conditional: bool, repeats: int) -> JobPlan:
        if job.source:
            self._named.add(job.source)
        held = self._run.ledger.holdings.record(job.target)
        if held:
            job = replace(job, held=held if conditional else replace(held, validators={}))
        plan = JobPlan.of(job)
        plan.repeats = repeats
        if self._numbering and not self._ignored.cover(job.target, plan.wanted):
            self._numbering.improve(plan, self._prober)
        return plan

    # Taking in results

    def _receive(self, results: list[TaskResult[list[JobResult]]]) -> None:
        run = self._run
        with run.ledger.transaction():
            findings = Findings()
            for done in results:
                findings.add(done.findings)
            run.add_findings(findings)
            for done in results:
                for result in done.result:
                    self._record(result)
                    self._settle_judged()
        self._judge(self._health.review)
        waiting = run.ledger.tally("jobs").get(JobState.QUEUED, 0)
        run.progress.update("Fetching", self._finished, max(self._started + waiting, self.expected))
        run.tick()

    def _record(self, result: JobResult) -> None:
        """What is in the store is entered at once, whatever becomes of the job."""
        run = self._run
        contested = self._spread and run.report.outcome_of(result.name) is not None
        for ref, written in result.writes:
            run.mirror.record(ref, written, contested=contested)
        learn_papers(run.mirror, result.withdrawn)
        is_judged = self._health.add(result)
        if is_judged and not result.is_broken_off:
            return
        change = change_of(result)
        if change:
            run.report.count(result.name, change)

    def _judge(self, step: Callable[[], None]) -> None:
        """The step may send probes and wait, so it runs outside any transaction."""
        with suppress(Stopped):
            step()
        if self._health.judged:
            with self._run.ledger.transaction():
                self._settle_judged()

    def _settle_judged(self) -> None:
        while self._health.judged:
            result = self._health.judged.popleft()
            self._finished += 1
            if result.is_broken_off:
                self._report_faults(result)
            elif gets_second_chance(result):
                self._queue.give_second_chance(result.job.target)
            else:
                self._report_faults(result)
                self._enter(result, conclude(result))

    def _report_faults(self, result: JobResult) -> None:
        faults = [answer.fault for answer in result.answers if answer.fault] + result.other_faults
        problems = [fault.problem for fault in faults if self._is_news(fault)]
        if problems:
            self._run.add_findings(Findings(problems))

    def _is_news(self, fault: FetchFault) -> bool:
        """A fault of a whole site is reported once, however many records it holds up."""
        problem = fault.problem
        if not fault.is_of_site:
            return problem.reason not in _ALREADY_REPORTED
        is_news = (problem.url, problem.reason) not in self._reported_sites
        self._reported_sites.add((problem.url, problem.reason))
        return is_news

    def _enter(self, result: JobResult, conclusion: Conclusion) -> None:
        job = result.job
        # Pith lacks many of arXiv's papers, so those are only counted.
        is_usual = conclusion.outcome == Outcome.NOT_FOUND and job.reason != JobReason.SEED and not job.held
        for problem in () if is_usual else conclusion.absent:
            self._run.report.problem(problem)
        for failure in conclusion.failures:
            self._fail(failure)

        checks_other_documents = bool(job.kinds and conclusion.changed)
        if conclusion.checked_with or checks_other_documents:
            self.has_checked = True
        elif conclusion.outcome in (Outcome.UNCHANGED, Outcome.FAILED):
            self.has_unchecked = True
        if conclusion.outcome == Outcome.NOT_FOUND and job.reason == JobReason.LIST:
            self._resolver_missed |= result.plan.needs_resolver
        # A record with a site of its own says nothing about the sources that the rest of the queue needs.
        if job.source in (None, *self._workers.spec.sources):
            is_deferred = conclusion.retry == Retry.NEXT_RUN or bool(conclusion.failures)
            self._deferrals_in_a_row = self._deferrals_in_a_row + 1 if is_deferred else 0
        if self._numbering:
            self._numbering.count(result)
        self._results.enter(result, conclusion)

    def _fail(self, failure: str) -> None:
        if failure not in self._run.report.failures:
            self._run.report.failures.append(failure)
