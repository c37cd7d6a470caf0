"""Making every place match the log of withdrawals. Only this and `run/pruning.py` delete documents.

`withdraw`, `restore` and `follow` only add to the log, and then call `apply_withdrawals`. Each run also calls it when
it starts, so the decision of a run that was killed, or of another machine, is carried out by the next.

The places are the documents with their copies and history, the ledger, the packs, the quarantine, and the old versions
in a bucket. The ledger records which entries it has seen applied, so a run with nothing to do reads nothing.

On a full disk, `withdraw/full_disk.py` deletes the same keys first, so that this has room to write.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from mirror_spider.feed.format import Announcement, Lifting
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import UPSTREAMS, MetaKey
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.ledger.wanted import Want
from mirror_spider.mirror.copies import verified_or_none
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.state import PRIVATE_COPIES
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.mirror.write import Written
from mirror_spider.pith import ArxivId, Document, Kind
from mirror_spider.store.base import ABSENT, Store, Write
from mirror_spider.store.layout import FEED_FILES, DocRef, Role, document_of, is_history, key_for

#: The `_mark` of each entry of the log that has been carried out.
APPLIED = MetaKey[frozenset[str]]("applied_withdrawals", frozenset[str], "[]")


def apply_withdrawals(mirror: LockedMirror, *, everything: bool = False) -> None:
    """With `everything`, entries that were carried out before are checked against the store again."""
    log = mirror.withdrawals
    if not (log.withdrawals or log.lifted):
        return
    applied = mirror.ledger.get(APPLIED)
    unfinished = _bring_back(mirror, unapplied_liftings(log, mirror.ledger))
    _update_extents(mirror)
    holdings = mirror.ledger.holdings
    _take_down(
        mirror,
        [
            entry
            for entry in mirror.withdrawals.withdrawals
            if everything or _mark(entry) not in applied or any(map(holdings.mentions, entry.names))
        ],
    )
    entries = (*mirror.withdrawals.withdrawals, *mirror.withdrawals.lifted)
    done = frozenset(_mark(entry) for entry in entries if entry not in unfinished)
    if done != applied:
        mirror.ledger.set(APPLIED, done)


def _mark(entry: Announcement) -> str:
    facts = (entry.target, entry.by, entry.at, entry.numbers, entry.paper, isinstance(entry, Lifting))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def unapplied_liftings(log: WithdrawalLog, ledger: Ledger) -> list[Lifting]:
    applied = ledger.get(APPLIED)
    return [lifting for lifting in log.lifted if _mark(lifting) not in applied]


def forget_applied(ledger: Ledger, entries: Iterable[Withdrawal]) -> None:
    ledger.set(APPLIED, ledger.get(APPLIED).difference(map(_mark, entries)))


# What a withdrawal covers


class Versions(Protocol):
    """Which numbers a mirror has of each paper. The ledger's holdings know that."""

    def versions_of(self, arxiv: ArxivId) -> list[str]: ...

    def paper_of(self, number: str) -> str | None: ...


def with_extent(entry: Withdrawal, log: WithdrawalLog, holdings: Versions) -> Withdrawal:
    """The withdrawal with the numbers and the paper that it covers in this mirror now."""
    arxiv = arxiv_in(entry.target)
    numbers = [*entry.numbers]
    if arxiv:
        numbers += holdings.versions_of(arxiv)
    else:
        numbers.append(entry.target)
    of_paper = arxiv.paper if arxiv else holdings.paper_of(entry.target) or entry.of_paper
    paper = of_paper
    if of_paper and not log.cover_target(arxiv_target(of_paper)):
        others = set(holdings.versions_of(ArxivId(of_paper))).difference(numbers)
        if not all(map(log.cover_target, others)):
            paper = None  # the versions of a paper share one citation record
    return entry.model_copy(
        update={"numbers": tuple(dict.fromkeys(numbers)), "paper": paper, "of_paper": of_paper}
    )


def _update_extents(mirror: LockedMirror) -> None:
    before = mirror.withdrawals
    holdings = mirror.ledger.holdings
    after = before.replacing(with_extent(entry, before, holdings) for entry in before.withdrawals)
    if after.withdrawals == before.withdrawals:
        return
    released = {
        entry.paper for entry in before.withdrawals if entry.paper and not after.cover(entry.paper, None)
    }
    # This comes before the log is saved, so that it is repeated after a kill.
    mirror.withdrawals = after
    _restore_private_copies(mirror, released)
    _ask_again(mirror, numbers=(), papers=released)
    mirror.save_withdrawals(after)


def learn_papers(mirror: LockedMirror, results: Iterable[Written]) -> None:
    """A number may be withdrawn before it is held. A refused copy then shows which paper it has."""
    papers = dict(result.withdrawn_paper for result in results if result.withdrawn_paper)
    if not papers:
        return
    log = mirror.withdrawals
    learnt = [
        entry.model_copy(update={"of_paper": papers[entry.target]})
        for entry in log.withdrawals
        if entry.target in papers and not entry.of_paper
    ]
    if learnt:
        mirror.save_withdrawals(log.replacing(learnt))


def documents_of(entry: Announcement) -> list[DocRef]:
    """The bundles come last, so that they are the last to be deleted."""
    documents = []
    for kind in reversed(Kind):
        names = filter(None, [entry.paper]) if kind.is_named_by_paper else entry.numbers
        documents += [DocRef(kind, name) for name in names]
    return documents


def keys_of(entry: Announcement) -> list[str]:
    """All but those of the history."""
    return [key for document in documents_of(entry) for key in (*document.copy_keys, document.key)]


def _history_prefixes(entry: Announcement) -> list[str]:
    return list(dict.fromkeys(document.history_prefix for document in documents_of(entry)))


def stored_objects(store: Store, entry: Announcement, prefix: str = "") -> dict[str, bytes]:
    """All that a store has of a withdrawal's records under a prefix, by key."""
    keys: list[str] = []
    for history in _history_prefixes(entry):
        keys += (item.key.removeprefix(prefix) for item in store.scan(prefix + history))
    keys += keys_of(entry)
    found = store.get_many([prefix + key for key in keys])
    return {key: stored.body for key, stored in zip(keys, found, strict=True) if stored}


# Taking down


def _take_down(mirror: LockedMirror, entries: Sequence[Withdrawal]) -> None:
    if not entries:
        return
    keys = _copy_and_list(mirror, entries)
    mirror.store.delete_many(keys)
    documents = {document for entry in entries for document in documents_of(entry)}
    mirror.forget(documents, targets=[entry.target for entry in entries])
    keys += mirror.feed.purge(
        documents, mirror.ledger.packs.holding(documents), mirror.withdrawals.announced()
    )
    mirror.quarantine.purge(mirror.withdrawals)
    prefixes = [prefix for entry in entries for prefix in (*keys_of(entry), *_history_prefixes(entry))]
    # Packs that were compacted away hold the records too.
    mirror.erase_old_versions([*prefixes, FEED_FILES])
    mirror.has_withdrawn = True
    mirror.taken_down += keys


def _copy_and_list(mirror: LockedMirror, entries: Sequence[Withdrawal]) -> list[str]:
    """Make the private copies, and give the keys to delete."""
    keys: list[str] = []
    copied = []
    for entry in entries:
        objects = stored_objects(mirror.store, entry)
        keys += objects
        if entry.keep_copy:
            keep_private_copies(mirror.state.private, objects)
            if not entry.has_copy and _has_private_copy(mirror.state.private, entry):
                copied.append(entry.model_copy(update={"has_copy": True}))
    if copied:
        mirror.save_withdrawals(mirror.withdrawals.replacing(copied))
    return list(dict.fromkeys(keys))


def _has_private_copy(private: Store, entry: Withdrawal) -> bool:
    """The state folder is asked, because an earlier try may have made the copy and deleted the documents."""
    documents = [document for document in documents_of(entry) if not document.kind.is_named_by_paper]
    return any(private.get_many([PRIVATE_COPIES + document.key for document in documents]))


def keep_private_copies(private: Store, objects: Mapping[str, bytes]) -> None:
    """A copy that is there already stays, since what a backup has put back in the store is older."""
    private.put_many([Write(PRIVATE_COPIES + key, body, ABSENT) for key, body in objects.items()])


# Bringing back


def _bring_back(mirror: LockedMirror, liftings: Sequence[Lifting]) -> list[Lifting]:
    """Gives the liftings with a private copy that does not verify. The next run tries those again."""
    if not liftings:
        return []
    # Another mirror's withdrawal of the same target may have taken the records, and been lifted earlier.
    targets = {lifting.target for lifting in liftings}
    related = [lifting for lifting in mirror.withdrawals.lifted if lifting.target in targets]
    unusable = _restore_private_copies(mirror, {name for lifting in related for name in lifting.names})
    numbers = {number for lifting in related for number in lifting.numbers}
    _ask_again(mirror, numbers, _papers_missed_by_follower(mirror, liftings))
    return [lifting for lifting in liftings if unusable.intersection(lifting.names)]


def _papers_missed_by_follower(mirror: LockedMirror, liftings: Sequence[Lifting]) -> set[str]:
    """A feed offers a citation record only once. After its own lifting, an upstream offers it again."""
    if not mirror.ledger.get(UPSTREAMS):
        return set()
    own = (lifting for lifting in liftings if lifting.by == mirror.descriptor.mirror_id)
    papers = {lifting.paper for lifting in own if lifting.paper}
    return {paper for paper in papers if mirror.ledger.holdings.numbers(arxiv_target(paper))}


def _restore_private_copies(mirror: LockedMirror, names: set[str]) -> set[str]:
    """Put back what the log no longer covers. Gives the names with a copy that does not verify, which stays."""
    if not names:
        return set()
    private = mirror.state.private
    keys: dict[DocRef, list[str]] = {}
    for item in private.scan(PRIVATE_COPIES):
        key = item.key.removeprefix(PRIVATE_COPIES)
        ref = document_of(key)
        if ref and ref.name in names and not mirror.withdrawals.cover(ref.name, None):
            keys.setdefault(ref, []).append(key)
    unusable = set()
    for ref in sorted(keys, key=lambda ref: list(Kind).index(ref.kind)):
        if not _restore_document(mirror, ref, keys[ref]):
            unusable.add(ref.name)
    return unusable


def _restore_document(mirror: LockedMirror, ref: DocRef, keys: list[str]) -> bool:
    """`keys` are those of the document, its copies and its history. False if any does not verify."""
    private = mirror.state.private
    valid: dict[str, Document] = {}
    for key, stored in zip(keys, private.read_many([PRIVATE_COPIES + key for key in keys]), strict=True):
        document = verified_or_none(stored, mirror.keys, ref)
        if document:
            valid[key] = document
    if any(mirror.withdrawals.cover(ref.name, document.arxiv) for document in valid.values()):
        return True
    history = {key: document for key, document in valid.items() if is_history(key)}
    current = [document for key, document in valid.items() if key not in history]
    mirror.put_in_history(list(history.values()))
    mirror.add(current, in_any_scope=True)
    # A bundle's state is made again from the bundle. A kill may leave it behind, and it cannot verify by itself.
    needless = ref.copy_keys if current else (key_for(Role.STATE, ref.name),)
    used = [key for key in keys if key in valid or key in needless]
    private.delete_many([PRIVATE_COPIES + key for key in used])
    return len(used) == len(keys)


def _ask_again(mirror: LockedMirror, numbers: Iterable[str], papers: Iterable[str]) -> None:
    """Leave to the next crawl what had no private copy, or may have changed while it was withdrawn."""
    holdings = mirror.ledger.holdings
    documents = [DocRef(Kind.BUNDLE, number) for number in numbers if not holdings.numbers(number)]
    for kind in mirror.descriptor.scope.kinds:
        if kind.is_named_by_paper:
            documents += [DocRef(kind, paper) for paper in papers]
    with mirror.ledger.transaction():
        for document in documents:
            mirror.ledger.wanted.add(document, Want.DEFERRED)
