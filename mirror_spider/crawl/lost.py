"""Fetching what the store has lost, and what is to come back after a withdrawal."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from mirror_spider.crawl.jobs import Outcome
from mirror_spider.crawl.loop import Crawl, Supply
from mirror_spider.ledger.rows import Job, JobReason, arxiv_target
from mirror_spider.pith import Kind
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import key_for
from mirror_spider.text import counted

_NAMED = 3
_PAGE = 2000


def fetch_lost(run: Run, crawl: Crawl) -> None:
    """The run fails while one cannot be had. One that no source has fails it once, and is then left to refreshes."""
    wanted, queue, gone, failing, after = run.ledger.wanted, run.ledger.queue, [], [], ""
    while crawl.can_go_on and (documents := wanted.after(after, _PAGE)):
        targets = {document: _target(run, *document) for document in documents}
        jobs = _jobs(run, targets)
        unqueued = [job.target for job in jobs if not queue.standing(job.target)]
        crawl.drain(in_order(jobs), conditional=False)
        with run.ledger.transaction():
            # This table is their queue, and a follower would never come to a parked job.
            for target in unqueued:
                queue.finish(target)
            for document in set(wanted.after(after, _PAGE)) & targets.keys():
                target, outcome = targets[document], run.report.outcome_of(targets[document])
                if outcome == Outcome.FAILED:
                    failing.append(key_for(*document))
                elif outcome not in (None, Outcome.IGNORED) and crawl.can_go_on and wanted.give_up(*document):
                    gone.append(key_for(*document))
        after = documents[-1][1]
    if failing:
        run.report.failures.append(
            f"{_named(failing)} could not be fetched again, or only in an older copy. The next run tries again."
        )
    if gone:
        run.report.failures.append(
            f"{_named(gone)} had gone from the store, and no source has them. Give copies from a backup to"
            " `sync --offline`; `status` counts them as lost."
        )


def in_order(jobs: Iterable[Job]) -> Supply:
    rest = iter(jobs)
    return lambda count: list(islice(rest, count))


def _jobs(run: Run, targets: dict[tuple[Kind, str], str]) -> list[Job]:
    """A document that was held without a bundle is asked for alone, since a search would end at the bundle."""
    lost = defaultdict(set)
    for (kind, _), target in targets.items():
        lost[target].add(kind)
    return [
        Job(target, JobReason.LINK)
        if Kind.BUNDLE in kinds or run.ledger.holdings.numbers(target, lost_too=True)
        else Job(target, JobReason.LINK, kinds=frozenset(kinds))
        for target, kinds in lost.items()
    ]


def _target(run: Run, kind: Kind, name: str) -> str:
    if kind != Kind.CITATION_RECORD:
        return name
    return next(iter(run.ledger.holdings.numbers(arxiv_target(name), lost_too=True)), arxiv_target(name))


def _named(keys: list[str]) -> str:
    return (
        f"{counted(len(keys), 'document')} ({', '.join(sorted(keys)[:_NAMED])}{', …' * (len(keys) > _NAMED)})"
    )
