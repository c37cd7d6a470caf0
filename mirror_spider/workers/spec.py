"""All that a worker is told about a run."""

from dataclasses import dataclass, field

from mirror_spider.config import ProjectSettings
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.net.pool import HttpOptions
from mirror_spider.pith import Key, Keyring
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store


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
    conditional: bool
    descriptor: Descriptor
    keys: Keyring
    withdrawals: Withdrawals
    wait_outage: float = 0.0
    has_worked: bool = False


@dataclass(frozen=True)
class WorkerSpec:
    """All that a worker needs for one run."""

    id: str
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
    #: Set where the first source is a folder or a bucket instead of a URL.
    upstream: StoreAddress | None = None
    #: One of these must have signed the upstream's head, if there are any.
    upstream_keys: tuple[Key, ...] = ()
    #: The settings of the Scrapy project, under `scrapy crawl`.
    project: ProjectSettings | None = field(default=None, repr=False)
    limits: Limits = LIMITS
