"""`--dry-run` for crawls: what would be fetched, and what that would cost. Nothing is written."""

import time

from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import JobState, arxiv_in
from mirror_spider.mirror.descriptor import SCOPE, Descriptor, Scope
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.local_files import find_files
from mirror_spider.mirror.overview import refresh_requests, schedule_of
from mirror_spider.mirror.pace import pace_of
from mirror_spider.mirror.reading import previewing
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.run.details import CrawlEstimate, Exported
from mirror_spider.sync.arguments import Seeds, misses_due_before, target_of, wanted_jobs
from mirror_spider.sync.list_table import ListTable, export, leftovers_in
from mirror_spider.sync.local_seeds import DOCUMENT_ROLES

#: The sizes of one real document of each kind, used until the mirror has averages of its own.
_SAMPLE_BYTES = {Kind.BUNDLE: 13_361, Kind.RECORD: 7_150, Kind.CITATION_RECORD: 67_963}
#: Shares of a bundle's size that its state has, and of a document's size that it takes up in a pack.
_STATE_SHARE = 0.4
_PACKED_SHARE = 0.16


def estimate_crawl(context: Context, seeds: Seeds, list_table: ListTable | None, *, refresh: bool) -> None:
    config, report = context.config, context.report
    with previewing(config) as (mirror, ledger):
        scope = mirror.descriptor.scope
        targets = {target_of(seed, ledger) for seed in seeds.named}
        new = sum(not ledger.holdings.numbers(target) for target in targets)
        fetched, lookups, known_misses = len(targets), sum(bool(arxiv_in(target)) for target in targets), 0
        jobs = ledger.tally("jobs")
        queued = jobs.get(JobState.QUEUED, 0) + jobs.get(JobState.ACTIVE, 0)
        settled = [JobState.MISSING]
        if ledger.get(SCOPE) == scope:  # another scope judges them again
            settled.append(JobState.OUT_OF_SCOPE)
        if list_table:
            list_table.lengthen_short_numbers(ledger)
            for job in wanted_jobs(context, list_table.new_jobs(ledger, mirror.withdrawals)):
                standing = ledger.queue.standing(job.target)
                if standing and standing[0] in (JobState.QUEUED, JobState.ACTIVE):
                    queued -= 1
                asked_at = ledger.queue.missing_since(job.target) if standing else None
                if (
                    standing
                    and standing[0] in settled
                    and not (asked_at and asked_at < misses_due_before(context))
                ):
                    known_misses += 1
                elif job.target not in targets:
                    new, fetched, lookups = (
                        new + 1,
                        fetched + 1,
                        lookups + _needs_resolver(job.target, ledger, list_table),
                    )
        # What earlier runs left in the queue is fetched too. It may well need the resolver.
        new, fetched, lookups = new + queued, fetched + queued, lookups + queued
        due = _count_due(context, scope, ledger, list_table) if refresh else 0
        if (earlier := ledger.get(SCOPE)) and len(earlier.kinds) < len(scope.kinds):
            due = max(due, sum(1 for _ in ledger.refresh.incomplete()))
        requests = (
            0 if config.offline else fetched * len(scope.kinds) + lookups + due * refresh_requests(scope)
        )
        report.details.dry_run = CrawlEstimate(
            new=new,
            held=report.already_held,
            known_misses=known_misses,
            due=due,
            files=sum(1 for path in seeds.paths for _ in find_files(path, DOCUMENT_ROLES)),
            requests=requests,
            seconds=requests / config.rate if config.rate else None,
            bytes=round(new * _bytes_per_record(mirror.descriptor, ledger)),
        )
        if config.export and (list_table is None or list_table.is_whole):
            leftovers = list_table.leftovers(ledger) if list_table else leftovers_in(ledger)
            report.details.export = Exported(config.export, export(config.export, leftovers))
    if config.depth or config.new or (list_table and list_table.months):
        report.note("Papers found through --depth, --new or a whole month cannot be counted beforehand.")


def _needs_resolver(target: str, ledger: Ledger, list_table: ListTable) -> bool:
    arxiv = arxiv_in(target)
    return arxiv is not None and not (list_table.categories or ledger.papers.get(arxiv.paper))


def _count_due(context: Context, scope: Scope, ledger: Ledger, list_table: ListTable | None) -> int:
    config, now = context.config, time.time()
    schedule = schedule_of(pace_of(config), scope, Ignored.of(config.ignore).among(ledger.holdings))
    if not config.listed_only:
        return ledger.refresh.backlog(schedule, now)[0]
    listed = list_table.held_numbers(ledger) if list_table else ()
    return sum(1 for number in listed if ledger.refresh.due_one(schedule, now, number))


def _bytes_per_record(descriptor: Descriptor, ledger: Ledger) -> float:
    counts, totals = ledger.tally("documents"), ledger.tally("bytes")
    sizes = {
        kind: totals[kind] / counts[kind] if kind in counts else _SAMPLE_BYTES[kind]
        for kind in descriptor.scope.kinds
    }
    copies = sizes[Kind.BUNDLE] * (1 + _STATE_SHARE) if descriptor.layout == "full" else 0
    return sum(sizes.values()) * (1 + _PACKED_SHARE) + copies
