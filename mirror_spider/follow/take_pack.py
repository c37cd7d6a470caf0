"""A follower's unit of work, and its result."""

from dataclasses import dataclass, field

from mirror_spider.feed.format import Entry, PackRef
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.mirror.open_mirror import Action
from mirror_spider.net.findings import Problem
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.workers.task import Task


@dataclass
class PackResult:
    pack: PackRef
    taken: list[tuple[str, Action, StoredDocument | None]] = field(default_factory=list)
    rejected: list[tuple[str, Problem]] = field(default_factory=list)
    #: Why the pack could not be used at all.
    fault: Problem | None = None
    #: The pack is missing or wrong, or will not arrive, so that asking for it again will not help.
    damaged: bool = False
    #: All of the pack's entries, if it could be unpacked.
    entries: list[Entry] = field(default_factory=list)
    #: The serial up to which they have been dealt with. None if none has.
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
