"""Which copy of a document stands. Crawls, recovery, repair and audit all ask here. No I/O happens in this module.

1. The stored copy is sound if it verifies, and is either the copy on record or a successor of it. A bundle succeeds
   by its signed date. Anyone can edit the other kinds' dates, so one of those succeeds only if the history shows that a
   run replaced the copy on record.
2. If it is not sound, the best of the mirror's other copies takes its place: the second copy, or one from a pack.
3. An offered copy replaces that one if `precedence` says that it is newer.
4. No copy that is older than the one on record is stored. If there is no other, the document is lost.
5. A copy that only a revoked key vouches for gives way at any date. If its key is merely unknown, as when `--trust`
   was forgotten, it gives way only to a newer copy.
6. An older copy from an upstream's pack goes to the history, so that a follower has the whole of it.
7. A copy that this mirror has replaced is older than the held one, whatever its unsigned parts say. It comes back only
   on the word of a source, or of an upstream that has given up the held copy for it.
8. A later copy of the same content is not stored, unless the mirror only follows. Its upstream's snapshots list that
   copy's bytes, and an upstream that has lost or removed the earlier copy cannot say that it replaced it.
"""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mirror_spider.clock import is_in_future
from mirror_spider.ledger.rows import Fingerprint, FromPack
from mirror_spider.mirror.copies import fingerprint_of, history_key_of
from mirror_spider.pith import Document, Freshness, Kind, compare
from mirror_spider.pith.agreement import disagreements, hash_mismatches
from mirror_spider.pith.documents import signed_order
from mirror_spider.pith.verification import Claims
from mirror_spider.store.base import Write
from mirror_spider.store.layout import DocRef, history_key


class Action(StrEnum):
    """What became of an offered copy."""

    STORED = "stored"
    UPDATED = "updated"
    SAME = "same"
    STALE = "stale"
    CONFLICT = "conflict"
    OUT_OF_SCOPE = "out_of_scope"
    WITHDRAWN = "withdrawn"


class Flaw(StrEnum):
    """What is wrong with the stored copy."""

    MISSING = "missing"
    DAMAGED = "damaged"
    ROLLED_BACK = "rolled_back"
    ALTERED = "altered"


@dataclass(slots=True)
class Evidence:
    """All that is known about one document."""

    ref: DocRef
    #: The copy that the ledger or the feed has on record. None also if its key is revoked.
    known: Fingerprint | None = None
    offered: Document | None = None
    #: The offered copy is a source's own answer, and the one on record came by way of another mirror.
    offer_is_first_hand: bool = False
    offer_from_pack: FromPack | None = None
    #: The ledger knew no copy when the offer was made, so a held one has come from another pack of the same run.
    offer_is_for_first_copy: bool = False
    #: The history has the offered copy. This is looked up only if `could_bring_back` says so.
    offer_was_replaced: bool = False
    #: The bytes under the document's key, and the document if they verify.
    stored: bytes | None = None
    held: Document | None = None
    #: What the stored bytes say of themselves, if their key is all that is wrong with them.
    untrusted: Claims | None = None
    untrusted_is_revoked: bool = False
    #: The history has the copy on record, so a run has replaced it.
    known_was_replaced: bool = False
    #: The mirror's other valid copies. Of two with one date, the first is preferred.
    spares: list[Document] = field(default_factory=list)
    #: The valid bundles that were replaced.
    history: list[Document] = field(default_factory=list)
    #: For a record, the held bundle of the same number.
    bundle: Document | None = None


@dataclass(frozen=True, slots=True)
class Keep:
    """The stored bytes stay. `document` is None if they do not verify with this run's keys."""

    document: Document | None
    action: Action


@dataclass(frozen=True, slots=True)
class Replace:
    document: Document
    action: Action
    #: The copy that goes to the history first.
    superseded: Write | None = None
    #: Stored bytes that were not sound.
    displaced: bytes | None = None


@dataclass(frozen=True, slots=True)
class Lost:
    flaw: Flaw


Decision = Keep | Replace | Lost


def decide(evidence: Evidence) -> Decision:
    if evidence.untrusted and _is_on_record(evidence):
        return _decide_over_untrusted(evidence, evidence.untrusted)
    flaw = flaw_of(evidence)
    if flaw is None:
        return _decide_over_sound(evidence)
    return _decide_over_flawed(evidence, flaw)


def belongs_in_history(evidence: Evidence, decision: Decision) -> bool:
    """Whether the offered copy does. Packs come in any order, so a replaced copy may follow the current one."""
    if evidence.offer_from_pack is None:
        return False
    if isinstance(decision, Lost):
        return True
    if decision.document is None or evidence.offered is None:
        return False
    if decision.action == Action.SAME and evidence.offer_is_for_first_copy:
        return evidence.offered.stamp < decision.document.stamp  # the content changed, and changed back
    return decision.action == Action.STALE


def could_bring_back(evidence: Evidence) -> bool:
    """Whether the offered copy would replace the held one, although no signed date shows that it is newer."""
    offered, held = evidence.offered, evidence.held
    if offered is None or held is None or held.kind.has_signed_date:
        return False
    if evidence.offer_from_pack is None and offered.key_ids == held.key_ids:
        return False  # in a crawl, only a change of key can make each of two copies seem the newer
    return precedence(offered, held, evidence) in (Freshness.NEWER, Freshness.CONFLICT)


def flaw_of(evidence: Evidence) -> Flaw | None:
    held, known = evidence.held, evidence.known
    if evidence.stored is None:
        return Flaw.MISSING
    if held is None:
        return Flaw.DAMAGED
    if any(replaced.stamp > held.stamp for replaced in evidence.history):
        return Flaw.ROLLED_BACK
    if known is None or _is_on_record(evidence) or _succeeds_record(held, evidence):
        return None
    return Flaw.ROLLED_BACK if held.stamp.timestamp() < known.stamp else Flaw.ALTERED


def precedence(offered: Document, standing: Document, evidence: Evidence) -> Freshness:
    """What is signed decides. An unsigned date counts only where there is no better evidence."""
    freshness = compare(offered, standing)
    from_pack = evidence.offer_from_pack or FromPack()
    # An upstream that has given up this very copy had better evidence than the dates.
    is_given_up = hashlib.sha256(standing.raw).hexdigest().startswith(from_pack.replaces)
    if freshness == Freshness.SAME:
        # If it is given up, the content changed back. The copy in between is yet to come, and must not seem the newest.
        is_wanted = is_given_up or from_pack.only_follows
        is_later = offered.stamp > standing.stamp and not is_in_future(offered.stamp.timestamp())
        return Freshness.NEWER if is_wanted and is_later else freshness
    is_vouched_for = evidence.offer_is_first_hand or is_given_up
    if evidence.offer_was_replaced and not is_vouched_for:
        return Freshness.STALE
    if signed_order(offered, standing):
        return freshness
    offered_signs = signs_of_editing(offered, evidence.bundle)
    standing_signs = signs_of_editing(standing, evidence.bundle)
    if offered_signs != standing_signs:
        return Freshness.CONFLICT if offered_signs > standing_signs else Freshness.NEWER
    return Freshness.NEWER if is_vouched_for else freshness


class EditingSigns(NamedTuple):
    """The gravest comes first, so that these compare as the evidence weighs."""

    contradicts_hashes: bool
    contradicts_bundle: bool
    is_dated_ahead: bool


def signs_of_editing(document: Document, bundle: Document | None) -> EditingSigns:
    is_record = document.kind == Kind.RECORD
    return EditingSigns(
        contradicts_hashes=is_record and bool(hash_mismatches(document)),
        contradicts_bundle=is_record and bundle is not None and bool(disagreements(document, bundle)),
        is_dated_ahead=is_in_future(document.stamp.timestamp()),
    )


def copy_on_record(in_ledger: Fingerprint | None, in_feed: Document, *, rebuilding: bool) -> Fingerprint:
    """Where the ledger and the feed disagree, the later copy counts. A rebuilt ledger only repeats the store."""
    published = fingerprint_of(in_feed)
    if in_ledger is None or rebuilding:
        return published
    if published.stamp < in_ledger.stamp or is_in_future(published.stamp):
        return in_ledger
    return published


def _is_on_record(evidence: Evidence) -> bool:
    """Also true where nothing is on record."""
    return evidence.known is None or evidence.known.digest == hashlib.sha256(evidence.stored or b"").digest()


def _succeeds_record(document: Document, evidence: Evidence) -> bool:
    assert evidence.known
    if document.kind.has_signed_date:
        return document.stamp.timestamp() > evidence.known.stamp
    return evidence.known_was_replaced


def _decide_over_sound(evidence: Evidence) -> Decision:
    held = evidence.held
    assert held
    standing = held
    if held.kind.has_signed_date:
        standing = _latest([held, *evidence.spares])
    winner, action = _with_offer(standing, evidence)
    if winner is held:
        return Keep(held, action)
    if action == Action.SAME:
        action = Action.UPDATED
    return Replace(winner, action, superseded=_to_history(standing if winner is not standing else held))


def _decide_over_flawed(evidence: Evidence, flaw: Flaw) -> Decision:
    own = list(evidence.spares)
    if flaw == Flaw.ROLLED_BACK:
        own += evidence.history
    own = [copy for copy in own if not _is_too_old(copy, evidence)]
    superseded = None
    if own:
        standing = _latest(own)
        winner, _ = _with_offer(standing, evidence)
        if winner is not standing:
            superseded = _to_history(standing)
    elif evidence.offered and not _is_too_old(evidence.offered, evidence):
        winner = evidence.offered
    else:
        return Lost(flaw)
    if winner.raw == evidence.stored:
        return Keep(winner, Action.SAME)  # a source has confirmed it
    is_new = flaw == Flaw.MISSING and not own
    return Replace(winner, Action.STORED if is_new else Action.UPDATED, superseded, displaced=evidence.stored)


def _decide_over_untrusted(evidence: Evidence, claims: Claims) -> Decision:
    candidates = [*filter(None, [evidence.offered]), *evidence.spares]
    if not evidence.untrusted_is_revoked and not is_in_future(claims.stamp):
        candidates = [copy for copy in candidates if copy.stamp.timestamp() > claims.stamp]
    if not candidates:
        return Keep(None, Action.STALE)
    assert evidence.stored is not None
    kind, name = evidence.ref
    sha256 = claims.bundle_sha256 if kind == Kind.BUNDLE else hashlib.sha256(evidence.stored).hexdigest()
    return Replace(
        _latest(candidates), Action.UPDATED, Write(history_key(name, sha256, kind), evidence.stored)
    )


def _with_offer(standing: Document, evidence: Evidence) -> tuple[Document, Action]:
    if evidence.offered is None:
        return standing, Action.SAME
    freshness = precedence(evidence.offered, standing, evidence)
    if freshness == Freshness.NEWER:
        return evidence.offered, Action.UPDATED
    return standing, Action(freshness)


def _is_too_old(copy: Document, evidence: Evidence) -> bool:
    if any(replaced.stamp > copy.stamp for replaced in evidence.history):
        return True
    if evidence.known is None or _succeeds_record(copy, evidence):
        return False
    if copy is evidence.offered and evidence.offer_is_first_hand:
        return False
    return copy.stamp.timestamp() < evidence.known.stamp


def _latest(copies: list[Document]) -> Document:
    return max(copies, key=lambda copy: copy.stamp)


def _to_history(document: Document) -> Write:
    return Write(history_key_of(document), document.raw)
