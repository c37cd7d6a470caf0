"""Follows a few redirects. Each hop passes every guard again, under its own host's rules."""

from scrapy import Request
from scrapy.http import Response

from mirror_spider.middlewares.base import HostPoolComponent, header, options_of
from mirror_spider.net.fetch import FetchError, FetchReason
from mirror_spider.net.rules import redirect_target


class RedirectMiddleware(HostPoolComponent):
    def process_response(self, request: Request, response: Response) -> Request | Response:
        target = redirect_target(
            request.url, options_of(request), response.status, header(response, "Location")
        )
        try:
            return request.replace(url=target) if target else response
        except ValueError as error:
            raise FetchError(FetchReason.BAD_URL, f"redirected to {target!s:.200}, but {error}") from None
