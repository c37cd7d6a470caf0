"""Whether an answer can be complete. An empty one must not pass for good news.

Most statuses need the ledger, and a whole category needs to have been listed here.
"""

from collections.abc import Iterable, Iterator

from mirror_spider.arxiv.sets import ArxivSet, sets_for
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.selection import Selection
from mirror_spider.errors import UsageError
from mirror_spider.ledger.rows import STATUS_OF_JOB, Status, arxiv_target
from mirror_spider.mirror.saved_lists import category_in
from mirror_spider.text import counted


def require_ledger(catalog: Catalog, statuses: Iterable[Status]) -> None:
    """Raises `UsageError` if there is none, and one of these statuses comes from it."""
    for status in statuses:
        if catalog.ledger is None and status in STATUS_OF_JOB.values():
            raise UsageError(
                f"Only the mirror's ledger knows what is {status}, and there is none here.", "Check --state."
            )


def why_unsound(catalog: Catalog, selection: Selection) -> str | None:
    """Set if a document that does not verify may belong to the selection without being among its rows."""
    faulty = catalog.count_faulty() if selection.goes_by_content else 0
    if not faulty:
        return None
    return f"The selection cannot be made, because {counted(faulty, 'stored document')} did not verify."


def gaps_in(catalog: Catalog, selection: Selection) -> Iterator[str]:
    """A message for each kind of row that the selection may lack, with what to do about it.

    Call this after the rows have been read.
    """
    if catalog.ledger is None and Status.FAILING in selection.keep.statuses:
        yield "Only the mirror's ledger knows what could not be fetched, and there is none here. Check --state."
    # `--limit` may have ended the reading before a list's turn.
    named = filter(None, map(category_in, selection.lists))
    wanted = list(dict.fromkeys([*named, *selection.categories_read]))
    asks_what_is_missing = Status.MISSING in selection.keep.statuses
    if asks_what_is_missing and not selection.names_records:
        wanted = sets_for(selection.keep.categories)
    listed = [ArxivSet(name) for name in catalog.ledger.papers.listed_sets()] if catalog.ledger else []
    for category in wanted:
        command = f"`mirror-spider sync --list {category.as_list}`"
        if not category.is_within(listed):
            yield f"{category} has never been listed here, so some of its papers may be left out. Run {command}."
        elif asks_what_is_missing and (unasked := _count_unasked(catalog, category)):
            papers = counted(unasked, "paper")
            yield f"Nothing has asked for {papers} of {category}, so more may be missing. Run {command}."


def _count_unasked(catalog: Catalog, category: ArxivSet) -> int:
    ledger = catalog.ledger
    assert ledger
    targets = (arxiv_target(paper) for paper, names in ledger.papers.categories() if category.holds(names))
    return sum(
        not (ledger.holdings.numbers(target) or ledger.standing(target) or catalog.withdrawal_of(target))
        for target in targets
    )
