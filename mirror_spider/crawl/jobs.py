"""What passes between the coordinator and a worker for one record.

The coordinator sends a `JobPlan`: a job with an ordered list of attempts. The worker returns a `JobResult`, which says
what happened and judges nothing. `SourceHealth` decides which of its answers count, and `conclude` turns it into a
`Conclusion`.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Final, Literal, NamedTuple

from mirror_spider.crawl.miss_runs import MissRun
from mirror_spider.ledger.rows import Job, JobReason, StoredDocument, Validators, arxiv_in
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.write import Written
from mirror_spider.net.fetch import HOST_REFUSALS, FetchError, FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.pith import ArxivId, Kind, Rejected
from mirror_spider.run.outcomes import Outcome
from mirror_spider.store.layout import DocRef

RESOLVER: Final = "resolver"
LATER_VERSION: Final = "later_version"

#: A part of a source that can fail by itself.
Route = Kind | Literal["resolver"]
#: What a request was made for. The resolver is asked for the sake of a bundle, or of a later version.
Goal = Kind | Literal["later_version"]


class Way(Enum):
    """How an attempt comes by a Pith Number."""

    #: The job names the number, or the mirror holds it.
    KNOWN = auto()
    #: It is computed from arXiv's metadata.
    COMPUTED = auto()
    #: It is computed and often wrong, so that it is worth one request to each source and none to mirrors.
    GUESSED = auto()
    #: The resolver is the only way, so that one which cannot be read needs a person.
    RESOLVER = auto()
    #: There are other ways, so that a source need not have a resolver.
    OPTIONAL_RESOLVER = auto()
    #: It would have been computed, but the metadata could not be had. This attempt always fails.
    NO_METADATA = auto()


class Attempt(NamedTuple):
    way: Way
    #: The number or, for `NO_METADATA`, the cause.
    value: str = ""


def then_held(job: Job, attempts: list[Attempt]) -> tuple[Attempt, ...]:
    """For a held paper, the held number is the last attempt."""
    if job.held:
        return (*attempts, Attempt(Way.KNOWN, job.held.number))
    return tuple(attempts)


@dataclass(slots=True)
class JobPlan:
    job: Job
    #: The job's target, if that is an arXiv id.
    wanted: ArxivId | None
    #: They are made in order, until one gives the bundle.
    attempts: tuple[Attempt, ...]
    #: The same, to learn of a later version of a held paper.
    version_attempts: tuple[Attempt, ...] = ()
    #: Whether a miss puts the job back in the queue for other attempts, and so is no outcome yet.
    has_second_chance: bool = False
    #: How often this run has already made the job, and thrown the result away because a source was in trouble.
    repeats: int = 0

    @classmethod
    def of(cls, job: Job) -> "JobPlan":
        """The plan that needs no metadata."""
        wanted = arxiv_in(job.target)
        held = job.held
        if wanted:
            return cls(job, wanted, then_held(job, [Attempt(Way.RESOLVER)]))
        plan = cls(job, None, (Attempt(Way.KNOWN, job.target),))
        is_latest_version = held is not None and held.is_latest_version
        if is_latest_version and job.reason == JobReason.REFRESH:
            plan.version_attempts = (Attempt(Way.RESOLVER),)
        return plan

    @property
    def needs_resolver(self) -> bool:
        return Attempt(Way.RESOLVER) in self.attempts


@dataclass(frozen=True, slots=True)
class FetchFault:
    problem: Problem
    #: The record is not to blame, and keeps its place in the queue.
    host_wide: bool = False
    #: A source that is down fails in this way.
    may_be_outage: bool = False
    #: The problem names the site, and is the same for all of its records.
    is_of_site: bool = False
    #: The message with which the run fails if this keeps a record from being fetched or checked.
    failure: str = ""

    @classmethod
    def of(
        cls, site: str, url: str, error: FetchError | Rejected, evidence: bytes | None = None
    ) -> "FetchFault":
        if isinstance(error, Rejected):
            return cls(Problem.of(url, error.reason, error.detail, evidence))
        is_of_site = error.host_wide or error.reason == FetchReason.PRIVATE_ADDRESS
        problem = Problem.of(site if is_of_site else url, error.reason, error.detail)
        return cls(problem, error.host_wide, error.may_be_outage, is_of_site)


@dataclass(slots=True, eq=False)
class Answer:
    """What a named source said: it gave what was asked for, it failed, or else it has none (a miss)."""

    source: str
    goal: Goal
    route: Route
    url: str
    is_given: bool = False
    fault: FetchFault | None = None

    @property
    def is_miss(self) -> bool:
        return not self.is_given and self.fault is None

    @property
    def reason(self) -> str | None:
        return self.fault.problem.reason if self.fault else None

    @property
    def is_forbidden(self) -> bool:
        """A 403 may yet turn out to be a miss: a public bucket answers so for whatever it lacks."""
        return self.reason == FetchReason.HTTP_403

    @property
    def has_failed(self) -> bool:
        """Whether this is a fault that cannot turn out to be a miss."""
        return self.reason not in (None, FetchReason.HTTP_403)

    @property
    def is_refused(self) -> bool:
        return self.reason in HOST_REFUSALS

    @property
    def may_be_outage(self) -> bool:
        return self.fault.may_be_outage if self.fault else False


@dataclass(slots=True)
class JobResult:
    plan: JobPlan
    #: The run ended before the job did.
    is_broken_off: bool = False
    #: `WITHDRAWN` or `IGNORED`, if the job was left undone for that reason.
    skipped: Outcome | None = None
    #: The kinds of document that were looked for.
    sought: frozenset[Kind] = frozenset()
    answers: list[Answer] = field(default_factory=list)
    #: The runs that the job's misses were part of.
    miss_runs: list[MissRun] = field(default_factory=list)
    #: Faults that are reported but fail no record, such as those of a hinted mirror.
    other_faults: list[FetchFault] = field(default_factory=list)
    #: What the store did with the good copies, from whatever site.
    actions: defaultdict[Kind, set[Action]] = field(default_factory=lambda: defaultdict(set))
    #: The result of each good copy that was offered to the store.
    writes: list[tuple[DocRef, Written]] = field(default_factory=list)
    validators: Validators = field(default_factory=dict)
    number: str | None = None
    #: The way of the attempt that gave the bundle.
    found_by: Way | None = None
    #: The first named source that gave the bundle.
    served_by: str | None = None
    #: The papers that are one citation away.
    neighbours: list[str] = field(default_factory=list)
    #: The paper, if it has a later version than the held one.
    later_version: str | None = None

    @property
    def job(self) -> Job:
        return self.plan.job

    @property
    def name(self) -> str:
        """What the record is counted under."""
        return self.number or self.job.target

    @property
    def holdings(self) -> list[StoredDocument]:
        return [written.holding for _, written in self.writes if written.holding]

    @property
    def withdrawn(self) -> list[Written]:
        return [written for _, written in self.writes if written.action == Action.WITHDRAWN]

    @property
    def has_bundle(self) -> bool:
        return bool(self.actions[Kind.BUNDLE])

    @property
    def lacks_bundle(self) -> bool:
        """The bundle was looked for, and no site gave it."""
        return Kind.BUNDLE in self.sought and not self.has_bundle

    def has_failed_at(self, route: Route) -> bool:
        return any(answer.has_failed for answer in self.answers if answer.route == route)


class Retry(StrEnum):
    NEVER = "never"
    #: Something went wrong with this record: try again, less and less often.
    LATER = "later"
    #: No source could be asked, or the run is ending: the job stays at its place in the queue.
    NEXT_RUN = "next_run"


@dataclass(slots=True)
class Conclusion:
    outcome: Outcome
    retry: Retry = Retry.NEVER
    cause: Problem | None = None
    #: The named source that answered for the bundle. Only that counts as a refresh.
    checked_with: str | None = None
    #: For each kind of document that named sources answered for, whether it had changed.
    changed: dict[Kind, bool] = field(default_factory=dict)
    #: It is held, and no named source has it.
    is_gone: bool = False
    #: The bundle was looked for and no site has it, whatever other documents were kept.
    has_no_bundle: bool = False
    #: A problem for each document that no source has.
    absent: list[Problem] = field(default_factory=list)
    #: The messages with which the run fails because of this job's sources.
    failures: list[str] = field(default_factory=list)
