"""Which rows a `list` or an `export` is about: those of some seeds and lists, or of the whole mirror."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NoReturn

from mirror_spider.arxiv.sets import ALL, ArxivSet
from mirror_spider.catalog import record_rows
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.record_rows import EVERYTHING, IN_STORE, Filter, RecordRow
from mirror_spider.errors import UsageError
from mirror_spider.ledger.rows import Status, arxiv_target
from mirror_spider.lists import lists
from mirror_spider.lists.cells import first_doi
from mirror_spider.lists.columns import Rank, plain_name, rank_of
from mirror_spider.lists.entries import Category, Entry, Month, NamedPaper, OutOfScope, Row, Unreadable
from mirror_spider.lists.json_lists import flatten
from mirror_spider.seeds import NotCovered, Seed, ShortNumber, parse_seed


def seed_or_doi(text: str) -> Seed | ShortNumber | OutOfScope:
    """A publisher's DOI names no record, but it may have notices. Raises `BadIdentifier` for other text."""
    try:
        return parse_seed(text)
    except NotCovered as error:
        if error.doi is None:
            raise
        return OutOfScope(text, text, error.doi)


@dataclass(frozen=True)
class Selection:
    seeds: Sequence[Seed | ShortNumber | OutOfScope] = ()
    lists: Sequence[str] = ()
    column: str | None = None
    keep: Filter = EVERYTHING
    #: The categories that the lists have named so far. `named` fills it.
    categories_read: list[ArxivSet] = field(default_factory=list)

    @property
    def names_records(self) -> bool:
        return bool(self.seeds or self.lists)

    @property
    def goes_by_content(self) -> bool:
        """Whether what the documents say decides which rows it has. A list may show that only as it is read."""
        return self.keep != EVERYTHING or bool(self.categories_read)

    @property
    def is_everything(self) -> bool:
        return not self.names_records and self.keep == EVERYTHING


def select(catalog: Catalog, selection: Selection) -> Iterator[tuple[RecordRow, Row | None]]:
    """Each with the row of a list that named it, if one did."""
    keep = selection.keep
    if selection.names_records:
        return (pair for pair in named(catalog, selection) if keep.admits(pair[0]))
    wants_stored = not keep.statuses or {*IN_STORE, Status.FAILING}.intersection(keep.statuses)
    absent = filter(keep.admits, record_rows.absent(catalog, keep.statuses))
    stored = record_rows.stored(catalog, keep) if wants_stored else record_rows.without_bundle(catalog, keep)
    return ((row, None) for row in chain(stored, absent))


def named(catalog: Catalog, selection: Selection) -> Iterator[tuple[RecordRow, Row | None]]:
    """The rows of the seeds and lists, before the filter."""
    for seed in selection.seeds:
        for row in _rows_of(catalog, seed if isinstance(seed, OutOfScope) else NamedPaper(seed, "")):
            yield row, None
    knows_dois = catalog.ledger is not None and catalog.ledger.papers.has_dois()
    dois_count = knows_dois or selection.keep.notices
    for location in selection.lists:
        for listed in lists.read_rows(
            location, column=selection.column, download=_refuse_download, dois_count=dois_count
        ):
            doi = _doi_beside_id(listed)
            for entry in listed.entries:
                if isinstance(entry, Category):
                    selection.categories_read.append(ArxivSet.named(entry.name))
                for row in _rows_of(catalog, entry):
                    yield record_rows.with_doi(catalog, row, doi), listed


def _doi_beside_id(row: Row) -> str | None:
    """The publisher's DOI that a row gives beside its one paper. The fields are those that count in a row with none."""
    if len(row.entries) != 1 or not isinstance(row.entries[0], NamedPaper):
        return None
    fields: Iterable[tuple[str, str]] = zip(row.header, row.cells, strict=False)
    if row.record:  # an abstract may be an object with a field for each word
        searched = {key: value for key, value in row.record.items() if rank_of(f"{key}.") is not Rank.NEVER}
        fields = flatten(searched)
    addresses = [(name, value) for name, value in fields if rank_of(name) is Rank.ADDRESS]
    # A link or a nested field may name a data set or the journal.
    own = [value for name, value in addresses if plain_name(name) == "doi"]
    return first_doi([*row.addresses, *own, *(value for _, value in addresses), row.raw])


def _refuse_download(url: str, _: str | None) -> NoReturn:
    raise UsageError(
        f"A command that reads the mirror does not fetch {url}.", "Download it, and give the file."
    )


def _rows_of(catalog: Catalog, entry: Entry) -> Iterator[RecordRow]:
    match entry:
        case NamedPaper():
            yield record_rows.row_of(catalog, entry.seed)
        case Unreadable():
            yield RecordRow(Status.UNREADABLE, reason=entry.message)
        case OutOfScope():
            papers = catalog.ledger.papers.with_doi(entry.doi) if catalog.ledger and entry.doi else []
            rows = [record_rows.row_of(catalog, Seed(arxiv_target(paper))) for paper in papers]
            for row in rows or [
                RecordRow(Status.OUT_OF_SCOPE, reason="the row has no arXiv id or Pith Number")
            ]:
                yield record_rows.with_doi(catalog, row, entry.doi)
        case Month() | Category():
            found = _rows_in(catalog, entry)
            yield next(found, RecordRow(Status.UNKNOWN, reason="none of its papers is held"))
            yield from found


def _rows_in(catalog: Catalog, entry: Month | Category) -> Iterator[RecordRow]:
    """What is held of it, and then the other papers that the ledger knows to be in it."""
    papers, keep = catalog.ledger and catalog.ledger.papers, EVERYTHING
    listed: Iterable[str]
    if isinstance(entry, Month):
        yield from record_rows.stored(catalog, prefix=f"{entry.month}.")
        listed = catalog.ledger.papers_of_month(entry.month) if catalog.ledger else ()
    else:
        wanted = ArxivSet.named(entry.name)
        keep = keep if wanted.name == ALL else Filter(categories=(wanted.name,))
        yield from record_rows.stored(catalog, keep)
        listed = (paper for paper, names in papers.categories() if wanted.holds(names)) if papers else ()
    for paper in listed:
        row = record_rows.row_of(catalog, Seed(arxiv_target(paper)))
        # A held paper may have joined the category since.
        if not (catalog.numbers(arxiv_target(paper)) and keep.admits_paper(row)):
            yield row
