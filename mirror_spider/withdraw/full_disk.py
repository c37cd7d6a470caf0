"""`withdraw` where nothing can be written. Deleting needs no space, and may free enough for the rest."""

import errno
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from mirror_spider.catalog.catalog_file import discard_catalogs
from mirror_spider.errors import MirrorError, StoreError
from mirror_spider.feed.format import Announcement, FeedError, read_index
from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.mirror.copies import verified_or_none
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.open_mirror import lengthen
from mirror_spider.mirror.quarantine import Quarantine
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.takedown import keep_private_copies, stored_objects, with_extent
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog, mark_key
from mirror_spider.pith import ArxivId, Keyring
from mirror_spider.pith.fields import arxiv_or_none, number_or_none
from mirror_spider.run.context import Context
from mirror_spider.run.locking import locked
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store import disk
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store
from mirror_spider.store.layout import (
    BUNDLES,
    FEED_FILES,
    LAST_WRITER,
    LOOKUP_ROOT,
    LOOKUP_SHARDS,
    PAGES_WITH_TITLES,
    document_at,
)
from mirror_spider.web.rendering import is_ours

#: A limit on the size of files keeps a withdrawal from being written, just as a full disk does.
_NO_SPACE = (*disk.FULL, errno.EFBIG)

#: The paper of each name, where that is known.
_Papers = dict[str, str | None]


def is_out_of_space(error: BaseException | None) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode & 0xFF in (
            sqlite3.SQLITE_FULL,
            sqlite3.SQLITE_IOERR,
            sqlite3.SQLITE_CANTOPEN,
        )
    if isinstance(error, OSError):
        return error.errno in _NO_SPACE
    return error is not None and is_out_of_space(error.__cause__)


def withdraw_on_a_full_disk(
    context: Context, names: Sequence[str], work: Callable[[Run], None], deleted: list[str]
) -> None:
    """`names` are targets or short numbers. The ledger may not even open, so the store says what they mean.

    `deleted` takes the keys that go, before `work` is tried again.
    """
    config, report = context.config, context.report
    store, state = open_store(config.to, endpoint_url=config.endpoint_url), StateFolder(config, to_write=True)
    with locked(context, store, state) as lock:
        if lock is None:
            return
        entries, feed_keys = _look_up(store, load_keys(config.trust), names)
        objects = {key: body for entry in entries for key, body in stored_objects(store, entry).items()}
        is_marked = _mark(store, entries)
        pages = [key for key in PAGES_WITH_TITLES if is_ours(store.read(key) or b"")]
        index = [LOOKUP_ROOT, *(item.key for item in store.scan(LOOKUP_SHARDS))]
        # Without the last writer's note, the next run compares everything, and finds the marks.
        store.delete_many([LAST_WRITER, *objects, *feed_keys, *pages, *index])
        deleted += [*objects, *feed_keys]
        Quarantine(state.quarantine).purge(WithdrawalLog(withdrawals=tuple(entries)))
        discard_catalogs(state.folder, store, _mirror_id(store))
        is_marked = _mark(store, entries, config.reason) or is_marked or _mark(store, entries)
        try:
            keep_private_copies(state.private, {} if config.no_copy else objects)
        except StoreError:
            report.note(
                "There was no space for a private copy, so `restore` will have to fetch the record again."
            )
    report.error = None
    try:
        write_to_mirror(context, work)
    except Exception as error:
        if not is_out_of_space(error):
            raise
        raise MirrorError(
            f"{', '.join(entry.target for entry in entries)} is taken down and no longer served, but the disk is full,"
            " so the feed does not say so yet.",
            "Free some space, and withdraw it again"
            + ("; or any run finishes it." if is_marked else " before any crawl."),
        ) from None


def _look_up(store: Store, keys: Keyring, names: Sequence[str]) -> tuple[list[Withdrawal], list[str]]:
    """What each name covers, and the files of the feed that may hold any of it."""
    indexes = _readable_indexes(store)
    versions = _StoredVersions(store, keys, indexes.values())
    targets = [name if _is_target(name) else lengthen(name, versions.papers) for name in names]
    log = WithdrawalLog().withdrawing(targets, "", mirror_id="", keep_copy=False)
    entries = [with_extent(entry, log, versions) for entry in log.withdrawals]
    going = {name for entry in entries for name in entry.names}
    # Only its index can show that a pack may stay. Those that the head no longer lists have none to ask.
    clean = {pack for pack, index in indexes.items() if going.isdisjoint(index)}
    packs = (item.key for item in store.scan(FEED_FILES) if item.key.endswith(".zst"))
    return entries, [pack for pack in packs if pack not in clean]


def _is_target(name: str) -> bool:
    return arxiv_in(name) is not None or number_or_none(name) is not None


def _readable_indexes(store: Store) -> dict[str, _Papers]:
    """By the key of their pack."""
    indexes: dict[str, _Papers] = {}
    try:
        feed = FeedReader.of_store(store)
        packs = feed.packs() if feed else []
    except FeedError:
        return indexes
    for pack in packs:
        with suppress(FeedError):
            entries = read_index(pack, store.read)
            indexes[pack.key] = {entry.name: _paper(arxiv_or_none(entry.arxiv)) for entry in entries}
    return indexes


def _paper(arxiv: ArxivId | None) -> str | None:
    return arxiv.paper if arxiv else None


class _StoredVersions:
    """What the ledger would say, from the feed and the store. The run that filled the disk may not have published."""

    def __init__(self, store: Store, keys: Keyring, indexes: Iterable[_Papers]) -> None:
        self.papers: _Papers = {name: paper for index in indexes for name, paper in index.items() if paper}
        for prefix in (BUNDLES, "pith/"):
            for item in store.scan(prefix):
                ref = document_at(item.key)
                if ref and not ref.kind.is_named_by_paper and not self.papers.get(ref.name):
                    document = verified_or_none(store.read(item.key), keys, ref)
                    self.papers[ref.name] = _paper(document.arxiv) if document else None
        self._numbers: defaultdict[str | None, list[str]] = defaultdict(list)
        for number, paper in self.papers.items():
            self._numbers[paper].append(number)

    def versions_of(self, arxiv: ArxivId) -> list[str]:
        """`withdraw` never names a single version of a paper."""
        return self._numbers[arxiv.paper]

    def paper_of(self, number: str) -> str | None:
        return self.papers.get(number)


def _mirror_id(store: Store) -> str:
    """Empty if the store does not say. Nothing may stop the withdrawal at this point."""
    with suppress(StoreError):
        descriptor = read_descriptor(store)
        if descriptor:
            return descriptor.mirror_id
    return ""


def _mark(store: Store, entries: Sequence[Announcement], reason: str = "") -> bool:
    with suppress(StoreError):
        for entry in entries:
            store.put(mark_key(entry.target), reason.encode())
        return True
    return False
