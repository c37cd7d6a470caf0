"""Choosing, for each try at an arXiv id, between computed numbers and the resolver. docs/arxiv.md has the order."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from mirror_spider.arxiv.oai import NO_SUCH_ID, BadReply, OaiError, record_url
from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.crawl.jobs import JobResult
from mirror_spider.crawl.oai_pages import fetch_page
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.crawl.sampling import note_route, routes_of
from mirror_spider.ledger.papers import NumberPlan, Paper
from mirror_spider.ledger.rows import Job, JobReason, arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError
from mirror_spider.net.resolver import read_reply, resolver_url
from mirror_spider.net.samples import RESOLVER
from mirror_spider.pith import ArxivId
from mirror_spider.run.details import NumberCounts
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.urls import is_http
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import FetchFile


@dataclass
class _Resolver:
    """What a run has learnt of one source's resolver."""

    works: bool | None = None
    was_probed: bool = False
    #: A paper whose bundle the source has served in this run.
    served: str | None = None


class Numbering:
    def __init__(
        self, run: Run, workers: Workers, service: str | None, current: Collection[ArxivSet]
    ) -> None:
        """`service` is asked about single papers. For the sets in `current`, the ledger's metadata is up to date."""
        self._run = run
        self._workers = workers
        self._papers = run.ledger.papers
        self._service = service
        self._current = current
        self._resolvers = {source: _Resolver() for source in workers.spec.sources}
        self.counts = NumberCounts()

    def with_plan(self, job: Job) -> Job:
        plan = self._plan(job)
        return job if plan == job.plan else replace(job, plan=plan)

    def _plan(self, job: Job) -> NumberPlan:
        wanted = arxiv_in(job.target)
        if wanted is None:
            return self._plan_refresh(job.held.arxiv if job.held else None)
        paper = self._papers.get(wanted.paper)
        if job.second_chance:
            return self._plan_second_chance(job, wanted, paper)
        numbers = _candidates(job, wanted, paper)
        # These ask for the latest version, which old metadata may not know of.
        wants_latest = not wanted.version and (job.held or job.reason == JobReason.SEED)
        if numbers and (not wants_latest or self._is_current(paper)):
            return NumberPlan(computed=numbers[0], has_second_chance=True)
        if not (numbers or self._may_look_up(job)):
            return NumberPlan()
        works = self._all(job, works=True)
        return NumberPlan(has_second_chance=not works, needs_resolver=False, resolvers_work=works)

    def _plan_refresh(self, held: ArxivId | None) -> NumberPlan:
        paper = self._papers.get(held.paper) if held else None
        if not (held and held.version and paper and paper.numbers):
            return NumberPlan()
        later = paper.numbers[held.version :][::-1]
        return NumberPlan(
            asks_resolver=bool(later) or not self._is_current(paper), fallbacks=later, needs_resolver=False
        )

    def _plan_second_chance(self, job: Job, wanted: ArxivId, paper: Paper | None) -> NumberPlan:
        fault = ""
        try:
            self._probe_resolvers()
            if self._all(job, works=True):
                return NumberPlan(needs_resolver=False, resolvers_work=True)
            needs_more = job.reason == JobReason.SEED or not _candidates(job, wanted, paper)
            if needs_more and not self._is_current(paper) and self._may_look_up(job):
                paper = self._look_up(wanted.paper)
        except (BadReply, OaiError) as error:
            fault = f"no resolver gave a number, and {self._service} gave no metadata: {error}"
        except Stopped:
            return NumberPlan(asks_resolver=False, has_second_chance=True)  # which puts it back in the queue
        return NumberPlan(
            asks_resolver=not self._all(job, works=False),
            fallbacks=_candidates(job, wanted, paper),
            needs_resolver=False,
            fault=fault,
        )

    def _is_current(self, paper: Paper | None) -> bool:
        return paper is not None and any(each.holds(paper.categories) for each in self._current)

    def _may_look_up(self, job: Job) -> bool:
        # A seed with a site of its own replaces the default source, and with it the default of asking arXiv.
        is_chosen = job.source is None or self._run.config.arxiv_metadata is not None
        return self._service is not None and is_chosen and job.reason != JobReason.WALK

    def _all(self, job: Job, *, works: bool) -> bool:
        """Whether every source of a job is known to have a resolver, or known to have none."""
        return job.source is None and all(each.works is works for each in self._resolvers.values())

    def _look_up(self, paper: str) -> Paper | None:
        assert self._service
        try:
            page = fetch_page(self._workers, record_url(self._service, paper))
        except OaiError as error:
            if error.code != NO_SUCH_ID:
                raise
        else:
            note_papers(self._run.ledger, page.papers)
        return self._papers.get(paper)

    def _probe_resolvers(self) -> None:
        """A resolver's 404 is also what a source with none answers. A paper that the source has tells them apart."""
        for source, resolver in self._resolvers.items():
            if resolver.works is not None or resolver.was_probed or not is_http(source):
                continue
            if not (paper := resolver.served or self._papers.last_checked_with(source)):
                continue
            resolver.was_probed = True
            url = resolver_url(source, ArxivId(paper))
            task = FetchFile(url, LIMITS.reply_bytes, self._run.config.timeout, is_resolver=True)
            try:
                reply = self._workers.fetch(task)
            except FetchError:
                continue
            if reply and read_reply(reply.body, reply.header("Location")):
                resolver.works = True
                note_route(self._run.ledger, source, RESOLVER, works=True)
            # A paper from an earlier run may since have gone, and a resolver that has worked may be down.
            elif resolver.served and RESOLVER not in routes_of(self._run.ledger, source):
                resolver.works = False

    def observe(self, result: JobResult) -> None:
        """Learn from a job's result, and count it."""
        if resolver := self._resolvers.get(result.resolved_by or ""):
            resolver.works = True
        wanted = arxiv_in(result.job.target)
        if wanted is None:
            return
        if resolver := self._resolvers.get(result.served_by or ""):
            resolver.served = wanted.paper
        self.counts.computed_hits += result.was_computed
        paper = self._papers.get(wanted.paper) if result.resolved_by else None
        if paper and (numbers := _candidates(result.job, wanted, paper)) and numbers[0] != result.number:
            self.counts.resolver_differed += 1
            latest = ArxivId(paper.id, paper.version)
            self.counts.differed_for_same_version += any(each.arxiv == latest for each in result.holdings)


def _candidates(job: Job, wanted: ArxivId, paper: Paper | None) -> tuple[str, ...]:
    """Latest version first, and none earlier than the one that is held."""
    if paper is None:
        return ()
    if wanted.version:
        return paper.numbers[wanted.version - 1 : wanted.version]
    held = job.held.arxiv.version if job.held and job.held.arxiv else None
    return paper.numbers[(held or 1) - 1 :][::-1]
