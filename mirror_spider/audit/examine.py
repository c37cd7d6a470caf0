"""Verifying stored objects again: each by itself, and all those of one record against each other.

With `--fixity`, a document with the hash of a copy that the ledger has as verified is not verified again. All other
checks are the same.
"""

import hashlib
from dataclasses import dataclass, field

from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.mirror.copies import MISPLACED, copies_of, is_under_own_key
from mirror_spider.mirror.decide import Evidence, Flaw, flaw_of
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.trust import is_revoked
from mirror_spider.mirror.verified import verify_unless_known
from mirror_spider.pith import Document, Reason, Rejected
from mirror_spider.pith.verification import claims_of
from mirror_spider.run.details import Fault
from mirror_spider.store.layout import DocRef


@dataclass(slots=True)
class Subject:
    """One document, with all that belongs to it and all that is on record about it."""

    ref: DocRef
    history: list[str] = field(default_factory=list)
    #: The copy that the ledger has on record.
    known: Fingerprint | None = None
    #: The digests that it must have, by who says so; None where that one has never heard of it.
    digests: dict[str, bytes | None] = field(default_factory=dict)
    #: With `--fixity`, the copy that need not be verified again.
    verified: Fingerprint | None = None


@dataclass
class AuditResult:
    objects: int = 0
    faults: list[Fault] = field(default_factory=list)
    #: Replaced bundles that only a revoked key vouches for. Nothing can or should replace those.
    revoked_history: list[str] = field(default_factory=list)


def audit_groups(mirror: OpenMirror, subjects: list[Subject]) -> AuditResult:
    has_copies = mirror.descriptor.layout == "full"
    keys = [key for subject in subjects for key in _keys_of(subject, has_copies)]
    bodies = {key: found.body for key, found in zip(keys, mirror.store.get_many(keys), strict=True) if found}
    result = AuditResult(objects=len(bodies))
    for subject in subjects:
        _Examination(mirror, subject, bodies, result).run()
    return result


def _keys_of(subject: Subject, has_copies: bool) -> list[str]:
    return [subject.ref.key, *(subject.ref.copy_keys if has_copies else ()), *subject.history]


@dataclass
class _Examination:
    mirror: OpenMirror
    subject: Subject
    bodies: dict[str, bytes]
    result: AuditResult

    def run(self) -> None:
        subject, key = self.subject, self.subject.ref.key
        if self.mirror.withdrawals.cover(subject.ref.name, None):
            for present in self.bodies.keys() & _keys_of(subject, has_copies=True):
                self._fault(present, "withdrawn", "it is withdrawn, but is still in the store")
            return
        if self._needs_only_its_hash():
            return
        history = self._check_history()
        document = self._verify(key)
        if key not in self.bodies:
            self._fault(key, Flaw.MISSING, "it was stored once, and is gone")
        elif document and self.mirror.withdrawals.cover(document.name, document.arxiv):
            self._fault(key, "withdrawn", "its paper is withdrawn, but it is still in the store")
        elif document:
            self._check_against_records(document, history)
            self._check_copies(document)

    def _needs_only_its_hash(self) -> bool:
        """Whether it is the verified copy, every record of it agrees, and there is nothing to compare it with."""
        subject = self.subject
        body = self.bodies.get(subject.ref.key)
        if subject.verified is None or body is None or subject.history:
            return False
        if self.mirror.descriptor.layout == "full" and subject.ref.copy_keys:
            return False
        recorded = {subject.verified.digest, *subject.digests.values()}
        return recorded == {hashlib.sha256(body).digest()}

    def _check_history(self) -> list[Document]:
        """Gives the replaced copies that are sound."""
        sound = []
        for key in self.subject.history:
            replaced = self._verify(key)
            if key not in self.bodies:
                self._fault(key, Flaw.MISSING, "a replaced copy was kept here, and is gone")
            elif replaced and not is_under_own_key(replaced, key):
                self._fault(key, "wrong_record", MISPLACED)
            elif replaced:
                sound.append(replaced)
        return sound

    def _check_copies(self, document: Document) -> None:
        for copy in copies_of(document, self.mirror.descriptor.layout):
            if copy.key not in self.bodies:
                self._fault(copy.key, Flaw.MISSING, "the bundle is there, and this copy is not")
            elif self.bodies[copy.key] != copy.body:
                self._fault(copy.key, "copy_differs", "it does not agree with the bundle under .well-known")

    def _verify(self, key: str) -> Document | None:
        if key not in self.bodies:
            return None
        raw, keys = self.bodies[key], self.mirror.keys
        try:
            return verify_unless_known(raw, keys, self.subject.ref, self.subject.verified)
        except Rejected as rejection:
            if rejection.reason != Reason.UNTRUSTED_KEY or not is_revoked(keys, *claims_of(raw).key_ids):
                self._fault(key, rejection.reason, rejection.detail)
            elif key in self.subject.history:
                self.result.revoked_history.append(key)
            else:
                self._fault(key, "revoked_key", f"it is only {rejection.detail}")
        return None

    def _check_against_records(self, document: Document, history: list[Document]) -> None:
        """No run is at work, so even a copy that would succeed the one on record was put there by someone else."""
        subject, key = self.subject, self.subject.ref.key
        evidence = Evidence(subject.ref, known=subject.known, stored=document.raw, held=document)
        if subject.ref.kind.has_signed_date:
            evidence.history = history
        if flaw_of(evidence) == Flaw.ROLLED_BACK:
            self._fault(key, Flaw.ROLLED_BACK, "it is valid, but older than a copy that was stored before")
            return
        digest = hashlib.sha256(document.raw).digest()
        for place, expected in subject.digests.items():
            if expected is None:
                self._fault(key, f"not_in_{place}", f"it is valid, but the {place} does not have it")
                return
            if expected != digest:
                self._fault(
                    key, Flaw.ALTERED, f"it is valid, but not the bytes that the {place} has on record"
                )
                return

    def _fault(self, key: str, reason: str, detail: str) -> None:
        self.result.faults.append(Fault(key, str(reason), detail))
