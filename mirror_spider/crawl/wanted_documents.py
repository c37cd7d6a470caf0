"""Fetching the documents that the mirror should hold and does not. `ledger.wanted` has the list.

| the document | stays wanted, and fails the run, | is given up |
| lost from the store | while a source fails or has only an older copy | once no source has it; that fails one run |
| listed by the upstream | until it comes | if it turns out to be out of scope |
| deferred | while a source fails | once a source has answered |
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from mirror_spider.crawl.loop import Crawl, supply_of
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import FromPack, Job, JobReason, arxiv_target
from mirror_spider.ledger.wanted import Want, WantedDocument
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import DocRef
from mirror_spider.text import counted_and_named

_AT_ONCE = 2000


def fetch_wanted(
    run: Run,
    crawl: Crawl,
    upstream: str | None = None,
    was_served: Callable[[WantedDocument], bool] = lambda _: False,
    prepare: Callable[[list[WantedDocument]], list[WantedDocument]] = list,
) -> None:
    """Ask for each wanted document that this run has not asked for yet.

    A follower gives its `upstream`, and a test of whether that serves the very copy which its feed lists.
    Its `prepare` gets each batch, and gives those that can be asked for now.
    """
    ignored = Ignored.of(run.config.ignore).in_mirror(run.ledger.holdings)
    failing: list[str] = []
    gone: list[str] = []
    while crawl.can_go_on:
        apply_withdrawals(run.mirror)  # a version that has come makes its paper's citation record wanted
        with run.ledger.transaction():
            taken = run.ledger.wanted.take(run.report.started, _AT_ONCE)
            documents = [document for document in taken if _may_ask(run, document, ignored, upstream)]
        if not taken:
            break
        if documents:
            documents = prepare(documents)
        targets = {document.ref: target_for(run.ledger, document.ref) for document in documents}
        listed = [document for document in documents if upstream and document.why != Want.LOST]
        fetch_documents(run, crawl, targets, listed)
        for ref, target in targets.items():
            document = run.ledger.wanted.get(ref)
            outcome = run.report.outcome_of(target)
            if document is None or outcome in (None, Outcome.IGNORED):
                continue
            if outcome != Outcome.FAILED and not crawl.can_go_on:
                continue  # the outcome may be an earlier one of this run
            if outcome == Outcome.WITHDRAWN:
                run.ledger.wanted.defer(ref)
            elif upstream and document.why == Want.LISTED:
                _conclude_listed(run, document, target, was_served)
            elif outcome == Outcome.FAILED:
                failing.append(ref.key)
            else:
                run.ledger.wanted.give_up(ref)
                if document.why == Want.LOST:
                    gone.append(ref.key)
    _report(run, failing, gone)


def is_held_back(document: WantedDocument, withdrawals: WithdrawalLog, ignored: Ignored) -> bool:
    name = document.ref.name
    return withdrawals.cover(name, document.paper) or ignored.cover(name, document.paper)


def _may_ask(run: Run, document: WantedDocument, ignored: Ignored, upstream: str | None) -> bool:
    if is_held_back(document, run.mirror.withdrawals, ignored):
        run.ledger.wanted.defer(document.ref)
        return False
    is_another_upstreams = upstream is not None and document.listed.upstream not in (None, upstream)
    return document.why == Want.LOST or not is_another_upstreams


def target_for(ledger: Ledger, ref: DocRef) -> str:
    """The record to ask for, to get a document."""
    if not ref.kind.is_named_by_paper:
        return ref.name
    paper = arxiv_target(ref.name)
    return next(iter(ledger.holdings.numbers(paper, lost_too=True)), paper)


def fetch_documents(
    run: Run, crawl: Crawl, targets: dict[DocRef, str], listed: Iterable[WantedDocument] = ()
) -> None:
    """For those that are `listed`, what an upstream's feed has said of them counts."""
    kinds = defaultdict(set)
    for ref, target in targets.items():
        kinds[target].add(ref.kind)
    copies: defaultdict[str, dict[bytes, FromPack]] = defaultdict(dict)
    must_exist = set()
    for document in listed:
        target = targets[document.ref]
        if document.why == Want.LISTED:
            must_exist.add(target)
        if document.listed.sha256:
            copies[target][document.listed.sha256] = FromPack(
                document.listed.replaces, run.ledger.only_follows()
            )
    jobs = []
    for target, wanted in kinds.items():
        has_bundle = Kind.BUNDLE in wanted or run.ledger.holdings.numbers(target, lost_too=True)
        # A document that was held without a bundle is asked for alone, since a search would end at the bundle.
        only = None if has_bundle else frozenset(wanted)
        if has_bundle and any(kind.is_optional for kind in wanted):  # it may no longer be announced
            only = frozenset({*wanted, *run.mirror.descriptor.scope.kinds})
        reason = JobReason.FEED if target in must_exist else JobReason.LINK
        scope = run.mirror.descriptor.scope
        if only and wanted == {Kind.RECORD} and reason == JobReason.FEED and not scope.admits_lone_documents:
            only |= {kind for kind in scope.kinds if kind.is_named_by_paper}  # their packs were passed over
        jobs.append(Job(target, reason, kinds=only, listed=copies.get(target, {})))
    queue = run.ledger.queue
    unqueued = [job.target for job in jobs if not queue.standing(job.target)]
    crawl.drain(supply_of(jobs), conditional=False)
    with run.ledger.transaction():
        # These are on the list of wanted documents, and a follower would never come to a job in the queue.
        for target in unqueued:
            queue.finish(target)


def _conclude_listed(
    run: Run, document: WantedDocument, target: str, was_served: Callable[[WantedDocument], bool]
) -> None:
    outcome = run.report.outcome_of(target)
    is_refused = outcome == Outcome.OUT_OF_SCOPE
    # The listed copy has come after all if it lost to the held one.
    if is_refused or (outcome != Outcome.FAILED and document.is_update and was_served(document)):
        run.ledger.wanted.give_up(document.ref)
        return
    if outcome != Outcome.FAILED:
        reason = "stale" if document.is_update else "not_found"
        run.report.problem(Problem(document.ref.key, reason, document.did_not_come))
        run.report.count(target, Outcome.FAILED)
    run.ledger.wanted.note_failure(document.ref)


def _report(run: Run, failing: Sequence[str], gone: Sequence[str]) -> None:
    if failing:
        run.report.failures.append(
            f"{counted_and_named(sorted(failing), 'document')} could not be fetched again, or only in an older copy."
            " The next run tries again."
        )
    if gone:
        run.report.failures.append(
            f"{counted_and_named(sorted(gone), 'document')} had gone from the store, and no source has them."
            " Give copies from a backup to `sync --offline`; `status` counts them as lost."
        )
