"""robots.txt, as in RFC 9309.

- Every request to a host waits for its rules, not only the first request.
- A host that has no robots.txt, or refuses to give it, allows everything.
- A host whose robots.txt fails to arrive allows nothing, until it is asked again a short time later.
- An answer is kept for a day.
"""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable

from protego import Protego

from mirror_spider.limits import DAY, LIMITS
from mirror_spider.net.client import PRODUCT
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, is_transient_status
from mirror_spider.net.pool import HostPool, RobotsAnswer
from mirror_spider.urls import origin_of

#: Gives the status and the body of an address, after retries and redirects.
Download = Callable[[str, FetchOptions], Awaitable[tuple[int, bytes]]]

#: These faults mean that the host has no usable robots.txt, and not that it is down.
_NO_RULES = (FetchReason.REDIRECT_LOOP, FetchReason.BAD_URL, FetchReason.INSECURE_REDIRECT)
_AGENT_LINE = re.compile(r"^[ \t]*user-agent[ \t]*:[ \t]*([\w-]+).*", re.IGNORECASE | re.MULTILINE)


def parse_rules(body: bytes) -> Protego:
    lines = body.decode("utf-8-sig", errors="replace").splitlines()
    if len(body) >= LIMITS.robots_bytes:
        lines.pop()  # The last line may be cut short, so that `Allow: /public` reads `Allow: /`.

    # A group is ours only if it names our whole token. Protego would also take `mirror` for it.
    def agent(match: re.Match[str]) -> str:
        return f"User-agent: {PRODUCT if match[1].lower() == PRODUCT else 'another'}"

    return Protego.parse(_AGENT_LINE.sub(agent, "\n".join(lines)))


async def check_robots(hosts: HostPool, url: str, fetch: FetchOptions, download: Download) -> None:
    """Raises FetchError unless the address may be asked for."""
    if fetch.is_robots:
        return
    origin = origin_of(url)
    task = hosts.robots.get(origin)
    if task is None or _has_expired(task):
        task = hosts.robots[origin] = asyncio.create_task(_ask(hosts, origin, fetch.patience, download))
    answer = await task
    if answer.fault:
        raise FetchError(answer.fault.reason, answer.fault.detail, host_wide=answer.fault.host_wide)
    if answer.allows and not answer.allows(url):
        raise FetchError(FetchReason.ROBOTS, f"{origin}/robots.txt does not allow this address")


def _has_expired(task: asyncio.Task[RobotsAnswer]) -> bool:
    return task.done() and task.result().expires < time.monotonic()


async def _ask(hosts: HostPool, origin: str, patience: float, download: Download) -> RobotsAnswer:
    fetch = FetchOptions(hosts.http.timeout, LIMITS.robots_bytes, truncate=True, is_robots=True)
    fetch.patience = patience
    try:
        status, body = await download(f"{origin}/robots.txt", fetch)
        if is_transient_status(status):
            raise FetchError(FetchReason.ROBOTS_UNAVAILABLE, f"{origin}/robots.txt answers HTTP {status}")
    except FetchError as error:
        if error.reason in _NO_RULES:
            return RobotsAnswer(time.monotonic() + DAY)
        error.host_wide = error.reason != FetchReason.PRIVATE_ADDRESS
        return RobotsAnswer(time.monotonic() + LIMITS.first_pause, fault=error)
    if not 200 <= status < 300:
        return RobotsAnswer(time.monotonic() + DAY)
    rules = parse_rules(body)
    delay = rules.crawl_delay(PRODUCT) or 0.0
    hosts.host(origin).crawl_delay = delay if math.isfinite(delay) else 0.0
    return RobotsAnswer(time.monotonic() + DAY, lambda url: rules.can_fetch(url, PRODUCT))
