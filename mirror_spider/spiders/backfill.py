from mirror_spider.settings.backfill import PROFILE
from mirror_spider.spiders.base import MirrorSpider


class BackfillSpider(MirrorSpider):
    """Loads a long list."""

    name = "backfill"
    custom_settings = PROFILE
