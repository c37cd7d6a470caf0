"""Writing records out of a mirror. The folder gets its name only once everything in it is verified and on disk."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol

from mirror_spider.batching import batches
from mirror_spider.catalog import record_rows
from mirror_spider.catalog.bag import Bag
from mirror_spider.catalog.coverage import why_unsound
from mirror_spider.catalog.descriptions import Paper, paper_of
from mirror_spider.catalog.freezing import FrozenCatalog
from mirror_spider.catalog.open_catalog import Catalog
from mirror_spider.catalog.record_rows import IN_STORE, RecordRow
from mirror_spider.catalog.selection import Selection, named, select
from mirror_spider.catalog.tables import Tables, require_pyarrow
from mirror_spider.catalog.update import READ_AT_ONCE
from mirror_spider.errors import Exit, MirrorError, UsageError
from mirror_spider.ledger.database import scratch_database
from mirror_spider.mirror.private_files import require_outside_store
from mirror_spider.pith import Document, Kind, Rejected
from mirror_spider.snapshots.inventory import HeldCopy, Inventory
from mirror_spider.snapshots.snapshot_file import IN_EXPORT, SnapshotHeader, write_snapshot
from mirror_spider.store import disk
from mirror_spider.store.layout import key_for

log = logging.getLogger(__name__)

Form = Literal["bagit", "csv", "parquet"]

_SHARED_KINDS = tuple(kind for kind in Kind if kind.is_named_by_paper)
_ADVICE = "Nothing was exported. Check --trust, and run `audit --repair`."


class ExportFailed(MirrorError):
    exit_code = Exit.FAILURES


class Writer(Protocol):
    def add_paper(self, paper: Paper, row: RecordRow) -> None: ...
    def add_shared(self, document: Document) -> None:
        """A document that all versions of a paper share."""

    def finish(self) -> None: ...
    def close(self) -> None: ...


@dataclass
class ExportResult:
    destination: Path
    form: Form
    records: int = 0
    documents: int = 0
    #: Rows of the lists whose record is not held.
    not_held: int = 0
    #: Of the snapshot that the export carries.
    digest: str | None = None

    def as_json(self) -> dict[str, object]:
        counts = {"records": self.records, "documents": self.documents, "not_held": self.not_held}
        return {"destination": str(self.destination), "as": self.form, **counts, "digest": self.digest}


def check_destination(destination: str, store: str, form: Form) -> Path:
    if "://" in destination or not destination:
        raise UsageError("An export goes to a folder on this machine.", "Copy it from there when it is done.")
    require_outside_store("The export", destination, store)
    path = Path(destination).expanduser().resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir()) or path.is_mount() or path == Path.cwd()):
        raise UsageError(f"{path} exists, and an export replaces nothing.", "Give the name of a new folder.")
    if form == "parquet":
        require_pyarrow()
    return path


def export(catalog: Catalog, selection: Selection, destination: Path, form: Form) -> ExportResult:
    withdrawn = set(catalog.mirror.withdrawals.targets)
    exported = ExportResult(destination, form)
    with _staging(destination) as folder:
        writer = Bag(folder, catalog.mirror) if form == "bagit" else Tables(folder, catalog, form)
        with closing(writer), closing(_Export(catalog, writer, exported)) as work:
            work.run(selection)
            catalog.mirror.reload_withdrawals()
            if not withdrawn.issuperset(catalog.mirror.withdrawals.targets):
                raise ExportFailed(
                    "Something was withdrawn during the export.", "Nothing was exported. Run it again."
                )
            work.write_snapshot(folder / IN_EXPORT)
            writer.finish()
    return exported


@contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    disk.make_folder(destination.parent)
    folder = destination.with_name(f".{destination.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    folder.mkdir()
    try:
        yield folder
        written = (os.path.join(root, name) for root, _, names in os.walk(folder) for name in (*names, "."))
        for paths in batches(written, 10_000):
            disk.flush(paths, str(folder))
        folder.rename(destination)  # fails if anything has been put there since
        disk.flush([str(destination.parent)], str(destination.parent))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Export:
    def __init__(self, catalog: Catalog, writer: Writer, exported: ExportResult) -> None:
        self.exported = exported
        self._catalog = catalog
        self._writer = writer
        self._seen = scratch_database("CREATE TABLE seen (name TEXT PRIMARY KEY) WITHOUT ROWID;")
        self._written = Inventory()

    def close(self) -> None:
        self._seen.close()
        self._written.close()

    def write_snapshot(self, path: Path) -> None:
        """An export of a whole snapshot carries that very snapshot, with its date and signature."""
        header = SnapshotHeader.of(self._written)
        self.exported.digest = header.get("digest")
        _, self.exported.documents = self._written.count()
        catalog = self._catalog
        if isinstance(catalog, FrozenCatalog) and catalog.header.get("digest") == self.exported.digest:
            header = catalog.header
        write_snapshot(path, header, self._written)

    def run(self, selection: Selection) -> None:
        catalog = self._catalog
        is_whole = selection.is_everything
        total = record_rows.count(catalog) if is_whole else None
        if is_whole and (faulty := catalog.count_faulty()):
            raise ExportFailed(f"{faulty:,} of the stored documents do not verify.", _ADVICE)
        self._require_sound(selection)
        for batch in batches(self._wanted(selection), READ_AT_ONCE):
            self._write(batch)
            catalog.progress("Exporting", self.exported.records, total, "records")
        self._require_sound(selection)  # its lists are read now
        if is_whole:
            self._write_those_without_paper()

    def _require_sound(self, selection: Selection) -> None:
        if cause := why_unsound(self._catalog, selection):
            raise ExportFailed(cause, _ADVICE)

    def _write_those_without_paper(self) -> None:
        query = """SELECT name FROM documents WHERE kind = ? AND held
                   AND NOT EXISTS (SELECT 1 FROM papers WHERE coalesce(paper, '') = +name)"""
        for kind in _SHARED_KINDS:
            held = (name for (name,) in self._catalog.db.execute(query, (kind,)))
            for names in batches(held, READ_AT_ONCE):
                for document in self._read(kind, names).values():
                    self._write_shared(document)

    def _wanted(self, selection: Selection) -> Iterator[RecordRow]:
        for row, _ in (named if selection.names_records else select)(self._catalog, selection):
            if row.is_faulty:
                raise ExportFailed(f"{row.pith_number}: {row.reason}.", _ADVICE)
            if row.status not in IN_STORE:
                self.exported.not_held += selection.names_records
            elif selection.keep.admits(row) and self._is_new(row.number):
                yield row

    def _is_new(self, name: str | None) -> bool:
        return bool(self._seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", (name,)).rowcount)

    def _write(self, batch: Sequence[RecordRow]) -> None:
        numbers = [row.number for row in batch if row.number]
        bundles, records = self._read(Kind.BUNDLE, numbers), self._read(Kind.RECORD, numbers)
        papers = [row.arxiv for row in batch if row.arxiv]
        shared = {kind: self._read(kind, papers) for kind in _SHARED_KINDS}
        for number, row in zip(numbers, batch, strict=True):
            record, citation_record = records.get(number), shared[Kind.CITATION_RECORD].get(row.arxiv or "")
            paper = paper_of(
                bundles.get(number) or records[number], record, citation_record, self._catalog.is_withdrawn
            )
            if record and isinstance(self._catalog, FrozenCatalog):  # even one that disagrees with its bundle
                paper = replace(paper, record=record)
            self._writer.add_paper(paper, row)
            self.exported.records += 1
            self._written.add(map(HeldCopy.of, filter(None, (paper.bundle, paper.record))))
            if record and paper.record is None:
                log.warning(
                    "%s disagrees with its signed bundle, so it is left out. `show %s` says where.",
                    key_for(record.kind, number),
                    number,
                )
            for documents in shared.values():
                if row.arxiv in documents:
                    self._write_shared(documents[row.arxiv])

    def _write_shared(self, document: Document) -> None:
        if self._is_new(key_for(document.kind, document.name)):
            self._writer.add_shared(document)
            self._written.add([HeldCopy.of(document)])

    def _read(self, kind: Kind, names: Sequence[str]) -> dict[str, Document]:
        held = [name for name in names if self._catalog.db.holds(kind, name)]
        try:
            found = self._catalog.documents(kind, held)
        except Rejected as rejection:
            raise ExportFailed(f"{rejection.detail} ({rejection.reason}).", _ADVICE) from None
        for name in held:
            if name not in found:
                raise ExportFailed(f"{key_for(kind, name)} has gone from the store.", _ADVICE)
        return found
