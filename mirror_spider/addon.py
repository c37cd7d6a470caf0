"""The add-on that installs the mirror's components into a crawler. The mirror's spiders enable it themselves.

A project's settings are treated in three ways:

- One that would remove a guard is refused, with its name.
- One that is probably meant for the project's other spiders, such as a download delay, is overridden.
- The project's pipelines, downloader middlewares and extensions run beside ours.

These stock parts of Scrapy are replaced:

- The scheduler, the duplicate filter and `JOBDIR` drop requests with no errback, grow with the crawl, and do not
  survive a kill. The ledger's queue takes their place.
- The download handlers fetch `file:` and `s3:` URLs, reach private addresses, and do not limit headers. Ours runs on
  aiohttp, and judges the address of each socket as it is opened.
- The robots.txt middleware lets concurrent first requests slip past, allows everything after a 5xx, and ignores
  Crawl-delay.
- Retries ignore `Retry-After`, and a redirect keeps the old host's slot or leaves https.
- Closing a spider waits for ever if an item from `start()` is in the pipelines. `HoldMiddleware` delays the closing
  until none is.
"""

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
    # These two listen on a port and run code in the process.
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "DOWNLOAD_VERIFY_CERTIFICATES": True,
    # On plain asyncio a process can crawl more than once, and on any thread.
    "TWISTED_REACTOR_ENABLED": False,
}
#: A project may have set these for its other spiders. Only `-s` has a higher priority than our values.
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
        removed = list(_guards_removed(settings))
        if removed:
            raise UsageError(
                f"The setting {' and '.join(removed)} would remove a guard of the mirror.",
                "Leave it out, or keep it to your own spiders' custom_settings.",
            )
        for name, ours in (("DOWNLOADER_MIDDLEWARES", _MIDDLEWARES), ("ITEM_PIPELINES", _PIPELINES)):
            theirs = {part: order for part, order in _enabled(settings, name).items() if part not in ours}
            force(settings, name, theirs | ours)
        force(settings, "DOWNLOAD_HANDLERS", _HANDLERS)
        # With a limit, a busy engine would look like one that is closing.
        force(settings, "CONCURRENT_REQUESTS", 0)
        # Our spiders have no callbacks, and an item that one of these held back would never get its result.
        force(settings, "SPIDER_MIDDLEWARES", {})
        force(settings, "SPIDER_MIDDLEWARES_BASE", {})


def force(settings: BaseSettings, name: str, value: Any) -> None:
    """Set a value, whatever the priority of the present one."""
    settings.set(name, value, max(settings.getpriority(name) or 0, SETTINGS_PRIORITIES["spider"]))


def _enabled(settings: BaseSettings, name: str) -> dict[Any, Any]:
    return {load_object(part): order for part, order in settings.getdict(name).items() if order is not None}


def _guards_removed(settings: BaseSettings) -> Iterator[str]:
    for name, value in (_GUARDS | {"ROBOTSTXT_OBEY": True}).items():
        if settings.getbool(name) != value:
            yield name
    for scheme, handler in settings.getdict("DOWNLOAD_HANDLERS").items():
        if scheme not in _HANDLERS:
            continue
        chosen = load_object(handler) if handler else None
        if chosen is not _HANDLERS[scheme]:
            yield f"DOWNLOAD_HANDLERS[{scheme}]"
    for name in ("DOWNLOADER_MIDDLEWARES", "DOWNLOADER_MIDDLEWARES_BASE", "ITEM_PIPELINES"):
        for part, order in settings.getdict(name).items():
            is_enabled = order is not None
            is_ours = getattr(part, "__module__", part).startswith("mirror_spider.")
            if not is_enabled and not is_ours:
                continue  # It is not loaded, because a project may switch off what is not even installed.
            component = load_object(part)
            forbidden = _UNSAFE_MIDDLEWARES if is_enabled else (*_MIDDLEWARES, *_PIPELINES)
            if component in forbidden:
                yield f"{name}[{component.__name__}]"


class _QuietFormatter(LogFormatter):
    """Does not log requests or invalid documents. The client logs the first, and the report names the second."""

    def crawled(self, *arguments: Any, **keywords: Any) -> Any:
        return None

    def dropped(self, item: Any, exception: BaseException, response: Any, spider: Any) -> Any:
        if isinstance(exception, InvalidDocument):
            return None
        return super().dropped(item, exception, response, spider)

    def item_error(self, item: Any, exception: BaseException, response: Any, spider: Any) -> Any:
        entry = super().item_error(item, exception, response, spider)
        if isinstance(exception, MirrorError):  # The run ends with this error, and prints it then.
            return {**entry, "level": logging.DEBUG}
        return entry
