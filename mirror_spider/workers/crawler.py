"""Starting one of the mirror's spiders in a Scrapy crawler."""

import asyncio
import logging

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter
from scrapy.settings import Settings

from mirror_spider.addon import force
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.net.pool import HostPool
from mirror_spider.spiders.backfill import BackfillSpider
from mirror_spider.spiders.base import MirrorSpider
from mirror_spider.spiders.follow import FollowSpider
from mirror_spider.spiders.sync import SyncSpider
from mirror_spider.workers.spec import WorkerSpec

SPIDERS = {spider.name: spider for spider in (SyncSpider, BackfillSpider, FollowSpider)}


async def open_spider(
    spec: WorkerSpec, mirror: OpenMirror | None, hosts: HostPool
) -> tuple[MirrorSpider, asyncio.Task[None]]:
    """The spider, ready for tasks, and the crawl, which ends when its submissions are closed."""
    crawler = Crawler(SPIDERS[spec.spider], _settings(spec))
    opened = asyncio.Event()

    def on_started() -> None:
        opened.set()

    if spec.project is not None:
        logging.getLogger("scrapy.utils.signal").addFilter(_count_export_errors)
    crawler.signals.connect(on_started, signals.engine_started)
    crawl = asyncio.create_task(crawler.crawl_async(spec, mirror, hosts))
    crawl.add_done_callback(lambda _: opened.set())
    await opened.wait()
    if crawl.done() and (error := crawl.exception()):
        if spec.project is None or isinstance(error, MirrorError):
            raise error
        raise MirrorError(
            f"A component of the Scrapy project could not start: {type(error).__name__}: {error}."
        ) from error
    spider = crawler.spider
    assert isinstance(spider, MirrorSpider)
    if crawler.settings.getdict("FEEDS") and not crawler.get_extension(FeedExporter):
        spider.submissions.close()
        await crawl
        raise UsageError("Scrapy cannot write the feed export.", "Check -o, -O and FEEDS.")
    return spider, crawl


def _count_export_errors(record: logging.LogRecord) -> bool:
    """Scrapy only logs that a feed could not be opened or an item not written. Its stats count failed uploads."""
    receiver = record.args.get("receiver") if isinstance(record.args, dict) else None
    if isinstance(exporter := getattr(receiver, "__self__", None), FeedExporter):
        exporter.crawler.stats.inc_value("feedexport/failed_count/writing")
    return True


def _settings(spec: WorkerSpec) -> Settings:
    settings = Settings()
    for name, (value, priority) in (spec.project or {}).items():
        settings.set(name, value, priority)
    # A crawler that only downloads lists has no items, and must not open the main one's feed exports.
    if spec.project is None or spec.destination is None:
        for name in ("EXTENSIONS_BASE", "EXTENSIONS", "ITEM_PIPELINES", "FEEDS"):
            force(settings, name, {})
        force(settings, "STATS_DUMP", False)
    return settings
