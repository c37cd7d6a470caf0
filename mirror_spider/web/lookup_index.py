"""The look-up index, by which a page finds an arXiv id or a short number on a static host.

It is one sorted list, cut into shards. The root gives each shard's first key. A shard is named by its hash, so
a reader never gets half of a publication, and only the shards with a change are read from the ledger again.

The index is not signed, so the page confirms each answer in the bundle. These are its files:

    lookup.json         {"shards": [{"start": FIRST_KEY, "name": NAME, "size": BYTES}]}
    lookup/NAME.json    {"entries": {"ID": ["SHA256 of a replaced bundle"], "arxiv:1904.01631": ["2:ID", "1:ID"]}}
"""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import orjson

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.lookup import END, Entry
from mirror_spider.limits import LIMITS
from mirror_spider.store.base import Store, Write
from mirror_spider.store.layout import LOOKUP_ROOT, LOOKUP_SHARDS, classify

#: The hash of the root that was written last.
_PUBLISHED = meta.MetaKey[str | None]("lookup", str | None)
_WRITTEN_AT_ONCE = 32


@dataclass(frozen=True)
class Shard:
    #: Its first key; empty for the first shard.
    start: str
    name: str
    size: int

    @property
    def key(self) -> str:
        return f"{LOOKUP_SHARDS}{self.name}.json"


def publish_lookup(
    store: Store, ledger: Ledger, shard_entries: int = LIMITS.lookup_shard_entries
) -> list[str]:
    """Bring the index into line with the ledger, and mend what is missing. Gives the keys that it deleted."""
    root = store.read(LOOKUP_ROOT)
    stored = {item.key: item.size for item in store.scan(LOOKUP_SHARDS) if classify(item.key)}
    # Any other root than the one that this ledger wrote tells nothing about what has changed since.
    is_known = root is not None and _name(root) == ledger.get(_PUBLISHED)
    old = [Shard(**shard) for shard in orjson.loads(root)["shards"]] if root and is_known else []
    old = old or [Shard("", "", -1)]
    starts = [shard.start for shard in old]
    changed = {
        position
        for prefix in ledger.lookup.changed_prefixes()
        for position in range(bisect_right(starts, prefix) - 1, bisect_left(starts, prefix + END))
    }

    shards: list[Shard] = []
    writes: list[Write] = []
    for position, (shard, end) in enumerate(zip(old, [*starts[1:], END], strict=True)):
        if position not in changed and stored.get(shard.key) == shard.size:
            shards.append(shard)
            continue
        for entries in _cut(ledger.lookup.entries(shard.start, end), shard_entries):
            body = orjson.dumps({"entries": dict(entries)})
            shards.append(Shard(entries[0][0], _name(body), len(body)))
            if stored.get(shards[-1].key) != len(body):
                writes.append(Write(shards[-1].key, body))
            if len(writes) == _WRITTEN_AT_ONCE:
                store.put_many(writes)
                writes = []
    if writes:
        store.put_many(writes)

    shards[:1] = [Shard("", first.name, first.size) for first in shards[:1]]
    new_root = orjson.dumps({"shards": shards})
    if new_root != root:
        store.put(LOOKUP_ROOT, new_root)
    if unlisted := sorted(stored.keys() - {shard.key for shard in shards}):
        store.delete_many(unlisted)
    with ledger.transaction():
        ledger.set(_PUBLISHED, _name(new_root))
        ledger.lookup.mark_published()
    return unlisted


def _cut(entries: Iterable[Entry], most: int) -> Iterator[list[Entry]]:
    """Too long a list is cut into halves of the limit, which leaves each room to grow."""
    pending: list[Entry] = []
    for entry in entries:
        pending.append(entry)
        if len(pending) > most:
            yield pending[: most // 2]
            del pending[: most // 2]
    if pending:
        yield pending


def _name(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:32]
