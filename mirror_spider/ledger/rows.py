"""The values that go into the ledger and come out of it.

They also travel to and from workers. So they have no slots, which make a frozen class several times slower to pickle.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from mirror_spider.clock import unless_in_future
from mirror_spider.limits import LIMITS
from mirror_spider.pith import ArxivId, Kind, parse_arxiv

ARXIV_PREFIX = "arxiv:"

#: ETag and Last-Modified, by a short hash of the URL that gave them.
Validators = dict[str, list[str]]


def arxiv_in(target: str) -> ArxivId | None:
    """A target is a Pith Number's ID or `arxiv:` and an id."""
    return parse_arxiv(target) if target.startswith(ARXIV_PREFIX) else None


def arxiv_target(arxiv: ArxivId | str) -> str:
    return f"{ARXIV_PREFIX}{arxiv}"


def month_bounds(month: str) -> tuple[str, str]:
    """The arXiv ids of a month, given as YYMM, lie strictly between these two."""
    return f"{month}.", f"{month}/"


class JobReason(StrEnum):
    """Why a record is wanted."""

    SEED = "seed"
    LINK = "link"
    LIST = "list"
    WALK = "walk"
    REFRESH = "refresh"
    FEED = "feed"


class JobState(StrEnum):
    QUEUED = "queued"
    ACTIVE = "active"  # taken by the current run, or by one that was killed
    FAILED = "failed"
    MISSING = "missing"
    GONE = "gone"  # held, but no source had it at the last try
    OUT_OF_SCOPE = "out_of_scope"
    PENDING = "pending"  # in an upstream's feed, but not in a form that could be stored


#: The standing of a record whose bundle is lost, and that has no job.
LOST_BUNDLE = (JobState.FAILED, "lost", "the store has lost it")


class Status(StrEnum):
    """What users are told of a record."""

    HELD = "held"
    GONE = "gone"
    MISSING = "missing"
    FAILING = "failing"
    PENDING = "pending"
    WITHDRAWN = "withdrawn"
    OUT_OF_SCOPE = "out_of_scope"
    UNREADABLE = "unreadable"
    UNKNOWN = "unknown"


#: `list`, `status`, the metrics and the front page all go by this table.
STATUS_OF_JOB = {
    JobState.QUEUED: Status.PENDING,
    JobState.ACTIVE: Status.PENDING,
    JobState.FAILED: Status.FAILING,
    JobState.PENDING: Status.FAILING,
    JobState.MISSING: Status.MISSING,
    JobState.GONE: Status.GONE,
    JobState.OUT_OF_SCOPE: Status.OUT_OF_SCOPE,
}
#: Only a stored record gets the state `GONE`. If it is not held, the store has lost it.
STATUS_IF_NOT_HELD = STATUS_OF_JOB | {JobState.GONE: Status.FAILING}


def count_by_status(by_state: Mapping[Any, int], table: Mapping[JobState, Status]) -> Counter[Status]:
    counts: Counter[Status] = Counter()
    for state, status in table.items():
        counts[status] += by_state.get(state, 0)
    return counts


@dataclass(frozen=True)
class Fingerprint:
    """What the ledger believes a stored document to be."""

    digest: bytes
    stamp: float
    key_id: str | None
    #: It is not signed throughout, and came from an upstream's feed.
    second_hand: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class StoredDocument:
    """A document as it now lies in the store."""

    kind: Kind
    name: str
    known: Fingerprint
    version: str
    size: int
    arxiv: ArxivId | None
    categories: tuple[str, ...]
    title: str
    hints: tuple[str, ...]
    #: The bytes, if they were just written, so that the feed need not read them back.
    body: bytes | None = field(default=None, repr=False)
    #: The key of the bundle that it has just sent to the history.
    replaced: str | None = None
    #: The day on which the paper was submitted.
    submitted: str | None = None


@dataclass(frozen=True)
class HeldRecord:
    number: str
    arxiv: ArxivId | None
    hints: tuple[str, ...]
    validators: Validators
    added_at: float
    checked_at: float
    source: str | None
    known: dict[Kind, Fingerprint]
    is_latest_version: bool

    @property
    def last_checked(self) -> float | None:
        """When a named source last answered for it. Until one has, `checked_at` only says when it is due."""
        return unless_in_future(self.checked_at) if self.source else None


class FromPack(NamedTuple):
    """What is known of a copy that an upstream's feed lists. It comes from a pack or, failing that, singly."""

    #: How the hashes begin of the copies that it replaced there.
    replaces: tuple[str, ...] = ()
    #: This mirror has no crawl of its own.
    only_follows: bool = False


@dataclass(frozen=True)
class Job:
    """One record to fetch."""

    target: str
    reason: JobReason
    #: How many more steps of citations to follow.
    depth: int = 0
    #: A site that the operator named for this record alone.
    source: str | None = None
    #: How often it has failed in a row.
    attempts: int = 0
    #: Whether a first try at its number has missed.
    second_chance: bool = False
    #: Whether it has already ended as a miss or a failure.
    was_tried: bool = False
    held: HeldRecord | None = None
    #: The kinds of document that are due, where they are not all.
    kinds: frozenset[Kind] | None = None
    #: By their hash: the copies that an upstream's feed lists, with what their pack would have said of them.
    listed: Mapping[bytes, FromPack] = field(default_factory=dict)


@dataclass(slots=True)
class HostHealth:
    """What is remembered of a host between runs."""

    paused_until: float = 0.0
    pauses: int = 0
    failures: int = 0
    refusals: int = 0
    last_answer: float = 0.0
    last_fault: str = ""
    asked_to_wait: bool = False
    #: Whether its address was a public one, so that the front page may name it.
    public: bool = False

    @property
    def is_refusing(self) -> bool:
        return self.refusals >= LIMITS.refusals_before_stop

    @property
    def asked_to_wait_until(self) -> float:
        return self.paused_until if self.asked_to_wait else 0.0
