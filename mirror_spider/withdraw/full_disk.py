"""`withdraw` where nothing can be written. Deleting needs no space, and may free enough for the rest."""

import errno
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from mirror_spider.catalog.catalog_file import discard_catalogs
from mirror_spider.errors import MirrorError, StoreError
from mirror_spider.feed.format import Announcement, PackRef
from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.copies import verified_or_none
from mirror_spider.mirror.open_mirror import lengthen
from mirror_spider.mirror.quarantine import Quarantine
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.takedown import keep_private_copies, stored_objects
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import WithdrawalLog, mark_key
from mirror_spider.pith import Keyring
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.run.context import Context
from mirror_spider.run.locking import locked
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store
from mirror_spider.store.layout import (
    BUNDLES,
    CHANGES,
    FEED_FILES,
    FRONT_PAGE,
    LAST_WRITER,
    LOOKUP_ROOT,
    LOOKUP_SHARDS,
    document_at,
)
from mirror_spider.web.rendering import is_ours

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
        pages = [key for key in (FRONT_PAGE, CHANGES) if is_ours(store.read(key) or b"")]
        index = [LOOKUP_ROOT, *(item.key for item in store.scan(LOOKUP_SHARDS))]
        # Without the last writer's note, the next run compares everything, and finds the marks.
        store.delete_many([LAST_WRITER, *objects, *feed_keys, *pages, *index])
        deleted += [*objects, *feed_keys]
        Quarantine(state.quarantine).purge(WithdrawalLog.from_feed(entries))
        discard_catalogs(state.folder)  # they have its text, and there is no space to rewrite them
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


def _look_up(store: Store, keys: Keyring, names: Sequence[str]) -> tuple[list[Announcement], list[str]]:
    """What each name covers, and the files of the feed that may hold any of it."""
    feed = FeedReader.of_store(store)
    indexes = {pack: _papers_in(feed, pack) for pack in feed.packs()} if feed else {}
    numbers: dict[str, set[str]] = {name: set() for name in names}
    versions: defaultdict[str, set[str]] = defaultdict(set)
    lengths = {len(name) for name in names}  # a short number is the start of a whole one
    for number, paper in _papers(store, keys, indexes).items():
        versions[paper].add(number)
        for name in (arxiv_target(paper), *(number[:length] for length in lengths)):
            if name in numbers:
                numbers[name].add(number)
    taken = set().union(*numbers.values())
    last_versions = {
        number: paper for paper, held in versions.items() if paper and held <= taken for number in held
    }
    entries = [_announcement(name, found, last_versions) for name, found in numbers.items()]
    going = {name for entry in entries for name in (*entry.numbers, entry.paper)}
    # Packs that the head no longer lists have no index to ask, so they all go.
    clean = {pack.key for pack, names in indexes.items() if going.isdisjoint(names)}
    return entries, [
        item.key for item in store.scan(FEED_FILES) if item.key.endswith(".zst") and item.key not in clean
    ]


def _papers_in(feed: FeedReader, pack: PackRef) -> dict[str, str]:
    """The paper of each name in a pack; empty where the index does not give it."""
    papers = ((entry.name, arxiv_or_none(entry.arxiv)) for entry in feed.index(pack))
    return {name: arxiv.paper if arxiv else "" for name, arxiv in papers}


def _papers(store: Store, keys: Keyring, indexes: dict[PackRef, dict[str, str]]) -> dict[str, str]:
    """The paper of each number. The run that filled the disk may have stored some that the feed lacks."""
    papers = {name: paper for index in indexes.values() for name, paper in index.items() if paper}
    for prefix in (BUNDLES, "pith/"):
        for item in store.scan(prefix):
            ref = document_at(item.key)
            if ref and not ref.kind.is_named_by_paper and not papers.get(ref.name):
                document = verified_or_none(store.read(item.key), keys, ref)
                papers[ref.name] = document.arxiv.paper if document and document.arxiv else ""
    return papers


def _announcement(name: str, numbers: set[str], last_versions: dict[str, str]) -> Announcement:
    if arxiv := arxiv_in(name):
        return Announcement(target=name, at="", reason="", by="", numbers=tuple(numbers), paper=arxiv.paper)
    number = lengthen(name, numbers) if len(name) < 26 else name
    return Announcement(
        target=number, at="", reason="", by="", numbers=(number,), paper=last_versions.get(number)
    )


def _mark(store: Store, entries: Sequence[Announcement], reason: str = "") -> bool:
    with suppress(StoreError):
        for entry in entries:
            store.put(mark_key(entry.target), reason.encode())
        return True
    return False
