"""Fetching records, and how each ended."""

from dataclasses import dataclass, field
from enum import StrEnum

from mirror_spider.ledger.rows import Job, StoredDocument, Validators
from mirror_spider.net.fetch import Outage
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind


class Outcome(StrEnum):
    NOT_FOUND = "not_found"
    OUT_OF_SCOPE = "out_of_scope"
    WITHDRAWN = "withdrawn"
    IGNORED = "ignored"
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


@dataclass(frozen=True, slots=True)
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
    #: The outage that stood in its way. Another try is worth waiting for.
    outage: Outage | None = None
    #: A miss that was not believed, because the source gave nothing else either.
    unconfirmed: Problem | None = None


@dataclass(slots=True)
class JobResult:
    job: Job
    #: None if the run ended before there was one, or the job gets a second chance.
    conclusion: Conclusion | None = None
    #: What happened to the record in the store, however the job ended.
    change: Outcome | None = None
    #: The first try at a number missed, and the job is queued again.
    second_chance: bool = False
    number: str | None = None
    #: The source whose resolver gave the number, or whether it was computed.
    resolved_by: str | None = None
    was_computed: bool = False
    #: The named source that had the bundle.
    served_by: str | None = None
    holdings: list[StoredDocument] = field(default_factory=list)
    validators: Validators = field(default_factory=dict)
    #: Papers one citation away, and the number of a later version.
    neighbours: list[str] = field(default_factory=list)
    later_version: str | None = None
