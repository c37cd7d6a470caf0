"""What a worker learns about sites during a run, and shares between its records.

It remembers which path of a site works and which mirrors exist. It stops asking a site whose replies it cannot read.
"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from mirror_spider.crawl.miss_runs import MissRun, MissRuns
from mirror_spider.ledger.rows import Job
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason
from mirror_spider.net.findings import Alarm, untrusted_key_alarm
from mirror_spider.net.order import BundleSite, patterns_of, sites_of, sort_urls
from mirror_spider.pith import Reason, Rejected, parse_json
from mirror_spider.pith.links import manifest_urls
from mirror_spider.store.layout import MANIFEST
from mirror_spider.urls import origin_of
from mirror_spider.workers.worker import Worker

#: Reasons that, when they keep coming, say something about the site rather than about one record.
_SITE_WIDE = (Reason.UNTRUSTED_KEY, Reason.NOT_JSON, Reason.UNKNOWN_DOCUMENT, Reason.UNSUPPORTED_VERSION)


class RejectedCopy(Rejected):
    def __init__(self, rejection: Rejected, evidence: bytes) -> None:
        super().__init__(rejection.reason, rejection.detail)
        self.evidence = evidence


class SiteCache:
    def __init__(self, worker: Worker) -> None:
        #: One for each record that may be under way.
        self.places = asyncio.Semaphore(worker.records_at_once)
        #: A record that began earlier goes first at a busy host.
        self.order = itertools.count(1)
        self.last_resorts = sites_of(worker.spec.last_resorts)
        #: The sources whose resolver has answered in a form that names no number.
        self.unreadable_resolvers: set[str] = set()
        self._worker = worker
        self._hosts = worker.hosts
        self._sources = [BundleSite.source(base) for base in worker.spec.sources]
        self._answered_probes: dict[str, int] = {}
        self._manifests: dict[str, asyncio.Task[list[BundleSite]]] = {}
        self._working_pattern: dict[str, str] = {}
        self._miss_runs: dict[str, MissRuns] = {}
        self._unreadable_in_a_row: Counter[str] = Counter()
        self._bad_in_a_row: Counter[str] = Counter()
        self._dropped: dict[str, Rejected] = {}

    def resume(self, answered_probes: Mapping[str, int]) -> None:
        """End the pause of each source that has since answered a probe, which another process may have sent."""
        for source, count in answered_probes.items():
            if count > self._answered_probes.get(source, 0):
                self._answered_probes[source] = count
                self._hosts.host(origin_of(source)).resume()

    def sources_for(self, job: Job) -> list[BundleSite]:
        if job.source is None:
            return self._sources
        self._hosts.name([job.source])
        others = self._sources if self._worker.spec.sources_given else []
        return [BundleSite.source(job.source), *(site for site in others if site.base != job.source)]

    def patterns(self, site: BundleSite) -> list[str]:
        """A mirror may have only one of its paths. The one that last worked is tried first."""
        return sorted(site.patterns, key=lambda pattern: pattern != self._working_pattern.get(site.base))

    def at_working_path(self, site: BundleSite) -> BundleSite:
        pattern = self._working_pattern.get(site.base)
        return replace(site, patterns=(pattern,)) if pattern else site

    def worked(self, site: BundleSite, pattern: str) -> None:
        self._working_pattern[site.base] = pattern
        self._unreadable_in_a_row.pop(site.base, None)
        self._bad_in_a_row.pop(site.base, None)
        self._hosts.mark_usable(site.base)

    def note_miss(self, source: BundleSite, sent_at: float) -> MissRun | None:
        """Gives the run that the miss is part of. None if the source has not given anything yet."""
        runs = self._miss_runs.get(source.base)
        return runs.note_miss(sent_at) if runs else None

    def note_hit(self, source: BundleSite, sent_at: float) -> None:
        if source.base not in self._miss_runs:
            self._miss_runs[source.base] = MissRuns()
        self._miss_runs[source.base].note_hit(sent_at)

    # Sites that need a person

    def check_not_dropped(self, site: BundleSite) -> None:
        rejection = self._dropped.get(site.base)
        if rejection:
            detail = f"{site.base} is not asked again in this run: {rejection.detail}"
            raise FetchError(rejection.reason, detail, host_wide=True)

    def note_disallowed(self, source: BundleSite, url: str) -> None:
        advice = "Ask its operator, or name another --source."
        self._alarm(source, "robots", f"The robots.txt of {source.base} does not allow {url}. {advice}")

    def note_bad_copy(self, site: BundleSite, error: Rejected, *, is_for_bundle: bool, is_new: bool) -> None:
        """`is_new` is False for a record that has failed before, whose fault says little about the site."""
        self._hosts.findings.count(site.base, "bad_copies")
        if site.named and error.reason == Reason.UNTRUSTED_KEY:
            self._hosts.findings.alarms.append(untrusted_key_alarm(site.base, error.detail))
        if not is_for_bundle:
            return
        self._bad_in_a_row[site.base] += 1
        if self._bad_in_a_row[site.base] >= LIMITS.unreadable_before_stop:
            self._hosts.mark_unusable(site.base, error.reason)
        if is_new and error.reason in _SITE_WIDE:
            self._unreadable_in_a_row[site.base] += 1
            if self._unreadable_in_a_row[site.base] >= LIMITS.unreadable_before_stop:
                self._drop(site, error)

    def _drop(self, site: BundleSite, rejection: Rejected) -> None:
        """Stop asking a site whose every copy would be rejected, instead of rejecting a million."""
        self._dropped[site.base] = rejection
        if site.named and rejection.reason != Reason.UNTRUSTED_KEY:
            advice = "Look at its replies in the quarantine: it may be a login page, or a newer format."
            message = f"{site.base} keeps answering in a form we cannot read ({rejection.detail}). {advice}"
            self._alarm(site, "unreadable_source", message)

    def note_unreadable_resolver(self, source: BundleSite, url: str, reply: bytes) -> bool:
        """Whether this is the source's first such reply. Only that one is reported and saved."""
        if source.base in self.unreadable_resolvers:
            return False
        self.unreadable_resolvers.add(source.base)
        self._hosts.findings.problem(
            url, FetchReason.UNREADABLE_RESOLVER, "the reply names no Pith Number", reply
        )
        return True

    def do_without_resolver(self, source: BundleSite, *, is_needed: bool, is_first: bool) -> None:
        """The source's resolver cannot be read. For a job that needs it, raise the alarm and a `FetchError`."""
        if not is_needed:
            return
        advice = "One reply is saved in the quarantine. Pith Numbers and --arxiv-metadata need no resolver."
        message = f"The resolver of {source.base} answers in a form we cannot read. {advice}"
        self._alarm(source, "unreadable_resolver", message)
        if is_first:  # this record backs off, so that one odd reply cannot hold up the queue in every run
            raise FetchError(FetchReason.UNREADABLE_RESOLVER, "the resolver's reply names no Pith Number")
        detail = "the resolver is not asked again in this run"
        raise FetchError(FetchReason.UNREADABLE_RESOLVER, detail, host_wide=True)

    def _alarm(self, site: BundleSite, reason: str, message: str) -> None:
        self._hosts.findings.alarms.append(Alarm(site.base, reason, message))

    # Mirrors

    def learn(self, sites: Iterable[BundleSite]) -> None:
        for site in sites:
            if len(self.last_resorts) < LIMITS.known_mirrors and site not in self.last_resorts:
                self.last_resorts.append(site)

    async def listed_mirrors(self, sources: list[BundleSite]) -> list[BundleSite]:
        """The mirrors in the sources' manifests, which are read once in a run."""
        for source in sources:
            if source.base not in self._manifests:
                self._manifests[source.base] = asyncio.create_task(self._read_manifest(source))
        return [site for source in sources for site in await self._manifests[source.base]]

    async def _read_manifest(self, source: BundleSite) -> list[BundleSite]:
        url = f"{source.base}/{MANIFEST}"
        options = FetchOptions(self._worker.spec.http.timeout, LIMITS.reply_bytes, blames_host=False)
        try:
            reply = await self._worker.fetch(url, options)
            listed = manifest_urls(parse_json(reply.body) if reply else None)
            sites, unusable = sort_urls(listed, LIMITS.known_mirrors)
        except (FetchError, Rejected) as error:
            if not (isinstance(error, FetchError) and error.host_wide):
                self._hosts.findings.problem(url, error.reason, error.detail)
            return sites_of(self._worker.spec.manifests.get(source.base, ()))
        for address, why in unusable:
            self._hosts.findings.problem(address, FetchReason.BAD_URL, f"in {url}: {why}")
        self._hosts.findings.manifests[source.base] = list(patterns_of(sites))
        return sites
