"""A follower's tasks: download one pack of the upstream, then verify and write the documents that are wanted."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mirror_spider.batching import batches_by_size
from mirror_spider.feed.format import Entry, FeedError, PackRef, read_pack
from mirror_spider.items import DocumentItem, Expectation
from mirror_spider.ledger.rows import Fingerprint, FromPack
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.mirror.decide import Action
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.write import Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Reason, Rejected
from mirror_spider.pith.verification import claims_of
from mirror_spider.store.layout import key_for
from mirror_spider.workers.task import FirstStep, Task
from mirror_spider.workers.worker import Worker

_CHUNK_BYTES = 3 * MIB  # a parsed document takes several times its size
#: Faults of one large file, which its documents need not share.
_WILL_NOT_ARRIVE = (
    FetchReason.TOO_LARGE,
    FetchReason.TIMEOUT,
    FetchReason.CUT_SHORT,
    FetchReason.BAD_REPLY,
)


@dataclass
class PackResult:
    pack: PackRef
    taken: list[tuple[Entry, Written]] = field(default_factory=list)
    #: The coordinator reports these, since only it knows whether a later entry follows.
    rejected: list[tuple[Entry, Problem]] = field(default_factory=list)
    #: Why the pack could not be used at all.
    fault: Problem | None = None
    #: The pack is missing or wrong, or will not arrive, so that asking for it again will not help.
    damaged: bool = False
    #: The serial up to which its entries have been dealt with. None if none has.
    read_up_to: int | None = None
    #: By the serial of a rejected entry, the ids of its keys that no trust file names.
    unknown_keys: dict[int, list[str]] = field(default_factory=dict)
    ignored: list[Entry] = field(default_factory=list)


@dataclass(frozen=True)
class TakePack(Task[PackResult]):
    pack: PackRef
    #: Entries up to this serial were read before.
    after: int
    ignored: Ignored = field(default_factory=Ignored)
    #: What the ledger says of the pack's documents, where its index was read beforehand.
    known: dict[str, Fingerprint] = field(default_factory=dict)
    #: The only names to take, if not all.
    wanted: frozenset[str] | None = None
    #: Whether the documents that are not `known` are unlikely to be in the store.
    probably_new: bool = False
    #: See `FromPack`.
    only_follows: bool = False
    #: `DownloadPack` fills this in. It stays None if the upstream has no such file.
    packed: bytes | None = field(default=None, repr=False)

    def ignores(self, entry: Entry) -> bool:
        return bool(self.ignored) and self.ignored.cover(entry.name, entry.arxiv_id)

    def wants(self, entry: Entry) -> bool:
        is_wanted = self.wanted is None or entry.name in self.wanted
        return entry.serial > self.after and is_wanted and not self.ignores(entry)

    async def run(self, worker: Worker) -> PackResult:
        try:
            contents = read_pack(self.pack, self.packed)
        except FeedError as error:
            url = f"{worker.spec.upstream}/{self.pack.key}"
            fault = worker.hosts.findings.problem(url, "damaged_pack", str(error))
            return PackResult(self.pack, fault=fault, damaged=True)

        result = PackResult(self.pack)
        result.ignored = [entry for entry, _ in contents if entry.serial > self.after and self.ignores(entry)]
        wanted = [(entry, body) for entry, body in contents if self.wants(entry)]
        # Two chunks at a time: one is verified while the other is written.
        running: list[asyncio.Task[list[bool]]] = []
        for chunk in batches_by_size(wanted, lambda pair: pair[0].size, _CHUNK_BYTES):
            if worker.hosts.stopping:
                break
            running.append(asyncio.create_task(self._take_chunk(worker, chunk, result)))
            await (running[-2] if len(running) > 1 else asyncio.sleep(0))
        await asyncio.gather(*running)
        done = [settled for chunk in running for settled in chunk.result()]
        count = [*done, False].index(False)
        if count == len(wanted):
            result.read_up_to = self.pack.last_serial
        elif count:
            result.read_up_to = wanted[count - 1][0].serial
        return result

    async def _take_chunk(
        self, worker: Worker, chunk: Sequence[tuple[Entry, bytes]], result: PackResult
    ) -> list[bool]:
        """Gives False for each entry that the run's stop has left out."""
        items = [self._item(worker, entry, body) for entry, body in chunk]
        outcomes = await worker.submit_pack(items)
        for (entry, _), item, outcome in zip(chunk, items, outcomes, strict=True):
            if isinstance(outcome, Written):
                self._note_written(worker, entry, item, outcome, result)
            elif isinstance(outcome, Rejected):
                self._note_rejected(worker, entry, item, outcome, result)
        return [not isinstance(outcome, Stopping) for outcome in outcomes]

    def _item(self, worker: Worker, entry: Entry, body: bytes) -> DocumentItem:
        kind = self.pack.kind
        url = f"{worker.spec.upstream}/{key_for(kind, entry.name)}"
        item = DocumentItem(url=url, body=body, kind=kind, name=entry.name)
        known = self.known.get(entry.name)
        item.expectation = Expectation(
            known=known,
            probably_new=self.probably_new and not known,
            from_pack=FromPack(entry.replaces or (), self.only_follows),
        )
        return item

    def _note_rejected(
        self, worker: Worker, entry: Entry, item: DocumentItem, rejection: Rejected, result: PackResult
    ) -> None:
        detail = f"{rejection.detail}, in the pack {self.pack.path}"
        result.rejected.append((entry, Problem.of(item.url, rejection.reason, detail, item.body)))
        if rejection.reason == Reason.UNTRUSTED_KEY:
            key_ids = claims_of(item.body).key_ids
            if unknown := [key_id[:200] for key_id in key_ids if worker.mirror.keys.get(key_id) is None]:
                result.unknown_keys[entry.serial] = unknown

    def _note_written(
        self, worker: Worker, entry: Entry, item: DocumentItem, written: Written, result: PackResult
    ) -> None:
        assert worker.spec.upstream
        assert item.document
        findings = worker.hosts.findings
        if written.action != Action.STALE:  # only the coordinator knows whether a later entry follows
            written.report(findings, worker.spec.upstream, item.url, item.body)
        if written.displaced is not None:
            written = replace(written, displaced=None)
        result.taken.append((entry, written))
        written.report_editing(findings, item.url, item.document)


@dataclass(frozen=True)
class DownloadPack(FirstStep[PackResult]):
    then: TakePack

    async def run(self, worker: Worker) -> PackResult | TakePack:  # type: ignore[override]
        pack = self.then.pack
        url = f"{worker.spec.upstream}/{pack.key}"
        options = FetchOptions(
            worker.spec.limits.pack_seconds, LIMITS.pack_download_bytes, may_be_forbidden=True
        )
        try:
            response = await worker.fetch(url, options)
        except Stopping:
            return PackResult(pack)
        except FetchError as error:
            fault = worker.hosts.findings.problem(url, error.reason, error.detail)
            return PackResult(
                pack, fault=fault, damaged=error.reason in _WILL_NOT_ARRIVE and not error.host_wide
            )
        return replace(self.then, packed=response.body if response else None)
