"""Telling a record's own misses and faults from the trouble of its source. This runs in the coordinator.

A broken server may answer 404 to everything, so a source is believed about one record only while it gives others.
Bundles, each other kind of document, and the resolver are separate routes, since each can fail by itself.

- A result that rests on a miss, or on a fault that an outage could cause, is provisional.
- A miss is confirmed when its route gives something to a job that began later. If none does, the route is probed
  with what it is known to have (see `probes.py`). A fault always needs a probe.
- A confirmed first miss is asked for once more, because an outage may have ended before it was noticed.
- A route that fails the probe after it has worked in this run is out. Its jobs wait for it, and are then repeated.
- If it fails without having worked, its misses do not count. They wait until the end in case it gives something.
- A source that has never given anything has no say where another source's miss counts.
- A 403 is a miss if the source works and also forbids a made-up number.
"""

import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from mirror_spider.crawl.jobs import LATER_VERSION, RESOLVER, Answer, FetchFault, JobPlan, JobResult, Route
from mirror_spider.crawl.outcome import decisive_answers, gets_second_chance
from mirror_spider.crawl.probes import WORKS, Prober, Standing, Verdict
from mirror_spider.crawl.results import NO_RESOLVER_ADVICE
from mirror_spider.ledger.rows import JobReason
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import HOST_REFUSALS, FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.outage import Down
from mirror_spider.pith import Kind
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.urls import is_http

#: The most results that are kept waiting for a source that is out, or for one that has given nothing yet.
_MOST_WAITING = 1000
#: A provisional result brings on a probe after so many seconds, however slowly other jobs end.
_LONGEST_PROVISIONAL = 60.0
#: A job's result stands after so many repeats, so that no source can keep a run going for ever.
_MOST_REPEATS = 10


@dataclass(slots=True)
class _Provisional:
    result: JobResult
    #: The answers in doubt, each with the route that can bear it out.
    doubts: dict[Answer, Route]
    ended_at: int
    #: By the monotonic clock.
    since: float


class _Outage(NamedTuple):
    verdict: Verdict
    waiting: list[_Provisional]


class SourceHealth:
    """Results go in through `add`. Each comes out in `judged`, or its plan in `to_repeat`, unless the run stops."""

    def __init__(self, run: Run, prober: Prober, sources: Collection[str]) -> None:
        self.judged: deque[JobResult] = deque()
        self.to_repeat: deque[JobPlan] = deque()

        self._run = run
        self._prober = prober
        self._sources = sources

        # The workers' clocks cannot be compared, so time is measured in results that have come in.
        self._now = 0
        #: By target: when the job began.
        self._begun_at: dict[str, int] = {}
        #: By source and route: when the latest job began to which it has given something.
        self._worked_at: dict[tuple[str, Route], int] = {}
        #: How many jobs that began after the oldest provisional result have ended without confirming it.
        self._overtaken = 0
        #: By source: how many faults there have been that an outage could cause.
        self._faults: Counter[str] = Counter()
        self._has_new_fault = False
        #: How many routes had worked when the unconfirmed misses were last judged.
        self._working_routes = 0

        self._provisional: deque[_Provisional] = deque()
        self._first_misses: list[tuple[JobResult, list[str]]] = []
        self._outages: dict[str, _Outage] = {}
        self._unconfirmed: list[tuple[_Provisional, dict[Answer, FetchFault]]] = []

    # Taking in results

    def begin(self, plan: JobPlan) -> None:
        self._begun_at[plan.job.target] = self._now

    def add(self, result: JobResult) -> bool:
        """Whether it could be judged at once."""
        begun_at = self._begun_at.pop(result.job.target, 0)
        self._now += 1
        if self._provisional and begun_at >= self._provisional[0].ended_at:
            self._overtaken += 1
        self._prober.observe(result)
        for answer in result.answers:
            if answer.is_given and begun_at > self._worked_at.get((answer.source, answer.route), 0):
                self._worked_at[answer.source, answer.route] = begun_at

        doubts = self._doubts_about(result)
        if not doubts:
            self.judged.append(result)
            return True
        self._provisional.append(_Provisional(result, doubts, self._now, time.monotonic()))
        for answer in doubts:
            if _may_be_outage(answer) and self._prober.has_worked(answer.source, Kind.BUNDLE):
                self._faults[answer.source] += 1
                self._has_new_fault = True
        return False

    def _doubts_about(self, result: JobResult) -> dict[Answer, Route]:
        if result.is_broken_off or result.skipped:
            return {}
        routes = {answer: self._route_to_ask(answer, result.plan) for answer in decisive_answers(result)}
        return {answer: route for answer, route in routes.items() if route}

    def _route_to_ask(self, answer: Answer, plan: JobPlan) -> Route | None:
        """The route that has to work for an answer to count. None if it counts in any case."""
        source, route, fault = answer.source, answer.route, answer.fault
        if not is_http(source):
            return None
        if fault and not fault.is_forbidden:
            if not fault.may_be_outage and fault.problem.reason not in HOST_REFUSALS:
                return None
            return route if self._prober.has_worked(source, route) else Kind.BUNDLE
        if plan.job.reason == JobReason.FEED and not fault:
            return None  # the upstream's feed says that the record exists, so this fails in any case
        if route == Kind.BUNDLE or self._prober.is_known(source, route):
            return route
        # This route is not known to have anything, and a source need not have it.
        if answer.goal == LATER_VERSION:
            return None
        if route == RESOLVER and plan.needs_resolver:
            return RESOLVER
        return Kind.BUNDLE

    # Judging them

    @property
    def is_waiting(self) -> bool:
        """Whether some result is neither judged nor to be repeated."""
        return any((self._provisional, self._first_misses, self._outages, self._unconfirmed))

    @property
    def is_out(self) -> bool:
        """Whether no more jobs should begin until an outage is over. While another source works, they go on."""
        if not self._outages:
            return False
        if sum(len(outage.waiting) for outage in self._outages.values()) >= _MOST_WAITING:
            return True
        others = (source for source in self._sources if source not in self._outages)
        return not any(self._prober.has_worked(source, Kind.BUNDLE) for source in others)

    def review(self) -> None:
        """Judge what can be judged while jobs are under way. Raises `Stopped`."""
        self._reopen_unconfirmed()
        while self._provisional and self._is_confirmed(self._provisional[0]):
            self._accept(self._provisional.popleft())
            self._overtaken = 0
        if self._provisional:
            is_overdue = time.monotonic() - self._provisional[0].since > _LONGEST_PROVISIONAL
            if self._has_new_fault or is_overdue or self._overtaken >= LIMITS.misses_before_probe:
                self._judge_by_probes()
        if len(self._first_misses) >= LIMITS.misses_before_probe:
            self._ask_again_for_first_misses()
        if len(self._unconfirmed) >= _MOST_WAITING:
            # These back off, so that the next run gets further down the queue.
            self._fail_unconfirmed(keep_their_place=False)

    def move_on(self) -> None:
        """Take the next step when no job is under way, so that nothing will come by itself. Raises `Stopped`."""
        self._reopen_unconfirmed()
        if self._provisional:
            self._judge_by_probes()
        elif self._outages:
            self._wait_for_outage()
        elif self._first_misses:
            self._ask_again_for_first_misses()
        else:
            self._fail_unconfirmed(keep_their_place=True)

    def give_up(self) -> None:
        """The run is out of time. What waits for a source fails, and other provisional jobs stay queued."""
        while self._outages:
            self._wait_for_outage()
        self._fail_unconfirmed(keep_their_place=True)

    def _reopen_unconfirmed(self) -> None:
        """Judge them again whenever some route has given its first document."""
        if len(self._prober.given) > self._working_routes:
            self._working_routes = len(self._prober.given)
            self._provisional.extendleft(waiting for waiting, _ in reversed(self._unconfirmed))
            self._unconfirmed.clear()

    def _is_confirmed(self, waiting: _Provisional) -> bool:
        for answer, route in waiting.doubts.items():
            if not answer.is_miss or self._worked_at.get((answer.source, route), 0) < waiting.ended_at:
                return False
        return True

    def _judge_by_probes(self) -> None:
        """Judge every provisional result. Each route is probed at most once."""
        self._prober.forget_verdicts()
        self._overtaken = 0
        self._has_new_fault = False
        while self._provisional:
            self._judge(self._provisional.popleft())

    def _judge(self, waiting: _Provisional) -> None:
        if self._is_confirmed(waiting):
            self._accept(waiting)
            return
        result = waiting.result
        verdicts = {answer: self._verdict_on(answer, route) for answer, route in waiting.doubts.items()}
        for answer, verdict in verdicts.items():
            if verdict.standing == Standing.OUT:
                self._hold_for_outage(waiting, answer.source, verdict)
                return
        for answer, verdict in verdicts.items():
            if self._deserves_repeat(answer, verdict, result.plan):
                self.to_repeat.append(result.plan)
                return
        if gets_second_chance(result):
            self.judged.append(result)
            return

        for answer, verdict in verdicts.items():
            if answer.fault is None or not answer.fault.is_forbidden or result.job.reason == JobReason.FEED:
                continue
            if verdict == WORKS and self._prober.forbids_what_it_lacks(answer.source):
                answer.fault = None
        unconfirmed = self._misses_that_do_not_count(result, verdicts)
        if not unconfirmed:
            self._accept(waiting)
        elif result.job.held or result.has_bundle:
            self._fail(result, unconfirmed)
        else:
            self._unconfirmed.append((waiting, unconfirmed))

    def _verdict_on(self, answer: Answer, route: Route) -> Verdict:
        if answer.source in self._outages:
            return self._outages[answer.source].verdict
        # Only what has worked is waited for, so a probe would change nothing here.
        if _may_be_outage(answer) and not self._prober.has_worked(answer.source, route):
            return Verdict(Standing.FAILS)
        return self._prober.verdict(answer.source, route)

    def _deserves_repeat(self, answer: Answer, verdict: Verdict, plan: JobPlan) -> bool:
        fault = answer.fault
        if fault is None or plan.repeats >= _MOST_REPEATS:
            return False
        if fault.problem.reason == FetchReason.REFUSED:  # the request was never sent
            return not self._prober.is_refusing(answer.source)
        if verdict != WORKS or not fault.may_be_outage:
            return False
        # Where others failed too, an outage may have ended before the probe.
        return fault.host_wide or (self._faults[answer.source] > 1 and not plan.repeats)

    def _misses_that_do_not_count(
        self, result: JobResult, verdicts: dict[Answer, Verdict]
    ) -> dict[Answer, FetchFault]:
        """Each with the fault that it amounts to. The misses of a source that has no say leave the result."""
        job = result.job
        accepted = {Standing.WORKS}
        if not job.held:
            accepted.add(Standing.HAS_MANIFEST)
        if not job.held and job.reason == JobReason.SEED:
            accepted.add(Standing.UNPROVEN)  # a seed that is not found fails the run in any case
        misses = [answer for answer in result.answers if answer.is_miss]
        doubted = [miss for miss in misses if verdicts.get(miss, WORKS).standing not in accepted]
        settled_goals = {miss.goal for miss in misses if miss not in doubted}

        faults = {}
        for miss in doubted:
            verdict = verdicts[miss]
            if verdict.standing != Standing.FAILS and miss.goal in settled_goals:
                result.answers.remove(miss)
                continue
            failure = (
                f"The misses at {miss.source} do not count: {verdict.detail}. Check --source, and run again."
            )
            if verdict.reason == FetchReason.SOURCE_EMPTY and not self._prober.has_worked(
                miss.source, Kind.BUNDLE
            ):
                failure += f" {NO_RESOLVER_ADVICE}"
            faults[miss] = _fault_of(miss.source, verdict, failure)
        return faults

    def _accept(self, waiting: _Provisional) -> None:
        urls: list[str] = []
        for answer in waiting.doubts:
            has_worked = self._prober.has_worked(answer.source, answer.route)
            if answer.is_miss and has_worked and _is_first_miss(answer, waiting.result.plan):
                urls += answer.urls
        if urls:
            self._first_misses.append((waiting.result, urls))
        else:
            self.judged.append(waiting.result)

    def _ask_again_for_first_misses(self) -> None:
        absent = self._prober.still_absent([url for _, urls in self._first_misses for url in urls])
        for result, urls in self._first_misses:
            if absent.issuperset(urls):
                self.judged.append(result)
            else:
                self.to_repeat.append(result.plan)
        self._first_misses.clear()

    def _fail(self, result: JobResult, faults: dict[Answer, FetchFault]) -> None:
        for answer, fault in faults.items():
            answer.fault = fault
        self.judged.append(result)

    def _fail_unconfirmed(self, *, keep_their_place: bool) -> None:
        for waiting, faults in self._unconfirmed:
            faults = {answer: replace(fault, host_wide=keep_their_place) for answer, fault in faults.items()}
            self._fail(waiting.result, faults)
        self._unconfirmed.clear()

    # Outages

    def _hold_for_outage(self, waiting: _Provisional, source: str, verdict: Verdict) -> None:
        if self._run.outages.is_worth_waiting_for(source):
            self._outages.setdefault(source, _Outage(verdict, [])).waiting.append(waiting)
        else:
            self._fail_for_outage(waiting, source, verdict)

    def _wait_for_outage(self) -> None:
        source, (verdict, held_back) = self._outages.popitem()

        def down() -> Down:
            return Down(verdict.detail, not_before=self._prober.health_of(source).asked_to_wait_until)

        def probe() -> None:
            with suppress(Stopped):
                if self._prober.is_back(source, verdict.route):
                    return
            raise down()

        try:
            self._run.outages.wait_out(source, down(), probe)
        except Down:
            if not self._run.stop.signal:  # otherwise they stay queued, like any job that a signal breaks off
                for waiting in held_back:
                    self._fail_for_outage(waiting, source, verdict)
        else:
            self.to_repeat.extend(waiting.result.plan for waiting in held_back)

    def _fail_for_outage(self, waiting: _Provisional, source: str, verdict: Verdict) -> None:
        failure = (
            f"{source} stopped working and has not come back. The work stays queued: run again, or raise"
            " --wait-outage."
        )
        fault = _fault_of(source, verdict, failure)
        self._fail(waiting.result, {answer: fault for answer in waiting.doubts if answer.source == source})


def _may_be_outage(answer: Answer) -> bool:
    return answer.fault is not None and answer.fault.may_be_outage


def _is_first_miss(miss: Answer, plan: JobPlan) -> bool:
    job = plan.job
    if job.was_tried or job.second_chance or plan.has_second_chance:
        return False
    if plan.wanted and job.reason in (JobReason.WALK, JobReason.LINK):
        return False  # nobody has named these papers, and many of them are not in Pith
    if plan.repeats >= _MOST_REPEATS:
        return False
    return job.held is None or miss.goal == LATER_VERSION or miss.goal in job.held.known


def _fault_of(source: str, verdict: Verdict, failure: str) -> FetchFault:
    return FetchFault(
        Problem.of(source, verdict.reason, verdict.detail),
        host_wide=True,
        is_of_site=True,
        failure=failure,
    )
