"""Removing what lies outside the scope, and counting what does.

`prune` only records its scope in the ledger, and then calls `finish_pruning`. Each run also calls that when it starts,
so a `prune` that was killed is finished by the next run. Nothing is announced, and nothing is kept out afterwards.
"""

from collections.abc import Sequence
from contextlib import closing

from mirror_spider.batching import batches
from mirror_spider.ledger import meta
from mirror_spider.ledger.packs import PackRow
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.outside_scope import OutsideScope
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.run.context import Context
from mirror_spider.store.layout import HISTORY, DocRef, document_of
from mirror_spider.text import counted

#: The scope of a `prune` that is not finished.
PRUNING = meta.MetaKey[Scope | None]("pruning", Scope | None)
#: The scope for which `meta.OUTSIDE_SCOPE` was last counted.
_COUNTED_FOR = meta.MetaKey[Scope | None]("outside_scope_of", Scope | None)
#: The old packs are deleted after each step, so that little further space is needed.
_PACKS_IN_A_STEP = 32
_KEYS_IN_A_STEP = 1000


def finish_pruning(context: Context, mirror: LockedMirror) -> bool:
    """False if it was stopped."""
    scope = mirror.ledger.get(PRUNING)
    if scope is None:
        return True
    with closing(OutsideScope(mirror, mirror.ledger, scope)) as outside:
        return outside.find(context.stop.requested) and remove(context, mirror, outside, scope)


def remove(context: Context, mirror: LockedMirror, outside: OutsideScope, scope: Scope) -> bool:
    """False if it was stopped. The packs go first, since recovery would bring documents back from them."""
    ledger = mirror.ledger
    total, _ = outside.count_documents_and_bytes()
    with ledger.transaction():
        ledger.set(PRUNING, scope)
        if total:
            ledger.set(meta.PRUNINGS, ledger.get(meta.PRUNINGS) + 1)
    packs: dict[PackRow, None] = {}
    for batch in outside.batches():
        packs.update(dict.fromkeys(ledger.packs.holding(batch)))
    rows = list(packs)
    for start in range(0, len(rows), _PACKS_IN_A_STEP):
        if context.stop.requested():
            return False
        mirror.feed.make_readers_look_again()
        mirror.feed.purge(outside, rows[start : start + _PACKS_IN_A_STEP], mirror.withdrawals.announced())
        context.progress.update("Rewriting packs", start, len(rows), "packs")
    # As for a withdrawal, the store is asked. The ledger lacks a replaced copy that somebody has put there.
    for items in batches(mirror.store.scan(HISTORY), _KEYS_IN_A_STEP):
        if context.stop.requested():
            return False
        mirror.store.delete_many([item.key for item in items if document_of(item.key) in outside])
    done = 0
    for batch in outside.batches():
        if context.stop.requested():
            return False
        _delete(mirror, outside, batch)
        done += len(batch)
        context.progress.update("Removing", done, total, "documents")
    with ledger.transaction():
        if scope != mirror.descriptor.scope:
            ledger.queue.requeue(JobState.OUT_OF_SCOPE)
        ledger.set(PRUNING, None)
    return True


def _delete(mirror: LockedMirror, outside: OutsideScope, documents: Sequence[DocRef]) -> None:
    ledger = mirror.ledger
    mirror.store.delete_many([key for ref in documents for key in ref.copy_keys])
    mirror.store.delete_many([ref.key for ref in documents])
    # A follower gets them from the feed again. Any other mirror has to remember what to ask for.
    numbers = [] if ledger.only_follows() else [ref.name for ref in documents if ref.kind == Kind.BUNDLE]
    with ledger.transaction():
        targets = [_target_of(mirror, number, outside.arxiv_of(number)) for number in numbers]
        mirror.forget(documents, targets=())
        for target in targets:
            ledger.queue.park_out_of_scope(Job(target, JobReason.LIST))


def _target_of(mirror: LockedMirror, number: str, arxiv: ArxivId | None) -> str:
    """Lists name papers. So the latest version is remembered by its paper, and no list asks for it again."""
    if arxiv and mirror.ledger.holdings.versions_of(ArxivId(arxiv.paper))[0] == number:
        return arxiv_target(arxiv.paper)
    return number


def count_outside_scope(context: Context, mirror: LockedMirror) -> None:
    """Bring the count for `status` up to date, and say so if this run's scope leaves records outside."""
    ledger, scope = mirror.ledger, mirror.descriptor.scope
    has_changed = ledger.get(_COUNTED_FOR) != scope
    if not has_changed and ledger.get(meta.OUTSIDE_SCOPE) is not None:
        return
    ledger.set(meta.OUTSIDE_SCOPE, None)
    with closing(OutsideScope(mirror, ledger, scope)) as outside:
        if not outside.find(context.stop.requested):
            return
        records = outside.count_records()
        documents, _ = outside.count_documents_and_bytes()
    with ledger.transaction():
        ledger.set(_COUNTED_FOR, scope)
        ledger.set(meta.OUTSIDE_SCOPE, records)
    if records and has_changed:
        context.report.note(
            f"The mirror holds {counted(documents, 'document')} of {counted(records, 'record')} outside its scope."
            " They stay. To remove them, run `mirror-spider prune`."
        )
