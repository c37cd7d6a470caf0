"""The download handler, which gives every request of a spider to the guarded client."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from mirror_spider import __version__
from mirror_spider.middlewares import HostPoolComponent, options_of
from mirror_spider.net.client import HttpClient

#: A Scrapy signal with no arguments: the run is ending, so requests in flight are to be broken off.
run_stopping = object()


class GuardedHandler(HostPoolComponent):
    lazy = True

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._client = HttpClient(self.hosts, __version__)
        crawler.signals.connect(self.close, run_stopping)

    async def download_request(self, request: Request) -> Response:
        headers = {name.decode(): values[0].decode("latin-1") for name, values in request.headers.items()}
        reply = await self._client.get(request.url, headers, options_of(request))
        kept = {name: value.encode(errors="replace") for name, value in reply.headers.items()}
        return Response(request.url, status=reply.status, headers=kept, body=reply.body)

    async def close(self) -> None:
        await self._client.close()
