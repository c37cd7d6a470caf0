"""A spider's monitors, and the records that wait for their verdicts."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mirror_spider.crawl.route_monitors import BundleMonitor, OptionalMonitor, ResolverMonitor
from mirror_spider.crawl.source_monitor import Monitor, Verdict
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, HttpReply, Stopping
from mirror_spider.net.order import Site
from mirror_spider.net.samples import RESOLVER, Route, Samples
from mirror_spider.pith import Kind
from mirror_spider.urls import is_http, origin_of
from mirror_spider.workers.worker import Worker


def is_monitored(site: Site) -> bool:
    return site.named and is_http(site.base)


class Monitors:
    def __init__(self, spider: Worker) -> None:
        self.samples = Samples()
        self._spider = spider
        self._monitors: dict[tuple[str, Route], Monitor] = {}
        self._records = 0
        self._waiting: dict[object, Sequence[Verdict]] = {}

    def of(self, site: Site, route: Route) -> Monitor:
        if (site.base, route) not in self._monitors:
            kind = {Kind.BUNDLE: BundleMonitor, RESOLVER: ResolverMonitor}.get(route, OptionalMonitor)
            whole = Site.source(site.base)  # a guess comes with one of the site's paths only
            monitor = kind(self._spider, whole, route, lambda: self.samples, self._review)
            if isinstance(monitor, OptionalMonitor):
                monitor.bundles = self.of_source(site)
            self._monitors[site.base, route] = monitor
        return self._monitors[site.base, route]

    def of_source(self, site: Site) -> BundleMonitor:
        monitor = self.of(site, Kind.BUNDLE)
        assert isinstance(monitor, BundleMonitor)
        return monitor

    def judge_of(self, site: Site, route: Route) -> Monitor:
        """A fault of a route that has given nothing in this run is an outage only if the whole source is out."""
        monitor = self.of(site, route)
        return monitor if monitor.has_worked else self.of_source(site)

    def judge_of_misses(self, site: Site, route: Route) -> Monitor:
        """A route that is not known to have anything has nothing of its own to be probed with."""
        monitor = self.of(site, route)
        return monitor if monitor.known_urls else self.judge_of(site, route)

    def recheck_now(self) -> None:
        for monitor in self._monitors.values():
            monitor.recheck_now()

    async def fetch(
        self, site: Site, route: Route, url: str, options: FetchOptions, headers: dict[str, str] | None = None
    ) -> HttpReply | None:
        """As `Worker.fetch`. A fault that comes from an outage says so."""
        if not is_monitored(site) or options.patience < float("inf"):
            return await self._spider.fetch(url, options, headers)
        source = self.of_source(site)
        host = self._spider.hosts.host(origin_of(site.base))
        while True:
            await self.judge_of(site, route).check_not_out()
            if host.is_refusing:
                await source.relents()
            began = time.monotonic()
            try:
                response = await self._spider.fetch(url, options, headers)
            except FetchError as error:
                if error.is_refusal:
                    if not await source.relents() or error.reason != FetchReason.REFUSED:
                        raise
                elif await self.judge_of(site, route).is_worth_another_try(error, options, began):
                    options.blames_host = False  # or a row of bad records would pause the host for ever
                else:
                    raise
                options.start_over()
            else:
                if response is not None:  # at once: the misses of an outage come faster than a copy is stored
                    self.of(site, route).served(url, options.sent_at)
                return response

    @contextmanager
    def record_under_way(self) -> Iterator[None]:
        self._records += 1
        try:
            yield
        finally:
            self._records -= 1
            self._review()

    async def wait_for(self, verdicts: Sequence[Verdict]) -> None:
        if not all(verdict.done() for verdict in verdicts):
            self._waiting[token := object()] = verdicts
            try:
                self._review()
                await asyncio.wait(verdicts)
            finally:
                del self._waiting[token]
        if self._spider.hosts.stopping:
            raise Stopping

    def _review(self) -> None:
        """When every record is waiting for a verdict, no document will come by itself."""
        is_stuck = 0 < len(self._waiting) == self._records and not any(
            all(verdict.done() for verdict in verdicts) for verdicts in self._waiting.values()
        )
        for monitor in self._monitors.values():
            monitor.review(is_urgent=is_stuck)
