"""What has failed in more than one run fails each later run, until it is fetched, ignored or withdrawn.

That holds also for a run that does not ask for it, since exit 0 would claim that all is well.
"""

from collections.abc import Iterator

from mirror_spider.crawl.wanted_documents import target_for
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.pith import ArxivId
from mirror_spider.run.writing import Run


def report_repeated_failures(run: Run, upstream: str | None = None) -> None:
    """A crawl answers for the queue, and a follower for what the feed of its `upstream` lists."""
    ignored = Ignored.of(run.config.ignore)
    for target, arxiv, detail in _of_feed(run, upstream) if upstream else _of_queue(run):
        if not (ignored.cover(target, arxiv) or run.mirror.withdrawals.cover(target, arxiv)):
            run.report.failed_again(target, detail)


def _of_queue(run: Run) -> Iterator[tuple[str, ArxivId | None, str]]:
    for target, detail in run.ledger.queue.repeated_failures():
        yield target, arxiv_in(target), detail


def _of_feed(run: Run, upstream: str) -> Iterator[tuple[str, ArxivId | None, str]]:
    for document in run.ledger.wanted.repeated_failures(upstream):
        yield target_for(run.ledger, document.ref), document.paper, document.did_not_come
