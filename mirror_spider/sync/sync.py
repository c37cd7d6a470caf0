"""The work of `sync` and `backfill`."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.lost import fetch_lost
from mirror_spider.errors import UsageError
from mirror_spider.ledger import meta
from mirror_spider.ledger.rows import Job, JobReason, JobState
from mirror_spider.limits import LIMITS
from mirror_spider.lists.seeds import Seed
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.overview import state_of
from mirror_spider.mirror.state import StateFolder
from mirror_spider.net.fetch import HOST_REFUSALS
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.run.details import Exported
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store.connect import open_store
from mirror_spider.sync.arguments import Seeds, misses_due_before, target_of, wanted_jobs
from mirror_spider.sync.estimate import estimate_crawl
from mirror_spider.sync.list_table import ListTable, export, export_path, leftovers_in
from mirror_spider.sync.listing import Listing
from mirror_spider.sync.local_seeds import store_local_files
from mirror_spider.sync.refresher import Refresher, due_by_schedule
from mirror_spider.sync.walk import find_new_papers, walk_month
from mirror_spider.text import timestamp
from mirror_spider.urls import site_of

_ENQUEUED_AT_ONCE = 5000


def sync(context: Context, arguments: Sequence[str]) -> None:
    config, seeds = context.config, Seeds.sort(arguments)
    if config.offline and (seeds.named or config.list or config.new):
        raise UsageError(
            "With --offline, only files and folders can be seeds.", "Leave out --offline to crawl."
        )
    if config.listed_only and not (arguments or config.list or config.new):
        raise UsageError(
            "With --listed-only and no list, nothing would be refreshed.", "Give a SEED or --list."
        )
    if not all(isinstance(seed, Seed) for seed in seeds.named) or not (
        arguments or config.list or config.new
    ):
        _require_something_held(context, seeds)
    list_table = _read_lists(context, config.list)
    listing = Listing(context, list_table)
    if config.dry_run:
        listing.preview()
        return estimate_crawl(context, seeds, list_table, refresh=True)

    def work(run: Run) -> None:
        jobs = [
            Job(target_of(seed, run.ledger), JobReason.SEED, config.depth, source and site_of(source))
            for seed in seeds.named
            for source in [seed.source if isinstance(seed, Seed) else None]
        ]
        with run.ledger.transaction():
            run.ledger.queue.add(jobs, revive=JobState)
        with run.workers("sync", named_urls=[*seeds.urls, *listing.urls]) as workers:
            store_local_files(run, workers, seeds.paths)
            if config.offline:
                return
            refresher = Refresher(run, list_table)
            numbering = listing.update(run, workers)
            _enqueue(run, list_table, revive=(), with_misses=config.listed_only or config.retry_now)
            refusing = _refusing_hosts(run)
            crawl = Crawl(run, workers, (job.target for job in jobs), numbering)
            fetch_lost(run, crawl)
            _fetch_what_is_wanted(run, crawl, list_table, listing)
            if config.new:
                find_new_papers(run, crawl, listing.months)
            crawl.drain_waiting(JobState.FAILED, run.report.started)
            refresher.refresh(crawl)
            if refusing - _refusing_hosts(run):  # those records were not to blame, so they need not wait
                for reason in HOST_REFUSALS:
                    run.ledger.queue.requeue(JobState.FAILED, reason)
            crawl.drain_queue()
            if not config.listed_only:
                crawl.drain_waiting(JobState.MISSING, run.report.started - config.refresh_after)
            crawl.conclude()
        _report_on_lists(run, list_table)
        refresher.warn_if_falling_behind()
        _judge_idleness(run, crawl, refresher.due)

    not_queued = "The seeds were not queued, because the ledger had to be rebuilt first. Run this again."
    return write_to_mirror(context, work, if_skipped=not_queued if arguments else None)


def backfill(context: Context, lists: Sequence[str]) -> None:
    if context.config.offline:
        raise UsageError("backfill has to crawl.", "To store files and folders, use `sync --offline`.")
    list_table = _read_lists(context, lists)
    listing = Listing(context, list_table)
    if context.config.dry_run:
        listing.preview()
        return estimate_crawl(context, Seeds(), list_table, refresh=False)

    def work(run: Run) -> None:
        with run.workers("backfill", named_urls=[*lists, *listing.urls]) as workers:
            numbering = listing.update(run, workers)
            # Whoever runs a backfill again wants what failed to be tried now. Misses still wait their turn.
            _enqueue(run, list_table, revive=(JobState.FAILED, JobState.PENDING), with_misses=True)
            if list_table:
                for month in list_table.months:
                    run.ledger.queue.requeue_in(month, JobState.FAILED)
            crawl = Crawl(run, workers, numbering=numbering)
            fetch_lost(run, crawl)
            _fetch_what_is_wanted(run, crawl, list_table, listing)
            crawl.drain_waiting(JobState.FAILED, run.report.started)
            crawl.conclude()
        _report_on_lists(run, list_table)
        _judge_idleness(run, crawl, 0 if crawl.has_checked else due_by_schedule(run))

    return write_to_mirror(context, work)


def _require_something_held(context: Context, seeds: Seeds) -> None:
    """A refresh or a short number brings no documents to an empty store, so it must not create a mirror."""
    config = context.config
    store = open_store(config.to, endpoint_url=config.endpoint_url)
    descriptor = read_descriptor(store)
    with StateFolder(config).reading(store, descriptor) as ledger:
        if ledger or not descriptor:  # otherwise the run rebuilds the ledger, and looks them up then
            for seed in seeds.named:
                target_of(seed, ledger)
    if descriptor is None:
        raise UsageError(
            f"There is no mirror in {store.address} to refresh.",
            "Check --to, and that its disk is mounted. To begin a mirror, give a SEED, --list or --new.",
        )


def _read_lists(context: Context, lists: Sequence[str]) -> ListTable | None:
    Ignored.of(context.config.ignore)  # like a wrong --export, a wrong seed is found before the work
    if context.config.export:
        export_path(context.config.export)
    if not lists:
        return None
    list_table = ListTable(context)
    list_table.read(lists)
    if list_table.is_whole:
        context.report.details.rows = list_table.account()
    return list_table


def _enqueue(
    run: Run, list_table: ListTable | None, revive: Sequence[JobState], *, with_misses: bool
) -> None:
    """`with_misses`: also those of the lists' misses that are due."""
    if list_table is None:
        return
    list_table.lengthen_short_numbers(run.ledger)
    missed_before = misses_due_before(run) if with_misses else 0
    jobs = wanted_jobs(run, list_table.new_jobs(run.ledger, run.mirror.withdrawals))
    while chunk := list(islice(jobs, _ENQUEUED_AT_ONCE)):
        with run.ledger.transaction():
            run.ledger.queue.add(chunk, revive=revive, missed_before=missed_before)
    for month in list_table.months:
        run.ledger.queue.requeue_in(month, JobState.MISSING, missed_before)


def _fetch_what_is_wanted(run: Run, crawl: Crawl, list_table: ListTable | None, listing: Listing) -> None:
    crawl.drain_queue()
    if list_table:
        for month in list_table.months:
            if month not in listing.months:
                walk_month(run, crawl, month)


def _refusing_hosts(run: Run) -> set[str]:
    return {origin for origin, health in run.ledger.hosts().items() if state_of(health) == "refusing"}


def _report_on_lists(run: Run, list_table: ListTable | None) -> None:
    if run.stop.signal or (list_table and not list_table.is_whole):
        return
    run.ledger.queue.release_active()
    if list_table:
        run.report.details.list = list_table.coverage(run.ledger)
        run.report.details.known_misses = list_table.misses_not_asked_for(run.ledger)
    if run.config.export:
        leftovers = list_table.leftovers(run.ledger) if list_table else leftovers_in(run.ledger)
        count = export(run.config.export, leftovers)
        run.report.details.export = Exported(run.config.export, count)


def _judge_idleness(run: Run, crawl: Crawl, due: int) -> None:
    """A run in which no source confirmed anything is good only if there was nothing to confirm."""
    if crawl.has_checked or not run.report.is_good:
        return
    jobs, held = Counter(run.ledger.tally("jobs")), run.ledger.tally("documents").get(Kind.BUNDLE, 0)
    failing, last_good = jobs[JobState.FAILED], timestamp(run.ledger.get(meta.LAST_GOOD_RUN) or 0)
    still_failing = failing and (
        100 * failing > run.config.tolerate * (failing + held)
        or any(
            earlier["exit_code"] and earlier["counts"]["failed"] and earlier["started"] >= last_good
            for earlier in run.ledger.recent_runs(LIMITS.runs_kept)
        )
    )
    if crawl.has_unchecked or still_failing or jobs[JobState.QUEUED] or due > failing:
        run.report.checked_nothing = True
        run.report.note(
            "No source confirmed anything, and there is work left, so this does not count as the last good run."
        )
