"""The mirror of the run that holds the lock. Only this writes the ledger, the feed and the state folder."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mirror_spider.feed.writer import FeedWriter
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import StoredDocument
from mirror_spider.ledger.wanted import Want
from mirror_spider.mirror.copies import fingerprint_of, history_key_of, sound_history_copy, verified_or_none
from mirror_spider.mirror.decide import copy_on_record
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.open_mirror import Offer, OpenMirror
from mirror_spider.mirror.quarantine import Quarantine
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.trust import is_revoked
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.mirror.write import Case, Written
from mirror_spider.net.findings import Findings
from mirror_spider.net.order import patterns_of, sites_of
from mirror_spider.pith import Document, Keyring, Kind
from mirror_spider.store.base import Store, Write
from mirror_spider.store.layout import DocRef, history_key

_CHANGES_KEPT = 20
_HINTS_REMEMBERED = 48
_EXAMINED_AT_ONCE = 200


class LockedMirror(OpenMirror):
    state: StateFolder
    ledger: Ledger

    def __init__(
        self,
        store: Store,
        keys: Keyring,
        descriptor: Descriptor,
        withdrawals: WithdrawalLog,
        state: StateFolder,
        ledger: Ledger,
    ) -> None:
        super().__init__(store, keys, descriptor, withdrawals, state, ledger)
        self.feed = FeedWriter(store, ledger, descriptor.mirror_id)
        self.feed.lists = descriptor.depths
        self.quarantine = Quarantine(state.quarantine)
        #: Time, number, action, title and arXiv id of the latest changes, for the front page.
        self.changes = deque(ledger.get(meta.CHANGES), _CHANGES_KEPT)
        #: What `reconcile` has found, for the run to report.
        self.findings = Findings()
        #: Documents whose loss showed when an older copy was offered. The run fails unless it gets them back.
        self.lost_midway: set[DocRef] = set()
        #: Recovery has found replaced copies gone that no pack of this mirror has.
        self.has_lost_history = False
        #: Whether this run has applied a withdrawal, and the keys that it deleted.
        self.has_withdrawn = False
        self.taken_down: list[str] = []
        #: Prefixes under which the bucket keeps old versions that should have been erased.
        self.not_erased: list[str] = []
        self._hints: dict[str, None] = {}

    def save_withdrawals(self, log: WithdrawalLog) -> None:
        log.save(self.store)
        self.state.save_withdrawals(self.descriptor.mirror_id, log.model_dump_json())
        self.withdrawals = log

    def add(self, documents: Sequence[Document], *, in_any_scope: bool = False) -> list[Written]:
        """Write and record documents that did not come through a worker."""
        results = self.write(list(map(self._offer, documents)), in_any_scope=in_any_scope)
        with self.ledger.transaction():
            if in_any_scope:
                self.ledger.set(meta.OUTSIDE_SCOPE, None)
            for document, result in zip(documents, results, strict=True):
                self.record(DocRef.of(document), result)
        return results

    def _offer(self, document: Document) -> Offer:
        holdings, ref = self.ledger.holdings, DocRef.of(document)
        return Offer(document, holdings.known(*ref), is_lone=holdings.is_lone(ref))

    def record(self, ref: DocRef, written: Written, *, contested: bool = False) -> None:
        """Enter the result of a write. If it is `contested`, another process may have written the document too."""
        if written.archived:
            self.ledger.history.note(ref, written.archived)
        if written.holding:
            self._record_holding(ref, written.holding, contested)
        elif written.lost and not self.ledger.wanted.get(ref):
            self.note_lost_midway(ref)

    def _record_holding(self, ref: DocRef, holding: StoredDocument, contested: bool) -> None:
        self.store.guard.note_success()  # in whichever process
        known = self.ledger.holdings.known(*ref)
        if known is None or known == holding.known:
            self._enter(holding)
        else:
            # A record may give way to one with an earlier date, on better evidence than that.
            replaced_known = holding.replaced == history_key(ref.name, known.digest.hex(), ref.kind)
            if not contested and (replaced_known or holding.known.stamp > known.stamp):
                self._enter(holding)
            else:
                self._enter_disputed(holding)
        self.feed.spool(holding)
        if holding.kind == Kind.BUNDLE and holding.body is not None:
            arxiv = str(holding.arxiv) if holding.arxiv else None
            self.changes.append(
                (time.time(), ref.name, "updated" if known else "stored", holding.title, arxiv)
            )

    def _enter_disputed(self, holding: StoredDocument) -> None:
        """Results arrive in any order, so the store has to show which is the last."""
        ref = DocRef(holding.kind, holding.name)
        if holding.replaced:
            self.ledger.history.note(ref, holding.replaced)
        # A source has given these bytes. So if they are still there, they count as an offer.
        stored = verified_or_none(self.store.read(ref.key), self.keys, ref)
        (result,) = self.settle([Case(ref, stored, self.ledger.holdings.known(*ref), thorough=True)])
        if result.holding:
            self._enter(result.holding)
        elif result.lost:
            self.note_lost_midway(ref)

    def note_lost_midway(self, ref: DocRef) -> None:
        """It may not be the only loss, so the next run compares the whole store with the ledger."""
        self.ledger.wanted.add(ref, Want.LOST)
        self.ledger.set(meta.SCAN, meta.Scan())
        self.lost_midway.add(ref)

    def reconcile(
        self,
        refs: Sequence[DocRef],
        packed: Mapping[DocRef, Document] | None = None,
        *,
        rebuilding: bool = False,
        at_rest: bool = False,
        should_exist: bool = False,
    ) -> list[Written]:
        """Make the store and the ledger agree on some documents, from the mirror's own copies alone.

        `packed` has the feed's current copy of any of them. One that cannot be mended becomes wanted, if it is on
        record or if the caller knows that they all `should_exist`.
        """
        cases = [self._case(ref, (packed or {}).get(ref), rebuilding, at_rest) for ref in refs]
        results = self.settle(cases)
        with self.ledger.transaction():
            for case, result in zip(cases, results, strict=True):
                result.report_displaced(self.findings, case.ref.key)
                if result.holding:
                    self._enter(result.holding)
                elif result.untrusted_version is not None:
                    self.ledger.holdings.set_version(*case.ref, result.untrusted_version)
                elif result.lost and (case.known or should_exist):
                    self.ledger.wanted.add(case.ref, Want.LOST)
                if result.lost or result.displaced is not None:
                    self._return_to_history(case.ref, result.displaced)
        return results

    def _case(self, ref: DocRef, packed: Document | None, rebuilding: bool, at_rest: bool) -> Case:
        known = self.ledger.holdings.known(*ref)
        if packed is None:
            return Case(ref, known=known, thorough=True, at_rest=at_rest)
        if known and is_revoked(self.keys, known.key_id):
            known = None
        known = copy_on_record(known, packed, rebuilding=rebuilding)
        return Case(ref, known=known, packed=(packed,), thorough=True, at_rest=at_rest)

    def _return_to_history(self, ref: DocRef, displaced: bytes | None) -> None:
        """A backup that has brought back a replaced copy lacks it in the history."""
        old = verified_or_none(displaced or self.store.read(ref.key), self.keys, ref)
        if old and self.ledger.history.has(history_key_of(old)):
            self.put_in_history([old])

    def _enter(self, holding: StoredDocument) -> None:
        if holding.replaced:
            self.ledger.history.note(DocRef(holding.kind, holding.name), holding.replaced)
        # Until a named source says otherwise, a copy is only as fresh as its own date.
        now = time.time()
        self.ledger.holdings.note(holding, now, checked_at=min(holding.known.stamp, now))
        if len(self._hints) < _HINTS_REMEMBERED:
            self._hints.update(dict.fromkeys(holding.hints))

    def put_in_history(self, documents: Sequence[Document]) -> None:
        by_key = {history_key_of(document): document for document in documents}
        self.store.put_many([Write(key, document.raw) for key, document in by_key.items()])
        for key, document in by_key.items():
            self.ledger.history.note(DocRef.of(document), key)
            self.ledger.history.examine_again(key)

    def publish_feed(self, *, renew: bool, should_stop: Callable[[], bool]) -> None:
        """Replaced copies are verified first, since a listing may have shown some that no run has seen."""
        history = self.ledger.history
        while not should_stop() and (rows := history.unexamined(_EXAMINED_AT_ONCE)):
            found = self.store.read_many([key for _, key in rows])
            with self.ledger.transaction():
                for (ref, key), stored in zip(rows, found, strict=True):
                    copy = sound_history_copy(stored, self.keys, ref, key)
                    history.set_examined(ref, key, fingerprint_of(copy) if copy else None)
        self.feed.publish(self.withdrawals.announced(), renew=renew, should_stop=should_stop)

    def forget(self, documents: Collection[DocRef], targets: Iterable[str]) -> None:
        """Take deleted documents out of the ledger, with their jobs and those of some further targets."""
        names = {document.name for document in documents if document.kind == Kind.BUNDLE}
        self.changes = deque((change for change in self.changes if change[1] not in names), _CHANGES_KEPT)
        with self.ledger.transaction():
            for document in documents:
                self.ledger.holdings.forget(*document)
            for target in names.union(targets):
                self.ledger.queue.finish_every_version(target)
            self.ledger.set(meta.OUTSIDE_SCOPE, None)
            self.save()

    def erase_old_versions(self, prefixes: Sequence[str]) -> None:
        self.not_erased += self.store.erase_old_versions(prefixes)

    def save(self) -> None:
        """Put in the ledger what is kept in memory during the run."""
        self.ledger.set(meta.CHANGES, list(self.changes))
        remembered = [*self._hints, *self.ledger.get(meta.LAST_RESORTS)]
        self.ledger.set(meta.LAST_RESORTS, patterns_of(sites_of(remembered)))
