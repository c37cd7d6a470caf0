"""Storing the documents of the files and folders that are given as seeds.

A file that is named must be a valid document, and must be stored. In a folder, files that are no Pith documents and
documents outside the scope are skipped.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from mirror_spider.crawl.counting import count_document
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.local_files import LocalFile, find_files
from mirror_spider.mirror.takedown import learn_papers
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Document, Kind, Reason, Rejected, verify
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.text import counted
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.task import ExportStored

_BATCH = 200


def store_local_files(run: Run, workers: Workers, paths: Iterable[Path]) -> None:
    ignored = Ignored.of(run.config.ignore)
    for root in paths:
        batch: list[tuple[Path, Document]] = []
        seen = passed_over = 0
        for file in find_files(root):
            if run.stop.requested():
                run.report.note(f"The run was stopped before all of {root} was read.")
                break
            seen += 1
            try:
                document = _verified(run, file, ignored, in_folder=file.path != root)
            except _NoDocument:
                passed_over += 1
                continue
            if document:
                batch.append((file.path, document))
            if len(batch) >= _BATCH:
                _store(run, workers, root, batch)
                run.progress.update("Storing files", seen, None, "files")
        else:
            if seen == passed_over:
                run.report.failures.append(f"There are no Pith documents in {root}.")
        _store(run, workers, root, batch)
        if passed_over:
            run.report.note(f"Passed over {counted(passed_over, 'file')} in {root} with no Pith document.")


class _NoDocument(Exception):
    pass


def _verified(run: Run, file: LocalFile, ignored: Ignored, *, in_folder: bool) -> Document | None:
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


def _store(run: Run, workers: Workers, root: Path, batch: list[tuple[Path, Document]]) -> None:
    batch.sort(key=lambda pair: list(Kind).index(pair[1].kind))
    findings, jobs = Findings(), []
    results = run.mirror.add([document for _, document in batch])
    for (path, document), published in zip(batch, results, strict=True):
        published.report(findings, "files", str(path), document.raw)
        count_document(run, document.kind, document.name, published.action)
        if path == root and published.action == Action.OUT_OF_SCOPE:
            run.report.failures.append(
                f"{path} was not stored, because it is outside this mirror's --category, --since or --only."
                " To keep it, run again with a wider scope."
            )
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
            for (path, document), published in zip(batch, results, strict=True)
        ]
        with suppress(Stopped):
            workers.run(ExportStored(stored))
    batch.clear()
    run.tick()
