"""The work of `audit`: finding what there is to check, and having it checked. It changes nothing in the store."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

from mirror_spider.audit.examine import AuditResult, Subject
from mirror_spider.audit.tasks import AuditGroups, AuditPack
from mirror_spider.feed import format as feed
from mirror_spider.feed.compaction import OwnPack
from mirror_spider.feed.format import Entry, FeedError, PackRef
from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.rows import Fingerprint, arxiv_in
from mirror_spider.mirror.last_writer import has_seen_the_end, read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.verified import VerifiedCopies
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.run.context import Context
from mirror_spider.run.details import Fault
from mirror_spider.store.layout import (
    COPY_ROLES,
    FEED_HEAD,
    DocRef,
    Role,
    classify,
    document_of,
    is_clutter,
)
from mirror_spider.workers.dispatch import Workers
from mirror_spider.workers.spec import worker_spec
from mirror_spider.workers.task import TaskResult

_BATCH = 250
# Everything that mentions a document, from the store's listing, the ledger and the feed, to be read in order.
_SCHEMA = "CREATE TABLE mentions (name TEXT, kind TEXT, origin TEXT, value, rank REAL, key_id TEXT)"
_Mention = tuple[str, str, str, object, float, str | None]
#: Checking a hash takes about this share of the time of verifying.
_COST_OF_FIXITY = 0.1

#: Whether a document's name, or a pack's path, is to be checked.
Selection = Callable[[str], bool]


def find_faults(context: Context, selected: Selection) -> tuple[AuditResult, str | None]:
    """Also gives the last name that was checked, if the search was cut short."""
    with reading(context.config) as mirror:
        writer = read_last_writer(mirror.store)
        audit = _Audit(context, mirror, selected)
        if context.config.fixity and not audit.has_recorded_hashes:
            context.report.note(
                "No ledger has the hashes of this mirror's verified documents, so all are verified."
            )
        result = audit.run(leave_time=context.config.repair)
        if writer.finished and read_last_writer(mirror.store) == writer:
            return result, audit.stopped_after
    if result.faults and not context.stop.requested():
        # A run is at work beside this one. What it was in the middle of writing is no fault.
        result.faults = look_again(context, result.faults).faults
    context.report.note(
        "Another run is at work, or the last one was killed. The feed and the ledger may lag behind the store"
        " until a run ends, so that was not counted as a fault."
    )
    return result, audit.stopped_after


def names_in(faults: Collection[Fault]) -> set[str]:
    return {ref.name if (ref := document_of(fault.key)) else fault.key for fault in faults}


def look_again(context: Context, faults: Collection[Fault]) -> AuditResult:
    names = names_in(faults)
    with reading(context.config) as mirror:
        result = _Audit(context, mirror, names.__contains__).run()
    # A look that was cut short clears nothing.
    return AuditResult(faults=list(faults)) if context.stop.requested() else result


class _Audit:
    def __init__(self, context: Context, mirror: OpenMirror, selected: Selection) -> None:
        self._context = context
        self._mirror = mirror
        self._store = mirror.store
        self._ledger = ledger = mirror.ledger
        self._selected = selected
        self._db = scratch_database(_SCHEMA)
        self._result = AuditResult()
        writer = read_last_writer(self._store)
        self._at_rest = writer.finished
        self._ledger_is_current = has_seen_the_end(ledger, writer)
        self._verified = VerifiedCopies(ledger, mirror.keys) if ledger and context.config.fixity else None
        self._of_withdrawn_papers = self._names_of_withdrawn_papers()
        self._feed_is_whole = True
        self._listed = 0
        self._listed_packs: set[str] = set()
        #: The last name that was checked, until all have been. Packs go by their keys, which sort first.
        self.stopped_after: str | None = ""

    @property
    def has_recorded_hashes(self) -> bool:
        return self._verified is not None and self._verified.knows_a_key

    def run(self, *, leave_time: bool = False) -> AuditResult:
        """`leave_time`: once there is a fault, keep half of `--max-time` for mending."""
        context = self._context
        spec = worker_spec(context.config, mirror=self._mirror)
        workers = Workers(context.config, spec, context.stop, mirror=self._mirror)
        try:
            packs = self._read_feed()
            self._mention(self._ledger_mentions())
            self._mention(self._store_mentions())
            cost = _COST_OF_FIXITY if self.has_recorded_hashes else 1
            workers.use_cores(int(cost * self._listed))
            recorded = self._recorded_packs()
            tasks: Iterator[AuditPack | AuditGroups] = chain(
                (
                    AuditPack(pack, hash_is_enough=pack in recorded)
                    for pack in sorted(packs, key=lambda pack: pack.key)
                    if self._selected(pack.key)
                ),
                self._batches(),
            )
            take = partial(self._take, tasks, leave_time)
            for results in workers.dispatch(take, spread=True, per_process=2):
                self._receive(results)
            if workers.abandoned:
                self.stopped_after = ""
        finally:
            workers.close()
        self._result.faults = sorted(set(self._result.faults), key=lambda fault: (fault.key, fault.reason))
        return self._result

    def _recorded_packs(self) -> set[PackRef]:
        if self._ledger is None or self._verified is None:
            return set()
        return {OwnPack.from_row(row).reference for row in self._ledger.packs.all()}

    def _names_of_withdrawn_papers(self) -> set[str]:
        """A hash does not show which paper a document is about, so these are verified even with `--fixity`."""
        names: set[str] = set()
        for target in self._mirror.withdrawals.targets:
            arxiv = arxiv_in(target)
            if arxiv and self._ledger:
                names.update([arxiv.paper, *self._ledger.holdings.versions_of(ArxivId(arxiv.paper))])
        return names

    def _take(
        self, tasks: Iterator[AuditPack | AuditGroups], leave_time: bool, room: int
    ) -> list[AuditPack | AuditGroups]:
        if leave_time and self._result.faults and self._context.stop.is_past_half_time():
            return []
        taken = list(islice(tasks, room))
        for task in taken:
            self.stopped_after = task.pack.key if isinstance(task, AuditPack) else task.subjects[-1].ref.name
        if len(taken) < room:
            self.stopped_after = None
        return taken

    def _receive(self, results: list[TaskResult[AuditResult]]) -> None:
        for done in results:
            self._result.objects += done.result.objects
            self._result.faults += done.result.faults
            self._result.revoked_history += done.result.revoked_history
        self._context.progress.update("Verifying", self._result.objects, self._listed, "objects")

    def _mention(self, rows: Iterator[_Mention]) -> None:
        self._db.executemany(
            "INSERT INTO mentions VALUES (?, ?, ?, ?, ?, ?)", (row for row in rows if self._selected(row[0]))
        )

    def _fault(self, key: str, reason: str, detail: str) -> None:
        self._result.faults.append(Fault(key, reason, detail))

    def _store_mentions(self) -> Iterator[_Mention]:
        has_copies = self._mirror.descriptor.layout == "full"
        for count, item in enumerate(self._store.scan(), 1):
            if count % 1000 == 0:
                self._context.progress.update("Listing the store", count, None, "objects")
                if self._context.stop.requested():
                    return
            found = classify(item.key)
            if is_clutter(item.key):
                continue
            if found is None or (found[0] in COPY_ROLES and not has_copies):
                self._fault(item.key, "unknown_object", "no run of this mirror wrote it; it is never deleted")
            elif found[0] == Role.FEED_FILE:
                self._check_unlisted_pack(item.key)
            elif subject := document_of(item.key):
                self._listed += self._selected(subject[1])
                is_history = found[0] == Role.HISTORY
                yield (
                    subject[1],
                    subject[0],
                    Role.HISTORY if is_history else "store",
                    item.key if is_history else None,
                    0,
                    None,
                )

    def _check_unlisted_pack(self, key: str) -> None:
        """One that the head has dropped, or that a backup has brought back, is still served."""
        withdrawals = self._mirror.withdrawals
        if key in self._listed_packs or not (
            key.endswith(".zst") and withdrawals.withdrawals and self._selected(key)
        ):
            return
        if self._has_withdrawn(feed.entries_in(self._store.read(key) or b"")):
            self._fault(key, "withdrawn", "the pack holds a document that is withdrawn")

    def _has_withdrawn(self, entries: Iterable[Entry]) -> bool:
        return any(self._mirror.withdrawals.cover(entry.name, entry.arxiv_id) for entry in entries)

    def _ledger_mentions(self) -> Iterator[_Mention]:
        if self._ledger is None:
            return
        for name, kind, digest, stamp, key_id, in_feed in self._ledger.holdings.everything():
            yield name, kind, "ledger" if in_feed else "ledger, unpublished", digest, stamp, key_id
        if self._ledger_is_current:
            for key in self._ledger.history.keys_between():
                if subject := document_of(key):
                    yield subject[1], subject[0], Role.HISTORY, key, 0, None

    def _read_feed(self) -> list[PackRef]:
        try:
            reader = FeedReader.of_mirror(self._store, self._mirror.descriptor.mirror_id)
            packs = reader.packs()
            reader.withdrawals()
        except FeedError as error:
            self._feed_is_whole = False
            if self._at_rest or self._store.get(FEED_HEAD):
                self._fault(FEED_HEAD, "damaged_feed", f"the head, or a list that it names: {error}")
            return []
        readable = []
        for pack in packs:
            try:
                entries = reader.index(pack)
            except FeedError as error:
                self._feed_is_whole = False
                self._fault(pack.index.key, "damaged_pack", str(error))
                continue
            readable.append(pack)
            self._listed_packs.add(pack.key)
            self._mention(
                (item.name, pack.kind, "feed", bytes.fromhex(item.sha256), item.serial, None)
                for item in entries
            )
            if self._has_withdrawn(entries):
                self._fault(pack.key, "damaged_pack", "the pack holds a document that is withdrawn")
        return readable

    def _batches(self) -> Iterator[AuditGroups]:
        rows = self._db.execute(
            "SELECT name, kind, origin, value, rank, key_id FROM mentions ORDER BY name, kind, rank"
        )
        subjects = (
            self._subject(Kind(kind), name, group)
            for (name, kind), group in groupby(rows, lambda row: row[:2])
        )
        batch: list[Subject] = []
        for subject in subjects:
            if len(batch) >= _BATCH and subject.ref.name != batch[-1].ref.name:  # a stop falls between names
                yield AuditGroups(batch)
                batch = []
            batch.append(subject)
        if batch:
            yield AuditGroups(batch)

    def _subject(self, kind: Kind, name: str, rows: Iterable[tuple[Any, ...]]) -> Subject:
        history = set()
        known = None
        in_feed = None
        is_published = True
        for _, _, origin, value, rank, key_id in rows:
            if origin == Role.HISTORY:
                history.add(value)
            elif origin == "feed":
                in_feed = value  # The last row has the highest serial.
            elif origin != "store":
                known = Fingerprint(value, rank, key_id)
                is_published = origin == "ledger"

        subject = Subject(DocRef(kind, name), sorted(history))
        if self._ledger_is_current:
            subject.known = known
            subject.digests["ledger"] = known.digest if known else None
        if self._at_rest and self._feed_is_whole and (is_published or not self._ledger_is_current):
            subject.digests["feed"] = in_feed
        is_valid = known and self._verified and self._verified.still_holds(kind, known)
        if is_valid and name not in self._of_withdrawn_papers:
            subject.verified = known
        return subject
