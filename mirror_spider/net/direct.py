"""Fetching a file without Scrapy, whose import is much of a run that finds no change. The rules are the same."""

from collections.abc import Mapping

from yarl import URL

from mirror_spider.net import rules
from mirror_spider.net.client import HttpClient, Reply
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.pool import HostPool
from mirror_spider.net.robots import check_robots
from mirror_spider.urls import check_url


class DirectFetcher:
    def __init__(self, hosts: HostPool, version: str) -> None:
        self._hosts = hosts
        self._client = HttpClient(hosts, version)

    async def fetch(self, url: str, fetch: FetchOptions, headers: Mapping[str, str]) -> bytes | None:
        """None if there is no such file. Raises FetchError, or Stopping."""
        status, body = await self._download(url, fetch, headers)
        return body if rules.is_found(status, fetch, headers) else None

    async def close(self) -> None:
        await self._client.close()

    async def _download(
        self, url: str, fetch: FetchOptions, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        while True:
            try:
                reply = await self._ask(url := _quoted(url), fetch, headers or {})
            except (FetchError, Stopping) as error:
                rules.note_error(self._hosts, fetch, error)
                if not await rules.wait_to_retry(fetch, error):
                    raise
            else:
                if target := rules.redirect_target(
                    url, fetch, reply.status, reply.headers.get("Location", "")
                ):
                    url = target
                elif not await rules.wait_to_retry(fetch, reply.status):
                    return reply.status, reply.body

    async def _ask(self, url: str, fetch: FetchOptions, headers: Mapping[str, str]) -> Reply:
        await check_robots(self._hosts, url, fetch, self._download)
        await rules.take_turn(self._hosts, url, fetch)
        reply = await self._client.get(url, headers, fetch)
        rules.note_answer(
            self._hosts, fetch, reply.status, reply.headers.get("Retry-After", ""), len(reply.body)
        )
        return reply


def _quoted(url: str) -> str:
    try:
        check_url(url)
        # Quoting again would change the escapes of a signed URL.
        return url if url.isascii() and " " not in url else str(URL(url))
    except ValueError as error:
        raise FetchError(FetchReason.BAD_URL, str(error)) from None
