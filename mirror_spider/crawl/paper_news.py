"""Entering arXiv's metadata in the ledger, and queueing the work that follows from it."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from mirror_spider.clock import is_in_future, latest_plausible
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.limits import DAY
from mirror_spider.pith import ArxivId

#: For so long after it came out, a paper that no source has is asked for again sooner than others.
NEW_PAPER_AGE = 30 * DAY


def note_papers(ledger: Ledger, papers: Iterable[ArxivPaper], *, are_news: bool = False) -> None:
    """`are_news` if the papers come as the changes since an earlier listing. An unchanged paper queues nothing."""
    today = datetime.fromtimestamp(latest_plausible(), UTC).date().isoformat()
    with ledger.transaction():
        for paper in papers:
            known = ledger.papers.get(paper.id)
            ledger.papers.add_dois(paper)
            if known and not _supersedes(paper, known, today):
                continue
            if known and paper.version == known.version:
                paper = replace(paper, new_at=known.new_at)
            elif are_news:  # arXiv may announce a version many days after its date
                paper = replace(paper, new_at=int(time.time()))
            ledger.papers.put(paper)
            _queue_work(ledger, paper, has_changed=known is not None)


def _supersedes(paper: ArxivPaper, known: ArxivPaper, today: str) -> bool:
    """A harvest repeats some days of the one before, and a snapshot may be older than what is known."""
    if (paper.version, paper.changed_on) == (known.version, known.changed_on):
        return paper.numbers != known.numbers
    if paper.version > known.version:
        return True
    if known.changed_on > today:  # so the day is unknown
        return paper.version == known.version
    return paper.changed_on > known.changed_on


def _queue_work(ledger: Ledger, paper: ArxivPaper, *, has_changed: bool) -> None:
    held = ledger.holdings.record(arxiv_target(paper.id))
    if held is None:
        states = [JobState.QUEUED, JobState.MISSING]
        if has_changed:  # its category may have changed
            states.append(JobState.OUT_OF_SCOPE)
        ledger.queue.start_over(arxiv_target(paper.id), states)
    elif held.arxiv and (held.arxiv.version or 0) < paper.version:
        latest = arxiv_target(ArxivId(paper.id, paper.version))
        ledger.queue.add([Job(latest, JobReason.LIST)], revive=[JobState.MISSING])
    elif has_changed:
        ledger.queue.add([Job(held.number, JobReason.REFRESH)])


def is_new_paper(ledger: Ledger, paper: str) -> bool:
    """Whether its latest version is recent. With no metadata, the month in its id tells."""
    now = time.time()
    known = ledger.papers.get(paper)
    if known and not is_in_future(known.new_at):
        return known.new_at > now - NEW_PAPER_AGE
    return month_at(now - NEW_PAPER_AGE) <= paper[:4] <= month_at(now)


def month_at(seconds: float) -> str:
    """As in an arXiv id: YYMM."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%y%m")
