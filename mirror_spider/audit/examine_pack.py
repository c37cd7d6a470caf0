"""Checking one pack of this mirror's own feed."""

import hashlib

from mirror_spider.audit.examine import AuditResult, Fault
from mirror_spider.feed.format import FeedError, PackRef, read_index, read_pack
from mirror_spider.store.base import Store


def audit_pack(store: Store, pack: PackRef) -> AuditResult:
    try:
        contents = read_pack(pack, store.read(pack.key))
        if any(hashlib.sha256(body).hexdigest() != entry.sha256 for entry, body in contents):
            raise FeedError("a document in the pack does not match its entry")
        if tuple(entry for entry, _ in contents) != read_index(pack, store.read):
            raise FeedError("the pack and its index disagree")
    except FeedError as error:
        return AuditResult(1, [Fault(pack.key, "damaged_pack", str(error))])
    return AuditResult(2)
