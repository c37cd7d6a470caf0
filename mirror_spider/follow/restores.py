"""Noticing that an upstream has gone back in time, even once it has passed its old serial."""

from collections.abc import Callable, Sequence

from mirror_spider.feed import format as feed
from mirror_spider.feed.bookmark import Bookmark
from mirror_spider.feed.format import Entry, FeedError, Head, PackRef
from mirror_spider.feed.recent import RecentEntries
from mirror_spider.follow.upstream import Upstream
from mirror_spider.ledger import meta
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.pith import Kind

_RESTORED = "The upstream has been restored to an earlier state"


def find_break(
    upstream: Upstream, bookmark: Bookmark, head: Head, is_missing: Callable[[Entry], bool]
) -> str | None:
    """Why a head does not continue the feed that was read so far. Brings the memory up to date, but does not save it.

    `is_missing` says whether this mirror has never met a bundle. Raises `FeedError` if there is no telling.
    """
    position, memory = bookmark.position, bookmark.memory
    if why := position.break_before(head):
        return why
    if not position.furthest:
        return None
    # Each change to the withdrawals takes a serial.
    if memory.recent and head.serial == position.head_serial and withdrawals_hash(head) != memory.withdrawals:
        return _RESTORED
    recent = memory.recent or RecentEntries(floor=max(0, position.furthest - LIMITS.remembered_entries))
    if recent.has_compared(head):
        return None

    def is_new(pack: PackRef, entries: Sequence[Entry]) -> bool:
        if memory.recent:
            return recent.is_contradicted(pack, entries, position)
        read = (entry for entry in entries if position.covers(pack, entry.serial))
        return pack.kind == Kind.BUNDLE and not scope.is_partial and any(map(is_missing, read))

    scope: Scope = meta.decode(Scope, position.scope)
    packs = [pack for pack in feed.packs_after(head, recent.floor, upstream.read) if pack.kind in scope.kinds]
    sound, damaged = [], []
    for pack in recent.unknown(packs, position):
        entries = upstream.entries(pack)
        if entries is None:
            damaged.append(pack)
        elif is_new(pack, entries):
            return _RESTORED
        else:
            sound.append((pack, entries))
    for pack, entries in sound:
        recent.add(pack, entries, LIMITS.remembered_entries)
    if damaged:
        raise FeedError(f"{damaged[0].path} is damaged, and so is its index")
    recent.compared(head, packs)
    memory.recent = recent
    return None


def withdrawals_hash(head: Head) -> str:
    return head.withdrawals.sha256 if head.withdrawals else ""
