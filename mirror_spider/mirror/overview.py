"""The state of a mirror, from running totals and indexes, so that it is quick at any size."""

import time
from collections.abc import Collection
from itertools import islice
from typing import Any

from mirror_spider.config import Config
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import Pace
from mirror_spider.ledger.refresh import Schedule
from mirror_spider.ledger.rows import HostHealth, JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Descriptor, Scope
from mirror_spider.mirror.pace import IGNORED, usual_pace
from mirror_spider.net.host import UNUSABLE
from mirror_spider.pith import Kind
from mirror_spider.text import timestamp

_FAILING_SHOWN = 10
_RUNS_SHOWN = 5


def refresh_requests(scope: Scope) -> int:
    """One for each document, and one to the resolver for a later version."""
    return len(scope.kinds) + 1


def schedule_of(pace: Pace, scope: Scope, ignored: Collection[str]) -> Schedule:
    return Schedule(pace.refresh_after, pace.refresh_max, scope.kinds, ignored)


def state_of(health: HostHealth) -> str:
    if health.refusals >= LIMITS.refusals_before_stop:
        return "refusing"
    if health.paused_until > time.time():
        return "paused"
    has_faults = health.failures or health.refusals or health.last_fault.startswith(UNUSABLE)
    return "failing" if has_faults or not health.last_answer else "ok"


def describe_mirror(
    descriptor: Descriptor, ledger: Ledger, config: Config, pace: Pace | None = None
) -> dict[str, Any]:
    documents, jobs = ledger.tally("documents"), ledger.tally("jobs")
    held = documents.get(Kind.BUNDLE, 0)
    last_good = ledger.get(meta.LAST_GOOD_RUN)
    return {
        "mirror_id": descriptor.mirror_id,
        "layout": descriptor.layout,
        "scope": descriptor.scope.model_dump(mode="json"),
        "held": held,
        "gone": ledger.refresh.count_gone(),
        "documents": {str(kind): documents.get(kind, 0) for kind in Kind},
        "bytes": sum(ledger.tally("bytes").values()),
        "queued": jobs.get(JobState.QUEUED, 0) + jobs.get(JobState.ACTIVE, 0),
        "failing": jobs.get(JobState.FAILED, 0) + jobs.get(JobState.PENDING, 0),
        "lost": sum(ledger.wanted.lost().values()),
        "missing": jobs.get(JobState.MISSING, 0),
        "out_of_scope": jobs.get(JobState.OUT_OF_SCOPE, 0),
        "refresh": _refresh(descriptor.scope, ledger, pace or usual_pace(ledger, config), held),
        "last_good_run": last_good and timestamp(last_good),
        "last_good_run_age": last_good and time.time() - last_good,
        "feed_serial": head.serial if (head := ledger.get(meta.FEED)) else 0,
        "conditional_writes": ledger.get(meta.CONDITIONAL_WRITES),
        "rebuilding": ledger.get(meta.SCAN) is not None,
        "sources": {
            origin: {
                "state": state_of(health),
                "last_answer": timestamp(health.last_answer) if health.last_answer else None,
                "last_fault": health.last_fault or None,
                "paused_until": timestamp(health.paused_until) if health.paused_until > time.time() else None,
            }
            for origin, health in ledger.hosts().items()
        },
    }


def describe_troubles(ledger: Ledger) -> dict[str, Any]:
    failing = [
        {
            "target": target,
            "reason": reason,
            "detail": detail,
            "attempts": attempts,
            "next_try": timestamp(at),
        }
        for state in (JobState.FAILED, JobState.PENDING)
        for target, reason, detail, attempts, at in ledger.queue.in_state(state, _FAILING_SHOWN)
    ]
    still_gone = (gone for gone in ledger.refresh.disappearances() if gone.until is None)
    return {
        "failure_reasons": ledger.queue.failure_reasons(),
        "failing_records": failing[:_FAILING_SHOWN],
        "gone_records": [
            {"number": gone.number, "since": timestamp(gone.since)}
            for gone in islice(still_gone, _FAILING_SHOWN)
        ],
        "runs": ledger.recent_runs(_RUNS_SHOWN),
    }


def _refresh(scope: Scope, ledger: Ledger, pace: Pace, held: int) -> dict[str, Any] | None:
    """None for a mirror that only follows another: its feed keeps it current, not its own checks."""
    if ledger.get(meta.PACE) is None and ledger.get(meta.UPSTREAMS):
        return None
    now, schedule = time.time(), schedule_of(pace, scope, ledger.get(IGNORED))
    due, oldest = ledger.refresh.backlog(schedule, now)
    return {
        "rate": pace.rate,
        "after_seconds": schedule.after,
        "max_seconds": max(schedule.after, schedule.longest),
        "due": due,
        "full_seconds": held * refresh_requests(scope) / pace.rate if pace.rate else None,
        "oldest_overdue": oldest
        and {"number": oldest[0], "checked": timestamp(oldest[1]), "seconds": now - oldest[2]},
    }
