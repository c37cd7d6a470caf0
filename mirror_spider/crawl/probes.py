"""Probes: requests that only ask whether a source gives something, and the addresses to send them to."""

import asyncio
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from mirror_spider.clock import is_in_future
from mirror_spider.crawl.jobs import RESOLVER, Route
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.findings import Problem
from mirror_spider.net.order import Site
from mirror_spider.net.resolver import RESOLVER_PATH, RESOLVER_REDIRECT, read_reply, resolver_url
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.pith.links import SUFFIX
from mirror_spider.store.layout import key_for
from mirror_spider.urls import origin_of
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker

#: A source fails a probe only if it gives none of so many records.
PROBE_RECORDS = 3
#: They are drawn from so many, so that a few records that went away together do not pass for an outage.
_DRAWN_FROM = 1000
_BEFORE_ALL_RECORDS = -1


@dataclass(frozen=True)
class Probe(Task[list[Problem | None]]):
    """Gives None for each address that is given, and else the problem. Nothing is verified or stored."""

    #: At named sources only.
    urls: tuple[str, ...]
    #: False where a miss is the expected answer, which then says nothing about the host.
    is_expected: bool = True

    async def run(self, worker: Worker) -> list[Problem | None]:
        worker.hosts.name(self.urls)
        return await asyncio.gather(*(self._ask(worker, url) for url in self.urls))

    async def _ask(self, worker: Worker, url: str) -> Problem | None:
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
class PauseSource(Task[None]):
    """The requests that are waiting for a source that is out would only meet the same fault, and slowly."""

    source: str

    async def run(self, worker: Worker) -> None:
        worker.hosts.host(origin_of(self.source)).pause()


def bundle_urls(source: str, numbers: Iterable[str]) -> list[str]:
    return [pattern.replace(SUFFIX, number) for number in numbers for pattern in Site.source(source).patterns]


class Sample(NamedTuple):
    number: str | None
    paper: str | None


class Samples:
    """What the ledger knows that a source should have. Ignored records are never among it."""

    def __init__(self, ledger: Ledger, ignored: Ignored) -> None:
        self._ledger = ledger
        self._ignored = ignored
        self._urls: dict[tuple[str, Route], list[str]] = {}

    def held(self, source: str | None = None) -> list[Sample]:
        """Records that a source had when it was last asked. With no source, any held records."""
        return list(islice(self._held(source), PROBE_RECORDS))

    def queued(self) -> list[Sample]:
        """Wanted records from far down the queue."""
        samples = []
        for target in self._ledger.queue.sample(PROBE_RECORDS):
            if self._ignored.cover_target(target):
                continue
            arxiv = arxiv_in(target)
            if arxiv is None:
                samples.append(Sample(target, None))
                continue
            paper = self._ledger.papers.get(arxiv.paper)
            samples.append(Sample(paper.numbers[-1] if paper and paper.numbers else None, arxiv.paper))
        return samples

    def urls(self, source: str, route: Route) -> list[str]:
        """Addresses at which a route that a source need not have should answer, if it did in an earlier run."""
        if (source, route) not in self._urls:
            urls = []
            if self.had_route(source, route):
                urls = list(islice(self._route_urls(source, route), PROBE_RECORDS))
            self._urls[source, route] = urls if len(urls) > 1 else []  # a single document may just have gone
        return self._urls[source, route]

    def had_route(self, source: str, route: Route) -> bool:
        """Whether the route has worked, and has not since failed for so long that the source has dropped it."""
        failing_since = self._ledger.get(meta.ROUTES.of(source)).get(route)
        if failing_since is None:
            return False
        return not failing_since or failing_since > time.time() - LIMITS.route_patience

    def note_route(self, source: str, route: Route, *, works: bool) -> None:
        key = meta.ROUTES.of(source)
        routes = self._ledger.get(key)
        if works:
            routes[route] = 0
        elif not routes.get(route) or is_in_future(routes[route]):
            routes[route] = time.time()
        self._ledger.set(key, routes)

    @cached_property
    def _confirmed(self) -> list[tuple[str, str | None, str | None]]:
        rows = self._ledger.refresh.recently_confirmed(_DRAWN_FROM)
        random.shuffle(rows)
        return rows

    def _held(self, source: str | None) -> Iterator[Sample]:
        for number, paper, checked_with in self._confirmed:
            is_ignored = self._ignored.cover(number, ArxivId(paper) if paper else None)
            if source in (None, checked_with) and not is_ignored:
                yield Sample(number, paper)

    def _route_urls(self, source: str, route: Route) -> Iterator[str]:
        is_named_by_paper = not isinstance(route, Kind) or route.is_named_by_paper
        names = (paper if is_named_by_paper else number for number, paper in self._held(source))
        for name in filter(None, dict.fromkeys(names)):
            if route == RESOLVER:
                yield resolver_url(source, ArxivId(name))
            elif self._ledger.holdings.known(Kind(route), name):
                yield f"{source}/{key_for(Kind(route), name)}"
