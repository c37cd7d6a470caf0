"""Verifying a long update of the catalog on all cores, for a reader who has no ledger of their own."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from mirror_spider.catalog.indexer import Copy
from mirror_spider.config import Config
from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.mirror.copies import fingerprint_of, verified_or_none
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.stop import Stop
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker


@dataclass(frozen=True)
class VerifyCopies(Task[list[Fingerprint | None]]):
    copies: list[Copy]

    async def run(self, worker: Worker) -> list[Fingerprint | None]:
        keys = worker.mirror.keys
        documents = (verified_or_none(copy.body, keys, copy.ref) for copy in self.copies)
        return [fingerprint_of(document) if document else None for document in documents]


def verify_on_cores(
    batches: Iterator[list[Copy]], total: int, config: Config, mirror: OpenMirror
) -> Generator[list[Copy], None, None]:
    """The same batches, with `verified` set where another process has found the copy valid."""
    with closing(Workers(config, worker_spec(config, mirror=mirror), Stop(), mirror=mirror)) as workers:
        workers.use_cores(total)
        if not workers.is_spread:
            yield from batches
            return
        sent: deque[list[Copy]] = deque()

        def tasks() -> Iterator[VerifyCopies]:
            for batch in batches:
                sent.append(batch)
                yield VerifyCopies(batch)

        for found in workers.in_order(tasks()):
            pairs = zip(sent.popleft(), found, strict=True)
            yield [replace(copy, verified=verified) for copy, verified in pairs]
