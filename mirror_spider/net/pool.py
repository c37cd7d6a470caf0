"""What one worker knows about all hosts: their queues and health, their robots.txt, and which the operator named.

The worker's middlewares, download handler and tasks share one `HostPool`.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from mirror_spider.ledger.rows import HostHealth
from mirror_spider.net.fetch import FetchError, FetchOptions
from mirror_spider.net.findings import Findings
from mirror_spider.net.host import UNUSABLE, Host
from mirror_spider.urls import host_and_port, is_http, origin_of


@dataclass(frozen=True)
class HttpOptions:
    """How the network is used."""

    rate: float
    timeout: float
    contact: str | None
    allow_hosts: tuple[str, ...]
    #: User and password, by origin. URLs never carry them past the command line.
    credentials: dict[str, tuple[str, str]] = field(repr=False)
    health: dict[str, HostHealth]


@dataclass(frozen=True)
class RobotsAnswer:
    expires: float
    #: None where there are no rules.
    allows: Callable[[str], bool] | None = None
    fault: FetchError | None = None


@dataclass
class HostPool:
    http: HttpOptions
    findings: Findings = field(default_factory=Findings)
    stopping: bool = False
    robots: dict[str, asyncio.Task[RobotsAnswer]] = field(default_factory=dict)
    _hosts: dict[str, Host] = field(default_factory=dict)
    _named: set[tuple[str, int | None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        for entry in self.http.allow_hosts:
            parts = urlsplit(f"//{entry}")
            self._named.add((parts.hostname or "", parts.port))

    def name(self, urls: Iterable[str]) -> None:
        """Note sites that the operator named. Their own host and port may be private."""
        self._named.update(host_and_port(url) for url in urls)

    def is_named(self, host: str, port: int) -> bool:
        return (host, port) in self._named or (host, None) in self._named

    def host(self, origin: str) -> Host:
        if origin not in self._hosts:
            health = replace(self.http.health.get(origin) or HostHealth())
            self._hosts[origin] = Host(origin, health, self.http.rate)
        return self._hosts[origin]

    def mark_unusable(self, site: str, why: str) -> None:
        if is_http(site):
            self.host(origin_of(site)).health.last_fault = UNUSABLE + why
            self.findings.count(site, "errors", 0)  # `take_findings` reports only hosts that have figures.

    def mark_usable(self, site: str) -> None:
        if not is_http(site):
            return
        health = self.host(origin_of(site)).health
        if health.last_fault.startswith(UNUSABLE):
            health.last_fault = ""

    def end_turn(self, fetch: FetchOptions) -> None:
        if fetch.turn:
            origin = fetch.turn
            fetch.turn = None
            self.host(origin).end_turn()

    def stop(self) -> None:
        self.stopping = True
        for host in self._hosts.values():
            host.stop()

    def take_findings(self) -> Findings:
        """Return what was noted since the last call, with the health of each host that was asked."""
        findings = self.findings
        self.findings = Findings()
        for origin in findings.figures.keys() & self._hosts.keys():
            findings.health[origin] = replace(self._hosts[origin].health)
        return findings
