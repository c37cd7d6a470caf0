"""The entries of a run's lists, in a scratch table. The lists that it names are read before the mirror is locked.

Each row ends up as a target in `listed`, as a month or category, or in `leftovers` if it has no id or is unreadable.
Saved lists are read once the mirror is locked, and one that cannot be read gives the targets that it had last time.
`listing.py` later adds the papers of the categories and DOIs. `plan.py` decides which targets are asked for.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.arxiv.snapshot import Spool, paper_in
from mirror_spider.arxiv.source import metadata_source
from mirror_spider.batching import batches
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.ledger.database import Ledger, scratch_database
from mirror_spider.ledger.list_members import SavedList
from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.lists.cells import Shape, shape_of
from mirror_spider.lists.entries import Category, Month, OutOfScope, Row, Unreadable
from mirror_spider.lists.export_lines import TOLERATED
from mirror_spider.lists.lists import read_rows
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.saved_lists import can_be_saved, name_of
from mirror_spider.net.fetch import FetchError
from mirror_spider.net.findings import Findings
from mirror_spider.run.context import Context
from mirror_spider.run.details import ListCoverage, RowCounts
from mirror_spider.run.leftovers import Leftover, comment_on, leftovers_in
from mirror_spider.run.outcomes import Outcome
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.stop import Stopped
from mirror_spider.text import printable, redact
from mirror_spider.urls import is_http, origin_of, site_of, split_credentials
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec
from mirror_spider.workers.task import FetchFile

_SHORT = "short:"
_PROGRESS_EVERY = 2000
_ADDED_AT_ONCE = 5000
_SCHEMA = """
CREATE TABLE listed (target TEXT UNIQUE, source TEXT, place TEXT, depth INTEGER, is_named INTEGER);
CREATE TABLE members (part INTEGER, target TEXT, PRIMARY KEY (part, target)) WITHOUT ROWID;
CREATE TABLE leftovers (text TEXT, comment TEXT, id TEXT UNIQUE, is_unreadable INTEGER, doi TEXT, part INTEGER);
"""

#: A target, the site that its row names, and the place of the row.
_Listed = tuple[str, str | None, str | None]


@dataclass(eq=False)
class ListPart:
    """One of the lists in the table."""

    settings: SavedList
    #: The URL of its OAI-PMH service, or the path of its snapshot.
    metadata: str | Path | None
    #: Whether this run names it. Otherwise it is read because it is saved.
    is_named: bool
    is_saved: bool
    months: dict[str, None] = field(default_factory=dict)
    categories: dict[str, None] = field(default_factory=dict)
    #: False if its last targets stand in for it.
    is_current: bool = True


class ListTable:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._db = scratch_database(_SCHEMA)
        self.parts: list[ListPart] = []
        #: The metadata in the lines of a snapshot.
        self.papers = Spool()
        self.rows = 0
        self._entries = 0
        self._in_categories = 0
        self._has_gap = False
        #: False if the run was stopped part of the way through, so that no count of the lists can be given.
        self.is_whole = True

    @property
    def months(self) -> list[str]:
        return list(dict.fromkeys(month for part in self.parts for month in part.months))

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.categories))

    @property
    def has_named(self) -> bool:
        return any(part.is_named for part in self.parts)

    def read(self, locations: Sequence[str], *, to_save: bool) -> None:
        """The lists that the run names. Raises for one that cannot be read."""
        config = self._context.config
        metadata = metadata_source(config)
        with self._downloading(locations) as workers:
            for location in locations:
                settings = SavedList(
                    name_of(location),
                    config.column,
                    config.depth,
                    metadata=name_of(str(metadata or "none")) if config.arxiv_metadata else None,
                    had_credentials=is_http(location) and name_of(location) != location,
                )
                part = ListPart(
                    settings, metadata, is_named=True, is_saved=to_save and can_be_saved(location)
                )
                if to_save and not part.is_saved:
                    self._context.report.note(
                        f"The list {location} is not saved, since it is not a regular file."
                    )
                self._read(part, location, workers)

    def read_saved(self, lists: Sequence[SavedList], last_targets: Callable[[str], Iterable[str]]) -> None:
        if not (lists and self.is_whole):
            return
        with self._downloading([]) as workers:
            for saved in lists:
                part = ListPart(saved, None, is_named=False, is_saved=True)
                self._find_metadata(part)
                try:
                    self._read_again(part, workers)
                except MirrorError as error:
                    self._give_up(part, error.cause, is_expected=saved.had_credentials)
                if not part.is_current:
                    part.months.update(dict.fromkeys(saved.months))
                    part.categories = dict.fromkeys(saved.categories)
                    self._add(part, ((target, None, None) for target in last_targets(saved.name)))

    def _find_metadata(self, part: ListPart) -> None:
        config = self._context.config
        given = part.settings.metadata or config.arxiv_metadata
        try:
            part.metadata = metadata_source(config.model_copy(update={"arxiv_metadata": given}))
        except UsageError as error:
            self._give_up(part, error.cause, is_expected=True)

    def _read_again(self, part: ListPart, workers: Workers) -> None:
        name = part.settings.name
        if os.path.isabs(name) and not os.path.isfile(name):
            self.parts.append(part)
            self._give_up(part, "The file is gone.", is_expected=True)
            return
        self._read(part, name, workers)
        for category in part.categories:
            ArxivSet.named(category)
        if part.categories and part.metadata is None and part.is_current:
            raise UsageError("A category needs --arxiv-metadata, which has no default with this --source.")

    def _give_up(self, part: ListPart, cause: str, *, is_expected: bool) -> None:
        """A file that is gone and credentials that were not saved are a warning. Any other cause fails the run."""
        part.is_current = False
        report, name = self._context.report, part.settings.name
        if part.settings.had_credentials:
            cause += " Credentials are never saved."
        message = (
            f"The saved list {name} cannot be read, so this run goes on with the ids last read. {cause}"
            " Name it again with --list and its options, or give it to --forget-list."
        )
        if is_expected:
            report.warn(message)
        else:
            report.failures.append(message)

    @contextmanager
    def _downloading(self, locations: Sequence[str]) -> Iterator[Workers]:
        config = self._context.config
        spec = worker_spec(config, named_urls=locations)
        with closing(Workers(config, spec, self._context.stop, add_findings=self._add_figures)) as workers:
            try:
                yield workers
            except Stopped:
                self._break_off()

    def _read(self, part: ListPart, location: str, workers: Workers) -> None:
        self.parts.append(part)
        may_block = not (is_http(location) or os.path.isfile(location))
        with self._context.stop.at_once() if may_block and part.is_named else nullcontext():
            rows = read_rows(
                location,
                column=part.settings.column,
                download=lambda *url: self._download(workers, *url),
                dois_count=isinstance(part.metadata, Path),
                check_stop=self._check_stop,
            )
            self._add(part, self._targets(part, rows, location))

    def _add(self, part: ListPart, entries: Iterable[_Listed]) -> None:
        """A target of several lists gets the greatest of their depths."""
        for chunk in batches(entries, _ADDED_AT_ONCE):
            self._db.executemany(
                """INSERT INTO listed VALUES (?, ?, ?, ?, ?) ON CONFLICT (target) DO UPDATE
                   SET depth = max(depth, excluded.depth), is_named = is_named OR excluded.is_named""",
                ((*entry, part.settings.depth, part.is_named) for entry in chunk),
            )
            if part.is_saved:
                index = self.parts.index(part)
                self._db.executemany(
                    "INSERT OR IGNORE INTO members VALUES (?, ?)", ((index, entry[0]) for entry in chunk)
                )

    def targets_of(self, part: ListPart) -> Iterator[str]:
        rows = self._db.execute("SELECT target FROM members WHERE part = ?", (self.parts.index(part),))
        return (target for (target,) in rows)

    def _break_off(self) -> None:
        if self.is_whole:
            report, message = self._context.report, "The run was stopped before the list was read to its end."
            if self._context.stop.signal:
                report.note(message)
            else:  # otherwise a scheduled run could stop here every time, and still exit 0
                report.failures.append(f"{message} Every run reads it from the start: raise --max-time.")
        self.is_whole = False
        self._context.note_stop()

    def _check_stop(self) -> None:
        if self._context.stop.requested():
            raise Stopped

    def _targets(self, part: ListPart, rows: Iterable[Row], location: str) -> Iterator[_Listed]:
        for row in rows:
            self.rows += 1
            if self.rows % _PROGRESS_EVERY == 0:
                self._context.progress.update("Reading the list", self.rows, None, "rows")
                self._check_stop()
            if paper := paper_in(row):
                self.papers.add(paper)
            for entry in row.entries:
                self._entries += 1
                if isinstance(entry, Month):
                    part.months[entry.month] = None
                elif isinstance(entry, Category):
                    part.categories[entry.name] = None
                elif isinstance(entry, OutOfScope):
                    self._leave_over(
                        entry.text, Outcome.OUT_OF_SCOPE, f"no arXiv id ({entry.where})", entry.doi
                    )
                elif isinstance(entry, Unreadable):
                    self._unreadable(entry)
                elif isinstance(entry.seed, ShortNumber):
                    yield _SHORT + entry.seed.prefix, None, entry.where
                else:
                    yield entry.seed.target, self._source_of(entry.seed, location), None

    def account(self) -> RowCounts:
        parts = {
            "papers": self._count("listed") - self._in_categories,
            "months_and_categories": len(self.months) + len(self.categories),
            "no_id": self._count("leftovers WHERE NOT is_unreadable"),
            "unreadable": self._count("leftovers WHERE is_unreadable"),
        }
        repeats = max(0, self._entries - sum(parts.values()))
        return RowCounts(rows=self.rows, repeats=repeats, in_categories=self._in_categories, **parts)

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])

    def _source_of(self, seed: Seed, location: str) -> str | None:
        """A list from the network proposes identifiers only: it cannot name any site but its own."""
        if seed.source is None or self._context.config.source:
            return None
        try:
            site = site_of(seed.source)
        except ValueError:
            return None
        return site if not is_http(location) or origin_of(site) == origin_of(location) else None

    def _unreadable(self, entry: Unreadable) -> None:
        self._context.report.problem(Findings().problem(entry.where, "unreadable_id", entry.message))
        self._leave_over(entry.text, Outcome.FAILED, f"{entry.where}: {entry.message}")
        if not entry.is_gap:
            self._context.report.unreadable_row(entry.where, entry.message)
        elif not self._has_gap:  # nobody knows a gap's share of the list, so it cannot be tolerated
            self._has_gap = True
            self._context.report.failures.append(
                f"A part of the list is missing, from {entry.where}: {entry.message}"
            )

    def _leave_over(self, text: str, outcome: Outcome, comment: str, doi: str | None = None) -> None:
        """A repeated id counts once. Rows with no id cannot be told apart, so each counts."""
        text, comment = (part.encode(errors="replace").decode() for part in (text, comment))
        key = text.lower() if shape_of(text) in (Shape.FOREIGN, Shape.BOTCHED) else None
        added = self._db.execute(
            "INSERT OR IGNORE INTO leftovers VALUES (?, ?, ?, ?, ?, ?)",
            (text, comment, key, outcome is Outcome.FAILED, doi, len(self.parts) - 1),
        )
        self._context.report.counts[outcome] += added.rowcount

    def _add_figures(self, findings: Findings) -> None:
        """A list that cannot be fetched ends the run with its own error, so no problem is reported."""
        for origin, figures in findings.figures.items():
            self._context.report.figures[origin].update(figures)

    @contextmanager
    def _download(self, workers: Workers, url: str, parent: str | None) -> Iterator[BinaryIO]:
        if self._context.config.offline:
            raise UsageError(f"{redact(url)} cannot be fetched with --offline.")
        address = split_credentials(url)[0] if parent is None else url
        with tempfile.TemporaryFile() as file:  # has no name, so not even a kill leaves it behind
            task = FetchFile(
                address, LIMITS.list_bytes, LIMITS.list_seconds, parent is None, f"/dev/fd/{file.fileno()}"
            )
            try:
                reply = workers.fetch(task)
            except FetchError as error:
                raise MirrorError(
                    f"Cannot fetch the list {printable(address, 300)}: {error.detail}."
                ) from None
            if reply is None:
                raise UsageError(f"There is no list at {redact(url)} (HTTP 404).", "Check the address.")
            file.seek(0)
            yield file

    def lengthen_short_numbers(self, mirror: OpenMirror) -> None:
        query = "SELECT target, place FROM listed WHERE target GLOB ?"
        for short, place in self._db.execute(query, (_SHORT + "*",)).fetchall():
            prefix = short.removeprefix(_SHORT)
            try:
                target = mirror.target_of(ShortNumber(prefix))
            except UsageError as error:
                self._unreadable(Unreadable(f"pith:{prefix}", place, str(error)))
            else:
                self._db.execute("UPDATE OR IGNORE listed SET target = ? WHERE target = ?", (target, short))
                self._db.executemany(
                    "UPDATE OR IGNORE members SET target = ? WHERE part = ? AND target = ?",
                    ((target, index, short) for index in range(len(self.parts))),
                )
            self._db.execute("DELETE FROM listed WHERE target = ?", (short,))
        self._db.execute("DELETE FROM members WHERE target GLOB ?", (_SHORT + "*",))

    def add_category(self, part: ListPart, papers: Iterable[str]) -> bool:
        """Whether it has any papers."""
        before, changes = self._count("listed"), self._db.total_changes
        self._add(part, ((arxiv_target(paper), None, None) for paper in papers))
        self._in_categories += self._count("listed") - before
        return self._db.total_changes > changes

    def map_dois(self, papers_with: Callable[[str], list[str]]) -> None:
        for row, doi, index in self._db.execute("SELECT rowid, doi, part FROM leftovers WHERE doi NOTNULL"):
            if papers := papers_with(doi):
                self._add(self.parts[index], ((arxiv_target(paper), None, None) for paper in papers))
                self._db.execute("DELETE FROM leftovers WHERE rowid = ?", (row,))
                self._context.report.counts[Outcome.OUT_OF_SCOPE] -= 1
                self._entries += len(papers) - 1

    def entries(self) -> Iterator[tuple[str, str | None, int]]:
        """Each target, the site that its row names, and its depth, in the order of the lists. A stop ends this."""
        rows = self._db.execute("SELECT target, source, depth FROM listed ORDER BY rowid")
        total = self._entries + self._in_categories
        for done, entry in enumerate(rows, 1):
            if done % _PROGRESS_EVERY == 0:
                self._context.progress.update("Comparing the list with the mirror", done, total, "rows")
                if self._context.stop.requested():
                    self._break_off()
                    return
            yield entry

    def has(self, target: str) -> bool:
        return self._db.execute("SELECT 1 FROM listed WHERE target = ?", (target,)).fetchone() is not None

    def held_numbers(self, ledger: Ledger) -> Iterator[str]:
        for (target,) in self._db.execute("SELECT target FROM listed"):
            yield from ledger.holdings.numbers(target)
        for month in self.months:
            yield from ledger.refresh.of_month(month)

    def _reported(self) -> Iterator[str]:
        """The targets that the run's report and `--export` are about: those of the named lists, if there are any."""
        query = "SELECT target FROM listed WHERE is_named = ? ORDER BY rowid"
        return (target for (target,) in self._db.execute(query, (self.has_named,)))

    def coverage(self, ledger: Ledger) -> ListCoverage:
        is_held = Counter(bool(ledger.holdings.numbers(target)) for target in self._reported())
        return ListCoverage(is_held[True], is_held.total())

    def leftovers(self, ledger: Ledger) -> Iterator[Leftover]:
        """What was listed and is not held, or not whole, with the reason."""
        for target in self._reported():
            is_held = bool(ledger.holdings.numbers(target))
            if standing := ledger.standing(target):
                yield target, comment_on(*standing, is_held=is_held)
            elif self._context.config.dry_run and not is_held:
                yield target, "not asked for yet"
        yield from leftovers_in(ledger, self.months)
        # Tolerated rows would be a far larger share of the exported list and fail it, so they become comments.
        account = self.account()
        is_tolerated = self._context.report.tolerates(
            account.unreadable, account.size_of_list, is_lasting=True
        )
        for text, comment, is_unreadable in self._db.execute(
            "SELECT text, comment, is_unreadable FROM leftovers"
        ):
            yield ("", f"{text} {TOLERATED}{comment}") if is_unreadable and is_tolerated else (text, comment)
