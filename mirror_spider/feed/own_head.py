"""How the head in the store stands to the last one that the ledger saw written."""

from enum import Enum, auto

from mirror_spider.feed.format import Head
from mirror_spider.feed.reader import Cursor, Rewind, rewind_from
from mirror_spider.ledger.meta import OwnHead


class StoredHead(Enum):
    SAME = auto()
    #: A run has published more. It is still under way, was killed, or had another state folder.
    AHEAD = auto()
    #: The store has gone back, as after a restore from a backup. Other runs may have gone on from there.
    BEHIND = auto()
    #: A run with another state folder has begun a new feed, so the store may have gone back before that.
    LATER_SESSION = auto()
    #: The ledger or the store has no head.
    UNKNOWN = auto()


def compare_heads(stored: Head | None, written: OwnHead | None) -> StoredHead:
    """A run writes its head before the ledger has it. So a reader gets `written` first, and `stored` afterwards."""
    if stored is None or written is None:
        return StoredHead.UNKNOWN
    last = Cursor(stored.mirror_id, written.session, written.fingerprint, written.serial)
    match rewind_from(last, stored):
        case Rewind.RESTARTED:
            return StoredHead.BEHIND if stored.time.timestamp() < written.time else StoredHead.LATER_SESSION
        case Rewind.RESTORED:
            return StoredHead.BEHIND
    return StoredHead.SAME if stored.serial == written.serial else StoredHead.AHEAD
