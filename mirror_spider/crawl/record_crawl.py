"""One record's way from a job to its outcome."""

from dataclasses import replace

from mirror_spider.crawl.copies import Copies, Got, IsIgnored
from mirror_spider.crawl.jobs import Conclusion, JobResult, Outcome
from mirror_spider.crawl.misses import Miss, disbelieve
from mirror_spider.crawl.monitors import is_monitored
from mirror_spider.crawl.numbers import Numbers
from mirror_spider.crawl.outcome import REFUSED, WRITTEN, Fault, Trace, change_of, conclude
from mirror_spider.crawl.sites import SiteCache
from mirror_spider.items import WrongPaper
from mirror_spider.ledger.rows import Job, JobReason, arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import OLDER, Action
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, HttpReply, Stopping
from mirror_spider.net.findings import Findings
from mirror_spider.net.order import Search, Site, hints_in, sites_of
from mirror_spider.net.resolver import resolver_url
from mirror_spider.net.samples import RESOLVER
from mirror_spider.pith import ArxivId, Document, Kind, Reason, Rejected
from mirror_spider.pith.links import SUFFIX, neighbours
from mirror_spider.store.layout import key_for
from mirror_spider.workers.worker import Worker

#: What a site may answer for a path that it does not have. Its other path is then worth a try.
_PERHAPS_WRONG_PATH = (FetchReason.HTTP_403, FetchReason.ROBOTS, Reason.NOT_JSON, Reason.UNKNOWN_DOCUMENT)


class RecordCrawl:
    def __init__(self, spider: Worker, sites: SiteCache, numbers: Numbers, job: Job, order: int) -> None:
        self._spider = spider
        self._sites = sites
        self._monitors = sites.monitors
        self._numbers = numbers
        self._job = job
        self._order = order
        self.sources = sites.sources_for(job)
        self.result = JobResult(job)
        self._trace = Trace(was_held=job.held is not None and job.reason != JobReason.FEED)
        self._copies = Copies(spider, sites, self.result, self._trace)
        self._misses: list[Miss] = []

    @property
    def _findings(self) -> Findings:
        return self._spider.hosts.findings

    @property
    def has_bundle(self) -> bool:
        return bool(self._trace.actions[Kind.BUNDLE])

    @property
    def bundle_failed(self) -> bool:
        return bool(self._trace.faults[Kind.BUNDLE])

    @property
    def _is_held_and_ignored(self) -> bool:
        held = self._job.held
        return held is not None and self._sites.ignored.cover(held.number, held.arxiv)

    async def run(self) -> JobResult:
        result = self.result
        if self._spider.mirror.withdrawals.cover_target(self._job.target):
            return JobResult(self._job, Conclusion(Outcome.WITHDRAWN))
        if self._sites.ignored.cover_target(self._job.target) or self._is_held_and_ignored:
            return JobResult(self._job, Conclusion(Outcome.IGNORED))
        try:
            with self._monitors.record_under_way():
                await self._gather()
                if self._misses:
                    await self._confirm_misses()
        except IsIgnored:
            return JobResult(self._job, Conclusion(Outcome.IGNORED), number=result.number)
        except Stopping:
            result.second_chance = False
        else:
            result.conclusion = None if result.second_chance else self._conclude()
        result.change, result.served_by = change_of(self._trace), self._trace.served_by
        return result

    async def _gather(self) -> None:
        job, wanted, trace = self._job, arxiv_in(self._job.target), self._trace
        scope = self._spider.mirror.descriptor.scope
        trace.sought = set(job.kinds or scope.kinds)
        if Kind.BUNDLE not in trace.sought:
            self.result.number = job.target
        elif wanted:
            await self._numbers.find_paper(self, wanted)
        else:
            await self.find_bundle(job.target, None)
        bundle = trace.actions[Kind.BUNDLE]
        # A seed may name a record or citation record whose bundle the source lacks.
        goes_on = (
            bundle
            or Kind.BUNDLE not in trace.sought
            or (job.reason == JobReason.SEED and not self.bundle_failed)
        )
        if self.result.second_chance or bundle & REFUSED or not goes_on:
            trace.sought = {Kind.BUNDLE}
            return
        if bundle & WRITTEN:
            trace.sought = set(scope.kinds)
        if Kind.RECORD in trace.sought and self.result.number:
            await self._find_companion(Kind.RECORD, self.result.number)
        arxiv = self._copies.arxiv
        # By itself a citation record shows neither that a version exists nor that the paper is in scope.
        if not arxiv and wanted and not wanted.version and not scope.is_partial:
            arxiv = wanted
        if arxiv and (Kind.CITATION_RECORD in trace.sought or job.depth):
            document = await self._find_companion(Kind.CITATION_RECORD, arxiv.paper)
            if document and job.depth:
                self.result.neighbours = neighbours(document)[: LIMITS.citations_per_record]
        if job.reason == JobReason.REFRESH and bundle and job.held and job.held.is_latest_version and arxiv:
            await self._numbers.look_for_later_version(self, ArxivId(arxiv.paper))

    async def find_bundle(self, number: str, paper: ArxivId | None, *, is_guess: bool = False) -> None:
        """A guess often misses, so it costs one request to each source, and none to mirrors."""
        self.result.number = number
        if self._sites.ignored.cover_target(number):
            raise IsIgnored
        held = self._job.held if self._job.held and self._job.held.number == number else None
        sources = map(self._sites.at_working_path, self.sources) if is_guess else self.sources
        search, widened = Search(sources, self._spider.hints), False
        while True:
            if search.wants_mirrors and not widened:
                if is_guess and not (self.has_bundle or self.bundle_failed):
                    return
                widened = True
                search.add_hints(sites_of(held.hints) if held else ())
                search.add_hints(await self._sites.listed_mirrors(self.sources))
                search.add_last_resorts(self._sites.last_resorts)
            site = search.next_site()
            if site is None:
                return
            got = await self._ask_for_bundle(site, number, paper, optional=search.satisfied)
            if got is None:
                continue
            if got.action in REFUSED:
                return
            search.satisfied |= got.action not in OLDER
            if got.document and self._spider.hints != "none":
                sites, unusable = hints_in(got.document)
                search.add_hints(sites)
                self._sites.learn(sites)
                if got.action != Action.SAME:
                    for url, why in unusable:
                        self._findings.problem(url, FetchReason.BAD_URL, f"a hint of {number}: {why}")

    async def ask_resolver(self, source: Site, url: str, fetch: FetchOptions) -> HttpReply | None:
        job, resolver = self._job, self._monitors.of(source, RESOLVER)
        forbidden = None
        try:
            response = await self._monitors.fetch(source, RESOLVER, url, fetch)
        except FetchError as error:
            # A public bucket forbids every path that its policy does not name, the resolver's too.
            has_none = not (job.plan.needs_resolver or job.plan.resolvers_work or resolver.has_worked)
            if error.reason != FetchReason.HTTP_403 or (self.has_bundle and not has_none):
                raise
            response, forbidden = None, None if has_none else error
        if response is not None:
            return response
        if not self.has_bundle:
            # Where numbers can be computed, a source need not have a resolver.
            is_second_opinion = job.second_chance or job.plan.fallbacks or job.plan.has_second_chance
            # One that has passed this run's probe needs no others.
            judge_of = self._monitors.judge_of if job.plan.resolvers_work else self._monitors.judge_of_misses
            monitor = judge_of(source, RESOLVER) if is_second_opinion else resolver
            self._misses.append(Miss(source, Kind.BUNDLE, url, monitor.missed(), forbidden))
        elif (resolver.has_worked or resolver.known_urls) and (doubt := await resolver.doubt()):
            raise doubt.error  # it does not know a paper that is held
        return None

    async def _ask_for_bundle(
        self, site: Site, number: str, paper: ArxivId | None, *, optional: bool
    ) -> Got | None:
        failed: tuple[str, FetchError | Rejected] | None = None
        for pattern in self._sites.patterns(site):
            url = pattern.replace(SUFFIX, number)
            try:
                got = await self._copies.ask(
                    site, url, Kind.BUNDLE, number, self.options(site, optional), paper
                )
            except WrongPaper:
                raise
            except (FetchError, Rejected) as error:
                # A host that has since been paused does not undo this record's own fault on the first path.
                if not (failed and isinstance(error, FetchError) and error.host_wide and not error.outage):
                    failed = (url, error)
                if error.reason not in _PERHAPS_WRONG_PATH:
                    break
            else:
                if got:
                    self._sites.worked(site, pattern)
                    self._trace.served_by = self._trace.served_by or (site.base if site.named else None)
                    return got
        url, fault = failed or (url, None)
        if not optional:
            self._note_nothing(site, Kind.BUNDLE, url, fault)
        elif fault:
            self.fault(site, Kind.BUNDLE, url, fault)
        return None

    async def _find_companion(self, kind: Kind, name: str) -> Document | None:
        """Records and citation records can be forged, so only named sources are asked for them."""
        document = None
        for source in self.sources:
            url = f"{source.base}/{key_for(kind, name)}"
            try:
                got = await self._copies.ask(source, url, kind, name, self.options(source))
            except (FetchError, Rejected) as error:
                self._note_nothing(source, kind, url, error)
                continue
            if got is None:
                self._note_nothing(source, kind, url, None)
            elif got.action not in OLDER:
                return got.document
            else:
                document = document or got.document
        return document

    def _note_nothing(self, site: Site, kind: Kind, url: str, error: FetchError | Rejected | None) -> None:
        """A site gave no usable copy. With no error, it says that it has none."""
        # A follower's miss is a failure in any case: the upstream's feed says that the record exists.
        monitor = (
            self._monitors.judge_of_misses(site, kind)
            if is_monitored(site) and self._job.reason != JobReason.FEED
            else None
        )
        if monitor and isinstance(error, FetchError) and error.reason == FetchReason.HTTP_403:
            self._misses.append(Miss(site, kind, url, monitor.missed(), forbidden=error))
        elif error:
            self.fault(site, kind, url, error)
        elif site.named:
            self._misses.append(Miss(site, kind, url, monitor.missed() if monitor else None))

    async def _confirm_misses(self) -> None:
        trace, faults = self._trace, await disbelieve(self._misses, self._job, self._trace, self._monitors)
        for miss, error in faults.items():
            if error and (error.outage or not self.result.second_chance):
                self.result.second_chance = False
                self.fault(miss.site, miss.kind, miss.url, error)
            elif not error and miss.kind == Kind.BUNDLE:
                trace.denied_by = trace.denied_by or miss.site.base
        for kind, url in {miss.kind: miss.url for miss in faults}.items():
            if kind != Kind.BUNDLE and self.has_bundle and not (trace.actions[kind] or trace.faults[kind]):
                detail = f"no source has the {kind.replace('_', ' ')} of {self.result.number}"
                self._findings.problem(url, FetchReason.NOT_FOUND, detail)

    def options(self, site: Site, optional: bool = False) -> FetchOptions:
        fetch = FetchOptions(
            self._spider.spec.http.timeout, order=self._order, blames_host=not self._job.attempts
        )
        if optional or not site.named:
            fetch.patience = LIMITS.optional_wait if optional else LIMITS.longest_wait
        return fetch

    def fault(self, site: Site, kind: Kind, url: str, error: FetchError | Rejected) -> None:
        problem = self._sites.report_fault(site, kind, url, error, is_first_attempt=not self._job.attempts)
        if site.named and (error.reason != FetchReason.ROBOTS or kind == Kind.BUNDLE):
            self._trace.faults[kind].append(
                Fault(problem, error.host_wide, error.outage)
                if isinstance(error, FetchError)
                else Fault(problem)
            )

    def version_fault(self, site: Site, url: str, error: FetchError) -> None:
        problem = self._sites.report_fault(site, Kind.BUNDLE, url, error, is_first_attempt=False)
        self._trace.version_faults.append(Fault(problem, error.host_wide, error.outage))

    def _conclude(self) -> Conclusion:
        conclusion = conclude(self._trace)
        if conclusion.cause or self.has_bundle or Kind.BUNDLE not in self._trace.sought:
            return conclusion
        detail = f"no source has a bundle for {self._job.target}"
        if conclusion.is_gone:
            detail += " any more; the stored copy is kept"
        return replace(
            conclusion, cause=self._findings.problem(self._address(), FetchReason.NOT_FOUND, detail)
        )

    def _address(self) -> str:
        base, arxiv = self.sources[0].base, arxiv_in(self._job.target)
        if arxiv and not self.result.number:
            return resolver_url(base, arxiv)
        return f"{base}/{key_for(Kind.BUNDLE, self.result.number or self._job.target)}"
