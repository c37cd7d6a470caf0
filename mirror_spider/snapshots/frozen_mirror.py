"""A mirror as a snapshot has it. Whatever reads through this gets the snapshot's copies and no others."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Document, Kind
from mirror_spider.snapshots.inventory import HeldCopy, Inventory
from mirror_spider.store.layout import DocRef, history_key


@dataclass
class FrozenMirror(OpenMirror):
    """It has no ledger, because a ledger describes the present. The present withdrawals do hold."""

    inventory: Inventory = field(kw_only=True)

    @classmethod
    def of(cls, mirror: OpenMirror, inventory: Inventory) -> "FrozenMirror":
        return cls(
            mirror.store,
            mirror.keys,
            mirror.descriptor,
            mirror.withdrawals,
            mirror.state,
            inventory=inventory,
        )

    def _stored(self, refs: Sequence[DocRef]) -> list[bytes | None]:
        copies = list(filter(None, map(self.inventory.get, refs)))
        found = dict(zip((copy.ref for copy in copies), self.bodies(copies), strict=True))
        return [found.get(ref) for ref in refs]

    def history(self, ref: DocRef) -> list[Document]:
        return []

    def bodies(self, copies: Sequence[HeldCopy]) -> list[bytes | None]:
        """The bytes with each one's hash, not yet verified: the current copy, or one from the history."""
        current = self.store.get_many([copy.key for copy in copies])
        return [
            stored.body if stored and copy.matches(stored.body) else self._from_history(copy)
            for copy, stored in zip(copies, current, strict=True)
        ]

    def _from_history(self, copy: HeldCopy) -> bytes | None:
        ref = copy.ref
        keys = [history_key(ref.name, copy.sha256, ref.kind)]
        if ref.kind == Kind.BUNDLE:  # its key has another hash than that of its bytes
            keys = [item.key for item in self.store.scan(ref.history_prefix)]
        bodies = (stored.body for stored in self.store.get_many(keys) if stored)
        return next(filter(copy.matches, bodies), None)
