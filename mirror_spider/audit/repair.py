"""`audit --repair`: from the mirror's own copies first, and then from the sources."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mirror_spider.batching import batches
from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.wanted_documents import fetch_documents, target_for
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.run.details import Fault
from mirror_spider.run.recovery import mend_history, packed_copies
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import DocRef, document_of, is_history

_AT_ONCE = 200


def repair(run: Run, faults: Collection[Fault]) -> list[Fault]:
    """Gives the faults that nothing can mend, and that no later audit will find."""
    by_document: dict[DocRef, list[Fault]] = defaultdict(list)
    for fault in faults:
        ref = document_of(fault.key)
        if ref and fault.reason != "unknown_object":
            by_document[ref].append(fault)
    unmended: list[DocRef] = []
    lost: list[Fault] = []
    for batch in batches(by_document, _AT_ONCE):
        if run.stop.requested():
            return lost
        lost += _mend_history(run, [fault for ref in batch for fault in by_document[ref]])
        unmended += _mend_documents(run, batch)
        run.tick()
    apply_withdrawals(run.mirror, everything=any(fault.reason == "withdrawn" for fault in faults))
    _fetch_from_sources(run, unmended)
    # This comes last, because until here a damaged pack's neighbours may have been the only good copies.
    damaged = {fault.key for fault in faults if fault.reason in ("damaged_pack", "damaged_feed")}
    if damaged:
        run.mirror.feed.discard(damaged, run.mirror.withdrawals.announced())
    return lost


def _mend_history(run: Run, faults: Sequence[Fault]) -> list[Fault]:
    lost = []
    for key in mend_history(run.mirror, [fault.key for fault in faults if is_history(fault.key)]):
        if run.mirror.store.get(key) is None:
            # No source serves a replaced copy, and an alarm that can never end would hide the next one.
            run.ledger.history.forget(key)
            detail = (
                "no copy is left in this mirror. Restore it from a backup, or with `follow --from-start` from a"
                " mirror that has it. It is not reported again"
            )
            lost.append(Fault(key, "lost", detail))
    return lost


def _mend_documents(run: Run, refs: Sequence[DocRef]) -> list[DocRef]:
    """Gives those for which the mirror has no sound copy."""
    mirror = run.mirror
    results = mirror.reconcile(
        refs, {DocRef.of(copy): copy for copy in packed_copies(mirror, refs)}, at_rest=True, should_exist=True
    )
    run.report_mending()
    unmended = []
    for ref, result in zip(refs, results, strict=True):
        if result.holding is None and not mirror.withdrawals.cover(ref.name, None):
            unmended.append(ref)
    return unmended


def _fetch_from_sources(run: Run, refs: Sequence[DocRef]) -> None:
    if not refs or run.config.offline:
        return
    with run.workers("sync") as workers:
        crawl = Crawl(run, workers)
        fetch_documents(run, crawl, {ref: target_for(run.ledger, ref) for ref in refs})
        crawl.conclude()
