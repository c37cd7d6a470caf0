"""Taking an upstream's packs into this mirror."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mirror_spider.crawl.counting import count_document, record_of
from mirror_spider.crawl.jobs import Outcome
from mirror_spider.feed.bookmark import Bookmark
from mirror_spider.feed.format import Entry, PackRef
from mirror_spider.follow.pending import Pending
from mirror_spider.follow.take_pack import PackResult, TakePack
from mirror_spider.follow.upstream import Unavailable, Upstream
from mirror_spider.ledger.rows import JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import Action
from mirror_spider.net.findings import Problem, untrusted_key_alarm
from mirror_spider.pith import Kind, Reason
from mirror_spider.run.withdrawals import learn_papers, note_passed_over
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import key_for
from mirror_spider.text import counted
from mirror_spider.workers.dispatch import Workers


class PackReader:
    def __init__(
        self, run: Run, workers: Workers, upstream: Upstream, bookmark: Bookmark, pending: Pending
    ) -> None:
        #: Set once the upstream turns out to sign with a key that this mirror does not know.
        self.untrusted = False
        #: Whether any pack was asked for, and whether the place in any has moved on.
        self.has_asked = self.has_advanced = False
        #: The names of the documents that look edited.
        self.edited: list[str] = []
        self._run = run
        self._workers = workers
        self._upstream = upstream
        self._bookmark = bookmark
        self._pending = pending
        self._scope = run.mirror.descriptor.scope
        self._has_losses = run.ledger.wanted.count() > 0
        self._first_copy = not (run.ledger.tally("documents") or self._has_losses)
        self._documents_read = 0
        self._last_request = 0.0

    def take(self, packs: Sequence[PackRef]) -> list[PackRef]:
        """Gives those that are damaged."""
        waiting, damaged, retried = list(reversed(packs)), [], set()
        total = self._documents_read + sum(pack.documents for pack in packs)
        while faults := self._take_until_a_fault(waiting, total):
            was_down = self._upstream.was_down()
            for pack, fault, is_damaged in faults:
                # An outage may also have ended just before the head was asked for.
                if was_down or not (is_damaged or pack in retried):
                    waiting.append(pack)
                    retried.add(pack)
                elif is_damaged:
                    damaged.append(pack)
                else:
                    self._fail(pack, fault.detail)
        return damaged

    def _take_until_a_fault(self, waiting: list[PackRef], total: int) -> list[tuple[PackRef, Problem, bool]]:
        run = self._run
        faults: list[tuple[PackRef, Problem, bool]] = []
        for results in self._workers.dispatch(
            lambda room: [] if faults else self._tasks(waiting, room),
            spread=self._workers.is_spread and len(waiting) > 1,
            per_process=2,
        ):
            for done in results:
                result = done.result
                with run.ledger.transaction():
                    run.add_findings(done.findings)
                    if result.fault:
                        faults.append((result.pack, result.fault, result.damaged))
                    else:
                        self._settle(result.pack, result)
            run.progress.update("Reading packs", self._documents_read, total, "documents")
            run.tick()
        if not self._upstream.is_reachable:
            raise Unavailable
        return faults

    def _tasks(self, waiting: list[PackRef], room: int) -> list[TakePack]:
        tasks: list[TakePack] = []
        # The packs in flight have to be heard of, so a lost upstream only ends the supply.
        with suppress(Unavailable):
            while waiting and len(tasks) < room and self._upstream.is_reachable and not self.untrusted:
                tasks.append(self._task(waiting.pop()))
                self.has_asked = True
        return tasks

    def _task(self, pack: PackRef) -> TakePack:
        run, position = self._run, self._bookmark.position
        if self._workers.is_spread and run.config.rate:
            # Each process paces only itself, so the packs are handed out no faster than one may ask.
            time.sleep(max(0, self._last_request + 1 / run.config.rate - time.monotonic()))
            self._last_request = time.monotonic()
        task = TakePack(pack, position.place_in(pack), self._pending.ignored, probably_new=self._first_copy)
        selective = self._scope.is_partial or (
            pack.kind != Kind.BUNDLE
            and (self._pending.ignored or JobState.PENDING in run.ledger.tally("jobs"))
        )
        # A copy may be older than one that the store has lost, which only the ledger still knows.
        may_be_older = self._has_losses or not (position.serial or self._first_copy)
        if not (selective or may_be_older) or (pack.kind == Kind.BUNDLE and self._first_copy):
            return task
        entries = self._upstream.entries(pack)
        if entries is None:
            return task  # the worker will find the same, and report it
        known = {
            entry.name: found
            for entry in entries
            if (found := run.ledger.holdings.known(pack.kind, entry.name))
        }
        if pack.kind == Kind.BUNDLE or not selective:
            return replace(task, known=known, probably_new=True)
        # A record whose bundle is out of scope or was rejected gets none of its other documents either.
        wanted = frozenset(entry.name for entry in entries if record_of(run, pack.kind, entry.name))
        return replace(task, known=known, probably_new=True, wanted=wanted)

    def _is_lost(self, kind: Kind, name: str) -> bool:
        """Rather than merely under a key that this run does not trust."""
        known, body = (
            self._run.ledger.holdings.known(kind, name),
            self._run.mirror.store.read(key_for(kind, name)),
        )
        return known is not None and known.digest != hashlib.sha256(body or b"").digest()

    def _settle(self, pack: PackRef, result: PackResult) -> None:
        run, now = self._run, time.time()
        for name, action, holding in result.taken:
            if holding:
                run.mirror.record(
                    holding, contested=self._workers.is_spread and run.report.outcome_of(name) is not None
                )
            elif (
                action == Action.STALE
                and not run.ledger.wanted.has(pack.kind, name)
                and self._is_lost(pack.kind, name)
            ):
                run.mirror.note_lost(pack.kind, name)
            if holding and pack.kind == Kind.BUNDLE:
                run.ledger.refresh.mark_checked(name, now, self._upstream.base)
            elif action == Action.UPDATED and (number := record_of(run, pack.kind, name)):
                run.ledger.holdings.set_source(
                    number, self._upstream.base
                )  # so that a source's answer outranks it
            # A refused citation record belongs to a record that its bundle has counted.
            if holding or pack.kind != Kind.CITATION_RECORD:
                count_document(run, pack.kind, name, action)
        refused = [name for name, action, _ in result.taken if action == Action.WITHDRAWN]
        note_passed_over(run.ledger, () if pack.kind == Kind.CITATION_RECORD else refused)
        learn_papers(run.mirror, result.withdrawn_papers)
        self._documents_read += pack.documents
        self.edited += result.edited

        untrusted = [problem for _, problem in result.rejected if problem.reason == Reason.UNTRUSTED_KEY]
        if untrusted:
            run.report.alarm(untrusted_key_alarm(self._upstream.base, untrusted[0].detail))
        # A revoked key is never trusted again, and the copies that replace its own come later in the feed.
        if result.unknown_keys >= LIMITS.unreadable_before_stop:
            self.untrusted = True  # the pack is read again once the key is trusted
            run.report.counts[Outcome.FAILED] += len(result.rejected)
            return
        for name, problem in result.rejected:
            self._pending.leave(pack.kind, name, problem)
        for entry in result.ignored:
            self._pending.pass_over(pack.kind, entry)
        if result.read_up_to is not None:
            self.has_advanced = True
            self._mark_read(pack, result.entries, result.read_up_to)

    def make_up_for(self, pack: PackRef, *, damaged: bool = True) -> None:
        """Leave the records of a pack's index to be fetched singly."""
        entries = self._upstream.index(pack)
        if entries is None:
            self._fail(pack, "it cannot be had whole, and its index is damaged")
            return
        reason, state = (
            ("damaged_pack", "is damaged") if damaged else ("slow_pack", "takes longer than a run")
        )
        problem = Problem(pack.key, reason, f"the pack {pack.path} {state}")
        task = TakePack(pack, self._bookmark.position.place_in(pack), self._pending.ignored)
        lacking = [entry for entry in entries if entry.serial > task.after and not self._is_held(pack, entry)]
        self.has_advanced |= not lacking
        with self._run.ledger.transaction():
            for entry in lacking:
                if task.ignores(entry):
                    self._pending.pass_over(pack.kind, entry)
                else:
                    self._pending.leave(pack.kind, entry.name, problem, failed=damaged)
                    self._pending.expect_update(pack.kind, entry.name)
            self._mark_read(pack, entries, pack.last_serial)

    def _is_held(self, pack: PackRef, entry: Entry) -> bool:
        known = self._run.ledger.holdings.known(pack.kind, entry.name)
        return known is not None and known.digest.hex() == entry.sha256

    def _mark_read(self, pack: PackRef, entries: Sequence[Entry], up_to: int) -> None:
        if recent := self._bookmark.memory.recent:
            recent.add(pack, entries, LIMITS.remembered_entries)
        self._bookmark.move_to(self._bookmark.position.having_read(pack, up_to))

    def _fail(self, pack: PackRef, why: str) -> None:
        self._run.report.failures.append(
            f"The pack {pack.path}, of {counted(pack.documents, 'document')}, was not read: {why}."
            " The next run tries it again."
        )
