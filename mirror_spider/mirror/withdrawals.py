"""The list of what a mirror must not hold. It lives in the store, so that it outlives the ledger."""

from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from mirror_spider.errors import StoreError
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.pith import ArxivId, parse_arxiv, parse_number
from mirror_spider.store.base import Store
from mirror_spider.store.layout import WITHDRAWALS


def _target(text: str) -> str:
    arxiv = arxiv_in(text)
    return arxiv_target(arxiv) if arxiv else parse_number(text)


class Withdrawal(BaseModel):
    model_config = ConfigDict(frozen=True)

    #: A Pith Number's ID, or `arxiv:` and a paper, which covers every version.
    target: Annotated[str, AfterValidator(_target)]
    at: str = Field(max_length=40)
    reason: str = Field("", max_length=500)
    #: The id of the mirror whose operator decided it.
    by: str = Field(max_length=64)


class Announcement(Withdrawal):
    """A withdrawal as the feed gives it."""

    #: The records that it took out of this mirror.
    numbers: tuple[Annotated[str, AfterValidator(parse_number)], ...] = ()


class LocalWithdrawal(Announcement):
    #: The paper whose citation record went with them.
    paper: Annotated[str, AfterValidator(lambda text: parse_arxiv(text).paper)] | None = None
    #: The id of the upstream that it was taken from.
    via: str | None = None
    #: False until everything is gone from the store. The next run finishes what a killed one began.
    complete: bool = False


class Withdrawals(BaseModel):
    model_config = ConfigDict(frozen=True)

    withdrawals: tuple[LocalWithdrawal, ...] = ()

    @cached_property
    def _targets(self) -> frozenset[str]:
        return frozenset(target for entry in self.withdrawals for target in (entry.target, *entry.numbers))

    @cached_property
    def _papers(self) -> frozenset[str | None]:
        return frozenset(entry.paper for entry in self.withdrawals)

    def cover(self, name: str, arxiv: ArxivId | None) -> bool:
        """Whether a document of this name, about this paper, is withdrawn."""
        if name in self._targets or name in self._papers:
            return True
        return arxiv is not None and not self._targets.isdisjoint(
            (arxiv_target(arxiv.paper), arxiv_target(arxiv))
        )

    def cover_target(self, target: str) -> bool:
        return self.cover(target, arxiv_in(target))

    def save(self, store: Store) -> None:
        store.put(WITHDRAWALS, self.model_dump_json(indent=2).encode())


def read_withdrawals(store: Store) -> Withdrawals:
    stored = store.get(WITHDRAWALS)
    try:
        return Withdrawals.model_validate_json(stored.body) if stored else Withdrawals()
    except ValidationError:
        # Going on without it would publish again what was withdrawn.
        raise StoreError(
            f"{WITHDRAWALS} in {store.address} is damaged.",
            "Restore it from a backup. Or delete it, and withdraw again what the feed lists as withdrawn.",
        ) from None
