"""From what happened to a record, to its outcome."""

import pytest

from mirror_spider.crawl.jobs import Answer, FetchFault, JobPlan, JobResult, Retry
from mirror_spider.crawl.outcome import conclude
from mirror_spider.ledger.rows import HeldRecord, Job, JobReason
from mirror_spider.mirror.decide import Action
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind
from mirror_spider.run.outcomes import Outcome

NUMBER = "A" * 26
HELD = HeldRecord(NUMBER, None, (), {}, 0, 0, None, {}, True)


def answer(source, kind=Kind.BUNDLE, **said):
    return Answer(source, kind, kind, f"{source}/{kind}", **said)


GIVEN = answer("a", is_given=True)
MISS = answer("a")
DOWN = answer(
    "b", fault=FetchFault(Problem("b", FetchReason.UNREACHABLE, ""), host_wide=True, failure="b is out")
)
FORGED = answer("b", fault=FetchFault(Problem("b", "bad_signature", "")))


def happened(*answers, action=None, held=None):
    result = JobResult(JobPlan.of(Job(NUMBER, JobReason.SEED, held=held)), answers=list(answers))
    result.sought = frozenset({Kind.BUNDLE})
    result.actions[Kind.BUNDLE] = {action} - {None}
    result.served_by = "a" if GIVEN in answers else None
    return result


@pytest.mark.parametrize(
    ("result", "outcome", "retry", "checked_with", "is_gone", "failures"),
    [
        (happened(DOWN, GIVEN, action=Action.STORED), Outcome.STORED, Retry.NEVER, "a", False, []),
        (happened(MISS), Outcome.NOT_FOUND, Retry.NEVER, "a", False, []),
        (happened(MISS, held=HELD), Outcome.NOT_FOUND, Retry.NEVER, "a", True, []),
        (happened(MISS, FORGED, held=HELD), Outcome.FAILED, Retry.LATER, None, False, []),
        (happened(DOWN), Outcome.FAILED, Retry.NEXT_RUN, None, False, ["b is out"]),
        # From here on, a hinted mirror gave the copy.
        (happened(DOWN, action=Action.STORED), Outcome.STORED, Retry.NEVER, None, False, []),
        (
            happened(DOWN, action=Action.SAME, held=HELD),
            Outcome.UNCHANGED,
            Retry.NEVER,
            None,
            False,
            ["b is out"],
        ),
        (happened(MISS, action=Action.SAME, held=HELD), Outcome.UNCHANGED, Retry.NEVER, "a", True, []),
    ],
)
def test_only_a_named_sources_answer_is_a_check(result, outcome, retry, checked_with, is_gone, failures):
    found = conclude(result)
    assert (found.outcome, found.retry, found.checked_with) == (outcome, retry, checked_with)
    assert (found.is_gone, found.failures) == (is_gone, failures)
    assert bool(found.changed) == bool(checked_with)
    assert found.has_no_bundle == (outcome == Outcome.NOT_FOUND)


def test_a_job_that_kept_only_other_documents_still_has_no_bundle():
    result = happened(MISS, answer("a", Kind.RECORD, is_given=True))
    result.actions[Kind.RECORD].add(Action.STORED)
    found = conclude(result)
    assert (found.outcome, found.has_no_bundle) == (Outcome.STORED, True)
