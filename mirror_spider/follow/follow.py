"""`follow`: keeping in step with another mirror's feed."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import groupby

from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.repeated_failures import report_repeated_failures
from mirror_spider.crawl.wanted_documents import fetch_wanted
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.feed.format import FeedError, Head, PackRef
from mirror_spider.feed.reader import FeedReader
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.follow.bookmark import Bookmark
from mirror_spider.follow.pack_reader import PackReader
from mirror_spider.follow.upstream import Unavailable, Upstream, upstream_address
from mirror_spider.follow.upstream_categories import take_upstream_categories
from mirror_spider.follow.upstream_withdrawals import apply_upstream_withdrawals
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.wanted import Want, WantedDocument
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.opening import previewing
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.run.details import FollowEstimate, UpstreamPosition
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.text import counted, duration, first_few
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec

#: How many heads a run goes through, if the upstream keeps replacing the files that they list.
_HEADS_IN_A_RUN = 3
#: Up to this many lost documents, or 1% of all, are fetched singly. For more, the packs are cheaper.
_FEW_LOSSES = 100
#: After a pack has outlasted a run, the documents of this many are fetched singly.
_PACKS_TAKEN_SINGLY = 3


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
    config = context.config
    spec = worker_spec(config, "follow", upstream=address)
    with (
        previewing(config) as (mirror, ledger),
        closing(Workers(config, spec, context.stop, add_findings=context.report.add_findings)) as workers,
        suppress(Unavailable),
    ):
        upstream = Upstream(context, workers, context.report.add_findings)
        feed = upstream.feed()
        scope = mirror.descriptor.scope
        bookmark = Bookmark() if config.from_start else Bookmark.load(ledger, upstream.base)
        if not bookmark.is_ahead_of(feed, signed=bool(upstream.keys)):
            _move_bookmark(bookmark, feed, mirror, ledger)
        try:
            listed = feed.packs(bookmark.cursor.serial)
        except FeedError as error:
            raise MirrorError(f"The upstream's catalogue is damaged: {error}.") from None
        packs = [pack for pack in listed if scope.keeps(pack.kind) and bookmark.needs(pack)]
        context.report.details.dry_run = FollowEstimate(
            packs=len(packs),
            documents=sum(pack.documents for pack in packs),
            download_bytes=sum(pack.size for pack in packs),
        )


class _NewerHead(Exception):
    """A file is gone because a newer head has replaced it."""

    def __init__(self, feed: FeedReader) -> None:
        self.feed = feed


class _Follower:
    def __init__(self, run: Run, workers: Workers) -> None:
        self._run = run
        self._workers = workers
        self._upstream = Upstream(run, workers, run.add_findings, run.outages)
        self._scope = run.mirror.descriptor.scope
        self._bookmark = Bookmark.load(run.ledger, self._upstream.base)
        self._crawl = Crawl(run, workers)
        self._packs = PackReader(run, workers, self._upstream, self._bookmark)
        self._from_start = run.config.from_start
        self._heads_left = _HEADS_IN_A_RUN
        self._has_caught_up = False
        #: The last head of this run that was not an old one.
        self._latest_head: Head | None = None

    def follow(self) -> None:
        self._run.current_up_to = None  # until all of a head has been read
        with suppress(Unavailable):
            feed = self._current_feed()
            if feed:
                self._copy(feed)
        self._packs.conclude()
        if self._upstream.is_reachable and not self._packs.untrusted:
            with suppress(Unavailable):
                self._fetch_singly()
        self._crawl.conclude()
        report_repeated_failures(self._run, self._upstream.base)
        self._warn_of_edited_documents()
        self._fail_if_nothing_was_taken()

    def _current_feed(self) -> FeedReader | None:
        """None if the upstream has only a head that is older than one seen before."""
        feed = self._upstream.feed()
        if self._is_old(feed) or self._is_stale(feed.head.as_of):
            feed = self._upstream.feed(fresh=True)
        if not self._is_old(feed):
            return feed
        self._run.report.warn(
            "The upstream's head is older than one seen before, so nothing was taken. A cache may be serving it,"
            " or the upstream was restored and has not crawled since."
        )
        self._run.report.checked_nothing = True
        self._fail_if_stale(self._run.ledger.current_as_of())
        return None

    def _copy(self, feed: FeedReader) -> None:
        while True:
            self._heads_left -= 1
            self._latest_head = feed.head
            try:
                self._take_withdrawals(feed)
                self._save_bookmark(feed)
                self._take_packs(feed)
                break
            except _NewerHead as moved:
                feed = moved.feed
        head = feed.head
        self._run.ledger.set(meta.QUEUED_UPSTREAM, head.queued or 0)
        take_upstream_categories(self._run, self._upstream.base, head)
        self._run.report.details.upstream = UpstreamPosition(
            address=self._upstream.base,
            mirror_id=head.mirror_id,
            serial=head.serial,
            read_up_to=self._bookmark.cursor.serial,
            time=head.time.isoformat(timespec="seconds"),
        )
        self._fail_if_stale(head.as_of)

    def _take_withdrawals(self, feed: FeedReader) -> None:
        try:
            apply_upstream_withdrawals(self._run, self._upstream, feed.head)
        except FeedError as error:
            self._look_for_a_newer_head(feed)
            self._run.report.failures.append(f"The upstream's list of withdrawals cannot be used: {error}.")

    def _save_bookmark(self, feed: FeedReader) -> None:
        ledger, bookmark = self._run.ledger, self._bookmark
        mirror = self._run.mirror
        reason = _move_bookmark(bookmark, feed, mirror, ledger, has_lost_history=mirror.has_lost_history)
        if reason:
            self._run.report.note(f"{reason}, so its feed is read from the start.")
        with ledger.transaction():
            if reason or self._from_start:
                bookmark.start_again()
                ledger.wanted.forget_listed_by(self._upstream.base)  # the feed will offer them again
            bookmark.save(ledger, self._upstream.base)
        self._from_start = False

    def _take_packs(self, feed: FeedReader) -> None:
        try:
            listed = feed.packs(self._bookmark.cursor.serial)
        except FeedError as error:
            self._look_for_a_newer_head(feed)
            self._run.report.failures.append(
                f"The upstream's catalogue is damaged: {error}. Ask its operator."
            )
            return
        packs = [pack for pack in listed if self._scope.keeps(pack.kind)]
        if feed.unknown_kinds:
            self._run.report.note(
                "The upstream has a kind of document that this release does not know, which was skipped."
                " To copy it too, upgrade mirror-spider."
            )
        self._packs.skip_what_is_held(feed, packs)
        for stage in _stages(packs):
            self._take_slow_packs_singly(feed, self._needed(stage))
            damaged = self._packs.take(feed, self._needed(stage))
            if damaged:
                self._look_for_a_newer_head(feed)
            for pack in damaged:
                self._packs.want_singly(feed, pack)
            if self._needed(stage):
                return
            apply_withdrawals(self._run.mirror)  # the bundles show which other documents are withdrawn
        self._bookmark.catch_up(feed, listed)
        self._bookmark.save(self._run.ledger, self._upstream.base)
        self._has_caught_up = True
        self._run.current_up_to = feed.head.as_of

    def _needed(self, packs: Sequence[PackRef]) -> list[PackRef]:
        return list(filter(self._bookmark.needs, packs))

    def _look_for_a_newer_head(self, feed: FeedReader) -> None:
        """For when a file of a head cannot be had. Raises `_NewerHead` if there is one."""
        if not self._heads_left:
            return
        newer = self._upstream.feed(fresh=True)
        if newer.head.fingerprint != feed.head.fingerprint and not self._is_old(newer):
            raise _NewerHead(newer)

    def _take_slow_packs_singly(self, feed: FeedReader, packs: Sequence[PackRef]) -> None:
        """Single documents are progress that lasts, where a pack takes longer than a run."""
        for pack in packs[: self._bookmark.packs_to_take_singly]:
            self._fetch_singly()
            if self._run.stop.requested():
                return
            self._bookmark.packs_to_take_singly -= 1
            self._packs.want_singly(feed, pack, damaged=False)
            self._fetch_singly()

    def _fetch_singly(self) -> None:
        fetch_wanted(
            self._run, self._crawl, self._upstream.base, self._is_served_as_listed, self._prepare_to_vouch
        )

    def _prepare_to_vouch(self, documents: list[WantedDocument]) -> list[WantedDocument]:
        """A signed head vouches for what comes singly, and the upstream may have published more during the run."""
        if not self._upstream.keys:
            return documents
        feed = self._upstream.feed(fresh=True)
        if not self._is_old(feed):
            self._latest_head = feed.head
        if self._latest_head is None:
            return [document for document in documents if document.why == Want.LOST]  # the ledger knows those
        self._workers.accept_signed_head(self._latest_head)
        return documents

    def _is_served_as_listed(self, document: WantedDocument) -> bool:
        body = self._upstream.read(document.ref.key)
        return body is not None and document.listed.sha256 in (None, hashlib.sha256(body).digest())

    def _is_old(self, feed: FeedReader) -> bool:
        signed = bool(self._upstream.keys)
        if self._from_start and not signed:
            return False
        return self._bookmark.is_ahead_of(feed, signed=signed)

    def _is_stale(self, as_of: float | None) -> bool:
        limit = self._run.config.max_age
        if limit is None:
            return False
        return as_of is None or time.time() - as_of > limit

    def _fail_if_stale(self, as_of: float | None) -> None:
        if not self._is_stale(as_of):
            return
        age = "it has had no good run"
        if as_of is not None:
            age = f"it was last current {duration(time.time() - as_of)} ago"
        self._run.report.failures.append(f"The upstream has gone stale: {age}. Ask its operator.")

    def _warn_of_edited_documents(self) -> None:
        edited = self._run.report.edited
        if edited:
            self._run.report.warn(
                f"The unsigned parts of {counted(len(edited), 'document')} from the upstream look edited"
                f" ({first_few(edited)}). Copies are in the quarantine. Ask its operator."
            )

    def _fail_if_nothing_was_taken(self) -> None:
        """A schedule would otherwise stop at the same pack every time, and call each run good."""
        run = self._run
        is_done = self._has_caught_up and not run.ledger.wanted.count_listed()
        has_taken = self._packs.has_advanced or run.report.counts.total() > run.report.counts[Outcome.FAILED]
        if run.stop.cause != "max_time" or is_done or has_taken:
            return
        advice = "Give it longer."
        if self._packs.has_asked:
            advice = "The next run fetches the documents of the next packs singly."
            self._bookmark.packs_to_take_singly = _PACKS_TAKEN_SINGLY
            self._bookmark.save(run.ledger, self._upstream.base)
        run.report.failures.append(f"--max-time ended the run before it had taken anything. {advice}")


def _move_bookmark(
    bookmark: Bookmark,
    feed: FeedReader,
    mirror: OpenMirror,
    ledger: Ledger,
    *,
    has_lost_history: bool = False,
) -> str | None:
    """Move it under a head. If the feed has to be read again from the start, this gives the reason."""
    trusted = [key.key_id for key in mirror.keys if not key.revoked]
    reason = bookmark.meet(feed, _scope_as_text(mirror.descriptor.scope, ledger), trusted)
    documents = sum(ledger.tally("documents").values())
    has_lost_much = ledger.wanted.count_losses_asked_for() > max(_FEW_LOSSES, documents // 100)
    has_lost_much |= has_lost_history  # only the packs have that
    if has_lost_much and not bookmark.has_refilled and reason is None:
        reason = "This mirror has much to fetch again from the upstream"
        bookmark.start_again()
    bookmark.has_refilled = has_lost_much
    return reason


def _stages(packs: Sequence[PackRef]) -> list[list[PackRef]]:
    """The packs of one stage are taken side by side, and so in any order.

    Bundles go first, since they decide which other documents are kept. Those that are named by their paper go last,
    since they need a version of it. A pack that overrules earlier ones begins a new stage.
    """

    def rank(pack: PackRef) -> tuple[bool, bool]:
        return pack.kind != Kind.BUNDLE, pack.kind.is_named_by_paper

    stages: list[list[PackRef]] = []
    for _, of_rank in groupby(sorted(packs, key=rank), rank):
        stages.append([])
        for pack in of_rank:
            if pack.overrules:
                stages.append([])
            stages[-1].append(pack)
    return stages


def _scope_as_text(scope: Scope, ledger: Ledger) -> str:
    """It also changes with `prune`, whose scope may have been widened again before any `follow` saw it."""
    prunings = ledger.get(meta.PRUNINGS)
    return scope.model_dump_json() + (f" after pruning {prunings}" if prunings else "")
