"""How one host is treated: whose turn it is, how fast it is asked, and when it is left alone.

- Requests wait in one queue. Those with a lower `order` go first.
- The time between two requests is the longest of `--rate`, the host's Crawl-delay and the present slowdown.
- An answer that asks us to slow down increases the slowdown, unless it is a 503 to a retry. Each good answer
  decreases it.
- `Retry-After` pauses the host. So do several faults in a row, for longer each time.
- A host that keeps answering 401 or 403 is not asked again, apart from probes and one request in each later run.
- A probe passes a pause that we made ourselves, but never one that the host asked for.

`HostHealth` holds what must outlast the run.
"""

import asyncio
import heapq
import itertools
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from mirror_spider.dates import parse_http_date
from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import (
    SLOW_DOWN,
    FetchError,
    FetchOptions,
    FetchReason,
    Stopping,
    is_transient_status,
)
from mirror_spider.text import timestamp
from mirror_spider.urls import is_on

#: Seconds between requests after a host has first asked us to slow down.
_FIRST_SLOWDOWN = 0.1
#: `last_fault` begins with this if the host answers, but with nothing that can be used.
UNUSABLE = "no good copies: "


def retry_after_seconds(value: str, now: float) -> float:
    """`Retry-After` as seconds or as a date; 0 if it is neither."""
    try:
        is_number = value.isascii() and value.isdigit()
        seconds = float(value) if is_number else parse_http_date(value).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), LIMITS.longest_retry_after)


class _Waiter(NamedTuple):
    """A request in the queue. The first two fields give its place."""

    order: int
    arrival: int
    options: FetchOptions
    turn: asyncio.Future[None]


class Host:
    def __init__(self, origin: str, health: HostHealth, rate: float) -> None:
        self.origin = origin
        self.health = health
        self.crawl_delay = 0.0
        self._spacing = 1 / rate if rate else 0.0
        self._connections = LIMITS.connections
        if is_on(urlsplit(origin).hostname, "arxiv.org"):
            # arXiv's terms hold whatever --rate says.
            self._spacing = max(self._spacing, LIMITS.arxiv_pace)
            self._connections = 1
        self._slowdown = 0.0
        self._slowed_at = 0.0
        self._last_sent = float("-inf")
        self._active = 0
        #: A host that refused the last run gets one request, and the rest wait for its answer.
        self.has_one_request = self.health.is_refusing
        self._waiting: list[_Waiter] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._stopping = False

    @property
    def _interval(self) -> float:
        return max(self._spacing, self.crawl_delay, self._slowdown)

    async def take_turn(self, fetch: FetchOptions) -> None:
        """Wait until a request may leave, or raise if the host is not to be asked."""
        is_slower_than_our_rate = self._interval > self._spacing
        if is_slower_than_our_rate:
            expected_wait = len(self._waiting) * self._interval + self._delay(fetch)
            if expected_wait > fetch.patience:
                detail = f"{self.origin} allows too few requests to wait for"
                raise FetchError(FetchReason.HOST_BUSY, detail, host_wide=True)
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _Waiter(fetch.order, next(self._arrivals), fetch, turn))
        self._dispatch()
        await turn
        fetch.turn = self.origin
        fetch.sent_at = time.monotonic()

    def end_turn(self) -> None:
        self._active -= 1
        self._dispatch()

    def stop(self) -> None:
        self._stopping = True
        self._dispatch()

    def resume(self) -> None:
        """The host has answered a probe. This ends a pause of our own, and keeps one that the host asked for."""
        self.health.failures = self.health.refusals = 0
        self.health.paused_until = self.health.asked_to_wait_until

    def answered(self, fetch: FetchOptions, status: int, retry_after: str) -> None:
        """Learn from the status of a reply."""
        # A 503 may also mean that the host is down. Slowing down at each retry and probe would delay finding that out.
        is_repeated_503 = status == 503 and fetch.tries > 1
        if status in SLOW_DOWN and not is_repeated_503:
            self._slow_down(fetch.sent_at)
        if status == 403 or is_transient_status(status):
            self._pause_as_asked(retry_after)
        if is_transient_status(status):
            self.failed(fetch, f"HTTP {status}")
            return
        if fetch.is_robots:
            return  # A site may well refuse its robots.txt and nothing else, or the other way round.
        if status in (401, 403):
            self.health.last_fault = f"HTTP {status}"
            if fetch.blames_host:
                self.health.refusals += 1
            return
        self._succeeded(fetch)

    def failed(self, fetch: FetchOptions, fault: str) -> None:
        """Count a fault against the host, and pause it after too many in a row."""
        health = self.health
        health.last_fault = fault
        # Retries do not count, or a few bad records would be enough to pause a sound host.
        if not fetch.blames_host or fetch.tries > 1:
            return
        health.failures += 1
        if health.failures >= LIMITS.failures_before_pause:
            self.pause()

    def pause(self) -> None:
        """Send nothing but probes for a while. Each pause in a row is twice as long."""
        health = self.health
        if health.paused_until >= time.time():
            return
        pause = min(LIMITS.first_pause * 2 ** min(health.pauses, 20), LIMITS.longest_pause)
        health.paused_until = time.time() + pause
        health.asked_to_wait = False
        health.failures = 0
        health.pauses += 1
        self._dispatch()

    def _succeeded(self, fetch: FetchOptions) -> None:
        health = self.health
        health.failures = health.pauses = health.refusals = 0
        health.last_answer = time.time()
        if fetch.is_probe:
            self.resume()
        if self._slowdown > _FIRST_SLOWDOWN / 5:
            self._slowdown *= 0.8
        else:
            self._slowdown = 0.0

    def _pause_as_asked(self, retry_after: str) -> None:
        now = time.time()
        seconds = retry_after_seconds(retry_after, now)
        if seconds > 0 and now + seconds > self.health.paused_until:
            self.health.paused_until = now + seconds
            self.health.asked_to_wait = True

    def _slow_down(self, sent_at: float) -> None:
        if sent_at < self._slowed_at:
            return  # This request was already on its way at the last slowdown, so it tells nothing new.
        usual = max(self._spacing, self.crawl_delay)
        slowest = max(LIMITS.slowest_pace, 4 * usual)
        self._slowdown = min(max(self._slowdown * 1.5, 2 * usual, _FIRST_SLOWDOWN), slowest)
        self._slowed_at = time.monotonic()

    def _pause_left(self, fetch: FetchOptions) -> float:
        until = self.health.asked_to_wait_until if fetch.is_probe else self.health.paused_until
        return until - time.time()

    def _delay(self, fetch: FetchOptions) -> float:
        """The seconds until this request may leave."""
        return max(self._last_sent + self._interval - time.monotonic(), self._pause_left(fetch))

    def _dispatch(self) -> None:
        """Give turns to the requests at the head of the queue, or fail them, until one has to wait."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting:
            fetch = self._waiting[0].options
            error = self._reason_not_to_ask(fetch)
            if error:
                heapq.heappop(self._waiting).turn.set_exception(error)
                continue
            connections = 1 if self.health.is_refusing else self._connections
            if self._active >= connections:
                return
            delay = self._delay(fetch)
            if delay > 0:
                self._timer = asyncio.get_running_loop().call_later(delay, self._dispatch)
                return
            if not fetch.is_robots:
                self.has_one_request = False
            self._active += 1
            self._last_sent = time.monotonic()
            heapq.heappop(self._waiting).turn.set_result(None)

    def _reason_not_to_ask(self, fetch: FetchOptions) -> Exception | None:
        health = self.health
        if self._stopping:
            return Stopping()
        if self.health.is_refusing and not self._may_ask_despite_refusals(fetch):
            detail = f"{self.origin} keeps answering {health.last_fault}"
            return FetchError(FetchReason.REFUSED, detail, host_wide=True)
        worth_waiting = min(fetch.patience, LIMITS.longest_wait) if health.asked_to_wait else 0
        if self._pause_left(fetch) <= worth_waiting:
            return None
        why = "at its own request" if health.asked_to_wait else f"after repeated faults ({health.last_fault})"
        until = timestamp(health.paused_until)
        detail = f"{self.origin} is paused until {until} {why}; --retry-now clears the pause"
        # A record that has failed itself must back off. At the head of the queue, it would cause the next pause.
        host_wide = health.asked_to_wait or fetch.tries == 1
        return FetchError(FetchReason.HOST_PAUSED, detail, host_wide=host_wide)

    def _may_ask_despite_refusals(self, fetch: FetchOptions) -> bool:
        if self.has_one_request:
            return True
        if self._active:
            return True  # The request waits for the answer that is on its way, which may end the refusals.
        return fetch.is_probe
