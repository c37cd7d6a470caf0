"""An upstream that lives in the test's own process, and publishes whatever it is given without verifying it."""

import base64
import hashlib
import json
import time
import uuid
from datetime import datetime
from random import Random

import pytest

from mirror_spider.errors import StoreError
from mirror_spider.feed import format as feed
from mirror_spider.feed.reader import FeedReader, read_head
from mirror_spider.feed.writer import FeedWriter
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.simulator import Site
from mirror_spider.store.base import Listed, Store, Stored, Write
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import FEED_HEAD, DocRef, key_for
from tests.support.cli import Mirror

USUAL_KINDS = (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)


class MemoryStore(Store):
    """Spares thousands of runs their disk syncs, and logs the writes."""

    address = "memory"
    upload = download = open = prepare = None

    def __init__(self):
        super().__init__()
        self.objects, self.written, self.refused = {}, [], None

    def get(self, key):
        return Stored(self.objects[key], "") if key in self.objects else None

    def get_many(self, keys):
        return list(map(self.get, keys))

    def put_many(self, writes):
        for write in writes:
            if write.key == self.refused:
                raise StoreError("The store is gone.")
            self.objects[write.key] = write.body
            self.written.append(write.key)
        return [""] * len(writes)

    def delete_many(self, keys):
        for key in keys:
            self.objects.pop(key, None)

    def scan(self, prefix="", after=""):
        return iter([Listed(key, 0, "") for key in sorted(self.objects) if key.startswith(prefix)])


def document(index, revision=0, size=0):
    name = base64.b32encode(Random(index).randbytes(17)).decode()[:26]
    return Kind.BUNDLE, name, f'{{"index": {index},\n"revision": {revision}}}'.encode().ljust(size)


def documents(indexes, revision=0):
    return [document(index, revision) for index in indexes]


class FeedSource:
    def __init__(self, store, registry=None, limits=LIMITS, clock=time.time):
        self.store, self.registry, self.limits, self.clock = store, registry, limits, clock
        self.key = None
        self.has_written = False
        self.ledger = Ledger(None)
        self.mirror_id = uuid.uuid4().hex
        self.withdrawals = WithdrawalLog()

    def put(self, documents, paper=None):
        """Store and enter documents, given as kind, name and bytes. The feed says that they are of `paper`."""
        arxiv = ArxivId(paper, 1) if paper else None
        self.store.put_many([Write(key_for(kind, name), body) for kind, name, body in documents])
        for kind, name, body in documents:
            known = Fingerprint(hashlib.sha256(body).digest(), 0, None)
            self.ledger.holdings.note(
                StoredDocument(kind, name, known, "", len(body), arxiv, (), "", ()), 0, 0
            )

    def writer(self, thorough=False):
        writer = FeedWriter(self.store, self.ledger, self.mirror_id, self.limits, self.clock)
        writer.prepare(self.key)
        assert writer.open(lambda: False, thorough=thorough)
        if thorough or not self.has_written:
            writer.check_files()
        self.has_written = True
        return writer

    def publish(self, documents=(), *, thorough=False, stopping=False, paper=None):
        """One good run. Gives its head."""
        self.put(documents, paper)
        self.ledger.set(meta.CURRENT_AS_OF, self.clock())
        self.writer(thorough).publish(self.withdrawals.announced(), renew=True, should_stop=lambda: stopping)
        return self.head

    def purge(self, kind, name, withdrawals):
        gone = {DocRef(kind, name)}
        self.writer().purge(gone, self.ledger.packs.holding(gone), withdrawals)

    def offer(self, papers, kinds=USUAL_KINDS):
        return self.publish(self.documents(papers, kinds))

    def documents(self, papers, kinds=USUAL_KINDS):
        return [
            (
                kind,
                paper.arxiv if kind.is_named_by_paper else paper.number,
                getattr(self.registry, kind)(paper),
            )
            for kind in kinds
            for paper in papers
        ]

    @property
    def head(self):
        return read_head(self.store)

    def packs(self, kind=None, after=-1):
        packs = FeedReader.of_store(self.store).packs(after)
        return [pack for pack in packs if kind in (None, pack.kind)]

    def back_up(self):
        """Gives a function that brings back the store and the ledger as they are now."""
        objects = [Write(item.key, self.store.read(item.key)) for item in self.store.scan()]
        ledger, withdrawals = self.ledger._db.serialize(), self.withdrawals

        def restore():
            self.store.delete_many([item.key for item in self.store.scan()])
            self.store.put_many(objects)
            self.ledger._db.deserialize(ledger)
            self.withdrawals = withdrawals

        return restore

    def edit_head(self, **changes):
        head = json.loads(self.store.read(FEED_HEAD)) | changes
        self.store.put(FEED_HEAD, json.dumps(head, default=datetime.isoformat).encode())


def feed_contents(store):
    """The latest bytes of each document in a store's feed, by kind and name."""
    contents = [
        (entry.serial, pack.kind, entry.name, body)
        for pack in FeedReader.of_store(store).packs()
        for entry, body in feed.read_pack(pack, store.read(pack.key))
    ]
    return {(kind, name): body for _, kind, name, body in sorted(contents)}


def asked(site):
    """The paths that a site was asked for since the last call, apart from robots.txt."""
    paths = [request.path for request in site.log if request.path != "/robots.txt"]
    site.clear_log()
    return paths


@pytest.fixture
def upstream(tmp_path, registry):
    return FeedSource(FolderStore(tmp_path / "upstream"), registry)


@pytest.fixture
def served(tmp_path):
    """The upstream behind a plain static server."""
    with Site.static(tmp_path / "upstream") as site:
        yield site


@pytest.fixture
def follower(tmp_path, registry):
    return Mirror(tmp_path / "follower", registry)
