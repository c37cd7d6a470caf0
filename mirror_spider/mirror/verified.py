"""Copies that need not be verified again, because the ledger shows that a run has verified the same bytes.

1. The SHA-256 of the bytes must be the one in the ledger.
2. The key that signed them must be trusted now, and its id must never have stood for another key.
3. This is only for the catalog and for `audit --fixity`. Whatever is written to the store or read from it for a user
   is verified each time.
"""

import hashlib
from collections.abc import Sequence

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.mirror.copies import verify_held
from mirror_spider.pith import Document, Keyring, Kind
from mirror_spider.pith.recall import RECALLED_KINDS, recall
from mirror_spider.store.layout import DocRef


def note_key_ids(ledger: Ledger, keys: Keyring) -> None:
    """The ledger names each document's key only by its id, so a run records which key that is before it verifies."""
    noted = ledger.get(meta.KEY_IDS)
    for key in keys:
        if noted.setdefault(key.key_id, key.fingerprint) != key.fingerprint:
            noted[key.key_id] = None
    ledger.set(meta.KEY_IDS, noted)


class VerifiedCopies:
    def __init__(self, ledger: Ledger, keys: Keyring) -> None:
        self._holdings = ledger.holdings
        noted = ledger.get(meta.KEY_IDS)
        self._key_ids = {
            key.key_id for key in keys if noted.get(key.key_id) == key.fingerprint and not key.revoked
        }

    @property
    def knows_a_key(self) -> bool:
        """False for a ledger that no run of this release has opened."""
        return bool(self._key_ids)

    def still_holds(self, kind: Kind, known: Fingerprint) -> bool:
        """Whether the copy that the ledger has on record would verify again."""
        return kind in RECALLED_KINDS and (known.key_id is None or known.key_id in self._key_ids)

    def among(self, refs: Sequence[DocRef]) -> list[Fingerprint | None]:
        """For each document, the copy that need not be verified again."""
        found = self._holdings.known_under([ref.name for ref in refs])
        verified = {ref: known for ref, known in found.items() if self.still_holds(ref.kind, known)}
        return [verified.get(ref) for ref in refs]


def is_known(raw: bytes, ref: DocRef, verified: Fingerprint) -> bool:
    """Whether these are the bytes that were verified, and their verdict still stands."""
    return ref.kind in RECALLED_KINDS and hashlib.sha256(raw).digest() == verified.digest


def verify_unless_known(raw: bytes, keys: Keyring, ref: DocRef, verified: Fingerprint | None) -> Document:
    """As `verify_held`, but bytes with the digest of `verified` are only parsed."""
    if verified and is_known(raw, ref, verified):
        return recall(raw, ref.kind, ref.name, verified.stamp, verified.key_id)
    return verify_held(raw, keys, ref)
