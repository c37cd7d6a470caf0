"""What a mirror holds outside a scope.

A narrower scope only keeps new documents out, so what was stored before stays until `prune` removes it.

1. A record is judged by its signed categories and date. If they cannot be read, it stays.
2. A document that is named by its paper goes only with the last version of that paper. If there is none to judge
   it by, it stays.
3. With `--only bundles`, every other document is outside.
"""

from collections.abc import Callable, Iterator, Sequence

from mirror_spider.ledger.database import Ledger, scratch_database
from mirror_spider.ledger.holdings import Classified
from mirror_spider.mirror.copies import day_submitted, verified_or_none
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.store.layout import DocRef

_AT_ONCE = 500
_TABLES = """
CREATE TABLE records (number PRIMARY KEY, paper, version, is_whole) WITHOUT ROWID;
CREATE TABLE documents (kind, name, size, PRIMARY KEY (kind, name)) WITHOUT ROWID;
"""


class OutsideScope:
    """`find` fills it. It is kept on disk, since it may be most of the mirror."""

    def __init__(self, mirror: OpenMirror, ledger: Ledger, scope: Scope) -> None:
        #: How many records could not be judged.
        self.unreadable = 0
        self._mirror = mirror
        self._ledger = ledger
        self._scope = scope
        self._db = scratch_database(_TABLES)

    def close(self) -> None:
        self._db.close()

    def find(self, should_stop: Callable[[], bool]) -> bool:
        """False if it was stopped. Only reading bundles takes long enough for that, and each is read only once."""
        holdings = self._ledger.holdings
        after = ""
        while self._scope.is_partial and (rows := holdings.classified(after, _AT_ONCE)):
            after = rows[-1].number
            unknown = [row for row in rows if row.categories is None and not self._is_plainly_inside(row)]
            for row in [*rows, *self._read(unknown)]:
                if row.categories is not None and not self._scope.covers(
                    row.categories.split(), row.submitted
                ):
                    self._add_record(row)
            if unknown and should_stop():
                return False
        for (paper,) in self._db.execute("SELECT DISTINCT paper FROM records WHERE paper NOTNULL"):
            if all(map(self._has_record, holdings.versions_of(ArxivId(paper)))):
                self._add_documents(paper)
        for kind in Kind:
            if not self._scope.keeps(kind):
                self._add_kind(kind)
        return True

    def _is_plainly_inside(self, row: Classified) -> bool:
        return self._scope.covers([row.primary_category], None)

    def _read(self, rows: Sequence[Classified]) -> Iterator[Classified]:
        """The ledger lacks the categories of a record without a bundle, and of one that an earlier release stored."""
        refs = [DocRef(Kind.BUNDLE if row.has_bundle else Kind.RECORD, row.number) for row in rows]
        found = self._mirror.store.read_many([ref.key for ref in refs])
        for row, ref, stored in zip(rows, refs, found, strict=True):
            document = verified_or_none(stored, self._mirror.keys, ref)
            if document is None:
                self.unreadable += 1
                continue
            known = row._replace(categories=" ".join(document.categories), submitted=day_submitted(document))
            if isinstance(self._mirror, LockedMirror):
                self._ledger.holdings.set_classification(known)
            yield known

    def _has_record(self, number: str) -> bool:
        return self._db.execute("SELECT 1 FROM records WHERE number = ?", (number,)).fetchone() is not None

    def _add_record(self, row: Classified) -> None:
        self._db.execute("INSERT INTO records VALUES (?, ?, ?, 1)", (row.number, row.paper, row.version))
        self._add_documents(row.number)

    def _add_documents(self, name: str) -> None:
        self._db.executemany(
            "INSERT INTO documents VALUES (?, ?, ?)", self._ledger.holdings.sizes_of_name(name)
        )

    def _add_kind(self, kind: Kind) -> None:
        holdings = self._ledger.holdings
        for document in holdings.sizes_of_kind(kind):
            self._db.execute("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)", document)
            name = document[1]
            for number in holdings.versions_of(ArxivId(name)) if kind.is_named_by_paper else [name]:
                self._db.execute("INSERT OR IGNORE INTO records VALUES (?, NULL, NULL, 0)", (number,))

    def __contains__(self, ref: object) -> bool:
        if not isinstance(ref, DocRef):
            return False
        return (
            self._db.execute("SELECT 1 FROM documents WHERE kind = ? AND name = ?", ref).fetchone()
            is not None
        )

    def count_records(self, *, whole_only: bool = False) -> int:
        """Those with any document outside the scope, or those with all of them."""
        return int(
            self._db.execute("SELECT count(*) FROM records WHERE is_whole >= ?", (whole_only,)).fetchone()[0]
        )

    def count_documents_and_bytes(self) -> tuple[int, int]:
        count, size = self._db.execute("SELECT count(*), total(size) FROM documents").fetchone()
        return count, int(size)

    def batches(self) -> Iterator[list[DocRef]]:
        """The bundles come last. As long as a bundle is held, the rest of its record can be found.

        A paper's latest version comes after its others, so that none of those ever seems to be the latest.
        """
        query = (
            "SELECT name FROM documents LEFT JOIN records ON number = name WHERE kind = ? ORDER BY version"
        )
        for kind in reversed(Kind):
            names = self._db.execute(query, (kind,))
            while batch := names.fetchmany(_AT_ONCE):
                yield [DocRef(kind, name) for (name,) in batch]

    def arxiv_of(self, number: str) -> ArxivId | None:
        paper, version = self._db.execute(
            "SELECT paper, version FROM records WHERE number = ?", (number,)
        ).fetchone()
        return ArxivId(paper, version) if paper else None
