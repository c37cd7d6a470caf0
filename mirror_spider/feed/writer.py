"""Publishing this mirror's feed.

The head in the store is the truth. The ledger's tables change in the transaction that writes a head, and are
read again from the store whenever the head is not the one that the ledger last saw.
"""

import hashlib
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from mirror_spider.clock import ALLOWANCE, is_in_future, unless_in_future
from mirror_spider.errors import UsageError
from mirror_spider.feed import format as feed
from mirror_spider.feed.catalogue import divide
from mirror_spider.feed.compaction import OwnPack, fullness, plan_compaction
from mirror_spider.feed.format import Entry, FeedError, FileRef, Head, PackRef, WithdrawalList
from mirror_spider.feed.owed import Owed, OwedDocuments
from mirror_spider.feed.own_head import StoredHead, compare_heads
from mirror_spider.feed.reader import FeedReader, read_head
from mirror_spider.feed.signing import FeedKey, sign
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.packs import EntryRow, PackRow
from mirror_spider.ledger.rows import StoredDocument
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.pith import Kind
from mirror_spider.store.base import Store, Write
from mirror_spider.store.layout import BUNDLES, FEED_FILES, FEED_HEAD, DocRef, classify

log = logging.getLogger(__name__)


#: A reader that was last here more heads ago than this reads the indexes again.
_HEADS_NAMED = 500


class FeedWriter:
    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        mirror_id: str,
        limits: Limits = LIMITS,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._limits = limits
        self._clock = clock
        self._key: FeedKey = None
        self._head = Head(
            format=feed.FORMAT,
            mirror_id=mirror_id,
            session=uuid.uuid4().hex,
            serial=0,
            time=self._now(),
            packs=(),
            previous=(),
            dates_since=self._now(),
        )
        #: For the head: the categories that the mirror keeps current, each with its depth.
        self.lists: dict[str, int] = {}
        self._head_is_stored = False
        self._packs_changed = False
        self._has_lost_dates = False
        self._has_dropped_entries = False
        self._serial = 0
        # Documents just stored, by digest, so that publishing them need not read them back.
        self._spool: dict[bytes, bytes] = {}
        self._spooled_bytes = 0
        self._spooled: Counter[Kind] = Counter()

    def prepare(self, key: FeedKey) -> None:
        """Writes nothing. Raises if the feed has a newer format, or would lose its signature unasked."""
        self._key = key
        try:
            stored = read_head(self._store)
        except FeedError:
            stored = None
        if key is None and self._was_signed(stored):
            raise UsageError(
                "This mirror's feed is signed, and its followers may refuse a head that is not.",
                "Give --feed-key FILE, or `--feed-key none` to stop signing.",
            )

    def _remember(self, head: Head) -> None:
        written = meta.OwnHead(
            _digest(head),
            head.session,
            head.serial,
            head.time.timestamp(),
            bool(head.signature),
            head.fingerprint,
        )
        self._ledger.set(meta.FEED, written)

    def _is_last_written(self, stored: Head) -> bool:
        last = self._ledger.get(meta.FEED)
        return last is not None and last.digest == _digest(stored)

    def _was_signed(self, stored: Head | None) -> bool:
        if stored and stored.signature:
            return True
        last = self._ledger.get(meta.FEED)
        if last is None or not last.signed:
            return False
        # Another machine may since have been told to stop signing. A head without liftings cannot have been signed.
        return stored is None or not stored.records_liftings or stored.time.timestamp() <= last.time

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self._clock(), UTC)

    def open(self, should_stop: Callable[[], bool], *, thorough: bool) -> bool:
        """Bring the ledger into line with the stored head. False if stopped early; the next run goes on."""
        try:
            head = read_head(self._store)
            head = head if head and head.mirror_id == self._head.mirror_id else None
            if head and not thorough and self._is_last_written(head):
                self._head, self._head_is_stored, self._serial = head, True, head.serial
                return True
            packs = FeedReader(head, self._store.read).packs() if head else []
        except FeedError as error:
            log.warning("The feed's head or catalogue is damaged (%s). Starting a new feed.", error)
            head, packs = None, []
        if head:
            self._head, self._serial = head, head.serial
            if head.current_as_of and self._ledger.get(meta.CURRENT_AS_OF) is None:
                self._ledger.set(meta.CURRENT_AS_OF, head.as_of)
            if compare_heads(head, self._ledger.get(meta.FEED)) == StoredHead.BEHIND:
                self._has_lost_dates = True
                # Dated now, or followers would take it for the replay of an old session.
                self._head = head.model_copy(
                    update={"session": uuid.uuid4().hex, "time": self._now(), "previous": ()}
                )
        # Packs of one kind must not overlap in their serials, as those of `more_packs` do. Theirs are packed again.
        if not self._adopt([pack for pack in packs if not pack.more], should_stop):
            return False
        self._packs_changed = True
        return True

    def check_files(self) -> bool:
        """Compare the feed's folder with the head. True if it has a pack that neither the head nor the ledger knows.

        Such a pack, which a killed run or a backup has left, is cleared away like any other dropped file. The documents
        of a pack that is missing are packed again.
        """
        present = {
            item.key.removeprefix(BUNDLES) for item in self._store.scan(FEED_FILES) if classify(item.key)
        }
        listed = {reference.path for reference in _side_files(self._head)}
        with self._ledger.transaction():
            if not listed <= present:
                self._head_is_stored, self._packs_changed = False, True
            for pack in self.packs():
                paths = {pack.reference.path, pack.reference.index.path}
                if paths <= present:
                    listed |= paths
                else:
                    log.warning(
                        "%s or its index is missing. Its documents will be packed again.", pack.reference.key
                    )
                    self._lose(pack)
            strays = present.difference(listed, self._ledger.packs.retired_before(float("inf")))
            self._ledger.packs.retire(strays, self._clock())
            self._ledger.packs.unretire(listed)
        return any(path.endswith(".zst") for path in strays)

    def _adopt(self, packs: Sequence[PackRef], should_stop: Callable[[], bool]) -> bool:
        entered = {pack.reference: pack for pack in self.packs()}
        with self._ledger.transaction():
            for reference in entered.keys() - set(packs):
                self._ledger.history.examine_again_for(entered[reference].id)
                self._remove(entered[reference])
        for reference in packs:
            if should_stop():
                return False
            if reference not in entered:
                try:
                    entries = feed.read_index(reference, self._store.read)
                except FeedError as error:
                    log.warning(
                        "%s is damaged (%s). Its documents will be packed again.", reference.index.key, error
                    )
                    self._has_lost_dates = True
                    continue
                with self._ledger.transaction():
                    self._enter(reference, entries)
        self._ledger.packs.owe_what_no_pack_has()
        return True

    def packs(self) -> list[OwnPack]:
        return [OwnPack.from_row(row) for row in self._ledger.packs.all()]

    def spool(self, holding: StoredDocument) -> None:
        if holding.body is not None:
            self._spool[holding.known.digest] = holding.body
            self._spooled_bytes += holding.size
            self._spooled[holding.kind] += 1

    @property
    def has_a_pack_ready(self) -> bool:
        # A little short of full, so that what is still in flight does not spill into a tiny pack.
        nearly_full = max(self._spooled.values(), default=0) >= 0.9 * self._limits.pack_documents
        return nearly_full or self._spooled_bytes >= 2 * self._limits.pack_bytes

    def publish(self, withdrawals: WithdrawalList, *, renew: bool, should_stop: Callable[[], bool]) -> None:
        """Pack what is owed, compact, and write the head if anything changed or `renew` is set."""
        with self._changing(withdrawals, renew=renew):
            self._pack_owed(should_stop)
            if self._packs_changed:
                self._compact(should_stop)
        self._spool.clear()
        self._spooled.clear()
        self._spooled_bytes = 0
        self._delete_retired(self._clock() - self._limits.feed_grace)

    def _compact(self, should_stop: Callable[[], bool]) -> None:
        all_packs = self.packs()
        for kind in Kind:
            packs = [pack for pack in all_packs if pack.reference.kind == kind]
            for group in plan_compaction(packs, self._limits):
                self._rewrite(group)
                if should_stop():  # only now, or runs that always end by --max-time would never compact
                    break

    def _pack_owed(self, should_stop: Callable[[], bool]) -> None:
        owed = OwedDocuments(self._store, self._ledger, self._limits, self._spool)
        self._ledger.history.owe_current_copies()
        # Bundles go first, so that a follower never meets a record before its bundle.
        for kind in Kind:
            for page in owed.pages(kind, self._clock()):
                self._write_page(kind, page)
                if should_stop() and not self._spool:
                    return

    def _write_page(self, kind: Kind, page: Iterator[Owed]) -> None:
        contents: list[tuple[Entry, bytes]] = []
        size = 0
        for entry, body in page:
            size += len(body)
            if contents and fullness(len(contents) + 1, size, self._limits) > 1:
                self._write_pack(kind, contents)
                contents, size = [], len(body)
            self._serial += 1
            contents.append((entry.model_copy(update={"serial": self._serial}), body))
        if contents:
            self._write_pack(kind, contents)

    def purge(
        self, documents: Container[DocRef], rows: Iterable[PackRow], withdrawals: WithdrawalList
    ) -> list[str]:
        """Take every copy of some documents out of the packs that have any, at once. Gives the deleted keys."""
        with self._changing(withdrawals, renew=False):
            for row in rows:
                self._rewrite([OwnPack.from_row(row)], leave_out=documents)
        # Nothing says which of the dropped packs hold these documents, so they all go.
        return self._delete_retired(float("inf"))

    def make_readers_look_again(self) -> None:
        """The next head names none before it. That is how a reader learns of entries that go with no withdrawal."""
        self._has_dropped_entries = True

    def discard(self, keys: Collection[str], withdrawals: WithdrawalList) -> None:
        """Write damaged files of the feed afresh. A damaged pack's documents are packed again from the store."""
        with self._changing(withdrawals, renew=False, rewrite=True):
            for pack in self.packs():
                if pack.reference.key in keys or pack.reference.index.key in keys:
                    self._lose(pack)

    @contextmanager
    def _changing(self, withdrawals: WithdrawalList, *, renew: bool, rewrite: bool = False) -> Iterator[None]:
        """Packs are written inside, and the head last."""
        with self._ledger.transaction():
            yield
            old = self._head
            stored = set() if rewrite or not self._head_is_stored else set(_side_files(old))
            changes: dict[str, object] = {"withdrawals": self._announce(withdrawals, stored)}
            changes["lists"] = self.lists or None
            changes["queued"] = self._ledger.still_to_come() or None
            if self._packs_changed or rewrite:
                changes |= self._list_packs(stored)
            if renew or self._serial > old.serial or old.time.timestamp() > self._clock() + ALLOWANCE:
                changes["time"] = self._now()
            as_of = unless_in_future(self._ledger.get(meta.CURRENT_AS_OF))
            changes["current_as_of"] = None if as_of is None else datetime.fromtimestamp(as_of, UTC)
            if changes["withdrawals"] != old.withdrawals:
                # Or a cached head from before a withdrawal would look like one that lifts it.
                self._serial += 1
            changes |= {"serial": self._serial, "records_liftings": True}
            if self._has_lost_dates or old.dates_since is None or is_in_future(old.dates_since.timestamp()):
                changes["dates_since"] = self._now()
            head = old.model_copy(update=changes)
            head = sign(head.model_copy(update={"previous": self._heads_before(head)}), self._key)
            if head != old or not self._head_is_stored:
                self._store.put(FEED_HEAD, head.encode())
                self._ledger.packs.retire([file.path for file in _side_files(old)], self._clock())
                self._ledger.packs.unretire([file.path for file in _side_files(head)])
                self._remember(head)
        self._head, self._head_is_stored, self._packs_changed = head, True, False
        self._has_lost_dates = self._has_dropped_entries = False

    def _heads_before(self, new: Head) -> tuple[str, ...]:
        old = self._head
        previous = (feed.EARLIER_HEADS_UNKNOWN,) if old.previous is None else old.previous
        if new.fingerprint == old.fingerprint:
            return previous
        if self._has_dropped_entries:
            return (feed.EARLIER_HEADS_UNKNOWN,)
        if len(previous) >= _HEADS_NAMED:
            previous = (*previous[: _HEADS_NAMED - 2], feed.EARLIER_HEADS_UNKNOWN)
        return (old.fingerprint, *previous)

    def _announce(self, withdrawals: WithdrawalList, stored: Collection[FileRef]) -> FileRef | None:
        if not (withdrawals.withdrawals or withdrawals.lifted):
            return None
        body = withdrawals.encode()
        reference = feed.pin(body)
        if reference not in stored:
            self._store.put(reference.key, body)
        return reference

    def _list_packs(self, stored: Collection[FileRef]) -> dict[str, object]:
        newest, pages = divide((pack.reference for pack in self.packs()), self._head.catalogue, self._limits)
        self._store.put_many([Write(page.key, body) for page, body in pages.items() if page not in stored])
        return {"packs": newest, "more_packs": None, "catalogue": tuple(pages)}

    def _rewrite(self, group: Sequence[OwnPack], leave_out: Container[DocRef] = ()) -> None:
        kind = group[0].reference.kind
        kept = []
        for pack in group:
            try:
                contents = feed.read_pack(pack.reference, self._store.read(pack.reference.key))
            except FeedError as error:
                log.warning(
                    "%s is damaged (%s). Its documents will be packed again.", pack.reference.key, error
                )
                self._lose(pack)
                continue
            kept += [(entry, body) for entry, body in contents if DocRef(kind, entry.name) not in leave_out]
            self._remove(pack)
        if kept:
            self._write_pack(kind, kept)

    def _write_pack(self, kind: Kind, contents: Sequence[tuple[Entry, bytes]]) -> None:
        reference, packed, index = feed.build_pack(kind, contents)
        self._store.put_many([Write(reference.key, packed), Write(reference.index.key, index)])
        self._enter(reference, [entry for entry, _ in contents])

    def _enter(self, pack: PackRef, entries: Sequence[Entry]) -> None:
        rows = [
            EntryRow(entry.serial, entry.name, bytes.fromhex(entry.sha256), entry.first_stored or entry.at)
            for entry in entries
        ]
        self._ledger.packs.add(pack.path, pack.encode().decode(), pack.kind, rows)
        self._ledger.packs.unretire([pack.path, pack.index.path])
        self._packs_changed = True

    def _lose(self, pack: OwnPack) -> None:
        """Its documents are packed again from the store, but their dates are gone."""
        self._ledger.history.examine_again_for(pack.id)
        self._remove(pack)
        self._has_lost_dates = True

    def _remove(self, pack: OwnPack) -> None:
        self._ledger.packs.remove(pack.id)
        self._ledger.packs.retire([pack.reference.path, pack.reference.index.path], self._clock())
        self._packs_changed = True

    def _delete_retired(self, before: float) -> list[str]:
        paths = self._ledger.packs.retired_before(before, or_after=self._clock() + ALLOWANCE)
        keys = [feed.key_of(path) for path in paths]
        if keys:
            self._store.delete_many(keys)
            self._ledger.packs.unretire(paths)
        return keys


def _digest(head: Head) -> str:
    return hashlib.sha256(head.encode()).hexdigest()


def _side_files(head: Head) -> list[FileRef]:
    return [*head.catalogue, *([head.withdrawals] if head.withdrawals else [])]
