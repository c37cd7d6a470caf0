"""The types of one fetch: its options, its reply, and the ways in which it can fail.

A fetch may take several requests, because of retries and redirects. They all carry the same `FetchOptions`.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from mirror_spider.limits import LIMITS

REDIRECTS = (301, 302, 303, 307, 308)
#: The statuses with which a host asks for fewer requests. Our requests accept any content, so a 406 can only mean
#: that. arXiv uses it so.
SLOW_DOWN = (406, 429, 503)
#: The headers of a reply that anything here reads. All others are dropped.
KEPT_HEADERS = ("ETag", "Last-Modified", "Location", "Retry-After", "Content-Type", "Date")


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)

    def header(self, name: str) -> str:
        """The value of one of the `KEPT_HEADERS`, or an empty string."""
        return self.headers.get(name, "")


class FetchReason(StrEnum):
    """Why no usable answer came. Any other status than these has the reason `http_NNN`."""

    BAD_CERTIFICATE = "bad_certificate"
    BAD_REPLY = "bad_reply"
    BAD_URL = "bad_url"
    CUT_SHORT = "cut_short"
    HOST_BUSY = "host_busy"
    HOST_PAUSED = "host_paused"
    HTTP_401 = "http_401"
    HTTP_403 = "http_403"
    INSECURE_REDIRECT = "insecure_redirect"
    MIDDLEWARE_ERROR = "middleware_error"
    NO_METADATA = "no_metadata"
    NO_RESOLVER = "no_resolver"
    NOT_FOUND = "not_found"
    PRIVATE_ADDRESS = "private_address"
    REDIRECT_LOOP = "redirect_loop"
    REFUSED = "refused"
    ROBOTS = "robots"
    ROBOTS_UNAVAILABLE = "robots_unavailable"
    SOURCE_EMPTY = "source_empty"
    STALE = "stale"
    TIMEOUT = "timeout"
    TOO_LARGE = "too_large"
    UNEXPECTED_304 = "unexpected_304"
    UNREACHABLE = "unreachable"
    UNREADABLE_RESOLVER = "unreadable_resolver"


#: How a site says that it lacks a path. A public bucket forbids every path that its policy does not name.
ABSENT = (FetchReason.NOT_FOUND, FetchReason.HTTP_403)
HOST_REFUSALS = (FetchReason.HTTP_401, FetchReason.HTTP_403, FetchReason.REFUSED)
_DOWN = (
    FetchReason.BAD_CERTIFICATE,
    FetchReason.BAD_REPLY,
    FetchReason.HOST_PAUSED,
    FetchReason.ROBOTS_UNAVAILABLE,
    FetchReason.UNREACHABLE,
)


class FetchError(Exception):
    """No usable answer came."""

    def __init__(self, reason: str, detail: str, *, transient: bool = False, host_wide: bool = False) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
        #: Whether another try at once is worthwhile.
        self.transient = transient
        #: The fault is with the whole host, so the record is not to blame and stays queued.
        self.host_wide = host_wide

    @property
    def may_be_outage(self) -> bool:
        """Whether a source that is down, or the proxy in front of it, fails in this way."""
        if self.transient or self.reason in _DOWN:
            return True
        status = self.reason.removeprefix("http_")
        return status.isdigit() and is_transient_status(int(status))


class Stopping(Exception):
    """The run is ending. What was being fetched stays queued."""


@dataclass(slots=True)
class FetchOptions:
    timeout: float
    limit: int = LIMITS.document_bytes
    #: Keep the first `limit` bytes instead of failing.
    truncate: bool = False
    #: Write the body here instead of holding it in memory.
    sink: Path | None = None
    #: Hand back a redirect to such an address instead of following it.
    stop_at: re.Pattern[str] | None = None
    #: Lower goes first at a busy host, so that records that are begun get finished.
    order: int = 0
    #: The longest that it is worth waiting for a turn at a slow or paused host.
    patience: float = float("inf")
    #: False where a fault says more about the document than about the host, as for one that failed before.
    blames_host: bool = True
    #: Take a 403 for "no such file", as a public bucket means it. The caller has another way to notice a refusal.
    may_be_forbidden: bool = False
    is_robots: bool = False
    #: A probe asks whether the host works. It is sent even while we have paused the host, or stopped asking it.
    is_probe: bool = False

    # The middlewares keep the state of the fetch in the remaining fields.
    tries: int = 1
    redirects: int = 0
    #: The host at which the current request holds a turn.
    turn: str | None = None
    #: When the latest request was let go, by the monotonic clock.
    sent_at: float = 0.0

    def start_over(self) -> None:
        self.tries = 1
        self.redirects = 0


def is_transient_status(status: int) -> bool:
    return status == 408 or status in SLOW_DOWN or status >= 500
