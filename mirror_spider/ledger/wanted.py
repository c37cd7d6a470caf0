"""The documents that the mirror should hold and does not. Each run asks for each of them once.

The queue has the papers that somebody asked for. This table has single documents that the mirror owes to its own
records or to an upstream's feed. A row goes when its document is stored.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.store.layout import DocRef


class Want(StrEnum):
    #: The ledger or the feed has it on record, and the store lacks it.
    LOST = "lost"
    #: An upstream's feed lists it, and its pack did not bring it.
    LISTED = "listed"
    #: It was withdrawn or ignored when it could be had. It is asked for once that has ended.
    DEFERRED = "deferred"


@dataclass(frozen=True, slots=True)
class FeedListing:
    """What an upstream's feed says of a document, and why it did not come."""

    upstream: str | None = None
    sha256: bytes | None = None
    reason: str = ""
    detail: str = ""
    #: How the hashes begin of the copies that it replaced there.
    replaces: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class WantedDocument:
    ref: DocRef
    why: Want
    arxiv: str | None
    listed: FeedListing
    #: Another copy of it is held.
    is_update: bool
    #: The runs in which it has failed.
    attempts: int

    @property
    def target(self) -> str:
        return arxiv_target(self.ref.name) if self.ref.kind.is_named_by_paper else self.ref.name

    @property
    def paper(self) -> ArxivId | None:
        return arxiv_or_none(self.arxiv or self.ref.name)

    @property
    def did_not_come(self) -> str:
        return f"the upstream's feed lists a copy of {self.ref.key} that came neither in its pack nor singly"


_COLUMNS = "kind, name, why, arxiv, upstream, listed, reason, detail, replaces, outdated NOTNULL, attempts"


def _document(row: Any) -> WantedDocument:
    kind, name, why, arxiv, upstream, sha256, reason, detail, replaces, is_update, attempts = row
    listed = FeedListing(upstream, sha256, reason, detail, tuple(replaces.split()))
    return WantedDocument(DocRef(Kind(kind), name), Want(why), arxiv, listed, bool(is_update), attempts)


class Wanted:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, ref: DocRef, why: Want) -> None:
        """A loss replaces any other reason. Otherwise the first reason stays."""
        self._db.execute(
            """INSERT INTO wanted (kind, name, why) VALUES (?, ?, ?) ON CONFLICT (name, kind)
               DO UPDATE SET why = excluded.why WHERE excluded.why = 'lost'""",
            (*ref, why),
        )

    def add_from_feed(self, ref: DocRef, why: Want, arxiv: str | None, listed: FeedListing) -> None:
        """Any copy satisfies it, except the one that is held now and those that the feed's entry `replaces`."""
        self._db.execute(
            """INSERT INTO wanted (kind, name, why, arxiv, upstream, listed, reason, detail, replaces, outdated)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, (SELECT digest FROM documents WHERE kind = ?1 AND name = ?2))
               ON CONFLICT (name, kind) DO UPDATE SET why = iif(why = 'lost', why, ?3), arxiv = ?4, upstream = ?5,
               listed = ?6, reason = ?7, detail = ?8, replaces = ?9, outdated = excluded.outdated, asked_at = 0""",
            (
                *ref,
                why,
                arxiv,
                listed.upstream,
                listed.sha256,
                listed.reason,
                listed.detail,
                " ".join(listed.replaces),
            ),
        )

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM wanted").fetchone() is None

    def get(self, ref: DocRef) -> WantedDocument | None:
        row = self._db.execute(f"SELECT {_COLUMNS} FROM wanted WHERE kind = ? AND name = ?", ref).fetchone()
        return _document(row) if row else None

    def take(self, run_started: float, count: int) -> list[WantedDocument]:
        """Some that this run has not asked for yet, those that have waited longest first."""
        query = f"SELECT {_COLUMNS} FROM wanted WHERE asked_at != ? ORDER BY asked_at, name LIMIT ?"
        documents = list(map(_document, self._db.execute(query, (run_started, count))))
        self._db.executemany(
            "UPDATE wanted SET asked_at = ? WHERE kind = ? AND name = ?",
            ((run_started, *document.ref) for document in documents),
        )
        return documents

    def to_ask(self, *, again: bool) -> Iterator[WantedDocument]:
        """All that `take` gives in a new run, which may begin with `ask_again`."""
        query = f"SELECT {_COLUMNS} FROM wanted WHERE asked_at NOTNULL OR ?"
        return map(_document, self._db.execute(query, (again,)))

    def listed(self, count: int = -1, *, name: str | None = None) -> Iterator[WantedDocument]:
        """For each name, one of the documents that an upstream's feed lists and that have not come."""
        condition = "?1 IS NULL" if name is None else "name = ?1"
        query = f"SELECT {_COLUMNS} FROM wanted WHERE why = 'listed' AND {condition} GROUP BY name LIMIT ?2"
        return map(_document, self._db.execute(query, (name, count)))

    def listed_of(self, arxiv: ArxivId) -> Iterator[WantedDocument]:
        """Those from a feed that are of this version, or of any version of this paper."""
        query = f"SELECT {_COLUMNS} FROM wanted WHERE listed NOTNULL AND arxiv BETWEEN ?1 AND ?1 || 'w'"
        documents = map(_document, self._db.execute(query, (arxiv.paper,)))
        return (document for document in documents if arxiv.covers(arxiv_or_none(document.arxiv)))

    def may_have_bundle_of(self, paper: str) -> bool:
        """Whether a feed's bundle is wanted that is of this paper, or of one that the feed does not name."""
        if any(document.ref.kind == Kind.BUNDLE for document in self.listed_of(ArxivId(paper))):
            return True
        query = "SELECT 1 FROM wanted WHERE listed NOTNULL AND arxiv IS NULL AND kind = 'bundle'"
        return self._db.execute(query).fetchone() is not None

    def count_listed(self) -> dict[str, int]:
        """Their names, by the reason for which they did not come."""
        query = "SELECT reason, count(DISTINCT name) FROM wanted WHERE why = 'listed' GROUP BY 1"
        return dict(self._db.execute(query))

    def count_lost(self) -> dict[str, int]:
        """By kind, those that the ledger knows and the store lacks."""
        query = """SELECT kind, count(*) FROM wanted CROSS JOIN documents USING (name, kind)
                   WHERE why = 'lost' GROUP BY kind"""
        return dict(self._db.execute(query))

    def lost_bundles(self) -> Iterator[str]:
        rows = self._db.execute("SELECT name FROM wanted WHERE why = 'lost' AND kind = 'bundle'")
        return (number for (number,) in rows)

    def count_losses_asked_for(self) -> int:
        query = "SELECT count(*) FROM wanted WHERE why = 'lost' AND asked_at NOTNULL"
        return int(self._db.execute(query).fetchone()[0])

    def note_failure(self, ref: DocRef) -> None:
        self._db.execute("UPDATE wanted SET attempts = attempts + 1 WHERE kind = ? AND name = ?", ref)

    def repeated_failures(self, upstream: str) -> Iterator[WantedDocument]:
        """Those of an upstream's feed that have failed in more than one run."""
        query = f"SELECT {_COLUMNS} FROM wanted WHERE why = 'listed' AND attempts > 1 AND coalesce(upstream = ?, 1)"
        return map(_document, self._db.execute(query, (upstream,)))

    def defer(self, ref: DocRef) -> None:
        self._db.execute(
            "UPDATE wanted SET why = 'deferred' WHERE kind = ? AND name = ? AND why = 'listed'", ref
        )

    def forget_unless_lost(self, ref: DocRef) -> None:
        self._db.execute("DELETE FROM wanted WHERE kind = ? AND name = ? AND why != 'lost'", ref)

    def give_up(self, ref: DocRef) -> None:
        """Stop asking for it. A loss stays on record."""
        self.forget_unless_lost(ref)
        self._db.execute("UPDATE wanted SET asked_at = NULL WHERE kind = ? AND name = ?", ref)

    def ask_again(self) -> None:
        self._db.execute("UPDATE wanted SET asked_at = 0 WHERE asked_at IS NULL")

    def forget_listed_by(self, upstream: str) -> None:
        query = "DELETE FROM wanted WHERE why = 'listed' AND coalesce(upstream = ?, 1)"
        self._db.execute(query, (upstream,))
