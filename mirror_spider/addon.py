"""Installs the mirror's components into a crawler, and refuses settings that would remove a guard."""

import logging
from collections.abc import Iterator
from typing import Any

from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.downloadermiddlewares.redirect import MetaRefreshMiddleware
from scrapy.downloadermiddlewares.redirect import RedirectMiddleware as StockRedirectMiddleware
from scrapy.logformatter import LogFormatter
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy.utils.misc import load_object

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.handler import GuardedHandler
from mirror_spider.items import EXPORTED_FIELDS
from mirror_spider.middlewares import (
    HoldMiddleware,
    PolitenessMiddleware,
    RedirectMiddleware,
    RetryMiddleware,
    RobotsMiddleware,
)
from mirror_spider.pipelines import InvalidDocument, PublishPipeline, VerifyPipeline

_HANDLERS = {"http": GuardedHandler, "https": GuardedHandler} | dict.fromkeys(("data", "file", "ftp", "s3"))
_MIDDLEWARES = {
    HoldMiddleware: -1_000_000,
    RetryMiddleware: 100,
    RedirectMiddleware: 200,
    RobotsMiddleware: 300,
    PolitenessMiddleware: 400,
}
#: Before any pipeline of a project, so that those see only what is verified and stored.
_PIPELINES = {VerifyPipeline: -2_000_000, PublishPipeline: -1_000_000}
#: These would follow redirects past our checks, or answer in a source's place.
_UNSAFE_MIDDLEWARES = (StockRedirectMiddleware, MetaRefreshMiddleware, HttpCacheMiddleware)

_GUARDS = {
    "TELNETCONSOLE_ENABLED": False,  # both of these listen on a port and run code in the process
    "REMOTE_CONTROL_ENABLED": False,
    "DOWNLOAD_VERIFY_CERTIFICATES": True,
    "TWISTED_REACTOR_ENABLED": False,  # plain asyncio: a worker can crawl again, and off its main thread
}
#: What a project may have set for its other spiders. Only `-s` goes before these.
_OVERRIDES = {
    "DOWNLOADER_MIDDLEWARES_BASE": {},
    "ROBOTSTXT_OBEY": True,
    # Scrapy's slots come after our politeness and ignore the port, so they must never hold a request back.
    "CONCURRENT_REQUESTS_PER_DOMAIN": 10_000,
    "DOWNLOAD_DELAY": 0,
    "AUTOTHROTTLE_ENABLED": False,
}


class MirrorAddon:
    def update_settings(self, settings: BaseSettings) -> None:
        settings.setdict(_GUARDS, "addon")
        settings.setdict(
            {"LOG_FORMATTER": _QuietFormatter, "FEED_EXPORT_FIELDS": list(EXPORTED_FIELDS)}, "addon"
        )
        settings.setdict(_OVERRIDES, "spider")
        if removed := list(_guards_removed(settings)):
            raise UsageError(
                f"The setting {' and '.join(removed)} would remove a guard of the mirror.",
                "Leave it out, or keep it to your own spiders' custom_settings.",
            )
        for name, ours in (("DOWNLOADER_MIDDLEWARES", _MIDDLEWARES), ("ITEM_PIPELINES", _PIPELINES)):
            theirs = {part: order for part, order in _enabled(settings, name).items() if part not in ours}
            force(settings, name, theirs | ours)
        force(settings, "DOWNLOAD_HANDLERS", _HANDLERS)
        force(settings, "CONCURRENT_REQUESTS", 0)  # or a busy engine would look like one that is closing
        # Our spiders have no callbacks, and an item that one of these held back would never get its verdict.
        force(settings, "SPIDER_MIDDLEWARES", {})
        force(settings, "SPIDER_MIDDLEWARES_BASE", {})


def force(settings: BaseSettings, name: str, value: Any) -> None:
    settings.set(name, value, max(settings.getpriority(name) or 0, SETTINGS_PRIORITIES["spider"]))


def _enabled(settings: BaseSettings, name: str) -> dict[Any, Any]:
    return {load_object(part): order for part, order in settings.getdict(name).items() if order is not None}


def _guards_removed(settings: BaseSettings) -> Iterator[str]:
    for name, value in (_GUARDS | {"ROBOTSTXT_OBEY": True}).items():
        if settings.getbool(name) != value:
            yield name
    for scheme, handler in settings.getdict("DOWNLOAD_HANDLERS").items():
        if (handler and load_object(handler)) != _HANDLERS.get(scheme, handler and load_object(handler)):
            yield f"DOWNLOAD_HANDLERS[{scheme}]"
    for name in ("DOWNLOADER_MIDDLEWARES", "DOWNLOADER_MIDDLEWARES_BASE", "ITEM_PIPELINES"):
        for part, order in settings.getdict(name).items():
            if order is None and not getattr(part, "__module__", part).startswith("mirror_spider."):
                continue  # a project may switch off what is not even installed
            component = load_object(part)
            if component in (_UNSAFE_MIDDLEWARES if order is not None else _MIDDLEWARES | _PIPELINES):
                yield f"{name}[{component.__name__}]"


class _QuietFormatter(LogFormatter):
    """Leaves out what the handler logs and the run's report says, both without credentials."""

    def crawled(self, *arguments: Any, **keywords: Any) -> Any:
        return None

    def dropped(self, item: Any, exception: BaseException, response: Any, spider: Any) -> Any:
        return (
            None
            if isinstance(exception, InvalidDocument)
            else super().dropped(item, exception, response, spider)
        )

    def item_error(self, item: Any, exception: BaseException, response: Any, spider: Any) -> Any:
        entry = super().item_error(item, exception, response, spider)
        return {**entry, "level": logging.DEBUG} if isinstance(exception, MirrorError) else entry
