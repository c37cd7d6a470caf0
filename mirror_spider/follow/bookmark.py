"""How far a follower has read one upstream's feed. Only `load` and `save` do any I/O."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from mirror_spider.clock import is_in_future
from mirror_spider.feed.format import PackRef
from mirror_spider.feed.reader import Cursor, FeedReader, Rewind
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.pith import Kind

#: Pith has had few keys, but an upstream can make up any number of ids.
_KEYS_REMEMBERED = 50


@dataclass
class Bookmark:
    cursor: Cursor = field(default_factory=Cursor)
    #: This mirror's scope when it read that far, as JSON.
    scope: str = ""
    #: Of the latest head that was seen.
    head_serial: int = 0
    head_time: float = 0.0
    #: Packs are taken in any order. This has the serial up to which each has been read, by the start of its hash.
    packs: dict[str, int] = field(default_factory=dict)
    #: Entries up to this serial were probably read before, so their packs are first judged by their indexes.
    probably_read: int = 0
    #: The feed was read again for what the store had lost, which is not repeated for the same loss.
    has_refilled: bool = False
    #: How many more packs to fetch document by document, since one outlasted a run.
    packs_to_take_singly: int = 0
    #: The kinds of document that the cursor has passed, because the release of the time did not know them.
    skipped_kinds: list[str] = field(default_factory=list)
    #: The ids of the unknown keys whose replaced copies were left out.
    skipped_keys: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, ledger: Ledger, upstream: str) -> "Bookmark":
        return ledger.get(_BOOKMARK.of(upstream)) or cls()

    def save(self, ledger: Ledger, upstream: str) -> None:
        with ledger.transaction():
            ledger.set(_BOOKMARK.of(upstream), self)
            followed = ledger.get(meta.UPSTREAMS)
            if upstream not in followed:
                ledger.set(meta.UPSTREAMS, [*followed, upstream])

    def is_ahead_of(self, feed: FeedReader, *, signed: bool = False) -> bool:
        """Whether a head is an earlier one, as a cache would serve. A signed time counts across sessions."""
        if is_in_future(self.head_time):
            return False
        head = feed.head
        if signed and head.time.timestamp() < self.head_time:
            return True
        is_same_feed = (head.mirror_id, head.session) == (self.cursor.mirror_id, self.cursor.session)
        if not is_same_feed or head.time.timestamp() > self.head_time:
            return False
        if head.serial == self.head_serial:
            return feed.rewind_from(self.cursor) == Rewind.RESTORED
        return head.serial < self.head_serial

    def meet(self, feed: FeedReader, scope: str, trusted_keys: Collection[str] = ()) -> str | None:
        """Move under a head. If the feed must be read again from the start, this gives the reason."""
        rewind = feed.rewind_from(self.cursor)
        reason = None
        if rewind not in (None, Rewind.UNKNOWN):
            assert rewind
            reason = f"The upstream {rewind.value}"
        elif self.cursor.mirror_id and scope != self.scope:
            reason = "This mirror's scope has changed"
        elif set(self.skipped_kinds).intersection(Kind):
            reason = "This release knows a kind of document that was skipped"
        elif set(self.skipped_keys).intersection(trusted_keys):
            reason = "This mirror now trusts a key whose replaced copies were skipped"
        self.cursor = feed.cursor(0 if rewind else self.cursor.serial)
        if reason:
            self.start_again()
        elif rewind:
            self.probably_read = max(self.probably_read, self.head_serial)
        self.scope = scope
        self.head_serial = feed.head.serial
        self.head_time = feed.head.time.timestamp()
        return reason

    def start_again(self) -> None:
        self.cursor = replace(self.cursor, serial=0)
        self.packs = {}
        self.probably_read = 0
        self.skipped_kinds = []
        self.skipped_keys = []

    def skip_keys(self, key_ids: Collection[str]) -> None:
        self.skipped_keys = list(dict.fromkeys([*self.skipped_keys, *key_ids]))[:_KEYS_REMEMBERED]

    def place_in(self, pack: PackRef) -> int:
        """The serial up to which a pack needs no reading."""
        return max(self.cursor.serial, self.packs.get(_name(pack), 0))

    def needs(self, pack: PackRef) -> bool:
        return pack.last_serial > self.place_in(pack)

    def mark_read(self, pack: PackRef, up_to: int | None = None) -> None:
        self.packs[_name(pack)] = pack.last_serial if up_to is None else up_to

    def catch_up(self, feed: FeedReader, packs: list[PackRef]) -> None:
        """`packs` are all those above the cursor, and each has been read."""
        if feed.head.previous is not None:
            self.packs = {}
        elif not self.cursor.serial:
            # The next head of this upstream will not name this one. The packs then show what is new.
            self.packs = {_name(pack): pack.last_serial for pack in packs}
        self.cursor = feed.cursor()
        self.skipped_kinds = sorted(feed.unknown_kinds.union(self.skipped_kinds))
        self.probably_read = self.packs_to_take_singly = 0


_BOOKMARK = meta.MetaKey[Bookmark | None]("bookmark", Bookmark | None, has_checksum=True)


def _name(pack: PackRef) -> str:
    return pack.sha256[:16]
