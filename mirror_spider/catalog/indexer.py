"""Entering documents in the catalog, each with the change that it makes.

1. A copy takes the place of the one before it, whatever their dates: the run that stored it has decided that.
2. A paper is described by its bundle. Its record counts only while no bundle is held.
3. No change is dated later than the moment at which it is found.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from mirror_spider.catalog import notice_index
from mirror_spider.catalog.catalog_file import Database
from mirror_spider.catalog.descriptions import paper_of
from mirror_spider.catalog.differences import summary, summary_of_first
from mirror_spider.catalog.words import fold
from mirror_spider.clock import is_in_future
from mirror_spider.feed.format import Entry
from mirror_spider.ledger.packs import mark_of
from mirror_spider.ledger.rows import Fingerprint
from mirror_spider.mirror.copies import fingerprint_of, verify_held
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.verified import VerifiedCopies, is_known
from mirror_spider.pith import ArxivId, Document, Kind, Rejected
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.pith.recall import recall
from mirror_spider.store.layout import HISTORY, DocRef, document_of, key_for


@dataclass(frozen=True, slots=True)
class Copy:
    """A document as it was found, not yet verified."""

    kind: Kind
    name: str
    body: bytes | None
    #: None for one that the feed does not have.
    entry: Entry | None = None
    #: When the mirror took it, if that is known.
    at: float | None = None
    #: A copy that is known to be valid. If these are its bytes, they are not verified again.
    verified: Fingerprint | None = None

    @property
    def ref(self) -> DocRef:
        return DocRef(self.kind, self.name)

    @property
    def listed(self) -> bytes | None:
        return mark_of(bytes.fromhex(self.entry.sha256)) if self.entry else None


def _digest_of(body: bytes) -> bytes:
    return mark_of(hashlib.sha256(body).digest())


@dataclass(frozen=True, slots=True)
class _Entered:
    """What the catalog has of a document. The first two are None if it has never had a valid copy."""

    digest: bytes | None = None
    stamp: float | None = None
    held: bool = False
    unpublished: bool = False
    changed_at: float | None = None


_NOTHING_ENTERED = _Entered()


class Indexer:
    def __init__(self, db: Database, mirror: OpenMirror, in_ledger: VerifiedCopies | None = None) -> None:
        self._in_ledger = in_ledger
        self._db = db
        self._mirror = mirror
        self._serial: int = db.get("cursor", {}).get("serial", 0)
        #: The latest time of an entry so far, in milliseconds. Entries from the future do not count.
        self._published: int = db.get("published", 0)
        #: Whatever is found now came after this time.
        self._not_before = self._published / 1000
        #: Whether a document that seems new may have earlier copies, which the feed no longer has.
        self._feed_has_gaps = self._serial == 0
        self._history_is_listed = False
        #: The rows for `words` of this transaction, by their paper's id. FTS5 writes out its index before each
        #: statement that may have to be undone by itself, so they are inserted together at the end.
        self._words: dict[int | None, tuple[str, ...]] = {}

    def enter(self, copies: Sequence[Copy]) -> None:
        if self._in_ledger:
            known = self._in_ledger.among([copy.ref for copy in copies])
        else:
            known = [copy.verified for copy in copies]
        # They are verified outside the transaction, so that a withdrawal's turn to write comes soon.
        verdicts = list(map(self._verify, copies, known))
        with self._db.transaction():
            for copy, verdict in zip(copies, verdicts, strict=True):
                self._enter_one(copy, verdict)
            self._db.executemany(
                "INSERT INTO words (rowid, title, authors, abstract, claims) VALUES (?, ?, ?, ?, ?)",
                ((paper_id, *texts) for paper_id, texts in self._words.items()),
            )
            self._words.clear()
            self._db.set("cursor", self._db.get("cursor", {}) | {"serial": self._serial})
            self._db.set("published", self._published)

    def _verify(self, copy: Copy, verified: Fingerprint | None) -> Fingerprint | str | None:
        """The fingerprint of a valid copy, or what is wrong with it, or None if it is withdrawn.

        No parsed document is kept, because a batch of them is slow to work on: it does not fit the processor's cache.
        """
        if self._mirror.withdrawals.cover(copy.name, _arxiv_of(copy)):
            return None
        if copy.body is None:
            return "lost"
        if verified and is_known(copy.body, copy.ref, verified):
            return verified
        try:
            return fingerprint_of(verify_held(copy.body, self._mirror.keys, copy.ref))
        except Rejected as rejection:
            return str(rejection.reason)

    def _enter_one(self, copy: Copy, verdict: Fingerprint | str | None) -> None:
        if copy.entry:
            self._move_to(copy.entry)
        if isinstance(verdict, Fingerprint):
            assert copy.body
            document = recall(
                copy.body, copy.kind, copy.name, verdict.stamp, verdict.key_id, only_to_read=True
            )
            if not self._mirror.withdrawals.cover(document.name, document.arxiv):
                self._enter_valid(copy, document, mark_of(verdict.digest))
                return
        self._note_found(copy)
        if isinstance(verdict, str):
            self._enter_invalid(copy, verdict)

    def _note_found(self, copy: Copy) -> None:
        self._db.execute(
            """INSERT INTO documents (name, kind, listed) VALUES (?, ?, ?)
               ON CONFLICT (name, kind) DO UPDATE SET listed = coalesce(excluded.listed, listed)""",
            (copy.name, copy.kind, copy.listed),
        )

    def _move_to(self, entry: Entry) -> None:
        self._feed_has_gaps |= entry.serial != self._serial + 1
        self._serial = entry.serial
        if entry.at and not is_in_future(entry.at / 1000):
            self._published = max(self._published, entry.at)

    def _enter_invalid(self, copy: Copy, fault: str) -> None:
        self._db.execute(
            "UPDATE documents SET held = 0, fault = ? WHERE name = ? AND kind = ?",
            (fault, copy.name, copy.kind),
        )
        if not copy.kind.is_named_by_paper:
            arxiv = _arxiv_of(copy)
            self._db.execute(
                "INSERT OR IGNORE INTO papers (number, pith_number, paper, version) VALUES (?, ?, ?, ?)",
                (copy.name, f"pith:{copy.name}", arxiv and arxiv.paper, arxiv and arxiv.version),
            )

    def _enter_valid(self, copy: Copy, document: Document, digest: bytes) -> None:
        key = (copy.name, copy.kind)
        query = (
            "SELECT digest, stamp, held, unpublished, changed_at FROM documents WHERE name = ? AND kind = ?"
        )
        row = self._db.execute(query, key).fetchone()
        entered = _Entered(*row) if row else _NOTHING_ENTERED
        changed_at = entered.changed_at
        if digest != entered.digest:
            if self._is_ahead_of_feed(copy, entered):
                self._note_found(copy)
                return
            changed_at = self._note_changes(copy, document, entered)
        self._db.execute(
            """INSERT INTO documents VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1, NULL, ?7) ON CONFLICT (name, kind) DO UPDATE SET
               listed = coalesce(?3, listed), digest = ?4, unpublished = ?5, stamp = ?6, held = 1, fault = NULL,
               changed_at = ?7""",
            (*key, copy.listed, digest, copy.entry is None, document.stamp.timestamp(), changed_at),
        )
        if entered.held and digest == entered.digest:
            return
        notice_index.enter(self._db, notice_index.extract(document))
        if self._describes_paper(document):
            self._index(document)

    def _is_ahead_of_feed(self, copy: Copy, entered: _Entered) -> bool:
        """Whether the catalog already has the stored copy, and this entry is for one that it replaced."""
        if not (copy.entry and entered.held and entered.unpublished):
            return False
        stored = self._mirror.store.read(key_for(copy.kind, copy.name))
        return stored is not None and _digest_of(stored) == entered.digest

    def _describes_paper(self, document: Document) -> bool:
        is_alone = document.kind == Kind.RECORD and not self._db.holds(Kind.BUNDLE, document.name)
        return document.kind == Kind.BUNDLE or is_alone

    def _index(self, document: Document) -> None:
        paper = paper_of(document)
        earlier_id = self._db.one("SELECT id FROM papers WHERE number = ?", paper.number)
        if earlier_id is not None:
            self._words.pop(earlier_id, None)
            self._db.execute("DELETE FROM words WHERE rowid = ?", (earlier_id,))
        row = self._db.execute(
            "REPLACE INTO papers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(paper.number, paper.pith_number, paper.arxiv, paper.version, paper.title, paper.authors),
                *(" ".join(paper.categories), paper.submitted and paper.submitted.isoformat(), paper.level),
            ),
        )
        reading = "\n".join([paper.summary or "", *(claim.text for claim in paper.claims)])
        self._words[row.lastrowid] = tuple(map(fold, (paper.title, paper.authors, paper.abstract, reading)))

    def _note_changes(self, copy: Copy, document: Document, entered: _Entered) -> float:
        """One for each copy since the entered one. Gives the time of the last."""
        before, missed = self._copies_before(document, entered)
        now = time.time()
        at = max(self._not_before, entered.changed_at or 0)
        for new in [*missed, document]:
            taken = copy.at if new is document else None
            if before:
                action, what = "updated", summary(before, new)
            elif entered.digest:
                action, what = "updated", "content changed"
            else:
                action, what = "added", summary_of_first(new)
                # A feed that began again dates its entries anew, and a rebuilt ledger its rows.
                taken = min(filter(None, (taken, self._first_stored(copy))), default=None)
            if taken is None:
                taken = min(max(at, new.stamp.timestamp()), copy.at or now)
            at = min(taken, now)
            # The other documents come with a new bundle, and are no news of their own.
            if what or self._describes_paper(new):
                self._add_change(copy, at, action, what, new.arxiv)
            if new is not document:  # so that a notice dates from the copy that brought it
                notice_index.enter(self._db, notice_index.extract(new))
            before = new
        return at

    def _copies_before(self, document: Document, entered: _Entered) -> tuple[Document | None, list[Document]]:
        """The entered copy, and those between it and this one. Compaction drops them, but the history has them."""
        if entered.stamp is None and not self._may_have_history(document.name):
            return None, []
        history = self._mirror.history(DocRef.of(document))
        earlier = [old for old in history if old.stamp < document.stamp]
        if entered.stamp is None:
            return None, earlier
        before = next((old for old in history if _digest_of(old.raw) == entered.digest), None)
        return before, [old for old in earlier if old.stamp.timestamp() > entered.stamp]

    def _first_stored(self, copy: Copy) -> float | None:
        if copy.entry and copy.entry.first_stored:
            return copy.entry.first_stored / 1000
        ledger = self._mirror.ledger
        return ledger.holdings.added_at(copy.name) if ledger and copy.kind == Kind.BUNDLE else None

    def _add_change(self, copy: Copy, at: float, action: str, what: str, arxiv: ArxivId | None) -> None:
        paper = arxiv.paper if arxiv else None
        in_feed = (copy.entry.serial, copy.entry.at) if copy.entry else (None, None)
        self._db.execute(
            "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
            (at, copy.kind, action, copy.name, paper, what, *in_feed),
        )

    def _may_have_history(self, name: str) -> bool:
        if not self._feed_has_gaps:
            return False
        if not self._history_is_listed:
            self._db.execute("CREATE TEMP TABLE IF NOT EXISTS replaced (name TEXT PRIMARY KEY) WITHOUT ROWID")
            documents = (document_of(item.key) for item in self._mirror.store.scan(HISTORY))
            names = ((document.name,) for document in documents if document)
            self._db.executemany("INSERT OR IGNORE INTO replaced VALUES (?)", names)
            self._history_is_listed = True
        return bool(self._db.one("SELECT 1 FROM replaced WHERE name = ?", name))


def _arxiv_of(copy: Copy) -> ArxivId | None:
    if copy.kind.is_named_by_paper:
        return ArxivId(copy.name)
    return arxiv_or_none(copy.entry and copy.entry.arxiv)
