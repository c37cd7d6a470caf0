"""A worker's part in a job: it makes the plan's attempts, stores the good copies, and reports every answer.

1. The attempts are made in order until one gives the bundle. Whatever proposes a number, the signed bundle has to
   confirm it.
2. The record's other documents can be forged, so only named sources are asked for them. An optional one is
   asked for only if it is held, or if the bundle or the record announces it.
3. A refresh looks for a later version.

Nothing here waits for a source or decides whether a miss counts. The coordinator does that.
"""

import asyncio
import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from mirror_spider.crawl.jobs import (
    LATER_VERSION,
    RESOLVER,
    Answer,
    Attempt,
    FetchFault,
    Goal,
    JobPlan,
    JobResult,
    Route,
    Way,
)
from mirror_spider.crawl.outcome import NOT_KEPT, why_skipped
from mirror_spider.crawl.sites import RejectedCopy, SiteCache
from mirror_spider.items import DocumentItem, Expectation, WrongPaper
from mirror_spider.ledger.rows import Fingerprint, JobReason
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.write import OLDER, WRITTEN, Written
from mirror_spider.net.fetch import ABSENT, FetchError, FetchOptions, FetchReason, HttpReply, Stopping
from mirror_spider.net.order import PERHAPS_WRONG_PATH, BundleSite, Search, hints_in, sites_of
from mirror_spider.net.resolver import RESOLVER_REDIRECT, read_reply, resolver_url
from mirror_spider.pith import ArxivId, Document, Kind, Reason, Rejected, parse_json
from mirror_spider.pith.documents import values_of
from mirror_spider.pith.links import SUFFIX, announced_kinds, neighbours
from mirror_spider.run.outcomes import Outcome
from mirror_spider.store.layout import DocRef, key_for
from mirror_spider.urls import is_http
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
#: A validator is kept only if it is short and in printable ASCII.
_SENDABLE_VALIDATOR = re.compile(r"[ -~]{0,199}")
#: In the order in which they are fetched.
_OTHER_KINDS = tuple(kind for kind in Kind if kind != Kind.BUNDLE)


@dataclass(frozen=True)
class FetchRecords(Task[list[JobResult]]):
    plans: list[JobPlan]
    ignored: Ignored = field(default_factory=Ignored)
    #: The sources whose resolver has given a number in this run.
    working_resolvers: frozenset[str] = frozenset()
    #: By source: how many probes it has answered.
    answered_probes: Mapping[str, int] = field(default_factory=dict)

    async def run(self, worker: Worker) -> list[JobResult]:
        await worker.open()
        sites = worker.shared(SiteCache)
        sites.resume(self.answered_probes)

        async def fetch(plan: JobPlan) -> JobResult:
            async with sites.places:
                return await _RecordFetch(worker, sites, self, plan).run()

        if len(self.plans) == 1:
            return [await fetch(self.plans[0])]  # this saves an asyncio task for each record
        return await asyncio.gather(*map(fetch, self.plans))


class _IsIgnored(Exception):
    """The record has turned out to be one of `--ignore`, under another of its names."""


class _Fetched(NamedTuple):
    action: Action
    #: None after a 304.
    document: Document | None = None


class _RecordFetch:
    def __init__(self, worker: Worker, sites: SiteCache, task: FetchRecords, plan: JobPlan) -> None:
        self._worker = worker
        self._sites = sites
        self._task = task
        self._plan = plan
        self._job = plan.job
        self._order = next(sites.order)
        self._sources = sites.sources_for(plan.job)
        self._result = JobResult(plan)
        #: The paper, as the record's own documents name it. One that the mirror does not keep does not count.
        self._arxiv = plan.job.held.arxiv if plan.job.held else None
        #: The numbers that a resolver has proposed, and that no bundle has contradicted.
        self._resolved: set[str] = set()
        self._announced: set[Kind] = set()

    async def run(self) -> JobResult:
        result = self._result
        result.skipped = why_skipped(self._job.target, self._worker.mirror.withdrawals, self._task.ignored)
        if result.skipped:
            return result
        try:
            await self._fetch_documents()
        except _IsIgnored:
            result.skipped = Outcome.IGNORED
        except Stopping:
            result.is_broken_off = True
        return result

    async def _fetch_documents(self) -> None:
        job = self._job
        result = self._result
        if job.held:
            if self._task.ignored.cover(job.held.number, job.held.arxiv):
                raise _IsIgnored
            if job.kinds:
                result.validators.update(job.held.validators)  # for the documents that are not due

        all_kinds = frozenset(self._worker.mirror.descriptor.scope.kinds)
        result.sought = job.kinds or all_kinds
        if Kind.BUNDLE in result.sought:
            await self._make_attempts()
            if not self._goes_on_after_bundle():
                result.sought = frozenset({Kind.BUNDLE})
                return
            if result.actions[Kind.BUNDLE] & WRITTEN:
                result.sought |= all_kinds
        elif self._plan.wanted is None:
            result.number = job.target

        for kind in _OTHER_KINDS:
            if self._is_known_to_exist(kind):
                result.sought |= {kind}
            if self._is_wanted(kind):
                await self._find_other_document(kind)
        if result.has_bundle and self._arxiv:
            await self._look_for_later_version(self._arxiv.paper)

    # The bundle

    async def _make_attempts(self) -> None:
        for attempt in self._plan.attempts:
            await self._make_attempt(attempt)
            if self._result.has_bundle:
                self._result.found_by = attempt.way
                return

    async def _make_attempt(self, attempt: Attempt) -> None:
        match attempt.way:
            case Way.KNOWN:
                if attempt.value not in self._resolved:
                    await self._find_bundle(attempt.value)
            case Way.COMPUTED | Way.GUESSED:
                # An earlier version must not pass for one that a resolver has named, or that could not be had.
                if self._resolved or self._result.has_failed_at(Kind.BUNDLE):
                    return
                await self._find_bundle(attempt.value, is_guess=attempt.way == Way.GUESSED)
                if self._has_only_missed():
                    self._result.number = None  # or the miss would be counted under a number that nothing has
            case Way.RESOLVER | Way.OPTIONAL_RESOLVER:
                for source in self._sources:
                    if not self._result.has_bundle:
                        await self._find_through_resolver(source, attempt.way)
            case Way.NO_METADATA:
                assert self._plan.wanted
                self._note_no_metadata(self._plan.wanted, Kind.BUNDLE, attempt.value)

    def _has_only_missed(self) -> bool:
        return not self._result.has_bundle and not self._result.has_failed_at(Kind.BUNDLE)

    def _goes_on_after_bundle(self) -> bool:
        if self._result.has_bundle:
            return not self._result.actions[Kind.BUNDLE] & NOT_KEPT
        # A seed may name another document of a record whose bundle the source lacks.
        if self._job.reason != JobReason.SEED or self._plan.has_second_chance:
            return False
        return not any(answer.has_failed for answer in self._result.answers)

    async def _find_bundle(self, number: str, *, is_guess: bool = False) -> None:
        self._result.number = number
        if self._task.ignored.cover_target(number):
            raise _IsIgnored
        sources = map(self._sites.at_working_path, self._sources) if is_guess else self._sources
        search = Search(sources, self._worker.hints)
        has_mirrors = False
        while True:
            if search.wants_mirrors and not has_mirrors:
                if is_guess and self._has_only_missed():
                    return
                await self._add_mirrors(search, number)
                has_mirrors = True
            site = search.next_site()
            if site is None:
                return
            copy = await self._ask_for_bundle(site, number, is_optional=search.satisfied)
            if copy is None:
                continue
            if copy.action in NOT_KEPT:
                return
            search.satisfied |= copy.action not in OLDER
            if copy.document and self._worker.hints != "none":
                search.add_hints(self._sites_hinted_by(copy.document, is_new=copy.action != Action.SAME))

    async def _add_mirrors(self, search: Search, number: str) -> None:
        held = self._job.held
        if held and held.number == number:
            search.add_hints(sites_of(held.hints))
        search.add_hints(await self._sites.listed_mirrors(self._sources))
        search.add_last_resorts(self._sites.last_resorts)

    def _sites_hinted_by(self, bundle: Document, *, is_new: bool) -> Iterable[BundleSite]:
        hints = hints_in(bundle)
        self._sites.learn(hints.sites)
        if is_new:
            for url, why in hints.unusable:
                self._worker.hosts.findings.problem(
                    url, FetchReason.BAD_URL, f"a hint of {bundle.name}: {why}"
                )
        return hints.sites

    async def _ask_for_bundle(self, site: BundleSite, number: str, *, is_optional: bool) -> _Fetched | None:
        """Ask at each of the site's paths. `is_optional` if a good copy is already in hand."""
        patterns = self._sites.patterns(site)
        errors: list[tuple[str, FetchError | Rejected]] = []
        for pattern in patterns:
            url = pattern.replace(SUFFIX, number)
            try:
                copy = await self._ask(url, site, Kind.BUNDLE, number, self._options(site, is_optional))
            except WrongPaper:
                raise
            except (FetchError, Rejected) as error:
                # A host that has since been paused does not undo this record's own fault at the first path.
                if not (isinstance(error, FetchError) and error.host_wide):
                    errors.clear()
                errors.append((url, error))
                if error.reason in PERHAPS_WRONG_PATH:
                    continue
                break
            if copy:
                self._sites.worked(site, pattern)
                if site.named:
                    self._result.answers.append(
                        Answer(site.base, Kind.BUNDLE, Kind.BUNDLE, url, is_given=True)
                    )
                    self._result.served_by = self._result.served_by or site.base
                return copy
        for url, failure in errors:
            self._note_fault(site, Kind.BUNDLE, Kind.BUNDLE, url, failure)
        if site.named and not errors:
            first_url = patterns[0].replace(SUFFIX, number)
            self._result.answers.append(Answer(site.base, Kind.BUNDLE, Kind.BUNDLE, first_url))
        return None

    # The resolver

    async def _find_through_resolver(self, source: BundleSite, way: Way) -> None:
        wanted = self._plan.wanted
        assert wanted
        url = resolver_url(source.base, wanted)
        try:
            number = await self._resolve(source, wanted, Kind.BUNDLE, way)
            if number is None and wanted.version:  # the resolver may know papers but not their versions
                number = await self._resolve(source, ArxivId(wanted.paper), Kind.BUNDLE, way)
            if number and number not in self._resolved:
                self._resolved.add(number)
                await self._find_bundle(number)
        except FetchError as error:
            if error.reason != FetchReason.ROBOTS or way == Way.RESOLVER:
                self._note_fault(source, Kind.BUNDLE, RESOLVER, url, error)
        except WrongPaper as wrong:
            self._result.number = None
            self._resolved.clear()
            if not ArxivId(wanted.paper).covers(wrong.found):
                detail = f"the resolver gave the number of {wrong.found}, not of {wanted}"
                self._note_fault(source, Kind.BUNDLE, RESOLVER, url, Rejected(Reason.WRONG_RECORD, detail))

    async def _look_for_later_version(self, paper: str) -> None:
        for attempt in self._plan.version_attempts:
            if attempt.way == Way.NO_METADATA:
                self._note_no_metadata(ArxivId(paper), LATER_VERSION, attempt.value)
                return
            number = attempt.value or await self._resolve_latest(ArxivId(paper), attempt.way)
            if number:
                if number != self._result.number:
                    self._result.later_version = paper
                return

    async def _resolve_latest(self, paper: ArxivId, way: Way) -> str | None:
        for source in self._sources:
            try:
                number = await self._resolve(source, paper, LATER_VERSION, way)
            except FetchError as error:
                url = resolver_url(source.base, paper)
                # The record fails, or a later version would wait for the next refresh.
                if error.may_be_outage:
                    self._note_fault(source, LATER_VERSION, RESOLVER, url, error)
                elif error.reason != FetchReason.ROBOTS:
                    self._result.other_faults.append(FetchFault.of(source.base, url, error))
                continue
            if number:
                return number
        return None

    async def _resolve(self, source: BundleSite, arxiv: ArxivId, goal: Goal, way: Way) -> str | None:
        """The number that a source proposes for a paper, or None if it knows none. Raises `FetchError`."""
        self._sites.check_not_dropped(source)
        if not is_http(source.base):
            return None
        has_worked = source.base in self._task.working_resolvers
        if not has_worked and source.base in self._sites.unreadable_resolvers:
            self._sites.do_without_resolver(source, is_needed=way == Way.RESOLVER, is_first=False)
            return None

        url = resolver_url(source.base, arxiv)
        may_have_none = way == Way.OPTIONAL_RESOLVER and not has_worked
        reply = await self._ask_resolver(url, source, goal, may_have_none=may_have_none)
        number = read_reply(reply.body, reply.header("Location")) if reply else None
        if reply and not number:
            is_first = self._sites.note_unreadable_resolver(source, url, reply.body)
            if not has_worked:
                self._sites.do_without_resolver(source, is_needed=way == Way.RESOLVER, is_first=is_first)
                return None
            # JSON may be how it says that it lacks a paper. A maintenance page says nothing of the kind.
            if not reply.body.lstrip().startswith((b"{", b"[", b"null")):
                raise FetchError(FetchReason.UNREADABLE_RESOLVER, "the resolver's reply is not JSON")
        self._result.answers.append(Answer(source.base, goal, RESOLVER, url, is_given=number is not None))
        return number

    async def _ask_resolver(
        self, url: str, source: BundleSite, goal: Goal, *, may_have_none: bool
    ) -> HttpReply | None:
        options = self._options(source)
        options.limit = LIMITS.reply_bytes
        options.stop_at = RESOLVER_REDIRECT
        if may_have_none or goal == LATER_VERSION:
            options.blames_host = False
        try:
            return await self._fetch(url, source, options)
        except FetchError as error:
            if may_have_none and error.reason in ABSENT:
                return None
            raise

    def _note_no_metadata(self, arxiv: ArxivId, goal: Goal, cause: str) -> None:
        source = self._sources[0]
        error = FetchError(FetchReason.NO_METADATA, cause)
        self._note_fault(source, goal, RESOLVER, resolver_url(source.base, arxiv), error)

    # The other documents

    def _is_known_to_exist(self, kind: Kind) -> bool:
        """An optional document has no schedule of its own. It is checked whenever its record is visited."""
        if not kind.is_optional or not self._worker.mirror.descriptor.scope.keeps(kind):
            return False
        name = self._name_of(kind)
        if name is None:
            return False
        return kind in self._announced or self._held_copy(kind, name) is not None

    def _is_wanted(self, kind: Kind) -> bool:
        if self._is_followed(kind):
            return True
        return kind in self._result.sought

    def _is_followed(self, kind: Kind) -> bool:
        """Whether the job goes on to the papers that this document names."""
        return kind == Kind.CITATION_RECORD and self._job.depth > 0

    def _name_of(self, kind: Kind) -> str | None:
        if not kind.is_named_by_paper:
            return self._result.number
        if self._arxiv:
            return self._arxiv.paper
        # By itself such a document shows neither that a version exists nor that the paper is in scope.
        wanted = self._plan.wanted
        if wanted is None or wanted.version:
            return None
        is_wanted_by_itself = self._job.kinds is not None  # the coordinator has judged that
        if not (self._worker.mirror.descriptor.scope.admits_lone_documents or is_wanted_by_itself):
            return None
        return wanted.paper

    async def _find_other_document(self, kind: Kind) -> None:
        name = self._name_of(kind)
        if name is None:
            return
        for source in self._sources:
            url = f"{source.base}/{key_for(kind, name)}"
            try:
                copy = await self._ask(url, source, kind, name, self._options(source))
            except (FetchError, Rejected) as error:
                self._note_fault(source, kind, kind, url, error)
                continue
            self._result.answers.append(Answer(source.base, kind, kind, url, is_given=copy is not None))
            if copy is None:
                continue
            if copy.document and self._is_followed(kind):
                self._result.neighbours = neighbours(copy.document)[: LIMITS.citations_per_record]
            if copy.action not in OLDER:
                return

    # One copy

    async def _ask(
        self, url: str, site: BundleSite, kind: Kind, name: str, options: FetchOptions
    ) -> _Fetched | None:
        """Fetch, verify and store one copy. None if the address has none. Raises `FetchError` or `Rejected`."""
        self._sites.check_not_dropped(site)
        result = self._result
        known = self._held_copy(kind, name)
        slot = hashlib.sha256(url.encode()).hexdigest()[:10]
        saved = []
        if known and not self._is_followed(kind):
            assert self._job.held
            saved = self._job.held.validators.get(slot, [])
        conditions = {
            header: value for header, value in zip(_VALIDATORS.values(), saved, strict=False) if value
        }
        result.validators.pop(slot, None)

        reply = await self._fetch(url, site, options, conditions)
        if reply and reply.status == 304:
            assert known
            # "Not modified" is only worth something if the store really has that copy.
            stored = await asyncio.to_thread(self._worker.mirror.store.read, key_for(kind, name))
            if stored and hashlib.sha256(stored).digest() == known.digest:
                result.validators[slot] = saved
                result.actions[kind].add(Action.SAME)
                if not kind.is_named_by_paper:
                    self._announced |= announced_kinds(parse_json(stored))
                return _Fetched(Action.SAME)
            options.start_over()
            reply = await self._fetch(url, site, options)
        if reply is None:
            return None
        if kind == Kind.BUNDLE and self._task.ignored.cover_copy(reply.body):
            if site.named:
                raise _IsIgnored
            return None  # what a mirror says is not enough to leave a record out

        is_second = bool(result.actions[kind])
        paper = self._plan.wanted if kind == Kind.BUNDLE else None
        item = DocumentItem(url=url, body=reply.body, kind=kind, name=name)
        listed = self._job.listed.get(hashlib.sha256(reply.body).digest()) if self._job.listed else None
        item.expectation = Expectation(paper, known, not known and not is_second, is_second, listed)
        try:
            written = await self._worker.submit(item)
        except WrongPaper:
            raise
        except Rejected as rejection:
            raise RejectedCopy(rejection, reply.body) from None
        written.report(self._worker.hosts.findings, site.base, url, reply.body)
        assert item.document
        if listed:
            written.report_editing(self._worker.hosts.findings, url, item.document)
        result.writes.append((DocRef.of(item.document), written))
        self._note_copy(item.document, written, reply, slot)
        return _Fetched(written.action, item.document)

    async def _fetch(
        self, url: str, site: BundleSite, options: FetchOptions, headers: dict[str, str] | None = None
    ) -> HttpReply | None:
        reply = await self._worker.fetch(url, options, headers)
        if not site.named:
            return reply
        if reply:
            self._sites.note_hit(site, options.sent_at)
            return reply
        run = self._sites.note_miss(site, options.sent_at)
        if run:
            self._result.miss_runs.append(run)
        return None

    def _held_copy(self, kind: Kind, name: str) -> Fingerprint | None:
        """What the ledger says of the stored document. A later version of the paper has another number."""
        held = self._job.held
        if held is None:
            return None
        if name == held.number or kind.is_named_by_paper:
            return held.known.get(kind)
        return None

    def _note_copy(self, document: Document, written: Written, reply: HttpReply, slot: str) -> None:
        if written.action in OLDER and written.holding is None:
            raise FetchError(
                FetchReason.STALE, "the stored copy is unusable, and this one is older than it was"
            )
        self._result.actions[document.kind].add(written.action)
        if not document.kind.is_named_by_paper and written.action not in NOT_KEPT:
            self._arxiv = document.arxiv
            self._announced |= announced_kinds(values_of(document))
        if written.holding is None or written.action in OLDER:
            return
        validators = [reply.header(name) for name in _VALIDATORS]
        if any(validators) and all(map(_SENDABLE_VALIDATOR.fullmatch, validators)):
            self._result.validators[slot] = validators

    def _options(self, site: BundleSite, is_optional: bool = False) -> FetchOptions:
        options = FetchOptions(self._worker.spec.http.timeout, order=self._order)
        # A row of records that keep failing must not pause a sound host for ever.
        options.blames_host = not self._job.attempts and not self._plan.repeats
        if is_optional:
            options.patience = LIMITS.optional_wait
        elif not site.named:
            options.patience = LIMITS.longest_wait
        return options

    def _note_fault(
        self, site: BundleSite, goal: Goal, route: Route, url: str, error: FetchError | Rejected
    ) -> None:
        evidence = error.evidence if isinstance(error, RejectedCopy) else None
        fault = FetchFault.of(site.base, url, error, evidence)
        is_for_bundle = goal == Kind.BUNDLE
        if isinstance(error, Rejected):
            self._sites.note_bad_copy(site, error, is_for_bundle=is_for_bundle, is_new=not self._job.attempts)
        fails_record = site.named
        if site.named and error.reason == FetchReason.ROBOTS:
            if is_for_bundle:
                self._sites.note_disallowed(site, url)
            else:
                # A source may keep its other documents from crawlers, and still be mirrored.
                fails_record = False
        if fails_record:
            self._result.answers.append(Answer(site.base, goal, route, url, fault=fault))
        else:
            self._result.other_faults.append(fault)
