"""Ordering a job's attempts with the help of arXiv's metadata. This runs in the coordinator.

- A first try at an arXiv id makes one attempt: the latest version's computed number, or else the resolver.
- A miss gets a second chance behind all first tries. By then the run can tell which sources have a resolver.
- The second chance asks the resolver. Unless that is known to work, the numbers of all versions follow.
- A refresh that is due always looks for a later version, since a listing may be old or no longer cover the paper.
  It asks the resolver or, if no source has one, the metadata service.
"""

from collections.abc import Collection

from mirror_spider.arxiv.oai import NO_SUCH_ID, BadReply, OaiError, record_url
from mirror_spider.arxiv.sets import ALL, ArxivSet
from mirror_spider.crawl.jobs import Attempt, JobPlan, JobResult, Way, then_held
from mirror_spider.crawl.oai_pages import fetch_page
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.crawl.probes import Prober
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.ledger.rows import HeldRecord, Job, JobReason
from mirror_spider.pith import ArxivId
from mirror_spider.run.details import NumberCounts
from mirror_spider.run.writing import Run
from mirror_spider.workers.dispatch import Workers

_ASK_RESOLVER = Attempt(Way.OPTIONAL_RESOLVER)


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
        self.counts = NumberCounts()

    def improve(self, plan: JobPlan, prober: Prober) -> None:
        """Replace the attempts of a plan that was made without metadata. Raises `Stopped`."""
        job = plan.job
        if plan.wanted is None:
            if plan.version_attempts:
                assert job.held
                self._plan_refresh(plan, job.held, prober)
            return
        paper = self._papers.get(plan.wanted.paper)
        if job.second_chance:
            plan.attempts = then_held(job, self._second_attempts(job, plan.wanted, paper, prober))
        else:
            self._plan_first_try(plan, plan.wanted, paper, prober)

    def _plan_first_try(
        self, plan: JobPlan, wanted: ArxivId, paper: ArxivPaper | None, prober: Prober
    ) -> None:
        job = plan.job
        numbers = _candidates(job, wanted, paper)
        if numbers and self._is_worth_guessing(job, wanted, paper):
            plan.attempts = (Attempt(Way.GUESSED, numbers[0]),)
            plan.has_second_chance = True
        elif not numbers and not self._may_look_up(job):
            return  # the resolver is the only way
        elif job.source is None and prober.working_resolvers.issuperset(self._workers.spec.sources):
            plan.attempts = then_held(job, [_ASK_RESOLVER])
        else:
            plan.attempts = (_ASK_RESOLVER,)
            plan.has_second_chance = True

    def _is_worth_guessing(self, job: Job, wanted: ArxivId, paper: ArxivPaper | None) -> bool:
        """A held paper and a seed are asked for in their latest version, which the metadata may not know of."""
        if wanted.version:
            return True
        if job.held:
            return False
        return job.reason != JobReason.SEED or self._is_current(paper)

    def _second_attempts(
        self, job: Job, wanted: ArxivId, paper: ArxivPaper | None, prober: Prober
    ) -> list[Attempt]:
        resolvers = {prober.has_resolver(source) for source in self._workers.spec.sources}
        if job.source:
            resolvers.add(None)
        if resolvers == {True}:
            return [_ASK_RESOLVER]

        last_attempts = []
        needs_more = job.reason == JobReason.SEED or not _candidates(job, wanted, paper)
        may_learn_more = self._may_look_up(job) and not self._is_current(paper)
        if needs_more and may_learn_more:
            try:
                paper = self._look_up(wanted.paper)
            except (BadReply, OaiError) as error:
                last_attempts.append(self._no_metadata(error))

        attempts = [] if resolvers == {False} else [_ASK_RESOLVER]
        for index, number in enumerate(_candidates(job, wanted, paper)):
            attempts.append(Attempt(Way.GUESSED if index else Way.COMPUTED, number))
        return attempts + last_attempts

    def _plan_refresh(self, plan: JobPlan, held: HeldRecord, prober: Prober) -> None:
        if held.arxiv is None or held.arxiv.version is None:
            return
        paper = self._papers.get(held.arxiv.paper)
        # The shortest interval of any schedule is half of --refresh-after.
        may_be_due = self._run.report.started - held.checked_at >= self._run.config.refresh_after / 2
        is_news = self._is_current(paper) and not may_be_due and not plan.job.was_tried

        if not is_news and self._needs_service_for_versions(prober):
            try:
                paper = self._look_up(held.arxiv.paper)
            except (BadReply, OaiError) as error:
                plan.version_attempts = (_ASK_RESOLVER, self._no_metadata(error))
                return
        if paper is None or not paper.numbers:
            return
        if paper.version > held.arxiv.version:
            plan.version_attempts = (_ASK_RESOLVER, Attempt(Way.COMPUTED, paper.numbers[-1]))
        elif is_news:
            plan.version_attempts = ()  # this run's listing has just reported the paper, with no later version
        else:
            plan.version_attempts = (_ASK_RESOLVER,)

    def _needs_service_for_versions(self, prober: Prober) -> bool:
        if self._service is None or ArxivSet(ALL) in self._current:
            return False
        return not any(map(prober.may_have_resolver, self._workers.spec.sources))

    def _no_metadata(self, error: Exception) -> Attempt:
        return Attempt(
            Way.NO_METADATA, f"no resolver gave a number, and {self._service} gave no metadata: {error}"
        )

    def _is_current(self, paper: ArxivPaper | None) -> bool:
        return paper is not None and any(each.holds(paper.categories) for each in self._current)

    def _may_look_up(self, job: Job) -> bool:
        if self._service is None or job.reason == JobReason.WALK:
            return False
        # A seed with a site of its own replaces the default source, and with it the default of asking arXiv.
        return job.source is None or self._run.config.arxiv_metadata is not None

    def _look_up(self, paper: str) -> ArxivPaper | None:
        assert self._service
        try:
            page = fetch_page(self._workers, record_url(self._service, paper))
        except OaiError as error:
            if error.code != NO_SUCH_ID:
                raise
        else:
            note_papers(self._run.ledger, page.papers)
        return self._papers.get(paper)

    def count(self, result: JobResult) -> None:
        """Count how the computed numbers fare."""
        wanted = result.plan.wanted
        if wanted is None or result.found_by in (None, Way.KNOWN):
            return
        if result.found_by in (Way.COMPUTED, Way.GUESSED):
            self.counts.computed_hits += 1
            return
        paper = self._papers.get(wanted.paper)
        if paper is None:
            return
        numbers = _candidates(result.job, wanted, paper)
        if numbers and numbers[0] != result.number:
            self.counts.resolver_differed += 1
            latest = ArxivId(paper.id, paper.version)
            if any(holding.arxiv == latest for holding in result.holdings):
                self.counts.differed_for_same_version += 1


def _candidates(job: Job, wanted: ArxivId, paper: ArxivPaper | None) -> tuple[str, ...]:
    """Latest version first, and none earlier than the one that is held."""
    if paper is None:
        return ()
    if wanted.version:
        return paper.numbers[wanted.version - 1 : wanted.version]
    held = job.held.arxiv if job.held else None
    held_version = held.version if held else None
    first = held_version - 1 if held_version else 0
    return tuple(reversed(paper.numbers[first:]))
