"""Taking a snapshot of some records, and opening a catalog of a snapshot's papers.

That catalog is built from the snapshot's copies alone. So an export or a search through it gives the same answer on
any mirror, however much has changed since.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mirror_spider.batching import batches
from mirror_spider.catalog.catalog_file import Database
from mirror_spider.catalog.coverage import why_unsound
from mirror_spider.catalog.indexer import Copy, Indexer
from mirror_spider.catalog.open_catalog import Catalog, first_with_bundle
from mirror_spider.catalog.record_rows import IN_STORE, RecordRow
from mirror_spider.catalog.selection import Selection, named, select
from mirror_spider.catalog.update import READ_AT_ONCE
from mirror_spider.config import Config
from mirror_spider.dates import with_first_day
from mirror_spider.errors import Exit, MirrorError, UsageError
from mirror_spider.feed.signing import FeedKey
from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.lists.entries import NamedPaper, Row
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.opening import reading, require_store
from mirror_spider.mirror.private_files import require_outside_store
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import arxiv_or_none, parse_time
from mirror_spider.seeds import Seed
from mirror_spider.snapshots.frozen_mirror import FrozenMirror
from mirror_spider.snapshots.inventory import HeldCopy, Inventory, OnProgress
from mirror_spider.snapshots.snapshot_file import (
    SnapshotHeader,
    load_snapshot,
    write_snapshot,
)
from mirror_spider.store.layout import DocRef, documents_of_record
from mirror_spider.text import counted, timestamp

log = logging.getLogger(__name__)

#: So many documents are named in the log. The error gives the total.
_MOST_NAMED = 1000


class Incomplete(MirrorError):
    exit_code = Exit.FAILURES


@dataclass(frozen=True)
class SnapshotResult:
    file: str
    digest: str | None
    records: int
    documents: int
    taken: str | None
    at: str | None
    signed: bool
    #: Rows of the lists whose record is not held.
    not_held: int


def parse_at(text: str) -> float:
    """In whole seconds, as the snapshot states it."""
    text = text.strip()
    moment = parse_time(with_first_day(text))
    if moment is None or moment.timestamp() < 0:
        raise UsageError(f"{text[:80]!r} is not a date.", "Give --at 2026-06-30 or --at 2026-06-30T12:00Z.")
    at = moment.timestamp() // 1
    if at > time.time():
        raise UsageError(f"{timestamp(at)} is in the future.", "For the present holdings, leave --at out.")
    return at


def check_snapshot_path(file: str, store: str) -> Path:
    if "://" in file or file in ("", "-"):
        raise UsageError("A snapshot goes to a file on this machine.", "Give the name of a new file.")
    require_outside_store("The snapshot", file, store)
    path = Path(file).expanduser().resolve()
    if path.exists():
        raise UsageError(f"{path} exists, and a snapshot replaces nothing.", "Give the name of a new file.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.", "Create it, or give another file.")
    return path


def take_snapshot(
    catalog: Catalog, selection: Selection, path: Path, *, at: float | None, key: FeedKey, ignored: Ignored
) -> SnapshotResult:
    """The catalog is brought up to date only if the selection needs it."""
    with closing(Inventory()) as held, closing(Inventory()) as chosen:
        faults = []
        if at is None:
            faults = held.read_present(catalog.mirror, catalog.progress)
        else:
            held.read_past(catalog.mirror, at, catalog.progress)
        inventory = held
        not_held = 0
        if not selection.is_everything:
            held.add(copy for copy, _ in faults)
            catalog.refresh()
            not_held = _choose(catalog, selection, held, chosen)
            if cause := why_unsound(catalog, selection):
                raise Incomplete(cause, "No snapshot was written. Check --trust, and run `audit --repair`.")
            faults = [(copy, fault) for copy, fault in faults if chosen.get(copy.ref)]
            inventory = chosen
        inventory.remove(copy.key for copy, _ in faults)

        shortfall = _Shortfall(catalog.mirror, ignored)
        for copy, fault in faults:
            shortfall.note(copy, fault, _versions_in(held, copy.name))
        if shortfall.conclude():
            raise Incomplete(
                f"The mirror has lost or damaged {counted(shortfall.count, 'document')}, so no snapshot was written.",
                "Check --trust, and run `audit --repair`. Or leave them out with --ignore.",
            )
        header = SnapshotHeader.of(inventory, at=at, key=key)
        write_snapshot(path, header, inventory)
        records, documents = inventory.count()
    return SnapshotResult(
        file=str(path),
        digest=header.get("digest"),
        records=records,
        documents=documents,
        taken=header.get("taken"),
        at=header.get("at"),
        signed=header.get("signature") is not None,
        not_held=not_held,
    )


def _versions_in(held: Inventory, paper: str) -> dict[str, int | None]:
    copies = (held.get(ref) for number in held.numbers_of(paper) for ref in documents_of_record(number, None))
    return {copy.name: copy.paper.version if copy.paper else None for copy in filter(None, copies)}


def _choose(catalog: Catalog, selection: Selection, held: Inventory, chosen: Inventory) -> int:
    """Put the selected records' copies into `chosen`. Gives the number of listed records that are not held."""
    not_held = 0
    for row, listed in (named if selection.names_records else select)(catalog, selection):
        number = _held_number(catalog, held, row, listed)
        if number is None:
            not_held += selection.names_records
        elif selection.keep.admits(row):
            refs = documents_of_record(number, arxiv_or_none(row.arxiv))
            chosen.add(filter(None, map(held.get, refs)))
    return not_held


def _held_number(catalog: Catalog, held: Inventory, row: RecordRow, listed: Row | None) -> str | None:
    """A list's arXiv id without a version means the latest version that was held at the snapshot's time."""
    if row.number is None or not (row.status in IN_STORE or row.is_faulty):
        return None
    numbers = [row.number]
    if listed and row.arxiv:
        paper = arxiv_target(row.arxiv)
        seeds = (entry.seed for entry in listed.entries if isinstance(entry, NamedPaper))
        if any(isinstance(seed, Seed) and seed.target == paper for seed in seeds):
            numbers = catalog.numbers(paper)
    return first_with_bundle(numbers, lambda ref: held.get(ref) is not None)


class _Shortfall:
    """Names and counts the documents that cannot be had, apart from those that --ignore excuses."""

    def __init__(self, mirror: OpenMirror, ignored: Ignored) -> None:
        self._withdrawals = mirror.withdrawals
        self._ignored = ignored
        self.count = 0
        self._excused = 0

    def conclude(self) -> int:
        """The number that are not excused."""
        if self._excused:
            log.warning("Left out by --ignore: %s that cannot be had.", counted(self._excused, "document"))
        return self.count

    def note(self, copy: HeldCopy, fault: str, versions: Mapping[str, int | None]) -> None:
        """`versions` are the numbers that share it, if it is named by its paper."""
        paper = copy.paper
        withdrawal = self._withdrawals.covering(copy.name, paper)
        if withdrawal:
            # The mirror no longer has the documents that would link the paper and its numbers.
            paper = paper or arxiv_or_none(withdrawal.of_paper)
            versions = {**dict.fromkeys(withdrawal.numbers), **versions}
        if copy.ref.kind.is_named_by_paper:
            is_ignored = self._ignored.cover_versions(copy.name, versions)
        else:
            is_ignored = self._ignored.cover(copy.name, paper)
        if is_ignored:
            self._excused += 1
            return
        self.count += 1
        if self.count <= _MOST_NAMED:
            log.error(
                "%s%s: %s.",
                copy.key,
                f" (arXiv:{paper})" if paper and paper.paper != copy.name else "",
                fault,
            )


class FrozenCatalog(Catalog):
    """Only the withdrawals can change what it holds."""

    def __init__(
        self, mirror: FrozenMirror, db: Database, progress: OnProgress, header: SnapshotHeader
    ) -> None:
        super().__init__(mirror, db, progress)
        self.header = header
        self.is_current = True

    def refresh(self, *, wait: bool = True) -> None:
        require_store(self.mirror.store)
        self.mirror.reload_withdrawals()
        self.db.purge(self.mirror)

    def _has(self, ref: DocRef) -> bool:
        """Each copy was found when the catalog was opened, perhaps in the history."""
        return self.db.holds(*ref)


@contextmanager
def open_frozen_catalog(
    file: str, config: Config, progress: OnProgress = lambda *_: None
) -> Iterator[FrozenCatalog]:
    """Raises `Incomplete` unless the mirror can give every copy that the snapshot lists."""
    ignored = Ignored.of(config.ignore)
    with (
        reading(config, with_ledger=False) as present,
        closing(Inventory()) as inventory,
        closing(Database(None)) as db,
    ):
        header = load_snapshot(file, inventory)
        mirror = FrozenMirror.of(present, inventory)
        catalog = FrozenCatalog(mirror, db, progress, header)
        shortfall = _Shortfall(mirror, ignored)
        indexer = Indexer(db, mirror)
        done = 0
        _, total = inventory.count()
        # Bundles sort first, so the catalog knows a record's paper by the time that its other documents come.
        for batch in batches(inventory, READ_AT_ONCE):
            pairs = list(zip(batch, mirror.bodies(batch), strict=True))
            indexer.enter([Copy(*copy.ref, body) for copy, body in pairs if body])
            for copy, body in pairs:
                if not db.holds(*copy.ref):
                    _note_missing(catalog, shortfall, copy, is_stored=body is not None)
            done += len(batch)
            progress("Reading the snapshot's documents", done, total, "documents")
        if shortfall.conclude():
            raise Incomplete(
                f"This mirror cannot give {shortfall.count:,} of the snapshot's {counted(total, 'document')}.",
                "Check --trust." if catalog.count_faulty() else "To leave out a record, give --ignore SEED.",
            )
        faulty = db.execute("SELECT name, kind FROM documents WHERE fault IS NOT NULL").fetchall()
        with db.transaction():
            db.forget(faulty)
        inventory.remove(DocRef(Kind(kind), name).key for name, kind in faulty)
        yield catalog


def _note_missing(catalog: Catalog, shortfall: _Shortfall, copy: HeldCopy, *, is_stored: bool) -> None:
    db = catalog.db
    copy = copy._replace(arxiv=db.one("SELECT paper FROM papers WHERE number = ?", copy.name))
    rejection = db.one("SELECT fault FROM documents WHERE kind = ? AND name = ?", *copy.ref)
    fault = "the mirror does not hold this copy; try the one that the snapshot was taken on, or a follower"
    if rejection:
        fault = f"it does not verify ({rejection})"
    elif is_stored or catalog.mirror.withdrawals.cover(copy.name, copy.paper):
        fault = "it is withdrawn"
    versions = db.numbers(arxiv_target(copy.name)) if copy.ref.kind.is_named_by_paper else []
    shortfall.note(copy, fault, {number: catalog.version(number) for number in versions})
