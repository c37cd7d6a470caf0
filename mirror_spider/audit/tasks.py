"""The tasks of an audit, which verify stored objects again. They read the store and write nothing."""

import hashlib
from dataclasses import dataclass

from mirror_spider.audit.examine import AuditResult, Subject, audit_groups
from mirror_spider.feed.format import FeedError, PackRef, read_index, read_pack
from mirror_spider.run.details import Fault
from mirror_spider.workers.task import Task
from mirror_spider.workers.worker import Worker


@dataclass(frozen=True)
class AuditGroups(Task[AuditResult]):
    subjects: list[Subject]

    async def run(self, worker: Worker) -> AuditResult:
        return audit_groups(worker.mirror, self.subjects)


@dataclass(frozen=True)
class AuditPack(Task[AuditResult]):
    """Check one pack of this mirror's own feed, and its index."""

    pack: PackRef
    #: With `--fixity`, a pack that the ledger lists with this hash is not unpacked.
    hash_is_enough: bool = False

    async def run(self, worker: Worker) -> AuditResult:
        store = worker.mirror.store
        try:
            if self.hash_is_enough:
                self.pack.check(store.read(self.pack.key))
                return AuditResult(2)
            contents = read_pack(self.pack, store.read(self.pack.key))
            if any(hashlib.sha256(body).hexdigest() != entry.sha256 for entry, body in contents):
                raise FeedError("a document in the pack does not match its entry")
            if tuple(entry for entry, _ in contents) != read_index(self.pack, store.read):
                raise FeedError("the pack and its index disagree")
        except FeedError as error:
            return AuditResult(1, [Fault(self.pack.key, "damaged_pack", str(error))])
        return AuditResult(2)
