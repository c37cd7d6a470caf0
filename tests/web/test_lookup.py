"""The look-up index always says what the ledger says, for the fewest writes."""

import json
import random
from contextlib import suppress

import pytest

from mirror_spider.errors import StoreError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.pith.ids import number_from_digest
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import LOOKUP_ROOT, LOOKUP_SHARDS, DocRef, history_key
from mirror_spider.web.lookup_index import publish_lookup


class Watched(FolderStore):
    """It counts its writes, and fails once `steps` changes have been made."""

    writes, steps = 0, float("inf")

    def put_many(self, writes):
        self._step()
        self.writes += len(writes)
        return super().put_many(writes)

    def delete_many(self, keys):
        self._step()
        super().delete_many(keys)

    def _step(self):
        self.steps -= 1
        if self.steps < 0:
            raise StoreError("cut short")


@pytest.fixture
def store(tmp_path):
    return Watched(tmp_path)


def add(ledger, rng, arxiv):
    number = number_from_digest(rng.randbytes(32))
    held = StoredDocument(Kind.BUNDLE, number, Fingerprint(b"", 0, None), "", 0, arxiv, "", "", ())
    ledger.holdings.note(held, 0, 0)
    return number


def published(store):
    shards = json.loads(store.read(LOOKUP_ROOT))["shards"]
    keys = [f"{LOOKUP_SHARDS}{shard['name']}.json" for shard in shards]
    assert sorted(keys) == [item.key for item in store.scan(LOOKUP_SHARDS)]
    parts = [json.loads(store.read(key))["entries"] for key in keys]
    # So that the root names nothing that is no longer held.
    assert [shard["start"] for shard in shards] == [min(part) if at else "" for at, part in enumerate(parts)]
    entries = [entry for part in parts for entry in part.items()]
    assert entries == sorted(entries)
    return dict(entries)


def test_it_follows_additions_removals_kills_and_damage(store):
    rng, ledger, held = random.Random(0), Ledger(None), {}
    for _ in range(60):
        for _ in range(rng.randrange(6)):
            paper = rng.choice(
                [f"2401.0{rng.randrange(3)}00{rng.randrange(9)}", f"hep-th/980200{rng.randrange(9)}"]
            )
            arxiv = rng.choice([None, *(ArxivId(paper, version) for version in (1, 2, 10))])
            held[add(ledger, rng, arxiv)] = arxiv, []
        for number in rng.sample(sorted(held), min(len(held), rng.randrange(4))):
            if rng.random() < 0.7:
                ledger.holdings.forget(Kind.BUNDLE, number)
                del held[number]
            else:
                held[number][1].append(rng.randbytes(32).hex())
                ledger.history.note(DocRef(Kind.BUNDLE, number), history_key(number, held[number][1][-1]))
                ledger.history.note(DocRef(Kind.RECORD, number), history_key(number, "0" * 64, Kind.RECORD))
        if rng.random() < 0.3:
            store.steps = rng.randrange(3)
            with suppress(StoreError):
                publish_lookup(store, ledger, 6)
            store.steps = float("inf")
            continue
        if rng.random() < 0.3:
            store.put(rng.choice([LOOKUP_ROOT, *(item.key for item in store.scan(LOOKUP_SHARDS))]), b"{")
        publish_lookup(store, ledger, 6)

        expected = {number: sorted(history) for number, (_, history) in held.items()}
        versions = sorted(
            ((a.version, number, a.paper) for number, (a, _) in held.items() if a), reverse=True
        )
        for version, number, paper in versions:
            expected.setdefault(f"arxiv:{paper}", []).append(f"{version}:{number}")
        assert published(store) == expected


def test_it_writes_only_the_shards_that_changed(store):
    rng, ledger = random.Random(0), Ledger(None)
    for serial in range(10_000):
        add(ledger, rng, ArxivId(f"2401.{serial:05}", 1))
    publish_lookup(store, ledger)
    assert len(published(store)) == 20_000 and 4 < store.writes <= 10_000 // 1000
    store.writes = 0
    publish_lookup(store, ledger)
    assert store.writes == 0
    add(ledger, rng, ArxivId("2402.00001", 1))
    publish_lookup(store, ledger)
    assert store.writes == 3  # the number's shard, the paper's, and the root
