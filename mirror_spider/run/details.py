"""Each command's own part of a report. The field names are those of the JSON output."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class CrawlEstimate:
    new: int
    held: int
    known_misses: int
    due: int
    files: int
    requests: int
    seconds: float | None
    bytes: int


@dataclass(frozen=True)
class FollowEstimate:
    packs: int
    documents: int
    download_bytes: int


@dataclass(frozen=True)
class Exported:
    file: str
    lines: int


@dataclass(frozen=True)
class UpstreamPosition:
    address: str
    mirror_id: str
    serial: int
    read_up_to: int
    time: str


@dataclass(frozen=True)
class UpstreamWithdrawal:
    target: str
    reason: str
    applied: bool


@dataclass(frozen=True, slots=True)
class Fault:
    key: str
    reason: str
    detail: str


@dataclass(frozen=True)
class Audited:
    objects: int
    fixity: bool
    sample_percent: float
    fault_count: int
    faults: list[Fault]
    repaired_count: int
    repaired: list[Fault]
    revoked_history: list[str]


@dataclass
class Withdrawn:
    withdrawn: list[str]
    records: list[str]
    purge: list[str] = field(default_factory=list)
    private_copy: str | None = None


@dataclass
class Restored:
    lifted: list[str]
    restored: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pruned:
    """What lies outside the scope."""

    #: The records that lie outside it with all their documents.
    records: int
    documents: int
    #: Of the current documents alone.
    bytes: int
    removed: bool


@dataclass
class NumberCounts:
    """How the rule for computing a Pith Number has fared."""

    computed_hits: int = 0
    resolver_differed: int = 0
    #: Of those, the ones that an earlier version does not explain.
    differed_for_same_version: int = 0


@dataclass(frozen=True)
class ListCoverage:
    held: int
    listed: int


@dataclass(frozen=True)
class RowCounts:
    """What the rows of the lists held. The parts add up to `rows`, or to more where a row names several papers."""

    rows: int
    papers: int
    months_and_categories: int
    no_id: int
    unreadable: int
    repeats: int
    #: Not one of the parts: the further papers that the categories stand for.
    in_categories: int

    @property
    def size_of_list(self) -> int:
        """What `--tolerate` is a percentage of."""
        return self.papers + self.in_categories + self.no_id + self.unreadable


@dataclass
class Details:
    #: Its fields stand at the top level of the JSON output.
    result: Audited | Withdrawn | Restored | Pruned | None = None
    dry_run: CrawlEstimate | FollowEstimate | None = None
    upstream: UpstreamPosition | None = None
    withdrawals: list[UpstreamWithdrawal] | None = None
    quarantine: str | None = None
    export: Exported | None = None
    known_misses: int | None = None
    #: The lists that this run has saved for the first time, and those that it has forgotten.
    saved_lists: list[str] | None = None
    forgotten_lists: list[str] | None = None
    numbers: NumberCounts | None = None
    list: ListCoverage | None = None
    rows: RowCounts | None = None

    def as_json(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        return dict(given.pop("result", {})) | given
