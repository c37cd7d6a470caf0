"""Reading the small files of an upstream's feed, from the coordinator."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from mirror_spider.clock import is_in_future
from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.feed.format import FORMAT, Entry, FeedError, Head, PackRef, decode
from mirror_spider.feed.reader import FeedReader
from mirror_spider.feed.signing import is_signed_by
from mirror_spider.limits import LIMITS
from mirror_spider.net.fetch import FetchError
from mirror_spider.net.findings import REFUSALS, Alarm, Findings
from mirror_spider.outage import Down, OutagePolicy
from mirror_spider.pith import Rejected, parse_json
from mirror_spider.pith.fields import dig
from mirror_spider.run.context import Context
from mirror_spider.stop import Stopped
from mirror_spider.store.connect import normal_address
from mirror_spider.store.layout import FEED_HEAD
from mirror_spider.store.names import S3_SCHEME
from mirror_spider.urls import is_http, site_of
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import StoreAddress
from mirror_spider.workers.task import FetchFile


class Unavailable(Exception):
    """The feed cannot be read now. The report says why."""


def _base_of(argument: str) -> str:
    """The one spelling of an upstream's address. Raises `UsageError`."""
    argument = argument.removesuffix(f"/{FEED_HEAD}")
    if not is_http(argument):
        return normal_address(argument)
    try:
        return site_of(argument)
    except ValueError as error:
        raise UsageError(f"The upstream's address cannot be used: {error}.") from None


def is_same_upstream(one: str, other: str) -> bool:
    return _base_of(one) == _base_of(other)


def upstream_address(argument: str, config: Config) -> str:
    """A URL keeps its credentials."""
    address = _base_of(argument)
    if is_http(address):
        return argument.removesuffix(f"/{FEED_HEAD}")
    is_bucket = address.startswith(S3_SCHEME)
    if address == normal_address(config.to) and (
        not is_bucket or config.upstream_endpoint_url == config.endpoint_url
    ):
        raise UsageError(
            f"{address} is this mirror itself.", "Name another mirror, or give --to another place."
        )
    if (
        StoreAddress(address, config.upstream_endpoint_url, config.upstream_profile).open().get(FEED_HEAD)
        is None
    ):
        raise UsageError(f"There is no feed in {address}.", "Name a mirror that has had at least one run.")
    return address


class Upstream:
    def __init__(
        self,
        context: Context,
        workers: Workers,
        add_findings: Callable[[Findings], None],
        outages: OutagePolicy | None = None,
    ) -> None:
        self.base = workers.spec.sources[0]
        self.is_reachable = True
        self.keys = workers.spec.upstream_keys
        self._context = context
        self._workers = workers
        self._add_findings = add_findings
        self._outages = outages
        self._has_answered = False
        self._outages_survived = 0

    def feed(self, *, fresh: bool = False) -> FeedReader:
        head = self._read_head(fresh)
        # Remembered, such a head would make every honest one look old.
        if not is_in_future(head.time.timestamp()):
            return FeedReader(head, self.read)
        if not fresh:
            return self.feed(fresh=True)
        raise self._failure(
            f"The upstream's head is dated {head.time.isoformat(timespec='seconds')}, which is in the future, so"
            " nothing was taken. Check this machine's clock, and then ask the upstream's operator."
        )

    def _read_head(self, fresh: bool) -> Head:
        body = self._fetch_head(fresh)
        if self.keys and not is_signed_by(body, self.keys):
            if not fresh:  # a cache may hold a head from before the key was changed
                return self._read_head(fresh=True)
            self._report(FEED_HEAD, "unsigned_feed", "no --upstream-key has signed this head", body)
            raise self._alarm(
                "unsigned_feed",
                f"The feed's head at {self.base} is not signed by any --upstream-key, so nothing was taken. It is in"
                " the quarantine. Ask the upstream's operator, by some other channel, whether the key has changed.",
            )
        with suppress(Rejected):
            version = dig(parse_json(body), "format")
            if isinstance(version, int) and version > FORMAT:
                raise self._alarm(
                    "newer_feed", f"The feed of {self.base} has format {version}. Upgrade mirror-spider."
                )
        try:
            if (head := decode(Head, body)).time.timestamp() < 0:
                raise FeedError("its time is before 1970")
            return head
        except FeedError as error:
            self._report(FEED_HEAD, "unreadable_feed", str(error), body)
            message = f"The feed's head at {self.base} is in a form we cannot read. It is in the quarantine."
            raise self._alarm("unreadable_feed", message) from None

    def read(self, key: str) -> bytes | None:
        limit = LIMITS.pack_download_bytes if key.endswith(".zst") else LIMITS.feed_file_bytes
        while True:
            try:
                body = self._fetch(key, limit, LIMITS.pack_seconds)
            except FetchError as error:
                if not self.was_down():
                    raise self._failure(f"The upstream's feed cannot be read: {error.detail}.") from None
            else:
                if body is not None or not self.was_down():
                    return body

    def index(self, feed: FeedReader, pack: PackRef) -> Sequence[Entry] | None:
        """None if it is damaged, which is reported."""
        try:
            return feed.index(pack)
        except FeedError as error:
            self._report(pack.index.key, "damaged_pack", str(error))
            return None

    def _report(self, key: str, reason: str, detail: str, evidence: bytes | None = None) -> None:
        findings = Findings()
        findings.problem(f"{self.base}/{key}", reason, detail, evidence)
        self._add_findings(findings)

    def was_down(self) -> bool:
        """For when a file has failed: whether the whole upstream had, and is back. Raises if it stays away."""
        before = self._outages_survived
        self._fetch_head(fresh=True)
        return self._outages_survived > before

    def _fetch_head(self, fresh: bool) -> bytes:
        """The head is known to exist once it has been read, so from then on its absence is an outage too."""
        try:
            body = self._try_head(fresh)
        except Down as failure:
            body = self._wait_for_head(failure)
        self._has_answered = True
        return body

    def _try_head(self, fresh: bool) -> bytes:
        try:
            body = self._fetch(FEED_HEAD, LIMITS.reply_bytes, self._context.config.timeout, fresh)
        except FetchError as error:
            raise Down(error.detail) from None
        if body is not None:
            return body
        if self._has_answered:
            raise Down(f"{FEED_HEAD} is gone")
        raise self._alarm(
            "no_feed", f"{self.base} has no {FEED_HEAD}. Check that it is the root of a mirror."
        )

    def _wait_for_head(self, failure: Down) -> bytes:
        try:
            if not (self._has_answered and self._outages):
                raise failure
            body = self._outages.wait_out(self.base, failure, lambda: self._try_head(fresh=True))
        except Down as last:
            raise self._failure(f"The upstream's feed cannot be read: {last.cause}.") from None
        self._outages_survived += 1
        return body

    def _fetch(self, key: str, limit: int, timeout: float, fresh: bool = False) -> bytes | None:
        """Raises `Unavailable` at a refusal or a stop, and `FetchError` at any other fault."""
        # After a file that is absent, `read` asks for the head. A real refusal covers that too.
        file = FetchFile(f"{self.base}/{key}", limit, timeout, fresh=fresh, may_be_forbidden=key != FEED_HEAD)
        try:
            reply = self._workers.fetch(file)
        except Stopped:
            raise Unavailable from None
        except FetchError as error:
            if error.reason not in REFUSALS:
                raise
            message = f"{self.base} refuses us: {error.detail}. Ask its operator."
            raise self._alarm("refused", message) from None
        return reply.body if reply else None

    def _failure(self, message: str) -> Unavailable:
        self.is_reachable = False
        self._context.report.failures.append(message)
        return Unavailable()

    def _alarm(self, reason: str, message: str) -> Unavailable:
        self.is_reachable = False
        self._context.report.alarm(Alarm(self.base, reason, message))
        return Unavailable()
