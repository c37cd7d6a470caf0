"""The one way into the store: compare with what is held, then write history, document and copies, in that order."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from mirror_spider.errors import StoreError
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.precedence import precedence
from mirror_spider.mirror.trust import is_revoked
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.net.findings import Findings
from mirror_spider.net.order import hints_in, patterns_of
from mirror_spider.pith import (
    ArxivId,
    Document,
    Freshness,
    Keyring,
    Kind,
    Reason,
    Rejected,
    parse_arxiv,
    verify,
)
from mirror_spider.pith.documents import bundle_sha256_of, state_of
from mirror_spider.pith.verification import claims_of
from mirror_spider.store.base import ABSENT, Store, Stored, Write
from mirror_spider.store.layout import Role, classify, history_key, history_prefix, key_for, kind_in


class Action(StrEnum):
    STORED = "stored"
    UPDATED = "updated"
    SAME = "same"
    STALE = "stale"
    CONFLICT = "conflict"
    OUT_OF_SCOPE = "out_of_scope"
    WITHDRAWN = "withdrawn"


WRITTEN = (Action.STORED, Action.UPDATED)
#: A valid copy that lost to the one held.
OLDER = (Action.STALE, Action.CONFLICT)


@dataclass(frozen=True, slots=True)
class Offer:
    document: Document
    #: The ledger's word on this document. If the store agrees, the copies are known to be complete.
    known: Fingerprint | None = None
    #: Try a create without reading first. A wrong guess costs one request, never correctness.
    probably_new: bool = False
    #: It is a source's own answer, and what is held came by way of another mirror.
    outranks: bool = False


@dataclass(frozen=True, slots=True)
class Written:
    action: Action
    #: What the store holds now; None if it holds no valid copy.
    holding: StoredDocument | None = None
    #: Damaged bytes that were found under the key and replaced.
    displaced: bytes | None = None

    def report(self, findings: Findings, site: str, url: str, raw: bytes) -> None:
        """Count a valid copy for its source, or against it if it was older than what is held."""
        if self.displaced is not None:
            findings.problem(
                url, "replaced_damaged", "the stored copy was damaged, altered or rolled back", self.displaced
            )
        if self.action == Action.STALE:
            findings.problem(url, "stale", "this copy is older than the one that was stored before")
        elif self.action == Action.CONFLICT:
            findings.problem(
                url,
                "conflict",
                "this copy contradicts the held one: it has its date, an untrue title or a date to come",
                raw,
            )
        findings.count(site, "stale_copies" if self.action in OLDER else "good_copies")


@dataclass(slots=True)
class _Plan:
    action: Action
    #: The copy that the key should hold from now on.
    winner: Document | None = None
    write: bool = False
    history: Write | None = None
    displaced: bytes | None = None

    def result(self, version: str | None) -> Written:
        if self.winner is None or version is None:
            return Written(self.action)
        replaced = self.history.key if self.history else None
        holding = describe(self.winner, version, with_body=self.write, replaced=replaced)
        return Written(self.action, holding, self.displaced)


def expected(kind: Kind, name: str) -> str | ArxivId:
    """What a document of this kind and name must turn out to be."""
    return parse_arxiv(name) if kind == Kind.CITATION_RECORD else name


def verify_held(raw: bytes, keys: Keyring, kind: Kind, name: str) -> Document:
    """Check a stored document, and that it is the one its key names."""
    return verify(raw, keys, now=None, kind=kind, expect=expected(kind, name))


def held_or_none(stored: Stored | None, keys: Keyring, kind: Kind, name: str) -> Document | None:
    try:
        return verify_held(stored.body, keys, kind, name) if stored else None
    except Rejected:
        return None


def describe(
    document: Document, version: str, *, with_body: bool = False, replaced: str | None = None
) -> StoredDocument:
    is_bundle = document.kind == Kind.BUNDLE
    return StoredDocument(
        document.kind,
        document.name,
        Fingerprint(hashlib.sha256(document.raw).digest(), document.stamp.timestamp(), document.key_id),
        version,
        len(document.raw),
        document.arxiv,
        next(iter(document.categories), "")[:40],
        document.title[:300] if is_bundle else "",
        patterns_of(hints_in(document)[0]) if is_bundle else (),
        document.raw if with_body else None,
        replaced,
    )


def history_key_of(document: Document) -> str:
    is_bundle = document.kind == Kind.BUNDLE
    sha256 = bundle_sha256_of(document) if is_bundle else hashlib.sha256(document.raw).hexdigest()
    return history_key(document.name, sha256, document.kind)


def copies_of(document: Document, layout: str) -> list[Write]:
    if document.kind != Kind.BUNDLE or layout != "full":
        return []
    return [
        Write(key_for(Role.BUNDLE_COPY, document.name), document.raw),
        Write(key_for(Role.STATE, document.name), state_of(document)),
    ]


@dataclass
class OpenMirror:
    """Works on batches, so that a folder syncs once for many documents and S3 takes them side by side."""

    store: Store
    keys: Keyring
    descriptor: Descriptor
    withdrawals: Withdrawals

    def write(self, offers: Sequence[Offer]) -> list[Written]:
        results = {
            position: Written(refusal)
            for position, offer in enumerate(offers)
            if (refusal := self._refusal(offer))
        }
        races_lost = [0] * len(offers)
        while len(results) < len(offers):
            # Two offers of one document take turns, so that the second is compared with the first.
            turn: dict[str, int] = {}
            for position, offer in enumerate(offers):
                if position not in results:
                    turn.setdefault(key_for(offer.document.kind, offer.document.name), position)
            blind = {
                key
                for key, position in turn.items()
                if offers[position].probably_new and self.store.conditional and not races_lost[position]
            }
            done = self._publish_distinct({key: offers[position] for key, position in turn.items()}, blind)
            for key, position in turn.items():
                if key in done:
                    results[position] = done[key]
                elif races_lost[position] < LIMITS.races_lost:
                    races_lost[position] += 1
                else:
                    raise StoreError(
                        f"{key} keeps changing while it is written.", "Look for a second writer."
                    )
        return [results[position] for position in range(len(offers))]

    def complete(self, documents: Sequence[Document]) -> list[Document]:
        """Bring the copies of stored documents into line with them.

        A second copy that is newer means that the first was lost or rolled back. Those are kept, and given back.
        """
        wanted = [
            (document, copies_of(document, self.descriptor.layout))
            for document in documents
            if not self.withdrawals.cover(document.name, document.arxiv)  # its copies go first
        ]
        keys = [copy.key for _, copies in wanted for copy in copies]
        found = dict(zip(keys, self.store.get_many(keys), strict=True))
        writes, newer = [], []
        for document, copies in wanted:
            wrong = [
                copy for copy in copies if (stored := found[copy.key]) is None or stored.body != copy.body
            ]
            spare = (
                held_or_none(found[copies[0].key], self.keys, document.kind, document.name) if wrong else None
            )
            if spare and spare.stamp > document.stamp:
                newer.append(spare)
            else:
                writes += wrong
        self.store.put_many(writes)
        return newer

    def _refusal(self, offer: Offer) -> Action | None:
        document = offer.document
        if self.withdrawals.cover(document.name, document.arxiv):
            return Action.WITHDRAWN
        # A narrower scope keeps new documents out. It does not let those that are held go stale.
        return None if offer.known or self.descriptor.scope.admits(document) else Action.OUT_OF_SCOPE

    def _publish_distinct(self, offers: dict[str, Offer], blind: set[str]) -> dict[str, Written]:
        """Gives a result for each key but those where another writer came first."""
        to_read = [key for key in offers if key not in blind]
        stored = dict(zip(to_read, self.store.get_many(to_read), strict=True))
        versions = {key: found.version for key, found in stored.items() if found}
        plans = {key: self._plan(offer, stored.get(key)) for key, offer in offers.items()}

        self.store.put_many([plan.history for plan in plans.values() if plan.history])
        writes = [
            Write(key, plan.winner.raw, versions.get(key, ABSENT))
            for key, plan in plans.items()
            if plan.write and plan.winner
        ]
        for write, version in zip(writes, self.store.put_many(writes), strict=True):
            if version is None:
                del plans[write.key]
            else:
                versions[write.key] = version

        results = {key: plan.result(versions.get(key)) for key, plan in plans.items()}
        # An earlier run may have been killed before the copies of what the ledger does not know.
        unsure = [
            plan.winner
            for key, plan in plans.items()
            if plan.winner
            and not plan.write
            and (held := results[key].holding)
            and held.known != offers[key].known
        ]
        unsure += self._write_copies([plan for plan in plans.values() if plan.write])
        for newer in self.complete(unsure):
            key = key_for(newer.kind, newer.name)
            (restored,) = self.write([Offer(newer, offers[key].known)])
            results[key] = Written(Action.STALE, restored.holding)
        return results

    def _write_copies(self, plans: Sequence[_Plan]) -> list[Document]:
        """Gives the bundles that seemed new but have a second copy already, which is then left as it is."""
        writes, owners = [], []
        for plan in plans:
            assert plan.winner
            for position, copy in enumerate(copies_of(plan.winner, self.descriptor.layout)):
                must_be_new = plan.action == Action.STORED and position == 0
                writes.append(replace(copy, expect=ABSENT) if must_be_new else copy)
                owners.append(plan.winner)
        return [
            owner
            for owner, version in zip(owners, self.store.put_many(writes), strict=True)
            if version is None
        ]

    def _plan(self, offer: Offer, stored: Stored | None) -> _Plan:
        offered = offer.document
        if stored is None:
            return (
                self._plan_mending(offer, None) if offer.known else _Plan(Action.STORED, offered, write=True)
            )
        known = self.in_force(offer.known)
        altered = known is not None and known.digest != hashlib.sha256(stored.body).digest()
        if stored.body == offered.raw:
            went_back = known and altered and offered.stamp.timestamp() < known.stamp and not offer.outranks
            return (
                _Plan(Action.STALE)
                if known and went_back and not self.succeeds(offered, known)
                else _Plan(Action.SAME, offered)
            )
        try:
            held = verify_held(stored.body, self.keys, offered.kind, offered.name)
        except Rejected as rejection:
            if rejection.reason == Reason.UNTRUSTED_KEY and not altered:
                return self._plan_over_untrusted(offered, stored.body)
            return self._plan_mending(offer, stored.body)
        if known and altered and not self.succeeds(held, known):
            return self._plan_mending(offer, stored.body)  # valid, but put there by someone else
        return self._plan_between(offered, held, outranks=offer.outranks)

    def in_force(self, known: Fingerprint | None) -> Fingerprint | None:
        """A date under a revoked key holds nothing back."""
        return None if known and is_revoked(self.keys, known.key_id) else known

    def succeeds(self, stored: Document, known: Fingerprint) -> bool:
        """Whether a run may have put this copy in the place of the known one, and failed to record it.

        An unsigned date shows nothing. But a run writes what it replaces to the history first.
        """
        if stored.kind == Kind.BUNDLE:
            return stored.stamp.timestamp() > known.stamp
        return self.store.get(history_key(stored.name, known.digest.hex(), stored.kind)) is not None

    def _plan_between(self, offered: Document, held: Document, *, outranks: bool = False) -> _Plan:
        freshness = precedence(offered, held, outranks=outranks)
        if freshness != Freshness.NEWER:
            return _Plan(Action(freshness), held)
        return _Plan(Action.UPDATED, offered, write=True, history=Write(history_key_of(held), held.raw))

    def _plan_over_untrusted(self, offered: Document, raw: bytes) -> _Plan:
        """What only a revoked key vouches for gives way at any date. A forgotten --trust is no leave to roll back."""
        claims = claims_of(raw)
        if (
            not is_revoked(self.keys, claims.key_id)
            and offered.stamp.timestamp() <= claims.stamp <= time.time()
        ):
            return _Plan(Action.STALE)
        sha256 = claims.bundle_sha256 if offered.kind == Kind.BUNDLE else hashlib.sha256(raw).hexdigest()
        history = Write(history_key(offered.name, sha256, offered.kind), raw)
        return _Plan(Action.UPDATED, offered, write=True, history=history)

    def _plan_mending(self, offer: Offer, damaged: bytes | None) -> _Plan:
        """The deciding copy is lost or damaged. The ledger, the second copy and the history say how new it was."""
        offered, known = offer.document, self.in_force(offer.known)
        floor = known.stamp if known and not offer.outranks else float("-inf")
        plan = _Plan(Action.STORED if damaged is None else Action.UPDATED, offered, write=True)
        if offered.kind == Kind.BUNDLE:
            floor = max([floor, *(replaced.stamp.timestamp() for replaced in self.history(offered.name))])
            spare = self.store.get(key_for(Role.BUNDLE_COPY, offered.name))
            if held := held_or_none(spare, self.keys, offered.kind, offered.name):
                plan = self._plan_between(offered, held)
                winner = plan.winner if plan.winner and plan.winner.stamp.timestamp() >= floor else offered
                plan = _Plan(Action.UPDATED, winner, write=True, history=plan.history)
            elif spare:
                plan.action = Action.UPDATED  # so that the damaged second copy is written over
        assert plan.winner
        return (
            _Plan(Action.STALE) if plan.winner.stamp.timestamp() < floor else replace(plan, displaced=damaged)
        )

    def history(self, name: str, kind: Kind = Kind.BUNDLE) -> list[Document]:
        """The valid copies that were replaced, oldest first."""
        listed = self.store.scan(history_prefix(name, kind))
        keys = [item.key for item in listed if (found := classify(item.key)) and kind_in(found[0]) == kind]
        documents = (held_or_none(found, self.keys, kind, name) for found in self.store.get_many(keys))
        return sorted(filter(None, documents), key=lambda document: document.stamp)
