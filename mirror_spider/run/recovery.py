"""Bringing store, ledger and feed into line, after a kill, a restore, a lost ledger or another machine's writes.

None overwrites another in silence. What the store has is entered only if it succeeds what ledger and feed attest.
Anything else counts as lost: it comes back from the mirror's own packs, or else `run.lost` fetches it.
"""

import base64
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, islice

from mirror_spider.feed.compaction import LivePack
from mirror_spider.feed.format import FeedError, read_pack
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import Offer, OpenMirror, describe, held_or_none, history_key_of
from mirror_spider.mirror.precedence import precedence
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Document, Freshness, Kind
from mirror_spider.run.context import Context
from mirror_spider.store.base import Listed, Stored
from mirror_spider.store.layout import BUNDLES, HISTORY_KINDS, Role, classify, key_for, kind_in

_PREFIXES = (BUNDLES, "history/", "paper/", "pith/")  # in the order of their keys
#: Sorts after every name, and after every key.
_END = "~"
_READ_AT_ONCE = 200


def passes_spot_check(mirror: OpenMirror, ledger: Ledger) -> bool:
    """Whether a few records, spread evenly from a random start, are there. It shows a loss that left no other sign."""
    first, step = int.from_bytes(os.urandom(5)), 2**40 // LIMITS.spot_checks
    starts = [
        base64.b32encode(((first + n * step) % 2**40).to_bytes(5)).decode() for n in range(LIMITS.spot_checks)
    ]
    numbers = ledger.wanted.some_published(["", *starts[1:]])
    keys = [key_for(Kind.BUNDLE, number) for number in numbers]
    # The rest of one of them shows the loss of a whole folder.
    if held := numbers and ledger.holdings.record(max(numbers)):
        names = {Kind.RECORD: held.number, Kind.CITATION_RECORD: held.arxiv.paper if held.arxiv else ""}
        keys += [
            key_for(kind, name)
            for kind, name in names.items()
            if kind in held.known and not ledger.wanted.has(kind, name)
        ]
        keys += [key_for(role, held.number) for role in _copy_roles(mirror)]
    return all(mirror.store.get_many(keys)) and not _has_withdrawn_bundles(mirror)


def _has_withdrawn_bundles(mirror: OpenMirror) -> bool:
    """As after a restore that copied only the files that were missing."""
    numbers = [number for entry in mirror.withdrawals.withdrawals for number in entry.numbers]
    latest = numbers[-LIMITS.spot_checks :]
    return any(mirror.store.get_many([key_for(Kind.BUNDLE, number) for number in latest]))


def _copy_roles(mirror: OpenMirror) -> tuple[Role, ...]:
    return (Role.BUNDLE_COPY, Role.STATE) if mirror.descriptor.layout == "full" else ()


class Recovery:
    def __init__(self, context: Context, recorder: LockedMirror, scan: meta.Scan) -> None:
        #: Documents that came back from the packs.
        self.mended = 0
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._mirror = recorder
        # The first release kept no names, so a scan that it began starts again.
        self._scan = scan if scan.seen else meta.Scan(rebuilding=scan.rebuilding)
        self._context = context
        self._listed = 0

    def _should_stop(self) -> bool:
        self._context.progress.update("Reading the store", self._listed, None, "objects")
        return self._context.stop.requested()

    def compare_with_store(self) -> bool:
        """List the store, and read what the ledger does not know. False if stopped; the next run goes on."""
        batch: list[Listed] = []
        for prefix in _PREFIXES:
            for item in self._mirror.store.scan(prefix, self._scan.after):
                batch.append(item)
                if len(batch) >= _READ_AT_ONCE:
                    self._compare(batch, item.key)
                    batch.clear()
                    if self._should_stop():
                        return False
        self._compare(batch, _END)
        return True

    def _compare(self, batch: Sequence[Listed], up_to: str) -> None:
        holdings, scan = self._ledger.holdings, self._scan
        copies = _copy_roles(self._mirror)
        listed: dict[Role, dict[str, str]] = {role: {} for role in (*map(Role, Kind), *copies)}
        self._listed += len(batch)
        with self._ledger.transaction():
            for item in batch:
                role, name = classify(item.key) or (Role.PRIVATE, "")
                if role in HISTORY_KINDS:
                    holdings.note_history(name, item.key)
                elif role in listed:
                    listed[role][name] = item.version
            for role, versions in listed.items():
                first = scan.seen.get(role, "")
                scan.seen[role] = _END if up_to == _END else max([first, *versions])
                known = holdings.versions(kind_in(role), first, scan.seen[role])
                if role in copies:  # reading a bundle completes them
                    unsure = (name for name, version in known.items() if version and name not in versions)
                else:  # what the listing lacks is read too, since not every provider lists in strict order
                    unsure = (name for name in versions | known if versions.get(name, "") != known.get(name))
                while names := list(islice(unsure, _READ_AT_ONCE)):
                    self._read(kind_in(role), names)
            scan.after = up_to
            self._ledger.set(meta.SCAN, scan)

    def _read(self, kind: Kind, names: Sequence[str]) -> None:
        mirror, holdings, valid = self._mirror, self._ledger.holdings, []
        for name, stored in zip(
            names, mirror.store.get_many([key_for(kind, name) for name in names]), strict=True
        ):
            document, known = held_or_none(stored, mirror.keys, kind, name), holdings.known(kind, name)
            is_known = stored and known and known.digest == hashlib.sha256(stored.body).digest()
            witness = mirror.in_force(known)
            self._scan.invalid += stored is not None and document is None
            if stored and document and (is_known or witness is None or mirror.succeeds(document, witness)):
                valid.append((document, stored.version))
            elif stored and is_known:
                holdings.set_version(kind, name, stored.version)
            elif known:
                self._ledger.wanted.add([(kind, name)], lost=True)
                if document and holdings.had_in_history(name, key := history_key_of(document)):
                    mirror.store.put(key, document.raw)  # the restore took that back too
        self._recorder.complete_and_enter(valid)

    def compare_with_feed(self) -> bool:
        """Once the ledger knows the stored feed: where the store differs from it, the later copy wins."""
        packs = {row.id: LivePack.from_row(row).reference for row in self._ledger.packs.all()}
        for pack, rows in groupby(self._ledger.wanted.disputed_with_feed(), lambda row: row[0]):
            reference, bodies = packs[pack], {}
            with suppress(FeedError):
                contents = read_pack(reference, self._mirror.store.read(reference.key))
                bodies = {entry.name: Stored(body, "") for entry, body in contents}
            names = [name for _, _, name in rows if not self._mirror.withdrawals.cover(name, None)]
            self._settle(reference.kind, names, bodies)
            if self._should_stop():
                return False
        with self._ledger.transaction():
            self._ledger.set(meta.INVALID_IN_SCAN, self._scan.invalid)
            self._ledger.set(meta.SCAN, None)
        return True

    def _settle(self, kind: Kind, names: Sequence[str], packed: dict[str, Stored]) -> None:
        mirror, requests, findings = self._mirror, [], Findings()
        for name, stored in zip(
            names, mirror.store.get_many([key_for(kind, name) for name in names]), strict=True
        ):
            published = held_or_none(packed.get(name), mirror.keys, kind, name)
            if published is None:
                self._ledger.wanted.add([] if stored else [(kind, name)], lost=True)
            elif self._should_bring_back(published, stored):
                requests.append(Offer(published, describe(published, "").known))
        results = mirror.write(requests)
        with self._ledger.transaction():
            for request, result in zip(requests, results, strict=True):
                key = key_for(kind, request.document.name)
                if result.displaced is not None:
                    findings.problem(
                        key, "replaced_damaged", "it was not the copy on record", result.displaced
                    )
                if result.holding:
                    self._recorder.enter(result.holding)
                    self.mended += result.holding.body is not None
            self._recorder.add_findings(findings)

    def _should_bring_back(self, published: Document, stored: Stored | None) -> bool:
        mirror, kind, name = self._mirror, published.kind, published.name
        known, attested = (
            mirror.in_force(self._ledger.holdings.known(kind, name)),
            describe(published, "").known,
        )
        held = held_or_none(stored, mirror.keys, kind, name)
        if held is None or known is None or known.digest != hashlib.sha256(held.raw).digest():
            # Lost. If the feed went back with the store, its copy is no better than the store's.
            return (
                known is None
                or known == attested
                or known.stamp < attested.stamp
                or mirror.succeeds(published, known)
            )
        if mirror.succeeds(held, attested):
            return False
        return (
            self._scan.rebuilding
            or precedence(published, held) == Freshness.NEWER
            or published.stamp == held.stamp
        )
