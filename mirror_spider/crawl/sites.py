"""What a spider learns about sites during a run, and shares between records."""

import asyncio
from collections import Counter
from dataclasses import replace

from mirror_spider.crawl.monitors import Monitors
from mirror_spider.ledger.rows import Job
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason
from mirror_spider.net.findings import Alarm, Problem, untrusted_key_alarm
from mirror_spider.net.order import Site, patterns_of, sites_of, sort_urls
from mirror_spider.pith import Kind, Reason, Rejected, parse_json
from mirror_spider.pith.links import manifest_urls
from mirror_spider.store.layout import MANIFEST
from mirror_spider.workers.worker import Worker

#: Reasons that, when they keep coming, say something about the site rather than about one record.
_SITE_WIDE = (Reason.UNTRUSTED_KEY, Reason.NOT_JSON, Reason.UNKNOWN_DOCUMENT, Reason.UNSUPPORTED_VERSION)


class RejectedCopy(Rejected):
    def __init__(self, rejection: Rejected, evidence: bytes) -> None:
        super().__init__(rejection.reason, rejection.detail)
        self.evidence = evidence


class SiteCache:
    def __init__(self, spider: Worker) -> None:
        self._spider = spider
        self._spec = spider.spec
        self._sources = [Site.source(base) for base in spider.spec.sources]
        self.last_resorts = sites_of(spider.spec.last_resorts)
        self.ignored = Ignored()
        self.monitors = Monitors(spider)
        self._manifests: dict[str, asyncio.Task[list[Site]]] = {}
        self._working_pattern: dict[str, str] = {}
        self._unreadable: Counter[str] = Counter()
        self._bad_in_a_row: Counter[str] = Counter()
        self._dropped: dict[str, Rejected] = {}
        self._host_problems: dict[tuple[str, str], Problem] = {}

    def sources_for(self, job: Job) -> list[Site]:
        if job.source is None:
            return self._sources
        self._spider.hosts.name([job.source])
        others = [site for site in self._sources if site.base != job.source and self._spec.sources_given]
        return [Site.source(job.source), *others]

    def patterns(self, site: Site) -> list[str]:
        """A mirror may have only one of its paths. The one that last worked is tried first."""
        return sorted(site.patterns, key=lambda pattern: pattern != self._working_pattern.get(site.base))

    def at_working_path(self, site: Site) -> Site:
        pattern = self._working_pattern.get(site.base)
        return replace(site, patterns=(pattern,)) if pattern else site

    def worked(self, site: Site, pattern: str) -> None:
        self._working_pattern[site.base] = pattern
        self._unreadable.pop(site.base, None)
        self._bad_in_a_row.pop(site.base, None)
        self._spider.hosts.mark_usable(site.base)

    def learn(self, sites: list[Site]) -> None:
        for site in sites:
            if len(self.last_resorts) < LIMITS.known_mirrors and site not in self.last_resorts:
                self.last_resorts.append(site)

    def report_fault(
        self, site: Site, kind: Kind, url: str, error: FetchError | Rejected, *, is_first_attempt: bool
    ) -> Problem:
        findings = self._spider.hosts.findings
        if (isinstance(error, FetchError) and error.host_wide) or error.reason == FetchReason.PRIVATE_ADDRESS:
            problem = self._host_problem(site, error.reason, error.detail)
        elif error.reason in (FetchReason.STALE, FetchReason.UNREADABLE_RESOLVER):
            problem = Problem(url, error.reason, error.detail)  # these were reported where they arose
        else:
            evidence = error.evidence if isinstance(error, RejectedCopy) else None
            problem = findings.problem(url, error.reason, error.detail, evidence)
        if isinstance(error, Rejected):
            findings.count(site.base, "bad_copies")
            self._bad_in_a_row[site.base] += kind == Kind.BUNDLE
            if self._bad_in_a_row[site.base] >= LIMITS.unreadable_before_stop:
                self._spider.hosts.mark_unusable(site.base, error.reason)
            self._rejected(site, error, blames_site=kind == Kind.BUNDLE and is_first_attempt)
        if site.named and error.reason == FetchReason.ROBOTS and kind == Kind.BUNDLE:
            message = f"The robots.txt of {site.base} does not allow {url}. Ask its operator, or name another --source."
            findings.alarms.append(Alarm(site.base, "robots", message))
        return problem

    def _host_problem(self, site: Site, reason: str, detail: str) -> Problem:
        """A fault of a whole site is reported once, however many records it holds up."""
        if (site.base, reason) not in self._host_problems:
            self._host_problems[site.base, reason] = self._spider.hosts.findings.problem(
                site.base, reason, detail
            )
        return self._host_problems[site.base, reason]

    def check_not_dropped(self, site: Site) -> None:
        if rejection := self._dropped.get(site.base):
            detail = f"{site.base} is not asked again in this run: {rejection.detail}"
            raise FetchError(rejection.reason, detail, host_wide=True)

    def _rejected(self, site: Site, rejection: Rejected, *, blames_site: bool) -> None:
        """Stop asking a site whose every copy would be rejected, instead of rejecting a million."""
        alarms = self._spider.hosts.findings.alarms
        if site.named and rejection.reason == Reason.UNTRUSTED_KEY:
            alarms.append(untrusted_key_alarm(site.base, rejection.detail))
        if rejection.reason not in _SITE_WIDE or not blames_site:
            return
        self._unreadable[site.base] += 1
        if self._unreadable[site.base] >= LIMITS.unreadable_before_stop:
            self._dropped[site.base] = rejection
            if site.named and rejection.reason != Reason.UNTRUSTED_KEY:
                advice = "Look at its replies in the quarantine: it may be a login page, or a newer format."
                message = (
                    f"{site.base} keeps answering in a form we cannot read ({rejection.detail}). {advice}"
                )
                alarms.append(Alarm(site.base, "unreadable_source", message))

    async def listed_mirrors(self, sources: list[Site]) -> list[Site]:
        """The mirrors in the sources' manifests, which are read once in a run."""
        for source in sources:
            if source.base not in self._manifests:
                self._manifests[source.base] = asyncio.create_task(self._read_manifest(source))
        return [site for source in sources for site in await self._manifests[source.base]]

    async def _read_manifest(self, source: Site) -> list[Site]:
        url = f"{source.base}/{MANIFEST}"
        try:
            fetch = FetchOptions(self._spec.http.timeout, LIMITS.reply_bytes, blames_host=False)
            response = await self._spider.fetch(url, fetch)
            sites, unusable = sort_urls(
                manifest_urls(response and parse_json(response.body)), LIMITS.known_mirrors
            )
        except (FetchError, Rejected) as error:
            if not (isinstance(error, FetchError) and error.host_wide):
                self._spider.hosts.findings.problem(url, error.reason, error.detail)
            return sites_of(self._spec.manifests.get(source.base, ()))
        for address, why in unusable:
            self._spider.hosts.findings.problem(address, FetchReason.BAD_URL, f"in {url}: {why}")
        self._spider.hosts.findings.manifests[source.base] = list(patterns_of(sites))
        return sites
