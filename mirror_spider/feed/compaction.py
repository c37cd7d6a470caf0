"""Deciding which small packs to merge. Every entry is kept, also one that a later one has superseded."""

from collections.abc import Sequence
from dataclasses import dataclass

from mirror_spider.feed.format import ENTRY_OVERHEAD, PackRef
from mirror_spider.ledger import meta
from mirror_spider.ledger.packs import PackRow
from mirror_spider.limits import Limits


@dataclass(frozen=True, slots=True)
class OwnPack:
    """A pack of this mirror's feed."""

    id: int
    reference: PackRef

    @classmethod
    def from_row(cls, row: PackRow) -> "OwnPack":
        return cls(row.id, meta.decode(PackRef, row.reference))


def fullness(documents: int, size: int, limits: Limits) -> float:
    """1 at the point where a pack closes."""
    return max(documents / limits.pack_documents, (size + documents * ENTRY_OVERHEAD) / limits.pack_bytes)


def plan_compaction(packs: Sequence[OwnPack], limits: Limits) -> list[list[OwnPack]]:
    """Groups of neighbouring packs of one kind, each to become one pack.

    A pack is merged only into a neighbour of about its own size or less, like carries in a binary counter. So a
    document is rewritten a few times in all, and one small change never rewrites a large pack.
    """
    if sum(_fullness([pack], limits) < 0.5 for pack in packs) <= limits.small_packs:
        return []
    groups: list[list[OwnPack]] = []
    for pack in sorted(packs, key=lambda pack: pack.reference.first_serial):
        groups.append([pack])
        while len(groups) > 1:
            older, newer = groups[-2:]
            if _fullness(older + newer, limits) > 1:
                break
            if _fullness(older, limits) > 2 * _fullness(newer, limits):
                break
            groups[-2:] = [older + newer]
    return [group for group in groups if len(group) > 1]


def _fullness(group: Sequence[OwnPack], limits: Limits) -> float:
    references = [pack.reference for pack in group]
    return fullness(
        sum(pack.documents for pack in references), sum(pack.unpacked_size for pack in references), limits
    )
