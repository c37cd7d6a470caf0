"""The task that fetches a batch of records."""

import asyncio
import itertools
from dataclasses import dataclass, field

from mirror_spider.crawl.jobs import JobResult
from mirror_spider.crawl.numbers import Numbers
from mirror_spider.crawl.record_crawl import RecordCrawl
from mirror_spider.crawl.sites import SiteCache
from mirror_spider.ledger.rows import Job
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.samples import Samples
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker


@dataclass(frozen=True)
class FetchRecords(Task[list[JobResult]]):
    jobs: list[Job]
    ignored: Ignored = field(default_factory=Ignored)
    samples: Samples = field(default_factory=Samples)
    #: Whether a source that is out is to be probed at once.
    rechecks: bool = False

    async def run(self, worker: Worker) -> list[JobResult]:
        await worker.open()
        fetcher = worker.shared(_RecordFetcher)
        fetcher.sites.ignored = self.ignored
        fetcher.sites.monitors.samples = self.samples
        if self.rechecks:
            fetcher.sites.monitors.recheck_now()
        return await asyncio.gather(*map(fetcher.fetch, self.jobs))


class _RecordFetcher:
    """What the batches of one worker share."""

    def __init__(self, worker: Worker) -> None:
        self.sites = SiteCache(worker)
        self._worker = worker
        self._numbers = Numbers(worker, self.sites)
        self._places = asyncio.Semaphore(worker.records_at_once)
        self._order = itertools.count(1)

    async def fetch(self, job: Job) -> JobResult:
        async with self._places:
            return await RecordCrawl(self._worker, self.sites, self._numbers, job, next(self._order)).run()
