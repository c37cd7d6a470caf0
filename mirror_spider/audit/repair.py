"""`audit --repair`: from the mirror's own copies first, and then from the sources."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.wanted_documents import fetch_documents, target_for
from mirror_spider.feed.compaction import LivePack
from mirror_spider.feed.format import PackRef
from mirror_spider.ledger.wanted import Want
from mirror_spider.mirror.copies import history_key_of
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.pith import Document
from mirror_spider.run.details import Fault
from mirror_spider.run.recovery import packed_copies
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
    refs = list(by_document)
    unmended: list[DocRef] = []
    lost: list[Fault] = []
    for start in range(0, len(refs), _AT_ONCE):
        if run.stop.requested():
            return lost
        batch = refs[start : start + _AT_ONCE]
        packed = _copies_in_packs(run, batch)
        lost += _mend_history(run, [fault for ref in batch for fault in by_document[ref]], packed)
        unmended += _mend_documents(run, batch, packed)
        run.tick()
    apply_withdrawals(run.mirror, everything=any(fault.reason == "withdrawn" for fault in faults))
    _fetch_from_sources(run, unmended)
    # This comes last, because until here a damaged pack's neighbours may have been the only good copies.
    damaged = {fault.key for fault in faults if fault.reason in ("damaged_pack", "damaged_feed")}
    if damaged:
        run.mirror.feed.discard(damaged, run.mirror.withdrawals.announced())
    return lost


def _copies_in_packs(run: Run, refs: Sequence[DocRef]) -> dict[DocRef, list[Document]]:
    """The valid copies in this mirror's own packs, oldest first."""
    by_pack: dict[PackRef, list[DocRef]] = defaultdict(list)
    for ref in refs:
        for row in run.ledger.packs.holding(*ref):
            by_pack[LivePack.from_row(row).reference].append(ref)
    copies = defaultdict(list)
    for pack in sorted(by_pack, key=lambda pack: pack.first_serial):
        for ref, document in packed_copies(run.mirror, pack, by_pack[pack]).items():
            copies[ref].append(document)
    return copies


def _mend_history(run: Run, faults: Sequence[Fault], packed: dict[DocRef, list[Document]]) -> list[Fault]:
    store = run.mirror.store
    by_key = {history_key_of(copy): copy for copies in packed.values() for copy in copies}
    lost = []
    for fault in faults:
        ref = document_of(fault.key)
        if ref is None or not is_history(fault.key) or fault.reason == "withdrawn":
            continue
        if fault.key in by_key:
            store.put(fault.key, by_key[fault.key].raw)
        elif fault.reason == "missing" and store.get(fault.key) is None:
            # No source serves a replaced copy, and an alarm that can never end would hide the next one.
            run.ledger.holdings.forget_history(ref.name, fault.key)
            detail = "no copy is left in this mirror. Restore it from a backup; it is not reported again"
            lost.append(Fault(fault.key, "lost", detail))
    return lost


def _mend_documents(run: Run, refs: Sequence[DocRef], packed: dict[DocRef, list[Document]]) -> list[DocRef]:
    """Gives those for which the mirror has no sound copy."""
    mirror = run.mirror
    results = mirror.reconcile(refs, {ref: copies[-1] for ref, copies in packed.items()}, at_rest=True)
    run.report_mending()
    unmended = []
    for ref, result in zip(refs, results, strict=True):
        if result.lost:
            run.ledger.wanted.add(ref, Want.LOST)
        if result.holding is None and not mirror.withdrawals.cover(ref.name, None):
            unmended.append(ref)
    return unmended


def _fetch_from_sources(run: Run, refs: Sequence[DocRef]) -> None:
    if not refs or run.config.offline:
        return
    with run.workers("sync") as workers:
        crawl = Crawl(run, workers)
        fetch_documents(run, crawl, {ref: target_for(run, ref) for ref in refs})
        crawl.conclude()
