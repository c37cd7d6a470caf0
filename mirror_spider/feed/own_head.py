"""How the head in the store stands to the last one that the ledger saw written."""

from enum import Enum, auto

from mirror_spider.feed.format import Head
from mirror_spider.ledger.meta import OwnHead


class StoredHead(Enum):
    SAME = auto()
    #: A run has published more. It is still under way, was killed, or had another state folder.
    AHEAD = auto()
    #: The store has gone back, as after a restore from a backup.
    BEHIND = auto()
    #: A run with another state folder has begun a new feed, so the store may have gone back before that.
    LATER_SESSION = auto()
    #: The ledger or the store has no head.
    UNKNOWN = auto()


def compare_heads(stored: Head | None, written: OwnHead | None) -> StoredHead:
    """A run writes its head before the ledger has it. So a reader gets `written` first, and `stored` afterwards."""
    if stored is None or written is None:
        return StoredHead.UNKNOWN
    if stored.session != written.session:
        return StoredHead.BEHIND if stored.time.timestamp() < written.time else StoredHead.LATER_SESSION
    if stored.serial == written.serial:
        return StoredHead.SAME
    return StoredHead.BEHIND if stored.serial < written.serial else StoredHead.AHEAD
