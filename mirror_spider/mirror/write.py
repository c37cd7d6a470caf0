"""The one way into the store: gather the evidence, ask `decide`, and write the history, the document and its copies.

They are written in that order, and the document is written only if its key has not changed since it was read. So a
kill or a second writer loses nothing. The work is done in batches, so that a folder syncs once for many documents and
a bucket takes them side by side.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mirror_spider.errors import StoreError
from mirror_spider.ledger.rows import Fingerprint, FromPack, StoredDocument
from mirror_spider.mirror.copies import (
    copies_of,
    describe,
    history_key_of,
    sound_history_copy,
    verified_or_none,
    verify_held,
)
from mirror_spider.mirror.decide import (
    Action,
    Decision,
    Evidence,
    Flaw,
    Keep,
    Lost,
    Replace,
    belongs_in_history,
    could_bring_back,
    decide,
    flaw_of,
    signs_of_editing,
)
from mirror_spider.mirror.trust import is_revoked
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Document, Keyring, Kind, Reason, Rejected
from mirror_spider.pith.verification import claims_of
from mirror_spider.store.base import ABSENT, Store, Stored, Write
from mirror_spider.store.layout import DocRef, document_of, history_key

WRITTEN = frozenset({Action.STORED, Action.UPDATED})
#: A valid copy that lost to the one held.
OLDER = (Action.STALE, Action.CONFLICT)

#: How often a write is tried while another writer keeps changing its key.
_TRIES = 9


@dataclass(frozen=True, slots=True)
class Case:
    """One document to decide on."""

    ref: DocRef
    offered: Document | None = None
    #: The copy on record. If the store agrees with it, its further copies are known to be complete.
    known: Fingerprint | None = None
    #: Try to create it without reading first. A wrong guess costs one request, and never correctness.
    probably_new: bool = False
    #: The offered copy is a source's own answer, and the held one came by way of another mirror.
    is_first_hand: bool = False
    from_pack: FromPack | None = None
    #: Valid copies from the mirror's own packs.
    packed: tuple[Document, ...] = ()
    #: Read the further copies and the history, whatever the ledger says.
    thorough: bool = False
    #: No run can have replaced the copy on record without recording that.
    at_rest: bool = False
    #: An earlier try found that the key had changed, so it is read whatever `probably_new` says.
    is_repeated: bool = False


@dataclass(frozen=True)
class Written:
    action: Action
    #: What the store holds now; None if it holds no valid copy.
    holding: StoredDocument | None = None
    #: Bytes that were not sound, and were replaced.
    displaced: bytes | None = None
    #: Set if the stored copy is not sound, and there was none to take its place.
    lost: Flaw | None = None
    #: The store's token for bytes that stay although their key is not trusted.
    untrusted_version: str | None = None
    #: The key under which the offered copy went to the history, since it is older than the current one.
    archived: str | None = None
    #: The number and the paper of a copy that was refused as withdrawn.
    withdrawn_paper: tuple[str, str] | None = None

    def report(self, findings: Findings, site: str, url: str, raw: bytes) -> None:
        """Count a valid copy for its source, or against it if it lost to the held one."""
        self.report_displaced(findings, url)
        if self.action == Action.STALE:
            findings.problem(url, "stale", "this copy is older than the one that was stored before")
        elif self.action == Action.CONFLICT:
            detail = "this copy differs from the stored one, and either has the same date or shows signs of editing"
            findings.problem(url, "conflict", detail, raw)
        findings.count(site, "stale_copies" if self.action in OLDER else "good_copies")

    def report_editing(self, findings: Findings, url: str, offered: Document) -> None:
        """For a copy that an upstream's feed lists."""
        if self.action in (*WRITTEN, *OLDER) and (signs := _describe_editing(offered)):
            findings.problem(url, "edited", signs, offered.raw)
            findings.edited.append(offered.name)

    def report_displaced(self, findings: Findings, url: str) -> None:
        if self.displaced is not None:
            detail = "the stored copy was damaged, altered or rolled back"
            findings.problem(url, "replaced_damaged", detail, self.displaced)


def _describe_editing(document: Document) -> str:
    if document.kind.has_signed_date:
        return ""
    signs = signs_of_editing(document, bundle=None)
    described = []
    if signs.contradicts_hashes:
        described.append("its title or abstract does not match the signed hash")
    if signs.is_dated_ahead:
        described.append(
            f"its unsigned date, {document.stamp.isoformat(timespec='seconds')}, is in the future"
        )
    return "; ".join(described)


def read_history(store: Store, keys: Keyring, ref: DocRef) -> list[Document]:
    """The sound copies that were replaced, oldest first."""
    listed = [item.key for item in store.scan(ref.history_prefix) if document_of(item.key) == ref]
    found = zip(listed, store.read_many(listed), strict=True)
    documents = (sound_history_copy(body, keys, ref, key) for key, body in found)
    return sorted(filter(None, documents), key=lambda document: document.stamp)


@dataclass(slots=True)
class _Turn:
    """One try at one case."""

    case: Case
    evidence: Evidence
    #: The store's token for the bytes under the document's key.
    version: str | None
    #: The further copies as they are stored, if they were read.
    copies: list[Stored | None] | None = None
    decision: Decision | None = None
    archived: str | None = None


class DocumentWriter:
    def __init__(self, store: Store, keys: Keyring, layout: str, withdrawals: WithdrawalLog) -> None:
        self._store = store
        self._keys = keys
        self._layout = layout
        self._withdrawals = withdrawals

    def settle(self, cases: Sequence[Case]) -> list[Written]:
        results: dict[int, Written] = {}
        waiting = dict(enumerate(cases))
        tries = [0] * len(cases)
        while waiting:
            # Two cases of one document take turns, so that the second is compared with the first.
            positions: dict[DocRef, int] = {}
            for position, case in waiting.items():
                positions.setdefault(case.ref, position)
            batch = [waiting[position] for position in positions.values()]
            for position, result in zip(positions.values(), self._settle_distinct(batch), strict=True):
                tries[position] += 1
                if result is not None:
                    results[position] = result
                    del waiting[position]
                elif tries[position] < _TRIES:
                    waiting[position] = replace(waiting[position], is_repeated=True)
                else:
                    key = waiting[position].ref.key
                    raise StoreError(
                        f"{key} keeps changing while it is written.", "Look for a second writer."
                    )
        return [results[position] for position in range(len(cases))]

    def _settle_distinct(self, cases: Sequence[Case]) -> list[Written | None]:
        """Gives None where another writer came first."""
        turns = self._gather(cases)
        for turn in turns:
            if not self._is_withdrawn(turn.evidence):
                turn.decision = decide(turn.evidence)
        self._archive_older_offers(turns)
        outrun = self._write_documents(turns)
        have_second_copy = self._write_copies([turn for turn in turns if turn.case.ref not in outrun])
        results = {turn.case.ref: _result(turn) for turn in turns if turn.case.ref not in outrun}
        # A bundle that seemed new had a second copy, which may be the newer of the two.
        again = [replace(case, probably_new=False, thorough=True) for case in have_second_copy]
        for case, result in zip(again, self.settle(again), strict=True):
            if result.action != Action.SAME:
                results[case.ref] = result
        return [results.get(case.ref) for case in cases]

    def _is_withdrawn(self, evidence: Evidence) -> bool:
        documents = filter(None, [evidence.held, *evidence.spares])
        arxiv = next((document.arxiv for document in documents), None)
        return self._withdrawals.cover(evidence.ref.name, arxiv)

    # Gathering

    def _gather(self, cases: Sequence[Case]) -> list[_Turn]:
        may_guess = self._store.conditional
        unread = [case.ref.key for case in cases if case.is_repeated or not (case.probably_new and may_guess)]
        stored = dict(zip(unread, self._store.get_many(unread), strict=True))
        turns = [self._examine(case, stored.get(case.ref.key)) for case in cases]
        self._add_further_copies([turn for turn in turns if self._needs_further_copies(turn)])
        self._add_bundles([turn.evidence for turn in turns if _compares_records(turn.evidence)])
        for turn in turns:
            self._add_history(turn)
        self._add_replaced_offers([turn.evidence for turn in turns if could_bring_back(turn.evidence)])
        return turns

    def _examine(self, case: Case, stored: Stored | None) -> _Turn:
        evidence = Evidence(case.ref, offered=case.offered, offer_is_first_hand=case.is_first_hand)
        evidence.offer_from_pack = case.from_pack
        evidence.offer_is_for_first_copy = case.probably_new
        evidence.spares = list(case.packed)
        if case.known and not is_revoked(self._keys, case.known.key_id):
            evidence.known = case.known
        if stored is None:
            return _Turn(case, evidence, None)
        evidence.stored = stored.body
        if case.offered and case.offered.raw == stored.body:
            evidence.held = case.offered
            return _Turn(case, evidence, stored.version)
        try:
            evidence.held = verify_held(stored.body, self._keys, case.ref)
        except Rejected as rejection:
            if rejection.reason == Reason.UNTRUSTED_KEY:
                evidence.untrusted = claims_of(stored.body)
                evidence.untrusted_is_revoked = is_revoked(self._keys, *evidence.untrusted.key_ids)
        return _Turn(case, evidence, stored.version)

    def _needs_further_copies(self, turn: _Turn) -> bool:
        """A run may have been killed before it wrote the copies of what the ledger does not know."""
        case, stored = turn.case, turn.evidence.stored
        if self._layout != "full" or not case.ref.copy_keys:
            return False
        if case.thorough:
            return True
        if stored is None:
            return case.known is not None
        return case.known is None or case.known.digest != hashlib.sha256(stored).digest()

    def _add_further_copies(self, turns: Sequence[_Turn]) -> None:
        found = iter(self._store.get_many([key for turn in turns for key in turn.case.ref.copy_keys]))
        for turn in turns:
            turn.copies = [next(found) for _ in turn.case.ref.copy_keys]
            second = turn.copies[0]
            if second and second.body != turn.evidence.stored:
                turn.evidence.spares += filter(
                    None, [verified_or_none(second.body, self._keys, turn.case.ref)]
                )

    def _add_bundles(self, records: Sequence[Evidence]) -> None:
        refs = [DocRef(Kind.BUNDLE, evidence.ref.name) for evidence in records]
        found = self._store.read_many([ref.key for ref in refs])
        for evidence, ref, stored in zip(records, refs, found, strict=True):
            evidence.bundle = verified_or_none(stored, self._keys, ref)

    def _add_history(self, turn: _Turn) -> None:
        case, evidence = turn.case, turn.evidence
        is_new = evidence.stored is None and case.known is None and not case.thorough
        seems_sound = flaw_of(evidence) is None and not case.at_rest
        if is_new or seems_sound:
            return
        kind, name = case.ref
        if kind.has_signed_date:
            evidence.history = read_history(self._store, self._keys, case.ref)
        elif evidence.known and not case.at_rest:
            key = history_key(name, evidence.known.digest.hex(), kind)
            evidence.known_was_replaced = self._store.get(key) is not None

    def _add_replaced_offers(self, cases: Sequence[Evidence]) -> None:
        keys = [history_key_of(evidence.offered) for evidence in cases if evidence.offered]
        for evidence, stored in zip(cases, self._store.get_many(keys), strict=True):
            evidence.offer_was_replaced = stored is not None

    # Writing

    def _archive_older_offers(self, turns: Sequence[_Turn]) -> None:
        writes = []
        for turn in turns:
            offered = turn.case.offered
            if offered and turn.decision and belongs_in_history(turn.evidence, turn.decision):
                turn.archived = history_key_of(offered)
                writes.append(Write(turn.archived, offered.raw, ABSENT))
        self._store.put_many(writes)

    def _write_documents(self, turns: Sequence[_Turn]) -> set[DocRef]:
        """Gives those whose key has changed since it was read."""
        replacing = [(turn, turn.decision) for turn in turns if isinstance(turn.decision, Replace)]
        self._store.put_many([decision.superseded for _, decision in replacing if decision.superseded])
        writes = [
            Write(turn.case.ref.key, decision.document.raw, turn.version or ABSENT)
            for turn, decision in replacing
        ]
        outrun = set()
        for (turn, _), version in zip(replacing, self._store.put_many(writes), strict=True):
            turn.version = version
            if version is None:
                outrun.add(turn.case.ref)
        return outrun

    def _write_copies(self, turns: Sequence[_Turn]) -> list[Case]:
        """Gives the bundles that seemed new but have a second copy already, which is then left as it is."""
        writes: list[tuple[Case, Write]] = []
        for turn in turns:
            writes += ((turn.case, write) for write in self._copies_to_write(turn))
        versions = self._store.put_many([write for _, write in writes])
        return [case for (case, _), version in zip(writes, versions, strict=True) if version is None]

    def _copies_to_write(self, turn: _Turn) -> list[Write]:
        decision = turn.decision
        if not isinstance(decision, Keep | Replace) or decision.document is None:
            return []
        if isinstance(decision, Keep) and turn.copies is None:
            return []
        copies = copies_of(decision.document, self._layout)
        if turn.copies is not None:
            pairs = zip(copies, turn.copies, strict=True)
            return [copy for copy, stored in pairs if stored is None or stored.body != copy.body]
        if copies and decision.action == Action.STORED:
            copies[0] = replace(copies[0], expect=ABSENT)
        return copies


def _compares_records(evidence: Evidence) -> bool:
    if evidence.ref.kind != Kind.RECORD or evidence.offered is None:
        return False
    return bool(evidence.spares) or evidence.stored not in (None, evidence.offered.raw)


def _result(turn: _Turn) -> Written:
    decision, version = turn.decision, turn.version
    if isinstance(decision, Lost):
        return Written(Action.STALE, lost=decision.flaw, archived=turn.archived)
    if decision is None:
        held = turn.evidence.held
        return Written(Action.WITHDRAWN, describe(held, version) if held and version is not None else None)
    assert version is not None
    if isinstance(decision, Replace):
        replaced = decision.superseded.key if decision.superseded else None
        holding = describe(decision.document, version, with_body=True, replaced=replaced)
        return Written(decision.action, holding, decision.displaced, archived=turn.archived)
    if decision.document is None:
        return Written(decision.action, untrusted_version=version)
    return Written(decision.action, describe(decision.document, version), archived=turn.archived)
