"""Finding out whether a route of a source works, by asking it for what it is known to have.

A route is probed with what it has given in this run, or else with what the ledger says that it had. A probe's reply
is neither verified nor stored. A host that refuses a probe as well as its jobs gets no more probes in this run.
"""

import random
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from mirror_spider.crawl.jobs import RESOLVER, JobResult, Route
from mirror_spider.crawl.samples import PROBE_RECORDS, Sample, Samples
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.fetch import ABSENT, HOST_REFUSALS, FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.findings import Problem
from mirror_spider.net.host import UNUSABLE
from mirror_spider.net.order import BundleSite
from mirror_spider.net.resolver import RESOLVER_PATH, RESOLVER_REDIRECT, read_reply, resolver_url
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.pith.links import SUFFIX
from mirror_spider.store.layout import MANIFEST
from mirror_spider.urls import is_http, origin_of
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker

_BEFORE_ALL_RECORDS = -1
_NO_SUCH_NUMBER = "A" * 26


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


WORKS = Verdict(Standing.WORKS)


class Prober:
    def __init__(self, ledger: Ledger, workers: Workers, ignored: Ignored) -> None:
        #: By source and route: the latest addresses at which it has given something in this run.
        self.given: dict[tuple[str, Route], deque[str]] = {}
        #: The sources whose resolver has given a number in this run.
        self.working_resolvers: frozenset[str] = frozenset()
        #: By source: how many probes it has answered. Workers end their pauses of it when this grows.
        self.answered: Counter[str] = Counter()

        self._ledger = ledger
        self._workers = workers
        self._samples = Samples(ledger, ignored)
        self._given_paper: dict[str, str] = {}
        self._verdicts: dict[tuple[str, Route], Verdict] = {}
        self._has_resolver: dict[str, bool | None] = {}
        self._forbids_what_it_lacks: dict[str, bool] = {}
        #: The routes for bundles that answered 404 to everything when they were last probed.
        self._empty: set[tuple[str, Route]] = set()
        # A host that refused the last run gets only one job's request.
        self._left_alone = {origin for origin, health in ledger.hosts().items() if health.is_refusing}

    # What is known without a probe

    def observe(self, result: JobResult) -> None:
        for answer in result.answers:
            if answer.is_given:
                self._note_given(answer.source, answer.route, answer.url)
        arxiv = result.holdings[0].arxiv if result.holdings else None
        if result.served_by and arxiv:
            self._given_paper[result.served_by] = arxiv.paper

    def _note_given(self, source: str, route: Route, url: str) -> None:
        if not self.has_worked(source, route):
            self.given[source, route] = deque(maxlen=PROBE_RECORDS)
            self._samples.note_route(source, route, works=True)
            if route == RESOLVER:
                self.working_resolvers |= {source}
            self._empty.discard((source, route))
        if url not in self.given[source, route]:
            self.given[source, route].append(url)

    def has_worked(self, source: str, route: Route) -> bool:
        return (source, route) in self.given

    def is_known(self, source: str, route: Route) -> bool:
        """Whether the source must have this route: that of the bundles, or one that it is known to have had."""
        if route == Kind.BUNDLE or self.has_worked(source, route):
            return True
        return bool(self._samples.urls(source, route))

    def health_of(self, source: str) -> HostHealth:
        return self._ledger.health_of(source)

    def is_refusing(self, source: str) -> bool:
        return self.health_of(source).is_refusing

    def save(self) -> None:
        """A host that answers 404 to everything looks sound to a worker. Tell `status` that it is not."""
        for source, _ in self._empty:
            health = replace(self.health_of(source), last_fault=f"{UNUSABLE}HTTP 404 for everything")
            self._ledger.save_host(origin_of(source), health)

    # Questions that may send probes. Each raises `Stopped` when the run is stopped.

    def forget_verdicts(self) -> None:
        self._verdicts.clear()

    def verdict(self, source: str, route: Route) -> Verdict:
        """It holds until `forget_verdicts`."""
        if (source, route) not in self._verdicts:
            self._verdicts[source, route] = self._probe(source, route)
        return self._verdicts[source, route]

    def is_back(self, source: str, route: Route) -> bool:
        """One request to a route that is out. A refusal ends the wait too, since it is no outage."""
        problem = self._ask_for_any(source, route, [random.choice(self.given[source, route])])
        return problem is None or problem.reason in HOST_REFUSALS

    def forbids_what_it_lacks(self, source: str) -> bool:
        """As a public bucket does. Ask this only just after the source has passed a probe."""
        if source not in self._forbids_what_it_lacks:
            problem = self._ask(_bundle_urls(source, [Sample(_NO_SUCH_NUMBER, None)])[0], is_expected=False)
            is_forbidden = problem is not None and problem.reason == FetchReason.HTTP_403
            self._forbids_what_it_lacks[source] = is_forbidden
        return self._forbids_what_it_lacks[source]

    def has_resolver(self, source: str) -> bool | None:
        """None if that cannot be told. A 404 for a paper that the source has shows that it has none."""
        if source in self.working_resolvers:
            return True
        if source in self._has_resolver:
            return self._has_resolver[source]
        if not is_http(source):
            return None
        urls = self._resolver_urls(source, self._samples.held(source))
        if not urls:
            return None
        problem = self._ask(urls[0], is_expected=False)
        if problem is None:
            self._note_given(source, RESOLVER, urls[0])
            return True
        # A paper from an earlier run may since have gone, and a resolver that has worked may be down.
        is_sure = source in self._given_paper and not self._samples.had_route(source, RESOLVER)
        self._has_resolver[source] = None
        if is_sure and problem.reason in ABSENT:
            self._has_resolver[source] = False
        return self._has_resolver[source]

    def may_have_resolver(self, source: str) -> bool:
        """Whether its resolver worked in an earlier run, or works now."""
        return self._samples.had_route(source, RESOLVER) or self.has_resolver(source) is True

    def _probe(self, source: str, route: Route) -> Verdict:
        if origin_of(source) in self._left_alone and self.is_refusing(source):
            return Verdict(Standing.FAILS, FetchReason.REFUSED, "it refuses our requests")
        if route == Kind.BUNDLE:
            return self._probe_bundles(source)
        if not self.has_worked(source, route):
            return self._probe_unused_route(source, route)
        problem = self._ask_for_any(source, route, self.given[source, route])
        if problem is None:
            return WORKS
        if problem.reason in HOST_REFUSALS:
            self.verdict(source, Kind.BUNDLE)  # this finds out whether it refuses everything
        return self._verdict_from(source, route, problem)

    def _probe_bundles(self, source: str) -> Verdict:
        own = list(self.given.get((source, Kind.BUNDLE), ()))
        others = []
        if len(own) < PROBE_RECORDS:  # a source that has given only a few records may have lost just those
            own += _bundle_urls(source, self._samples.held(source))
            others = _bundle_urls(source, self._samples.held())
        problem = self._ask_for_any(source, Kind.BUNDLE, own + others)
        if problem and self.health_of(source).refusals:
            problem = self._ask_refusing_host(source, problem)
        if problem is None:
            return WORKS
        if problem.reason == FetchReason.NOT_FOUND and not own:
            return self._probe_new_source(source)

        verdict = self._verdict_from(source, Kind.BUNDLE, problem)
        if problem.reason == FetchReason.NOT_FOUND:
            self._empty.add((source, Kind.BUNDLE))
        elif verdict.standing == Standing.OUT:
            self._workers.run(_PauseSource(source))
        return verdict

    def _probe_new_source(self, source: str) -> Verdict:
        """Nothing is known that it should have, apart from its manifest."""
        detail = "it answers 404 to everything, so a miss shows nothing"
        if self._ask(f"{source}/{MANIFEST}", is_expected=False) is None:
            return Verdict(Standing.HAS_MANIFEST, FetchReason.SOURCE_EMPTY, detail)
        self._empty.add((source, Kind.BUNDLE))
        return Verdict(Standing.UNPROVEN, FetchReason.SOURCE_EMPTY, detail)

    def _ask_refusing_host(self, source: str, problem: Problem) -> Problem | None:
        """The records at the head of the queue may be all that it refuses, so ask for some from further down."""
        queued = self._samples.queued()
        urls = _bundle_urls(source, queued)
        if urls:
            latest = self._ask_for_any(source, Kind.BUNDLE, urls)
            if latest is None:
                return None
            problem = latest
        unnumbered = [sample for sample in queued if not sample.number]
        self._ask_for_any(source, RESOLVER, self._resolver_urls(source, unnumbered))
        if self.is_refusing(source):
            self._left_alone.add(origin_of(source))
        return problem

    def _probe_unused_route(self, source: str, route: Route) -> Verdict:
        """A route that has given nothing in this run is at fault only if the source still gives bundles."""
        known_urls = self._samples.urls(source, route)
        # Only a resolver is probed without being known: with papers that the source should have.
        urls = known_urls
        if not known_urls:
            urls = self._resolver_urls(source, self._samples.held(source) or self._samples.held())
        problem = self._ask_for_any(source, route, urls)
        if problem is None:
            return WORKS
        bundles = self.verdict(source, Kind.BUNDLE)
        if bundles != WORKS or not urls:
            return bundles
        if problem.reason not in ABSENT:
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
        is_out = self.has_worked(source, route) and problem.reason not in HOST_REFUSALS
        reason = FetchReason.SOURCE_EMPTY if problem.reason == FetchReason.NOT_FOUND else problem.reason
        return Verdict(Standing.OUT if is_out else Standing.FAILS, reason, problem.detail, route)

    def _ask_for_any(self, source: str, route: Route, urls: Iterable[str]) -> Problem | None:
        """None once one of them is given. Otherwise the last fault, or a miss if there was none."""
        miss = Problem(source, FetchReason.NOT_FOUND, "")
        fault = None
        for url in dict.fromkeys(urls):
            problem = self._ask(url)
            if problem and problem.reason != FetchReason.NOT_FOUND:
                fault = problem
                continue
            self.answered[source] += 1
            self._left_alone.discard(origin_of(source))
            if problem is None:
                self._note_given(source, route, url)
                self._empty.discard((source, route))
                return None
            miss = problem
        return fault or miss

    def _ask(self, url: str, *, is_expected: bool = True) -> Problem | None:
        return self._workers.run(_Probe(url, is_expected))

    def _resolver_urls(self, source: str, samples: list[Sample]) -> list[str]:
        papers = [self._given_paper.get(source), *(sample.paper for sample in samples)]
        return [resolver_url(source, ArxivId(paper)) for paper in papers if paper]


@dataclass(frozen=True)
class _Probe(Task[Problem | None]):
    """Gives None if the address is given, and else the problem."""

    #: At a named source.
    url: str
    #: False where a miss is the expected answer, which then says nothing about the host.
    is_expected: bool

    async def run(self, worker: Worker) -> Problem | None:
        url = self.url
        worker.hosts.name([url])
        options = FetchOptions(worker.spec.http.timeout, stop_at=RESOLVER_REDIRECT, order=_BEFORE_ALL_RECORDS)
        options.blames_host = self.is_expected
        options.is_probe = True
        options.tries = LIMITS.tries  # so that it is not tried again
        try:
            reply = await worker.fetch(url, options)
        except FetchError as error:
            return Problem.of(url, error.reason, error.detail)
        except Stopping:
            return Problem(url, FetchReason.UNREACHABLE, "the run is ending")
        if reply is None:
            return Problem(url, FetchReason.NOT_FOUND, "it answers 404 even for what it is known to have")
        if RESOLVER_PATH in url and not read_reply(reply.body, reply.header("Location")):
            return Problem(url, FetchReason.NOT_FOUND, "its resolver names no number for a paper that it has")
        return None


@dataclass(frozen=True)
class _PauseSource(Task[None]):
    """The requests that are waiting for a source that is out would only meet the same fault, and slowly."""

    source: str

    async def run(self, worker: Worker) -> None:
        worker.hosts.host(origin_of(self.source)).pause()


def _bundle_urls(source: str, samples: Iterable[Sample]) -> list[str]:
    patterns = BundleSite.source(source).patterns
    return [pattern.replace(SUFFIX, number) for number, _ in samples if number for pattern in patterns]
