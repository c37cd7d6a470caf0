"""What the checks of one document share: keys, the clock, and the findings so far."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import Json, list_at, text_at
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.keys import BadKey, Key, Keyring
from mirror_spider.pith.reasons import Reason, Rejected, require

CLOCK_ALLOWANCE = timedelta(days=1)


@dataclass
class Inspection:
    raw: bytes
    tree: Json
    keys: Keyring
    #: None for a document that is already held, to which the clock no longer applies.
    now: datetime | None
    expect: str | ArxivId | None
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def trusted_key(self, key_id: str) -> Key:
        key = self.keys.get(key_id)
        name = f"key {key_id[:80]!r}"
        if key is None:
            listed = self._listed_key(key_id)
            fingerprint = f" (fingerprint {listed.fingerprint})" if listed else ""
            raise Rejected(Reason.UNTRUSTED_KEY, f"signed with the unknown {name}{fingerprint}")
        require(not key.revoked, Reason.UNTRUSTED_KEY, f"signed with the revoked {name}")
        # By our clock: whoever holds a retired key can write any date into a document.
        if key.not_after and self.now and self.now > key.not_after:
            raise Rejected(Reason.UNTRUSTED_KEY, f"signed with {name}, retired on {key.not_after:%Y-%m-%d}")
        return key

    def check_inner_signature(self, signature: Any, digest: bytes, what: str) -> None:
        """The bundle's own signature covers these, and they outlive their keys: only a wrong one rejects."""
        key_id, value = text_at(signature, "key_id"), text_at(signature, "signature_b64")
        key = self.keys.get(key_id) or self._listed_key(key_id)
        if not value:
            self.notes.append(f"{what} has no signature of its own")
        elif text_at(signature, "algorithm").lower() not in ("", "ed25519"):
            self.notes.append(f"{what} is signed with an unknown algorithm, which was not checked")
        elif key is None or any(known.revoked and known.raw == key.raw for known in self.keys):
            self.notes.append(f"{what} is signed with the unknown or revoked key {key_id[:80]!r}")
        else:
            require(key.signed(digest, value), Reason.BAD_SIGNATURE, f"the signature of {what} is wrong")

    def check_expected(self, name: str, arxiv: ArxivId | None) -> None:
        if isinstance(self.expect, ArxivId):
            matches, found = self.expect.covers(arxiv), str(arxiv or name)
        else:
            matches, found = self.expect in (None, name), name
        require(matches, Reason.WRONG_RECORD, f"this is {found}, not {self.expect}")

    def check_expected_paper(self, paper: str) -> None:
        """For a document that serves every version of its paper."""
        version = self.expect.version if isinstance(self.expect, ArxivId) else None
        self.check_expected(paper, ArxivId(paper, version))
        self.checks.append("paper")

    def conclude(
        self, kind: Kind, name: str, arxiv: ArxivId | None, key: Key | None, stamp: datetime
    ) -> Document:
        if self.now:
            # One bad date would otherwise block every later update.
            ahead = f"it is dated {stamp.isoformat()}, over a day ahead of this machine's clock"
            require(stamp - self.now <= CLOCK_ALLOWANCE, Reason.FROM_FUTURE, ahead)
            self.checks.append("not dated in the future")
        key_id = key.key_id if key else None
        return Document(
            kind, name, self.raw, stamp, arxiv, key_id, tuple(self.checks), tuple(self.notes), self.tree
        )

    def _listed_key(self, key_id: str) -> Key | None:
        for entry in list_at(self.tree, "public_keys"):
            if text_at(entry, "key_id") == key_id:
                try:
                    return Key.from_object(entry)
                except BadKey:
                    return None
        return None
