"""From what happened to a record, to its outcome."""

import pytest

from mirror_spider.crawl.jobs import Outcome, Retry
from mirror_spider.crawl.outcome import Fault, Trace, conclude
from mirror_spider.mirror.open_mirror import Action
from mirror_spider.net.fetch import FetchReason, Outage
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind

OUTAGE = Outage("source", "HTTP 502")
DOWN = Fault(Problem("source", FetchReason.UNREACHABLE, ""), host_wide=True, outage=OUTAGE)
FORGED = Fault(Problem("source", "bad_signature", ""))


def trace(action=None, fault=None, **facts):
    result = Trace(sought={Kind.BUNDLE}, **facts)
    result.actions[Kind.BUNDLE] = {action} - {None}
    result.faults[Kind.BUNDLE] = [fault] if fault else []
    return result


@pytest.mark.parametrize(
    ("happened", "outcome", "retry", "checked_with", "is_gone", "outage"),
    [
        (trace(Action.STORED, served_by="a"), Outcome.STORED, Retry.NEVER, "a", False, None),
        (trace(denied_by="a"), Outcome.NOT_FOUND, Retry.NEVER, "a", False, None),
        (trace(denied_by="a", was_held=True), Outcome.NOT_FOUND, Retry.NEVER, "a", True, None),
        (trace(fault=FORGED, denied_by="a", was_held=True), Outcome.FAILED, Retry.LATER, None, False, None),
        (trace(fault=DOWN), Outcome.FAILED, Retry.NEXT_RUN, None, False, OUTAGE),
        # From here on, a hinted mirror gave the copy.
        (trace(Action.STORED, DOWN), Outcome.STORED, Retry.NEVER, None, False, None),
        (trace(Action.SAME, DOWN, was_held=True), Outcome.UNCHANGED, Retry.NEVER, None, False, OUTAGE),
        (trace(Action.SAME, denied_by="a", was_held=True), Outcome.UNCHANGED, Retry.NEVER, "a", True, None),
    ],
)
def test_only_a_named_sources_answer_is_a_check(happened, outcome, retry, checked_with, is_gone, outage):
    found = conclude(happened)
    assert (found.outcome, found.retry, found.checked_with) == (outcome, retry, checked_with)
    assert (found.is_gone, found.outage) == (is_gone, outage)
    assert bool(found.changed) == bool(checked_with)
