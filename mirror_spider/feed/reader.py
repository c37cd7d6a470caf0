"""Reading a feed, this mirror's own or an upstream's. Every walk through a feed goes through `FeedReader`.

A reader keeps a `Cursor`, and later asks for what has come since. Serials alone cannot show that the feed has gone on
from there, because a mirror that is restored from a backup uses them again. So each head names the heads before it by
their fingerprints, and a reader that does not find its own among them reads the feed from the start.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from mirror_spider.errors import StoreError, refuse_newer_format
from mirror_spider.feed import format as feed
from mirror_spider.feed.format import Entry, FeedError, Head, PackRef, Page, ReadKey, WithdrawalList
from mirror_spider.limits import LIMITS
from mirror_spider.pith import Rejected
from mirror_spider.pith.strict_json import parse_json
from mirror_spider.store.base import Store
from mirror_spider.store.layout import FEED_HEAD


@dataclass(frozen=True)
class Cursor:
    """A place in a feed. The default is the start of any feed."""

    mirror_id: str = ""
    session: str = ""
    #: Of the last head that the reader has seen.
    fingerprint: str = ""
    #: The reader has dealt with every entry up to this serial.
    serial: int = 0


class Rewind(Enum):
    """Why a cursor means nothing under a head."""

    REPLACED = "has been replaced"
    RESTARTED = "has begun its feed again"
    RESTORED = "has been restored to an earlier state"
    #: The cursor is older than the heads that this one names, or it names none. Usually nothing is wrong.
    UNKNOWN = "does not say which heads came before its present one"


def rewind_from(cursor: Cursor, head: Head) -> Rewind | None:
    """None if the head goes on from the cursor."""
    if not cursor.mirror_id:
        return None
    if cursor.mirror_id != head.mirror_id:
        return Rewind.REPLACED
    if cursor.session != head.session:
        return Rewind.RESTARTED
    previous = head.previous or ()
    if cursor.fingerprint == head.fingerprint or cursor.fingerprint in previous:
        return None
    if cursor.serial > head.serial:
        return Rewind.RESTORED
    names_all = head.previous is not None and feed.EARLIER_HEADS_UNKNOWN not in previous
    return Rewind.RESTORED if names_all and cursor.fingerprint else Rewind.UNKNOWN


class News(NamedTuple):
    #: The packs with an entry above `after`, oldest first.
    packs: list[PackRef]
    #: The cursor's serial, or 0 after a rewind.
    after: int
    rewind: Rewind | None


def read_head(store: Store) -> Head | None:
    """The head of the feed in a store, if it has one. Raises `FeedError` if it is damaged."""
    body = store.read(FEED_HEAD)
    if body is None:
        return None
    with suppress(Rejected):
        refuse_newer_format(parse_json(body), feed.FORMAT, f"The feed in {store.address}")
    return feed.decode(Head, body)


class FeedMoved(Exception):
    """A file of the feed went while it was being read, as in a withdrawal. The new head lists others."""


def repeat_if_moved(read: Callable[[], None]) -> None:
    """For a reader that takes no lock. `read` begins at the head, and may raise `FeedMoved`."""
    for _ in range(LIMITS.races_lost):
        with suppress(FeedMoved):
            return read()
    raise StoreError("The feed keeps changing while it is read.", "Try again when the run has ended.")


class FeedReader:
    """The feed as one head lists it. A method raises `FeedError` if a file is missing or damaged.

    Compaction or a withdrawal may have replaced that file, so a caller should then look for a newer head.
    """

    def __init__(self, head: Head, read: ReadKey) -> None:
        self.head = head
        self._read = read
        #: The kinds of the packs that `packs` has skipped, because this release does not know them.
        self.unknown_kinds: set[str] = set()

    @classmethod
    def of_store(cls, store: Store) -> "FeedReader | None":
        head = read_head(store)
        return cls(head, store.read) if head else None

    @classmethod
    def of_mirror(cls, store: Store, mirror_id: str) -> "FeedReader":
        """A mirror's own feed. A head that another mirror has left in the store counts as none."""
        reader = cls.of_store(store)
        if reader is None or reader.head.mirror_id != mirror_id:
            raise FeedError("this mirror has no feed of its own; the next run writes one")
        return reader

    def cursor(self, serial: int | None = None) -> Cursor:
        """For a reader that has dealt with the entries up to a serial; by default, with all of them."""
        head = self.head
        return Cursor(
            head.mirror_id, head.session, head.fingerprint, head.serial if serial is None else serial
        )

    def rewind_from(self, cursor: Cursor) -> Rewind | None:
        """None if this head goes on from the cursor. No file is read."""
        return rewind_from(cursor, self.head)

    def since(self, cursor: Cursor) -> News:
        rewind = self.rewind_from(cursor)
        after = 0 if rewind else cursor.serial
        return News(self.packs(after), after, rewind)

    def packs(self, after: int = 0) -> list[PackRef]:
        """The packs with an entry above a serial, oldest first. This reads only the catalogue pages that it must."""
        lists: list[Head | Page] = [self.head]
        for page in self.head.catalogue:
            if page.last_serial > after:
                lists.append(feed.read_pinned(Page, page, self._read))
        packs = set()
        for listed in lists:
            for pack in (*listed.packs, *(listed.more_packs or ())):
                if isinstance(pack, PackRef):
                    packs.add(pack)
                else:
                    self.unknown_kinds.add(pack.kind)
        return sorted(
            (pack for pack in packs if pack.last_serial > after), key=lambda pack: pack.first_serial
        )

    def index(self, pack: PackRef) -> tuple[Entry, ...]:
        return feed.read_index(pack, self._read)

    def contents(self, pack: PackRef) -> list[tuple[Entry, bytes]]:
        """The documents of a pack, not yet verified."""
        return feed.read_pack(pack, self._read(pack.key))

    def withdrawals(self) -> WithdrawalList:
        if self.head.withdrawals is None:
            return WithdrawalList(withdrawals=())
        return feed.read_pinned(WithdrawalList, self.head.withdrawals, self._read)


def raise_if_moved(store: Store, mirror_id: str, reader: FeedReader | None) -> None:
    """After a `FeedError`, this tells a new head from damage. `reader` is None if there was no usable head."""
    before = reader.head.fingerprint if reader else None
    now = None
    with suppress(FeedError):
        now = FeedReader.of_mirror(store, mirror_id).head.fingerprint
    if now != before:
        raise FeedMoved
