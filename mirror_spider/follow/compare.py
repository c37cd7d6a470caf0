"""`compare`: the differences between this mirror and another mirror or a snapshot. Nothing is written.

1. Equal hashes are the same copy. A copy that the other side's feed shows as replaced is the older one.
2. Only if the hashes do not decide are both copies read and verified. Pith signs each copy anew, so two that differ
   only in what it renews are the same. The newer of two others is the one that `follow` would keep.
3. A filter is judged by the signed record. A document that a paper's versions share goes with any of them.
"""

import heapq
import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.reader import FeedReader
from mirror_spider.feed.signing import load_upstream_key
from mirror_spider.follow.upstream import Unavailable, Upstream, upstream_address
from mirror_spider.ledger.database import scratch_database
from mirror_spider.mirror.copies import verified_or_none
from mirror_spider.mirror.decide import Evidence, precedence
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.pith import ArxivId, Document, Freshness, Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.run.context import Context
from mirror_spider.snapshots.inventory import HeldCopy, Inventory, OnProgress
from mirror_spider.snapshots.snapshot_file import BadSnapshot, load_snapshot
from mirror_spider.store.layout import FEED_HEAD, DocRef, document_of, documents_of_record
from mirror_spider.text import counted, redact
from mirror_spider.urls import is_http
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec

log = logging.getLogger(__name__)

COLUMNS = ("kind", "name", "arxiv", "difference")
_SCHEMA = """
    CREATE TABLE unequal (kind_order, pack, name, PRIMARY KEY (kind_order, pack, name)) WITHOUT ROWID;
    CREATE TABLE judged (number PRIMARY KEY, is_admitted) WITHOUT ROWID;
"""
_KINDS = tuple(Kind)
_BATCH = 64


class DifferenceKind(StrEnum):
    ONLY_HERE = "only_here"
    ONLY_THERE = "only_there"
    NEWER_HERE = "newer_here"
    NEWER_THERE = "newer_there"
    DIFFERS = "differs"
    WITHDRAWN_HERE = "withdrawn_here"
    WITHDRAWN_THERE = "withdrawn_there"


#: How the other side's copy stands to this mirror's.
_BY_FRESHNESS = {
    Freshness.SAME: None,
    Freshness.NEWER: DifferenceKind.NEWER_THERE,
    Freshness.STALE: DifferenceKind.NEWER_HERE,
    Freshness.CONFLICT: DifferenceKind.DIFFERS,
}


@dataclass(frozen=True)
class DifferenceRow:
    kind: Kind
    name: str
    arxiv: str | None
    difference: DifferenceKind


class OtherSide:
    """A snapshot has no feed. It then gives no documents and no withdrawals."""

    def __init__(self, address: str, inventory: Inventory, feed: FeedReader | None = None) -> None:
        self.address = address
        self.inventory = inventory
        self.feed = feed
        announced = feed.withdrawals().withdrawals if feed else ()
        self.withdrawals = WithdrawalLog.from_feed(announced)
        inventory.remove_withdrawn(self.withdrawals)
        self._pack: int | None = None
        self._bodies: dict[str, bytes] = {}

    def body(self, copy: HeldCopy) -> bytes | None:
        """The last pack is kept, so ask in the order of the packs."""
        if self.feed is None or copy.pack is None:
            return None
        if copy.pack != self._pack:
            contents = self.feed.contents(self.inventory.packs[copy.pack])
            self._bodies = {entry.sha256: body for entry, body in contents}
            self._pack = copy.pack
        return self._bodies.get(copy.sha256)


@contextmanager
def open_other_side(config: Config, argument: str, progress: OnProgress) -> Iterator[OtherSide]:
    """Whatever goes wrong with the other mirror while this is open becomes a `MirrorError`."""
    with ExitStack() as stack:
        inventory = stack.enter_context(closing(Inventory()))
        if _names_snapshot(argument):
            header = load_snapshot(argument, inventory)
            if fault := header.signature_fault([load_upstream_key(file) for file in config.upstream_key]):
                raise BadSnapshot(argument, fault)
            yield OtherSide(argument, inventory)
            return
        if config.offline and is_http(argument):
            raise UsageError(f"{redact(argument)} cannot be fetched with --offline.")
        context = Context.begin("compare", config)
        spec = worker_spec(config, "follow", upstream=upstream_address(argument, config))
        workers = stack.enter_context(closing(Workers(config, spec, context.stop)))
        upstream = Upstream(context, workers, add_findings=lambda _: None)
        try:
            feed = upstream.feed(fresh=True)
            inventory.read_feed(feed, progress)
            yield OtherSide(upstream.base, inventory, feed)
        except FeedError as error:
            raise MirrorError(
                f"The feed of {upstream.base} cannot be read: {error}.",
                "A run there may have just changed it. Try again, and then ask its operator.",
            ) from None
        except Unavailable:
            raise MirrorError(_why_unavailable(context, upstream.base)) from None


def _names_snapshot(argument: str) -> bool:
    if "://" in argument or argument.endswith(FEED_HEAD):
        return False
    path = os.path.expanduser(argument)
    if not os.path.exists(path):
        raise UsageError(f"There is no file or folder {argument}.", "Name a mirror or a snapshot.")
    return not os.path.isdir(path)


def _why_unavailable(context: Context, base: str) -> str:
    # The messages of `follow` speak of the quarantine, which this command does not write to.
    own = {
        "unsigned_feed": f"The feed's head at {base} is not signed by any --upstream-key.",
        "unreadable_feed": f"The feed's head at {base} is in a form that cannot be read.",
    }
    alarms = [own.get(alarm.reason, alarm.message) for alarm in context.report.alarms.values()]
    return " ".join(["Nothing could be compared.", *context.report.failures, *alarms])


class Comparison:
    def __init__(self, mirror: OpenMirror, other: OtherSide, scope: Scope, progress: OnProgress) -> None:
        self.mirror = mirror
        self.other = other
        self.scope = scope
        self.counts: Counter[DifferenceKind] = Counter()
        self._progress = progress
        self._here = Inventory()
        self._there = other.inventory
        self._db = scratch_database(_SCHEMA)

    def close(self) -> None:
        self._here.close()
        self._db.close()

    def rows(self) -> Iterator[DifferenceRow]:
        if faults := self._here.read_present(self.mirror, self._progress):
            lost = counted(len(faults), "document")
            log.warning("This mirror has lost or damaged %s. Check --trust, and run `audit --repair`.", lost)
        total = self._db.executemany(
            "INSERT OR IGNORE INTO unequal VALUES (?, ?, ?)", self._unequal()
        ).rowcount
        unequal = self._db.execute("SELECT kind_order, name FROM unequal ORDER BY kind_order, pack, name")
        done = 0
        while batch := unequal.fetchmany(_BATCH):
            for row in self._judge([DocRef(_KINDS[order], name) for order, name in batch]):
                self.counts[row.difference] += 1
                yield row
            done += len(batch)
            self._progress("Comparing", done, total, "documents")

    def _unequal(self) -> Iterator[tuple[int, int, str]]:
        """A row of the table `unequal` for each document that the sides do not both have with one hash."""
        for (key, _), sides in groupby(heapq.merge(self._here.hashes(), self._there.hashes())):
            if len(list(sides)) == 1:
                ref = document_of(key)
                assert ref
                there = self._there.get(ref)
                yield (
                    _KINDS.index(ref.kind),
                    -1 if there is None or there.pack is None else there.pack,
                    ref.name,
                )

    def _judge(self, refs: list[DocRef]) -> Iterator[DifferenceRow]:
        pairs = {ref: (self._here.get(ref), self._there.get(ref)) for ref in refs}
        by_hashes = {ref: self._by_hashes(*pair) for ref, pair in pairs.items()}
        unread = [ref for ref in refs if by_hashes[ref] is None]
        stored = dict(zip(unread, self.mirror.store.read_many([ref.key for ref in unread]), strict=True))
        for ref, (here, there) in pairs.items():
            if not self._is_admitted(ref):
                continue
            difference = by_hashes[ref]
            if difference is None:
                assert there
                difference = self._by_content(stored[ref], there)
            if difference:
                arxiv = self._paper_of(here, there)
                yield DifferenceRow(ref.kind, ref.name, arxiv.paper if arxiv else None, difference)

    def _paper_of(self, *copies: HeldCopy | None) -> ArxivId | None:
        for copy in filter(None, copies):
            withdrawal = self.mirror.withdrawals.covering(copy.name, None)
            if paper := copy.paper or arxiv_or_none(withdrawal and withdrawal.of_paper):
                return paper
        return None

    def _by_hashes(self, here: HeldCopy | None, there: HeldCopy | None) -> DifferenceKind | None:
        """None if the copies have to be read."""
        if there is None:
            assert here
            is_withdrawn = self.other.withdrawals.cover(here.name, here.paper)
            return DifferenceKind.WITHDRAWN_THERE if is_withdrawn else DifferenceKind.ONLY_HERE
        if here is None:
            is_withdrawn = self.mirror.withdrawals.cover(there.name, there.paper)
            return DifferenceKind.WITHDRAWN_HERE if is_withdrawn else DifferenceKind.ONLY_THERE
        is_old_there = self._here.has_replaced(there)
        is_old_here = self._there.has_replaced(here)
        if is_old_there != is_old_here:
            return DifferenceKind.NEWER_HERE if is_old_there else DifferenceKind.NEWER_THERE
        return None if self.other.feed else DifferenceKind.DIFFERS

    def _by_content(self, stored: bytes | None, there: HeldCopy) -> DifferenceKind | None:
        ours = verified_or_none(stored, self.mirror.keys, there.ref)
        theirs = verified_or_none(self.other.body(there), self.mirror.keys, there.ref)
        if ours and theirs:
            return _BY_FRESHNESS[precedence(theirs, ours, self._evidence_on(there.ref))]
        log.warning("%s does not verify %s. Check --trust.", there.key, "there" if ours else "here")
        return DifferenceKind.DIFFERS

    def _evidence_on(self, ref: DocRef) -> Evidence:
        evidence = Evidence(ref)
        if ref.kind == Kind.RECORD:
            bundle = DocRef(Kind.BUNDLE, ref.name)
            evidence.bundle = verified_or_none(self.mirror.store.read(bundle.key), self.mirror.keys, bundle)
        return evidence

    def _is_admitted(self, ref: DocRef) -> bool:
        if not self.scope.is_partial:
            return True
        if not ref.kind.is_named_by_paper:
            return self._admits_record(ref.name)
        numbers = {*self._here.numbers_of(ref.name), *self._there.numbers_of(ref.name)}
        if not numbers:  # a snapshot does not say which records belong to a paper
            return self.other.feed is None
        return any(map(self._admits_record, numbers))

    def _admits_record(self, number: str) -> bool:
        """A record that cannot be read is admitted, so that no difference is hidden."""
        row = self._db.execute("SELECT is_admitted FROM judged WHERE number = ?", (number,)).fetchone()
        if row:
            return bool(row[0])
        document = self._any_document_of(number)
        is_admitted = document is None or self.scope.admits(document)
        self._db.execute("INSERT INTO judged VALUES (?, ?)", (number, is_admitted))
        return is_admitted

    def _any_document_of(self, number: str) -> Document | None:
        for ref in documents_of_record(number, None):
            body = self.mirror.store.read(ref.key)
            there = self._there.get(ref)
            if body is None and there:
                body = self.other.body(there)
            if document := verified_or_none(body, self.mirror.keys, ref):
                return document
        return None
