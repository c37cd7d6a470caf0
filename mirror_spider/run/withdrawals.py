"""Taking records out of a mirror. Nothing else ever deletes a document."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from mirror_spider.catalog.database import purge_catalogs
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.withdrawals import Announcement, LocalWithdrawal, Withdrawal, Withdrawals
from mirror_spider.pith import Kind
from mirror_spider.store.base import ABSENT, Store, Write
from mirror_spider.store.layout import FEED_FILES, Role, history_prefix, key_for

PRIVATE_COPIES = "withdrawn/"

_ROLES = (Role.BUNDLE_COPY, Role.STATE, Role.RECORD, Role.BUNDLE)


def every_version(target: str) -> str:
    arxiv = arxiv_in(target)
    return arxiv_target(arxiv.paper) if arxiv else target


def now() -> str:
    """Finer than seconds, because a withdrawal is known by its target and its time."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def decide(target: str, reason: str, mirror_id: str) -> Withdrawal:
    return Withdrawal(target=target, at=now(), reason=reason, by=mirror_id)


def extents(
    withdrawals: Sequence[Withdrawal], ledger: Ledger, via: str | None = None
) -> list[LocalWithdrawal]:
    """What each of some withdrawals takes out of this mirror."""
    numbers_of = partial(ledger.holdings.numbers, lost_too=True)
    going = {number for withdrawal in withdrawals for number in numbers_of(withdrawal.target)}

    def extent(withdrawal: Withdrawal) -> LocalWithdrawal:
        arxiv, held = arxiv_in(withdrawal.target), ledger.holdings.record(withdrawal.target)
        numbers = numbers_of(withdrawal.target) if arxiv else [withdrawal.target]
        paper = arxiv or (held and held.arxiv)
        # The versions of a paper share one citation record, which goes with the last of them.
        is_last = paper and going.issuperset(numbers_of(arxiv_target(paper.paper)))
        return LocalWithdrawal(
            **withdrawal.model_dump(include=set(Withdrawal.model_fields)),
            numbers=tuple(numbers),
            paper=paper.paper if paper and is_last else None,
            via=via,
        )

    return list(map(extent, withdrawals))


def document_keys(entry: Announcement) -> list[str]:
    keys = [key_for(Role.CITATION_RECORD, entry.paper)] if entry.paper else []
    return keys + [key_for(role, number) for role in _ROLES for number in entry.numbers]


def _history_prefixes(entry: Announcement) -> list[str]:
    prefixes = [history_prefix(entry.paper, Kind.CITATION_RECORD)] if entry.paper else []
    return prefixes + [history_prefix(number) for number in entry.numbers]


def stored_objects(store: Store, entry: Announcement, prefix: str = "") -> dict[str, bytes]:
    """All that a store has of a withdrawal's records, under a prefix. The deciding copies come last."""
    histories = _history_prefixes(entry)
    keys = [item.key.removeprefix(prefix) for history in histories for item in store.scan(prefix + history)]
    keys += document_keys(entry)
    found = store.get_many([prefix + key for key in keys])
    return {key: stored.body for key, stored in zip(keys, found, strict=True) if stored}


def withdraw(recorder: LockedMirror, entries: Sequence[LocalWithdrawal], *, keep_copy: bool) -> None:
    """The decision is stored first, so that a killed run is finished by the next."""
    current = recorder.withdrawals
    listed = {entry.target: entry for entry in current.withdrawals}
    for entry in entries:
        earlier = listed.get(entry.target, entry)
        # It stays the same withdrawal, unless the operator adds their own to an upstream's, or gives a new reason.
        is_same = earlier.via == entry.via and entry.reason in ("", earlier.reason)
        at = earlier.at if is_same else max(entry.at, earlier.at)
        listed[entry.target] = _widened(entry, earlier).model_copy(update={"at": at, "keep_copy": keep_copy})
    recorder.set_withdrawals(Withdrawals(withdrawals=tuple(listed.values()), lifted=current.lifted))
    finish_withdrawals(recorder)


def _widened(entry: LocalWithdrawal, other: LocalWithdrawal) -> LocalWithdrawal:
    numbers = tuple(dict.fromkeys(other.numbers + entry.numbers))
    return entry.model_copy(
        update={"numbers": numbers, "paper": entry.paper or other.paper, "complete": False}
    )


def finish_withdrawals(recorder: LockedMirror) -> None:
    """Take down what is withdrawn and still there: after a kill, a restore, or another machine's decision."""
    ledger, store, current = recorder.ledger, recorder.store, recorder.withdrawals
    unfinished = [
        entry
        for entry in current.withdrawals
        if not entry.complete
        or ledger.holdings.numbers(entry.target, lost_too=True)
        or any(map(ledger.holdings.mentions, filter(None, (*entry.numbers, entry.paper))))
    ]
    if not unfinished:
        return
    entries = list(map(_widened, unfinished, extents(unfinished, ledger)))
    listed = {entry.target: entry for entry in (*current.withdrawals, *entries)}
    if entries != unfinished:
        recorder.set_withdrawals(Withdrawals(withdrawals=tuple(listed.values()), lifted=current.lifted))
    numbers = {number for entry in entries for number in entry.numbers}
    documents = {(kind, number) for number in numbers for kind in (Kind.BUNDLE, Kind.RECORD)}
    documents |= {(Kind.CITATION_RECORD, entry.paper) for entry in entries if entry.paper}

    keys: list[str] = []
    for entry in entries:
        objects = stored_objects(store, entry)
        if entry.keep_copy:
            keep_private_copies(recorder.state.private, objects)
        keys += objects
    store.delete_many(keys)
    with ledger.transaction():
        for kind, name in documents:
            ledger.holdings.forget(kind, name)
        for target in numbers | {entry.target for entry in entries}:
            ledger.queue.finish(target)
        for change in [change for change in recorder.changes if change[1] in numbers]:
            recorder.changes.remove(change)
        recorder.save()
    keys += recorder.feed.purge(documents, recorder.withdrawals)
    prefixes = [prefix for entry in entries for prefix in (*document_keys(entry), *_history_prefixes(entry))]
    erase_old_versions(
        recorder, [*prefixes, FEED_FILES]
    )  # packs that were compacted away hold the record too
    recorder.has_withdrawn = True
    recorder.taken_down += keys
    purge_catalogs(recorder.state.folder, recorder)
    done = tuple(entry.model_copy(update={"complete": True}) for entry in listed.values())
    recorder.set_withdrawals(Withdrawals(withdrawals=done, lifted=current.lifted))


def erase_old_versions(recorder: LockedMirror, prefixes: Sequence[str]) -> None:
    if remaining := recorder.store.erase_old_versions(prefixes):
        recorder.report.note(
            "What was withdrawn is no longer served, but the bucket keeps old versions of it, such as"
            f" {remaining[0]}. Allow s3:ListBucketVersions and s3:DeleteObjectVersion, or wait until"
            " Object Lock's retention ends, and withdraw it again."
        )


def keep_private_copies(private: Store, objects: Mapping[str, bytes]) -> None:
    """One that is there already stays: what a restore has put back in the store since is older."""
    private.put_many([Write(PRIVATE_COPIES + key, body, ABSENT) for key, body in objects.items()])


def note_passed_over(ledger: Ledger, numbers: Collection[str]) -> None:
    """A feed offers a document only once, so a follower remembers what it refused as withdrawn."""
    if numbers:
        ledger.set(meta.PASSED_OVER, sorted({*ledger.get(meta.PASSED_OVER), *numbers}))


def learn_papers(recorder: LockedMirror, papers: Mapping[str, str]) -> None:
    """A number that was withdrawn before it was held turns out to be of a paper, whose citation record goes too."""
    current, holdings = recorder.withdrawals, recorder.ledger.holdings
    entries = tuple(
        entry.model_copy(update={"paper": paper})
        if not entry.paper
        and (paper := papers.get(entry.target))
        and not holdings.numbers(arxiv_target(paper))
        else entry
        for entry in current.withdrawals
    )
    if entries != current.withdrawals:
        recorder.set_withdrawals(Withdrawals(withdrawals=entries, lifted=current.lifted))
