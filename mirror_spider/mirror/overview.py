"""The state of a mirror, from running totals and indexes, so that it is quick at any size.

`status`, the metrics and the front page all read it. The field names are those of the JSON output.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

from mirror_spider.clock import unless_in_future
from mirror_spider.config import Config
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import Pace
from mirror_spider.ledger.refresh import Schedule
from mirror_spider.ledger.rows import STATUS_OF_JOB, HostHealth, JobState, Status, count_by_status
from mirror_spider.mirror.descriptor import Descriptor, Scope
from mirror_spider.mirror.pace import IGNORED, usual_pace
from mirror_spider.net.host import UNUSABLE
from mirror_spider.pith import Kind
from mirror_spider.text import timestamp


@dataclass(frozen=True)
class OverdueRecord:
    number: str
    checked: str
    #: How long it has been due.
    seconds: float


@dataclass(frozen=True)
class RefreshStatus:
    rate: float
    after_seconds: float
    max_seconds: float
    due: int
    #: The time to refresh everything. None if the rate has no limit.
    full_seconds: float | None
    oldest_overdue: OverdueRecord | None


@dataclass(frozen=True)
class SourceStatus:
    state: str
    last_answer: str | None
    last_fault: str | None
    paused_until: str | None


@dataclass(frozen=True)
class Overview:
    mirror_id: str
    layout: str
    scope: Scope
    held: int
    gone: int
    #: By kind.
    documents: dict[str, int]
    bytes: int
    queued: int
    failing: int
    lost: int
    missing: int
    out_of_scope: int
    #: The held records with a document that `prune` would remove. None until a run has counted them.
    outside_scope: int | None
    #: None for a mirror that only follows another: the feed keeps it current, not its own checks.
    refresh: RefreshStatus | None
    last_good_run: str | None
    last_good_run_age: float | None
    #: The last good run. For a follower, it is no later than the last good crawl of the primary.
    current_as_of: str | None
    current_as_of_age: float | None
    feed_serial: int
    conditional_writes: bool
    rebuilding: bool
    #: By origin.
    sources: dict[str, SourceStatus]


def refresh_requests(scope: Scope) -> int:
    """One for each document, and one to the resolver for a later version."""
    return len(scope.kinds) + 1


def schedule_of(pace: Pace, scope: Scope, ignored: Collection[str]) -> Schedule:
    return Schedule(pace.refresh_after, pace.refresh_max, scope.kinds, ignored)


def state_of(health: HostHealth) -> str:
    if health.is_refusing:
        return "refusing"
    if health.paused_until > time.time():
        return "paused"
    has_faults = health.failures or health.refusals or health.last_fault.startswith(UNUSABLE)
    return "failing" if has_faults or not health.last_answer else "ok"


def describe_mirror(
    descriptor: Descriptor, ledger: Ledger, config: Config, pace: Pace | None = None
) -> Overview:
    documents = ledger.tally("documents")
    not_in_queue = {JobState.PENDING: sum(ledger.wanted.count_listed().values())}
    jobs = count_by_status(ledger.tally("jobs") | not_in_queue, STATUS_OF_JOB)
    held = documents.get(Kind.BUNDLE, 0)
    last_good = unless_in_future(ledger.get(meta.LAST_GOOD_RUN))
    as_of = ledger.current_as_of()
    head = ledger.get(meta.FEED)
    return Overview(
        mirror_id=descriptor.mirror_id,
        layout=descriptor.layout,
        scope=descriptor.scope.model_copy(update={"implied": ()}),  # as the user gave it
        held=held,
        gone=ledger.refresh.count_gone(),
        documents={str(kind): documents.get(kind, 0) for kind in Kind},
        bytes=sum(ledger.tally("bytes").values()),
        queued=jobs[Status.PENDING],
        failing=jobs[Status.FAILING],
        lost=sum(ledger.wanted.count_lost().values()),
        missing=jobs[Status.MISSING],
        out_of_scope=jobs[Status.OUT_OF_SCOPE],
        outside_scope=ledger.get(meta.OUTSIDE_SCOPE),
        refresh=_refresh(descriptor.scope, ledger, pace or usual_pace(ledger, config), held),
        last_good_run=timestamp(last_good) if last_good else None,
        last_good_run_age=time.time() - last_good if last_good else None,
        current_as_of=timestamp(as_of) if as_of else None,
        current_as_of_age=time.time() - as_of if as_of else None,
        feed_serial=head.serial if head else 0,
        conditional_writes=ledger.get(meta.CONDITIONAL_WRITES),
        rebuilding=ledger.get(meta.SCAN) is not None,
        sources={origin: _source(health) for origin, health in ledger.hosts().items()},
    )


def _source(health: HostHealth) -> SourceStatus:
    return SourceStatus(
        state=state_of(health),
        last_answer=timestamp(health.last_answer) if health.last_answer else None,
        last_fault=health.last_fault or None,
        paused_until=timestamp(health.paused_until) if health.paused_until > time.time() else None,
    )


def _refresh(scope: Scope, ledger: Ledger, pace: Pace, held: int) -> RefreshStatus | None:
    if ledger.only_follows():
        return None
    now = time.time()
    schedule = schedule_of(pace, scope, ledger.get(IGNORED))
    due, oldest = ledger.refresh.backlog(schedule, now)
    overdue = None
    if oldest:
        number, checked_at, due_at = oldest
        overdue = OverdueRecord(number, timestamp(checked_at), now - due_at)
    return RefreshStatus(
        rate=pace.rate,
        after_seconds=schedule.after,
        max_seconds=max(schedule.after, schedule.longest),
        due=due,
        full_seconds=held * refresh_requests(scope) / pace.rate if pace.rate else None,
        oldest_overdue=overdue,
    )
