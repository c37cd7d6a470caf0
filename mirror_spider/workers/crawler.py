"""Starting and closing the Scrapy crawler of one worker."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot
from scrapy.settings import Settings

from mirror_spider.addon import force
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.net.pool import HostPool
from mirror_spider.spiders import SPIDERS, MirrorSpider
from mirror_spider.workers.spec import WorkerSpec


class ExportCheck:
    """Finds out whether a project's feed exports were written whole.

    Scrapy's stats count a file that could not be stored at the end. When a file cannot be opened or an item cannot
    be written, Scrapy only logs it. So this class calls the exporter for each item, and notes the files that it closes.
    """

    def __init__(self, exporter: FeedExporter) -> None:
        self._exporter = exporter
        self._has_lost_an_item = False
        self._closed: set[FeedSlot] = set()
        manager = exporter.crawler.signals
        manager.disconnect(exporter.item_scraped, signals.item_scraped)
        manager.connect(self._export, signals.item_scraped)
        manager.connect(self._note_closed, signals.feed_slot_closed)

    def _export(self, item: Any, spider: Spider) -> None:
        try:
            self._exporter.item_scraped(item, spider)
        except Exception:
            self._has_lost_an_item = True
            raise

    def _note_closed(self, slot: FeedSlot) -> None:
        self._closed.add(slot)

    def has_failed(self) -> bool:
        """Call this after the crawl has ended."""
        exporter = self._exporter
        if self._has_lost_an_item or len(exporter.slots) < len(exporter.feeds):
            return True
        for slot in exporter.slots:
            is_kept_empty = slot.store_empty and slot.batch_id == 1
            has_a_file = slot.itemcount > 0 or is_kept_empty
            if has_a_file and slot not in self._closed:
                return True
        return any(name.startswith("feedexport/failed_count/") for name in exporter.crawler.stats.get_stats())


@dataclass
class OpenCrawler:
    spider: MirrorSpider
    #: This ends after the spider's submissions have been closed.
    crawling: asyncio.Task[None]
    exports: ExportCheck | None

    async def close(self, stats: Mapping[str, int]) -> bool:
        """False if a feed export has failed."""
        for name, value in stats.items():
            self.spider.crawler.stats.set_value(name, value)
        await self.spider.interrupt()
        self.spider.submissions.close()
        await self.crawling
        return self.exports is None or not self.exports.has_failed()


async def open_crawler(spec: WorkerSpec, mirror: OpenMirror | None, hosts: HostPool) -> OpenCrawler:
    crawler = Crawler(SPIDERS[spec.spider], _settings(spec))
    has_project = spec.project is not None
    started = asyncio.Event()

    def on_started() -> None:
        started.set()

    crawler.signals.connect(on_started, signals.engine_started)
    crawling = asyncio.create_task(
        crawler.crawl_async(
            hosts, mirror, spec.limits, is_first_hand=spec.upstream is None, has_project=has_project
        )
    )
    crawling.add_done_callback(lambda _: started.set())
    await started.wait()
    error = crawling.exception() if crawling.done() else None
    if error is not None:
        if isinstance(error, MirrorError) or not has_project:
            raise error
        raise MirrorError(
            f"A component of the Scrapy project could not start: {type(error).__name__}: {error}."
        ) from error

    assert isinstance(crawler.spider, MirrorSpider)
    exporter = crawler.get_extension(FeedExporter)
    opened = OpenCrawler(crawler.spider, crawling, ExportCheck(exporter) if exporter else None)
    if exporter is None and crawler.settings.getdict("FEEDS"):
        await opened.close({})
        raise UsageError("Scrapy cannot write the feed export.", "Check -o, -O and FEEDS.")
    return opened


def _settings(spec: WorkerSpec) -> Settings:
    settings = Settings()
    for name, (value, priority) in (spec.project or {}).items():
        settings.set(name, value, priority)
    # A crawler that only downloads lists has no items, and must not open the feed exports of the main one.
    if spec.project is None or spec.destination is None:
        for name in ("EXTENSIONS_BASE", "EXTENSIONS", "ITEM_PIPELINES", "FEEDS"):
            force(settings, name, {})
        force(settings, "STATS_DUMP", False)
    return settings
