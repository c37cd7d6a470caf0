"""From what happened to a record, to its outcome. No I/O happens here.

- A miss or fault matters only if its goal was not reached at another source.
- One source's miss shows that a document does not exist only if no other source failed.
- A hinted mirror's good bundle excuses sources that failed. It is no check of a held record, though.
- A job whose faults all lie with whole sites keeps its place in the queue. Any other failed job backs off.
"""

from mirror_spider.crawl.jobs import LATER_VERSION, RESOLVER, Answer, Conclusion, Goal, JobResult, Retry
from mirror_spider.ledger.rows import JobReason
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.mirror.write import WRITTEN
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind
from mirror_spider.run.outcomes import Outcome

#: The copy is good, but this mirror does not keep it.
NOT_KEPT = frozenset({Action.OUT_OF_SCOPE, Action.WITHDRAWN})


def why_skipped(target: str, withdrawals: WithdrawalLog, ignored: Ignored) -> Outcome | None:
    """Set if no source is to be asked for a target."""
    if withdrawals.cover_target(target):
        return Outcome.WITHDRAWN
    return Outcome.IGNORED if ignored.cover_target(target) else None


def decisive_answers(result: JobResult) -> list[Answer]:
    """The misses and faults that the conclusion rests on."""
    return [
        answer for answer in result.answers if not answer.is_given and not _is_reached(answer.goal, result)
    ]


def _is_reached(goal: Goal, result: JobResult) -> bool:
    if goal == Kind.BUNDLE:
        return result.served_by is not None
    if isinstance(goal, Kind):
        return bool(result.actions[goal])
    if result.later_version:
        return True
    return any(answer.is_given for answer in result.answers if answer.goal == LATER_VERSION)


def gets_second_chance(result: JobResult) -> bool:
    """Whether a first try has missed. A resolver that failed for this paper alone is asked again at the second."""
    if not result.plan.has_second_chance or not result.lacks_bundle:
        return False
    if result.skipped:
        return False
    for answer in result.answers:
        if answer.has_failed:
            assert answer.fault
            if answer.fault.host_wide or answer.route != RESOLVER:
                return False
    return True


def change_of(result: JobResult) -> Outcome | None:
    """What happened to the record in the store, if anything."""
    if Action.STORED in result.actions[Kind.BUNDLE]:
        return Outcome.STORED
    changes = WRITTEN & set().union(*result.actions.values())
    if Action.STORED in changes and result.lacks_bundle:
        return Outcome.STORED
    return Outcome.UPDATED if changes else None


def conclude(result: JobResult) -> Conclusion:
    if result.skipped:
        return Conclusion(result.skipped)
    # A record file that is asked for by itself stands for its record.
    not_kept = result.actions[Kind.BUNDLE if Kind.BUNDLE in result.sought else Kind.RECORD] & NOT_KEPT
    if not_kept:
        return Conclusion(Outcome(min(not_kept)), checked_with=result.served_by)

    decisive = decisive_answers(result)
    failed_goals = {answer.goal for answer in decisive if answer.fault}
    #: The last miss for each goal that no source failed at.
    misses = {answer.goal: answer for answer in decisive if answer.goal not in failed_goals}

    conclusion = Conclusion(_outcome_of(result))
    _conclude_check(conclusion, result, failed_goals, misses.get(Kind.BUNDLE))
    if result.has_bundle:
        conclusion.absent = _absent_documents(result, misses)
    elif result.lacks_bundle and Kind.BUNDLE not in failed_goals:
        _conclude_no_bundle(conclusion, result, misses.get(Kind.BUNDLE))
    if failed_goals:
        _conclude_faults(conclusion, result, decisive)
    return conclusion


def _outcome_of(result: JobResult) -> Outcome:
    """The outcome if nothing has failed."""
    change = change_of(result)
    if change:
        return change
    kept = set().union(*result.actions.values()) - NOT_KEPT
    if result.lacks_bundle and not kept:
        return Outcome.NOT_FOUND
    return Outcome.UNCHANGED


def _conclude_check(
    conclusion: Conclusion, result: JobResult, failed_goals: set[Goal], bundle_miss: Answer | None
) -> None:
    """Say for which documents the named sources have answered."""
    conclusion.checked_with = result.served_by
    if bundle_miss:
        conclusion.checked_with = bundle_miss.source
        conclusion.is_gone = result.job.held is not None and result.job.reason != JobReason.FEED
    if conclusion.is_gone:
        conclusion.changed = dict.fromkeys(Kind, True)
        return
    answered = {kind for kind in result.sought if kind not in failed_goals}
    if not conclusion.checked_with:
        answered.discard(Kind.BUNDLE)
    conclusion.changed = {kind: bool(result.actions[kind] & WRITTEN) for kind in answered}


def _absent_documents(result: JobResult, misses: dict[Goal, Answer]) -> list[Problem]:
    problems = []
    for goal, miss in misses.items():
        if goal not in (Kind.BUNDLE, LATER_VERSION):
            detail = f"no source has the {goal.replace('_', ' ')} of {result.number}"
            problems.append(Problem.of(miss.url, FetchReason.NOT_FOUND, detail))
    return problems


def _conclude_no_bundle(conclusion: Conclusion, result: JobResult, miss: Answer | None) -> None:
    detail = f"no source has a bundle for {result.job.target}"
    if conclusion.is_gone:
        detail += " any more; the stored copy is kept"
    conclusion.has_no_bundle = True
    conclusion.cause = Problem.of(miss.url if miss else result.job.target, FetchReason.NOT_FOUND, detail)
    conclusion.absent = [conclusion.cause]


def _conclude_faults(conclusion: Conclusion, result: JobResult, decisive: list[Answer]) -> None:
    faults = [answer.fault for answer in decisive if answer.fault]
    failures = [fault.failure for fault in faults if fault.failure]
    is_from_hinted_mirror = result.has_bundle and not conclusion.checked_with
    if not is_from_hinted_mirror:
        conclusion.outcome = Outcome.FAILED
        conclusion.cause = faults[0].problem
        conclusion.failures = failures
        conclusion.retry = Retry.NEXT_RUN if all(fault.host_wide for fault in faults) else Retry.LATER
        return

    if result.job.held:
        conclusion.failures = failures  # the record has not been checked
    # What only the named sources have is asked for again later.
    for answer in decisive:
        if answer.fault and answer.goal != Kind.BUNDLE:
            conclusion.cause = answer.fault.problem
            conclusion.retry = Retry.LATER
            return
