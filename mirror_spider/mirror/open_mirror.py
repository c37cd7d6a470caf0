"""A mirror that is open: its store, the keys that are trusted, its scope and its withdrawals.

Readers, workers and the run that holds the lock all use one. Whatever it gives is verified and not withdrawn, and
whatever it writes is verified, in scope and not withdrawn. `mirror.opening` opens one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Fingerprint, FromPack
from mirror_spider.mirror.copies import verify_held
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.mirror.write import Case, DocumentWriter, Written, read_history
from mirror_spider.pith import Document, Keyring, Rejected
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.store.base import Store
from mirror_spider.store.layout import DocRef


@dataclass(frozen=True, slots=True)
class Offer:
    """A verified copy for the mirror to consider. `Case` explains the other fields."""

    document: Document
    known: Fingerprint | None = None
    probably_new: bool = False
    outranks: bool = False
    from_pack: FromPack | None = None
    #: See `Holdings.is_lone`.
    is_lone: bool = False


@dataclass
class OpenMirror:
    store: Store
    keys: Keyring
    descriptor: Descriptor
    withdrawals: WithdrawalLog
    #: A worker has neither of these. A reader has no ledger if there is none that it can use.
    state: StateFolder | None = None
    ledger: Ledger | None = None

    def reload_withdrawals(self) -> None:
        """For a reader that stays open while runs go on."""
        assert self.state
        self.withdrawals = WithdrawalLog.load(self.store, self.state, self.descriptor.mirror_id)

    def target_of(self, seed: Seed | ShortNumber, held: Iterable[str] | None = None) -> str:
        """A short number can only be looked up among what is held or withdrawn. Raises `UsageError`.

        `held` gives the held numbers that may match, for a caller that knows them better than the ledger.
        """
        if isinstance(seed, Seed):
            return seed.target
        numbers = {name for entry in self.withdrawals.withdrawals for name in entry.numbers}
        if held is not None:
            numbers.update(held)
        elif self.ledger:
            numbers.update(self.ledger.holdings.starting_with(seed.prefix))
        return lengthen(seed.prefix, numbers)

    def read(self, refs: Sequence[DocRef]) -> dict[DocRef, Document]:
        """Those of the documents that the store has. Raises `Rejected` for one that does not verify."""
        wanted = [ref for ref in dict.fromkeys(refs) if not self.withdrawals.cover(ref.name, None)]
        documents = {}
        for ref, body in zip(wanted, self._stored(wanted), strict=True):
            if body is None:
                continue
            try:
                document = verify_held(body, self.keys, ref)
            except Rejected as rejection:
                raise Rejected(rejection.reason, f"{ref.key}: {rejection.detail}") from None
            if not self.withdrawals.cover(ref.name, document.arxiv):
                documents[ref] = document
        return documents

    def _stored(self, refs: Sequence[DocRef]) -> list[bytes | None]:
        return self.store.read_many([ref.key for ref in refs])

    def history(self, ref: DocRef) -> list[Document]:
        """The valid copies that were replaced, oldest first."""
        copies = read_history(self.store, self.keys, ref)
        return [copy for copy in copies if not self.withdrawals.cover(ref.name, copy.arxiv)]

    def write(self, offers: Sequence[Offer], *, in_any_scope: bool = False) -> list[Written]:
        refusals = [self._refusal(offer, in_any_scope) for offer in offers]
        cases = [
            Case(
                DocRef.of(offer.document),
                offer.document,
                offer.known,
                offer.probably_new,
                offer.outranks,
                offer.from_pack,
            )
            for offer, refusal in zip(offers, refusals, strict=True)
            if refusal is None
        ]
        results = iter(self.settle(cases))
        return [refusal or next(results) for refusal in refusals]

    def settle(self, cases: Sequence[Case]) -> list[Written]:
        return DocumentWriter(self.store, self.keys, self.descriptor.layout, self.withdrawals).settle(cases)

    def _refusal(self, offer: Offer, in_any_scope: bool) -> Written | None:
        document = offer.document
        if self.withdrawals.cover(document.name, document.arxiv):
            if document.kind.is_named_by_paper or document.arxiv is None:
                return Written(Action.WITHDRAWN)
            return Written(Action.WITHDRAWN, withdrawn_paper=(document.name, document.arxiv.paper))
        # A narrower scope keeps new documents out. It does not let those that are held go stale.
        if in_any_scope or offer.known:
            return None
        scope = self.descriptor.scope
        if scope.admits(document) and (scope.admits_lone_documents or not offer.is_lone):
            return None
        return Written(Action.OUT_OF_SCOPE)


class UnknownShortNumber(UsageError):
    """No record has the short number."""


def lengthen(prefix: str, numbers: Iterable[str]) -> str:
    """The one of some numbers that a short number stands for. Raises `UsageError`."""
    matches = [number for number in numbers if number.startswith(prefix)]
    advice = "Give the full Pith Number, of 26 characters."
    if not matches:
        raise UnknownShortNumber(
            f"The short number {prefix} matches no record that this mirror holds.", advice
        )
    if len(matches) > 1:
        raise UsageError(f"The short number {prefix} matches more than one record.", advice)
    return matches[0]
