"""Turning the options, and what the ledger remembers, into a worker's spec."""

import uuid
from collections.abc import Iterable

from mirror_spider.config import DEFAULT_SOURCE, Config
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.net.pool import HttpOptions
from mirror_spider.urls import is_http, origin_of, site_of, split_credentials
from mirror_spider.workers.spec import Destination, StoreAddress, WorkerSpec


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
    sources = [site_of(source) for source in config.source]
    upstream_store = None
    if upstream and is_http(upstream):
        sources.insert(0, site_of(upstream))
    elif upstream:
        sources.insert(0, upstream)
        upstream_store = StoreAddress(upstream, config.upstream_endpoint_url, config.upstream_profile)

    credentials = {}
    for bare, secret in map(
        split_credentials, filter(is_http, [*named_urls, *config.source, upstream or ""])
    ):
        if secret:
            credentials[origin_of(bare)] = secret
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
        upstream=upstream_store,
        upstream_keys=tuple(map(load_upstream_key, config.upstream_key)) if upstream else (),
        project=config.project,
        limits=limits,
    )


def _destination(config: Config, mirror: OpenMirror) -> Destination:
    store = mirror.store
    address = StoreAddress(store.address, config.endpoint_url)
    return Destination(
        address,
        store.conditional,
        mirror.descriptor,
        mirror.keys,
        mirror.withdrawals,
        store.wait_outage,
        store.has_worked,
    )
