"""Which held documents have a notice about which work.

1. A notice belongs to the work that it is about, by arXiv id or DOI, whichever document carries it.
2. An arXiv id and a DOI are one work if a bundle, a reference or arXiv's metadata gives them together.
3. Several documents may carry the same notice. It counts once, and dates from the first of them.
4. The index has no text of a notice. That is read from the store and verified each time.
"""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from mirror_spider.catalog.catalog_file import Database
from mirror_spider.catalog.descriptions import (
    IsWithdrawn,
    Notice,
    NoticeKind,
    Relation,
    Work,
    checked_references,
    doi_of,
    notices,
    references,
)
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import ArxivId, Document, Kind, Rejected, canonical_json
from mirror_spider.pith.documents import unstamped
from mirror_spider.pith.fields import text_at
from mirror_spider.store.layout import DocRef

log = logging.getLogger(__name__)

_ARXIV_DOI = "10.48550/"
# The notices of one document are usually asked for one after another.
_DOCUMENTS_KEPT = 64
_NAMES = "(SELECT value FROM json_each(?1))"
#: A condition on a row of `papers`. If it is false, the paper has no notice.
MAY_HAVE_NOTICES = """(
    EXISTS (SELECT 1 FROM notices WHERE notices.paper = coalesce(papers.paper, number))
    OR EXISTS (SELECT 1 FROM notices WHERE notices.arxiv = papers.paper)
    OR EXISTS (SELECT 1 FROM dois JOIN notices USING (doi) WHERE dois.paper = papers.paper))"""


class Mention(NamedTuple):
    """One notice in one document: a row of the table `notices`, which describes the fields."""

    name: str
    document: str
    arxiv: str
    doi: str
    digest: bytes
    paper: str
    kind: str
    rescinded: bool
    #: None if the catalog has not entered the document.
    change: int | None = None

    @property
    def ref(self) -> DocRef:
        return DocRef(Kind(self.document), self.name)

    @property
    def identity(self) -> tuple[str, str, bytes]:
        """What tells it from the other notices of its document."""
        return self.arxiv, self.doi, self.digest


@dataclass(frozen=True, slots=True)
class FoundNotice:
    """One notice, as it stands to the work that was asked about."""

    relation: Relation
    #: In the order in which the mirror got them.
    mentions: list[Mention]


class NoticeCounts(NamedTuple):
    """The first four count notices about the work itself."""

    corrections: int = 0
    findings: int = 0
    rescinded_findings: int = 0
    #: Unsigned, from the citation records of papers that cite it.
    notices_about: int = 0
    #: Unsigned, and about works that it cites.
    notices_cited: int = 0


def _paper_name(document: Document) -> str:
    return document.arxiv.paper if document.arxiv else document.name


def _publishers_doi(doi: str | None) -> str:
    """In lower case. arXiv's own DOI says no more than the arXiv id."""
    return doi.lower() if doi and not doi.startswith(_ARXIV_DOI) else ""


def _mention(document: Document, notice: Notice) -> Mention:
    paper = _paper_name(document)
    work = notice.work or Work(paper)
    # Only its title tells one work without an identifier from another.
    title = None if work.arxiv or work.doi else work.title
    # A finding is no news when Pith audits the paper again, nor a notice when Pith observes it again.
    evidence = text_at(notice.content, "evidence_hash") if notice.kind == NoticeKind.INTEGRITY_FINDING else ""
    content = canonical_json([notice.kind, notice.rescinded, title, evidence or unstamped(notice.content)])
    return Mention(
        name=document.name,
        document=document.kind,
        arxiv=work.arxiv or "",
        doi=_publishers_doi(work.doi),
        digest=hashlib.sha256(content).digest()[:16],
        paper=paper,
        kind=notice.kind,
        rescinded=notice.rescinded,
    )


def _mentions_in(document: Document) -> list[Mention]:
    return [_mention(document, notice) for notice in notices(document)]


# Entering documents


@dataclass(frozen=True, slots=True)
class Extract:
    """What the index takes from one document."""

    ref: DocRef
    mentions: list[Mention]
    #: Pairs of an arXiv paper and its publisher's DOI.
    dois: set[tuple[str, str]]
    #: For a citation record: the id or DOI of each work that it cites, and whether Pith looked for notices on it.
    cited: dict[str, bool]


def extract(document: Document) -> Extract:
    works: Sequence[Work] = ()
    cited: dict[str, bool] = {}
    if document.kind == Kind.BUNDLE:
        works = [Work(_paper_name(document), doi_of(document))]
    elif document.kind == Kind.CITATION_RECORD:
        works = references(document)
        for work, is_checked in zip(works, checked_references(document), strict=True):
            if work.arxiv:
                cited[work.arxiv] = is_checked or cited.get(work.arxiv, False)
            elif work.doi and is_checked:
                cited[work.doi.lower()] = True
    dois = {(work.arxiv, doi) for work in works if work.arxiv and (doi := _publishers_doi(work.doi))}
    return Extract(DocRef.of(document), _mentions_in(document), dois, cited)


def enter(db: Database, found: Extract) -> None:
    """Replace what an earlier copy gave. Call it in a transaction, after entering the copy's change."""
    name = found.ref.name
    key = (name, found.ref.kind)
    if found.ref.kind == Kind.CITATION_RECORD:
        db.execute("DELETE FROM citations WHERE citing = ?", (name,))
        db.executemany(
            "INSERT INTO citations VALUES (?, ?, ?)", [(name, *item) for item in found.cited.items()]
        )
    db.execute("DELETE FROM dois WHERE name = ? AND document = ?", key)
    db.executemany("INSERT INTO dois VALUES (?, ?, ?, ?)", [(*key, *pair) for pair in found.dois])

    earlier = db.execute("SELECT * FROM notices WHERE name = ? AND document = ?", key)
    first_seen = {mention.identity: mention.change for mention in map(Mention._make, earlier)}
    if first_seen:
        db.execute("DELETE FROM notices WHERE name = ? AND document = ?", key)
    if found.mentions:
        latest = db.one(
            "SELECT rowid FROM changes WHERE name = ? AND kind = ? ORDER BY rowid DESC LIMIT 1", *key
        )
        db.executemany(
            "INSERT OR IGNORE INTO notices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [mention._replace(change=first_seen.get(mention.identity, latest)) for mention in found.mentions],
        )


def enter_arxivs_dois(db: Database, ledger: Ledger) -> None:
    """Find the arXiv papers of the DOIs that have notices, once after each change."""
    last_change = db.one("SELECT max(rowid) FROM changes")
    if db.get("dois_as_of") == last_change:
        return
    dois = db.execute("SELECT DISTINCT doi FROM notices WHERE doi > ''").fetchall()
    pairs = [(paper, doi) for (doi,) in dois for paper in ledger.papers.with_doi(doi)]
    with db.transaction():
        db.executemany("INSERT OR IGNORE INTO dois VALUES ('', '', ?, ?)", pairs)
        db.set("dois_as_of", last_change)


# Asking


class NoticeIndex:
    """A work is given by its `names`: arXiv ids without a version, and DOIs in lower case."""

    def __init__(self, db: Database, mirror: OpenMirror, is_withdrawn: IsWithdrawn) -> None:
        self._db = db
        self._mirror = mirror
        self._is_withdrawn = is_withdrawn

    def all_names(self, names: Collection[str]) -> set[str]:
        """These, the DOIs of the papers among them, and the papers of the DOIs."""
        query = (
            f"SELECT doi FROM dois WHERE paper IN {_NAMES} UNION SELECT paper FROM dois WHERE doi IN {_NAMES}"
        )
        return {*names, *(name for (name,) in self._db.execute(query, (json.dumps([*names]),)))}

    def works(self) -> list[str]:
        """One name of each work that has a notice, or cites a work that has one."""
        query = """SELECT paper FROM notices UNION SELECT arxiv FROM notices WHERE arxiv > ''
                   UNION SELECT coalesce(dois.paper, doi) FROM notices LEFT JOIN dois USING (doi) WHERE doi > ''"""
        return [name for (name,) in self._db.execute(query)]

    def find(self, names: Collection[str], at_hand: Sequence[Document] = ()) -> list[FoundNotice]:
        """Those about the work come first. Documents `at_hand` count instead of the index's copies of them."""
        names = self.all_names(names)
        if any(map(self._is_withdrawn, names)):
            return []
        groups: dict[tuple[Relation, bytes, str], list[Mention]] = {}
        for mention in self._mentions(names, at_hand):
            if mention.arxiv in names or mention.doi in names:
                key = (Relation.ABOUT, mention.digest, "")
            elif mention.paper in names:
                key = (Relation.CITES, mention.digest, mention.arxiv or mention.doi)
            else:
                continue
            groups.setdefault(key, []).append(mention)
        found = [FoundNotice(key[0], mentions) for key, mentions in groups.items()]
        return sorted(found, key=lambda notice: notice.relation)

    def _mentions(self, names: Collection[str], at_hand: Sequence[Document]) -> list[Mention]:
        query = f"""SELECT * FROM notices WHERE (paper IN {_NAMES} OR arxiv IN {_NAMES} OR doi IN {_NAMES})
                    AND (SELECT held FROM documents WHERE name = notices.name AND kind = document)
                    ORDER BY change, rowid"""
        replaced = set(map(DocRef.of, at_hand))
        covers = self._mirror.withdrawals.cover
        indexed = [
            mention
            for mention in map(Mention._make, self._db.execute(query, (json.dumps([*names]),)))
            if mention.ref not in replaced and not covers(mention.name, ArxivId(mention.paper))
        ]
        return [*(mention for document in at_hand for mention in _mentions_in(document)), *indexed]

    def counts(self, names: Collection[str]) -> NoticeCounts:
        return NoticeCounts(**Counter(map(_counted_as, self.find(names))))

    def was_checked(self, names: Collection[str]) -> bool:
        """Whether a held citation record says that Pith looked for notices on the work."""
        query = f"""SELECT 1 FROM citations WHERE cited IN {_NAMES} AND checked
                    AND (SELECT held FROM documents WHERE name = citing AND kind = ?2) LIMIT 1"""
        return bool(self._db.one(query, json.dumps([*names]), Kind.CITATION_RECORD))

    def reader(self, at_hand: Iterable[Document] = ()) -> Callable[[FoundNotice], Notice]:
        """A function that gives a notice's text, from the first of its documents that can be read."""
        documents = {DocRef.of(document): document for document in at_hand}

        @lru_cache(_DOCUMENTS_KEPT)
        def notices_in(ref: DocRef) -> dict[tuple[str, str, bytes], Notice]:
            document = documents.get(ref) or self._read(ref)
            if document is None:
                return {}
            identities = (mention.identity for mention in _mentions_in(document))
            return dict(zip(identities, notices(document, self._is_withdrawn), strict=True))

        def read(found: FoundNotice) -> Notice:
            copies = (notices_in(mention.ref).get(mention.identity) for mention in found.mentions)
            notice = next(filter(None, copies), None) or _without_text(found.mentions[0])
            return replace(
                notice,
                work=notice.work if found.relation == Relation.CITES else None,
                found_in=tuple(dict.fromkeys(mention.ref.key for mention in found.mentions)),
            )

        return read

    def _read(self, ref: DocRef) -> Document | None:
        try:
            return self._mirror.read([ref]).get(ref)
        except Rejected as rejection:
            log.warning("The text of a notice is left out. %s. Run `audit --repair`.", rejection.detail)
            return None


def _without_text(mention: Mention) -> Notice:
    """A document that was damaged or lost since it was entered must not make its notice vanish."""
    kind = NoticeKind(mention.kind)
    work = Work(mention.arxiv or None, mention.doi or None)
    return Notice(work, kind != NoticeKind.NOTICE, None, kind, bool(mention.rescinded))


def _counted_as(found: FoundNotice) -> str:
    first = found.mentions[0]
    if found.relation == Relation.CITES:
        return "notices_cited"
    if first.kind == NoticeKind.INTEGRITY_FINDING:
        return "rescinded_findings" if first.rescinded else "findings"
    return "corrections" if first.kind == NoticeKind.CORRECTION else "notices_about"
