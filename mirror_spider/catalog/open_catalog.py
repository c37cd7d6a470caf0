"""A mirror with its catalog, open for reading. The commands, the web pages and `open_mirror` are shells over this.

1. The catalog only finds papers. Their documents are read from the store and verified each time.
2. Every answer is checked against the log of withdrawals, even while the catalog cannot be updated.
3. While the catalog is far behind, the ledger stands in for it, unless the store is older than the ledger.
4. A store that has vanished is an error, and never an empty mirror.
"""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace

from mirror_spider.catalog.catalog_file import Database, open_database
from mirror_spider.catalog.descriptions import Paper, Work, citing_papers, paper_of
from mirror_spider.catalog.notice_index import NoticeIndex, enter_arxivs_dois
from mirror_spider.catalog.update import Update
from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.own_head import StoredHead, compare_heads
from mirror_spider.feed.reader import read_head, repeat_if_moved
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import delete_database, is_corruption
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import OpenMirror, UnknownShortNumber
from mirror_spider.mirror.opening import reading, require_store
from mirror_spider.mirror.withdrawals import Withdrawal
from mirror_spider.pith import ArxivId, Document, Kind, Rejected
from mirror_spider.seeds import Seed, ShortNumber, parse_seed
from mirror_spider.snapshots.inventory import OnProgress
from mirror_spider.store.layout import DocRef

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Citation:
    work: Work
    #: The ID of the latest version that this mirror holds, if any.
    number: str | None
    withdrawn: bool

    def as_json(self) -> dict[str, object]:
        return {**asdict(self.work), "held": self.number is not None, "withdrawn": self.withdrawn}


def first_with_bundle(numbers: Sequence[str], has: Callable[[DocRef], bool]) -> str | None:
    """The first of a paper's versions that has a bundle, or else the first that has a record file."""
    for kind in (Kind.BUNDLE, Kind.RECORD):
        for number in numbers:
            if has(DocRef(kind, number)):
                return number
    return None


class Catalog:
    """It answers as of its last `refresh`. Use it from one thread at a time."""

    def __init__(
        self, mirror: OpenMirror, db: Database, progress: OnProgress, for_workers: Config | None = None
    ) -> None:
        self._for_workers = for_workers
        self.mirror = mirror
        self.ledger = mirror.ledger
        self.db = db
        self.progress = progress
        self.notices = NoticeIndex(db, mirror, self.is_withdrawn)
        #: False until a `refresh` has come to its end.
        self.is_current = False

    def refresh(self, *, wait: bool = True) -> None:
        """Take in what the mirror has gained and lost. A few small reads if that is nothing.

        Without `wait`, a long update is left to others, and `is_current` says so. The withdrawals hold either way.
        """
        self.is_current = False
        require_store(self.mirror.store)
        try:
            with self.db.updating(wait=wait):
                repeat_if_moved(lambda: self._update(wait))
        except BlockingIOError:
            self.mirror.reload_withdrawals()

    def refresh_for_lookup(self) -> None:
        """For a question about one paper. It waits for a long update only if the ledger cannot stand in."""
        self.refresh(wait=not self._ledger_matches_store())

    def _ledger_matches_store(self) -> bool:
        """After a restore from a backup, the ledger lists papers that the store no longer has."""
        if self.ledger is None:
            return False
        written = self.ledger.get(meta.FEED)
        stored = None
        with suppress(FeedError):
            stored = read_head(self.mirror.store)
        return compare_heads(stored, written) not in (StoredHead.BEHIND, StoredHead.LATER_SESSION)

    def _update(self, wait: bool) -> None:
        update = Update(self.db, self.mirror, self.progress, self._for_workers)
        self.mirror.reload_withdrawals()
        update.clear_if_rewound()
        self.db.purge(self.mirror)
        backlog = update.backlog
        if not wait and backlog > LIMITS.catalog_quick_update:
            return
        update.run()
        if self.ledger:
            enter_arxivs_dois(self.db, self.ledger)
        if backlog:  # it may have taken long
            self.mirror.reload_withdrawals()
            self.db.purge(self.mirror)
        self.is_current = True

    def is_withdrawn(self, paper: str) -> bool:
        """Whether every version of an arXiv paper is."""
        return self.mirror.withdrawals.cover(paper, ArxivId(paper))

    def withdrawal_of(self, target: str) -> Withdrawal | None:
        """The log decides. The catalog only adds the ID that a version of a paper had."""
        log = self.mirror.withdrawals
        arxiv = arxiv_in(target)
        if arxiv is None:
            return log.covering(target, None)
        entry = log.covering(self.former_number(target) or target, arxiv)
        is_wanted = self.ledger is not None and self.ledger.standing(target) is not None
        if entry is None and not is_wanted:
            return log.covering(arxiv.paper, None)  # its last version was withdrawn by number
        return entry

    def former_number(self, target: str) -> str | None:
        """The ID that `arxiv:PAPERvN` had, if this catalog has held it and no longer does."""
        arxiv = arxiv_in(target)
        if arxiv is None or arxiv.version is None:
            return None
        query = "SELECT number FROM forgotten WHERE paper = ? AND version = ?"
        number: str | None = self.db.one(query, arxiv.paper, arxiv.version)
        return number

    def count_faulty(self) -> int:
        """The documents that did not verify, and are left out."""
        return int(self.db.one("SELECT count(*) FROM documents WHERE fault IS NOT NULL"))

    def target(self, seed: Seed | ShortNumber) -> str:
        """Raises `UsageError` for a short number that several records have, or `UnknownShortNumber`."""
        if isinstance(seed, Seed) or self._ledger_stands_in:
            return self.mirror.target_of(seed)
        query = "SELECT number FROM papers WHERE number >= ?1 AND number < ?1 || '~' LIMIT 2"
        return self.mirror.target_of(seed, [number for (number,) in self.db.execute(query, (seed.prefix,))])

    @property
    def _ledger_stands_in(self) -> bool:
        return self.ledger is not None and not self.is_current

    def numbers(self, target: str) -> list[str]:
        """The held records that an ID or `arxiv:PAPER` means, latest version first."""
        index = self.ledger.holdings if self.ledger and not self.is_current else self.db
        withdrawals = self.mirror.withdrawals
        if withdrawals.cover_target(target):
            return []
        return [number for number in index.numbers(target) if not withdrawals.cover_target(number)]

    def number_meant(self, target: str) -> str | None:
        """The ID that a target means. An arXiv id without a version means the latest version that is held.

        The store may have lost a version that is still listed here. So it is asked, but only if there is a choice.
        """
        arxiv = arxiv_in(target)
        if arxiv is None:
            return target
        numbers = self.numbers(target)
        if len(numbers) > 1:
            versions = ((number, ArxivId(arxiv.paper, self.version(number))) for number in numbers)
            allowed = [
                number for number, version in versions if not self.mirror.withdrawals.cover(number, version)
            ]
            return first_with_bundle(allowed, self._has) or numbers[0]
        return numbers[0] if numbers else None

    def version(self, number: str) -> int | None:
        record = self.ledger.holdings.record(number) if self.ledger and not self.is_current else None
        if record and record.arxiv:
            return record.arxiv.version
        version: int | None = self.db.one("SELECT version FROM papers WHERE number = ?", number)
        return version

    def get(self, seed: str) -> Paper | None:
        """Raises `BadIdentifier` for what is no seed, and `Rejected` if a stored document does not verify."""
        try:
            target = self.target(parse_seed(seed))
        except UnknownShortNumber:
            return None
        number = self.number_meant(target)
        return next(self.papers([number]), None) if number else None

    def papers(self, numbers: Sequence[str], damaged: list[Kind] | None = None) -> Iterator[Paper]:
        """Those that the store has, read from it and verified now.

        With `damaged`, only a bundle raises `Rejected`. Any other kind that does is left out, and added to that list.
        """

        def read(kind: Kind, names: Sequence[str]) -> dict[str, Document]:
            try:
                return self.documents(kind, names)
            except Rejected:
                if damaged is None or kind == Kind.BUNDLE:
                    raise
                damaged.append(kind)
                return {}

        bundles, records = (read(kind, numbers) for kind in (Kind.BUNDLE, Kind.RECORD))
        mains = [main for number in numbers if (main := bundles.get(number) or records.get(number))]
        if len(mains) < len(numbers):
            require_store(self.mirror.store)
        names = [main.arxiv.paper for main in mains if main.arxiv]
        citing = read(Kind.CITATION_RECORD, names)
        # Few papers have a report, so the catalog is asked first if it can tell.
        if self.is_current:
            names = [name for name in names if self.db.holds(Kind.INTEGRITY_REPORT, name)]
        reports = read(Kind.INTEGRITY_REPORT, names)
        for main in mains:
            citation_record = citing.get(main.arxiv.paper) if main.arxiv else None
            paper = paper_of(main, records.get(main.name), citation_record, self.is_withdrawn)
            yield self.with_all_notices(replace(paper, integrity_report=reports.get(paper.arxiv or "")))

    def with_all_notices(self, paper: Paper) -> Paper:
        """The paper, with the notices that other held documents have about it."""
        at_hand = list(paper.documents)
        if paper.citation_record and not self.is_current:
            # The catalog may lack the papers that cite it, but Pith names those.
            for work in citing_papers(paper.citation_record):
                with suppress(Rejected):  # `audit` reports it
                    at_hand += self.documents(
                        Kind.CITATION_RECORD, [work.arxiv] if work.arxiv else []
                    ).values()
        found = self.notices.find([paper.arxiv or paper.number], at_hand)
        return replace(paper, notices=tuple(map(self.notices.reader(at_hand), found)) if found else ())

    def documents(self, kind: Kind, names: Sequence[str]) -> dict[str, Document]:
        found = self.mirror.read([DocRef(kind, name) for name in names])
        return {ref.name: document for ref, document in found.items()}

    def is_stored(self, number: str) -> bool:
        """Whether the store has a bundle or a record of this ID just now."""
        return first_with_bundle([number], self._has) is not None

    def _has(self, ref: DocRef) -> bool:
        opened = self.mirror.store.open(ref.key)
        if opened:
            opened.close()
        return opened is not None

    def cites(self, paper: Paper) -> list[Citation]:
        return [self.citation(work) for work in paper.references]

    def cited_by(self, paper: Paper) -> list[Citation]:
        """Those that its citation record names, and the held papers whose citation records name it."""
        record = paper.citation_record
        named = list(citing_papers(record, self.is_withdrawn)) if record else []
        known = {work.arxiv for work in named}
        rows = self.db.execute("SELECT citing FROM citations WHERE cited = ? ORDER BY citing", (paper.arxiv,))
        named += [Work(arxiv) for (arxiv,) in rows.fetchall() if arxiv not in known]
        citations = map(self.citation, named)
        return [citation for citation in citations if not citation.withdrawn or citation.work.arxiv in known]

    def citation(self, work: Work) -> Citation:
        if work.arxiv is None:
            return Citation(work, None, False)
        number = self.number_meant(arxiv_target(work.arxiv))
        if number is None:
            return Citation(work, None, self.is_withdrawn(work.arxiv))
        # Nobody signs a citation record, so a held paper's own title counts for more.
        title = self.db.one("SELECT title FROM papers WHERE number = ?", number)
        return Citation(replace(work, title=title or work.title), number, False)

    def history(self, document: Document) -> list[Document]:
        """The valid copies that it replaced, oldest first."""
        return self.mirror.history(DocRef.of(document))


@contextmanager
def open_catalog(
    config: Config,
    progress: OnProgress = lambda *_: None,
    *,
    with_ledger: bool = True,
    use_cores: bool = False,
) -> Iterator[Catalog]:
    """Call `refresh` before asking it anything. A ledger is bound to the thread that opens it.

    With `use_cores`, a long update may start other processes. Those import the main module again, so this is not for
    a user's own program.
    """
    with ExitStack() as stack:
        try:
            mirror = stack.enter_context(reading(config, with_ledger=with_ledger))
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("The ledger cannot be read (%s), so only what is held is known.", error)
            mirror = stack.enter_context(reading(config, with_ledger=False))
        assert mirror.state
        db = stack.enter_context(closing(open_database(mirror.state.folder, mirror)))
        try:
            yield Catalog(mirror, db, progress, config if use_cores else None)
        except sqlite3.DatabaseError as error:
            if is_corruption(error) and db.is_damaged() and db.path:
                delete_database(db.path)
                cause = f"The catalog {db.path} was damaged ({error}), and has been deleted."
                raise MirrorError(cause, "Run the command again, which rebuilds it from the store.") from None
            if is_corruption(error):
                raise
            cause = f"The catalog {db.path or 'in TMPDIR'} cannot be used: {error}."
            raise MirrorError(cause, "Check its folder's free space. The store is unharmed.") from None
