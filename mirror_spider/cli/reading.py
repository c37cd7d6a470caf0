"""The commands that read a mirror. They take no lock and ask no source."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from mirror_spider.cli.logs import log, showing_progress
from mirror_spider.cli.options import MIRROR, NETWORK, OUTPUT, REPEATABLE, own, taking
from mirror_spider.cli.printing import is_for_people, print_result, print_rows
from mirror_spider.config import OPTIONS, Config, load_config
from mirror_spider.errors import Exit, UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.text import counted

if TYPE_CHECKING:
    from mirror_spider.catalog.open_catalog import Catalog
    from mirror_spider.catalog.record_rows import Filter
    from mirror_spider.catalog.selection import Selection

T = TypeVar("T")

SEED_HELP = "A Pith Number, an arXiv id or DOI, or a Pith or arXiv URL"
_TABLE = ("Output", ("csv",))

# In the file and the environment these names say what `sync` keeps, so here only the flags count.
Lists = Annotated[
    list[str] | None,
    typer.Option("--list", metavar="FILE", help=f"Include only the papers of this list. {REPEATABLE}"),
]
Column = Annotated[str | None, typer.Option("--column", metavar="NAME", help=OPTIONS["column"].description)]
Categories = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="GLOB",
        help=f"Include only these arXiv categories, such as 'cs.*'. {REPEATABLE}",
    ),
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="DATE", help="Include only papers submitted on or after this date."),
]
Limit = Annotated[str | None, typer.Option("--limit", metavar="N", help="Print at most this many rows.")]


def add_reading_commands(app: typer.Typer) -> None:
    app.command("list")(list_records)
    for command in (search, changes, notices, show, export, snapshot, compare):
        app.command()(command)


@taking(own("status", "notices"), MIRROR, _TABLE, OUTPUT)
def list_records(
    config: Config,
    seeds: Annotated[list[str] | None, typer.Argument(metavar="SEED", help=f"{SEED_HELP}.")] = None,
    lists: Lists = None,
    list_column: Column = None,
    categories: Categories = None,
    submitted_since: Since = None,
    at_most: Limit = None,
) -> int:
    """List what is held, or say what became of each row of a list."""
    from mirror_spider.catalog.coverage import gaps_in, require_ledger
    from mirror_spider.catalog.selection import select
    from mirror_spider.cli.row_views import print_records
    from mirror_spider.ledger.rows import Status

    selection = _selection(seeds, lists, list_column, _filter(config, categories, submitted_since))
    limit = _limit(at_most)
    with _catalog(config, prints_rows=True) as catalog:
        # The copies that do not verify can be listed without a ledger. `gaps_in` says what is left out.
        require_ledger(catalog, [status for status in selection.keep.statuses if status != Status.FAILING])
        print_records(config, _counting(catalog, islice(select(catalog, selection), limit)), bool(lists))
        gaps = list(gaps_in(catalog, selection))
        for gap in gaps:
            log.error("%s", gap)
        return _verdict(catalog) or (Exit.FAILURES if gaps else Exit.GOOD)


@taking(own("status", "notices"), MIRROR, _TABLE, OUTPUT)
def search(
    config: Config,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="WORD",
            help='Every word must occur. Put a phrase in "double quotes". End a word with * to match its start.',
        ),
    ],
    categories: Categories = None,
    submitted_since: Since = None,
    at_most: Limit = None,
) -> int:
    """Search titles, authors, abstracts, and Pith's summaries and claims."""
    from mirror_spider.catalog import record_rows
    from mirror_spider.catalog.coverage import require_ledger
    from mirror_spider.cli.row_views import print_records

    keep, limit = _filter(config, categories, submitted_since), _limit(at_most)
    with _catalog(config, prints_rows=True) as catalog:
        require_ledger(catalog, keep.statuses)
        found = record_rows.search(catalog, " ".join(words), None, keep)
        shown = islice(found, LIMITS.search_results if limit is None else limit)
        print_records(config, ((row, None) for row in shown), from_lists=False)
        if limit is None and next(found, None):
            log.warning("These are the best %d results. To see more, give --limit.", LIMITS.search_results)
        return _verdict(catalog)


@taking(own("after"), MIRROR, _TABLE, OUTPUT)
def changes(config: Config, at_most: Limit = None) -> int:
    """List what was added, updated, withdrawn, restored, or removed at the source. The oldest comes first."""
    from mirror_spider.catalog.changes import changes, parse_after
    from mirror_spider.cli.row_views import print_changes

    limit = _limit(at_most)
    if config.after:
        parse_after(config.after)  # wrong usage is found before a long update of the catalog
    with _catalog(config, prints_rows=True) as catalog:
        print_changes(config, islice(changes(catalog, config.after), limit))
        return _verdict(catalog)


@taking(own("after"), MIRROR, _TABLE, OUTPUT)
def notices(
    config: Config,
    seeds: Annotated[
        list[str] | None, typer.Argument(metavar="SEED", help=f"{SEED_HELP}, or a journal article's DOI.")
    ] = None,
    lists: Lists = None,
    list_column: Column = None,
) -> int:
    """List retractions, corrections and integrity findings. This includes works that are not held."""
    from mirror_spider.catalog.changes import parse_after
    from mirror_spider.catalog.notices import find_notices
    from mirror_spider.catalog.record_rows import Filter
    from mirror_spider.catalog.selection import named
    from mirror_spider.cli.row_views import print_notices

    selection = _selection(seeds, lists, list_column, Filter(notices=True))
    if config.after:
        parse_after(config.after)
    with _catalog(config, prints_rows=True) as catalog:
        found = find_notices(
            catalog, named(catalog, selection) if selection.names_records else None, config.after
        )
        print_notices(config, found, bool(lists))
        for problem in found.unreadable:
            log.error("This could not be read, so it was not checked. %s", problem)
        verdict = _verdict(catalog)
        return Exit.FAILURES if found.unreadable else verdict


@taking(own("diff"), MIRROR, OUTPUT)
def show(config: Config, seed: Annotated[str, typer.Argument(metavar="SEED", help=f"{SEED_HELP}.")]) -> int:
    """Show one record, with its citations, notices, checks and history."""
    from mirror_spider.catalog.show import show
    from mirror_spider.cli.record_view import difference_lines, record_lines
    from mirror_spider.seeds import read_seed

    wanted = read_seed(seed)
    with _catalog(config, wait=False) as catalog:
        shown = show(catalog, wanted, diff=config.diff)
    if not shown.is_sound:
        print_result(config, shown, record_lines, even_if_quiet=True)
        return Exit.FAILURES
    print_result(config, shown, difference_lines if config.diff else record_lines, even_if_quiet=config.diff)
    return Exit.GOOD


@taking(own("as", "snapshot", "ignore", "status", "notices"), MIRROR, OUTPUT)
def export(
    config: Config,
    destination: Annotated[str, typer.Argument(metavar="DEST", help="A new folder.")],
    lists: Lists = None,
    list_column: Column = None,
    categories: Categories = None,
    submitted_since: Since = None,
) -> int:
    """Write a BagIt bag for an archive, or tables for analysis."""
    from mirror_spider.catalog.coverage import require_ledger
    from mirror_spider.catalog.export import check_destination, export
    from mirror_spider.cli.record_view import export_lines

    form = config.export_as or ("bagit" if config.snapshot else None)
    if form is None:
        raise UsageError("`export` needs --as.", "Give --as bagit, --as csv or --as parquet.")
    selection = _selection(None, lists, list_column, _filter(config, categories, submitted_since))
    folder = check_destination(destination, config.to, form)
    with _exiting_on_signals(), _catalog(config) as catalog:
        require_ledger(catalog, selection.keep.statuses)
        done = export(catalog, selection, folder, form)
    print_result(config, done, export_lines)
    _warn_of_rows_not_held(done.not_held)
    return Exit.GOOD


@taking(own("at", "feed_key", "ignore", "status", "notices"), MIRROR, OUTPUT)
def snapshot(
    config: Config,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A new text file.")],
    lists: Lists = None,
    list_column: Column = None,
    categories: Categories = None,
    submitted_since: Since = None,
) -> int:
    """Write down the hash of each held document. You can then cite and export exactly these copies."""
    from mirror_spider.catalog.coverage import require_ledger
    from mirror_spider.catalog.freezing import check_snapshot_path, parse_at, take_snapshot
    from mirror_spider.cli.snapshot_views import snapshot_lines
    from mirror_spider.feed.signing import load_feed_key
    from mirror_spider.mirror.ignored import Ignored

    selection = _selection(None, lists, list_column, _filter(config, categories, submitted_since))
    path = check_snapshot_path(file, config.to)
    at = None if config.at is None else parse_at(config.at)
    key = load_feed_key(config.feed_key)
    ignored = Ignored.of(config.ignore)
    with _exiting_on_signals(), _catalog(config, wait=None) as catalog:
        require_ledger(catalog, selection.keep.statuses)
        done = take_snapshot(catalog, selection, path, at=at, key=key, ignored=ignored)
    print_result(config, done, snapshot_lines)
    _warn_of_rows_not_held(done.not_held)
    return Exit.GOOD


@taking(own("upstream_key", "upstream_endpoint_url", "upstream_profile"), MIRROR, NETWORK, _TABLE, OUTPUT)
def compare(
    config: Config,
    other: Annotated[
        str, typer.Argument(metavar="OTHER", help="A mirror's URL, folder or s3:// address, or a snapshot.")
    ],
    categories: Categories = None,
    submitted_since: Since = None,
) -> int:
    """List the differences from another mirror or a snapshot. Nothing is changed."""
    from mirror_spider.cli.snapshot_views import comparison_lines, difference_row_lines
    from mirror_spider.follow.compare import COLUMNS, Comparison, open_other_side
    from mirror_spider.follow.upstream import is_same_upstream
    from mirror_spider.mirror.opening import reading

    scope = _filter(config, categories, submitted_since).scope
    _refuse_two_forms(config)
    # A bar would be drawn over the rows.
    quietly = config.model_copy(update={"quiet": config.quiet or sys.stdout.isatty()})
    with (
        showing_progress(quietly) as progress,
        reading(config) as mirror,
        open_other_side(
            config.for_reading(partial(is_same_upstream, other)), other, progress.update
        ) as other_side,
        closing(Comparison(mirror, other_side, scope, progress.update)) as comparison,
    ):
        print_rows(config, comparison.rows(), difference_row_lines, COLUMNS)
    if is_for_people(config):
        print_result(config, comparison, comparison_lines, even_if_quiet=bool(comparison.counts))
    elif comparison.counts:
        log.warning("%s", " ".join(comparison_lines(comparison)))
    return Exit.FAILURES if comparison.counts else Exit.GOOD


def _warn_of_rows_not_held(count: int) -> None:
    if count:
        log.warning(
            "%s of the list had to be left out, because those papers are not held. `list --list FILE` says why.",
            counted(count, "row"),
        )


def _flags(**given: object) -> Config:
    """Read by the rules of the options with these names."""
    flags = {name: value for name, value in given.items() if value not in (None, [])}
    return load_config(flags, os.devnull, flags.keys())


def _filter(config: Config, categories: list[str] | None, since: str | None) -> "Filter":
    from mirror_spider.catalog.record_rows import Filter
    from mirror_spider.ledger.rows import Status
    from mirror_spider.mirror.descriptor import Scope

    scope = Scope().with_options(_flags(category=categories, since=since))
    names = [name.lower().replace("-", "_").replace(" ", "_") for name in _split(config.status)]
    for name in set(names).difference(Status):
        raise UsageError(f"{name!r} is not a status.", f"Give --status one of {', '.join(Status)}.")
    return Filter(tuple(map(Status, names)), scope.categories, scope.since, config.notices)


def _split(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())


def _selection(
    seeds: list[str] | None, lists: list[str] | None, column: str | None, keep: "Filter"
) -> "Selection":
    from mirror_spider.catalog.selection import Selection, seed_or_doi
    from mirror_spider.pith import BadIdentifier
    from mirror_spider.seeds import read_seed

    named = []
    for seed in seeds or ():
        if keep.notices:
            with suppress(BadIdentifier):  # `read_seed` explains it
                named.append(seed_or_doi(seed))
                continue
        advice = " A journal article's DOI works too." if keep.notices else ""
        named.append(read_seed(seed, " For a file, use --list." if os.path.isfile(seed) else advice))
    return Selection(named, lists or (), column, keep)


@contextmanager
def _catalog(config: Config, *, wait: bool | None = True, prints_rows: bool = False) -> Iterator["Catalog"]:
    """Without `wait`, a long update is left out where the ledger can stand in. With None, the caller updates it."""
    from mirror_spider.catalog.freezing import open_frozen_catalog
    from mirror_spider.catalog.open_catalog import open_catalog

    _refuse_two_forms(config)
    with ExitStack() as display:
        # Shown only once there is something to report: most readings end before a bar could be drawn.
        meter = cache(lambda: display.enter_context(showing_progress(config)))
        live = partial(open_catalog, use_cores=True)
        opening = partial(open_frozen_catalog, config.snapshot) if config.snapshot else live
        with opening(config, lambda *report: meter().update(*report)) as catalog:
            if wait:
                catalog.refresh()
            elif wait is not None:
                catalog.refresh_for_lookup()
            if prints_rows and sys.stdout.isatty():  # the bar would be drawn over them
                display.close()
                catalog.progress = lambda *_: None
            yield catalog


def _refuse_two_forms(config: Config) -> None:
    if config.csv and config.as_json:
        raise UsageError(
            "--csv and --json cannot be used together.", "Either may come from the file or the environment."
        )


def _counting(catalog: "Catalog", rows: Iterator[T]) -> Iterator[T]:
    for count, row in enumerate(rows, 1):
        if count % 1000 == 0:
            catalog.progress("Listing", count, None, "rows")
        yield row


def _limit(text: str | None) -> int | None:
    limit = _flags(limit=text).limit
    return limit and min(limit, sys.maxsize)


def _verdict(catalog: "Catalog") -> int:
    if faulty := catalog.count_faulty():
        log.error(
            "%s did not verify: `list --status failing` names the records. Check --trust, and run audit.",
            counted(faulty, "stored document"),
        )
    return Exit.FAILURES if faulty else Exit.GOOD


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """So that what is half written is cleared away."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    before = [signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
