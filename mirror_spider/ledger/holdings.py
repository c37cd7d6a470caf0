"""What is held."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mirror_spider.ledger.meta import UPSTREAMS, decode
from mirror_spider.ledger.packs import mark_of
from mirror_spider.ledger.rows import (
    Fingerprint,
    HeldRecord,
    StoredDocument,
    Validators,
    arxiv_in,
    month_bounds,
)
from mirror_spider.pith import ArxivId, Kind
from mirror_spider.store.layout import DocRef

_READ_AT_ONCE = 1000


class Unpublished(NamedTuple):
    name: str
    digest: bytes
    size: int
    arxiv: str | None
    #: When the record was first stored, if its bundle is held.
    added_at: float | None


class Classified(NamedTuple):
    """What a scope judges a record by."""

    number: str
    paper: str | None
    version: int | None
    has_bundle: bool
    primary_category: str
    #: With spaces between them. None if the ledger does not know them, and then it lacks the date too.
    categories: str | None
    submitted: str | None


class Holdings:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def note(self, holding: StoredDocument, now: float, checked_at: float) -> None:
        """Record what the store holds. Other bytes than before are owed to the feed."""
        known = holding.known
        self._db.execute(
            """INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, 0) ON CONFLICT (name, kind) DO UPDATE SET
               in_feed = in_feed AND digest = excluded.digest, digest = excluded.digest,
               version = excluded.version, stamp = excluded.stamp, size = excluded.size, key_id = excluded.key_id""",
            (
                holding.name,
                holding.kind,
                known.digest,
                holding.version,
                known.stamp,
                holding.size,
                known.key_id,
            ),
        )
        self._db.execute(
            """DELETE FROM wanted WHERE name = ?1 AND kind = ?2
               AND (why = 'lost' OR coalesce(listed = ?3, why = 'deferred')
                    OR (why = 'listed' AND outdated IS NOT ?3 AND NOT instr(replaces, ?4)))""",
            (holding.name, holding.kind, known.digest, mark_of(known.digest).hex()),
        )
        self._db.execute(
            "UPDATE wanted SET outdated = ?3 WHERE name = ?1 AND kind = ?2 AND why = 'listed'",
            (holding.name, holding.kind, known.digest),
        )
        if holding.kind == Kind.BUNDLE:
            paper, version = (holding.arxiv.paper, holding.arxiv.version) if holding.arxiv else (None, None)
            self._db.execute(
                """INSERT INTO records VALUES (?, ?, ?, ?, ?, '{}', ?, ?, NULL, ?, ?)
                   ON CONFLICT (number) DO UPDATE SET hints = excluded.hints,
                   paper = excluded.paper, paper_version = excluded.paper_version,
                   categories = excluded.categories, submitted = excluded.submitted""",
                (
                    holding.name,
                    paper,
                    version,
                    "".join(holding.categories[:1])[:40],
                    "\n".join(holding.hints),
                    now,
                    checked_at,
                    " ".join(holding.categories),
                    holding.submitted,
                ),
            )
        elif holding.arxiv and not holding.kind.is_named_by_paper:
            self._db.execute(
                """INSERT OR IGNORE INTO unbundled SELECT ?1, ?2, ?3
                   WHERE NOT EXISTS (SELECT 1 FROM records WHERE number = ?1)""",
                (holding.name, holding.arxiv.paper, holding.arxiv.version),
            )

    def set_source(self, number: str, source: str) -> None:
        self._db.execute("UPDATE records SET source = ? WHERE number = ?", (source, number))

    def forget(self, kind: Kind, name: str) -> None:
        self._db.execute("DELETE FROM documents WHERE name = ? AND kind = ?", (name, kind))
        # A feed offers a copy only once, so that is asked for if the document is ever let back in.
        self._db.execute("DELETE FROM wanted WHERE name = ? AND kind = ? AND listed IS NULL", (name, kind))
        self._db.execute("UPDATE wanted SET why = 'deferred' WHERE name = ? AND kind = ?", (name, kind))
        self._db.execute("DELETE FROM history WHERE name = ? AND kind = ?", (name, kind))
        self._db.execute(
            "DELETE FROM unbundled WHERE number = ?1 AND NOT EXISTS (SELECT 1 FROM documents WHERE name = ?1)",
            (name,),
        )
        if kind == Kind.BUNDLE:
            self._db.execute("DELETE FROM records WHERE number = ?", (name,))

    def mentions(self, name: str) -> bool:
        """Whether a document, its history or a pack of the feed has this name."""
        query = """SELECT EXISTS (SELECT 1 FROM documents WHERE name = ?1)
                   OR EXISTS (SELECT 1 FROM entries WHERE name = ?1)
                   OR EXISTS (SELECT 1 FROM history WHERE name = ?1)"""
        return bool(self._db.execute(query, (name,)).fetchone()[0])

    def known(self, kind: Kind, name: str) -> Fingerprint | None:
        row = self._db.execute(
            "SELECT digest, stamp, key_id FROM documents WHERE name = ? AND kind = ?", (name, kind)
        ).fetchone()
        return Fingerprint(*row) if row else None

    def known_under(self, names: Sequence[str]) -> dict[DocRef, Fingerprint]:
        """The documents of every kind that have these names."""
        rows = self._db.execute(
            "SELECT kind, name, digest, stamp, key_id FROM documents WHERE name IN (SELECT value FROM json_each(?))",
            (json.dumps(names),),
        )
        return {DocRef(Kind(kind), name): Fingerprint(*known) for kind, name, *known in rows}

    def versions(self, kind: Kind, after: str, up_to: str) -> dict[str, str | None]:
        """The store's version of each document in a range of names. None for one that is lost."""
        return dict(
            self._db.execute(
                """SELECT name, iif(why = 'lost', NULL, version) FROM documents LEFT JOIN wanted USING (name, kind)
                   WHERE name > ? AND name <= ? AND kind = ?""",
                (after, up_to, kind),
            )
        )

    def set_version(self, kind: Kind, name: str, version: str) -> None:
        """The store has the known bytes, though they do not verify with this run's keys."""
        self._db.execute(
            "UPDATE documents SET version = ? WHERE name = ? AND kind = ?", (version, name, kind)
        )
        self._db.execute("DELETE FROM wanted WHERE name = ? AND kind = ? AND why = 'lost'", (name, kind))

    def numbers(self, target: str, *, lost_too: bool = False) -> list[str]:
        """The held records that a target means, latest version first.

        If a source has given one version several numbers, the highest is first. Every index of versions has this order.
        """
        held = "(? OR NOT EXISTS (SELECT 1 FROM wanted WHERE name = number AND kind = 'bundle' AND why = 'lost'))"
        if arxiv := arxiv_in(target):
            rows = self._db.execute(
                f"""SELECT number FROM records WHERE paper = ? AND coalesce(paper_version = ?, ? IS NULL) AND {held}
                    ORDER BY paper_version DESC, number DESC""",
                (arxiv.paper, arxiv.version, arxiv.version, lost_too),
            )
        else:
            rows = self._db.execute(
                f"SELECT number FROM records WHERE number = ? AND {held}", (target, lost_too)
            )
        return [number for (number,) in rows]

    def starting_with(self, prefix: str) -> list[str]:
        query = """SELECT number FROM records WHERE number GLOB ?1
                   UNION SELECT number FROM unbundled WHERE number GLOB ?1 LIMIT 2"""
        return [number for (number,) in self._db.execute(query, (f"{prefix}*",))]

    def versions_of(self, arxiv: ArxivId) -> list[str]:
        """The numbers of a paper that have any document on record, with or without their bundle."""
        versions = self.version_by_number(arxiv.paper)
        return [number for number, version in versions.items() if arxiv.version in (None, version)]

    def version_by_number(self, paper: str) -> dict[str, int | None]:
        """For the same numbers as `versions_of`, the latest first."""
        query = """SELECT number, paper_version FROM records WHERE paper = ?1
                   UNION SELECT number, paper_version FROM unbundled WHERE paper = ?1 ORDER BY 2 DESC, 1 DESC"""
        return dict(self._db.execute(query, (paper,)))

    def without_bundle(self) -> list[str]:
        query = "SELECT number FROM unbundled WHERE number NOT IN (SELECT number FROM records)"
        return [number for (number,) in self._db.execute(query)]

    def is_lone(self, ref: DocRef) -> bool:
        """Whether a document is named by its paper, and no version of that is on record."""
        return ref.kind.is_named_by_paper and not self.versions_of(ArxivId(ref.name))

    def paper_of(self, number: str) -> str | None:
        query = """SELECT coalesce((SELECT paper FROM records WHERE number = ?1),
                                   (SELECT paper FROM unbundled WHERE number = ?1))"""
        paper: str | None = self._db.execute(query, (number,)).fetchone()[0]
        return paper

    def added_at(self, number: str) -> float | None:
        row = self._db.execute("SELECT added_at FROM records WHERE number = ?", (number,)).fetchone()
        return float(row[0]) if row else None

    def record(self, target: str) -> HeldRecord | None:
        """Also of a record that the store has lost, since its dates still hold older copies back."""
        numbers = self.numbers(target, lost_too=True)
        if not numbers:
            return None
        number = numbers[0]
        paper, version, hints, validators, added_at, checked_at, source, superseded = self._db.execute(
            """SELECT paper, paper_version, hints, validators, added_at, checked_at, source, EXISTS (
                   SELECT 1 FROM records AS later WHERE later.paper = r.paper AND later.paper_version > r.paper_version
               ) FROM records AS r WHERE number = ?""",
            (number,),
        ).fetchone()
        rows = self._db.execute(
            "SELECT kind, digest, stamp, key_id FROM documents WHERE name IN (?, ?)", (number, paper)
        )
        saved = self._db.execute("SELECT value FROM meta WHERE key = ?", (UPSTREAMS.name,)).fetchone()
        upstreams = decode(UPSTREAMS.kind, saved[0]) if saved else []
        return HeldRecord(
            number,
            ArxivId(paper, version) if paper else None,
            tuple(hints.splitlines()),
            decode(Validators, validators),
            added_at,
            checked_at,
            source,
            {
                Kind(kind): Fingerprint(digest, stamp, key_id, kind != Kind.BUNDLE and source in upstreams)
                for kind, digest, stamp, key_id in rows
            },
            not superseded,
        )

    def classified(self, after: str, count: int) -> list[Classified]:
        """Every number that has a document on record, in order."""
        rows = self._db.execute(
            """SELECT number, paper, paper_version, 1, category, categories, submitted FROM records WHERE number > ?1
               UNION ALL SELECT number, paper, paper_version, 0, '', NULL, NULL FROM unbundled AS u
               WHERE number > ?1 AND NOT EXISTS (SELECT 1 FROM records WHERE number = u.number)
               ORDER BY 1 LIMIT ?2""",
            (after, count),
        )
        return list(map(Classified._make, rows))

    def set_classification(self, record: Classified) -> None:
        query = "UPDATE records SET categories = ?, submitted = ? WHERE number = ?"
        self._db.execute(query, (record.categories, record.submitted, record.number))

    def sizes_of_name(self, name: str) -> Iterator[tuple[str, str, int]]:
        """The kind, name and size of each document."""
        return self._db.execute("SELECT kind, name, size FROM documents WHERE name = ?", (name,))

    def sizes_of_kind(self, kind: Kind) -> Iterator[tuple[str, str, int]]:
        return self._db.execute("SELECT kind, name, size FROM documents WHERE kind = ?", (kind,))

    def last_paper_of(self, month: str) -> str | None:
        row = self._db.execute(
            "SELECT max(paper) FROM records WHERE paper > ? AND paper < ?", month_bounds(month)
        ).fetchone()
        return str(row[0]) if row[0] else None

    def everything(self) -> Iterator[tuple[str, str, bytes, float, str | None, int]]:
        """Each document's name, kind, digest, date and key id, and whether the feed has it."""
        return self._db.execute("SELECT name, kind, digest, stamp, key_id, in_feed FROM documents")

    def all_unpublished(self) -> Iterator[tuple[Kind, Unpublished]]:
        """They are read a page at a time, so that a slow reader does not hold up a run's checkpoint."""
        for kind in Kind:
            after = ""
            while rows := self.unpublished(kind, after, _READ_AT_ONCE):
                after = rows[-1].name
                yield from ((kind, row) for row in rows)

    def unpublished(self, kind: Kind, after: str, count: int) -> list[Unpublished]:
        """The documents that are owed to the feed, by name."""
        rows = self._db.execute(
            """SELECT name, digest, size, coalesce(
                   r.paper || coalesce('v' || r.paper_version, ''), u.paper || coalesce('v' || u.paper_version, '')
               ), r.added_at
               FROM documents INDEXED BY documents_unpublished
               LEFT JOIN records AS r ON r.number = name LEFT JOIN unbundled AS u ON u.number = name
               WHERE in_feed = 0 AND kind = ? AND name > ? ORDER BY name LIMIT ?""",
            (kind, after, count),
        )
        return list(map(Unpublished._make, rows))
