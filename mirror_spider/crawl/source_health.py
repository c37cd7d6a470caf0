"""Telling a record's own misses and faults from the trouble of its source. This runs in the coordinator.

A broken server may answer 404 to everything, so a source is believed about one record only while it gives others.
Bundles, each other kind of document, and the resolver are separate routes, since each can fail by itself.

- A result that rests on a miss, or on a fault that an outage could cause, is provisional.
- A miss is confirmed when its route gives something to a job that began later. If none does, the route is probed
  with what it is known to have. A fault always needs a probe.
- A confirmed first miss is asked for once more, because an outage may have ended before it was noticed.
- A route that fails the probe after it has worked in this run is out. Its jobs wait for it, and are then repeated.
- If it fails without having worked, its misses do not count. They wait until the end in case it gives something.
- A source that has never given anything has no say where another source's miss counts.
- A 403 is a miss if the source works and also forbids a made-up number.
- A source that refuses a probe as well gets no more of them.
"""

import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from mirror_spider.crawl.jobs import LATER_VERSION, RESOLVER, Answer, Fault, JobResult, Plan, Route
from mirror_spider.crawl.outcome import decisive_answers, gets_second_chance
from mirror_spider.crawl.probes import PROBE_RECORDS, PauseSource, Probe, Sample, Samples, bundle_urls
from mirror_spider.crawl.results import NO_RESOLVER_ADVICE
from mirror_spider.ledger.rows import HostHealth, JobReason
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.fetch import HOST_REFUSALS, FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.net.host import UNUSABLE
from mirror_spider.net.resolver import resolver_url
from mirror_spider.outage import Down, OutagePolicy
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.store.layout import MANIFEST
from mirror_spider.urls import is_http, origin_of
from mirror_spider.workers.dispatch import Workers

#: The most results that are kept waiting for a source that is out, or for one that has given nothing yet.
_MOST_WAITING = 1000
#: A provisional result brings on a probe after so many seconds, however slowly other jobs end.
_LONGEST_PROVISIONAL = 60.0
#: A job's result stands after so many repeats, so that no source can keep a run going for ever.
_MOST_REPEATS = 10
_NO_SUCH_NUMBER = "A" * 26
_ABSENT = (FetchReason.NOT_FOUND, FetchReason.HTTP_403)


class Standing(Enum):
    WORKS = auto()
    #: It has worked in this run, and now does not.
    OUT = auto()
    #: It does not give what it is known to have, and has not worked in this run.
    FAILS = auto()
    #: It has never shown that it has anything.
    UNPROVEN = auto()
    #: The same, but it gives its manifest. That will do for a record that is not held.
    HAS_MANIFEST = auto()


class Verdict(NamedTuple):
    standing: Standing
    reason: str = ""
    detail: str = ""
    #: The route that is out. It may be that of the bundles, where another was asked about.
    route: Route = Kind.BUNDLE


_WORKS = Verdict(Standing.WORKS)


@dataclass(slots=True)
class _Given:
    """What one route of one source has given in this run."""

    urls: deque[str] = field(default_factory=lambda: deque(maxlen=PROBE_RECORDS))
    #: It has given something after so many results had come in.
    after: int = -1


@dataclass(slots=True)
class _Provisional:
    result: JobResult
    #: The answers in doubt, each with the route that can bear it out.
    doubts: dict[Answer, Route]
    #: Its place among the run's results. The workers' clocks cannot be compared, so this gives the order of events.
    place: int
    since: float


class SourceHealth:
    """Results go in through `add`. Each comes out in `judged`, or its plan in `to_repeat`, unless the run stops."""

    def __init__(self, run: Run, workers: Workers, ignored: Ignored) -> None:
        self.judged: deque[JobResult] = deque()
        self.to_repeat: deque[Plan] = deque()
        #: The sources whose resolver has given a number in this run.
        self.working_resolvers: frozenset[str] = frozenset()
        #: By source: how many probes it has answered. Workers end their pauses of it when this grows.
        self.answered_probes: dict[str, int] = {}

        self._run = run
        self._workers = workers
        self._samples = Samples(run.ledger, ignored)
        self._outages = OutagePolicy(
            run.config.outage_seconds(run.report.command),
            run.stop.requested,
            run.report.note,
            run.tick,
            run.limits,
        )
        self._results = 0
        #: By target: how many results had come in when the job began.
        self._begun_after: dict[str, int] = {}
        #: How many jobs that began after the oldest provisional result have ended without confirming it.
        self._overtaken = 0
        #: By source: how many faults there have been that an outage could cause.
        self._faults: Counter[str] = Counter()
        self._has_new_fault = False

        self._provisional: deque[_Provisional] = deque()
        self._first_misses: list[tuple[JobResult, list[str]]] = []
        self._in_outage: defaultdict[tuple[str, Route], list[_Provisional]] = defaultdict(list)
        self._unconfirmed: list[tuple[_Provisional, dict[Answer, Fault]]] = []

        self._given: defaultdict[tuple[str, Route], _Given] = defaultdict(_Given)
        self._given_paper: dict[str, str] = {}
        self._verdicts: dict[tuple[str, Route], Verdict] = {}
        self._forbids_what_it_lacks: dict[str, bool] = {}
        #: The sources that answered 404 to everything when they were last probed.
        self._empty: set[str] = set()
        self._has_resolver: dict[str, bool | None] = {}
        # A host that refused the last run gets only one job's request.
        self._left_alone = {origin for origin, health in run.ledger.hosts().items() if _is_refusing(health)}

    # Taking in results

    def begin(self, plan: Plan) -> None:
        self._begun_after[plan.job.target] = self._results

    def add(self, result: JobResult) -> bool:
        """Whether it could be judged at once."""
        begun_after = self._begun_after.pop(result.job.target, 0)
        self._results += 1
        if self._provisional and begun_after >= self._provisional[0].place:
            self._overtaken += 1
        for answer in result.answers:
            if answer.is_given:
                self._note_given(answer.source, answer.route, answer.urls[0], begun_after)
        if result.served_by and result.holdings and result.holdings[0].arxiv:
            self._given_paper[result.served_by] = result.holdings[0].arxiv.paper

        doubts = {}
        if not result.is_broken_off and not result.skipped:
            for answer in decisive_answers(result):
                if route := self._route_to_ask(answer, result.plan):
                    doubts[answer] = route
        for answer in doubts:
            if answer.fault and answer.fault.may_be_outage and self._has_worked(answer.source, Kind.BUNDLE):
                self._faults[answer.source] += 1
                self._has_new_fault = True
        if doubts:
            self._provisional.append(_Provisional(result, doubts, self._results, time.monotonic()))
        else:
            self.judged.append(result)
        return not doubts

    def _note_given(self, source: str, route: Route, url: str, after: int) -> None:
        given = self._given[source, route]
        if not given.urls:
            self._samples.note_route(source, route, works=True)
            if route == RESOLVER:
                self.working_resolvers |= {source}
            self._provisional.extendleft(waiting for waiting, _ in reversed(self._unconfirmed))
            self._unconfirmed.clear()
        if url not in given.urls:
            given.urls.append(url)
        given.after = max(given.after, after)
        if route == Kind.BUNDLE:
            self._empty.discard(source)

    def _has_worked(self, source: str, route: Route) -> bool:
        return bool(self._given[source, route].urls)

    def _route_to_ask(self, answer: Answer, plan: Plan) -> Route | None:
        """The route that has to work for an answer to count. None if it counts in any case."""
        source, route, fault = answer.source, answer.route, answer.fault
        if not is_http(source):
            return None
        if fault and not fault.is_forbidden:
            if not fault.may_be_outage and fault.problem.reason not in HOST_REFUSALS:
                return None
            return route if self._has_worked(source, route) else Kind.BUNDLE
        if plan.job.reason == JobReason.FEED and not fault:
            return None  # the upstream's feed says that the record exists, so this fails in any case
        if route == Kind.BUNDLE or self._has_worked(source, route) or self._samples.urls(source, route):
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
        return any((self._provisional, self._first_misses, self._in_outage, self._unconfirmed))

    @property
    def is_out(self) -> bool:
        """Whether no more jobs should begin until an outage is over. While another source works, they go on."""
        if not self._in_outage:
            return False
        if sum(map(len, self._in_outage.values())) >= _MOST_WAITING:
            return True
        working = {source for source in self._workers.spec.sources if self._has_worked(source, Kind.BUNDLE)}
        return working <= {source for source, _ in self._in_outage}

    def review(self) -> None:
        """Judge what can be judged while jobs are under way. Raises `Stopped`."""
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
        if self._provisional:
            self._judge_by_probes()
        elif self._in_outage:
            self._wait_for_outage()
        elif self._first_misses:
            self._ask_again_for_first_misses()
        else:
            self._fail_unconfirmed(keep_their_place=True)

    def give_up(self) -> None:
        """The run is out of time. What waits for a source fails, and other provisional jobs stay queued."""
        while self._in_outage:
            self._wait_for_outage()
        self._fail_unconfirmed(keep_their_place=True)

    def _is_confirmed(self, waiting: _Provisional) -> bool:
        for answer, route in waiting.doubts.items():
            if not answer.is_miss or self._given[answer.source, route].after < waiting.place:
                return False
        return True

    def _judge_by_probes(self) -> None:
        """Judge every provisional result. Each route is probed at most once."""
        self._verdicts = {route: self._verdicts[route] for route in self._in_outage}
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
                self._hold_for_outage(waiting, (answer.source, verdict.route))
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
            if verdict == _WORKS and self._is_like_a_bucket(answer.source):
                answer.fault = None
        unconfirmed = self._misses_that_do_not_count(result, verdicts)
        if not unconfirmed:
            self._accept(waiting)
        elif result.job.held or result.has_bundle:
            self._fail(result, unconfirmed)
        else:
            self._unconfirmed.append((waiting, unconfirmed))

    def _deserves_repeat(self, answer: Answer, verdict: Verdict, plan: Plan) -> bool:
        fault = answer.fault
        if fault is None or plan.repeats >= _MOST_REPEATS:
            return False
        if fault.problem.reason == FetchReason.REFUSED:  # the request was never sent
            return not _is_refusing(self._health_of(answer.source))
        if verdict != _WORKS or not fault.may_be_outage:
            return False
        # Where others failed too, an outage may have ended before the probe.
        return fault.host_wide or (self._faults[answer.source] > 1 and not plan.repeats)

    def _misses_that_do_not_count(
        self, result: JobResult, verdicts: dict[Answer, Verdict]
    ) -> dict[Answer, Fault]:
        """Each with the fault that it amounts to. The misses of a source that has no say leave the result."""
        job = result.job
        accepted = {Standing.WORKS}
        if not job.held:
            accepted.add(Standing.HAS_MANIFEST)
        if not job.held and job.reason == JobReason.SEED:
            accepted.add(Standing.UNPROVEN)  # a seed that is not found fails the run in any case
        misses = [answer for answer in result.answers if answer.is_miss]
        doubted = [miss for miss in misses if verdicts.get(miss, _WORKS).standing not in accepted]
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
            if verdict.reason == FetchReason.SOURCE_EMPTY and not self._has_worked(miss.source, Kind.BUNDLE):
                failure += f" {NO_RESOLVER_ADVICE}"
            faults[miss] = _fault_of(miss.source, verdict, failure)
        return faults

    def _accept(self, waiting: _Provisional) -> None:
        urls: list[str] = []
        for answer, route in waiting.doubts.items():
            is_known_route = route == answer.route and self._has_worked(answer.source, route)
            if answer.is_miss and is_known_route and _is_first_miss(answer, waiting.result.plan):
                urls += answer.urls
        if urls:
            self._first_misses.append((waiting.result, urls))
        else:
            self.judged.append(waiting.result)

    def _ask_again_for_first_misses(self) -> None:
        urls = [url for _, its_urls in self._first_misses for url in its_urls]
        problems = dict(zip(urls, self._workers.run(Probe(tuple(urls), is_expected=False)), strict=True))
        for result, its_urls in self._first_misses:
            if all(_is_absent(problems[url]) for url in its_urls):
                self.judged.append(result)
            else:
                self.to_repeat.append(result.plan)
        self._first_misses.clear()

    def _fail(self, result: JobResult, faults: dict[Answer, Fault]) -> None:
        for answer, fault in faults.items():
            answer.fault = fault
        self.judged.append(result)

    def _fail_unconfirmed(self, *, keep_their_place: bool) -> None:
        for waiting, faults in self._unconfirmed:
            faults = {answer: replace(fault, host_wide=keep_their_place) for answer, fault in faults.items()}
            self._fail(waiting.result, faults)
        self._unconfirmed.clear()

    # Outages

    def _hold_for_outage(self, waiting: _Provisional, out: tuple[str, Route]) -> None:
        source, _ = out
        if self._outages.is_worth_waiting_for(source):
            self._in_outage[out].append(waiting)
        else:
            self._fail_for_outage(waiting, source, self._verdicts[out])

    def _wait_for_outage(self) -> None:
        source, route = out = next(iter(self._in_outage))
        held_back = self._in_outage.pop(out)
        verdict = self._verdicts[out]

        def down() -> Down:
            return Down(verdict.detail, not_before=self._health_of(source).asked_to_wait_until)

        def probe() -> None:
            try:
                problem = self._ask_for_any(source, route, [random.choice(self._given[out].urls)])
            except Stopped:
                raise down() from None
            # Whoever refuses us is not waited for. The repeated jobs find that out.
            if problem and problem.reason not in HOST_REFUSALS:
                raise down()

        try:
            self._outages.wait_out(source, down(), probe)
        except Down:
            if not self._run.stop.signal:  # otherwise they stay queued, like any job that a signal breaks off
                for waiting in held_back:
                    self._fail_for_outage(waiting, source, verdict)
            return
        for waiting in held_back:
            self.to_repeat.append(waiting.result.plan)
        # The source's other routes may have come back with it.
        for other in [other for other in self._in_outage if other[0] == source]:
            for waiting in self._in_outage.pop(other):
                self.to_repeat.append(waiting.result.plan)

    def _fail_for_outage(self, waiting: _Provisional, source: str, verdict: Verdict) -> None:
        failure = (
            f"{source} stopped working and has not come back. The work stays queued: run again, or raise"
            " --wait-outage."
        )
        fault = _fault_of(source, verdict, failure)
        self._fail(waiting.result, {answer: fault for answer in waiting.doubts if answer.source == source})

    # Probes

    def has_resolver(self, source: str) -> bool | None:
        """None if that cannot be told. A 404 for a paper that the source has shows that it has none."""
        if source in self.working_resolvers:
            return True
        if source not in self._has_resolver and is_http(source):
            papers = self._papers_of(source, self._samples.held(source))
            if not papers:
                return None
            url = resolver_url(source, ArxivId(papers[0]))
            (problem,) = self._workers.run(Probe((url,), is_expected=False))
            if problem is None:
                self._note_given(source, RESOLVER, url, self._results)
                return True
            # A paper from an earlier run may since have gone, and a resolver that has worked may be down.
            is_sure = source in self._given_paper and not self._samples.had_route(source, RESOLVER)
            self._has_resolver[source] = False if is_sure and _is_absent(problem) else None
        return self._has_resolver.get(source)

    def may_have_resolver(self, source: str) -> bool:
        """Whether its resolver worked in an earlier run, or works now."""
        return self._samples.had_route(source, RESOLVER) or self.has_resolver(source) is True

    def _verdict_on(self, answer: Answer, route: Route) -> Verdict:
        fault = answer.fault
        if fault and fault.may_be_outage and not self._has_worked(answer.source, route):
            return Verdict(
                Standing.FAILS
            )  # only what has worked is waited for, so a probe would change nothing
        return self._verdict(answer.source, route)

    def _verdict(self, source: str, route: Route) -> Verdict:
        if (source, route) not in self._verdicts:
            origin = origin_of(source)
            if origin in self._left_alone and _is_refusing(self._health_of(source)):
                verdict = Verdict(Standing.FAILS, FetchReason.REFUSED, "it refuses our requests")
            elif route == Kind.BUNDLE:
                verdict = self._probe_bundles(source)
                if verdict.reason == FetchReason.SOURCE_EMPTY and verdict.standing != Standing.HAS_MANIFEST:
                    self._empty.add(source)
                elif verdict.standing == Standing.OUT:
                    self._workers.run(PauseSource(source))
            else:
                verdict = self._probe_other_route(source, route)
            self._verdicts[source, route] = verdict
        return self._verdicts[source, route]

    def _probe_bundles(self, source: str) -> Verdict:
        given = self._given[source, Kind.BUNDLE].urls
        own = [*given, *bundle_urls(source, _numbers(self._samples.held(source)))]
        # A source that has given only a few records may have lost just those.
        others = [] if len(given) == PROBE_RECORDS else bundle_urls(source, _numbers(self._samples.held()))
        problem = self._ask_for_any(source, Kind.BUNDLE, [*own, *others])
        if problem and self._health_of(source).refusals:
            problem = self._ask_refusing_host(source, problem)
        if problem is None:
            return _WORKS
        if own or problem.reason != FetchReason.NOT_FOUND:
            return self._verdict_from(source, Kind.BUNDLE, problem)
        (problem,) = self._workers.run(Probe((f"{source}/{MANIFEST}",), is_expected=False))
        standing = Standing.UNPROVEN if problem else Standing.HAS_MANIFEST
        return Verdict(
            standing, FetchReason.SOURCE_EMPTY, "it answers 404 to everything, so a miss shows nothing"
        )

    def _ask_refusing_host(self, source: str, problem: Problem) -> Problem | None:
        """The records at the head of the queue may be all that it refuses."""
        queued = self._samples.queued()
        if urls := bundle_urls(source, _numbers(queued)):
            latest = self._ask_for_any(source, Kind.BUNDLE, urls)
            if latest is None:
                return None
            problem = latest
        unnumbered = [
            resolver_url(source, ArxivId(paper)) for number, paper in queued if paper and not number
        ]
        self._ask_for_any(source, RESOLVER, unnumbered)
        if _is_refusing(self._health_of(source)):
            self._left_alone.add(origin_of(source))
        return problem

    def _probe_other_route(self, source: str, route: Route) -> Verdict:
        if self._has_worked(source, route):
            problem = self._ask_for_any(source, route, self._given[source, route].urls)
            if problem and problem.reason in HOST_REFUSALS:
                self._verdict(source, Kind.BUNDLE)  # which finds out whether it refuses everything
            return self._verdict_from(source, route, problem) if problem else _WORKS

        known_urls = self._samples.urls(source, route)
        # Only a resolver is probed without being known: with papers that the source should have.
        papers = self._papers_of(source, self._samples.held(source) or self._samples.held())
        urls = known_urls or [resolver_url(source, ArxivId(paper)) for paper in papers]
        problem = self._ask_for_any(source, route, urls)
        if problem is None:
            return _WORKS
        bundles = self._verdict(source, Kind.BUNDLE)
        if bundles != _WORKS or not urls:
            return bundles
        if not _is_absent(problem):
            return self._verdict_from(source, route, problem)
        if not known_urls:
            detail = (
                "its resolver does not know the papers that it has; give --arxiv-metadata, or Pith Numbers"
            )
            return Verdict(Standing.UNPROVEN, FetchReason.NO_RESOLVER, detail)
        self._samples.note_route(source, route, works=False)
        if route == RESOLVER:
            detail = "its resolver worked before, and now knows none of its papers"
            return Verdict(Standing.FAILS, FetchReason.NO_RESOLVER, detail)
        detail = f"it gives bundles, but no {route.replace('_', ' ')} that it is known to have"
        return Verdict(Standing.FAILS, FetchReason.SOURCE_EMPTY, detail)

    def _verdict_from(self, source: str, route: Route, problem: Problem) -> Verdict:
        is_out = self._has_worked(source, route) and problem.reason not in HOST_REFUSALS
        reason = FetchReason.SOURCE_EMPTY if problem.reason == FetchReason.NOT_FOUND else problem.reason
        return Verdict(Standing.OUT if is_out else Standing.FAILS, reason, problem.detail, route)

    def _is_like_a_bucket(self, source: str) -> bool:
        """Whether it forbids what it lacks. This is asked only just after the source has passed a probe."""
        if source not in self._forbids_what_it_lacks:
            url = bundle_urls(source, [_NO_SUCH_NUMBER])[0]
            (problem,) = self._workers.run(Probe((url,), is_expected=False))
            self._forbids_what_it_lacks[source] = (
                problem is not None and problem.reason == FetchReason.HTTP_403
            )
        return self._forbids_what_it_lacks[source]

    def _ask_for_any(self, source: str, route: Route, urls: Iterable[str]) -> Problem | None:
        """None once one of them is given. Otherwise the last fault, or a miss if there was none."""
        worst = Problem(source, FetchReason.NOT_FOUND, "")
        for url in dict.fromkeys(urls):
            (problem,) = self._workers.run(Probe((url,)))
            if problem is None or problem.reason == FetchReason.NOT_FOUND:
                self.answered_probes = {
                    **self.answered_probes,
                    source: self.answered_probes.get(source, 0) + 1,
                }
                self._left_alone.discard(origin_of(source))
            if problem is None:
                self._note_given(source, route, url, self._results)
                return None
            if problem.reason != FetchReason.NOT_FOUND or worst.reason == FetchReason.NOT_FOUND:
                worst = problem
        return worst

    def _papers_of(self, source: str, samples: list[Sample]) -> list[str]:
        papers = [self._given_paper.get(source), *(paper for _, paper in samples)]
        return [paper for paper in papers if paper]

    def _health_of(self, source: str) -> HostHealth:
        return self._run.ledger.hosts().get(origin_of(source)) or HostHealth()

    def save(self) -> None:
        """A host that answers 404 to everything looks sound to a worker. Tell `status` that it is not."""
        for source in self._empty:
            health = replace(self._health_of(source), last_fault=f"{UNUSABLE}HTTP 404 for everything")
            self._run.ledger.save_host(origin_of(source), health)


def _is_first_miss(miss: Answer, plan: Plan) -> bool:
    job = plan.job
    if job.was_tried or job.second_chance or plan.has_second_chance:
        return False
    if plan.wanted and job.reason in (JobReason.WALK, JobReason.LINK):
        return False  # nobody has named these papers, and many of them are not in Pith
    if plan.repeats >= _MOST_REPEATS:
        return False
    return job.held is None or miss.goal == LATER_VERSION or miss.goal in job.held.known


def _fault_of(source: str, verdict: Verdict, failure: str) -> Fault:
    return Fault(
        Problem.of(source, verdict.reason, verdict.detail),
        host_wide=True,
        is_of_site=True,
        failure=failure,
    )


def _is_absent(problem: Problem | None) -> bool:
    return problem is not None and problem.reason in _ABSENT


def _is_refusing(health: HostHealth) -> bool:
    return health.refusals >= LIMITS.refusals_before_stop


def _numbers(samples: Iterable[Sample]) -> list[str]:
    return [number for number, _ in samples if number]
