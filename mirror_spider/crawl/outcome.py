"""From what happened to a record, to its outcome. No I/O happens here."""

from collections import defaultdict
from dataclasses import dataclass, field

from mirror_spider.crawl.jobs import Conclusion, Outcome, Retry
from mirror_spider.mirror.open_mirror import Action
from mirror_spider.net.fetch import FetchReason, Outage
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind

REFUSED = frozenset({Action.OUT_OF_SCOPE, Action.WITHDRAWN})
WRITTEN = frozenset({Action.STORED, Action.UPDATED})
UNCONFIRMED = (FetchReason.SOURCE_EMPTY, FetchReason.NO_RESOLVER)


@dataclass(frozen=True, slots=True)
class Fault:
    problem: Problem
    host_wide: bool = False
    outage: Outage | None = None


@dataclass(slots=True)
class Trace:
    """What happened to one record."""

    was_held: bool = False
    #: The kinds of document that were looked for.
    sought: set[Kind] = field(default_factory=set)
    actions: defaultdict[Kind, set[Action]] = field(default_factory=lambda: defaultdict(set))
    #: What went wrong at named sources. A mirror's faults are reported, but never fail a record.
    faults: defaultdict[Kind, list[Fault]] = field(default_factory=lambda: defaultdict(list))
    #: The first named source that gave the bundle, and the first that is believed not to have it.
    served_by: str | None = None
    denied_by: str | None = None
    #: What kept the search for a later version from its answer.
    version_faults: list[Fault] = field(default_factory=list)


def change_of(trace: Trace) -> Outcome | None:
    """What happened to the record in the store, if anything."""
    bundle = trace.actions[Kind.BUNDLE]
    written = WRITTEN & set().union(*trace.actions.values())
    if Action.STORED in bundle or (Kind.BUNDLE in trace.sought and not bundle and Action.STORED in written):
        return Outcome.STORED
    return Outcome.UPDATED if written else None


def conclude(trace: Trace) -> Conclusion:
    bundle, bundle_faults = trace.actions[Kind.BUNDLE], trace.faults[Kind.BUNDLE]
    if refused := bundle & REFUSED:
        return Conclusion(Outcome(min(refused)), checked_with=trace.served_by)

    # One source's "no" counts only if no other might have said "yes".
    checked_with = trace.served_by or (None if bundle_faults else trace.denied_by)
    kept = set().union(*trace.actions.values()) - REFUSED
    exists = kept or Kind.BUNDLE not in trace.sought
    faults = [fault for kind in Kind if not trace.actions[kind] for fault in trace.faults[kind]]
    faults += trace.version_faults
    # A mirror's good copy excuses sources that are down. What only they have is asked for again later.
    made_good = bool(bundle) and not checked_with
    outcome = change_of(trace) or (Outcome.UNCHANGED if exists else Outcome.NOT_FOUND)
    retry = Retry.NEVER
    if faults:
        outcome = outcome if made_good else Outcome.FAILED
        retry = Retry.NEXT_RUN if all(fault.host_wide for fault in faults) and not made_good else Retry.LATER

    # A mirror cannot confirm a held record, though.
    unanswered = faults + (bundle_faults if made_good and trace.was_held else [])
    is_gone = trace.was_held and bool(checked_with) and not trace.served_by
    return Conclusion(
        outcome,
        retry,
        cause=faults[0].problem if faults else None,
        checked_with=checked_with,
        changed=dict.fromkeys(Kind, True) if is_gone else _changes(trace, bool(checked_with)),
        is_gone=is_gone,
        outage=next((fault.outage for fault in unanswered if fault.outage), None),
        unconfirmed=next(
            (fault.problem for fault in unanswered if fault.problem.reason in UNCONFIRMED), None
        ),
    )


def _changes(trace: Trace, bundle_was_checked: bool) -> dict[Kind, bool]:
    answered = {kind for kind in trace.sought if trace.actions[kind] or not trace.faults[kind]}
    if not bundle_was_checked:
        answered.discard(Kind.BUNDLE)
    return {kind: bool(trace.actions[kind] & WRITTEN) for kind in answered}
