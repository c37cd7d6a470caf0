"""Choosing the records that a source is probed with."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.resolver import resolver_url
from mirror_spider.net.samples import RESOLVER, Sample, Samples
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.store.layout import key_for

#: They are drawn from so many, so that a few records that went away together do not pass for an outage.
_DRAWN_FROM = 1000


def choose_samples(ledger: Ledger, ignored: Ignored, count: int) -> Samples:
    rows = ledger.refresh.recently_confirmed(_DRAWN_FROM)
    random.shuffle(rows)
    known: defaultdict[str, list[Sample]] = defaultdict(list)
    held = []
    for number, paper, source in rows:
        if not ignored.cover(number, ArxivId(paper) if paper else None):
            held.append(Sample(number, paper))
            known[source or ""].append(Sample(number, paper))
    queued = [target for target in ledger.queue.sample(count) if not ignored.cover_target(target)]
    routes = {
        (source, route): tuple(islice(_urls(ledger, source, route, samples), count))
        for source, samples in known.items()
        for route in routes_of(ledger, source)
    }
    return Samples(
        known={source: tuple(samples[:count]) for source, samples in known.items()},
        held=tuple(held[:count]),
        queued=tuple(_sample_of(target, ledger) for target in queued),
        # A single document may just have gone.
        routes={route: urls for route, urls in routes.items() if len(urls) > 1},
    )


def note_route(ledger: Ledger, source: str, route: str, *, works: bool) -> None:
    routes = ledger.get(key := meta.ROUTES.of(source))
    ledger.set(key, routes | {route: 0 if works else routes.get(route) or time.time()})


def routes_of(ledger: Ledger, source: str) -> list[str]:
    """Those that a source has had, and is not yet believed to have dropped."""
    routes, limit = ledger.get(meta.ROUTES.of(source)), time.time() - LIMITS.route_patience
    return [route for route, since in routes.items() if route != Kind.BUNDLE and not 0 < since < limit]


def _urls(ledger: Ledger, source: str, route: str, samples: list[Sample]) -> Iterator[str]:
    names = (number if route == Kind.RECORD else paper for number, paper in samples)
    for name in filter(None, dict.fromkeys(names)):
        if route == RESOLVER:
            yield resolver_url(source, ArxivId(name))
        elif ledger.holdings.known(Kind(route), name):
            yield f"{source}/{key_for(Kind(route), name)}"


def _sample_of(target: str, ledger: Ledger) -> Sample:
    arxiv = arxiv_in(target)
    if arxiv is None:
        return Sample(target, None)
    paper = ledger.papers.get(arxiv.paper)
    return Sample(paper.numbers[-1] if paper and paper.numbers else None, arxiv.paper)
