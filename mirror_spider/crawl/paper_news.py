"""Entering arXiv's metadata in the ledger, and queueing the work that follows from it."""

import time
from collections.abc import Iterable
from dataclasses import replace

from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.papers import Paper
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.pith import ArxivId


def note_papers(ledger: Ledger, papers: Iterable[Paper], *, are_news: bool = False) -> None:
    """`are_news` if the papers come as the changes since an earlier listing."""
    with ledger.transaction():
        for paper in papers:
            known = ledger.papers.get(paper.id)
            ledger.papers.add_dois(paper)
            if known and not _supersedes(paper, known):
                continue
            if known and paper.version == known.version:
                paper = replace(paper, new_at=known.new_at)
            elif are_news:  # arXiv may announce a version many days after its date
                paper = replace(paper, new_at=int(time.time()))
            ledger.papers.put(paper)
            _queue_work(ledger, paper, has_changed=known is not None)


def _supersedes(paper: Paper, known: Paper) -> bool:
    """A harvest repeats the day on which the last one began, and a snapshot may be older than what is known."""
    if (paper.version, paper.changed_on) == (known.version, known.changed_on):
        return paper.numbers != known.numbers
    return paper.version > known.version or paper.changed_on > known.changed_on


def _queue_work(ledger: Ledger, paper: Paper, *, has_changed: bool) -> None:
    held = ledger.holdings.record(arxiv_target(paper.id))
    if held is None:
        judged = [JobState.OUT_OF_SCOPE] if has_changed else []
        ledger.queue.start_over(arxiv_target(paper.id), [JobState.QUEUED, JobState.MISSING, *judged])
    elif held.arxiv and (held.arxiv.version or 0) < paper.version:
        latest = arxiv_target(ArxivId(paper.id, paper.version))
        ledger.queue.add([Job(latest, JobReason.LIST)], revive=[JobState.MISSING])
    elif has_changed:
        ledger.queue.add([Job(held.number, JobReason.REFRESH)])


def requeue_new_misses(ledger: Ledger, now: float) -> None:
    """Pith takes a while to number a new paper. Each wait is half the age that it had at the last try."""
    with ledger.transaction():
        for paper in ledger.papers.new_since(now - LIMITS.new_paper_age):
            for target in (paper.id, ArxivId(paper.id, paper.version)):
                asked_at = ledger.queue.missing_since(arxiv_target(target))
                if asked_at and now - asked_at >= max(LIMITS.new_paper_retry, (asked_at - paper.new_at) / 2):
                    ledger.queue.start_over(arxiv_target(target), [JobState.MISSING])
