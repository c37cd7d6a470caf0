"""Bringing arXiv's metadata up to date, and turning a run's categories, months and DOIs into papers."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

from mirror_spider.arxiv.sets import ALL, ArxivSet
from mirror_spider.arxiv.snapshot import DamagedSnapshot, check_snapshot, read_snapshot
from mirror_spider.arxiv.source import metadata_source
from mirror_spider.clock import is_in_future
from mirror_spider.crawl.number_plans import Numbering
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import Key
from mirror_spider.ledger.papers import Paper, Papers
from mirror_spider.ledger.rows import Job, JobReason, arxiv_target
from mirror_spider.limits import DAY
from mirror_spider.mirror.opening import previewing
from mirror_spider.run.context import Context
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.sync.harvest import Harvest
from mirror_spider.sync.list_table import ListTable
from mirror_spider.sync.walk import new_months
from mirror_spider.workers.dispatch import Workers

#: Size and time of change of the snapshot that was last read to its end.
_SNAPSHOT = Key[tuple[int, int] | None]("snapshot", tuple[int, int] | None)
#: For this long a snapshot is believed about which version of a paper is the latest.
_SNAPSHOT_AGE = 30 * DAY
_AT_ONCE = 5000

T = TypeVar("T")


class Listing:
    def __init__(self, context: Context, list_table: ListTable | None) -> None:
        """Raises `UsageError`, so it comes before the mirror is touched."""
        self._context = context
        self._table = list_table
        self._sets = [ArxivSet.named(name) for name in list_table.categories] if list_table else []
        source = metadata_source(context.config)
        self._snapshot = source if isinstance(source, Path) else None
        self._service = source if isinstance(source, str) else None
        #: For the credentials in it.
        self.urls = [context.config.arxiv_metadata or ""]
        #: The months that need no walk.
        self.months: list[str] = []
        if self._snapshot:
            check_snapshot(self._snapshot)
        elif self._sets and not self._service:
            raise UsageError(
                f"{self._sets[0]} can only be listed from arXiv's metadata.",
                "Give --arxiv-metadata `arxiv`, the URL of an OAI-PMH service, or a snapshot file.",
            )

    def update(self, run: Run, workers: Workers) -> Numbering:
        """Leaves the papers of the categories and DOIs in the list table, and those of the months in the queue."""
        months = [
            *(self._table.months if self._table else ()),
            *(new_months(run.ledger) if run.config.new else ()),
        ]
        current: list[ArxivSet] = []
        with self._until_stopped():
            self._enter(run.ledger, self._table.papers if self._table else (), run)
            if self._service:
                current = self._harvest(run, workers, self._service, months)
            elif self._snapshot and self._import(run.ledger, self._snapshot, run):
                self.months = [month for month in months if run.ledger.papers.any_after(month)]
                if _is_recent(self._snapshot):
                    current = [ArxivSet(ALL)]
            self._list(run.ledger.papers)
            for month in months:
                _queue_month(run, month)
        numbering = Numbering(run, workers, self._service, current)
        run.report.details.numbers = numbering.counts
        return numbering

    def preview(self) -> None:
        """For `--dry-run`, which does not harvest, and must not write to the ledger."""
        if not (self._table and (self._snapshot or self._sets)):
            return
        with previewing(self._context.config) as (_, ledger), self._until_stopped():
            if self._snapshot is None or ledger.get(_SNAPSHOT) == _fingerprint(self._snapshot):
                self._list(ledger.papers)
            else:
                with (
                    tempfile.TemporaryDirectory() as folder,
                    closing(Ledger(Path(folder, "ledger"))) as scratch,
                ):
                    self._import(scratch, self._snapshot, None)
                    self._list(scratch.papers)
        if self._service:
            self._context.report.note("Papers that no earlier run has listed cannot be counted beforehand.")

    def _harvest(self, run: Run, workers: Workers, service: str, months: list[str]) -> list[ArxivSet]:
        """Gives the sets whose metadata is now up to date."""
        # A job that asks only for months has no need of arXiv, and may run where it cannot be reached.
        is_optional = not self._sets and run.config.arxiv_metadata is None
        current = []
        for wanted, start in self._sets_to_harvest(months).items():
            harvest = Harvest(run, workers, run.outages, service, wanted, start)
            if harvest.catch_up(is_optional=is_optional):
                if harvest.is_from_the_beginning:
                    current.append(wanted)
                if wanted.name == ALL:
                    self.months = months
                continue
            if self._sets:
                self._break_off()
            if run.stop.requested():
                break
        return current

    def _sets_to_harvest(self, months: list[str]) -> dict[ArxivSet, str]:
        """Each with the day from which its changes are needed; empty for all of them."""
        everything = ArxivSet(ALL)
        if everything in self._sets:
            return {everything: ""}
        starts = dict.fromkeys(self._sets, "")
        if months:  # no set is a month, but its papers have all changed since it began
            first = min(months)
            starts[everything] = f"20{first[:2]}-{first[2:]}-01"
        return starts

    def _import(self, ledger: Ledger, snapshot: Path, run: Run | None) -> bool:
        """Whether the ledger has all of the snapshot."""
        if ledger.get(_SNAPSHOT) == (fingerprint := _fingerprint(snapshot)):
            return True
        try:
            self._enter(ledger, read_snapshot(snapshot), run)
        except DamagedSnapshot as damage:
            self._context.report.failures.append(str(damage))
            self._break_off()
            return False
        ledger.set(_SNAPSHOT, fingerprint)
        return True

    def _enter(self, ledger: Ledger, papers: Iterable[Paper], run: Run | None) -> None:
        """Raises `Stopped`."""
        chunk = []
        try:
            for paper in self._with_progress(papers, "Reading the snapshot"):
                chunk.append(paper)
                if len(chunk) == _AT_ONCE:
                    note_papers(ledger, chunk)
                    chunk.clear()
                    if run:
                        run.tick()
        finally:  # what came before the damage or the stop is good
            note_papers(ledger, chunk)

    def _list(self, papers: Papers) -> None:
        """Raises `Stopped`."""
        table, report = self._table, self._context.report
        if table is None:
            return
        table.map_dois(papers.with_doi)
        # A service says itself that it has nothing to list.
        must_match = self._snapshot and table.is_whole
        for wanted in self._sets:
            known = self._with_progress(papers.categories(), f"Listing {wanted}")
            if not table.add_category(paper for paper, names in known if wanted.holds(names)) and must_match:
                report.failures.append(f"{self._snapshot} has no paper of {wanted}. Check the name.")
        parts = report.details.rows = table.account()
        if must_match and parts.no_id and not (parts.papers or parts.months_and_categories):
            report.failures.append(f"None of the listed DOIs is in {self._snapshot}.")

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
            if not self._context.stop.signal and (self._table is None or self._table.is_whole):
                self._context.report.failures.append(
                    "The run was stopped before arXiv's metadata was read to its end: raise --max-time."
                )
            self._context.note_stop()
            self._break_off()

    def _break_off(self) -> None:
        """No count of the lists can be given."""
        if self._table:
            self._table.is_whole = False


def _queue_month(run: Run, month: str) -> None:
    ledger = run.ledger
    targets = map(arxiv_target, ledger.papers.of_month(month))
    jobs = (
        Job(target, JobReason.LIST, run.config.depth)
        for target in targets
        if not ledger.holdings.numbers(target)
    )
    while chunk := list(islice(jobs, _AT_ONCE)):
        with ledger.transaction():
            ledger.queue.add(chunk)


def _is_recent(snapshot: Path) -> bool:
    changed_at = snapshot.stat().st_mtime
    return time.time() - changed_at < _SNAPSHOT_AGE and not is_in_future(changed_at)


def _fingerprint(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
