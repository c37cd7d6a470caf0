"""Taking an upstream's packs into this mirror. A feed offers a document only once, so what does not come is wanted."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from mirror_spider.crawl.counting import count_document, record_of
from mirror_spider.crawl.wanted_documents import target_for
from mirror_spider.feed.format import Entry, FeedError, PackRef
from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.bookmark import Bookmark
from mirror_spider.follow.take_pack import DownloadPack, PackResult, TakePack
from mirror_spider.follow.upstream import Unavailable, Upstream
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import StoredDocument
from mirror_spider.ledger.wanted import FeedListing, Want
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.takedown import learn_papers
from mirror_spider.mirror.write import Written
from mirror_spider.net.findings import Findings, Problem, untrusted_key_alarm
from mirror_spider.pith import Kind, Reason
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import DocRef, documents_of_record
from mirror_spider.text import counted
from mirror_spider.workers.dispatch import Workers


class PackReader:
    def __init__(self, run: Run, workers: Workers, upstream: Upstream, bookmark: Bookmark) -> None:
        #: Set once the upstream turns out to sign with a key that this mirror does not know.
        self.untrusted = False
        #: Whether any pack was asked for, and whether the place in any has moved on.
        self.has_asked = self.has_advanced = False
        self._run = run
        self._workers = workers
        self._upstream = upstream
        self._bookmark = bookmark
        self._ignored = Ignored.of(run.config.ignore).in_mirror(run.ledger.holdings)
        self._scope = run.mirror.descriptor.scope
        self._has_losses = run.ledger.wanted.count_losses_asked_for() > 0
        self._first_copy = not (run.ledger.tally("documents") or self._has_losses)
        self._documents_read = 0
        # The highest serial of each document that this run has seen, and whether that copy was stale.
        self._latest = scratch_database(
            "CREATE TABLE latest (kind, name, serial, is_stale, PRIMARY KEY (kind, name)) WITHOUT ROWID"
        )
        self._indexes_seen: set[PackRef] = set()
        self._untrusted_history = 0
        self._untrusted_detail: str | None = None

    def skip_what_is_held(self, feed: FeedReader, packs: Sequence[PackRef]) -> None:
        """Of the packs that were probably read before, mark as read those that have nothing new."""
        for pack in packs:
            if pack.first_serial > self._bookmark.probably_read or not self._bookmark.needs(pack):
                continue
            entries = self._upstream.index(feed, pack)
            if entries is not None and all(self._has_had(pack, entry) for entry in entries):
                self._mark_read(pack)

    def _has_had(self, pack: PackRef, entry: Entry) -> bool:
        """Whether the mirror has this copy, as the current one or in its history."""
        ref, digest = DocRef(pack.kind, entry.name), bytes.fromhex(entry.sha256)
        return self._is_held(pack, entry) or self._run.ledger.history.has_copy(ref, digest)

    def take(self, feed: FeedReader, packs: Sequence[PackRef]) -> list[PackRef]:
        """Gives those that are damaged."""
        waiting, damaged, retried = list(reversed(packs)), [], set()
        total = self._documents_read + sum(pack.documents for pack in packs)
        self._workers.use_cores(total - self._documents_read)
        while faults := self._take_until_a_fault(feed, waiting, total):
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

    def _take_until_a_fault(
        self, feed: FeedReader, waiting: list[PackRef], total: int
    ) -> list[tuple[PackRef, Problem, bool]]:
        run = self._run
        faults: list[tuple[PackRef, Problem, bool]] = []
        for results in self._workers.dispatch(
            lambda room: [] if faults else self._tasks(feed, waiting, room),
            spread=self._workers.is_spread and len(waiting) > 1,
            per_process=2,
        ):
            for done in results:
                result = done.result
                self._leave_out_untrusted_history(feed, result)
                for _, problem in result.rejected:
                    done.findings.problems.append(problem)
                    done.findings.count(self._upstream.base, "bad_copies")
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

    def _tasks(self, feed: FeedReader, waiting: list[PackRef], room: int) -> list[DownloadPack]:
        tasks: list[DownloadPack] = []
        # The packs in flight have to be heard of, so a lost upstream only ends the supply.
        with suppress(Unavailable):
            while waiting and len(tasks) < room and self._upstream.is_reachable and not self.untrusted:
                tasks.append(DownloadPack(self._task(feed, waiting.pop())))
                self.has_asked = True
        return tasks

    def _task(self, feed: FeedReader, pack: PackRef) -> TakePack:
        run = self._run
        task = TakePack(
            pack,
            self._bookmark.place_in(pack),
            self._ignored,
            probably_new=self._first_copy,
            only_follows=run.ledger.only_follows(),
        )
        is_bundles = pack.kind == Kind.BUNDLE
        if is_bundles and self._first_copy:
            return task
        lacks_bundles = bool(self._ignored or run.ledger.wanted.count_listed())
        is_selective = self._scope.is_partial or (lacks_bundles and not is_bundles)
        # A copy may be older than one that the store has lost, which only the ledger still knows.
        is_reading_again = not (self._bookmark.cursor.serial or self._first_copy)
        if not (is_selective or is_reading_again or self._has_losses):
            return task
        entries = self._entries(feed, pack)
        if entries is None:
            return task  # the worker will find the same, and report it
        found = ((entry.name, run.ledger.holdings.known(pack.kind, entry.name)) for entry in entries)
        task = replace(task, known={name: known for name, known in found if known}, probably_new=True)
        if is_bundles or not is_selective:
            return task
        names = (entry.name for entry in entries if self._is_worth_offering(DocRef(pack.kind, entry.name)))
        return replace(task, wanted=frozenset(names))

    def _is_worth_offering(self, ref: DocRef) -> bool:
        """A record whose bundle is out of scope, ignored or rejected gets none of its other documents either."""
        ledger = self._run.ledger
        if ref.kind.is_named_by_paper:
            if not ledger.holdings.is_lone(ref):
                return True
            return self._scope.admits_lone_documents and not ledger.wanted.may_have_bundle_of(ref.name)
        if ledger.holdings.numbers(ref.name):
            return True
        if self._run.report.outcome_of(ref.name) == Outcome.OUT_OF_SCOPE:
            return False
        return ledger.wanted.get(DocRef(Kind.BUNDLE, ref.name)) is None

    def _entries(self, feed: FeedReader, pack: PackRef) -> Sequence[Entry] | None:
        """From the index, or else from the pack itself."""
        entries = self._upstream.index(feed, pack)
        if entries is None:
            with suppress(FeedError):
                return [entry for entry, _ in feed.contents(pack)]
        return entries

    def _leave_out_untrusted_history(self, feed: FeedReader, result: PackResult) -> None:
        """A feed keeps the copies that Pith's earlier keys signed. One that has been replaced is nobody's fault."""
        untrusted = [pair for pair in result.rejected if pair[1].reason == Reason.UNTRUSTED_KEY]
        if untrusted:
            self._look_ahead(feed, result.pack)
        for entry, problem in untrusted:
            if self._is_superseded(result.pack.kind, entry):
                result.rejected.remove((entry, problem))
                self._bookmark.skip_keys(result.unknown_keys.pop(entry.serial, ()))
                self._untrusted_history += 1

    def _look_ahead(self, feed: FeedReader, first: PackRef) -> None:
        """Learn from the indexes which entries of a pack are followed by later ones."""
        with suppress(Unavailable, FeedError):
            for pack in feed.packs(first.first_serial):
                if pack.kind == first.kind and pack not in self._indexes_seen:
                    self._note_latest(pack.kind, ((entry, False) for entry in feed.index(pack)))
                    self._indexes_seen.add(pack)

    def _note_latest(self, kind: Kind, entries: Iterable[tuple[Entry, bool]]) -> None:
        """Each entry comes with whether it was found to be stale."""
        self._latest.executemany(
            """INSERT INTO latest VALUES (?, ?, ?, ?) ON CONFLICT (kind, name)
               DO UPDATE SET serial = excluded.serial, is_stale = excluded.is_stale
               WHERE (excluded.serial, excluded.is_stale) > (serial, is_stale)""",
            ((kind, entry.name, entry.serial, is_stale) for entry, is_stale in entries),
        )

    def _settle(self, pack: PackRef, result: PackResult) -> None:
        run = self._run
        may_be_wanted = not run.ledger.wanted.is_empty()
        for entry, written in result.taken:
            self._record(pack.kind, entry, written, may_be_wanted)
        self._note_latest(pack.kind, ((entry, taken.action == Action.STALE) for entry, taken in result.taken))
        learn_papers(run.mirror, (written for _, written in result.taken))
        self._documents_read += pack.documents
        untrusted = [problem for _, problem in result.rejected if problem.reason == Reason.UNTRUSTED_KEY]
        if untrusted:
            self._untrusted_detail = self._untrusted_detail or untrusted[0].detail
        # A revoked key is never trusted again, and the copies that replace its own come later in the feed.
        if len(result.unknown_keys) >= LIMITS.unreadable_before_stop:
            self.untrusted = True  # the pack is read again once the key is trusted
            run.report.counts[Outcome.FAILED] += len(result.rejected)
            return
        for entry, problem in result.rejected:
            if not self._is_superseded(pack.kind, entry):
                self._want(pack.kind, entry, problem, Outcome.FAILED)
        for entry in result.ignored:
            self._want(pack.kind, entry, None, Outcome.IGNORED)
        if result.read_up_to is not None:
            self._mark_read(pack, result.read_up_to)

    def _is_superseded(self, kind: Kind, entry: Entry) -> bool:
        query = "SELECT 1 FROM latest WHERE kind = ? AND name = ? AND serial > ?"
        return self._latest.execute(query, (kind, entry.name, entry.serial)).fetchone() is not None

    def conclude(self) -> None:
        """Report what was wrong with current entries. A superseded one may well be older, or under an old key."""
        run, base = self._run, self._upstream.base
        findings = Findings()
        for kind, name in self._latest.execute("SELECT kind, name FROM latest WHERE is_stale"):
            Written(Action.STALE).report(findings, base, f"{base}/{DocRef(Kind(kind), name).key}", b"")
        run.add_findings(findings)
        if self._untrusted_history:
            run.report.note(
                f"The run left out {counted(self._untrusted_history, 'replaced document')} of the upstream's history,"
                " because this mirror does not trust the key that signed them."
            )
        is_still_untrusted = self.untrusted or Reason.UNTRUSTED_KEY in run.ledger.wanted.count_listed()
        if self._untrusted_detail and is_still_untrusted:
            run.report.alarm(untrusted_key_alarm(base, self._untrusted_detail))

    def _record(self, kind: Kind, entry: Entry, written: Written, may_be_wanted: bool) -> None:
        run, ref = self._run, DocRef(kind, entry.name)
        if written.holding and may_be_wanted and kind == Kind.BUNDLE and written.action == Action.STORED:
            self._want_the_rest_of(written.holding)
        is_contested = self._workers.is_spread and run.report.outcome_of(entry.name) is not None
        run.mirror.record(ref, written, contested=is_contested)
        if written.holding:
            if may_be_wanted and not (entry.replaced or self._is_older_than_wanted(ref, entry, written)):
                run.ledger.wanted.forget_unless_lost(ref)
            if kind == Kind.BUNDLE:
                run.ledger.refresh.mark_checked(entry.name, time.time(), self._upstream.base)
            elif written.action == Action.UPDATED and (number := record_of(run, kind, entry.name)):
                run.ledger.holdings.set_source(
                    number, self._upstream.base
                )  # a source's answer then outranks it
        elif written.action == Action.WITHDRAWN and not kind.is_named_by_paper:
            run.ledger.wanted.add_from_feed(ref, Want.DEFERRED, entry.arxiv, self._listing(entry, None))
        # A refused citation record belongs to a record that its bundle has counted.
        if written.holding or not kind.is_named_by_paper:
            count_document(run, kind, entry.name, written.action)

    def _is_older_than_wanted(self, ref: DocRef, entry: Entry, written: Written) -> bool:
        wanted = self._run.ledger.wanted.get(ref) if written.action == Action.STALE else None
        return wanted is not None and wanted.listed.sha256 != bytes.fromhex(entry.sha256)

    def _want_the_rest_of(self, bundle: StoredDocument) -> None:
        """While a bundle was wanted, the feed's other documents of its record were passed over."""
        wanted = self._run.ledger.wanted
        if wanted.get(DocRef(Kind.BUNDLE, bundle.name)) is None:
            return
        for ref in documents_of_record(bundle.name, bundle.arxiv, self._scope.kinds):
            if not self._run.ledger.holdings.known(*ref):
                wanted.add(ref, Want.DEFERRED)

    def want_singly(self, feed: FeedReader, pack: PackRef, *, damaged: bool = True) -> None:
        """Leave the documents of a pack's index to be fetched one by one."""
        entries = self._upstream.index(feed, pack)
        if entries is None:
            self._fail(pack, "it cannot be had whole, and its index is damaged")
            return
        if damaged:
            problem = Problem(pack.key, "damaged_pack", f"the pack {pack.path} is damaged")
        else:
            problem = Problem(pack.key, "slow_pack", f"the pack {pack.path} takes longer than a run")
        task = TakePack(pack, self._bookmark.place_in(pack), self._ignored)
        self._note_latest(pack.kind, ((entry, False) for entry in entries))
        if damaged:  # unlike after a slow pack, the later ones may have been read already
            self._look_ahead(feed, pack)
        # No path serves a replaced copy.
        current = [entry for entry in entries if not self._is_superseded(pack.kind, entry)]
        lacking = [entry for entry in current if entry.serial > task.after and not self._is_held(pack, entry)]
        had_advanced = self.has_advanced
        with self._run.ledger.transaction():
            for entry in lacking:
                if task.ignores(entry):
                    self._want(pack.kind, entry, None, Outcome.IGNORED)
                else:
                    self._want(pack.kind, entry, problem, Outcome.FAILED if damaged else None)
            self._mark_read(pack)
        self.has_advanced = had_advanced or not lacking

    def _want(self, kind: Kind, entry: Entry, problem: Problem | None, outcome: Outcome | None) -> None:
        """With no `problem`, the document was ignored. One whose bundle is wanted will come with that."""
        run = self._run
        ref = DocRef(kind, entry.name)
        if kind != Kind.BUNDLE and not self._is_worth_offering(ref):
            return
        why = Want.LISTED if problem else Want.DEFERRED
        run.ledger.wanted.add_from_feed(ref, why, entry.arxiv, self._listing(entry, problem))
        if outcome:
            run.report.count(target_for(run.ledger, ref), outcome)

    def _listing(self, entry: Entry, problem: Problem | None) -> FeedListing:
        listing = FeedListing(self._upstream.base, bytes.fromhex(entry.sha256), replaces=entry.replaces or ())
        return replace(listing, reason=problem.reason, detail=problem.detail) if problem else listing

    def _is_held(self, pack: PackRef, entry: Entry) -> bool:
        known = self._run.ledger.holdings.known(pack.kind, entry.name)
        return known is not None and known.digest.hex() == entry.sha256

    def _mark_read(self, pack: PackRef, up_to: int | None = None) -> None:
        self.has_advanced = True
        self._bookmark.mark_read(pack, up_to)
        self._bookmark.save(self._run.ledger, self._upstream.base)

    def _fail(self, pack: PackRef, why: str) -> None:
        self._run.report.failures.append(
            f"The pack {pack.path}, of {counted(pack.documents, 'document')}, was not read: {why}."
            " The next run tries it again."
        )
