"""A follower's task: download one pack of the upstream, and verify and write the documents that are wanted."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from mirror_spider.feed.format import Entry, FeedError, PackRef, read_pack
from mirror_spider.items import DocumentItem, Expectation
from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.mirror.decide import Action, signs_of_editing
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.write import OLDER, WRITTEN, Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, Stopping
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Document, Kind, Reason, Rejected
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.pith.verification import claims_of
from mirror_spider.store.layout import key_for
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker

_CHUNK_BYTES = 3 * MIB  # a parsed document takes several times its size
_COMPARED = (*WRITTEN, *OLDER)
#: Faults of one large file, which its documents need not share. A bucket that may not be listed answers 403 for
#: what is missing; a real refusal covers the head too.
_WILL_NOT_ARRIVE = (
    FetchReason.TOO_LARGE,
    FetchReason.HTTP_403,
    FetchReason.TIMEOUT,
    FetchReason.CUT_SHORT,
    FetchReason.BAD_REPLY,
)


@dataclass
class PackResult:
    pack: PackRef
    taken: list[tuple[Entry, Written]] = field(default_factory=list)
    rejected: list[tuple[Entry, Problem]] = field(default_factory=list)
    #: Why the pack could not be used at all.
    fault: Problem | None = None
    #: The pack is missing or wrong, or will not arrive, so that asking for it again will not help.
    damaged: bool = False
    #: The serial up to which its entries have been dealt with. None if none has.
    read_up_to: int | None = None
    #: How many of the rejected are signed with a key that no trust file names.
    unknown_keys: int = 0
    #: The paper of each bundle that was refused as withdrawn.
    withdrawn_papers: dict[str, str] = field(default_factory=dict)
    ignored: list[Entry] = field(default_factory=list)
    #: The valid documents that look edited.
    edited: list[str] = field(default_factory=list)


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

    def ignores(self, entry: Entry) -> bool:
        # A citation record's name is its paper.
        return bool(self.ignored) and self.ignored.cover(entry.name, arxiv_or_none(entry.arxiv or entry.name))

    def wants(self, entry: Entry) -> bool:
        is_wanted = self.wanted is None or entry.name in self.wanted
        return entry.serial > self.after and is_wanted and not self.ignores(entry)

    async def run(self, worker: Worker) -> PackResult:
        url = f"{worker.spec.upstream}/{self.pack.key}"
        result = PackResult(self.pack)
        try:
            response = await worker.fetch(
                url, FetchOptions(worker.spec.limits.pack_seconds, LIMITS.pack_download_bytes)
            )
            contents = read_pack(self.pack, response.body if response else None)
        except Stopping:
            return result
        except FeedError as error:
            return PackResult(
                self.pack, fault=worker.hosts.findings.problem(url, "damaged_pack", str(error)), damaged=True
            )
        except FetchError as error:
            fault = worker.hosts.findings.problem(url, error.reason, error.detail)
            return PackResult(
                self.pack, fault=fault, damaged=error.reason in _WILL_NOT_ARRIVE and not error.host_wide
            )

        result.ignored = [entry for entry, _ in contents if entry.serial > self.after and self.ignores(entry)]
        wanted = [(entry, body) for entry, body in contents if self.wants(entry)]
        # Two chunks at a time: one is verified while the other is written.
        running: list[asyncio.Future[list[bool]]] = []
        for chunk in _chunks(wanted):
            if worker.hosts.stopping:
                break
            running.append(asyncio.gather(*(self._take_entry(worker, *pair, result) for pair in chunk)))
            if len(running) > 1:
                await running[-2]
        await asyncio.gather(*running)
        done = [settled for chunk in running for settled in chunk.result()]
        count = [*done, False].index(False)
        if count == len(wanted):
            result.read_up_to = self.pack.last_serial
        elif count:
            result.read_up_to = wanted[count - 1][0].serial
        return result

    async def _take_entry(self, worker: Worker, entry: Entry, body: bytes, result: PackResult) -> bool:
        """False if the run stopped first."""
        upstream = worker.spec.upstream
        assert upstream
        kind = self.pack.kind
        url = f"{upstream}/{key_for(kind, entry.name)}"
        item = DocumentItem(url=url, body=body, kind=kind, name=entry.name)
        known = self.known.get(entry.name)
        item.expectation = Expectation(
            known=known, probably_new=self.probably_new and not known, replaces=entry.replaces or ()
        )
        try:
            published = await worker.submit(item, is_from_pack=True)
        except Stopping:
            return False
        except Rejected as rejection:
            worker.hosts.findings.count(upstream, "bad_copies")
            detail = f"in the pack {self.pack.path}: {rejection.detail}"
            result.rejected.append(
                (entry, worker.hosts.findings.problem(url, rejection.reason, detail, body))
            )
            if rejection.reason == Reason.UNTRUSTED_KEY and not worker.mirror.keys.get(
                claims_of(body).key_id
            ):
                result.unknown_keys += 1
        else:
            if published.action != Action.STALE:  # only the coordinator knows whether a later entry follows
                published.report(worker.hosts.findings, upstream, url, body)
            result.taken.append((entry, replace(published, displaced=None)))
            assert item.document
            if published.action == Action.WITHDRAWN and kind == Kind.BUNDLE and item.document.arxiv:
                result.withdrawn_papers[entry.name] = item.document.arxiv.paper
            if published.action in _COMPARED and (signs := _describe_editing(item.document)):
                worker.hosts.findings.problem(url, "edited", signs, body)
                result.edited.append(entry.name)
        return True


def _describe_editing(document: Document) -> str:
    if document.kind.has_signed_date:
        return ""
    signs = signs_of_editing(document, bundle=None)
    described = []
    if signs.contradicts_hashes:
        described.append("its title or abstract does not match the signed hash")
    if signs.is_dated_ahead:
        described.append(
            f"its unsigned date, {document.stamp.isoformat(timespec='seconds')}, is in the future"
        )
    return "; ".join(described)


def _chunks(contents: Sequence[tuple[Entry, bytes]]) -> Iterator[Sequence[tuple[Entry, bytes]]]:
    start = size = 0
    for end, (entry, _) in enumerate(contents, 1):
        size += entry.size
        if size >= _CHUNK_BYTES or end == len(contents):
            yield contents[start:end]
            start, size = end, 0
