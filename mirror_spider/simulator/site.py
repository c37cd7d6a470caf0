"""A registry or a folder served on loopback, with a request log and faults that can be switched on."""

import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from mirror_spider.simulator.exchange import NOT_FOUND, Exchange, Reply, Request
from mirror_spider.simulator.faults import Fault
from mirror_spider.simulator.listener import Server
from mirror_spider.simulator.metadata import OaiRoutes
from mirror_spider.simulator.paper import Hint
from mirror_spider.simulator.registry import Registry
from mirror_spider.simulator.site_replies import BundlePaths, PithRoutes, Resolver, file_reply
from mirror_spider.simulator.validators import ValidatorBook, Validators


@dataclass
class _Rule:
    matches: Callable[[str], object]
    fault: Fault
    times: int | None


class Site:
    """Has its port from the start, and answers inside a `with` block or between `start` and `stop`.

    The options from `bundle_paths` on are also attributes, which may be changed while it runs.
    """

    def __init__(
        self,
        content: Registry | Path,
        *,
        port: int = 0,
        ssl_context: ssl.SSLContext | None = None,
        prefix: str = "",
        bundle_paths: BundlePaths = "both",
        resolver: Resolver = "json",
        validators: Validators = False,
        gzip: bool = False,
        robots: str | None = None,
        mirrors: Sequence[Hint] = (),
        oai_page_size: int = 2500,
    ) -> None:
        self.bundle_paths = bundle_paths
        self.resolver = resolver
        self.validators = validators
        self.gzip = gzip
        #: The text of robots.txt; None is a 404.
        self.robots = robots
        #: What the manifest lists.
        self.mirrors = list(mirrors)
        self.oai_page_size = oai_page_size
        #: The most requests that were in flight at once.
        self.peak_concurrency = 0
        self._source = self._served = content
        self._prefix = f"/{prefix.strip('/')}".rstrip("/")
        self._validator_book = ValidatorBook()
        self._lock = threading.Lock()
        self._log: list[Request] = []
        self._in_flight: set[socket.socket] = set()
        self._rules: list[_Rule] = []
        self._server = Server(port, ssl_context, self._respond)
        self.port: int = self._server.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if ssl_context else 'http'}://{self.host}{self._prefix}"
        #: Where it stands in for arXiv, as `--arxiv-metadata`.
        self.oai_url = f"{self.url}/oai"
        if isinstance(content, Registry) and content.origin is None:
            content.origin = self.url

    @classmethod
    def static(cls, folder: str | Path, **options: Any) -> Self:
        """A plain web server for a folder. Like most, it sends validators unless told not to."""
        return cls(Path(folder), **{"validators": True, **options})

    def start(self) -> Self:
        self._server.start()
        return self

    def stop(self) -> None:
        """Close every connection, and raise what a fault or callback raised in the server's threads."""
        self._server.stop()
        if self._server.errors:
            raise self._server.errors.pop(0)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def freeze(self) -> None:
        """Become a mirror of the registry as it stands. Call it again to catch up."""
        if not isinstance(self._source, Registry):
            raise TypeError("only a site that serves a registry can be frozen")
        self._served = self._source.snapshot()

    def fail(self, match: str | Callable[[str], object], fault: Fault, times: int | None = None) -> None:
        """Answer with `fault` where the path and query contain `match`, or satisfy it. "" matches all.

        Of several rules that match, the earliest with any `times` left applies.
        """
        matches = (lambda path: match in path or match in unquote(path)) if isinstance(match, str) else match
        with self._lock:
            self._rules.append(_Rule(matches, fault, times))

    def heal(self) -> None:
        with self._lock:
            self._rules.clear()

    @property
    def log(self) -> list[Request]:
        """A copy of the log, in order of arrival. A request is in it before it is answered."""
        with self._lock:
            return sorted(self._log, key=lambda request: request.time)

    def requests(self, substring: str = "") -> list[Request]:
        return [entry for entry in self.log if substring in entry.path or substring in unquote(entry.path)]

    @property
    def connections(self) -> int:
        """How many connections were accepted, with or without a request."""
        return self._server.accepted

    def clear_log(self) -> None:
        """Forget the requests so far, and the figures about them."""
        with self._lock:
            self._log.clear()
            self.peak_concurrency = self._server.accepted = 0

    def _respond(self, request: Request, connection: socket.socket) -> bool:
        def finish() -> None:
            with self._lock:
                self._in_flight.discard(connection)

        with self._lock:
            self._log.append(request)
            self._in_flight.add(connection)
            self.peak_concurrency = max(self.peak_concurrency, len(self._in_flight))
            rules = list(self._rules)
        exchange = Exchange(request, connection, lambda: self._answer(request), self.gzip, finish)
        try:
            self._fault_for(request, rules)(exchange)
        finally:
            finish()
        return exchange.reusable

    def _fault_for(self, request: Request, rules: list[_Rule]) -> Fault:
        for rule in rules:
            # A predicate runs outside the lock, since it may well look at the log.
            if rule.times != 0 and rule.matches(request.path):
                with self._lock:
                    if rule.times is None:
                        return rule.fault
                    if rule.times > 0:
                        rule.times -= 1
                        return rule.fault
        return Exchange.serve

    def _answer(self, request: Request) -> Reply:
        if request.method not in ("GET", "HEAD"):
            return Reply(405, headers={"Allow": "GET, HEAD"})
        path, _, query = request.path.partition("?")
        if path == "/robots.txt" and self.robots is not None:
            return Reply(body=self.robots.encode(), content_type="text/plain")
        if not path.startswith(f"{self._prefix}/"):
            return NOT_FOUND
        path, served = unquote(path.removeprefix(self._prefix)), self._served
        if isinstance(served, Registry) and path == "/oai":
            reply = OaiRoutes(served, self.oai_page_size).reply(query)
        elif isinstance(served, Registry):
            routes = PithRoutes(served, self.url, self.bundle_paths, self.resolver, self.mirrors)
            reply = routes.reply(path, query)
        else:
            reply = file_reply(served, path)
        return self._validator_book.add_to(reply, request.path, self.validators)
