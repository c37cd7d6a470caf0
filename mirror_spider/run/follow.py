"""The work of `follow`: keeping in step with another mirror's feed."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.feed import format as feed
from mirror_spider.feed.format import Entry, FeedError, Head, PackRef
from mirror_spider.feed.position import Position
from mirror_spider.feed.tasks import PackResult, TakePack
from mirror_spider.ledger.rows import Job, JobState, Origin
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.findings import Findings, Problem, untrusted_key_alarm
from mirror_spider.mirror.tasks import Outcome
from mirror_spider.pith import Kind, Reason
from mirror_spider.run.briefing import brief
from mirror_spider.run.context import Context
from mirror_spider.run.crawl import Crawl
from mirror_spider.run.executors import Crew
from mirror_spider.run.follow_withdrawals import heed_withdrawals
from mirror_spider.run.outcomes import count_document, record_of
from mirror_spider.run.pump import pump
from mirror_spider.run.reading import previewing
from mirror_spider.run.session import Run, write_to_mirror
from mirror_spider.run.upstream import Unavailable, Upstream, upstream_address
from mirror_spider.run.worker import Delivery
from mirror_spider.text import counted, duration

_ROUNDS = 3


def follow(context: Context, argument: str) -> None:
    config = context.config
    if config.offline:
        raise UsageError("follow cannot be used with --offline.", "For a folder, give --hints none instead.")
    address = upstream_address(argument, config)
    if config.dry_run:
        return _preview(context, address)

    def work(run: Run) -> None:
        with run.crew("follow", upstream=address) as crew:
            _Follower(run, crew).follow()

    return write_to_mirror(context, work)


def _preview(context: Context, address: str) -> None:
    with previewing(context.config) as (publisher, ledger), suppress(Unavailable):
        crew = Crew(context.config, brief(context.config, "follow", upstream=address), None, lambda: 0)
        try:
            upstream = Upstream(context, crew, context.report.absorb)
            head, scope = upstream.head(), publisher.descriptor.scope
            position = Position.load(ledger.get("upstreams", {}).get(upstream.base)).meet(head, scope)[0]
            listed = feed.packs_after(head, position.serial, upstream.read)
            packs = [pack for pack in listed if position.needs(pack, scope)]
        except FeedError as error:
            raise MirrorError(f"The upstream's catalogue is damaged: {error}.") from None
        finally:
            crew.close()
        context.report.details["dry_run"] = {
            "packs": len(packs),
            "documents": sum(pack.documents for pack in packs),
            "download_bytes": sum(pack.size for pack in packs),
        }


class _Follower:
    def __init__(self, run: Run, crew: Crew) -> None:
        self._run = run
        self._crew = crew
        self._upstream = Upstream(run.context, crew, run.books.absorb)
        self._scope = run.books.publisher.descriptor.scope
        self._position = Position.load(run.ledger.get("upstreams", {}).get(self._upstream.base))
        self._first_copy = not run.ledger.tally("documents")
        self._untrusted = False
        self._documents_read = 0
        self._last_request = 0.0

    def follow(self) -> None:
        run = self._run
        if run.config.from_start:
            self._position = Position()
            run.ledger.queue.drop(JobState.PENDING)
        with suppress(Unavailable):
            self._read_feed()
        crawl = Crawl(run, self._crew)
        if not self._untrusted and self._upstream.is_reachable:
            rows = run.ledger.queue.in_state(JobState.PENDING, LIMITS.pending_per_run)
            jobs = [Job(target, Origin.FEED, attempts=attempts) for target, _, _, attempts, _ in rows]
            crawl.drain(lambda count: [jobs.pop(0) for _ in range(min(count, len(jobs)))])
        crawl.conclude()

    def _read_feed(self) -> None:
        head = self._upstream.head()
        if self._position.is_ahead_of(head):
            head = self._upstream.head(fresh=True)
        if self._position.is_ahead_of(head):
            self._run.report.note(
                "The upstream's head is older than one seen before; a cache may be serving it."
            )
            self._check_age(self._position.time)
            return
        for rounds_left in reversed(range(_ROUNDS)):
            newer = self._read_up_to(head, may_renew=rounds_left > 0)
            if newer is None:
                break
            head = newer
        self._run.report.details["upstream"] = {
            "address": self._upstream.base,
            "mirror_id": head.mirror_id,
            "serial": head.serial,
            "read_up_to": self._position.serial,
            "time": head.time.isoformat(timespec="seconds"),
        }
        self._check_age(head.time.timestamp())

    def _read_up_to(self, head: Head, *, may_renew: bool) -> Head | None:
        """Gives a newer head to go on with, if a file of this one is gone: it may only have been compacted away."""

        def renewed() -> Head | None:
            newer = self._upstream.head(fresh=True) if may_renew else head
            return None if (newer.packs, newer.catalogue) == (head.packs, head.catalogue) else newer

        self._meet(head)
        try:
            packs = feed.packs_after(head, self._position.serial, self._upstream.read)
        except FeedError as error:
            if newer := renewed():
                return newer
            self._run.report.failures.append(
                f"The upstream's catalogue is damaged: {error}. Ask its operator."
            )
            return None
        # Bundles go first, since they decide which records and citation records are kept.
        for kinds in ({Kind.BUNDLE}, {Kind.RECORD, Kind.CITATION_RECORD}):
            stage = [pack for pack in packs if pack.kind in kinds and self._position.needs(pack, self._scope)]
            damaged = self._take_packs(stage)
            if damaged and (newer := renewed()):
                return newer
            for pack in damaged:
                self._make_up_for(pack)
            if any(self._position.needs(pack, self._scope) for pack in stage):
                return None
        self._move_to(self._position.caught_up(head))
        return None

    def _meet(self, head: Head) -> None:
        position, why_start_again = self._position.meet(head, self._scope)
        if why_start_again:
            self._run.report.note(f"{why_start_again}, so its feed is read from the start.")
            self._run.ledger.queue.drop(JobState.PENDING)
        self._move_to(position)
        withdrawals = self._run.books.publisher.withdrawals
        heed_withdrawals(self._run, self._upstream, head)
        if self._run.books.publisher.withdrawals != withdrawals:
            self._crew.rebrief(self._run.books.publisher.withdrawals)

    def _move_to(self, position: Position) -> None:
        self._position = position
        upstreams = self._run.ledger.get("upstreams", {})
        self._run.ledger.set("upstreams", {**upstreams, self._upstream.base: position.dump()})

    def _check_age(self, renewed_at: float) -> None:
        age, limit = time.time() - renewed_at, self._run.config.max_age
        if limit is not None and age > limit:
            self._run.report.failures.append(
                f"The upstream has gone stale: its last good run was {duration(age)} ago. Ask its operator."
            )

    def _take_packs(self, packs: Sequence[PackRef]) -> list[PackRef]:
        """Gives those that are damaged."""
        if not packs:
            return []
        run, waiting, damaged = self._run, list(reversed(packs)), []
        total = self._documents_read + sum(pack.documents for pack in packs)
        executor = self._crew.pool if len(packs) > 1 else self._crew.local

        def supply(room: int) -> list[TakePack]:
            return (
                [] if self._untrusted else [self._task(waiting.pop()) for _ in range(min(room, len(waiting)))]
            )

        def receive(deliveries: list[tuple[TakePack, Delivery]]) -> None:
            for task, delivery in deliveries:
                with run.ledger.transaction():
                    run.books.absorb(delivery.findings)
                    self._settle(task.pack, delivery.result)
                if delivery.result.damaged:
                    damaged.append(task.pack)
            run.context.progress.update("Reading packs", self._documents_read, total, "documents")
            run.tick()

        run.accounted_for &= pump(lambda: executor, lambda: executor.processes + 1, supply, receive, run.stop)
        return damaged

    def _task(self, pack: PackRef) -> TakePack:
        run = self._run
        if self._crew.is_spread and run.config.rate:
            # Each process paces only itself, so the packs are handed out no faster than one may ask.
            time.sleep(max(0, self._last_request + 1 / run.config.rate - time.monotonic()))
            self._last_request = time.monotonic()
        task = TakePack(pack, self._position.serial, probably_new=self._first_copy)
        selective = self._scope.is_partial or (
            pack.kind != Kind.BUNDLE and JobState.PENDING in run.ledger.tally("jobs")
        )
        entries = (
            self._index(pack) if selective and (pack.kind != Kind.BUNDLE or not self._first_copy) else None
        )
        if entries is None:
            return task
        known = {
            entry.name: found
            for entry in entries
            if (found := run.ledger.holdings.known(pack.kind, entry.name))
        }
        if pack.kind == Kind.BUNDLE:
            return replace(task, known=known)
        # A record whose bundle is out of scope or was rejected gets none of its other documents either.
        wanted = frozenset(entry.name for entry in entries if record_of(run, pack.kind, entry.name))
        return replace(task, known=known, wanted=wanted)

    def _index(self, pack: PackRef) -> Sequence[Entry] | None:
        try:
            return feed.read_index(pack, self._upstream.read)
        except FeedError as error:
            url = f"{self._upstream.base}/{pack.index.key}"
            self._run.report.problem(Findings().problem(url, "damaged_pack", str(error)))
            return None

    def _settle(self, pack: PackRef, result: PackResult) -> None:
        run, now = self._run, time.time()
        for name, action, holding in result.taken:
            if holding:
                run.books.record(
                    holding, contested=self._crew.is_spread and run.report.outcome_of(name) is not None
                )
            if holding and pack.kind == Kind.BUNDLE:
                run.ledger.holdings.mark_checked(name, now, self._upstream.base)
            count_document(run, pack.kind, name, action)
        self._documents_read += pack.documents

        untrusted = [problem for _, problem in result.rejected if problem.reason == Reason.UNTRUSTED_KEY]
        if untrusted:
            run.report.alarm(untrusted_key_alarm(self._upstream.base, untrusted[0].detail))
        if len(untrusted) >= LIMITS.unreadable_before_stop:
            self._untrusted = True  # the pack is read again once the key is trusted
            run.report.counts[Outcome.FAILED] += len(result.rejected)
            return
        for name, problem in result.rejected:
            self._leave_pending(pack.kind, name, problem)
        if result.complete:
            self._move_to(self._position.having_read(pack))
        elif result.fault and not result.damaged:
            self._fail(pack, result.fault.detail)

    def _make_up_for(self, pack: PackRef) -> None:
        """A damaged pack's index says which records to fetch singly."""
        entries = self._index(pack)
        if entries is None:
            self._fail(pack, "it is damaged, and so is its index")
            return
        problem = Problem(pack.key, "damaged_pack", f"the pack {pack.path} is damaged")
        with self._run.ledger.transaction():
            for entry in entries:
                known = self._run.ledger.holdings.known(pack.kind, entry.name)
                if entry.serial > self._position.serial and not (
                    known and known.digest.hex() == entry.sha256
                ):
                    self._leave_pending(pack.kind, entry.name, problem)
            self._move_to(self._position.having_read(pack))

    def _leave_pending(self, kind: Kind, name: str, problem: Problem) -> None:
        number = name if kind == Kind.BUNDLE else record_of(self._run, kind, name)
        if number:
            self._run.ledger.queue.park(
                Job(number, Origin.FEED), JobState.PENDING, 0, problem.reason, problem.detail
            )
            self._run.report.count(number, Outcome.FAILED)

    def _fail(self, pack: PackRef, why: str) -> None:
        self._run.report.failures.append(
            f"The pack {pack.path}, of {counted(pack.documents, 'document')}, was not read: {why}."
            " The next run tries it again."
        )
