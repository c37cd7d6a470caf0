"""How one host is treated: whose turn it is, how fast, and when it is left alone."""

import asyncio
import heapq
import itertools
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping, is_transient_status
from mirror_spider.text import timestamp

_FIRST_SLOWDOWN = 0.1
#: Begins the last fault of a host that answers, but with nothing that can be used.
UNUSABLE = "no good copies: "


def retry_after_seconds(value: str, now: float) -> float:
    """`Retry-After` as seconds or as a date; 0 if it is neither."""
    try:
        if value.isascii() and value.isdigit():
            seconds = float(value)
        else:
            date = parsedate_to_datetime(value)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), LIMITS.longest_retry_after)


class Host:
    def __init__(self, origin: str, health: HostHealth, rate: float) -> None:
        self.origin = origin
        self.health = health
        self.crawl_delay = 0.0
        # arXiv's terms hold whatever --rate says.
        is_arxiv = f".{urlsplit(origin).hostname}".rstrip(".").endswith(".arxiv.org")
        self._spacing = max(1 / rate if rate else 0.0, LIMITS.arxiv_pace if is_arxiv else 0.0)
        self._connections = 1 if is_arxiv else LIMITS.connections
        self._slowdown = 0.0
        self._slowed_at = 0.0
        self._last_sent = float("-inf")
        self._active = 0
        # A host that refused the last run gets one request, and the rest wait for its answer.
        self.has_one_request = self.is_refusing
        #: Not even probes are sent while it refuses.
        self.is_left_alone = False
        self._waiting: list[tuple[int, int, FetchOptions, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._stopping = False

    @property
    def is_refusing(self) -> bool:
        return self.health.refusals >= LIMITS.refusals_before_stop

    @property
    def _interval(self) -> float:
        return max(self._spacing, self.crawl_delay, self._slowdown)

    async def take_turn(self, fetch: FetchOptions) -> None:
        """Wait until a request may leave, or raise if the host is not to be asked."""
        if (
            self._interval > self._spacing
            and len(self._waiting) * self._interval + self._delay(fetch) > fetch.patience
        ):
            raise FetchError(
                FetchReason.HOST_BUSY, f"{self.origin} allows too few requests to wait for", host_wide=True
            )
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (fetch.order, next(self._arrivals), fetch, turn))
        self._dispatch()
        await turn
        fetch.sent_at = time.monotonic()
        fetch.turn = (self.origin, fetch.sent_at)

    def end_turn(self) -> None:
        self._active -= 1
        self._dispatch()

    def stop(self) -> None:
        self._stopping = True
        self._dispatch()

    def turn_away(self, detail: str) -> None:
        """The requests that are waiting would only meet the same outage."""
        waiting, self._waiting = self._waiting, []
        for *_, turn in waiting:
            turn.set_exception(FetchError(FetchReason.HOST_PAUSED, detail, host_wide=True))

    def answered(self, fetch: FetchOptions, status: int, retry_after: str, sent_at: float) -> None:
        health = self.health
        if status in (406, 429, 503):
            self._slow_down(sent_at)
        if status == 403 or is_transient_status(status):
            now = time.time()
            if (seconds := retry_after_seconds(retry_after, now)) and now + seconds > health.paused_until:
                health.paused_until, health.asked_to_wait = now + seconds, True
        if is_transient_status(status):
            self.failed(fetch, f"HTTP {status}")
        elif fetch.is_robots:
            pass  # a site may well refuse its robots.txt and nothing else, or the other way round
        elif status in (401, 403):
            health.refusals += fetch.blames_host
            health.last_fault = f"HTTP {status}"
        else:
            health.failures = health.pauses = health.refusals = 0
            health.last_answer = time.time()
            self.is_left_alone = False
            if fetch.is_probe:
                health.paused_until = self.health.asked_to_wait_until
            self._slowdown = self._slowdown * 0.8 if self._slowdown > _FIRST_SLOWDOWN / 5 else 0.0

    def failed(self, fetch: FetchOptions, fault: str) -> None:
        health = self.health
        health.last_fault = fault
        # Retries do not count, or a few bad records would be enough to pause a sound host.
        if not fetch.blames_host or fetch.tries > 1:
            return
        health.failures += 1
        if health.failures >= LIMITS.failures_before_pause and health.paused_until < time.time():
            pause = min(LIMITS.first_pause * 2 ** min(health.pauses, 20), LIMITS.longest_pause)
            health.paused_until, health.asked_to_wait = time.time() + pause, False
            health.failures, health.pauses = 0, health.pauses + 1

    def _slow_down(self, sent_at: float) -> None:
        if sent_at >= self._slowed_at:  # requests that were already on their way tell nothing new
            usual = max(self._spacing, self.crawl_delay)
            slowest = max(LIMITS.slowest_pace, 4 * usual)
            self._slowdown = min(max(self._slowdown * 1.5, 2 * usual, _FIRST_SLOWDOWN), slowest)
            self._slowed_at = time.monotonic()

    def _pause_left(self, fetch: FetchOptions) -> float:
        return (self.health.asked_to_wait_until if fetch.is_probe else self.health.paused_until) - time.time()

    def _delay(self, fetch: FetchOptions) -> float:
        return max(self._last_sent + self._interval - time.monotonic(), self._pause_left(fetch))

    def _dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting:
            _, _, fetch, turn = self._waiting[0]
            if refusal := self._refusal(fetch):
                turn.set_exception(refusal)
            elif self._active >= (1 if self.is_refusing else self._connections):
                return
            elif (delay := self._delay(fetch)) > 0:
                self._timer = asyncio.get_running_loop().call_later(delay, self._dispatch)
                return
            else:
                self.has_one_request &= fetch.is_robots
                self._active, self._last_sent = self._active + 1, time.monotonic()
                turn.set_result(None)
            heapq.heappop(self._waiting)

    def _refusal(self, fetch: FetchOptions) -> Exception | None:
        health = self.health
        if self._stopping:
            return Stopping()
        may_ask = self.has_one_request or (fetch.is_probe and not self.is_left_alone)
        if self.is_refusing and not may_ask and not self._active:
            return FetchError(
                FetchReason.REFUSED, f"{self.origin} keeps answering {health.last_fault}", host_wide=True
            )
        worth_waiting = min(fetch.patience, LIMITS.longest_wait) if health.asked_to_wait else 0
        if self._pause_left(fetch) > worth_waiting:
            why = (
                "at its own request"
                if health.asked_to_wait
                else f"after repeated faults ({health.last_fault})"
            )
            until = timestamp(health.paused_until)
            detail = f"{self.origin} is paused until {until} {why}; --retry-now clears the pause"
            # A record that failed itself backs off. Left at the head of the queue, it would bring on the next pause.
            return FetchError(
                FetchReason.HOST_PAUSED, detail, host_wide=health.asked_to_wait or fetch.tries == 1
            )
        return None
