"""What the feed still lacks, in the order in which it has to be published.

Every copy that the mirror stores enters the feed, so that a follower gets the history too. A client takes the entry
with the highest serial for the current one. So a replaced copy that is published late is followed by the current
copy again.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from mirror_spider.feed.compaction import fullness
from mirror_spider.feed.format import Entry
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.holdings import Unpublished
from mirror_spider.ledger.packs import mark_of
from mirror_spider.limits import Limits
from mirror_spider.pith import Kind
from mirror_spider.store.base import Store
from mirror_spider.store.layout import DocRef, key_for

#: The most replaced copies that one entry names.
_REPLACES = 8


class Owed(NamedTuple):
    #: It has no serial yet.
    entry: Entry
    body: bytes


class OwedDocuments:
    def __init__(self, store: Store, ledger: Ledger, limits: Limits, spool: dict[bytes, bytes]) -> None:
        """`spool` has documents that were just stored, by digest. Each is taken out as it is used."""
        self._store = store
        self._ledger = ledger
        self._limits = limits
        self._spool = spool

    def pages(self, kind: Kind, now: float) -> Iterator[Iterator[Owed]]:
        """Each page has about a pack of current documents, and must be published whole."""
        after = ""
        while rows := self._next_rows(kind, after):
            after = rows[-1].name
            yield self._page(kind, rows, int(now * 1000))

    def _next_rows(self, kind: Kind, after: str) -> list[Unpublished]:
        rows = self._ledger.holdings.unpublished(kind, after, self._limits.pack_documents)
        total = 0
        for count, row in enumerate(rows):
            total += row.size
            if count and fullness(count + 1, total, self._limits) > 1:
                return rows[:count]
        return rows

    def _page(self, kind: Kind, rows: list[Unpublished], at: int) -> Iterator[Owed]:
        unread = [row.name for row in rows if row.digest not in self._spool]
        stored = dict(
            zip(unread, self._store.get_many([key_for(kind, name) for name in unread]), strict=True)
        )
        with_history = self._ledger.history.names_owed(kind, rows[0].name, rows[-1].name)
        for row in rows:
            found = stored.get(row.name)
            body = _if_unchanged(found.body, row.digest) if found else self._spool.pop(row.digest, None)
            if body is None:
                continue
            given_up = self._ledger.packs.marks(kind, row.name)
            if row.name in with_history:
                for replaced in self._history(kind, row, at):
                    given_up.append(mark_of(bytes.fromhex(replaced.entry.sha256)))
                    yield replaced
            others = [mark.hex() for mark in dict.fromkeys(given_up) if mark != mark_of(row.digest)]
            entry = Entry(
                serial=0,
                name=row.name,
                sha256=row.digest.hex(),
                size=row.size,
                arxiv=row.arxiv,
                at=at,
                first_stored=int(row.added_at * 1000) if kind == Kind.BUNDLE and row.added_at else None,
                replaces=tuple(others[-_REPLACES:]) or None,
                overrules=True if others and self._overrules(DocRef(kind, row.name)) else None,
            )
            yield Owed(entry, body)

    def _overrules(self, ref: DocRef) -> bool:
        """Whether a client could take a replaced copy for the current one, if it met that copy last."""
        if ref.kind.has_signed_date:
            return False
        if ref.kind.is_optional:
            return True  # Pith signs a report with its next key without changing any date
        return self._ledger.history.has_copy_dated_as_late(ref)

    def _history(self, kind: Kind, row: Unpublished, at: int) -> Iterator[Owed]:
        for key, digest in self._ledger.history.take_owed(kind, row.name):
            body = _if_unchanged(self._store.read(key), digest)
            if body is not None:
                entry = Entry(
                    serial=0,
                    name=row.name,
                    sha256=digest.hex(),
                    size=len(body),
                    arxiv=row.arxiv,
                    at=at,
                    replaced=True,
                )
                yield Owed(entry, body)


def _if_unchanged(body: bytes | None, digest: bytes) -> bytes | None:
    """Other bytes than the ledger's were not verified. A worker is about to report them, or audit will."""
    return body if body is not None and hashlib.sha256(body).digest() == digest else None
