"""Whether an answer about a whole category can be complete. It cannot unless the category has been listed here."""

from collections.abc import Iterator

from mirror_spider.arxiv.sets import ArxivSet, sets_for
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.selection import Selection
from mirror_spider.ledger.rows import Status, arxiv_target
from mirror_spider.mirror.saved_lists import category_in
from mirror_spider.text import counted


def gaps_in(catalog: Catalog, selection: Selection) -> Iterator[str]:
    """A message for each category of which the selection may lack rows, with the command that would list it."""
    wanted = [category for category in map(category_in, selection.lists) if category]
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
