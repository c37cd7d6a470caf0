"""Check that store, ledger and feed agree, and recover if they do not.

Each run compares a part of the store's listing with the ledger, and goes on where the last run stopped. After a kill,
a restore, a lost ledger or another machine's run, or if that part shows a loss, it compares all of the store, and then
the feed. Each difference goes to `LockedMirror.reconcile`. What that cannot mend becomes wanted, and is fetched again.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice

from mirror_spider.batching import batches
from mirror_spider.feed.compaction import OwnPack
from mirror_spider.feed.format import FeedError, PackRef, read_pack
from mirror_spider.ledger import meta
from mirror_spider.ledger.meta import ListingPosition
from mirror_spider.ledger.wanted import Want
from mirror_spider.mirror.copies import history_key_of, verified_or_none
from mirror_spider.mirror.decide import Flaw
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.write import Written
from mirror_spider.pith import Document, Kind
from mirror_spider.run.context import Context
from mirror_spider.store.base import Listed
from mirror_spider.store.layout import (
    COPY_ROLES,
    DOCUMENT_FOLDERS,
    HISTORY,
    DocRef,
    Role,
    classify,
    document_of,
    is_history,
    key_for,
)

#: The parts of the store that hold documents. Each has a position of its own, so that a run sees the loss of any.
_PARTS = tuple(sorted([*DOCUMENT_FOLDERS, HISTORY]))
#: Sorts after every name and every key.
_END = "~"
_READ_AT_ONCE = 200
_OBJECTS_IN_A_RUN = 10_000
_NEXT_CHECK = meta.MetaKey[dict[str, ListingPosition]]("next_check", dict[str, ListingPosition], "{}")


@dataclass
class _Stretch:
    """Some neighbouring objects of the listing."""

    objects: list[Listed]
    #: The documents in this range that the ledger does not know as they are listed, a few at a time.
    differing: Iterator[list[DocRef]]
    #: The keys of the replaced copies that the ledger has in this range, and the listing lacks.
    unlisted_history: list[str]


def _stretches(mirror: LockedMirror, part: str, position: ListingPosition) -> Iterator[_Stretch]:
    """`position` moves on as they are given, and its `after` is `_END` once the last has been."""
    roles: list[Kind | Role] = list(Kind)
    if mirror.descriptor.layout == "full":
        roles += COPY_ROLES
    roles = [role for role in roles if key_for(role, "").startswith(part)]
    listing = mirror.store.scan(part, position.after)
    while position.after != _END:
        objects = list(islice(listing, _READ_AT_ONCE))
        start = position.after
        position.after = objects[-1].key if len(objects) == _READ_AT_ONCE else _END
        history = set(mirror.ledger.history.keys_between(start, position.after)) if part == HISTORY else set()
        versions: dict[Kind | Role, dict[str, str]] = {role: {} for role in roles}
        for item in objects:
            role, name = classify(item.key) or (Role.PRIVATE, "")
            if role in versions:
                versions[role][name] = item.version
        differing: dict[DocRef, None] = {}
        for role, listed in versions.items():
            first = position.seen.get(role, "")
            position.seen[role] = _END if position.after == _END else max([first, *listed])
            kind = role if isinstance(role, Kind) else Kind.BUNDLE
            known = mirror.ledger.holdings.versions(kind, first, position.seen[role])
            if role in COPY_ROLES:
                names = [name for name, version in known.items() if version and name not in listed]
            else:
                # What the listing lacks is read too, since not every provider lists in strict order.
                names = [name for name in listed | known if listed.get(name, "") != known.get(name)]
            differing.update(dict.fromkeys(DocRef(kind, name) for name in names))
        yield _Stretch(
            objects,
            batches(differing, _READ_AT_ONCE),
            sorted(history.difference(item.key for item in objects)),
        )


class Recovery:
    def __init__(self, context: Context, mirror: LockedMirror) -> None:
        #: Documents that came back from the mirror's own copies.
        self.mended = 0
        self._context = context
        self._mirror = mirror
        self._ledger = mirror.ledger
        self._listed = 0
        self._unlisted_history: list[str] = []

    def check_a_part(self) -> bool:
        """Whether the next objects of the listing are as the ledger has them. A small mirror is checked whole."""
        saved = self._ledger.get(_NEXT_CHECK)
        positions = {part: saved.get(part, ListingPosition()) for part in _PARTS}
        listings = [_stretches(self._mirror, part, position) for part, position in positions.items()]
        while listings and self._listed < _OBJECTS_IN_A_RUN and not self._context.stop.is_past_half_time():
            listing = listings.pop(0)
            stretch = next(listing, None)
            if stretch is None:
                continue
            listings.append(listing)
            self._listed += len(stretch.objects)
            if self._has_withdrawn(stretch) or not self._is_as_recorded(stretch):
                return False
            self._mend_history(stretch.unlisted_history)
        unfinished = {part: position for part, position in positions.items() if position.after != _END}
        self._ledger.set(_NEXT_CHECK, unfinished)
        return True

    def _has_withdrawn(self, stretch: _Stretch) -> bool:
        log = self._mirror.withdrawals
        if not log.withdrawals:
            return False
        documents = filter(None, (document_of(item.key) for item in stretch.objects))
        return any(log.cover(document.name, None) for document in documents)

    def _is_as_recorded(self, stretch: _Stretch) -> bool:
        """A document that no run has stored is left to `audit`, since anyone can make a valid citation record."""
        for refs in stretch.differing:
            held = [
                ref for ref in refs if self._ledger.holdings.known(*ref) and not self._is_known_as_lost(ref)
            ]
            if any(result.lost for result in self._reconcile(held, at_rest=True)):
                return False
        return True

    def _is_known_as_lost(self, ref: DocRef) -> bool:
        wanted = self._ledger.wanted.get(ref)
        return wanted is not None and wanted.why == Want.LOST

    def compare_all(self, scan: meta.Scan) -> bool:
        """False if the run was stopped first. The next run then goes on."""
        if not self._compare_with_store(scan):
            return False
        if not self._mirror.feed.open(self._context.stop.requested, thorough=True):
            return False
        if not self._compare_with_feed(scan):
            return False
        self._mend_history(self._unlisted_history)
        self._ledger.packs.recover_dates()
        self._ledger.set(meta.INVALID_IN_SCAN, scan.invalid)
        return True

    def _mend_history(self, keys: list[str]) -> None:
        """`audit` reports what is still missing after this."""
        found = self._mirror.store.get_many(keys)
        missing = [key for key, stored in zip(keys, found, strict=True) if stored is None]
        remaining = mend_history(self._mirror, missing)
        self.mended += len(missing) - len(remaining)
        self._mirror.has_lost_history |= bool(remaining)

    def _compare_with_store(self, scan: meta.Scan) -> bool:
        for part in _PARTS:
            position = scan.positions.setdefault(part, ListingPosition())
            for stretch in _stretches(self._mirror, part, position):
                with self._ledger.transaction():
                    self._enter(stretch, scan)
                    self._ledger.set(meta.SCAN, scan)
                if position.after != _END and self._should_stop():
                    return False
        return True

    def _enter(self, stretch: _Stretch, scan: meta.Scan) -> None:
        self._listed += len(stretch.objects)
        self._unlisted_history += stretch.unlisted_history
        for item in stretch.objects:
            document = document_of(item.key) if is_history(item.key) else None
            if document:
                self._ledger.history.note(document, item.key)
        for refs in stretch.differing:
            for result in self._reconcile(refs):
                scan.invalid += result.lost == Flaw.DAMAGED or result.untrusted_version is not None

    def _compare_with_feed(self, scan: meta.Scan) -> bool:
        mirror = self._mirror
        packs = {pack.id: pack.reference for pack in mirror.feed.packs()}
        for pack, rows in groupby(self._ledger.packs.disputed(), lambda row: row[0]):
            refs = [ref for _, ref in rows if not mirror.withdrawals.cover(ref.name, None)]
            packed = {DocRef.of(copy): copy for copy in _copies_in(mirror, packs[pack], refs)}
            self._reconcile(refs, packed, rebuilding=scan.rebuilding, should_exist=True)
            if self._should_stop():
                return False
        return True

    def _reconcile(
        self, refs: Sequence[DocRef], packed: dict[DocRef, Document] | None = None, **options: bool
    ) -> list[Written]:
        results = self._mirror.reconcile(refs, packed, **options)
        self.mended += sum(1 for result in results if result.holding and result.holding.body is not None)
        return results

    def _should_stop(self) -> bool:
        self._context.progress.update("Reading the store", self._listed, None, "objects")
        return self._context.stop.requested()


def packed_copies(mirror: LockedMirror, refs: Iterable[DocRef]) -> Iterator[Document]:
    """The valid copies of some documents in the mirror's own packs, oldest first."""
    holding = {
        OwnPack.from_row(row).reference: held for row, held in mirror.ledger.packs.holding(refs).items()
    }
    for pack in sorted(holding, key=lambda pack: pack.first_serial):
        yield from _copies_in(mirror, pack, holding[pack])


def _copies_in(mirror: LockedMirror, pack: PackRef, refs: Iterable[DocRef]) -> list[Document]:
    """A damaged pack has none."""
    wanted = set(refs)
    contents = []
    with suppress(FeedError):
        contents = read_pack(pack, mirror.store.read(pack.key))
    named = ((DocRef(pack.kind, entry.name), body) for entry, body in contents)
    return list(
        filter(None, (verified_or_none(body, mirror.keys, ref) for ref, body in named if ref in wanted))
    )


def mend_history(mirror: LockedMirror, keys: Iterable[str]) -> list[str]:
    """Write replaced copies again from the packs. Gives the keys that no pack has."""
    documents = {
        key: ref for key in keys if (ref := document_of(key)) and not mirror.withdrawals.cover(ref.name, None)
    }
    for copy in packed_copies(mirror, set(documents.values())):
        if documents.pop(history_key_of(copy), None):
            mirror.put_in_history([copy])
    return list(documents)
