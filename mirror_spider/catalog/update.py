"""Bringing the catalog up to date. Runs do not keep it: whoever reads takes what the feed has gained since."""

import hashlib
import heapq
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from mirror_spider.catalog.database import Database
from mirror_spider.catalog.indexer import Copy, Indexer, digest_of
from mirror_spider.feed.format import Entry, FeedError, Head, PackRef, read_index, read_pack
from mirror_spider.feed.reader import FeedReader, read_head
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.last_writer import read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Kind
from mirror_spider.store.layout import BUNDLES, classify, key_for

log = logging.getLogger(__name__)

T = TypeVar("T")
#: Hears of an activity, how much of it is done, the total if that is known, and the unit.
OnProgress = Callable[[str, int, int | None, str], None]

# Few enough that real citation records, parsed, stay small in memory.
_BATCH = 64


def batches(items: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


class FeedMoved(Exception):
    """A file of the feed went while it was being read, as in a withdrawal. The new head lists others."""


def _head_and_state(mirror: OpenMirror) -> tuple[Head | None, str]:
    """The mirror's head, if it has one, and a value that changes when the catalog has to."""
    try:
        head = read_head(mirror.store)
    except FeedError:
        head = None
    if head and head.mirror_id == mirror.descriptor.mirror_id:
        return head, hashlib.sha256(head.encode()).hexdigest()
    # Every run writes a feed, so a store that has none changes only with its last writer.
    return None, repr(read_last_writer(mirror.store))


class Update:
    """Make it before reading the withdrawals, so that no entry that it takes is newer than they are."""

    def __init__(self, db: Database, mirror: OpenMirror) -> None:
        self._db = db
        self._mirror = mirror
        self._store = mirror.store
        self._head, self._state = _head_and_state(mirror)

    @property
    def backlog(self) -> float:
        """About how many documents wait to be entered."""
        if self._db.get("state") == self._state:
            return 0
        if self._head is None:
            return float("inf")
        return max(1, self._head.serial - (0 if self._is_another_feed(self._head) else self._read_to))

    def run(self, mirror: OpenMirror, ledger: Ledger | None, progress: OnProgress) -> None:
        def enter(copies: Iterable[Copy], total: int | None = None) -> None:
            indexer, done = Indexer(self._db, mirror, ledger), 0
            for batch in batches(copies):
                indexer.enter(batch)
                done += len(batch)
                progress("Updating the catalog", done, total, "documents")

        if self.backlog:
            self._mirror = mirror
            if self._db.get("mirror_id") != mirror.descriptor.mirror_id:
                self._start_again()
            try:
                packs = self._unread_packs()
                enter(self._from_feed(packs, self._read_to), sum(pack.documents for pack in packs))
            except FeedError as error:
                self._check_that_the_head_stands()
                log.warning(
                    "The feed cannot be read (%s), so the whole store is. Run `audit --repair`.", error
                )
                enter(self._from_store(self._everything()))
            self._db.set("state", self._state)
        if ledger:
            enter(self._from_store(self._unpublished(ledger), time.time()))

    @property
    def _read_to(self) -> int:
        return int(self._db.get("read_to", (0, 0))[0])

    def _start_again(self) -> None:
        self._db.clear()
        self._db.set("mirror_id", self._mirror.descriptor.mirror_id)

    def _check_that_the_head_stands(self) -> None:
        if _head_and_state(self._mirror)[1] != self._state:
            raise FeedMoved

    def _unread_packs(self) -> list[PackRef]:
        if self._head is None:
            raise FeedError("it has no usable head")
        packs = FeedReader(self._head, self._store.read).packs()
        if self._is_another_feed(self._head) or self._went_back(packs):
            self._start_again()
        with self._db.transaction():
            self._db.set("session", self._head.session)
            self._db.execute("DELETE FROM packs")
            self._db.executemany("INSERT OR IGNORE INTO packs VALUES (?)", [(pack.path,) for pack in packs])
        read_to = self._read_to
        return [pack for pack in packs if pack.last_serial > read_to]

    def _is_another_feed(self, head: Head) -> bool:
        return bool(self._db.get("session", head.session) != head.session or head.serial < self._read_to)

    def _went_back(self, packs: Sequence[PackRef]) -> bool:
        """Whether serials that were read now stand for other documents, as after a restore from a backup.

        What compaction has written since the last look holds only current entries, so each must be known.
        """
        read_to = self._read_to
        listed = {path for (path,) in self._db.execute("SELECT path FROM packs")}
        query = "SELECT serial = ? AND digest = ? FROM documents WHERE name = ? AND kind = ?"
        return any(
            entry.serial <= read_to
            and not self._db.one(query, entry.serial, digest_of(entry), entry.name, pack.kind)
            for pack in packs
            if pack.path not in listed and pack.first_serial <= read_to
            for entry in read_index(pack, self._store.read)
        )

    def _from_feed(self, packs: Sequence[PackRef], after: int) -> Iterator[Copy]:
        """In the order of their serials, so that one number says how far an interrupted update came."""

        def of_kind(kind: Kind) -> Iterator[tuple[int, Copy]]:
            for pack in packs:
                if pack.kind == kind:
                    for entry, body in self._contents(pack):
                        if entry.serial > after:
                            yield (
                                entry.serial,
                                Copy(kind, entry.name, body, entry, entry.at and entry.at / 1000),
                            )

        return (copy for _, copy in heapq.merge(*map(of_kind, Kind), key=lambda pair: pair[0]))

    def _contents(self, pack: PackRef) -> Sequence[tuple[Entry, bytes | None]]:
        try:
            return read_pack(pack, self._store.read(pack.key))
        except FeedError as error:
            self._check_that_the_head_stands()
            log.warning("%s is damaged (%s). Run `audit --repair`.", pack.key, error)
        entries = read_index(pack, self._store.read)
        stored = self._store.get_many([key_for(pack.kind, entry.name) for entry in entries])
        return [(entry, found.body if found else None) for entry, found in zip(entries, stored, strict=True)]

    def _unpublished(self, ledger: Ledger) -> Iterator[tuple[Kind, str]]:
        """What a run has stored but not put in the feed, because it is under way or was killed."""
        query = "SELECT stamp FROM documents WHERE name = ? AND kind = ? AND held"
        for kind in Kind:
            after = ""
            while rows := ledger.holdings.unpublished(kind, after, _BATCH):
                after = rows[-1][0]
                for name, *_ in rows:
                    known = ledger.holdings.known(kind, name)
                    if known and known.stamp != self._db.one(query, name, kind):
                        yield kind, name

    def _everything(self) -> Iterator[tuple[Kind, str]]:
        kinds = set(map(str, Kind))
        for prefix in (BUNDLES, "pith/", "paper/"):
            for item in self._store.scan(prefix):
                role, name = classify(item.key) or ("", "")
                if role in kinds:
                    yield Kind(role), name

    def _from_store(self, names: Iterable[tuple[Kind, str]], at: float | None = None) -> Iterator[Copy]:
        for batch in batches(names):
            stored = self._store.get_many([key_for(kind, name) for kind, name in batch])
            for (kind, name), found in zip(batch, stored, strict=True):
                if found:
                    yield Copy(kind, name, found.body, at=at)
