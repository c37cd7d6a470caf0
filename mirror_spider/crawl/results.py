"""Entering the outcome of each job in the ledger and the report, and deciding when it is tried again.

    the job ended with                          what happens to it
    no source that could be asked               it keeps its place in the queue
    a fault of this record                      it waits as `failed`
    no bundle, for a record that is not held    it waits as `missing`, also if its other documents were stored
    no bundle, for a held record                it waits as `gone`
    a bundle, but not its other documents       it waits as `gone`, unless the mirror has no document of that kind
    a record outside the scope                  it waits as `out_of_scope`
    anything else                               it is finished

A seed must be held afterwards. Otherwise the run fails, whatever `--tolerate` says.
"""

import time
from collections.abc import Mapping

from mirror_spider.crawl.jobs import Conclusion, JobResult, Retry
from mirror_spider.crawl.paper_news import is_new_paper
from mirror_spider.ledger import retries
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_in, arxiv_target
from mirror_spider.mirror.pace import longest_wait_after_miss
from mirror_spider.net.fetch import FetchReason
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run

NO_RESOLVER_ADVICE = "For arXiv ids, a source with no resolver needs --arxiv-metadata."


def _cause_of(conclusion: Conclusion) -> tuple[str, str]:
    """The reason and the detail."""
    if conclusion.cause is None:
        return "", ""
    return conclusion.cause.reason, conclusion.cause.detail


class ResultWriter:
    def __init__(self, run: Run, seeds: Mapping[str, Kind]) -> None:
        """`seeds` has the kind of document that each seed names."""
        self._report = run.report
        self._mirror = run.mirror
        self._ledger = run.ledger
        self._queue = run.ledger.queue
        self._seeds = seeds
        self._has_metadata = (run.config.arxiv_metadata or "none").lower() != "none"
        self._longest_wait = longest_wait_after_miss(run.config)
        self._visited = scratch_database(
            "CREATE TABLE visited (target TEXT PRIMARY KEY, depth) WITHOUT ROWID"
        )

    def enter(self, result: JobResult, conclusion: Conclusion) -> None:
        job = result.job
        if conclusion.retry != Retry.NEXT_RUN:
            self._note_check(result, conclusion)
        if job.reason == JobReason.FEED:
            self._enter_for_feed(result, conclusion.outcome)
            return
        self._update_other_misses(result, conclusion)
        self._reschedule(result, conclusion)
        if conclusion.outcome == Outcome.FAILED and self._report.outcome_of(result.name) != Outcome.FAILED:
            self._queue.count_failed_run(job.target, _cause_of(conclusion)[1])  # once in each run
        self._report.count(result.name, conclusion.outcome)
        self._follow_leads(result)
        if job.target in self._seeds:
            self._answer_for_seed(result, conclusion)

    def _enter_for_feed(self, result: JobResult, outcome: Outcome) -> None:
        """Such a job has no row in the queue. The list of wanted documents has it asked for again."""
        if outcome == Outcome.NOT_FOUND:
            outcome = Outcome.FAILED  # the upstream's feed says that it exists
        self._report.count(result.name, outcome, clears_failure=True)

    def _note_check(self, result: JobResult, conclusion: Conclusion) -> None:
        refresh = self._ledger.refresh
        now = time.time()
        held_number = result.job.held.number if result.job.held else None
        number = result.number or held_number
        if number is None:
            return
        if number == held_number:
            refresh.back_off(number, now, conclusion.changed)
            if conclusion.is_gone:
                refresh.mark_gone(number, now)
            elif result.served_by:
                refresh.mark_returned(number, now)
        if conclusion.checked_with:
            refresh.mark_checked(number, now, conclusion.checked_with, result.validators)
        elif result.job.kinds:
            refresh.save_validators(number, result.validators)

    def _reschedule(self, result: JobResult, conclusion: Conclusion) -> None:
        job = result.job
        queue = self._queue
        if conclusion.retry == Retry.NEXT_RUN:
            return  # it stays active until the run ends, and so keeps its place
        if conclusion.retry == Retry.LATER:
            queue.back_off(job, JobState.FAILED, retries.AFTER_FAILURE, *_cause_of(conclusion))
            if conclusion.outcome != Outcome.FAILED:  # a hinted mirror's copy was stored
                queue.forget_failed_runs(job.target)
        elif conclusion.outcome == Outcome.OUT_OF_SCOPE:
            queue.park_out_of_scope(job)
        elif conclusion.is_gone:
            assert job.held
            if job.target != job.held.number:
                queue.finish(job.target)
            self._keep_miss(Job(job.held.number, JobReason.REFRESH), JobState.GONE, *_cause_of(conclusion))
        elif not job.held and conclusion.has_no_bundle:
            self._keep_miss(job, JobState.MISSING, *_cause_of(conclusion))
        elif conclusion.absent and self._lacks_usual_document(result):
            assert result.number
            if job.target != result.number:
                queue.complete(job)
            miss = conclusion.absent[0]
            self._keep_miss(Job(result.number, JobReason.REFRESH), JobState.GONE, miss.reason, miss.detail)
        elif job.held or not job.kinds:  # a job for a lost document alone leaves the bundle wanted
            queue.complete(job)

    def _lacks_usual_document(self, result: JobResult) -> bool:
        """Only a kind that the mirror holds counts, or sources with bundles alone would be asked again for all."""
        if result.number is None:
            return False
        held_kinds = self._ledger.tally("documents")
        return any(kind in held_kinds and not result.actions[kind] for kind in result.sought - {Kind.BUNDLE})

    def _keep_miss(self, job: Job, state: JobState, reason: str, detail: str) -> None:
        arxiv = arxiv_in(job.target)
        is_new = arxiv is not None and is_new_paper(self._ledger, arxiv.paper)
        rule = retries.after_miss(self._longest_wait, is_new_paper=is_new)
        self._queue.back_off(job, state, rule, reason, detail)

    def _update_other_misses(self, result: JobResult, conclusion: Conclusion) -> None:
        """A bundle ends the misses under its other identifiers, and may show that a later version is missing."""
        job = result.job
        if job.held and result.served_by and result.number == job.held.number:
            self._queue.forget_misses([job.held.number])
        if conclusion.outcome == Outcome.UNCHANGED:
            return
        for holding in result.holdings:
            if holding.kind != Kind.BUNDLE or holding.arxiv is None:
                continue
            paper = arxiv_target(holding.arxiv.paper)
            if not job.held:
                self._queue.forget_misses([holding.name, paper, arxiv_target(holding.arxiv)])
            if job.target == paper:
                self._want_latest_version(holding.arxiv)

    def _want_latest_version(self, stored: ArxivId) -> None:
        paper = self._ledger.papers.get(stored.paper)
        if paper is None or stored.version is None:
            return
        if paper.version <= stored.version:
            return
        latest = arxiv_target(ArxivId(paper.id, paper.version))
        if not self._ledger.holdings.numbers(latest) and not self._queue.standing(latest):
            detail = f"no source has a bundle for {latest}, only for version {stored.version}"
            self._keep_miss(Job(latest, JobReason.LIST), JobState.MISSING, FetchReason.NOT_FOUND, detail)

    def _follow_leads(self, result: JobResult) -> None:
        job = result.job
        if result.later_version:
            later = Job(arxiv_target(result.later_version), JobReason.LINK)
            self._queue.add([later], revive=[JobState.MISSING])
        if not job.depth and job.reason != JobReason.LINK:
            return
        papers = [arxiv_target(holding.arxiv.paper) for holding in result.holdings if holding.arxiv]
        if job.held and job.held.arxiv:
            papers.append(arxiv_target(job.held.arxiv.paper))
        self._visited.executemany(
            "INSERT INTO visited VALUES (?, ?) ON CONFLICT (target) DO UPDATE SET depth = max(depth, excluded.depth)",
            ((target, job.depth) for target in {job.target, *papers}),
        )
        leads = (
            Job(arxiv_target(paper), JobReason.LINK, job.depth - 1, job.source) for paper in result.neighbours
        )
        worthwhile = [lead for lead in leads if self._is_worth_following(lead)]
        self._queue.add(worthwhile)
        self._queue.deepen(worthwhile)

    def _is_worth_following(self, lead: Job) -> bool:
        query = "SELECT 1 FROM visited WHERE target = ? AND depth >= ?"
        if self._visited.execute(query, (lead.target, lead.depth)).fetchone():
            return False
        # A held paper is fetched only to look beyond it. Its own refresh comes when it is due.
        return lead.depth > 0 or not self._ledger.holdings.numbers(lead.target)

    def _answer_for_seed(self, result: JobResult, conclusion: Conclusion) -> None:
        report = self._report
        target = result.job.target
        outcome = conclusion.outcome
        if outcome == Outcome.NOT_FOUND:
            report.failures.append(f"No source has {target}. Check the identifier and --source.")
        elif outcome == Outcome.FAILED:
            report.failures.append(f"{target} failed: {_cause_of(conclusion)[1] or 'no cause given'}.")
        elif outcome == Outcome.OUT_OF_SCOPE:
            report.failures.append(
                f"{target} was not stored, because it is outside this mirror's --category or --since."
                " To keep it, run again with a wider --category or --since."
            )
        elif outcome == Outcome.WITHDRAWN:
            withdrawn = self._withdrawn_as(result)
            report.note(
                f"{target} is withdrawn from this mirror. To fetch it again, use `restore {withdrawn}`."
            )
        elif outcome == Outcome.IGNORED:
            report.note(f"{target} was not fetched, because of --ignore.")
        elif conclusion.has_no_bundle and not self._has_named_document(result):
            message = (
                f"No source gave a bundle for {target}. Its other documents are kept, and later runs ask for the"
                " bundle again."
            )
            if result.plan.wanted and not self._has_metadata:
                message += f" {NO_RESOLVER_ADVICE}"
            report.failures.append(message)

    def _withdrawn_as(self, result: JobResult) -> str:
        """The target of the withdrawal that covers a record. It may be the paper, which only a document has shown."""
        target = result.job.target
        entry = self._mirror.withdrawals.covering(target, arxiv_in(target))
        for number, paper in filter(None, (copy.withdrawn_paper for copy in result.withdrawn)):
            entry = entry or self._mirror.withdrawals.covering(number, ArxivId(paper))
        return entry.target if entry else target

    def _has_named_document(self, result: JobResult) -> bool:
        """Whether a seed names a record or a citation record, and that is held."""
        job = result.job
        kind = self._seeds[job.target]
        if kind == Kind.BUNDLE:
            return False
        if any(holding.kind == kind for holding in result.holdings):
            return True
        arxiv = result.plan.wanted
        return self._ledger.holdings.known(kind, arxiv.paper if arxiv else job.target) is not None
