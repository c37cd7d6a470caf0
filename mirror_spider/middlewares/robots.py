"""Holds each request to its host's robots.txt."""

from scrapy import Request

from mirror_spider.middlewares.base import HostPoolComponent, options_of
from mirror_spider.net.fetch import FetchOptions
from mirror_spider.net.robots import check_robots


class RobotsMiddleware(HostPoolComponent):
    async def process_request(self, request: Request) -> None:
        await check_robots(self.hosts, request.url, options_of(request), self._download)

    async def _download(self, url: str, fetch: FetchOptions) -> tuple[int, bytes]:
        response = await self.crawler.engine.download_async(Request(url, meta={"fetch": fetch}))
        return response.status, response.body
