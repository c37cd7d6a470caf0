"""From an arXiv id to its Pith Number. Whatever proposes a number, the signed bundle has to confirm it."""

from typing import Protocol

from mirror_spider.crawl.jobs import JobResult
from mirror_spider.crawl.outcome import UNCONFIRMED
from mirror_spider.crawl.sites import SiteCache
from mirror_spider.items import WrongPaper
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, HttpReply
from mirror_spider.net.findings import Alarm
from mirror_spider.net.order import Site
from mirror_spider.net.resolver import RESOLVER_REDIRECT, read_reply, resolver_url
from mirror_spider.pith import ArxivId, Kind, Reason, Rejected
from mirror_spider.urls import is_http
from mirror_spider.workers.worker import Worker

_Fault = tuple[Site, FetchError | Rejected]
_REPORTED_ELSEWHERE = (FetchReason.ROBOTS, FetchReason.UNREADABLE_RESOLVER)


class Record(Protocol):
    """What the search for a number needs of the record's crawl."""

    sources: list[Site]
    result: JobResult

    @property
    def has_bundle(self) -> bool: ...

    @property
    def bundle_failed(self) -> bool: ...

    async def find_bundle(self, number: str, paper: ArxivId | None, *, is_guess: bool = False) -> None: ...

    async def ask_resolver(self, source: Site, url: str, fetch: FetchOptions) -> HttpReply | None: ...

    def options(self, site: Site) -> FetchOptions: ...

    def fault(self, site: Site, kind: Kind, url: str, error: FetchError | Rejected) -> None: ...

    def version_fault(self, site: Site, url: str, error: FetchError) -> None: ...


class Numbers:
    """One for each spider."""

    def __init__(self, spider: Worker, sites: SiteCache) -> None:
        self._spider = spider
        self._sites = sites
        self._unreadable_resolvers: set[str] = set()

    async def find_paper(self, record: Record, wanted: ArxivId) -> None:
        """One try, as the job's plan has it."""
        result, plan = record.result, record.result.job.plan
        tried: set[str] = set()
        faults: list[_Fault] = []
        if plan.computed:
            await _try_computed(record, plan.computed, wanted, is_guess=True)
        elif plan.asks_resolver:
            await self._ask_resolvers(record, wanted, tried, faults)
        # Where a resolver has named a number, an earlier version must not pass for it.
        for index, number in enumerate(() if tried else plan.fallbacks):
            if not (record.has_bundle or record.bundle_failed):
                tried.add(number)
                await _try_computed(record, number, wanted, is_guess=index > 0)
        is_miss = not (record.has_bundle or record.bundle_failed)
        if is_miss and plan.has_second_chance and not any(map(_is_host_wide, faults)):
            result.second_chance, result.number = True, None
            return  # a resolver that failed is asked again then
        for source, error in faults:
            record.fault(source, Kind.BUNDLE, resolver_url(source.base, wanted), error)
        if plan.fault and not record.has_bundle:
            source, error = record.sources[0], FetchError(FetchReason.NO_METADATA, plan.fault)
            record.fault(source, Kind.BUNDLE, resolver_url(source.base, wanted), error)
        if not record.has_bundle and (held := result.job.held) and held.number not in tried:
            await record.find_bundle(held.number, wanted)

    async def _ask_resolvers(
        self, record: Record, wanted: ArxivId, tried: set[str], faults: list[_Fault]
    ) -> None:
        for source in record.sources:
            try:
                number = await self._resolve(record, source, wanted, record.options(source))
                if number is None and wanted.version:  # the resolver may know papers but not their versions
                    number = await self._resolve(
                        record, source, ArxivId(wanted.paper), record.options(source)
                    )
                if number and number not in tried:
                    tried.add(number)
                    await record.find_bundle(number, wanted)
            except FetchError as error:
                if error.reason != FetchReason.ROBOTS or record.result.job.plan.needs_resolver:
                    faults.append((source, error))
            except WrongPaper as wrong:
                record.result.number = None
                tried.clear()
                if not ArxivId(wanted.paper).covers(wrong.found):
                    detail = f"the resolver gave the number of {wrong.found}, not of {wanted}"
                    faults.append((source, Rejected(Reason.WRONG_RECORD, detail)))
            if record.has_bundle:
                record.result.resolved_by = source.base
                return

    async def look_for_later_version(self, record: Record, paper: ArxivId) -> None:
        result, plan = record.result, record.result.job.plan
        if not plan.asks_resolver:
            return
        unanswered: list[tuple[Site, FetchError]] = []
        for source in record.sources:
            fetch = record.options(source)
            fetch.blames_host = False
            try:
                number = await self._resolve(record, source, paper, fetch)
            except FetchError as error:
                if error.may_be_outage or error.reason in UNCONFIRMED:
                    unanswered.append((source, error))
                elif not error.host_wide and error.reason not in _REPORTED_ELSEWHERE:
                    findings = self._spider.hosts.findings
                    findings.problem(resolver_url(source.base, paper), error.reason, error.detail)
                continue
            if number:
                result.later_version = paper.paper if number != result.number else None
                return
        if plan.fallbacks:  # arXiv has a later version, and no resolver says whether the sources do
            result.later_version = paper.paper
            return
        for source, fault in unanswered:  # or a later version would have to wait for the next refresh
            record.version_fault(source, resolver_url(source.base, paper), fault)

    async def _resolve(self, record: Record, source: Site, arxiv: ArxivId, fetch: FetchOptions) -> str | None:
        """The number that a source proposes for a paper; None if it knows none."""
        self._sites.check_not_dropped(source)
        if not is_http(source.base):
            return None
        plan, is_first = record.result.job.plan, False
        if plan.resolvers_work or source.base not in self._unreadable_resolvers:
            url = resolver_url(source.base, arxiv)
            fetch.limit, fetch.stop_at = LIMITS.reply_bytes, RESOLVER_REDIRECT
            fetch.blames_host &= (
                plan.needs_resolver or plan.resolvers_work
            )  # a bucket may refuse this path alone
            response = await record.ask_resolver(source, url, fetch)
            if response is None:
                return None
            if number := read_reply(response.body, response.header("Location")):
                return number
            if is_first := source.base not in self._unreadable_resolvers:
                self._unreadable_resolvers.add(source.base)
                self._spider.hosts.findings.problem(
                    url, FetchReason.UNREADABLE_RESOLVER, "the reply names no Pith Number", response.body
                )
            # JSON may be how it says that it lacks a paper. A maintenance page says nothing of the kind.
            if plan.resolvers_work and not response.body.lstrip().startswith((b"{", b"[", b"null")):
                raise FetchError(FetchReason.UNREADABLE_RESOLVER, "the resolver's reply is not JSON")
        if not plan.needs_resolver:
            return None
        advice = "One reply is saved in the quarantine. Pith Numbers and --arxiv-metadata need no resolver."
        message = f"The resolver of {source.base} answers in a form we cannot read. {advice}"
        self._spider.hosts.findings.alarms.append(Alarm(source.base, "unreadable_resolver", message))
        if is_first:  # this record backs off, so that one odd reply cannot hold up the queue in every run
            raise FetchError(FetchReason.UNREADABLE_RESOLVER, "the resolver's reply names no Pith Number")
        raise FetchError(
            FetchReason.UNREADABLE_RESOLVER, "the resolver is not asked again in this run", host_wide=True
        )


async def _try_computed(record: Record, number: str, wanted: ArxivId, *, is_guess: bool) -> None:
    await record.find_bundle(number, wanted, is_guess=is_guess)
    record.result.was_computed = record.has_bundle
    if not (record.has_bundle or record.bundle_failed):
        record.result.number = None  # or the miss would be counted under a number that nothing has


def _is_host_wide(fault: _Fault) -> bool:
    return isinstance(fault[1], FetchError) and fault[1].host_wide
