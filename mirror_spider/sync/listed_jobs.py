"""Queueing the papers that a list names, whether by themselves, in a category or in a month."""

from collections.abc import Iterable

from mirror_spider.batching import batches
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job

_AT_ONCE = 5000


def is_done(ledger: Ledger, target: str, depth: int) -> bool:
    """Whether a listed target is held, and its citations have been followed as far as its list asks."""
    return bool(ledger.holdings.numbers(target)) and ledger.lists.is_followed(target, depth)


def queue_listed(ledger: Ledger, jobs: Iterable[Job]) -> None:
    for chunk in batches(jobs, _AT_ONCE):
        deep = [job for job in chunk if job.depth]
        with ledger.transaction():
            ledger.queue.add(chunk)
            ledger.queue.deepen(deep)
            ledger.lists.note_followed(deep)
