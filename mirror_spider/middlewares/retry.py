"""Gives transient faults a few tries, with a growing wait between them."""

from scrapy import Request
from scrapy.http import Response

from mirror_spider.middlewares.base import HostPoolComponent, options_of
from mirror_spider.net.rules import wait_to_retry


class RetryMiddleware(HostPoolComponent):
    async def process_response(self, request: Request, response: Response) -> Request | Response:
        return request.copy() if await wait_to_retry(options_of(request), response.status) else response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        return request.copy() if await wait_to_retry(options_of(request), exception) else None
