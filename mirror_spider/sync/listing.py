"""Bringing arXiv's metadata up to date, and turning a run's categories, months and DOIs into papers."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from mirror_spider.arxiv.sets import ALL, ArxivSet
from mirror_spider.arxiv.snapshot import DamagedSnapshot, check_snapshot, read_snapshot
from mirror_spider.arxiv.source import metadata_source, require_metadata
from mirror_spider.clock import is_in_future
from mirror_spider.crawl.number_plans import Numbering
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.ledger.papers import ArxivPaper, Papers
from mirror_spider.ledger.rows import Job, JobReason, arxiv_target
from mirror_spider.limits import DAY
from mirror_spider.run.context import Context
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.sync.dry_run import DryRun
from mirror_spider.sync.harvest import Harvest
from mirror_spider.sync.list_table import ListPart, ListTable
from mirror_spider.sync.listed_jobs import is_done, queue_listed
from mirror_spider.sync.walk import new_months
from mirror_spider.workers.dispatch import Workers

#: Size and time of change of the snapshot that was last read to its end.
_SNAPSHOT = MetaKey[tuple[int, int] | None]("snapshot", tuple[int, int] | None)
#: For this long a snapshot is believed about which version of a paper is the latest.
_SNAPSHOT_AGE = 30 * DAY
_AT_ONCE = 5000

T = TypeVar("T")


def _sets_of(parts: Iterable[ListPart]) -> list[ArxivSet]:
    return list(dict.fromkeys(ArxivSet.named(name) for part in parts for name in part.categories))


class Listing:
    def __init__(self, context: Context, table: ListTable) -> None:
        """Raises `UsageError` for the named lists, so it comes before the mirror is touched."""
        self._context = context
        self._table = table
        #: The source of the named lists and of `--new`. A saved list may have another.
        self._own_source = metadata_source(context.config)
        #: For the credentials in it.
        self.urls = [context.config.arxiv_metadata or ""]
        #: The months that need no walk.
        self.months: list[str] = []
        #: The sets whose metadata is up to date.
        self._current: list[ArxivSet] = []
        sets = _sets_of(table.parts)
        if isinstance(self._own_source, Path):
            check_snapshot(self._own_source)
        if sets:
            require_metadata(sets[0], self._own_source)

    def _parts_by_source(self) -> dict[str | Path, list[ListPart]]:
        by_source: dict[str | Path, list[ListPart]] = {self._own_source: []} if self._own_source else {}
        for part in self._table.parts:
            if part.metadata:
                by_source.setdefault(part.metadata, []).append(part)
        return by_source

    def update(self, run: Run, workers: Workers) -> Numbering:
        """Leaves the papers of the categories and DOIs in the list table, and those of the months in the queue."""
        new = new_months(run.ledger) if run.config.new else []
        by_source = self._parts_by_source()
        with self._until_stopped():
            self._enter(run, self._table.papers)
            for source, parts in by_source.items():
                months = [month for part in parts for month in part.months]
                self._read(
                    run, workers, source, parts, months + new if source == self._own_source else months
                )
            self._list(run.ledger.papers)
            for part in self._table.parts:
                for month in part.months:
                    _queue_month(run.ledger, month, part.settings.depth)
            for month in new:
                _queue_month(run.ledger, month, run.config.depth)
        service = next((source for source in by_source if isinstance(source, str)), None)
        numbering = Numbering(run, workers, service, self._current)
        run.report.details.numbers = numbering.counts
        return numbering

    @property
    def has_preview(self) -> bool:
        """Whether a dry run has to read any metadata."""
        return any(part.categories or isinstance(part.metadata, Path) for part in self._table.parts)

    def preview(self, run: DryRun, workers: Workers) -> None:
        with self._until_stopped():
            for source, parts in self._parts_by_source().items():
                self._read(run, workers, source, parts, [])
            self._list(run.ledger.papers)

    def _read(
        self,
        run: Run | DryRun,
        workers: Workers,
        source: str | Path,
        parts: list[ListPart],
        months: list[str],
    ) -> None:
        if isinstance(source, str):
            self._harvest(run, workers, source, parts, months)
        elif self._import(run, source):
            self.months += [month for month in months if run.ledger.papers.any_after(month)]
            if _is_recent(source):
                self._current.append(ArxivSet(ALL))

    def _harvest(
        self, run: Run | DryRun, workers: Workers, service: str, parts: list[ListPart], months: list[str]
    ) -> None:
        sets = _sets_of(parts)
        # A job that asks only for months has no need of arXiv, and may run where it cannot be reached.
        is_chosen = run.config.arxiv_metadata or any(part.settings.metadata for part in parts)
        for wanted, start in _sets_to_harvest(sets, months).items():
            harvest = Harvest(run, workers, run.outages, service, wanted, start)
            if harvest.catch_up(is_optional=not (sets or is_chosen)):
                if harvest.is_from_the_beginning:
                    self._current.append(wanted)
                if wanted.name == ALL:
                    self.months += months
                continue
            if sets:
                self._break_off()
            if run.stop.requested():
                break

    def _import(self, run: Run | DryRun, snapshot: Path) -> bool:
        """Whether the ledger has all of the snapshot."""
        ledger = run.ledger
        if ledger.get(_SNAPSHOT) == (fingerprint := _fingerprint(snapshot)):
            return True
        try:
            self._enter(run, read_snapshot(snapshot))
        except DamagedSnapshot as damage:
            self._context.report.failures.append(str(damage))
            self._break_off()
            return False
        ledger.set(_SNAPSHOT, fingerprint)
        return True

    def _enter(self, run: Run | DryRun, papers: Iterable[ArxivPaper]) -> None:
        """Raises `Stopped`."""
        ledger = run.ledger
        chunk = []
        try:
            for paper in self._with_progress(papers, "Reading the snapshot"):
                chunk.append(paper)
                if len(chunk) == _AT_ONCE:
                    note_papers(ledger, chunk)
                    chunk.clear()
                    run.tick()
        finally:  # what came before the damage or the stop is good
            note_papers(ledger, chunk)

    def _list(self, papers: Papers) -> None:
        """Raises `Stopped`."""
        table, report = self._table, self._context.report
        if not table.parts:
            return
        table.map_dois(papers.with_doi)
        for part in table.parts:
            for wanted in _sets_of([part]):
                known = self._with_progress(papers.categories(), f"Listing {wanted}")
                has_any = table.add_category(part, (paper for paper, names in known if wanted.holds(names)))
                # A service says itself that it has nothing to list.
                if not has_any and isinstance(part.metadata, Path) and table.is_whole:
                    report.failures.append(f"{part.metadata} has no paper of {wanted}. Check the name.")
        rows = report.details.rows = table.account()
        has_only_dois = rows.no_id and not (rows.papers or rows.months_and_categories)
        if has_only_dois and isinstance(self._own_source, Path) and table.is_whole:
            report.failures.append(f"None of the listed DOIs is in {self._own_source}.")

    def _with_progress(self, papers: Iterable[T], activity: str) -> Iterator[T]:
        for count, paper in enumerate(papers, 1):
            if count % _AT_ONCE == 0:
                self._context.progress.update(activity, count, None, "papers")
                if self._context.stop.requested():
                    raise Stopped
            yield paper

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        try:
            yield
        except Stopped:
            # A schedule would stop here every time, and call each run good. A harvest keeps its position.
            if not self._context.stop.signal and self._table.is_whole:
                self._context.report.failures.append(
                    "The run was stopped before arXiv's metadata was read to its end: raise --max-time."
                )
            self._context.note_stop()
            self._break_off()

    def _break_off(self) -> None:
        """No count of the lists can be given."""
        self._table.is_whole = False


def _sets_to_harvest(sets: Sequence[ArxivSet], months: Sequence[str]) -> dict[ArxivSet, str]:
    """Each with the day from which its changes are needed; empty for all of them."""
    everything = ArxivSet(ALL)
    if everything in sets:
        return {everything: ""}
    starts = dict.fromkeys(sets, "")
    if months:  # no set is a month, but its papers have all changed since it began
        first = min(months)
        starts[everything] = f"20{first[:2]}-{first[2:]}-01"
    return starts


def _queue_month(ledger: Ledger, month: str, depth: int) -> None:
    targets = map(arxiv_target, ledger.papers.of_month(month))
    jobs = (Job(target, JobReason.LIST, depth) for target in targets if not is_done(ledger, target, depth))
    queue_listed(ledger, jobs)


def _is_recent(snapshot: Path) -> bool:
    changed_at = snapshot.stat().st_mtime
    return time.time() - changed_at < _SNAPSHOT_AGE and not is_in_future(changed_at)


def _fingerprint(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
