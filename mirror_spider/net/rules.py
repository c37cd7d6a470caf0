"""What happens around each request: its turn at the host, retries, redirects, and the meaning of its status."""

import asyncio
import random
from collections.abc import Mapping
from urllib.parse import urljoin

from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping, is_transient_status
from mirror_spider.net.pool import HostPool
from mirror_spider.urls import check_url, origin_of

REDIRECTS = (301, 302, 303, 307, 308)

_ABSENT = (404, 410)
_NEVER_SENT = (FetchReason.PRIVATE_ADDRESS, FetchReason.BAD_URL)
_FIRST_WAIT = 0.25


async def take_turn(hosts: HostPool, url: str, fetch: FetchOptions) -> None:
    if hosts.stopping:
        raise Stopping
    hosts.end_turn(fetch)  # a later middleware may have sent it round again
    await hosts.host(origin_of(url)).take_turn(fetch)


def note_answer(hosts: HostPool, fetch: FetchOptions, status: int, retry_after: str, size: int) -> None:
    if fetch.turn is None:  # an earlier middleware gave the answer
        return
    origin, sent_at = fetch.turn
    hosts.host(origin).answered(fetch, status, retry_after, sent_at)
    figures = hosts.findings.figures[origin]
    figures["requests"] += 1
    figures["bytes"] += size
    if is_transient_status(status):
        figures["errors"] += 1
    elif not fetch.is_robots:
        figures["refusals" if status in (401, 403) else "answers"] += 1
    hosts.end_turn(fetch)


def note_error(hosts: HostPool, fetch: FetchOptions, error: Exception) -> None:
    if fetch.turn and isinstance(error, FetchError) and error.reason not in _NEVER_SENT:
        origin, _ = fetch.turn
        hosts.host(origin).failed(fetch, error.reason)
        hosts.findings.figures[origin].update(("requests", "errors"))
    hosts.end_turn(fetch)


async def wait_to_retry(fetch: FetchOptions, outcome: int | Exception) -> bool:
    """False at once if this status or error gets no further try."""
    if isinstance(outcome, FetchError):
        # A second opinion is not worth three timeouts.
        is_optional = outcome.reason == FetchReason.TIMEOUT and fetch.patience <= LIMITS.optional_wait
        is_worthwhile = outcome.transient and not is_optional
    else:
        is_worthwhile = isinstance(outcome, int) and is_transient_status(outcome)
    if not is_worthwhile or fetch.tries >= LIMITS.tries:
        return False
    await asyncio.sleep(_FIRST_WAIT * 2 ** (fetch.tries - 1) * random.uniform(1, 1.5))
    fetch.tries += 1
    return True


def redirect_target(url: str, fetch: FetchOptions, status: int, location: str) -> str | None:
    """Where to ask next, if anywhere. Raises FetchError for a redirect that must not be followed."""
    if status not in REDIRECTS or not location or (fetch.stop_at and fetch.stop_at.search(location)):
        return None
    fetch.redirects += 1
    if fetch.redirects > LIMITS.redirects:
        raise FetchError(FetchReason.REDIRECT_LOOP, f"more than {LIMITS.redirects} redirects")
    try:
        target = urljoin(url, location)
        check_url(target)
    except ValueError as error:
        raise FetchError(FetchReason.BAD_URL, f"redirected to {location[:200]}, but {error}") from None
    if url.startswith("https:") and not origin_of(target).startswith("https:"):
        raise FetchError(FetchReason.INSECURE_REDIRECT, f"redirected from https to {target}")
    return target


def is_found(status: int, fetch: FetchOptions, headers: Mapping[str, str]) -> bool:
    """True for a 200, a 304 that the headers invited, or a redirect to stop at. Raises unless it is that or a miss."""
    if status in _ABSENT:
        return False
    if status == 200 or (fetch.stop_at and status in REDIRECTS):
        return True
    if status != 304:
        raise FetchError(f"http_{status}", f"the server answers HTTP {status}")
    if not any(name.startswith("If-") for name in headers):
        raise FetchError(
            FetchReason.UNEXPECTED_304, "the server says 'not modified' of a copy that we do not have"
        )
    return True
