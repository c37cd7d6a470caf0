"""Counting documents that arrive one by one, from files and packs, as the records that they belong to."""

from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.mirror.decide import Action
from mirror_spider.pith import Kind
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run

_UNCHANGED = (Action.SAME, Action.STALE, Action.CONFLICT)


def record_of(run: Run, kind: Kind, name: str) -> str | None:
    """The number of the held record that a document belongs to."""
    numbers = run.ledger.holdings.numbers(arxiv_target(name) if kind.is_named_by_paper else name)
    return numbers[0] if numbers else None


def count_document(run: Run, kind: Kind, name: str, action: Action) -> None:
    outcome = Outcome.UNCHANGED if action in _UNCHANGED else Outcome(action)
    record = None if kind == Kind.BUNDLE else record_of(run, kind, name)
    if record and outcome == Outcome.STORED:
        outcome = Outcome.UPDATED  # a new document of a record that was there
    run.report.count(record or name, outcome, clears_failure=kind == Kind.BUNDLE)
