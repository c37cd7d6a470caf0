"""The project's settings. Import them into your own, and add to them: docs/extending.md shows how.

The mirror's spiders install their handler, middlewares and pipelines through `mirror_spider.addon`. So these
settings leave Scrapy's stock components to `scrapy shell`, `scrapy fetch` and spiders of your own.
"""

from typing import Any

from scrapy.settings import default_settings as _stock

BOT_NAME = "mirror-spider"
SPIDER_MODULES = ["mirror_spider.spiders"]
COMMANDS_MODULE = "mirror_spider.cli.scrapy_commands"

# Safer than Scrapy's defaults, for every spider. The mirror's own refuse to run without them.
TWISTED_REACTOR_ENABLED = False
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
DOWNLOAD_VERIFY_CERTIFICATES = True

#: Files of keys to trust besides Pith's, like --trust.
MIRROR_TRUST: list[str] = []

DOWNLOAD_HANDLERS: dict[str, Any] = {}
DOWNLOADER_MIDDLEWARES: dict[Any, int | None] = {}
ITEM_PIPELINES: dict[Any, int | None] = {}
EXTENSIONS: dict[Any, int | None] = {}

DOWNLOADER_MIDDLEWARES_BASE = dict(_stock.DOWNLOADER_MIDDLEWARES_BASE)
SPIDER_MIDDLEWARES_BASE = dict(_stock.SPIDER_MIDDLEWARES_BASE)
EXTENSIONS_BASE = dict(_stock.EXTENSIONS_BASE)
STATS_DUMP = True
