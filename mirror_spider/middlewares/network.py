"""What the middlewares of one crawler share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import urlsplit

from scrapy import Request
from scrapy.crawler import Crawler

from mirror_spider.ledger.rows import HostHealth
from mirror_spider.middlewares.host import Host
from mirror_spider.mirror.findings import Findings
from mirror_spider.mirror.tasks import Access
from mirror_spider.urls import host_and_port, origin_of


@dataclass
class Network:
    access: Access
    findings: Findings = field(default_factory=Findings)
    stopping: bool = False
    _hosts: dict[str, Host] = field(default_factory=dict)
    _named: set[tuple[str, int | None]] = field(default_factory=set)

    def __post_init__(self) -> None:
        for entry in self.access.allow_hosts:
            parts = urlsplit(f"//{entry}")
            self._named.add((parts.hostname or "", parts.port))

    def name(self, urls: Iterable[str]) -> None:
        """Note sites that the operator named. Their own host and port may be private."""
        self._named.update(host_and_port(url) for url in urls)

    def is_named(self, host: str, port: int) -> bool:
        return (host, port) in self._named or (host, None) in self._named

    def host_for(self, request: Request) -> Host:
        return self.host(origin_of(request.url))

    def host(self, origin: str) -> Host:
        if origin not in self._hosts:
            health = replace(self.access.health.get(origin) or HostHealth())
            self._hosts[origin] = Host(origin, health, self.access.rate)
        return self._hosts[origin]

    def stop(self) -> None:
        self.stopping = True
        for host in self._hosts.values():
            host.stop()

    def take_findings(self) -> Findings:
        findings, self.findings = self.findings, Findings()
        for origin in findings.figures.keys() & self._hosts.keys():
            findings.health[origin] = replace(self._hosts[origin].health)
        return findings


class NetworkComponent:
    """A Scrapy component that works on its spider's `Network`."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler = crawler
        self.network: Network = crawler.spider.network  # type: ignore[union-attr]

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)
