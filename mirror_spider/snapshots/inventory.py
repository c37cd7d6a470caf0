"""Which copy of each document is held, by its hash. The table is on disk, so memory stays flat.

1. The feed's indexes give the hashes and the dates, so no document has to be read.
2. For a mirror's own present holdings, the store has the last word. What it has gained since the feed was written is
   read and verified, and what it has lost is a fault.
3. What is withdrawn is never in a mirror's inventory.
"""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from mirror_spider.errors import StoreError, UsageError
from mirror_spider.feed.format import FeedError, PackRef
from mirror_spider.feed.own_head import StoredHead, compare_heads
from mirror_spider.feed.reader import FeedReader, raise_if_moved, repeat_if_moved
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.mirror.last_writer import has_seen_the_end, read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.opening import require_store
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.pith import ArxivId, Document, Kind, Rejected
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.store.layout import DOCUMENT_FOLDERS, DocRef, document_at, key_for
from mirror_spider.text import timestamp

log = logging.getLogger(__name__)

#: Hears of an activity, how much of it is done, the total if that is known, and the unit.
OnProgress = Callable[[str, int, int | None, str], None]

_COLUMNS = "key, sha256, kind, name, arxiv, pack, size"
_SCHEMA = f"""
    CREATE TABLE copies ({_COLUMNS}, PRIMARY KEY (key)) WITHOUT ROWID;
    -- Every entry of the feed, with those of replaced copies.
    CREATE TABLE entries ({_COLUMNS}, serial, is_candidate);
    CREATE TABLE stored (key PRIMARY KEY, size) WITHOUT ROWID;
"""


class HeldCopy(NamedTuple):
    key: str
    sha256: str
    #: The value of a `Kind`.
    kind: str
    name: str
    #: The paper of a bundle or record, with its version, if that is known.
    arxiv: str | None = None
    #: Its place in `Inventory.packs`.
    pack: int | None = None
    size: int | None = None

    @classmethod
    def of(cls, document: Document) -> "HeldCopy":
        sha256 = hashlib.sha256(document.raw).hexdigest()
        arxiv = str(document.arxiv) if document.arxiv else None
        return cls(DocRef.of(document).key, sha256, document.kind.value, document.name, arxiv)

    @property
    def ref(self) -> DocRef:
        return DocRef(Kind(self.kind), self.name)

    @property
    def paper(self) -> ArxivId | None:
        return ArxivId(self.name) if Kind(self.kind).is_named_by_paper else arxiv_or_none(self.arxiv)

    def matches(self, body: bytes) -> bool:
        return hashlib.sha256(body).hexdigest() == self.sha256


class Inventory:
    def __init__(self) -> None:
        self._db = scratch_database(_SCHEMA)
        #: Those of the feed that it was read from.
        self.packs: Sequence[PackRef] = ()

    def close(self) -> None:
        self._db.close()

    def __iter__(self) -> Iterator[HeldCopy]:
        """In the order of their keys' bytes."""
        return map(HeldCopy._make, self._db.execute("SELECT * FROM copies ORDER BY key"))

    def hashes(self) -> Iterator[tuple[str, str]]:
        """The key and hash of each, in the same order. This is several times quicker than whole copies."""
        return self._db.execute("SELECT key, sha256 FROM copies ORDER BY key")

    def add(self, copies: Iterable[HeldCopy]) -> None:
        self._db.executemany("REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?, ?)", copies)

    def remove(self, keys: Iterable[str]) -> None:
        self._db.executemany("DELETE FROM copies WHERE key = ?", ((key,) for key in keys))

    def get(self, ref: DocRef) -> HeldCopy | None:
        row = self._db.execute("SELECT * FROM copies WHERE key = ?", (ref.key,)).fetchone()
        return HeldCopy._make(row) if row else None

    def count(self) -> tuple[int, int]:
        """The records and the documents."""
        kinds = [kind.value for kind in Kind if not kind.is_named_by_paper]
        marks = ", ".join("?" * len(kinds))
        query = f"SELECT count(DISTINCT name) FILTER (WHERE kind IN ({marks})), count(*) FROM copies"
        records, documents = self._db.execute(query, kinds).fetchone()
        return records, documents

    def numbers_of(self, paper: str) -> list[str]:
        """The records of a paper's versions."""
        self._db.execute("CREATE INDEX IF NOT EXISTS copies_by_paper ON copies (arxiv)")
        query = "SELECT DISTINCT name FROM copies WHERE (arxiv = ?1 OR arxiv BETWEEN ?1 || 'v' AND ?1 || 'w')"
        return [name for (name,) in self._db.execute(query, (paper,)) if name != paper]

    def has_replaced(self, copy: HeldCopy) -> bool:
        """Whether the feed shows that this mirror once had these very bytes."""
        self._db.execute("CREATE INDEX IF NOT EXISTS entries_by_key ON entries (key)")
        query = "SELECT 1 FROM entries WHERE key = ? AND sha256 = ?"
        return self._db.execute(query, (copy.key, copy.sha256)).fetchone() is not None

    def remove_withdrawn(self, withdrawals: WithdrawalLog) -> None:
        """The log decides. The query only spares it the copies that it cannot concern."""
        names: set[str] = set()
        for entry in withdrawals.withdrawals:
            arxiv = arxiv_in(entry.target)
            names.update([arxiv.paper if arxiv else entry.target, *entry.names])
        if not names:
            return
        rows = self._db.execute(
            """WITH names AS (SELECT value FROM json_each(?)) SELECT * FROM copies
               WHERE name IN names OR arxiv IN names OR rtrim(rtrim(arxiv, '0123456789'), 'v') IN names""",
            (json.dumps(list(names)),),
        )
        copies = map(HeldCopy._make, rows.fetchall())
        self.remove(copy.key for copy in copies if withdrawals.cover(copy.name, copy.paper))

    def read_feed(self, feed: FeedReader, progress: OnProgress, at: float | None = None) -> None:
        """Start again with the copies that are current in a feed, or were at a time. Raises `FeedError`."""
        self._db.executescript("DELETE FROM entries; DELETE FROM copies;")
        self.packs = feed.packs()
        latest = math.inf if at is None else at * 1000
        for place, pack in enumerate(self.packs):
            kind = pack.kind.value
            rows = [
                (
                    *(key_for(kind, entry.name), entry.sha256, kind, entry.name, entry.arxiv),
                    *(place, entry.size, entry.serial, not entry.replaced and (entry.at or 0) <= latest),
                )
                for entry in feed.index(pack)
            ]
            self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            progress("Reading the feed", place + 1, len(self.packs), "indexes")
        # SQLite takes the other columns from the row that has the maximum.
        self._db.execute(
            f"""INSERT INTO copies SELECT {_COLUMNS}
                FROM (SELECT *, max(serial) FROM entries WHERE is_candidate GROUP BY key)"""
        )

    def read_past(self, mirror: OpenMirror, at: float, progress: OnProgress) -> None:
        """What a mirror held at a time. Raises `UsageError` if its feed has no dates for that time."""
        last_written = mirror.ledger.get(meta.FEED) if mirror.ledger else None

        def read(feed: FeedReader) -> None:
            if feed.head.dates_since is None:
                raise UsageError(
                    "This mirror's feed does not say yet from when it has dates.",
                    "Its next run adds that, and --at then works for any later time.",
                )
            since = feed.head.dates_since.timestamp()
            if at < since:
                known = timestamp(math.ceil(since))
                raise UsageError(
                    f"This mirror knows what it held only from {known} on, and not at {timestamp(at)}.",
                    f"Give --at {known} or a later time.",
                )
            if last_written and compare_heads(feed.head, last_written) == StoredHead.BEHIND:
                _refuse_forgotten_time(at, feed.head.time.timestamp(), last_written.time)
            self.read_feed(feed, progress, at)

        try:
            _with_own_feed(mirror, read)
        except FeedError as error:
            raise StoreError(
                f"The feed, which has the dates, cannot be read: {error}.", "Run `audit --repair`."
            ) from None
        mirror.reload_withdrawals()
        self.remove_withdrawn(mirror.withdrawals)

    def read_present(self, mirror: OpenMirror, progress: OnProgress) -> list[tuple[HeldCopy, str]]:
        """What a mirror holds now. Lost and damaged copies are left out, and returned with their faults."""
        # A run moves documents from the ledger's unpublished ones into the feed, so the ledger is read first.
        self._db.execute("CREATE TABLE unpublished (key PRIMARY KEY) WITHOUT ROWID")
        self._db.executemany("INSERT OR IGNORE INTO unpublished VALUES (?)", _unpublished_keys(mirror))
        is_all_known = _knows_every_document(mirror)
        try:
            _with_own_feed(mirror, lambda feed: self.read_feed(feed, progress))
        except FeedError as error:
            log.warning("The feed cannot be read (%s), so the whole store is. Run `audit --repair`.", error)
            is_all_known = False

        if is_all_known:
            keys = (key for (key,) in self._db.execute("SELECT key FROM copies"))
            listed = mirror.store.find(keys, DOCUMENT_FOLDERS)
        else:
            listed = chain.from_iterable(map(mirror.store.scan, DOCUMENT_FOLDERS))
        self._db.executemany("REPLACE INTO stored VALUES (?, ?)", ((item.key, item.size) for item in listed))
        unexplained = self._db.execute(
            """SELECT key FROM stored LEFT JOIN copies USING (key) WHERE stored.size IS NOT copies.size
               UNION SELECT key FROM copies WHERE key NOT IN (SELECT key FROM stored)
               UNION SELECT key FROM unpublished ORDER BY 1"""
        )
        faults = []
        for (key,) in unexplained:
            ref = document_at(key)
            if ref:
                faults += self._read_from_store(mirror, ref)
        require_store(mirror.store)
        mirror.reload_withdrawals()
        self.remove_withdrawn(mirror.withdrawals)
        return [
            (copy, fault) for copy, fault in faults if not mirror.withdrawals.cover(copy.name, copy.paper)
        ]

    def _read_from_store(self, mirror: OpenMirror, ref: DocRef) -> list[tuple[HeldCopy, str]]:
        try:
            document = mirror.read([ref]).get(ref)
            fault = "the store has lost it"
        except Rejected as rejection:
            document = None
            fault = f"it does not verify ({rejection.reason})"
        if document:
            self.add([HeldCopy.of(document)])
            return []
        listed = self.get(ref) or HeldCopy(ref.key, "", ref.kind.value, ref.name)
        self.remove([ref.key])
        return [(listed, fault)]


def _refuse_forgotten_time(at: float, head_time: float, last_written: float) -> None:
    """For a store that has gone back. Its feed lacks what happened between the backup and the restore."""
    if head_time > last_written:
        raise UsageError(
            "The store has gone back, as after a restore from a backup, and a run with another state folder has"
            " written to it since. So it is not known up to when its dates are whole.",
            "Leave out --at. After the next run, it works for any later time.",
        )
    if at > head_time:
        raise UsageError(
            "The store is older than the ledger, as after a restore from a backup, so this mirror knows"
            f" what it held only up to {timestamp(head_time)}.",
            "Give --at that time or an earlier one.",
        )


def _with_own_feed(mirror: OpenMirror, read: Callable[[FeedReader], None]) -> None:
    def attempt() -> None:
        feed = FeedReader.of_mirror(mirror.store, mirror.descriptor.mirror_id)
        try:
            read(feed)
        except FeedError:
            raise_if_moved(mirror.store, mirror.descriptor.mirror_id, feed)
            raise

    repeat_if_moved(attempt)


def _knows_every_document(mirror: OpenMirror) -> bool:
    """Whether the feed and the ledger together name all that is stored. A killed run leaves more."""
    writer = read_last_writer(mirror.store)
    return writer.finished and has_seen_the_end(mirror.ledger, writer)


def _unpublished_keys(mirror: OpenMirror) -> Iterator[tuple[str]]:
    if mirror.ledger:
        yield from ((key_for(kind, row.name),) for kind, row in mirror.ledger.holdings.all_unpublished())
