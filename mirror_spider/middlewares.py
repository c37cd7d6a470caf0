"""The downloader middlewares: what happens around each request of the mirror's spiders.

A request passes them in this order, and its response passes them in reverse:

- 100, retries. A transient fault gets a few tries, with a growing wait between them.
- 200, redirects. A few are followed, but never from https to http.
- 300, robots.txt. Every request waits for the rules of its host.
- 400, politeness. The request waits for its turn at its host, and the host is told how it went.

A retry or a redirect is a new request, so it passes every check again, under the rules of its own host. The
download handler in `handler.py` then checks the address that is connected to.
"""

import asyncio
import random
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self
from urllib.parse import urljoin

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from mirror_spider.limits import LIMITS, MINUTE
from mirror_spider.net.fetch import (
    REDIRECTS,
    FetchError,
    FetchOptions,
    FetchReason,
    Stopping,
    is_transient_status,
)
from mirror_spider.net.pool import HostPool
from mirror_spider.net.robots import check_robots
from mirror_spider.urls import check_url, origin_of

#: Such an address needs no encoding, and Scrapy is slow to find that out.
_PLAIN_URL = re.compile(r"https?://[a-z0-9.:-]+/[A-Za-z0-9._/-]*")
_OPTIONS = "fetch"
_HOLD_UNTIL = "hold_until"
#: Seconds before the first retry. The wait doubles with each further one.
_FIRST_WAIT = 0.25
#: With these faults the request never reached the host, so they do not count against it.
_NEVER_SENT = (FetchReason.PRIVATE_ADDRESS, FetchReason.BAD_URL)


class GuardedSpider(Spider):
    """What the middlewares and the download handler need of their spider."""

    hosts: HostPool


def make_request(url: str, options: FetchOptions, headers: dict[str, str] | None = None) -> Request:
    is_plain = _PLAIN_URL.fullmatch(url) is not None
    request = Request(url, headers=headers, meta={_OPTIONS: options, "verbatim_url": is_plain})
    del request.meta["verbatim_url"]  # A redirect's address must be encoded as usual.
    return request


def options_of(request: Request) -> FetchOptions:
    """A request that a project's own component made gets the usual options, and the same guards."""
    if _OPTIONS not in request.meta:
        request.meta[_OPTIONS] = FetchOptions(request.meta.get("download_timeout", MINUTE))
    options: FetchOptions = request.meta[_OPTIONS]
    return options


async def download_directly(crawler: Crawler, request: Request) -> Response:
    """Like the engine's `download_async`, through the same middlewares and handler.

    This leaves out the engine's slots and signals, which cost more than the request and serve only a project.
    """
    downloader = crawler.engine.downloader
    result: Request | Response = request
    while isinstance(result, Request):
        result = await downloader.middleware.download_async(
            downloader.handlers.download_request_async, result
        )
    return result


def header(response: Response, name: str) -> str:
    """The value of a header, or an empty string."""
    return (response.headers.get(name) or b"").decode("latin-1").strip()


class HostPoolComponent:
    """A Scrapy component that works on its spider's `HostPool`."""

    def __init__(self, crawler: Crawler) -> None:
        assert isinstance(crawler.spider, GuardedSpider)
        self.crawler = crawler
        self.hosts = crawler.spider.hosts

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)


class RetryMiddleware:
    async def process_response(self, request: Request, response: Response) -> Request | Response:
        if not is_transient_status(response.status):
            return response
        return await self._retry(request) or response

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        if not isinstance(exception, FetchError) or not exception.transient:
            return None
        # A request that the run can do without is not worth several timeouts.
        is_optional = options_of(request).patience <= LIMITS.optional_wait
        if is_optional and exception.reason == FetchReason.TIMEOUT:
            return None
        return await self._retry(request)

    async def _retry(self, request: Request) -> Request | None:
        """Wait, and return the next try. None if there have been enough."""
        options = options_of(request)
        if options.tries >= LIMITS.tries:
            return None
        await asyncio.sleep(_FIRST_WAIT * 2 ** (options.tries - 1) * random.uniform(1, 1.5))
        options.tries += 1
        return request.copy()


class RedirectMiddleware:
    async def process_response(self, request: Request, response: Response) -> Request | Response:
        if response.status not in REDIRECTS:
            return response
        options = options_of(request)
        location = header(response, "Location")
        if not location:
            return response
        if options.stop_at and options.stop_at.search(location):
            return response
        options.redirects += 1
        if options.redirects > LIMITS.redirects:
            raise FetchError(FetchReason.REDIRECT_LOOP, f"more than {LIMITS.redirects} redirects")
        try:
            target = urljoin(request.url, location)
            check_url(target)
            redirected = request.replace(url=target)
        except ValueError as error:
            raise FetchError(FetchReason.BAD_URL, f"redirected to {location[:200]}, but {error}") from None
        if request.url.startswith("https:") and not origin_of(target).startswith("https:"):
            raise FetchError(FetchReason.INSECURE_REDIRECT, f"redirected from https to {target}")
        return redirected


class RobotsMiddleware(HostPoolComponent):
    async def process_request(self, request: Request) -> None:
        await check_robots(self.hosts, request.url, options_of(request), self._download)

    async def _download(self, url: str, options: FetchOptions) -> tuple[int, bytes]:
        response = await self.crawler.engine.download_async(make_request(url, options))
        return response.status, response.body


class PolitenessMiddleware(HostPoolComponent):
    async def process_request(self, request: Request) -> None:
        if self.hosts.stopping:
            raise Stopping
        options = options_of(request)
        self.hosts.end_turn(options)  # A later middleware may have sent the request round again.
        await self.hosts.host(origin_of(request.url)).take_turn(options)

    async def process_response(self, request: Request, response: Response) -> Response:
        options = options_of(request)
        if options.turn is None:  # An earlier middleware gave the response, so the host was not asked.
            return response
        origin = options.turn
        self.hosts.host(origin).answered(options, response.status, header(response, "Retry-After"))
        figures = self.hosts.findings.figures[origin]
        figures["requests"] += 1
        figures["bytes"] += len(response.body)
        if is_transient_status(response.status):
            figures["errors"] += 1
        elif not options.is_robots:
            figures["refusals" if response.status in (401, 403) else "answers"] += 1
        self.hosts.end_turn(options)
        return response

    def process_exception(self, request: Request, exception: Exception) -> None:
        options = options_of(request)
        if options.turn is None:
            return
        if isinstance(exception, FetchError) and exception.reason not in _NEVER_SENT:
            origin = options.turn
            self.hosts.host(origin).failed(options, exception.reason)
            self.hosts.findings.figures[origin].update(("requests", "errors"))
        self.hosts.end_turn(options)


class HoldMiddleware:
    """Holds the request of `holding_open`, which is never sent. It comes before every other middleware."""

    async def process_request(self, request: Request) -> None:
        released = request.meta.get(_HOLD_UNTIL)
        if released:
            await released.wait()
            raise asyncio.CancelledError  # Unlike a response or an error, this reaches no other middleware.


@asynccontextmanager
async def holding_open(crawler: Crawler) -> AsyncIterator[None]:
    """Keep the engine from closing, by giving it a download that does not end.

    An engine that is told to close first waits for its downloads, and then for its items. But Scrapy 2.19 never
    notices the end of an item that came from `start()`, so with one of those under way it would wait for ever.
    """
    released = asyncio.Event()
    held = asyncio.create_task(crawler.engine.download_async(Request("data:,", meta={_HOLD_UNTIL: released})))
    try:
        yield
    finally:
        released.set()
        await asyncio.gather(held, return_exceptions=True)
