"""Lifting withdrawals, and bringing their records back."""

from collections.abc import Collection

from mirror_spider.ledger import meta
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import held_or_none
from mirror_spider.mirror.withdrawals import LocalLifting, LocalWithdrawal, Withdrawals
from mirror_spider.pith import Kind
from mirror_spider.run.withdrawals import PRIVATE_COPIES, now, stored_objects
from mirror_spider.store.base import Stored, Write
from mirror_spider.store.layout import HISTORY_KINDS, Role, classify, key_for, kind_in


def lift(recorder: LockedMirror, entries: Collection[LocalWithdrawal], *, is_own: bool) -> None:
    """The decision is stored first, so that a killed run is finished by the next."""
    current = recorder.withdrawals
    liftings = [
        LocalLifting(
            **entry.model_dump(include={"target", "at", "by", "numbers"}),
            paper=entry.paper or _paper_of_copy(recorder, entry),
            lifted_at=now(),
            is_own=is_own,
        )
        for entry in entries
    ]
    # A version that comes back needs its paper's citation record, whichever version that went with.
    papers, targets = {lifting.paper for lifting in liftings}, {entry.target for entry in entries}
    remaining = tuple(
        entry.model_copy(update={"paper": None})
        if entry.paper in papers and not arxiv_in(entry.target)
        else entry
        for entry in current.withdrawals
        if entry.target not in targets
    )
    recorder.set_withdrawals(Withdrawals(withdrawals=remaining, lifted=(*current.lifted, *liftings)))
    finish_liftings(recorder)


def finish_liftings(recorder: LockedMirror) -> None:
    """Bring back the private copies. What has none, or was passed over meanwhile, is left for the next crawl."""
    ledger, current = recorder.ledger, recorder.withdrawals
    unfinished = [lifting for lifting in current.lifted if not lifting.complete]
    if not unfinished:
        return
    for lifting in unfinished:
        _bring_back(recorder, stored_objects(recorder.state.private, lifting, PRIVATE_COPIES))
    passed_over = ledger.get(meta.PASSED_OVER)
    absent = {
        number for lifting in unfinished for number in lifting.numbers if not ledger.holdings.numbers(number)
    }
    wanted = {number for number in absent.union(passed_over) if not current.cover_target(number)}
    with ledger.transaction():
        ledger.wanted.add(((Kind.BUNDLE, number) for number in wanted), lost=False)
        if ledger.get(meta.UPSTREAMS) and Kind.CITATION_RECORD in recorder.descriptor.scope.kinds:
            # A feed may have offered a newer one meanwhile, and offers nothing twice.
            mirror_id = recorder.descriptor.mirror_id
            papers = {each.paper for each in unfinished if each.paper and each.by == mirror_id}
            held = (paper for paper in papers if ledger.holdings.numbers(arxiv_target(paper)))
            ledger.wanted.add(((Kind.CITATION_RECORD, paper) for paper in held), lost=False)
        ledger.set(
            meta.PASSED_OVER, [number for number in passed_over if not ledger.holdings.numbers(number)]
        )
    done = tuple(lifting.model_copy(update={"complete": True}) for lifting in current.lifted)
    recorder.set_withdrawals(Withdrawals(withdrawals=current.withdrawals, lifted=done))


def _bring_back(recorder: LockedMirror, copies: dict[str, bytes]) -> None:
    """Only what verifies, and what no other withdrawal covers. The rest stays in the private folder."""
    mirror, current, history, used = recorder, [], {}, []
    for key, body in copies.items():
        role, name = classify(key) or (Role.PRIVATE, "")
        kind = kind_in(role)
        deciding = copies.get(key_for(kind, name), b"") if role == Role.STATE else body
        document = held_or_none(Stored(deciding, ""), mirror.keys, kind, name)
        if document is None or mirror.withdrawals.cover(name, document.arxiv):
            continue
        used.append(PRIVATE_COPIES + key)
        if role in HISTORY_KINDS:
            history[key] = document
        elif key == key_for(kind, name):
            current.append(document)
    mirror.store.put_many([Write(key, document.raw) for key, document in history.items()])
    for key, document in history.items():
        recorder.ledger.holdings.note_history(document.name, key)
    recorder.add(current, in_any_scope=True)
    recorder.state.private.delete_many(used)


def _paper_of_copy(recorder: LockedMirror, entry: LocalWithdrawal) -> str | None:
    for number in entry.numbers:
        copy = recorder.state.private.get(PRIVATE_COPIES + key_for(Kind.BUNDLE, number))
        if (bundle := held_or_none(copy, recorder.keys, Kind.BUNDLE, number)) and bundle.arxiv:
            return bundle.arxiv.paper
    return None
