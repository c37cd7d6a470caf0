"""Bringing the catalog up to date. Runs do not keep it: whoever reads takes what the feed has gained since.

1. The feed says which copy of a document stands. Dates decide nothing here.
2. If `FeedReader` says that the feed was restored or replaced, the catalog starts again. If it cannot tell, the
   catalog reads the feed's indexes, and takes only what differs.
3. What a run has stored but not yet published is read from the store, and checked again after each other run.
4. If the feed cannot be read, the whole store is, and the catalog forgets what the store lacks.
5. Each document is verified, unless this user's own ledger shows that a run has verified the same bytes.
"""

import hashlib
import heapq
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace

from mirror_spider.batching import batches, batches_by_size
from mirror_spider.catalog.catalog_file import Database
from mirror_spider.catalog.indexer import Copy, Indexer
from mirror_spider.config import Config
from mirror_spider.feed.format import Entry, FeedError, PackRef
from mirror_spider.feed.reader import Cursor, FeedReader, Rewind, raise_if_moved
from mirror_spider.ledger.packs import mark_of
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.mirror.last_writer import read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.state import is_own_folder
from mirror_spider.mirror.verified import VerifiedCopies
from mirror_spider.pith import Kind
from mirror_spider.snapshots.inventory import OnProgress
from mirror_spider.store.layout import DOCUMENT_FOLDERS, DocRef, document_at, key_for

log = logging.getLogger(__name__)


#: So many documents are read at once: few enough that real citation records, parsed, stay small in memory.
READ_AT_ONCE = 64
#: One transaction enters this many copies, or fewer once they have this many bytes.
_ENTERED_AT_ONCE = 256
_BYTES_AT_ONCE = 3 * MIB


def _feed_and_state(mirror: OpenMirror) -> tuple[FeedReader | None, str]:
    """The mirror's feed, if it has one, and a value that changes when the catalog has to."""
    with suppress(FeedError):
        feed = FeedReader.of_mirror(mirror.store, mirror.descriptor.mirror_id)
        return feed, feed.head.fingerprint
    # Every run writes a feed, so a store that has none changes only with its last writer.
    return None, repr(read_last_writer(mirror.store))


def _verified_in_own_ledger(mirror: OpenMirror) -> VerifiedCopies | None:
    if mirror.ledger is None or mirror.state is None or not is_own_folder(mirror.state.folder):
        return None
    verified = VerifiedCopies(mirror.ledger, mirror.keys)
    return verified if verified.knows_a_key else None


class Update:
    """Make it before reading the withdrawals, so that no entry that it takes is newer than they are."""

    def __init__(
        self, db: Database, mirror: OpenMirror, progress: OnProgress, for_workers: Config | None
    ) -> None:
        """With `for_workers`, a long update may start other processes."""
        self._for_workers = for_workers
        self._db = db
        self._mirror = mirror
        self._store = mirror.store
        self._progress = progress
        self._feed, self._state = _feed_and_state(mirror)

    def clear_if_rewound(self) -> None:
        """This is quick, so even a reader who cannot wait gives nothing that the store no longer has."""
        mirror_id = self._mirror.descriptor.mirror_id
        rewind = self._feed.rewind_from(self._cursor) if self._feed else None
        withdrawals = self._mirror.withdrawals
        # A backup may take a withdrawal away before any feed has had it.
        forgotten = set(self._db.get("withdrawn", [])).difference(
            withdrawals.targets, (entry.target for entry in withdrawals.lifted)
        )
        if rewind not in (None, Rewind.UNKNOWN) or forgotten or self._db.get("mirror_id") != mirror_id:
            self._db.clear()
            self._db.set("mirror_id", mirror_id)

    @property
    def backlog(self) -> float:
        """About how many documents wait to be entered."""
        if self._db.get("state") == self._state:
            return 0
        if self._feed is None:
            return float("inf")
        return max(1, self._feed.head.serial - self._cursor.serial)

    def run(self) -> None:
        if self.backlog:
            try:
                self._read_feed()
            except FeedError as error:
                self._check_that_the_head_stands()
                log.warning(
                    "The feed cannot be read (%s), so the whole store is. Run `audit --repair`.", error
                )
                self._read_whole_store()
            self._db.set("state", self._state)
        self._enter(self._from_store(self._unpublished_in_ledger(), time.time()))
        self._check_unpublished()

    def _enter(self, copies: Iterable[Copy], total: int | None = None) -> None:
        in_ledger = _verified_in_own_ledger(self._mirror)
        indexer = Indexer(self._db, self._mirror, in_ledger)
        supply = batches_by_size(copies, lambda copy: len(copy.body or b""), _BYTES_AT_ONCE, _ENTERED_AT_ONCE)
        with ExitStack() as stack:
            if total and total > LIMITS.catalog_quick_update and self._for_workers and in_ledger is None:
                # This import is late, because most readings should not spend time on loading the workers.
                from mirror_spider.catalog.first_reading import verify_on_cores

                supply = stack.enter_context(
                    closing(verify_on_cores(supply, total, self._for_workers, self._mirror))
                )
            done = 0
            for batch in supply:
                indexer.enter(batch)
                done += len(batch)
                self._progress("Updating the catalog", done, total, "documents")

    # The feed

    @property
    def _cursor(self) -> Cursor:
        """The indexer moves its serial, in the transaction that enters the documents."""
        return Cursor(**self._db.get("cursor", {}))

    def _save_cursor(self, cursor: Cursor) -> None:
        self._db.set("cursor", asdict(cursor))

    def _check_that_the_head_stands(self) -> None:
        raise_if_moved(self._store, self._mirror.descriptor.mirror_id, self._feed)

    def _read_feed(self) -> None:
        feed = self._feed
        if feed is None:
            raise FeedError("it has no usable head")
        news = feed.since(self._cursor)
        if news.rewind:
            self._take_differences(feed, news.packs)
            return
        self._save_cursor(feed.cursor(news.after))
        copies = self._from_packs(feed, news.packs, lambda entry: entry.serial > news.after)
        self._enter(copies, sum(pack.documents for pack in news.packs))

    def _take_differences(self, feed: FeedReader, packs: Sequence[PackRef]) -> None:
        """The cursor keeps its old head until the end, so an interrupted comparison is made again."""
        db = self._db
        self._list_latest_entries(feed, packs)
        with db.transaction():
            self._save_cursor(replace(self._cursor, serial=0))
            unlisted = db.execute(
                """SELECT name, kind FROM documents WHERE (held OR fault IS NOT NULL) AND NOT unpublished
                   AND (name, kind) NOT IN (SELECT name, kind FROM latest)"""
            )
            db.forget(unlisted.fetchall())
            db.execute(
                """DELETE FROM latest WHERE EXISTS (
                       SELECT 1 FROM documents WHERE name = latest.name AND kind = latest.kind
                       AND listed = latest.digest AND (held OR fault IS NOT NULL))"""
            )
        differing = [packs[place] for (place,) in db.execute("SELECT DISTINCT pack FROM latest ORDER BY 1")]

        def differs(entry: Entry) -> bool:
            return bool(db.one("SELECT 1 FROM latest WHERE serial = ?", entry.serial))

        self._enter(self._from_packs(feed, differing, differs), db.one("SELECT count(*) FROM latest"))
        self._save_cursor(feed.cursor())

    def _list_latest_entries(self, feed: FeedReader, packs: Sequence[PackRef]) -> None:
        """Fill the temporary table `latest` with each document's last entry, and the place of its pack."""
        self._db.execute("DROP TABLE IF EXISTS temp.latest")
        self._db.execute(
            "CREATE TEMP TABLE latest (serial INTEGER PRIMARY KEY, name, kind, digest, pack, UNIQUE (name, kind))"
        )
        for place, pack in enumerate(packs):
            entries = [
                (entry.serial, entry.name, pack.kind, mark_of(bytes.fromhex(entry.sha256)), place)
                for entry in feed.index(pack)
            ]
            with self._db.transaction():
                self._db.executemany("REPLACE INTO latest VALUES (?, ?, ?, ?, ?)", entries)

    def _from_packs(
        self, feed: FeedReader, packs: Sequence[PackRef], is_wanted: Callable[[Entry], bool]
    ) -> Iterator[Copy]:
        """In the order of their serials, so that one number says how far an interrupted update came."""

        def of_kind(kind: Kind) -> Iterator[tuple[int, Copy]]:
            for pack in packs:
                if pack.kind != kind:
                    continue
                for entry, body in self._contents(feed, pack):
                    if is_wanted(entry) and not entry.replaced:  # the indexer finds those in the history
                        at = entry.at / 1000 if entry.at else None
                        yield entry.serial, Copy(kind, entry.name, body, entry, at)

        return (copy for _, copy in heapq.merge(*map(of_kind, Kind), key=lambda pair: pair[0]))

    def _contents(self, feed: FeedReader, pack: PackRef) -> Sequence[tuple[Entry, bytes | None]]:
        try:
            return feed.contents(pack)
        except FeedError as error:
            self._check_that_the_head_stands()
            log.warning("%s is damaged (%s). Run `audit --repair`.", pack.key, error)
        entries = feed.index(pack)
        stored = self._store.read_many([key_for(pack.kind, entry.name) for entry in entries])
        return list(zip(entries, stored, strict=True))

    # The store

    def _unpublished_in_ledger(self) -> Iterator[DocRef]:
        """What a run has stored but not put in the feed, because it is under way or was killed."""
        ledger = self._mirror.ledger
        if ledger is None:
            return
        for kind, row in ledger.holdings.all_unpublished():
            ref = DocRef(kind, row.name)
            if mark_of(row.digest) != self._held_digest(ref):
                yield ref

    def _check_unpublished(self) -> None:
        """The feed cannot show that a restore from a backup has taken these away."""
        query = "SELECT kind, name FROM documents WHERE unpublished AND held"
        if not self._db.one(f"{query} LIMIT 1"):
            return
        writer = repr(read_last_writer(self._store))
        if writer != self._db.get("writer"):
            documents = [DocRef(Kind(kind), name) for kind, name in self._db.execute(query)]
            self._enter(self._from_store(documents, time.time()))
            self._db.set("writer", writer)

    def _read_whole_store(self) -> None:
        db = self._db
        db.execute("DROP TABLE IF EXISTS temp.stored")
        db.execute("CREATE TEMP TABLE stored (kind, name, PRIMARY KEY (name, kind)) WITHOUT ROWID")
        self._enter(self._from_store(self._list_store()))
        with db.transaction():
            lost = db.execute(
                """SELECT name, kind FROM documents WHERE (held OR fault IS NOT NULL)
                   AND (name, kind) NOT IN (SELECT name, kind FROM stored)"""
            ).fetchall()
            if lost:
                db.forget(lost)
                # They may come back with no new entry. A cursor with no head makes the next update compare all.
                self._save_cursor(replace(self._cursor, fingerprint=""))

    def _list_store(self) -> Iterator[DocRef]:
        """Every stored document. Each is also put in the temporary table `stored`."""
        for prefix in DOCUMENT_FOLDERS:
            for items in batches(self._store.scan(prefix), _ENTERED_AT_ONCE):
                documents = list(filter(None, (document_at(item.key) for item in items)))
                self._db.executemany("INSERT OR IGNORE INTO stored VALUES (?, ?)", documents)
                yield from documents

    def _from_store(self, documents: Iterable[DocRef], at: float | None = None) -> Iterator[Copy]:
        """The copies that differ from the catalog's. It forgets the documents that the store lacks."""
        for batch in batches(documents, READ_AT_ONCE):
            absent = []
            for ref, found in zip(batch, self._store.get_many([ref.key for ref in batch]), strict=True):
                held = self._held_digest(ref)
                if found is None:
                    if held:
                        absent.append((ref.name, ref.kind))
                elif mark_of(hashlib.sha256(found.body).digest()) != held:
                    yield Copy(ref.kind, ref.name, found.body, at=at)
            if absent:
                with self._db.transaction():
                    self._db.forget(absent)

    def _held_digest(self, ref: DocRef) -> bytes | None:
        query = "SELECT digest FROM documents WHERE kind = ? AND name = ? AND held"
        digest: bytes | None = self._db.one(query, *ref)
        return digest
