"""The work of `follow`: keeping in step with another mirror's feed."""

import time
from collections.abc import Sequence
from contextlib import suppress

from mirror_spider.crawl.jobs import Outcome
from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.lost import fetch_lost
from mirror_spider.crawl.outages import Outages
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.feed import format as feed
from mirror_spider.feed.bookmark import Bookmark
from mirror_spider.feed.format import Entry, FeedError, Head, PackRef
from mirror_spider.feed.position import Position
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.follow.pack_reader import PackReader
from mirror_spider.follow.pending import Pending
from mirror_spider.follow.restores import find_break, withdrawals_hash
from mirror_spider.follow.upstream import Unavailable, Upstream, upstream_address
from mirror_spider.follow.upstream_withdrawals import heed_withdrawals
from mirror_spider.ledger.rows import JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.reading import previewing
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.run.context import Context
from mirror_spider.run.details import FollowEstimate, UpstreamPosition
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.text import counted, duration
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec

_ROUNDS = 3
_FEW_LOSSES = 100
_NAMED_IN_A_NOTE = 5


def follow(context: Context, argument: str) -> None:
    config = context.config
    if config.offline:
        raise UsageError("follow cannot be used with --offline.", "For a folder, give --hints none instead.")
    address = upstream_address(argument, config)
    # Wrong usage is found before anything is written.
    Ignored.of(config.ignore)
    for file in config.upstream_key:
        load_upstream_key(file)
    if config.dry_run:
        return _preview(context, address)

    def work(run: Run) -> None:
        with run.workers("follow", upstream=address) as workers:
            _Follower(run, workers).follow()

    return write_to_mirror(context, work)


def _preview(context: Context, address: str) -> None:
    with previewing(context.config) as (mirror, ledger), suppress(Unavailable):
        spec = worker_spec(context.config, "follow", upstream=address)
        workers = Workers(context.config, spec, context.stop, add_findings=context.report.add_findings)
        try:
            upstream = Upstream(context, workers, context.report.add_findings)
            head, scope = upstream.head(), mirror.descriptor.scope
            bookmark = Bookmark(ledger, upstream.base)
            position = Position() if context.config.from_start else bookmark.position
            if not position.is_ahead_of(head, signed=bool(upstream.keys)):
                went_back = find_break(upstream, bookmark, head, lambda _: False)
                position = Position() if went_back else position.meet(head, scope)[0]
            listed = feed.packs_after(head, position.serial, upstream.read)
            packs = [pack for pack in listed if position.needs(pack, scope)]
        except FeedError as error:
            raise MirrorError(f"The upstream's catalogue is damaged: {error}.") from None
        finally:
            workers.close()
        context.report.details.dry_run = FollowEstimate(
            packs=len(packs),
            documents=sum(pack.documents for pack in packs),
            download_bytes=sum(pack.size for pack in packs),
        )


class _Follower:
    def __init__(self, run: Run, workers: Workers) -> None:
        self._run = run
        self._workers = workers
        self._upstream = Upstream(run, workers, run.add_findings, Outages(run))
        self._scope = run.mirror.descriptor.scope
        self._bookmark = Bookmark(run.ledger, self._upstream.base)
        self._crawl = Crawl(run, workers)
        self._pending = Pending(run, self._crawl, self._bookmark)
        self._packs = PackReader(run, workers, self._upstream, self._bookmark, self._pending)
        self._from_start = run.config.from_start
        self._has_caught_up = False

    @property
    def _position(self) -> Position:
        return self._bookmark.position

    def follow(self) -> None:
        with suppress(Unavailable):
            self._read_feed()
        if not self._packs.untrusted and self._upstream.is_reachable:
            self._pending.fetch()
            self._pending.warn_of_missed_updates()
            fetch_lost(self._run, self._crawl)
        self._crawl.conclude()
        if edited := self._packs.edited:
            self._run.report.warn(
                f"The unsigned parts of {counted(len(edited), 'document')} from the upstream look edited"
                f" ({', '.join(edited[:_NAMED_IN_A_NOTE])}). Copies are in the quarantine. Ask its operator."
            )
        if self._run.stop.cause == "max_time":
            self._check_progress()

    def _read_feed(self) -> None:
        head = self._upstream.head()
        if self._is_old(head) or self._is_stale(head.time.timestamp()):
            head = self._upstream.head(fresh=True)
        if self._is_old(head):
            self._run.report.warn(
                "The upstream's head is older than one seen before, so nothing was taken. A cache may be serving it,"
                " or the upstream was restored and has not crawled since."
            )
            self._run.report.checked_nothing = True
            self._check_age(self._position.time)
            return
        for rounds_left in reversed(range(_ROUNDS)):
            newer = self._read_up_to(head, may_renew=rounds_left > 0)
            if newer is None:
                break
            head = newer
        self._run.report.details.upstream = UpstreamPosition(
            address=self._upstream.base,
            mirror_id=head.mirror_id,
            serial=head.serial,
            read_up_to=self._position.serial,
            time=head.time.isoformat(timespec="seconds"),
        )
        self._check_age(head.time.timestamp())

    def _is_old(self, head: Head) -> bool:
        signed = bool(self._upstream.keys)
        return (signed or not self._from_start) and self._position.is_ahead_of(head, signed=signed)

    def _read_up_to(self, head: Head, *, may_renew: bool) -> Head | None:
        """Gives a newer head to go on with, if a file of this one is gone: it may only have been replaced."""
        failures = self._run.report.failures

        def renewed() -> Head | None:
            newer = self._upstream.head(fresh=True) if may_renew else head
            is_same = newer.model_copy(update={"time": head.time, "signature": head.signature}) == head
            return None if is_same or self._is_old(newer) else newer

        try:
            went_back = find_break(self._upstream, self._bookmark, head, self._is_missing)
        except FeedError as error:
            if newer := renewed():
                return newer
            went_back = None
            failures.append(
                f"There is no telling whether the upstream was restored: {error}. Ask its operator."
            )
        self._meet(head, went_back)
        try:
            self._heed_withdrawals(head)
        except FeedError as error:
            if newer := renewed():
                return newer
            failures.append(f"The upstream's list of withdrawals cannot be used: {error}.")
        try:
            packs = feed.packs_after(head, self._position.serial, self._upstream.read)
        except FeedError as error:
            if newer := renewed():
                return newer
            failures.append(f"The upstream's catalogue is damaged: {error}. Ask its operator.")
            return None
        # Bundles go first, since they decide which records and citation records are kept.
        for kinds in ({Kind.BUNDLE}, {Kind.RECORD, Kind.CITATION_RECORD}):
            stage = [pack for pack in packs if pack.kind in kinds and self._needs(pack)]
            self._take_singly(stage)
            damaged = self._packs.take(list(filter(self._needs, stage)))
            if damaged and (newer := renewed()):
                return newer
            for pack in damaged:
                self._packs.make_up_for(pack)
            if any(map(self._needs, stage)):
                return None
        self._bookmark.memory.singly, self._has_caught_up = 0, True
        self._bookmark.move_to(self._position.caught_up(head))
        return None

    def _take_singly(self, packs: Sequence[PackRef]) -> None:
        """Single documents are progress that lasts, where a pack takes longer than a run."""
        memory = self._bookmark.memory
        for pack in packs[: memory.singly]:
            self._pending.fetch()
            if self._run.stop.requested():
                return
            memory.singly -= 1
            self._packs.make_up_for(pack, damaged=False)
            self._pending.fetch()

    def _check_progress(self) -> None:
        report = self._run.report
        is_done = self._has_caught_up and JobState.PENDING not in self._run.ledger.tally("jobs")
        if is_done or self._packs.has_advanced or report.counts.total() > report.counts[Outcome.FAILED]:
            return
        advice = "Give it longer."
        if self._packs.has_asked:
            advice = "The next run fetches the documents of the next packs singly."
            self._bookmark.memory.singly = LIMITS.packs_taken_singly
            self._bookmark.save()
        report.failures.append(f"--max-time ended the run before it had taken anything. {advice}")

    def _needs(self, pack: PackRef) -> bool:
        return self._position.needs(pack, self._scope)

    def _is_missing(self, entry: Entry) -> bool:
        ledger, withdrawals = self._run.ledger, self._run.mirror.withdrawals
        return not (
            ledger.holdings.known(Kind.BUNDLE, entry.name)
            or ledger.queue.standing(entry.name)
            or entry.name in self._bookmark.memory.ignored
            or withdrawals.cover(entry.name, arxiv_or_none(entry.arxiv))
        )

    def _meet(self, head: Head, went_back: str | None) -> None:
        position, why = self._position.meet(head, self._scope)
        memory = self._bookmark.memory
        memory.went_back |= went_back is not None
        memory.withdrawals = withdrawals_hash(head)
        if self._has_lost_much() and not memory.refilled:
            why = why or "This mirror has much to fetch again from the upstream"
        memory.refilled = self._has_lost_much()
        if why := went_back or why:
            self._run.report.note(f"{why}, so its feed is read from the start.")
        if why or self._from_start:
            self._from_start = False
            self._bookmark.start_again(position)
        else:
            self._bookmark.move_to(position)
        if memory.recent and not self._position.furthest:
            memory.recent.compared(head, ())

    def _has_lost_much(self) -> bool:
        """Whether the packs are cheaper than a request for each document."""
        ledger = self._run.ledger
        return ledger.wanted.count() > max(_FEW_LOSSES, sum(ledger.tally("documents").values()) // 100)

    def _heed_withdrawals(self, head: Head) -> None:
        memory = self._bookmark.memory
        heed_withdrawals(self._run, self._upstream, head, went_back=memory.went_back)
        memory.went_back = False

    def _is_stale(self, renewed_at: float) -> bool:
        limit = self._run.config.max_age
        return limit is not None and time.time() - renewed_at > limit

    def _check_age(self, renewed_at: float) -> None:
        if self._is_stale(renewed_at):
            age = duration(time.time() - renewed_at)
            self._run.report.failures.append(
                f"The upstream has gone stale: its last good run was {age} ago. Ask its operator."
            )
