"""The log of what a mirror must not hold. Readers, writers and workers all ask it.

1. The log only grows: a withdrawal holds until a lifting ends it. So two copies are merged by taking their union.
2. The store, the state folder and the feed each keep a copy. `load` merges them, so the log outlives any two.
3. A withdrawal by arXiv id covers every version. One by number covers that version, and it covers the paper's
   citation record only while no other version is held.

`mirror.takedown` makes the mirror match the log.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict

from mirror_spider.errors import StoreError
from mirror_spider.feed.format import Announcement, FeedError, Lifting, PaperId, WithdrawalList
from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.migrations.withdrawals_1 import migrate_withdrawals
from mirror_spider.mirror.state import StateFolder
from mirror_spider.pith import ArxivId
from mirror_spider.store.base import Store
from mirror_spider.store.layout import PRIVATE, WITHDRAWAL_MARK, WITHDRAWALS


class Withdrawal(Announcement):
    """A withdrawal, with the facts that the feed does not publish."""

    #: The paper that it concerns, once that is known. Unlike `paper`, this covers nothing.
    of_paper: PaperId | None = None
    keep_copy: bool = False
    #: Whether a state folder has a private copy of what it took out.
    has_copy: bool = False

    @classmethod
    def from_feed(cls, announced: Announcement) -> "Withdrawal":
        return cls(**dict(announced), of_paper=announced.paper, keep_copy=True)

    def merged_with(self, other: "Withdrawal") -> "Withdrawal":
        """Both are one mirror's withdrawals of one target. The later decision stands, and covers what both did."""
        later = other if other.moment > self.moment else self
        return later.model_copy(
            update={
                "numbers": tuple(dict.fromkeys(self.numbers + other.numbers)),
                "paper": self.paper or other.paper,
                "of_paper": self.of_paper or other.of_paper,
                "has_copy": self.has_copy or other.has_copy,
            }
        )


class WithdrawalLog(BaseModel):
    model_config = ConfigDict(frozen=True)

    #: Those that stand. A target has one for each mirror whose operator has withdrawn it.
    withdrawals: tuple[Withdrawal, ...] = ()
    lifted: tuple[Lifting, ...] = ()

    @classmethod
    def load(cls, store: Store, state: StateFolder, mirror_id: str) -> "WithdrawalLog":
        return read_copies(store, state, mirror_id).merged

    @classmethod
    def from_feed(
        cls, withdrawals: Iterable[Announcement], lifted: tuple[Lifting, ...] = ()
    ) -> "WithdrawalLog":
        return cls(withdrawals=tuple(map(Withdrawal.from_feed, withdrawals)), lifted=lifted)

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.target for entry in self.withdrawals))

    @cached_property
    def _by_name(self) -> dict[str, Withdrawal]:
        by_name: dict[str, Withdrawal] = {}
        for entry in self.withdrawals:
            for name in (entry.target, *entry.names):
                by_name.setdefault(name, entry)
        return by_name

    @cached_property
    def _liftings(self) -> dict[str, list[Lifting]]:
        by_target: dict[str, list[Lifting]] = {}
        for lifting in self.lifted:
            by_target.setdefault(lifting.target, []).append(lifting)
        return by_target

    def cover(self, name: str, arxiv: ArxivId | None) -> bool:
        """Whether a document of this name, about this paper, is withdrawn."""
        return self.covering(name, arxiv) is not None

    def covering(self, name: str, arxiv: ArxivId | None) -> Withdrawal | None:
        """A withdrawal that covers a document of this name, about this paper."""
        if name in self._by_name:
            return self._by_name[name]
        if arxiv is None:
            return None
        return self._by_name.get(arxiv_target(arxiv.paper)) or self._by_name.get(arxiv_target(arxiv))

    def cover_target(self, target: str) -> bool:
        return self.cover(target, arxiv_in(target))

    def lifting_of(self, withdrawal: Announcement) -> Lifting | None:
        for lifting in self._liftings.get(withdrawal.target, ()):
            if lifting.ends(withdrawal):
                return lifting
        return None

    def adding(
        self, withdrawals: Iterable[Withdrawal] = (), lifted: Iterable[Lifting] = ()
    ) -> "WithdrawalLog":
        """The union of this log and further entries."""
        liftings: dict[tuple[str, str, str], Lifting] = {}
        for lifting in (*self.lifted, *lifted):
            liftings.setdefault((lifting.target, lifting.by, lifting.at), lifting)
        ended = WithdrawalLog(lifted=tuple(liftings.values()))
        standing: dict[tuple[str, str], Withdrawal] = {}
        for entry in (*self.withdrawals, *withdrawals):
            if ended.lifting_of(entry):
                continue
            earlier = standing.get((entry.target, entry.by))
            standing[entry.target, entry.by] = earlier.merged_with(entry) if earlier else entry
        return WithdrawalLog(withdrawals=tuple(standing.values()), lifted=ended.lifted)

    def replacing(self, withdrawals: Iterable[Withdrawal]) -> "WithdrawalLog":
        """The same log, with new facts about some of its withdrawals."""
        standing = {(entry.target, entry.by): entry for entry in (*self.withdrawals, *withdrawals)}
        return WithdrawalLog(withdrawals=tuple(standing.values()), lifted=self.lifted)

    def withdrawing(
        self, targets: Iterable[str], reason: str, mirror_id: str, *, keep_copy: bool
    ) -> "WithdrawalLog":
        """With decisions of this mirror's operator. Repeating one changes nothing, unless it has a new reason."""
        own = {entry.target: entry for entry in self.withdrawals if entry.by == mirror_id}
        repeated, new = [], []
        for target in targets:
            earlier = own.get(target)
            if earlier and reason in ("", earlier.reason):
                repeated.append(earlier.model_copy(update={"keep_copy": keep_copy}))
            else:
                at = self._time_for(target, earlier)
                new.append(Withdrawal(target=target, at=at, reason=reason, by=mirror_id, keep_copy=keep_copy))
        return self.replacing(repeated).adding(new)

    def _time_for(self, target: str, standing: Withdrawal | None) -> str:
        """Now. If the clock has gone back, a moment after the target's last entry, or an old lifting would end it."""
        moment = datetime.fromtimestamp(time.time(), UTC)
        for entry in (*filter(None, [standing]), *self._liftings.get(target, ())):
            if entry.moment.year < datetime.max.year:
                moment = max(moment, entry.moment + timedelta(microseconds=1))
        return _format_time(moment)

    def announced(self) -> WithdrawalList:
        """The log without what is private."""
        public = tuple(Announcement.model_validate(entry.model_dump()) for entry in self.withdrawals)
        return WithdrawalList(withdrawals=public, lifted=self.lifted)

    def decisions(self) -> set[tuple[str, str, str, bool]]:
        """What was decided, without what it took out of this mirror."""
        entries = (*self.withdrawals, *self.lifted)
        return {(entry.target, entry.by, entry.at, isinstance(entry, Lifting)) for entry in entries}

    def save(self, store: Store) -> None:
        store.put(WITHDRAWALS, self.model_dump_json(indent=2).encode())


def lifting_for(entry: Withdrawal, lifted_by: str | None, lifted_at: str | None = None) -> Lifting:
    return Lifting(
        target=entry.target,
        at=entry.at,
        by=entry.by,
        reason="",
        numbers=entry.numbers,
        paper=entry.of_paper,
        lifted_at=lifted_at or _format_time(datetime.fromtimestamp(time.time(), UTC)),
        lifted_by=lifted_by,
    )


def _format_time(moment: datetime) -> str:
    """Finer than seconds, because a withdrawal is known by its time."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def mark_key(target: str) -> str:
    """A file of this name, empty if need be, records a withdrawal where a full disk lets nothing else be written."""
    return WITHDRAWAL_MARK + quote(target, safe="")


class LogCopies(NamedTuple):
    merged: WithdrawalLog
    #: None if the store's copy is damaged.
    in_store: WithdrawalLog | None
    #: The state folder's copy, whichever mirror it is of.
    in_state: WithdrawalLog | None
    state_owner: str
    #: The keys of the marks that a full disk has left.
    marks: list[str]


def read_copies(store: Store, state: StateFolder, mirror_id: str) -> LogCopies:
    """The state folder's copy is merged only if it is this mirror's."""
    in_store = _parse(store.read(WITHDRAWALS) or b"{}", mirror_id)
    owner, text = state.read_withdrawals(store)
    in_state = _parse(text, owner) if text else None
    copies = [in_store, in_state if owner == mirror_id else None, _announced(store)]
    if copies == [None, None, None]:
        # To go on without it would publish again what was withdrawn.
        raise StoreError(
            f"{WITHDRAWALS} in {store.address} is damaged, and there is no other copy of it.",
            "Restore it from a backup. Or delete it, and withdraw those records again.",
        )
    merged = WithdrawalLog()
    for copy in filter(None, copies):
        merged = merged.adding(copy.withdrawals, copy.lifted)
    marks = [item.key for item in store.scan(PRIVATE) if item.key.startswith(WITHDRAWAL_MARK)]
    for key in marks:
        target = unquote(key.removeprefix(WITHDRAWAL_MARK))
        if target not in merged.targets:
            reason = (store.read(key) or b"").decode(errors="replace")[:500]
            merged = merged.withdrawing([target], reason, mirror_id, keep_copy=False)
    return LogCopies(merged, in_store, in_state, owner, marks)


def _parse(text: bytes | str, mirror_id: str) -> WithdrawalLog | None:
    try:
        return WithdrawalLog.model_validate(migrate_withdrawals(json.loads(text), mirror_id))
    except (ValueError, TypeError, AttributeError):
        return None


def _announced(store: Store) -> WithdrawalLog | None:
    with suppress(FeedError):
        feed = FeedReader.of_store(store)
        if feed and feed.head.withdrawals:
            listed = feed.withdrawals()
            return WithdrawalLog.from_feed(listed.withdrawals, listed.lifted)
    return None
