"""Probing a route before it has given anything in this run: with records that the ledger knows."""

import asyncio
import random
from collections.abc import Iterable

from mirror_spider.crawl.source_monitor import Doubt, Monitor
from mirror_spider.net.fetch import FetchError, FetchReason, HttpReply
from mirror_spider.net.resolver import resolver_url
from mirror_spider.net.samples import RESOLVER, Sample
from mirror_spider.pith import ArxivId
from mirror_spider.pith.links import SUFFIX
from mirror_spider.store.layout import MANIFEST

_NO_SUCH_NUMBER = "A" * 26


class BundleMonitor(Monitor):
    """Also speaks for the source as a whole, and for routes that have given nothing yet."""

    _relenting: asyncio.Task[bool] | None = None
    _forbidding: asyncio.Task[bool] | None = None

    @property
    def has_worked(self) -> bool:
        return bool(self._served) or self._site.base in self._samples().served

    async def relents(self) -> bool:
        """Whether a host that has refused several records in a row gives others. A no holds for the run."""
        if not self._host.is_refusing:
            return True
        if self._relenting is None or (self._relenting.done() and not self._host.is_left_alone):
            self._relenting = asyncio.create_task(self._ask_refusing_host())
        return await self._relenting

    async def forbids_what_it_lacks(self) -> bool:
        """As a public bucket does. To be asked only just after it has given a document."""
        self._forbidding = self._forbidding or asyncio.create_task(self._ask_for_made_up_number())
        return await self._forbidding

    async def _find_doubt(self) -> Doubt | None:
        own = [*self._served, *self._urls(self._own_samples())]
        # A source that has given only a few records may have lost just those, so held ones follow.
        others = [] if len(self._served) == self._served.maxlen else self._urls(self._samples().held)
        error = await self._ask_for_any(dict.fromkeys([*own, *others]))
        if error is None:
            return None
        if own or error.reason != FetchReason.NOT_FOUND:
            return self._doubt_from(error)
        if self._host.health.refusals:
            return Doubt(FetchReason.HTTP_403, "the server answers HTTP 403")
        detail = "it answers 404 to everything, so a miss shows nothing"
        return Doubt(FetchReason.SOURCE_EMPTY, detail, None, False, await self._has_manifest())

    def _note(self, doubt: Doubt) -> None:
        super()._note(doubt)
        if doubt.reason == FetchReason.SOURCE_EMPTY and not doubt.has_manifest:
            self._spider.hosts.mark_unusable(self._site.base, "HTTP 404 for everything")
        elif doubt.outage:
            self._host.turn_away(doubt.detail)

    async def _has_manifest(self) -> bool:
        try:
            return await self._fetch_once(f"{self._site.base}/{MANIFEST}") is not None
        except FetchError:
            return False

    async def _ask_refusing_host(self) -> bool:
        samples = [*self._own_samples(), *self._samples().queued]
        urls = [*self._served, *self._urls(samples, paths=1)]
        if self._host.has_one_request:
            urls = random.sample(urls, min(len(urls), 1))
        for url in urls[: 2 * self._limits.probe_records]:
            try:
                # The resolver's answer shows that the host does not refuse everything, but is no bundle.
                await (self._is_given if url.endswith(".json") else self._fetch_once)(url)
            except FetchError:
                continue
            return True
        self._host.is_left_alone = True
        return False

    async def _ask_for_made_up_number(self) -> bool:
        try:
            await self._fetch_once(self._site.patterns[0].replace(SUFFIX, _NO_SUCH_NUMBER), blames_host=False)
        except FetchError as error:
            return error.reason == FetchReason.HTTP_403
        return False

    async def _fetch_once(self, url: str, *, blames_host: bool = True) -> HttpReply | None:
        options = self._probe_options()
        options.blames_host = blames_host
        return await self._spider.fetch(url, options)

    def _urls(self, samples: Iterable[Sample], paths: int | None = None) -> list[str]:
        urls = []
        for number, paper in samples:
            if number:
                urls += [pattern.replace(SUFFIX, number) for pattern in self._site.patterns[:paths]]
            elif paper:
                urls.append(resolver_url(self._site.base, ArxivId(paper)))
        return urls


class OptionalMonitor(Monitor):
    """A route that a source need not have. Only one that it had in an earlier run is missed."""

    bundles: BundleMonitor

    async def _find_doubt(self) -> Doubt | None:
        if self.has_worked:
            return await super()._find_doubt()
        error = await self._ask_for_any(self.known_urls)
        if error is None:
            return None
        if doubt := await self.bundles.doubt():
            return doubt
        if error.reason not in (FetchReason.NOT_FOUND, FetchReason.HTTP_403):
            return self._doubt_from(error)
        self._spider.hosts.findings.routes[self._site.base, self._route] = False
        if self._route == RESOLVER:
            return Doubt(
                FetchReason.NO_RESOLVER, "its resolver worked before, and now knows none of its papers"
            )
        lacking = self._route.replace("_", " ")
        return Doubt(FetchReason.SOURCE_EMPTY, f"it gives bundles, but no {lacking} that it is known to have")


class ResolverMonitor(OptionalMonitor):
    """A source that has no resolver answers 404 too."""

    async def _find_doubt(self) -> Doubt | None:
        if self.has_worked or self.known_urls:
            return await super()._find_doubt()
        papers = [paper for _, paper in self._own_samples() or self._samples().held if paper]
        error = await self._ask_for_any(resolver_url(self._site.base, ArxivId(paper)) for paper in papers)
        if error is None:
            return None
        if error.reason not in (FetchReason.NOT_FOUND, FetchReason.HTTP_403):
            return self._doubt_from(error)
        if doubt := await self.bundles.doubt():
            return doubt
        if papers:
            detail = (
                "its resolver does not know the papers that it has; give --arxiv-metadata, or Pith Numbers"
            )
            return Doubt(FetchReason.NO_RESOLVER, detail, is_proven=False)
        self._doubt = None
        self._settle(None)
        return None
