"""The spec: all that a worker is told about a run.

It is made once, from the options and from what the ledger remembers. It travels to other processes and machines with
each task, so it holds only picklable data. Whatever differs between commands is a field here.
"""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

from mirror_spider.config import DEFAULT_SOURCE, Config, ProjectSettings
from mirror_spider.feed.format import Head
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.net.pool import HttpOptions
from mirror_spider.pith import Key, Keyring
from mirror_spider.store.base import Store, StoreHandover
from mirror_spider.store.connect import open_store
from mirror_spider.urls import is_http, origin_of, site_of, split_credentials


@dataclass(frozen=True)
class StoreAddress:
    address: str
    endpoint_url: str | None = field(default=None, repr=False)
    profile: str | None = None

    def open(self) -> Store:
        return open_store(self.address, endpoint_url=self.endpoint_url, profile=self.profile)


@dataclass(frozen=True)
class Destination:
    """The mirror that is written to."""

    store: StoreAddress
    handover: StoreHandover
    descriptor: Descriptor
    keys: Keyring
    withdrawals: WithdrawalLog


@dataclass(frozen=True)
class WorkerSpec:
    id: str
    #: The name of the spider, which chooses the Scrapy settings and nothing else.
    spider: str
    http: HttpOptions
    #: Where to ask, in order. A follower's upstream comes first.
    sources: tuple[str, ...] = ()
    #: False if `sources` is only the default, which a seed's own site replaces.
    sources_given: bool = True
    hints: str | None = None
    #: Address patterns that earlier runs learnt: from each source's manifest, and from other bundles.
    manifests: dict[str, list[str]] = field(default_factory=dict)
    last_resorts: tuple[str, ...] = ()
    destination: Destination | None = None
    #: The mirror that is followed. Copies that a follower takes count as second-hand.
    upstream: str | None = None
    #: Set if the upstream is a folder or a bucket instead of a URL.
    upstream_store: StoreAddress | None = None
    #: One of these must have signed the upstream's head, if there are any.
    upstream_keys: tuple[Key, ...] = ()
    #: With those keys: the head that the follower has accepted. It vouches for the documents that come singly.
    signed_head: Head | None = field(default=None, repr=False)
    #: The settings of the Scrapy project, under `scrapy crawl`.
    project: ProjectSettings | None = field(default=None, repr=False)
    limits: Limits = LIMITS


def worker_spec(
    config: Config,
    spider: str = "sync",
    *,
    ledger: Ledger | None = None,
    mirror: OpenMirror | None = None,
    named_urls: Iterable[str] = (),
    upstream: str | None = None,
    limits: Limits = LIMITS,
) -> WorkerSpec:
    """`named_urls` are further URLs that the operator gave, for the credentials in them."""
    credentials = _credentials([*named_urls, *config.source, upstream or ""])
    sources = [site_of(source) for source in config.source]
    upstream_store = None
    if upstream:
        if is_http(upstream):
            upstream = site_of(upstream)
        else:
            upstream_store = StoreAddress(upstream, config.upstream_endpoint_url, config.upstream_profile)
        sources.insert(0, upstream)
    health = ledger.hosts() if ledger else {}
    return WorkerSpec(
        id=uuid.uuid4().hex,
        spider=spider,
        http=HttpOptions(config.rate, config.timeout, config.contact, config.allow_host, credentials, health),
        sources=tuple(dict.fromkeys(sources)) or (DEFAULT_SOURCE,),
        sources_given=bool(sources),
        hints=config.hints,
        manifests=ledger.get(meta.MANIFESTS) if ledger else {},
        last_resorts=ledger.get(meta.LAST_RESORTS) if ledger else (),
        destination=_destination(config, mirror) if mirror else None,
        upstream=upstream,
        upstream_store=upstream_store,
        upstream_keys=tuple(map(load_upstream_key, config.upstream_key)) if upstream else (),
        project=config.project,
        limits=limits,
    )


def _credentials(addresses: Iterable[str]) -> dict[str, tuple[str, str]]:
    credentials = {}
    for url in filter(is_http, addresses):
        bare, secret = split_credentials(url)
        if secret:
            credentials[origin_of(bare)] = secret
    return credentials


def _destination(config: Config, mirror: OpenMirror) -> Destination:
    store = mirror.store
    address = StoreAddress(store.address, config.endpoint_url)
    return Destination(
        address,
        store.handover(),
        mirror.descriptor,
        mirror.keys,
        mirror.withdrawals,
    )
