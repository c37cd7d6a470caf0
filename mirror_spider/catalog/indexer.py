"""Entering documents in the catalog, each with the change that it makes."""

from collections.abc import Sequence
from dataclasses import dataclass

from mirror_spider.catalog.database import Database
from mirror_spider.catalog.differences import summary, summary_of_first
from mirror_spider.catalog.papers import notices, paper_of, references
from mirror_spider.catalog.words import fold
from mirror_spider.feed.format import Entry
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.copies import verify_held
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import ArxivId, Document, Kind, Rejected
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.store.layout import HISTORY_KINDS, DocRef, classify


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


def digest_of(entry: Entry) -> bytes:
    return bytes.fromhex(entry.sha256[:16])


class Indexer:
    def __init__(self, db: Database, mirror: OpenMirror, ledger: Ledger | None) -> None:
        self._db = db
        self._mirror = mirror
        self._ledger = ledger
        self._serial, published = db.get("read_to", (0, 0))
        #: Whatever is found now came after this time.
        self._not_before: float = published / 1000
        #: Whether a document that seems new may have earlier copies, which the feed no longer has.
        self._feed_has_gaps = self._serial == 0
        self._history_is_listed = False

    def enter(self, copies: Sequence[Copy]) -> None:
        # Verified outside the transaction, so that a withdrawal's turn to write comes soon.
        verdicts = [self._verify(copy) for copy in copies]
        with self._db.transaction():
            for copy, verdict in zip(copies, verdicts, strict=True):
                self._db.execute(
                    "INSERT OR IGNORE INTO documents (name, kind) VALUES (?, ?)", (copy.name, copy.kind)
                )
                if copy.entry:
                    self._note_entry(copy, copy.entry)
                if isinstance(verdict, Document):
                    self._enter_valid(copy, verdict)
                elif verdict:
                    self._enter_invalid(copy, verdict)
            if entries := [copy.entry for copy in copies if copy.entry]:
                published = max(self._db.get("read_to", (0, 0))[1], *(entry.at or 0 for entry in entries))
                self._db.set("read_to", (self._serial, published))

    def _verify(self, copy: Copy) -> Document | str | None:
        """The document, or what is wrong with it, or None if it is withdrawn."""
        covers = self._mirror.withdrawals.cover
        if covers(copy.name, _arxiv_of(copy)):
            return None
        if copy.body is None:
            return "lost"
        try:
            document = verify_held(copy.body, self._mirror.keys, DocRef(copy.kind, copy.name))
        except Rejected as rejection:
            return str(rejection.reason)
        return None if covers(document.name, document.arxiv) else document

    def _note_entry(self, copy: Copy, entry: Entry) -> None:
        self._feed_has_gaps |= entry.serial != self._serial + 1
        self._serial = entry.serial
        self._db.execute(
            "UPDATE documents SET serial = ?, digest = ? WHERE name = ? AND kind = ?",
            (entry.serial, digest_of(entry), copy.name, copy.kind),
        )

    def _enter_invalid(self, copy: Copy, fault: str) -> None:
        self._db.execute(
            "UPDATE documents SET held = 0, fault = ? WHERE name = ? AND kind = ?",
            (fault, copy.name, copy.kind),
        )
        if copy.kind != Kind.CITATION_RECORD:
            arxiv = _arxiv_of(copy)
            self._db.execute(
                "INSERT OR IGNORE INTO papers (number, pith_number, paper, version) VALUES (?, ?, ?, ?)",
                (copy.name, f"pith:{copy.name}", arxiv and arxiv.paper, arxiv and arxiv.version),
            )

    def _enter_valid(self, copy: Copy, document: Document) -> None:
        key, stamp = (copy.name, copy.kind), document.stamp.timestamp()
        [(known, held, changed_at)] = self._db.execute(
            "SELECT stamp, held, changed_at FROM documents WHERE name = ? AND kind = ?", key
        )
        if held and stamp <= known:
            return
        if stamp != known:
            earlier = known if known is not None and known < stamp else None
            changed_at = self._note_changes(copy, document, earlier, changed_at or 0)
        self._db.execute(
            """UPDATE documents SET stamp = ?, held = 1, fault = NULL, notices = ?, changed_at = ?
               WHERE name = ? AND kind = ?""",
            (stamp, len(notices(document)), changed_at, *key),
        )
        if copy.kind == Kind.CITATION_RECORD:
            self._db.execute("DELETE FROM citations WHERE citing = ?", (copy.name,))
            cited = [(copy.name, work.arxiv) for work in references(document) if work.arxiv]
            self._db.executemany("INSERT OR IGNORE INTO citations VALUES (?, ?)", cited)
        elif self._describes_paper(document):
            self._index(document)

    def _describes_paper(self, document: Document) -> bool:
        is_alone = document.kind == Kind.RECORD and not self._db.holds(Kind.BUNDLE, document.name)
        return document.kind == Kind.BUNDLE or is_alone

    def _index(self, document: Document) -> None:
        paper = paper_of(document)
        self._db.execute(
            "DELETE FROM words WHERE rowid = (SELECT id FROM papers WHERE number = ?)", (paper.number,)
        )
        row = self._db.execute(
            "REPLACE INTO papers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(paper.number, paper.pith_number, paper.arxiv, paper.version, paper.title, paper.authors),
                *(" ".join(paper.categories), paper.submitted and paper.submitted.isoformat(), paper.level),
            ),
        )
        self._db.execute(
            "INSERT INTO words (rowid, title, authors, abstract) VALUES (?, ?, ?, ?)",
            (row.lastrowid, *map(fold, (paper.title, paper.authors, paper.abstract))),
        )

    def _note_changes(self, copy: Copy, document: Document, known: float | None, changed_at: float) -> float:
        """One for each copy since the known one: compaction drops some from the feed, but the history has them."""
        replaced = []
        if known is not None or self._may_have_history(copy.name):
            replaced = [
                old
                for old in self._mirror.history(DocRef(copy.kind, copy.name))
                if old.stamp < document.stamp
            ]
        missed = [old for old in replaced if known is None or old.stamp.timestamp() > known]
        before = next((old for old in replaced if old.stamp.timestamp() == known), None)
        record = (
            self._ledger.holdings.record(copy.name) if self._ledger and copy.kind == Kind.BUNDLE else None
        )
        at = max(self._not_before, changed_at)
        for new in [*missed, document]:
            taken = copy.at if new is document else None
            if known is None and before is None:
                # A feed that began again dates its entries anew, and a rebuilt ledger its rows.
                taken = min(filter(None, (taken, record.added_at if record else None)), default=None)
                action, what = "added", summary_of_first(new)
            else:
                action, what = "updated", summary(before, new) if before else "content changed"
            at = taken or min(max(at, new.stamp.timestamp()), copy.at or float("inf"))
            # The record and the citation record come with a new bundle, and are no news of their own.
            if what or self._describes_paper(new):
                entry, paper = copy.entry, new.arxiv and new.arxiv.paper
                self._db.execute(
                    "INSERT INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
                    (
                        at,
                        copy.kind,
                        action,
                        copy.name,
                        paper,
                        what,
                        entry and entry.serial,
                        entry and entry.at,
                    ),
                )
            before = new
        return at

    def _may_have_history(self, name: str) -> bool:
        if not self._feed_has_gaps:
            return False
        if not self._history_is_listed:
            self._db.execute("CREATE TEMP TABLE IF NOT EXISTS replaced (name TEXT PRIMARY KEY) WITHOUT ROWID")
            places = (classify(item.key) for item in self._mirror.store.scan("history/"))
            names = ((place[1],) for place in places if place and place[0] in HISTORY_KINDS)
            self._db.executemany("INSERT OR IGNORE INTO replaced VALUES (?)", names)
            self._history_is_listed = True
        return bool(self._db.one("SELECT 1 FROM replaced WHERE name = ?", name))


def _arxiv_of(copy: Copy) -> ArxivId | None:
    if copy.kind == Kind.CITATION_RECORD:
        return ArxivId(copy.name)
    return arxiv_or_none(copy.entry and copy.entry.arxiv)
