"""The pages that `serve` makes from the catalog. They need no script."""

import logging
import math
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from mirror_spider.catalog import record_rows
from mirror_spider.catalog.descriptions import Notice, Paper
from mirror_spider.catalog.open_catalog import Catalog, open_catalog
from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.ledger.rows import Status, arxiv_target
from mirror_spider.limits import Limits
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.trust import load_keys
from mirror_spider.pith import Kind, Reason, Rejected, parse_json
from mirror_spider.pith.documents import bundle_sha256_of
from mirror_spider.pith.fields import text_at
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.store import layout
from mirror_spider.text import printable
from mirror_spider.web.page import key_entries, key_ids_in, owner_of
from mirror_spider.web.rendering import render

log = logging.getLogger(__name__)

T = TypeVar("T")

#: What a reader can be told instead of a record, with its HTTP status.
STATUSES = {
    "not_an_identifier": 400,
    "bad_query": 400,
    "ambiguous": 400,
    "no_page": 404,
    "not_held": 404,
    "no_bundle": 404,
    "withdrawn": 410,
    "invalid": 500,
    "untrusted_key": 500,
    "indexing": 503,
    "could_not_ask": 503,
}


class NoRecord(Exception):
    def __init__(
        self,
        state: str,
        detail: str = "",
        number: str | None = None,
        versions: Sequence[tuple[int | None, str]] = (),
        notices: Sequence[Notice] = (),
    ) -> None:
        super().__init__(state, detail)
        self.state = state
        self.detail = detail
        self.number = number
        #: The paper's other versions that are held, each with its ID.
        self.versions = versions
        #: Held papers may have notices about one that is not.
        self.notices = notices


@dataclass(frozen=True)
class Results:
    rows: list[record_rows.RecordRow]
    #: False while the catalog is being built.
    is_complete: bool
    #: Documents that do not verify with this server's keys, and cannot be found.
    faulty: int
    page: int
    #: Only a search for papers counts them.
    total: int = 0
    pages: int = 0


class _Closing(Exception):
    pass


class Browsing:
    """The catalog is opened by the first reader, so a server that only programs use never builds it."""

    def __init__(self, config: Config, limits: Limits) -> None:
        self._config = config
        self._limits = limits
        self._keys = key_entries(load_keys(config.trust))
        self._thread = ThreadPoolExecutor(1)
        self._opened = ExitStack()
        self._catalog: Catalog | None = None
        self._builder = ThreadPoolExecutor(1)
        self._building: Future[None] | None = None
        self._closing = threading.Event()

    def close(self) -> None:
        self._closing.set()
        self._thread.submit(self._opened.close)
        for pool in (self._thread, self._builder):
            pool.shutdown(wait=False)

    def search_records(self, query: str, page: int) -> Future[Results]:
        """The rows of the `search` command, for programs."""
        size = self._limits.search_results

        def work(catalog: Catalog) -> Results:
            rows = islice(record_rows.search(catalog, query, page * size), (page - 1) * size, None)
            return _results(catalog, rows, page)

        return self._thread.submit(self._with_catalog, work)

    def search_papers(self, query: str, page: int) -> Future[Results]:
        """One row for each paper, and their total. A page past the last gives the first."""
        size = self._limits.search_results

        def work(catalog: Catalog, page: int) -> Results:
            rows, total = record_rows.search_papers(catalog, query, (page - 1) * size, size)
            if page > 1 and not total:
                return work(catalog, 1)
            return replace(_results(catalog, rows, page), total=total, pages=math.ceil(total / size))

        return self._thread.submit(self._with_catalog, lambda catalog: work(catalog, page))

    def find(self, seed: Seed | ShortNumber) -> Future[str]:
        """The ID that a seed means, or `NoRecord`."""
        return self._thread.submit(self._with_catalog, lambda catalog: _number_of(catalog, seed))

    def record_page(self, root: str, number: str) -> Future[bytes]:
        def work(catalog: Catalog) -> bytes:
            return self.render("served_record.html", root, **_record(catalog, number))

        return self._thread.submit(self._with_catalog, work)

    def render(self, template: str, root: str, query: str = "", **values: object) -> bytes:
        return render(template, root=root, keys=self._keys, query=query, **values)

    def _with_catalog(self, work: Callable[[Catalog], T]) -> T:
        if self._catalog and self._catalog.db.is_deleted:
            self._catalog = None
            self._opened.close()
        if self._catalog is None:
            self._catalog = self._opened.enter_context(open_catalog(self._config, with_ledger=False))
        try:
            self._catalog.refresh(wait=False)
            if not self._catalog.is_current and (self._building is None or self._building.done()):
                self._building = self._builder.submit(self._build)
            return work(self._catalog)
        except sqlite3.DatabaseError:
            self._catalog = None
            with self._opened:  # which deletes a damaged catalog, and explains
                raise

    def _build(self) -> None:
        def progress(*_: object) -> None:
            if self._closing.is_set():
                raise _Closing

        try:
            with suppress(_Closing), open_catalog(self._config, progress, with_ledger=False) as catalog:
                catalog.refresh()
        except MirrorError as error:
            log.warning("Cannot build the catalog: %s", printable(str(error)))


def _results(catalog: Catalog, rows: Iterable[record_rows.RecordRow], page: int) -> Results:
    # On a full disk, `withdraw` may be able to delete a record but not to write anything.
    stored = [row for row in rows if row.number and catalog.is_stored(row.number)]
    return Results(stored, catalog.is_current, catalog.count_faulty(), page)


def _number_of(catalog: Catalog, seed: Seed | ShortNumber) -> str:
    row = record_rows.row_of(catalog, seed)
    if row.status == Status.WITHDRAWN:
        raise NoRecord("withdrawn", f"It was {row.reason}")
    if row.status == Status.UNREADABLE:
        raise NoRecord("ambiguous", row.reason or "")
    if row.number:
        return row.number
    if not catalog.is_current:
        raise NoRecord("indexing")
    notices = list(map(catalog.notices.reader(), catalog.notices.find(row.names)))
    raise NoRecord("not_held", versions=_versions(catalog, row.arxiv), notices=notices)


def _versions(catalog: Catalog, paper: str | None) -> list[tuple[int | None, str]]:
    numbers = catalog.numbers(arxiv_target(paper)) if paper else []
    return [(catalog.version(number), number) for number in numbers]


def _lacks_a_trust_file(mirror: OpenMirror, number: str) -> bool:
    """Whether the bundle names a key that the mirror's last run had, and this server was not given."""
    bundle = mirror.store.read(layout.key_for(Kind.BUNDLE, number))
    key_id = text_at(parse_json(bundle), "bundle_signature", "key_id") if bundle else ""
    of_last_run = key_ids_in(mirror.store.read(layout.RECORD_PAGE) or b"")
    return key_id in of_last_run and mirror.keys.get(key_id) is None


def _noticed_by(paper: Paper) -> list[str]:
    """The papers in whose citation records the page's script can find and check the notices about this one."""
    keys = [notice.found_in[0] for notice in paper.notices if not (notice.work or notice.signed)]
    return sorted({document.name for document in map(layout.document_of, keys) if document})


def _record(catalog: Catalog, number: str) -> dict[str, Any]:
    _number_of(catalog, Seed(number))
    damaged: list[Kind] = []
    try:
        paper = next(catalog.papers([number], damaged), None)
    except Rejected as rejection:
        is_unchecked = rejection.reason == Reason.UNTRUSTED_KEY and _lacks_a_trust_file(
            catalog.mirror, number
        )
        state = "untrusted_key" if is_unchecked else "invalid"
        raise NoRecord(state, f"{rejection.detail} ({rejection.reason})", number) from None
    if paper is None and damaged:
        raise NoRecord("invalid")
    if paper is None:
        raise NoRecord("not_held")
    if paper.bundle is None:
        raise NoRecord("no_bundle", number=number)
    key = catalog.mirror.keys.get(paper.bundle.key_id or "")
    return {
        "paper": paper,
        "key": key,
        "owner": key and owner_of(key),
        "cites": catalog.cites(paper),
        "cited_by": catalog.cited_by(paper),
        "versions": _versions(catalog, paper.arxiv),
        "damaged": damaged,
        "noticed_by": _noticed_by(paper),
        "known_as": sorted(catalog.notices.all_names([paper.arxiv or paper.number])),
        "history": [(copy.stamp, bundle_sha256_of(copy)) for copy in reversed(catalog.history(paper.bundle))],
    }
