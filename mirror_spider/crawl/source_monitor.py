"""Telling a record's own misses and faults from an outage of its source.

A source is believed about one record only while it gives others. Where none comes by itself, it is probed: asked for
one that it is known to have.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Outage, Stopping
from mirror_spider.net.order import Site
from mirror_spider.net.resolver import RESOLVER_REDIRECT
from mirror_spider.net.samples import Route, Sample, Samples
from mirror_spider.urls import origin_of
from mirror_spider.workers.worker import Worker

_PROBE_ORDER = -1


@dataclass(frozen=True)
class Doubt:
    """Why a source's misses do not count."""

    reason: str
    detail: str
    outage: Outage | None = None
    #: It lacks what it is known to have. Otherwise it has only never shown that it has anything.
    is_proven: bool = True
    #: It gives its manifest, which will do for a record that is not held.
    has_manifest: bool = False

    @property
    def error(self) -> FetchError:
        host_wide = self.reason != FetchReason.HTTP_403  # those records back off, and let others by
        return FetchError(self.reason, self.detail, host_wide=host_wide, outage=self.outage)


Verdict = asyncio.Future[Doubt | None]


class Monitor:
    """One route of one named source."""

    def __init__(
        self,
        spider: Worker,
        site: Site,
        route: Route,
        samples: Callable[[], Samples],
        after_probe: Callable[[], None],
    ) -> None:
        self._spider = spider
        self._limits = spider.spec.limits
        self._site = site
        self._route = route
        self._host = spider.hosts.host(origin_of(site.base))
        self._samples = samples
        self._after_probe = after_probe
        self._served: deque[str] = deque(maxlen=self._limits.probe_records)
        self._misses: deque[tuple[float, Verdict]] = deque()
        #: For each of the latest answers that were believed, whether it was a miss.
        self._recent: deque[bool] = deque(maxlen=4 * self._limits.misses_before_probe)
        self._doubt: Doubt | None = None
        self._doubted_since = self._doubted_at = self._recheck_at = 0.0
        self._probe: asyncio.Task[None] | None = None

    @property
    def has_worked(self) -> bool:
        """Whether it has given a document in this run."""
        return bool(self._served)

    @property
    def known_urls(self) -> tuple[str, ...]:
        """What it should give, if it worked in an earlier run."""
        return self._samples().routes.get((self._site.base, self._route), ())

    def served(self, url: str, sent_at: float) -> None:
        """A request gave a document, which bears out the misses before it."""
        if self._doubt or not self._served:
            self._spider.hosts.findings.routes[self._site.base, self._route] = True
        if url not in self._served:
            self._served.append(url)
        if sent_at > self._doubted_at:
            self._doubt = None
        while self._misses and self._misses[0][0] < sent_at:
            self._misses.popleft()[1].set_result(None)
            self._recent.append(True)
        self._recent.append(False)

    def missed(self) -> Verdict:
        verdict: Verdict = asyncio.get_running_loop().create_future()
        if self._doubt and time.monotonic() < self._recheck_at:
            verdict.set_result(self._doubt)
        else:
            self._misses.append((time.monotonic(), verdict))
            self.review(is_urgent=False)
        return verdict

    def review(self, *, is_urgent: bool) -> None:
        """Probe after more misses in a row than the source has lately had in all."""
        count = len(self._misses)
        is_unusual = count and self._served and count > sum(self._recent)
        if is_unusual or count >= (1 if is_urgent else self._limits.misses_before_probe):
            self._start_probe()

    def recheck_now(self) -> None:
        self._recheck_at = 0

    async def check_not_out(self) -> None:
        """In an outage the source gets no requests but probes."""
        if self._doubt and self._doubt.outage:
            await self._check()

    async def is_worth_another_try(self, error: FetchError, options: FetchOptions, began: float) -> bool:
        """After a fetch has failed. Raises if the source is out."""
        if not (self.has_worked and error.may_be_outage):
            return False
        # An outage may end between the last try and the probe.
        others_failed_too = options.blames_host and self._host.health.failures > 1
        await self._check()
        return error.reason == FetchReason.HOST_PAUSED or self._doubted_at > began or others_failed_too

    async def doubt(self) -> Doubt | None:
        """What a probe says now."""
        if not self._doubt or time.monotonic() >= self._recheck_at:
            await self._start_probe()
        return self._doubt

    async def _check(self) -> None:
        doubt = await self.doubt()
        if self._spider.hosts.stopping:
            raise Stopping
        if doubt:
            raise doubt.error

    def _start_probe(self) -> asyncio.Task[None]:
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._run_probe())
            self._probe.add_done_callback(lambda _: self._after_probe())
        return self._probe

    async def _run_probe(self) -> None:
        try:
            if doubt := await self._find_doubt():
                self._note(doubt)
        except Stopping:
            self._settle(None)  # whoever waits sees the stop
        except Exception as error:
            while self._misses:
                self._misses.popleft()[1].set_exception(error)
            raise

    async def _find_doubt(self) -> Doubt | None:
        error = await self._ask_for_any(self._served)
        return self._doubt_from(error) if error else None

    def _doubt_from(self, error: FetchError) -> Doubt:
        base, reason, detail = self._site.base, error.reason, error.detail
        if reason == FetchReason.NOT_FOUND:
            reason, detail = FetchReason.SOURCE_EMPTY, "it answers 404 even for what it is known to have"
        if not self.has_worked or error.is_refusal:  # whoever refuses us is left alone, not waited for
            return Doubt(reason, detail)
        return Doubt(reason, detail, Outage(base, detail, self._host.health.asked_to_wait_until))

    def _note(self, doubt: Doubt) -> None:
        now = time.monotonic()
        self._doubted_since = self._doubted_since if self._doubt else now
        pause = max(now - self._doubted_since, self._limits.first_outage_pause)
        self._doubt, self._doubted_at = doubt, now
        self._recheck_at = 0 if doubt.has_manifest else now + min(pause, self._limits.longest_outage_pause)
        self._settle(doubt)

    def _settle(self, doubt: Doubt | None) -> None:
        while self._misses:
            self._misses.popleft()[1].set_result(doubt)

    async def _ask_for_any(self, urls: Iterable[str]) -> FetchError | None:
        """None once one of them is given. Otherwise the most telling of the faults."""
        error, candidates = FetchError(FetchReason.NOT_FOUND, ""), list(urls)
        if self._doubt and self._doubt.outage and self._served:
            candidates = [random.choice(self._served)]
        for url in candidates:
            try:
                if await self._is_given(url):
                    return None
            except FetchError as fault:
                error = fault
        return error

    async def _is_given(self, url: str) -> bool:
        options = self._probe_options()
        if is_given := await self._spider.fetch(url, options) is not None:
            self.served(url, options.sent_at)
        return is_given

    def _probe_options(self) -> FetchOptions:
        return FetchOptions(
            self._spider.spec.http.timeout,
            stop_at=RESOLVER_REDIRECT,
            order=_PROBE_ORDER,
            is_probe=True,
            tries=self._limits.tries,
        )

    def _own_samples(self) -> list[Sample]:
        samples, base = self._samples(), self._site.base
        return [*filter(None, [samples.served.get(base)]), *samples.known.get(base, ())]
