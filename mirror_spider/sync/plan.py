"""What a crawl asks for. A run queues and fetches the parts of a `Plan`; a dry run counts the same parts.

    part                    sync                            sync --listed-only      backfill
    seeds                   all, held or not                the same                none
    entries of the lists    those not held                  the same                the same
    failed records          those due                       the same                those due, and all listed
    held records            those due                       those due and listed    none
    misses                  those due                       those due and listed    those due and listed

The lists of a `sync` are all the saved ones, and with `--listed-only` only those that it names. A held entry is asked
for once more when its list's depth has grown. Whatever earlier runs left queued is fetched too.
`--retry-now` makes every failure and every listed miss due.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from mirror_spider.crawl.outcome import why_skipped
from mirror_spider.crawl.wanted_documents import is_held_back, target_for
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_in, arxiv_target
from mirror_spider.mirror.descriptor import SCOPE
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.local_files import find_files
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.overview import refresh_requests
from mirror_spider.mirror.pace import longest_wait_after_miss
from mirror_spider.pith import Kind
from mirror_spider.run.changed_options import WaitingJobs, jobs_to_try_again
from mirror_spider.run.context import Context
from mirror_spider.run.details import CrawlEstimate
from mirror_spider.run.outcomes import Outcome
from mirror_spider.sync.arguments import Seeds
from mirror_spider.sync.list_table import ListTable
from mirror_spider.sync.listed_jobs import is_done, queue_listed
from mirror_spider.sync.refresher import Refresher
from mirror_spider.sync.walk import new_months

#: The values of `--ignore` in the last crawl that came to the end of its failed records.
_LAST_IGNORE = MetaKey[list[str]]("last_ignore", list[str], "[]")
#: The sizes of one real document of each kind, used until the mirror has averages of its own.
_SAMPLE_BYTES = {Kind.BUNDLE: 13_361, Kind.RECORD: 7_150, Kind.CITATION_RECORD: 67_963}
#: The share of a bundle's size that its state has.
_STATE_SHARE = 0.4
#: The share of a document's size that it takes up in a pack.
_PACKED_SHARE = 0.16


class Plan:
    def __init__(
        self, context: Context, mirror: OpenMirror, ledger: Ledger, seeds: Seeds, lists: ListTable
    ) -> None:
        """Only the methods that say so write to the ledger."""
        config = context.config
        self._context = context
        self._mirror = mirror
        self._ledger = ledger
        self._is_backfill = context.report.command == "backfill"
        self._files = seeds.paths
        self._ignored = Ignored.of(config.ignore)
        self.lists = lists
        self.seed_jobs = seeds.jobs(mirror, config.depth)
        self.seed_kinds = seeds.kinds(mirror)
        self.refresher = Refresher(context, ledger, mirror.descriptor.scope, lists)
        self.listed_months = lists.months
        self._months = {*self.listed_months, *(new_months(ledger) if config.new else ())}

    def enqueue_seeds(self) -> None:
        with self._ledger.transaction():
            self._ledger.queue.add(self.seed_jobs, revive=JobState)

    def enqueue_lists(self) -> None:
        queue_listed(self._ledger, self._listed_jobs())

    def _listed_jobs(self) -> Iterator[Job]:
        """A job for each entry that is not done. This counts the others in the report, so call it once."""
        report = self._context.report
        self.lists.lengthen_short_numbers(self._mirror)
        for target, source, depth in self.lists.entries():
            skipped = self._why_skipped(target)
            if skipped != Outcome.WITHDRAWN and is_done(self._ledger, target, depth):
                report.already_held += 1
            elif skipped:
                report.counts[skipped] += 1
            else:
                yield Job(target, JobReason.LIST, depth, source)

    def _why_skipped(self, target: str) -> Outcome | None:
        return why_skipped(target, self._mirror.withdrawals, self._ignored)

    def failures(self) -> Iterator[Job]:
        config = self._context.config
        # Only a try shows whether an `--ignore` names a failed record by another of its identifiers.
        has_new_ignore = not set(config.ignore) <= set(self._ledger.get(_LAST_IGNORE))
        if config.retry_now or has_new_ignore:
            return self._due(JobState.FAILED, longest_wait=0)
        if self._is_backfill:
            return self._listed_or_due(JobState.FAILED, math.inf)
        return self._due(JobState.FAILED, math.inf)

    def save_ignore(self) -> None:
        """Note in the ledger that the failed records have been tried with this run's `--ignore`."""
        self._ledger.set(_LAST_IGNORE, list(self._context.config.ignore))

    def misses(self) -> Iterator[Job]:
        """Records that no source had, and then held records that the sources no longer had."""
        if self._is_backfill:
            return self._misses(JobState.MISSING)
        return chain(self._misses(JobState.MISSING), self._misses(JobState.GONE))

    def _misses(self, state: JobState) -> Iterator[Job]:
        config = self._context.config
        longest_wait = longest_wait_after_miss(config)
        if self._is_backfill or config.listed_only:
            return filter(self._is_listed, self._due(state, 0 if config.retry_now else longest_wait))
        if config.retry_now:
            return self._listed_or_due(state, longest_wait)
        return self._due(state, longest_wait)

    def _due(self, state: JobState, longest_wait: float) -> Iterator[Job]:
        return self._ledger.queue.due(state, self._context.report.started, longest_wait)

    def _listed_or_due(self, state: JobState, longest_wait: float) -> Iterator[Job]:
        yield from filter(self._is_listed, self._due(state, longest_wait=0))
        yield from (job for job in self._due(state, longest_wait) if not self._is_listed(job))

    def _is_listed(self, job: Job) -> bool:
        """Whether this run's lists or months name a job's record, or its paper."""
        if self.lists.has(job.target):
            return True
        arxiv = arxiv_in(job.target)
        if arxiv is None and (held := self._ledger.holdings.record(job.target)):
            arxiv = held.arxiv
        if arxiv is None:
            return False
        if arxiv.paper.partition(".")[0] in self._months:
            return True
        return any(self.lists.has(arxiv_target(name)) for name in (arxiv, arxiv.paper))

    def estimate(self) -> CrawlEstimate:
        config, ledger, scope = self._context.config, self._ledger, self._mirror.descriptor.scope
        new = requests = 0
        seeds = {job.target for job in self.seed_jobs}
        others = (target for target in self._targets_besides_seeds() if target not in seeds)
        for target in chain(seeds, others):
            if self._why_skipped(target):
                continue
            new += not ledger.holdings.numbers(target)
            requests += len(scope.kinds)
            if arxiv := arxiv_in(target):
                requests += target in seeds or not self._has_metadata(arxiv.paper)
        due = self._count_refreshes()
        requests += due * refresh_requests(scope)
        if config.offline:
            requests = 0
        return CrawlEstimate(
            new=new,
            held=self._context.report.already_held,
            known_misses=self._count_left_waiting(),
            due=due,
            files=sum(1 for path in self._files for _ in find_files(path)),
            requests=requests,
            seconds=requests / config.rate if config.rate else None,
            bytes=round(new * self._bytes_per_record()),
        )

    def _targets_besides_seeds(self) -> Iterator[str]:
        queue = self._ledger.queue
        yield from (job.target for job in self._listed_jobs() if not queue.standing(job.target))
        queued = [WaitingJobs(JobState.QUEUED), WaitingJobs(JobState.ACTIVE), *self._tried_again]
        for jobs in queued:
            yield from (
                target
                for target, reason, *_ in queue.in_state(jobs.state)
                if jobs.include(jobs.state, reason)
            )
        for job in chain(self.failures(), self.misses()):
            standing = queue.standing(job.target)
            if standing and not any(jobs.include(*standing[:2]) for jobs in queued):
                yield job.target
        yield from self._targets_of_wanted()

    def _targets_of_wanted(self) -> set[str]:
        """Those that `fetch_wanted` asks for, unless a list or the queue has them too."""
        ledger = self._ledger
        ignored = self._ignored.in_mirror(ledger.holdings)
        targets = {
            target_for(ledger, document.ref)
            for document in ledger.wanted.to_ask(again=self._context.config.retry_now)
            if not is_held_back(document, self._mirror.withdrawals, ignored)
        }
        return {target for target in targets if not (ledger.queue.standing(target) or self.lists.has(target))}

    @cached_property
    def _tried_again(self) -> list[WaitingJobs]:
        return jobs_to_try_again(self._mirror, self._ledger)

    def _has_metadata(self, paper: str) -> bool:
        """If so, its number is computed, and the resolver is not asked."""
        if self.lists.categories:
            return True
        return self._ledger.papers.get(paper) is not None

    def _count_left_waiting(self) -> int:
        """The entries of the lists that are known to be missing or out of scope, and are not asked for."""
        states = [JobState.MISSING]
        if WaitingJobs(JobState.OUT_OF_SCOPE) not in self._tried_again:
            states.append(JobState.OUT_OF_SCOPE)
        waiting = (target for state in states for target, *_ in self._ledger.queue.in_state(state))
        asked = (job.target for job in self._misses(JobState.MISSING))
        return sum(map(self.lists.has, waiting)) - sum(map(self.lists.has, asked))

    def _count_refreshes(self) -> int:
        if not self._is_backfill:
            self.refresher.find_due()
        due = self.refresher.count_jobs()
        if self._mirror.descriptor.scope.has_more_kinds_than(self._ledger.get(SCOPE)):
            return max(due, sum(1 for _ in self._ledger.refresh.incomplete()))
        return due

    def _bytes_per_record(self) -> float:
        descriptor = self._mirror.descriptor
        counts, totals = self._ledger.tally("documents"), self._ledger.tally("bytes")
        sizes = {
            kind: totals[kind] / counts[kind] if kind in counts else _SAMPLE_BYTES[kind]
            for kind in descriptor.scope.kinds
        }
        copies = sizes[Kind.BUNDLE] * (1 + _STATE_SHARE) if descriptor.layout == "full" else 0
        return sum(sizes.values()) * (1 + _PACKED_SHARE) + copies
