"""Choosing from the ledger what a source is probed with, and remembering which routes it has had."""

import random
import time
from collections.abc import Iterator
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
from mirror_spider.net.resolver import resolver_url
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.store.layout import key_for

#: A source fails a probe only if it gives none of so many records.
PROBE_RECORDS = 3
#: They are drawn from so many, so that a few records that went away together do not pass for an outage.
_DRAWN_FROM = 1000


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
