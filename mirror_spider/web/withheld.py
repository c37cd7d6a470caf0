"""The stored files that `serve` must not send, because the log of withdrawals covers them.

A withdrawal deletes its files. They are in the store only if that was interrupted, or a backup has put them back, and
only until the next run.

1. A document, its copies and its history are withheld if the log covers the document.
2. A pack is withheld whole if the log covers any document in it.
3. The front page and the Atom feed are withheld if they name a withdrawn record and the store's own log is behind.
"""

import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.feed.format import entries_in
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.mirror.copies import claimed_name
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.withdrawals import WithdrawalLog, read_copies
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.store import layout
from mirror_spider.store.base import Store
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import DocRef

#: To load the log takes several requests to the store, so one load serves all the replies of this many seconds.
_LOG_SECONDS = 1.0
#: The most files whose result is kept. To check one again costs a read.
_REMEMBERED = 50_000
_NUMBER = re.compile(r"\b[A-Z2-7]{26}\b")


@dataclass
class _Loaded:
    log: WithdrawalLog
    store_is_behind: bool
    #: Whether some withdrawal is by arXiv id, and so may cover numbers that it does not list.
    names_papers: bool
    #: Whether the log covers a pack, by its key, or a record, by its ID. Both are hashes of what decides that.
    results: dict[str, bool] = field(default_factory=dict)


class Withheld:
    """Any thread may ask it."""

    def __init__(self, store: Store, config: Config, mirror_id: str) -> None:
        self._store = store
        self._state = StateFolder(config)
        self._mirror_id = mirror_id
        self._lock = threading.Lock()
        self._loaded = _Loaded(WithdrawalLog(), store_is_behind=False, names_papers=False)
        self._failure: MirrorError | None = None
        self._failed_at = float("-inf")
        self._as_of = float("-inf")
        self._loaded_folder_times: list[int] = []

    def includes(self, key: str) -> bool:
        """Raises `MirrorError` if the log cannot be read."""
        now = time.monotonic()
        # A refusal is confirmed by a new load, so that a lifting takes effect at once.
        return all(self._covers(self._load(now, age), key) for age in (_LOG_SECONDS, 0))

    def _load(self, asked_at: float, age: float) -> _Loaded:
        """The log as it was at most `age` seconds before `asked_at`, which is on the monotonic clock."""
        with self._lock:
            # Those who have waited for a load share its failure, or each would wait as long again.
            if self._failure and self._failed_at > asked_at:
                raise self._failure.with_traceback(None)
            folder_times = self._folder_times()
            if self._as_of < asked_at - age or folder_times != self._loaded_folder_times:
                began_at = time.monotonic()
                try:
                    self._reload()
                except MirrorError as error:
                    self._failure = error
                    self._failed_at = time.monotonic()
                    raise
                self._as_of = began_at
                self._loaded_folder_times = folder_times
            return self._loaded

    def _folder_times(self) -> list[int]:
        """A local folder's time changes when the log is saved in it, and is cheap enough to ask for each reply."""
        folders = [self._state.folder]
        if isinstance(self._store, FolderStore):
            folders.append(self._store.root / layout.PRIVATE)
        times = []
        for folder in folders:
            with suppress(OSError):
                times.append(folder.stat().st_mtime_ns)
        return times

    def _reload(self) -> None:
        descriptor = read_descriptor(self._store)
        if descriptor:
            self._mirror_id = descriptor.mirror_id
        copies = read_copies(self._store, self._state, self._mirror_id)
        log = copies.merged
        is_behind = copies.in_store is None or not all(map(copies.in_store.cover_target, log.targets))
        results = self._loaded.results if log.withdrawals == self._loaded.log.withdrawals else {}
        self._loaded = _Loaded(log, is_behind, any(map(arxiv_in, log.targets)), results)

    def _covers(self, loaded: _Loaded, key: str) -> bool:
        if not loaded.log.withdrawals:
            return False
        if len(loaded.results) > _REMEMBERED:
            loaded.results.clear()
        ref = layout.document_of(key)
        if ref and ref.kind.is_named_by_paper:
            return loaded.log.cover(ref.name, ArxivId(ref.name))
        if ref:
            return self._covers_record(loaded, ref.name, key)
        if key.startswith(layout.FEED_FILES) and key.endswith(".zst"):
            return self._covers_pack(loaded, key)
        if key in layout.PAGES_WITH_TITLES and loaded.store_is_behind:
            numbers = set(_NUMBER.findall((self._store.read(key) or b"").decode(errors="replace")))
            return any(self._covers_record(loaded, number) for number in numbers)
        return False

    def _covers_record(self, loaded: _Loaded, number: str, *keys: str) -> bool:
        """`keys` are further files that may say which paper the record is of."""
        if loaded.log.cover(number, None):
            return True
        if not loaded.names_papers:
            return False
        known = loaded.results.get(number)
        if known is not None:
            return known
        for key in (DocRef(Kind.BUNDLE, number).key, DocRef(Kind.RECORD, number).key, *keys):
            _, arxiv = claimed_name(self._store.read(key) or b"")
            if arxiv:
                is_covered = loaded.log.cover(number, arxiv)
                loaded.results[number] = is_covered
                return is_covered
        return False

    def _covers_pack(self, loaded: _Loaded, key: str) -> bool:
        known = loaded.results.get(key)
        if known is not None:
            return known
        packed = self._store.read(key)
        if packed is None:
            return False
        is_covered = any(loaded.log.cover(entry.name, entry.arxiv_id) for entry in entries_in(packed))
        loaded.results[key] = is_covered
        return is_covered
