"""What the coordinator hands to a worker, and gets back. All of it can be pickled."""

from dataclasses import dataclass, field
from enum import StrEnum

from mirror_spider.ledger.rows import Holding, HostHealth, Job, Validators
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.findings import Problem
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.pith import Keyring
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
class Access:
    """How the network is used."""

    rate: float
    timeout: float
    contact: str | None
    allow_hosts: tuple[str, ...]
    #: User and password, by origin. URLs never carry them past the command line.
    credentials: dict[str, tuple[str, str]] = field(repr=False)
    health: dict[str, HostHealth]


@dataclass(frozen=True)
class Destination:
    """The mirror that is written to."""

    store: StoreAddress
    conditional: bool
    descriptor: Descriptor
    keys: Keyring
    withdrawals: Withdrawals


@dataclass(frozen=True)
class Briefing:
    """All that a worker needs for one run."""

    id: str
    spider: str
    access: Access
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


class Outcome(StrEnum):
    NOT_FOUND = "not_found"
    OUT_OF_SCOPE = "out_of_scope"
    WITHDRAWN = "withdrawn"
    UNCHANGED = "unchanged"
    UPDATED = "updated"
    STORED = "stored"
    FAILED = "failed"


class Retry(StrEnum):
    NEVER = "never"
    #: Something went wrong with this record: try again, less and less often.
    LATER = "later"
    #: No source could be asked, or the run is ending: the job stays at its place in the queue.
    NEXT_RUN = "next_run"


@dataclass(slots=True)
class JobResult:
    job: Job
    #: None if the run ended before there was one.
    outcome: Outcome | None = None
    retry: Retry = Retry.NEVER
    cause: Problem | None = None
    number: str | None = None
    holdings: list[Holding] = field(default_factory=list)
    #: The named source that answered for the bundle. Only that counts as a refresh.
    checked_with: str | None = None
    validators: Validators = field(default_factory=dict)
    #: Papers one citation away, and the number of a later version.
    neighbours: list[str] = field(default_factory=list)
    later_version: str | None = None


@dataclass(frozen=True)
class FetchRecords:
    jobs: list[Job]


@dataclass(frozen=True)
class FetchFile:
    """A file that is not a Pith document: a list, a feed's head, a manifest."""

    url: str
    limit: int
    timeout: float
    #: False for an address that came from elsewhere, and so may not be private.
    named: bool = True
    #: A path to write the body to.
    sink: str | None = None
    #: Ask caches on the way to fetch it again.
    fresh: bool = False
    #: Whether this asks the resolver, whose redirect is its answer.
    is_resolver: bool = False


@dataclass(frozen=True)
class FileResult:
    #: None if there is no such file, or if it could not be fetched.
    body: bytes | None = None
    fault: Problem | None = None
    headers: dict[str, str] = field(default_factory=dict)
