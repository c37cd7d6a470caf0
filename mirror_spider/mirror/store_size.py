"""How much a store takes up, with its copies, history, feed and pages."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Kind
from mirror_spider.store.base import Store
from mirror_spider.store.layout import FEED_FILES, HISTORY, LOOKUP_SHARDS, Role, classify

#: A store of up to this many objects is listed whole. A bucket gives 1,000 for each request.
LISTED_WHOLE = 20_000
#: Pith Numbers are hashes, so the first objects of a listing are a fair sample.
_SAMPLE = 3000


@dataclass(frozen=True)
class StoreSize:
    objects: int
    bytes: int
    #: True if the sizes of the states and of the history come from a sample.
    is_estimate: bool = False


def measure_store(mirror: OpenMirror, ledger: Ledger, listed_whole: int = LISTED_WHOLE) -> StoreSize:
    store = mirror.store
    documents = ledger.tally("documents")
    sizes = ledger.tally("bytes")
    if sum(documents.values()) <= listed_whole:
        listed = [item.size for item in islice(store.scan(), listed_whole + 1)]
        if len(listed) <= listed_whole:
            return StoreSize(len(listed), sum(listed))

    total = Counter(objects=sum(documents.values()), bytes=sum(sizes.values()))
    if mirror.descriptor.layout == "full":
        bundles = documents.get(Kind.BUNDLE, 0)
        states = round(bundles * _mean_size(store, "pith/", Role.STATE))
        total.update(objects=2 * bundles, bytes=sizes.get(Kind.BUNDLE, 0) + states)
    replaced = ledger.count_history()
    total.update(objects=replaced, bytes=round(replaced * _mean_size(store, HISTORY)))
    for prefix in (FEED_FILES, LOOKUP_SHARDS):
        for item in store.scan(prefix):
            total.update(objects=1, bytes=item.size)
    return StoreSize(total["objects"], total["bytes"], is_estimate=True)


def _mean_size(store: Store, prefix: str, role: Role | None = None) -> float:
    sizes = []
    for item in islice(store.scan(prefix), _SAMPLE):
        found = classify(item.key)
        if found and role in (None, found[0]):
            sizes.append(item.size)
    return sum(sizes) / len(sizes) if sizes else 0
