"""The pages that `serve` makes from the catalog. They need no script."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from mirror_spider.catalog import record_rows
from mirror_spider.catalog.open_catalog import Catalog, open_catalog
from mirror_spider.config import Config
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.limits import Limits
from mirror_spider.mirror.trust import load_keys
from mirror_spider.pith import Reason, Rejected
from mirror_spider.pith.documents import bundle_sha256_of
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.text import printable
from mirror_spider.web.page import key_entries, owner_of
from mirror_spider.web.rendering import render

log = logging.getLogger(__name__)

T = TypeVar("T")

#: What a reader can be told instead of a record, with its HTTP status.
STATUSES = {
    "not_an_identifier": 400,
    "bad_query": 400,
    "ambiguous": 400,
    "not_held": 404,
    "no_bundle": 404,
    "withdrawn": 410,
    "invalid": 500,
    "untrusted_key": 500,
    "indexing": 503,
    "could_not_ask": 503,
}


class NoRecord(Exception):
    def __init__(self, state: str, detail: str = "", number: str | None = None) -> None:
        super().__init__(state, detail)
        self.state, self.detail, self.number = state, detail, number


@dataclass(frozen=True)
class Results:
    rows: list[record_rows.RecordRow]
    #: False while the catalog is being built.
    is_complete: bool
    #: Documents that do not verify with this server's keys, and cannot be found.
    faulty: int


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

    def search(self, query: str) -> Future[Results]:
        def work(catalog: Catalog) -> Results:
            try:
                best = record_rows.search(catalog, query, self._limits.search_results)
                # On a full disk, `withdraw` may be able to delete a record but not to write anything.
                found = [row for row in best if row.number and catalog.is_stored(row.number)]
            except UsageError as error:
                raise NoRecord("bad_query", error.cause) from None
            return Results(found, catalog.is_current, catalog.count_faulty())

        return self._thread.submit(self._with_catalog, work)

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


def _number_of(catalog: Catalog, seed: Seed | ShortNumber) -> str:
    row = record_rows.row_of(catalog, seed)
    if row.status == record_rows.Status.WITHDRAWN:
        raise NoRecord("withdrawn", f"It was {row.reason}")
    if row.status == record_rows.Status.UNREADABLE:
        raise NoRecord("ambiguous", row.reason or "")
    if row.number:
        return row.number
    raise NoRecord("not_held" if catalog.is_current else "indexing")


def _record(catalog: Catalog, number: str) -> dict[str, Any]:
    _number_of(catalog, Seed(number))
    try:
        paper = catalog.get(number)
    except Rejected as rejection:
        state = "untrusted_key" if rejection.reason == Reason.UNTRUSTED_KEY else "invalid"
        raise NoRecord(state, f"{rejection.detail} ({rejection.reason})", number) from None
    if paper is None:
        raise NoRecord("not_held")
    if paper.bundle is None:
        raise NoRecord("no_bundle", number=number)
    key = catalog.mirror.keys.get(paper.bundle.key_id or "")
    versions = catalog.numbers(arxiv_target(paper.arxiv)) if paper.arxiv else []
    return {
        "paper": paper,
        "key": key,
        "owner": key and owner_of(key),
        "cites": catalog.cites(paper),
        "cited_by": catalog.cited_by(paper),
        "versions": [(catalog.version(other), other) for other in versions],
        "history": [(copy.stamp, bundle_sha256_of(copy)) for copy in reversed(catalog.history(paper.bundle))],
    }
