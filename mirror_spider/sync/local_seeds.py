"""Storing the documents of the files and folders that are given as seeds.

A file that is named must be a valid document, and must be stored. In a folder, files that are no Pith documents and
documents outside the scope are skipped. In a partial scope, or with `--ignore`, the documents that are named by their
paper are stored last, because it depends on that paper's versions whether they are kept.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from mirror_spider.batching import batches
from mirror_spider.crawl.counting import count_document
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.mirror.copies import claimed_name
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.local_files import LocalFile, find_files
from mirror_spider.mirror.takedown import learn_papers
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Document, Kind, Reason, Rejected, verify
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.store.layout import DocRef
from mirror_spider.text import counted
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import ExportStored

_BATCH = 200


class _Found(NamedTuple):
    path: Path
    document: Document
    #: False for a file that was found in a folder.
    is_seed: bool


def store_local_files(run: Run, workers: Workers, paths: Iterable[Path]) -> None:
    ignored = _IgnoredFiles(run)
    found = (each for root in paths for each in _documents_under(run, root, ignored))
    if run.mirror.descriptor.scope.admits_lone_documents and not run.config.ignore:
        _store_all(run, workers, found)
        return
    with closing(_Postponed()) as postponed:
        _store_all(run, workers, postponed.take_from(found))
        _store_all(run, workers, filter(ignored.admits, postponed.read_again(run, ignored)))


class _IgnoredFiles:
    """As in a crawl or a follower, a record that is ignored brings none of its paper's documents."""

    def __init__(self, run: Run) -> None:
        self._ignored = Ignored.of(run.config.ignore)
        self._holdings = run.ledger.holdings
        self._papers: set[str] = set()
        #: For a file that does not verify, and so never reaches `admits`.
        self.as_held_before = self._ignored.in_mirror(self._holdings)

    def name_in(self, raw: bytes) -> str | None:
        name = self._ignored.name_in(raw)
        if name and (arxiv := claimed_name(raw)[1]):
            self._papers.add(arxiv.paper)
        return name

    def admits(self, found: _Found) -> bool:
        """For a document that is named by its paper, once all the others are stored."""
        paper = found.document.name
        versions = self._holdings.version_by_number(paper)
        return not self._ignored.cover_versions(paper, versions) if versions else paper not in self._papers


class _Postponed:
    """The documents that are named by their paper."""

    def __init__(self) -> None:
        #: A seed may be a pipe, which cannot be read twice.
        self._seeds: list[_Found] = []
        #: A folder may have too many to keep in memory.
        self._db = scratch_database("CREATE TABLE files (path)")

    def take_from(self, found: Iterable[_Found]) -> Iterator[_Found]:
        """Gives the others."""
        for each in found:
            if not each.document.kind.is_named_by_paper:
                yield each
            elif each.is_seed:
                self._seeds.append(each)
            else:
                self._db.execute("INSERT INTO files VALUES (?)", (os.fsencode(each.path),))

    def read_again(self, run: Run, ignored: _IgnoredFiles) -> Iterator[_Found]:
        yield from self._seeds
        for (name,) in self._db.execute("SELECT path FROM files"):
            if run.stop.requested():
                run.report.note("The run was stopped before all of the files were stored.")
                return
            file = LocalFile(Path(os.fsdecode(name)))
            document = _verified(run, file, ignored, in_folder=False)
            if document:
                yield _Found(file.path, document, is_seed=False)

    def close(self) -> None:
        self._db.close()


def _store_all(run: Run, workers: Workers, found: Iterable[_Found]) -> None:
    for batch in batches(found, _BATCH):
        _store(run, workers, batch)


def _documents_under(run: Run, root: Path, ignored: _IgnoredFiles) -> Iterator[_Found]:
    seen = passed_over = 0
    for file in find_files(root):
        if run.stop.requested():
            run.report.note(f"The run was stopped before all of {root} was read.")
            break
        seen += 1
        if seen % _BATCH == 0:
            run.progress.update("Storing files", seen, None, "files")
        try:
            document = _verified(run, file, ignored, in_folder=file.path != root)
        except _NoDocument:
            passed_over += 1
            continue
        if document:
            yield _Found(file.path, document, is_seed=file.path == root)
    else:
        if seen == passed_over:
            run.report.failures.append(f"There are no Pith documents in {root}.")
    if passed_over:
        run.report.note(f"Passed over {counted(passed_over, 'file')} in {root} with no Pith document.")


class _NoDocument(Exception):
    pass


def _verified(run: Run, file: LocalFile, ignored: _IgnoredFiles, *, in_folder: bool) -> Document | None:
    findings, raw = Findings(), b""
    try:
        raw = file.read()
        if name := ignored.name_in(raw):
            run.report.count(name, Outcome.IGNORED)
            return None
        return verify(raw, run.mirror.keys, now=datetime.now(UTC))
    except OSError as error:
        problem = findings.problem(str(file.path), "unreadable", f"cannot be read ({error.strerror})")
    except Rejected as rejection:
        if name := ignored.as_held_before.name_in(raw):
            run.report.count(name, Outcome.IGNORED)
            return None
        # A folder may hold a README. But a file that is named or begins like JSON is a damaged document.
        is_json = file.path.suffix.lower() == ".json" or b"{" in raw[:8]
        foreign = rejection.reason == Reason.UNKNOWN_DOCUMENT or (rejection.kind is None and not is_json)
        if foreign and in_folder:
            raise _NoDocument from None
        advice = "; for a list of identifiers, use --list or backfill" if foreign else ""
        problem = findings.problem(str(file.path), rejection.reason, rejection.detail + advice, raw)
    run.add_findings(findings)
    run.report.count(problem.url, Outcome.FAILED)
    run.report.failures.append(f"{problem.url} was not stored: {problem.detail}.")
    return None


def _store(run: Run, workers: Workers, batch: list[_Found]) -> None:
    batch.sort(key=lambda found: list(Kind).index(found.document.kind))
    findings, jobs = Findings(), []
    results = run.mirror.add([found.document for found in batch])
    for (path, document, is_seed), published in zip(batch, results, strict=True):
        published.report(findings, "files", str(path), document.raw)
        count_document(run, document.kind, document.name, published.action)
        if published.lost:  # also if the loss was known, since the user may have meant this file to mend it
            run.mirror.lost_midway.add(DocRef.of(document))
        if is_seed and published.action == Action.OUT_OF_SCOPE:
            run.report.failures.append(f"{path} was not stored, because {_why_outside(run, document)}")
        if published.holding and not run.config.offline:
            # Like any seed, it is also asked for at the sources, and leads on to its neighbours.
            target = arxiv_target(document.name) if document.kind.is_named_by_paper else document.name
            jobs.append(Job(target, JobReason.LINK, run.config.depth))
    learn_papers(run.mirror, results)
    with run.ledger.transaction():
        run.add_findings(findings)
        run.ledger.queue.add(jobs, revive=JobState)
    if run.config.project is not None:
        stored = [
            (path.absolute().as_uri(), document.raw, str(published.action))
            for (path, document, _), published in zip(batch, results, strict=True)
        ]
        with suppress(Stopped):
            workers.run(ExportStored(stored))
    run.tick()


def _why_outside(run: Run, document: Document) -> str:
    if run.mirror.descriptor.scope.admits(document):
        return (
            "no version of its paper is held, and only that could show that it is inside this mirror's scope."
            " Give its bundle too, or fetch the paper first."
        )
    return (
        "it is outside this mirror's --category, --since or --only. To keep it, run again with a wider scope."
    )
