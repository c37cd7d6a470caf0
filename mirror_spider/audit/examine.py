"""Verifying stored objects again: each by itself, and all those of one record against each other."""

import hashlib
from dataclasses import dataclass, field

from mirror_spider.mirror.open_mirror import OpenMirror, copies_of, history_key_of, verify_held
from mirror_spider.mirror.trust import is_revoked
from mirror_spider.pith import Document, Kind, Reason, Rejected
from mirror_spider.pith.verification import claims_of
from mirror_spider.store.layout import Role, classify, key_for, kind_in


@dataclass(frozen=True, slots=True)
class Fault:
    key: str
    reason: str
    detail: str


@dataclass(slots=True)
class Subject:
    """One document, with all that belongs to it and all that is on record about it."""

    kind: Kind
    name: str
    history: list[str] = field(default_factory=list)
    #: The date that the ledger has for it. The store may be ahead of that, but never behind.
    stamp: float | None = None
    #: The digests that it must have, by who says so; None where that one has never heard of it.
    digests: dict[str, bytes | None] = field(default_factory=dict)


@dataclass
class AuditResult:
    objects: int = 0
    faults: list[Fault] = field(default_factory=list)
    #: Replaced bundles that only a revoked key vouches for. Nothing can or should replace those.
    revoked_history: list[str] = field(default_factory=list)


def subject_of(key: str) -> tuple[Kind, str] | None:
    """The document that an object is, or belongs to."""
    found = classify(key)
    if found is None or found[0] in (Role.FEED_FILE, Role.SITE_FILE, Role.PRIVATE):
        return None
    return kind_in(found[0]), found[1]


def audit_groups(mirror: OpenMirror, subjects: list[Subject]) -> AuditResult:
    has_copies = mirror.descriptor.layout == "full"
    keys = [key for subject in subjects for key in _keys_of(subject, has_copies)]
    bodies = {key: found.body for key, found in zip(keys, mirror.store.get_many(keys), strict=True) if found}
    result = AuditResult(objects=len(bodies))
    for subject in subjects:
        _Examination(mirror, subject, bodies, result).run()
    return result


def _keys_of(subject: Subject, has_copies: bool) -> list[str]:
    roles = [Role.BUNDLE_COPY, Role.STATE] if has_copies and subject.kind == Kind.BUNDLE else []
    return [key_for(role, subject.name) for role in (subject.kind, *roles)] + subject.history


@dataclass
class _Examination:
    mirror: OpenMirror
    subject: Subject
    bodies: dict[str, bytes]
    result: AuditResult

    def run(self) -> None:
        subject, withdrawals = self.subject, self.mirror.withdrawals
        key = key_for(subject.kind, subject.name)
        if withdrawals.cover(subject.name, None):
            for present in self.bodies.keys() & _keys_of(subject, has_copies=True):
                self._fault(present, "withdrawn", "it is withdrawn, but is still in the store")
            return
        document = self._verify(key)
        if key not in self.bodies:
            self._fault(key, "missing", "it was stored once, and is gone")
        elif document and withdrawals.cover(document.name, document.arxiv):
            self._fault(key, "withdrawn", "its paper is withdrawn, but it is still in the store")
        elif document:
            self._check_against_records(key, document)
            for copy in copies_of(document, self.mirror.descriptor.layout):
                if copy.key not in self.bodies:
                    self._fault(copy.key, "missing", "the bundle is there, and this copy is not")
                elif self.bodies[copy.key] != copy.body:
                    self._fault(
                        copy.key, "copy_differs", "it does not agree with the bundle under .well-known"
                    )
        for replaced_key in subject.history:
            replaced = self._verify(replaced_key)
            if replaced_key not in self.bodies:
                self._fault(replaced_key, "missing", "a replaced copy was kept here, and is gone")
            elif replaced and replaced_key != history_key_of(replaced):
                self._fault(replaced_key, "wrong_record", "it is not the copy that its key names")
            elif replaced and document and subject.kind == Kind.BUNDLE and replaced.stamp > document.stamp:
                self._fault(key, "rolled_back", f"{replaced_key} is newer")

    def _verify(self, key: str) -> Document | None:
        if key not in self.bodies:
            return None
        raw, keys = self.bodies[key], self.mirror.keys
        try:
            return verify_held(raw, keys, self.subject.kind, self.subject.name)
        except Rejected as rejection:
            if rejection.reason != Reason.UNTRUSTED_KEY or not is_revoked(keys, claims_of(raw).key_id):
                self._fault(key, rejection.reason, rejection.detail)
            elif key in self.subject.history:
                self.result.revoked_history.append(key)
            else:
                self._fault(key, "revoked_key", f"it is only {rejection.detail}")
        return None

    def _check_against_records(self, key: str, document: Document) -> None:
        if self.subject.stamp is not None and document.stamp.timestamp() < self.subject.stamp:
            self._fault(key, "rolled_back", "it is valid, but older than the copy that was stored")
            return
        digest = hashlib.sha256(document.raw).digest()
        for witness, expected in self.subject.digests.items():
            if expected is None:
                self._fault(key, f"not_in_{witness}", f"it is valid, but the {witness} does not have it")
                return
            if expected != digest:
                self._fault(
                    key, "altered", f"it is valid, but not the bytes that the {witness} has on record"
                )
                return

    def _fault(self, key: str, reason: str, detail: str) -> None:
        self.result.faults.append(Fault(key, str(reason), detail))
