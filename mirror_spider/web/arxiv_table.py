"""Which numbers a paper has, learnt from the feed's indexes, so that serving needs no ledger.

The catalog knows this too, but only after it has verified every document, and only for keys that it trusts.
"""

import sqlite3
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from mirror_spider.errors import MirrorError
from mirror_spider.feed.format import FeedError, PackRef
from mirror_spider.feed.reader import Cursor, FeedReader
from mirror_spider.ledger.database import scratch_database
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.store.base import Store

_SCHEMA = """
CREATE TABLE versions (
    paper TEXT, version INTEGER, number TEXT, PRIMARY KEY (paper, version, number)
) WITHOUT ROWID;
"""


@dataclass(frozen=True, slots=True)
class Found:
    #: Latest version first. Some may have been withdrawn since.
    numbers: list[str]
    #: Why the table may lack something; empty if it has the whole feed.
    fault: str


class ArxivTable:
    """Works in one thread of its own, which SQLite asks for and which lets many lookups share one refresh."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._closing = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._db = self._thread.submit(lambda: scratch_database(_SCHEMA)).result()
        self._cursor = Cursor()
        #: Indexes entered past the cursor, so that one damaged index does not have them all read again.
        self._entered: set[str] = set()
        self._as_of = float("-inf")
        self._fault = ""
        self._thread.submit(self._refresh)  # a large feed takes a while, so do not wait to be asked

    def look_up(self, arxiv: ArxivId, as_of: float) -> Future[Found]:
        """By a head that was read no earlier than `as_of`, on the monotonic clock."""
        return self._thread.submit(lambda: self._look_up(arxiv, as_of))

    def close(self) -> None:
        self._closing.set()
        self._thread.submit(self._db.close)
        self._thread.shutdown(wait=False)

    def _look_up(self, arxiv: ArxivId, as_of: float) -> Found:
        if self._as_of < as_of:
            self._refresh()
        rows = self._db.execute(
            "SELECT number FROM versions WHERE paper = ? AND version = coalesce(?, version)"
            " ORDER BY version DESC, number DESC",
            (arxiv.paper, arxiv.version),
        )
        return Found([number for (number,) in rows], self._fault)

    def _refresh(self) -> None:
        self._as_of, self._fault = time.monotonic(), ""
        try:
            feed = FeedReader.of_store(self._store)
            if feed is None or feed.rewind_from(self._cursor):
                self._start_again()
            if feed and feed.cursor() != self._cursor:
                self._catch_up(feed)
        except FeedError as error:
            self._fault = f"The feed is damaged ({error}). Run `audit --repair`."
        except MirrorError as error:
            self._fault = str(error)
        except sqlite3.Error as error:
            self._fault = f"The resolver's table cannot be written ({error}). Make room in TMPDIR."

    def _start_again(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM versions")
        self._cursor = Cursor()
        self._entered.clear()

    def _catch_up(self, feed: FeedReader) -> None:
        self._cursor = feed.cursor(self._cursor.serial)
        damage = None
        for pack in feed.packs(self._cursor.serial):
            if self._closing.is_set():
                return
            if pack.kind == Kind.BUNDLE and pack.index.sha256 not in self._entered:
                try:
                    self._enter(feed, pack)
                except FeedError as error:
                    damage = error  # the other packs are still worth having
        if damage:
            raise damage
        self._cursor = feed.cursor()
        self._entered.clear()

    def _enter(self, feed: FeedReader, pack: PackRef) -> None:
        rows = [
            (arxiv.paper, arxiv.version or 0, entry.name)
            for entry in feed.index(pack)
            if (arxiv := arxiv_or_none(entry.arxiv))
        ]
        with self._db:
            self._db.executemany("REPLACE INTO versions VALUES (?, ?, ?)", rows)
        self._entered.add(pack.index.sha256)
