"""`sync` and `backfill`. Each is a list of steps, in the order in which they run. `plan.py` says what they ask for.

The seeds and the named lists are read before the mirror is locked, so that wrong usage changes nothing.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from functools import partial

from mirror_spider.arxiv.sets import sets_for, split_patterns
from mirror_spider.clock import unless_in_future
from mirror_spider.config import Config
from mirror_spider.crawl.loop import Crawl, supply_of
from mirror_spider.crawl.repeated_failures import report_repeated_failures
from mirror_spider.crawl.wanted_documents import fetch_wanted
from mirror_spider.errors import UsageError
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job, JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.opening import peek_descriptor, previewing, reading, require_descriptor
from mirror_spider.mirror.saved_lists import name_of, refuse_wrong_category
from mirror_spider.mirror.state import StateFolder
from mirror_spider.net.fetch import HOST_REFUSALS
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.run.details import Exported
from mirror_spider.run.leftovers import export, export_path, leftovers_in
from mirror_spider.run.other_state import OtherState, QueueInputs, is_noted
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store.connect import open_store
from mirror_spider.sync.arguments import Seeds
from mirror_spider.sync.dry_run import DryRun, scratch_copy
from mirror_spider.sync.kept_lists import KeptLists
from mirror_spider.sync.list_table import ListTable
from mirror_spider.sync.listing import Listing
from mirror_spider.sync.local_seeds import store_local_files
from mirror_spider.sync.plan import Plan
from mirror_spider.sync.refresher import due_by_schedule
from mirror_spider.sync.walk import MonthWalk, find_new_papers
from mirror_spider.text import timestamp
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec

_NOT_BEGUN = "The seeds and lists were not taken, because the ledger had to be rebuilt first. Run this again."


def sync(context: Context, arguments: Sequence[str]) -> None:
    seeds = Seeds.sort(arguments)
    _check_usage_of_sync(context, seeds)
    lists = _read_lists(context, context.config.list, to_save=True)
    listing = Listing(context, lists)
    if context.config.dry_run:
        _dry_run(context, seeds, lists, listing)
        return
    # Seeds whose citations are followed leave work that a later run would not think of.
    inputs = QueueInputs([*context.config.list, *(arguments if context.config.depth else ())], seeds.targets)
    work = partial(_sync, seeds=seeds, lists=lists, listing=listing, inputs=inputs)
    has_inputs = arguments or context.config.list or context.config.forget_list
    write_to_mirror(context, work, if_skipped=_NOT_BEGUN if has_inputs else None)


def _sync(run: Run, seeds: Seeds, lists: ListTable, listing: Listing, inputs: QueueInputs) -> None:
    other_state = OtherState(run, run.mirror, inputs)
    kept = KeptLists(run, run.mirror.descriptor, run.ledger, lists)
    kept.refuse_unknown(partial(is_noted, run.mirror))
    kept.save(run)
    other_state.begin(kept.names_to_forget)
    kept.read_others()
    if run.config.category and not (lists.parts or seeds.named or seeds.paths or run.config.new):
        run.report.note(_category_is_no_list(run.config))
    _crawl_for_sync(run, seeds, lists, listing, kept)
    other_state.end()


def _crawl_for_sync(run: Run, seeds: Seeds, lists: ListTable, listing: Listing, kept: KeptLists) -> None:
    plan = Plan(run, run.mirror, run.ledger, seeds, lists)
    plan.enqueue_seeds()
    with run.workers("sync", named_urls=[*seeds.urls, *listing.urls]) as workers:
        store_local_files(run, workers, seeds.paths)
        if run.config.offline:
            return
        plan.refresher.save_schedule()
        numbering = listing.update(run, workers)
        plan.enqueue_lists()
        kept.save_targets()
        refusing = _refusing_hosts(run)
        crawl = Crawl(run, workers, plan.seed_kinds, numbering)
        fetch_wanted(run, crawl)
        crawl.drain_queue()
        _retry_failures(run, crawl, plan)
        _walk_months(run, crawl, plan, listing)
        _refresh(crawl, plan)
        run.current_up_to = float("inf")
        _retry_what_was_refused(run, crawl, refusing)
        _retry(run, crawl, plan.misses())
        fetch_wanted(run, crawl)
        crawl.conclude()
    _report(run, lists)
    plan.refresher.warn_if_falling_behind()
    _note_if_nothing_was_checked(run, crawl, plan.refresher.due)


def backfill(context: Context, locations: Sequence[str]) -> None:
    if context.config.offline:
        raise UsageError("backfill has to crawl.", "To store files and folders, use `sync --offline`.")
    lists = _read_lists(context, locations, to_save=False)
    listing = Listing(context, lists)
    if context.config.dry_run:
        _dry_run(context, Seeds(), lists, listing)
        return
    work = partial(_backfill, locations=locations, lists=lists, listing=listing)
    write_to_mirror(context, work)


def _backfill(run: Run, locations: Sequence[str], lists: ListTable, listing: Listing) -> None:
    other_state = OtherState(run, run.mirror, QueueInputs(locations))
    other_state.begin()
    plan = Plan(run, run.mirror, run.ledger, Seeds(), lists)
    with run.workers("backfill", named_urls=[*locations, *listing.urls]) as workers:
        numbering = listing.update(run, workers)
        plan.enqueue_lists()
        crawl = Crawl(run, workers, numbering=numbering)
        fetch_wanted(run, crawl)
        crawl.drain_queue()
        _retry_failures(run, crawl, plan)
        _walk_months(run, crawl, plan, listing)
        _retry(run, crawl, plan.misses())
        fetch_wanted(run, crawl)
        crawl.conclude()
    other_state.end()
    _report(run, lists)
    if not crawl.has_checked:
        _note_if_nothing_was_checked(run, crawl, due_by_schedule(run.ledger, run.mirror.descriptor.scope))


def _dry_run(context: Context, seeds: Seeds, lists: ListTable, listing: Listing) -> None:
    config = context.config
    with previewing(config) as (mirror, ledger), ExitStack() as stack:
        if context.report.command == "sync":
            kept = KeptLists(context, mirror.descriptor, ledger, lists)
            kept.refuse_unknown(partial(is_noted, mirror))
            kept.read_others()
        if listing.has_preview:
            ledger = stack.enter_context(scratch_copy(ledger))
            spec = worker_spec(config, named_urls=listing.urls)
            workers = Workers(config, spec, context.stop, add_findings=context.report.add_findings)
            with closing(workers):
                listing.preview(DryRun(context, ledger), workers)
        plan = Plan(context, mirror, ledger, seeds, lists)
        estimate = plan.estimate()
        if lists.is_whole:
            context.report.details.dry_run = estimate
            _export(context, ledger, lists)
    if config.depth or config.new or plan.listed_months:
        context.report.note(
            "Papers found through --depth, --new or a whole month cannot be counted beforehand."
        )


# Before the mirror is locked


def _check_usage_of_sync(context: Context, seeds: Seeds) -> None:
    config = context.config
    asks_sources = bool(seeds.named or config.list or config.new)
    only_refreshes = not (asks_sources or seeds.paths)
    if config.offline and asks_sources:
        raise UsageError(
            "With --offline, only files and folders can be seeds.", "Leave out --offline to crawl."
        )
    if config.listed_only and only_refreshes:
        raise UsageError(
            "With --listed-only and no list, nothing would be refreshed.", "Give a SEED or --list."
        )
    for location in config.forget_list:
        if name_of(location) in map(name_of, config.list):
            raise UsageError(
                f"{location} is given both to --forget-list and as a list to keep.",
                "Remove it from --list, or from `list` in the configuration file.",
            )
    if only_refreshes or seeds.has_short_numbers:
        _require_mirror(context, seeds)


def _category_is_no_list(config: Config) -> str:
    lists = " ".join(f"--list {each.as_list}" for each in sets_for(split_patterns(config.category)))
    return f"--category only limits what is kept, and fetches nothing. To mirror a category, give {lists}."


def _require_mirror(context: Context, seeds: Seeds) -> None:
    """A refresh or a short number brings no documents to an empty store, so it must not create a mirror."""
    config = context.config
    if not seeds.has_short_numbers:
        store = open_store(config.to, endpoint_url=config.endpoint_url)
        if config.category and peek_descriptor(store, StateFolder(config), config) is None:
            raise UsageError(f"There is no mirror in {store.address}.", _category_is_no_list(config))
        require_descriptor(store, config)
        return
    with reading(config) as mirror:
        if mirror.ledger:  # otherwise the run rebuilds the ledger, and looks them up then
            seeds.kinds(mirror)  # raises for a short number that is not held


def _read_lists(context: Context, locations: Sequence[str], *, to_save: bool) -> ListTable:
    """This first checks --ignore and --export, since reading may take long."""
    Ignored.of(context.config.ignore)
    if context.config.export:
        export_path(context.config.export)
    lists = ListTable(context)
    if not locations:
        return lists
    for location in locations:
        refuse_wrong_category(location)
    lists.read(locations, to_save=to_save)
    if lists.is_whole:
        context.report.details.rows = lists.account()
    return lists


# The steps of a crawl


def _retry(run: Run, crawl: Crawl, waiting: Iterable[Job]) -> None:
    if not crawl.can_go_on:
        return
    jobs = filter(run.ledger.queue.take_waiting_job, waiting)
    crawl.drain(supply_of(jobs))
    crawl.drain_queue()


def _retry_failures(run: Run, crawl: Crawl, plan: Plan) -> None:
    """This comes before the walks, because a month may go on at a paper that failed."""
    _retry(run, crawl, plan.failures())
    if crawl.can_go_on:
        plan.save_ignore()


def _walk_months(run: Run, crawl: Crawl, plan: Plan, listing: Listing) -> None:
    for month in plan.listed_months:
        if month not in listing.months:
            depth = max(part.settings.depth for part in plan.lists.parts if month in part.months)
            MonthWalk(run, crawl, month, depth).walk()
    if run.config.new:
        find_new_papers(run, crawl, listing.months)


def _refresh(crawl: Crawl, plan: Plan) -> None:
    plan.refresher.find_due()
    crawl.expected += plan.refresher.due
    crawl.drain(supply_of(plan.refresher.jobs()))
    crawl.drain_queue()  # later versions


def _refusing_hosts(run: Run) -> set[str]:
    return {origin for origin, health in run.ledger.hosts().items() if health.is_refusing}


def _retry_what_was_refused(run: Run, crawl: Crawl, refusing_before: set[str]) -> None:
    """Once a host accepts requests again, the records that it refused need not wait."""
    if refusing_before - _refusing_hosts(run):
        for reason in HOST_REFUSALS:
            run.ledger.queue.requeue(JobState.FAILED, reason)
        crawl.drain_queue()


# After the crawl


def _report(run: Run, lists: ListTable) -> None:
    if run.stop.signal:
        return
    run.ledger.queue.release_active()
    report_repeated_failures(run)
    if not lists.parts:
        _export(run, run.ledger, lists)
    elif lists.is_whole:
        run.report.details.list = lists.coverage(run.ledger)
        waiting = run.ledger.queue.misses_before(run.report.started)
        run.report.details.known_misses = sum(map(lists.has, waiting))
        _export(run, run.ledger, lists)


def _export(context: Context, ledger: Ledger, lists: ListTable) -> None:
    if path := context.config.export:
        leftovers = lists.leftovers(ledger) if lists.has_named else leftovers_in(ledger)
        context.report.details.export = Exported(path, export(path, leftovers))


def _note_if_nothing_was_checked(run: Run, crawl: Crawl, due: int) -> None:
    """A run in which no source confirmed anything counts as good only if there was nothing to confirm."""
    if crawl.has_checked or not run.report.is_good:
        return
    jobs = Counter(run.ledger.tally("jobs"))
    failing = jobs[JobState.FAILED]
    has_work_left = jobs[JobState.QUEUED] > 0 or due > failing
    if crawl.has_unchecked or has_work_left or _are_failures_unexcused(run, failing):
        run.report.checked_nothing = True
        run.report.note(
            "No source confirmed anything, and there is work left, so this does not count as the last good run."
        )


def _are_failures_unexcused(run: Run, failing: int) -> bool:
    """Whether the records that wait after a failure are too many, or have failed a run since the last good one."""
    if not failing:
        return False
    held = run.ledger.tally("documents").get(Kind.BUNDLE, 0)
    if not run.report.tolerates(failing, failing + held):
        return True
    last_good = timestamp(unless_in_future(run.ledger.get(meta.LAST_GOOD_RUN)) or 0)
    return any(
        earlier["exit_code"] and earlier["counts"]["failed"] and earlier["started"] >= last_good
        for earlier in run.ledger.recent_runs(LIMITS.runs_kept)
    )
