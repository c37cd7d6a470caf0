"""What the middlewares and the download handler share."""

from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from mirror_spider.limits import MINUTE
from mirror_spider.net.fetch import FetchOptions
from mirror_spider.net.pool import HostPool


def options_of(request: Request) -> FetchOptions:
    """A request that a project's own component made gets the usual options, and the same guards."""
    if "fetch" not in request.meta:
        request.meta["fetch"] = FetchOptions(request.meta.get("download_timeout", MINUTE))
    fetch: FetchOptions = request.meta["fetch"]
    return fetch


def header(response: Response, name: str) -> str:
    return (response.headers.get(name) or b"").decode("latin-1").strip()


class HostPoolComponent:
    """A Scrapy component that works on its spider's `HostPool`."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.hosts: HostPool = crawler.spider.hosts  # type: ignore[union-attr]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)
