from mirror_spider.settings.sync import PROFILE
from mirror_spider.spiders.base import MirrorSpider


class SyncSpider(MirrorSpider):
    """Fetches seeds and their neighbours, and refreshes what is due."""

    name = "sync"
    custom_settings = PROFILE
