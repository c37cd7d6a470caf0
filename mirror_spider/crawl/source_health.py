"""Telling a record's own misses and faults from the trouble of its source. This runs in the coordinator.

A broken server may answer 404 to everything, so a source is believed about one record only while it gives others.
Bundles, each other kind of document, and the resolver are separate routes, since each can fail by itself.

- A result that rests on a miss, or on a fault that an outage could cause, is provisional.
- It counts once its route has passed a probe that was sent afterwards (see `probes.py`). Many misses share one probe.
- An outage may end before the next probe. So a job that missed in an unusually long run of misses is repeated once.
  An even shorter outage leaves false misses, which later runs ask for again.
- A route that fails the probe after it has worked in this run is out. Its jobs wait for it, and are then repeated.
- If it fails without having worked, its misses do not count. They wait until the end in case it gives something.
- A source that has never given anything has no say where another source's miss counts.
- A 403 is a miss if the source works and also forbids a made-up number.
"""

import time
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mirror_spider.crawl.jobs import LATER_VERSION, RESOLVER, Answer, FetchFault, JobPlan, JobResult, Route
from mirror_spider.crawl.outcome import decisive_answers, gets_second_chance
from mirror_spider.crawl.probes import WORKS, Prober, Standing, Verdict
from mirror_spider.crawl.results import NO_RESOLVER_ADVICE
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchReason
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


class _Provisional(NamedTuple):
    result: JobResult
    #: The answers in doubt, each with the route that has to work for it to count.
    doubts: dict[Answer, Route]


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

        self._provisional: deque[_Provisional] = deque()
        #: When they are judged at the latest, by the monotonic clock.
        self._judge_at_time = 0.0
        #: By source: how many faults there have been that an outage could cause.
        self._faults: Counter[str] = Counter()
        self._outages: dict[str, _Outage] = {}
        #: Results with misses that do not count so far, and the faults that those amount to.
        self._unconfirmed: list[tuple[_Provisional, dict[Answer, FetchFault]]] = []
        #: How many routes had worked when those were last judged.
        self._working_routes = 0

    # Taking in results

    def add(self, result: JobResult) -> bool:
        """Whether it could be judged at once."""
        self._prober.observe(result)
        doubts = self._doubts_about(result)
        if not doubts:
            self.judged.append(result)
            return True
        if not self._provisional:
            self._judge_at_time = time.monotonic() + _LONGEST_PROVISIONAL
        self._provisional.append(_Provisional(result, doubts))
        for answer, route in doubts.items():
            if answer.may_be_outage and self._prober.has_worked(answer.source, route):
                self._faults[answer.source] += 1
                self._judge_at_time = 0
        return False

    def _doubts_about(self, result: JobResult) -> dict[Answer, Route]:
        if result.is_broken_off or result.skipped:
            return {}
        routes = {answer: self._route_to_ask(answer, result.plan) for answer in decisive_answers(result)}
        return {answer: route for answer, route in routes.items() if route}

    def _route_to_ask(self, answer: Answer, plan: JobPlan) -> Route | None:
        """The route that has to work for an answer to count. None if it counts in any case."""
        source = answer.source
        route = answer.route
        if not is_http(source):
            return None
        if answer.is_miss and plan.job.reason == JobReason.FEED:
            return None  # the upstream's feed says that the record exists, so this fails in any case
        if answer.has_failed:
            if not answer.may_be_outage and not answer.is_refused:
                return None
            return route if self._prober.has_worked(source, route) else Kind.BUNDLE
        if self._prober.is_known(source, route):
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
        return any((self._provisional, self._outages, self._unconfirmed))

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
        is_overdue = time.monotonic() >= self._judge_at_time
        if is_overdue or len(self._provisional) >= LIMITS.misses_before_probe:
            self._judge_by_probes()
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

    def _judge_by_probes(self) -> None:
        """Judge every provisional result. Each route is probed at most once."""
        self._prober.forget_verdicts()
        while self._provisional:
            self._judge(self._provisional.popleft())

    def _judge(self, waiting: _Provisional) -> None:
        result = waiting.result
        verdicts = {answer: self._verdict_on(answer, route) for answer, route in waiting.doubts.items()}
        for answer, verdict in verdicts.items():
            if verdict.standing == Standing.OUT:
                self._hold_for_outage(waiting, answer.source, verdict)
                return
        if any(self._deserves_repeat(answer, verdict, result.plan) for answer, verdict in verdicts.items()):
            self.to_repeat.append(result.plan)
            return
        if gets_second_chance(result):
            self.judged.append(result)
            return
        if _missed_in_unusual_run(result):
            self.to_repeat.append(result.plan)
            return

        for answer, verdict in verdicts.items():
            if self._is_forbidden_because_absent(answer, verdict, result.job):
                answer.fault = None
        faults = self._misses_that_do_not_count(result, verdicts)
        could_count_later = result.job.held is None and not result.has_bundle
        if faults and could_count_later:
            self._unconfirmed.append((waiting, faults))
        else:
            self._finish(result, faults)

    def _verdict_on(self, answer: Answer, route: Route) -> Verdict:
        if answer.source in self._outages:
            return self._outages[answer.source].verdict
        # Only what has worked is waited for, so a probe would change nothing here.
        if answer.may_be_outage and not self._prober.has_worked(answer.source, route):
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
        if fault.host_wide:
            return True
        # Where others failed too, an outage may have ended before the probe.
        return self._faults[answer.source] > 1 and plan.repeats == 0

    def _is_forbidden_because_absent(self, answer: Answer, verdict: Verdict, job: Job) -> bool:
        if job.reason == JobReason.FEED:
            return False
        if answer.is_forbidden and verdict == WORKS:
            return self._prober.forbids_what_it_lacks(answer.source)
        return False

    def _misses_that_do_not_count(
        self, result: JobResult, verdicts: dict[Answer, Verdict]
    ) -> dict[Answer, FetchFault]:
        """Each with the fault that it amounts to. The misses of a source that has no say leave the result."""
        misses = [answer for answer in result.answers if answer.is_miss]
        doubted = [miss for miss in misses if not _counts(verdicts.get(miss, WORKS), result.job)]
        settled_goals = {miss.goal for miss in misses if miss not in doubted}
        faults = {}
        for miss in doubted:
            verdict = verdicts[miss]
            if verdict.standing != Standing.FAILS and miss.goal in settled_goals:
                result.answers.remove(miss)
            else:
                faults[miss] = self._fault_of_misses(miss.source, verdict)
        return faults

    def _fault_of_misses(self, source: str, verdict: Verdict) -> FetchFault:
        failure = f"The misses at {source} do not count: {verdict.detail}. Check --source, and run again."
        if verdict.reason == FetchReason.SOURCE_EMPTY and not self._prober.has_worked(source, Kind.BUNDLE):
            failure += f" {NO_RESOLVER_ADVICE}"
        return _fault_of(source, verdict, failure)

    def _finish(self, result: JobResult, faults: dict[Answer, FetchFault]) -> None:
        """Pass a result on, with these faults in place of what its answers said."""
        for answer, fault in faults.items():
            answer.fault = fault
        self.judged.append(result)

    def _fail_unconfirmed(self, *, keep_their_place: bool) -> None:
        for waiting, faults in self._unconfirmed:
            faults = {answer: replace(fault, host_wide=keep_their_place) for answer, fault in faults.items()}
            self._finish(waiting.result, faults)
        self._unconfirmed.clear()

    # Outages

    def _hold_for_outage(self, waiting: _Provisional, source: str, verdict: Verdict) -> None:
        if self._run.outages.is_worth_waiting_for(source):
            self._outages.setdefault(source, _Outage(verdict, [])).waiting.append(waiting)
        else:
            self._fail_for_outage(waiting, source, verdict)

    def _wait_for_outage(self) -> None:
        source, (verdict, held_back) = self._outages.popitem()

        def probe() -> None:
            with suppress(Stopped):
                if self._prober.is_back(source, verdict.route):
                    return
            raise Down(verdict.detail)

        try:
            self._run.outages.wait_out(source, Down(verdict.detail), probe)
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
        self._finish(waiting.result, {answer: fault for answer in waiting.doubts if answer.source == source})


def _missed_in_unusual_run(result: JobResult) -> bool:
    job = result.job
    has_missed_before = any((result.plan.repeats, job.was_tried, job.second_chance))
    if has_missed_before:
        return False
    if job.reason in (JobReason.WALK, JobReason.LINK):
        return False  # nobody has named these papers, and many of them are not in Pith
    return any(run.may_be_outage for run in result.miss_runs)


def _counts(verdict: Verdict, job: Job) -> bool:
    """Whether a miss counts, given the verdict on its route."""
    if verdict.standing == Standing.WORKS:
        return True
    if job.held:
        return False
    if verdict.standing == Standing.UNPROVEN:
        return job.reason == JobReason.SEED  # a seed that is not found fails the run in any case
    return verdict.standing == Standing.HAS_MANIFEST


def _fault_of(source: str, verdict: Verdict, failure: str) -> FetchFault:
    return FetchFault(
        Problem.of(source, verdict.reason, verdict.detail),
        host_wide=True,
        is_of_site=True,
        failure=failure,
    )
