"""Recording results. The coordinator alone writes the ledger, the feed and the quarantine."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from mirror_spider.crawl.sampling import note_route
from mirror_spider.feed.writer import FeedWriter
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Fingerprint, StoredDocument
from mirror_spider.mirror.descriptor import Scope
from mirror_spider.mirror.open_mirror import Offer, OpenMirror, Written, describe, held_or_none
from mirror_spider.mirror.quarantine import Quarantine
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.withdrawals import WITHDRAWALS_IN_LEDGER, Withdrawals
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Findings
from mirror_spider.net.order import patterns_of, sites_of
from mirror_spider.pith import Document, Kind
from mirror_spider.run.report import Report
from mirror_spider.store.layout import history_key, key_for

_CHANGES_KEPT = 20
_HINTS_REMEMBERED = 48


class LockedMirror(OpenMirror):
    def __init__(self, mirror: OpenMirror, ledger: Ledger, state: StateFolder, report: Report) -> None:
        super().__init__(mirror.store, mirror.keys, mirror.descriptor, mirror.withdrawals)
        self.ledger = ledger
        self.feed = FeedWriter(mirror.store, ledger, mirror.descriptor.mirror_id)
        #: Time, number, action, title and arXiv id of the latest changes, for the front page.
        self.changes = deque(ledger.get(meta.CHANGES), _CHANGES_KEPT)
        self.state = state
        self.has_withdrawn = False
        #: The keys that withdrawals have deleted in this run.
        self.taken_down: list[str] = []
        self.report = report
        self._quarantine = Quarantine(state.folder / "quarantine")
        self._hints: dict[str, None] = {}

    def set_withdrawals(self, withdrawals: Withdrawals) -> None:
        withdrawals.save(self.store)
        self.ledger.set(WITHDRAWALS_IN_LEDGER, withdrawals)
        self.withdrawals = withdrawals

    def add_findings(self, findings: Findings) -> None:
        self.report.add_findings(findings)
        for problem in findings.problems:
            if problem.evidence is not None:
                self._quarantine.keep(problem)
                self.report.details.quarantine = str(self._quarantine.folder)
            if problem.reason == FetchReason.UNREADABLE_RESOLVER and problem.evidence is not None:
                self.state.private.put(
                    "resolver-reply.body", problem.evidence
                )  # safe from the quarantine's cap
        for origin, health in findings.health.items():
            self.ledger.save_host(origin, health)
        for (source, route), works in findings.routes.items():
            note_route(self.ledger, source, route, works=works)
        if findings.manifests:
            self.ledger.set(meta.MANIFESTS, self.ledger.get(meta.MANIFESTS) | findings.manifests)

    def record(self, holding: StoredDocument, *, contested: bool = False) -> None:
        """Enter what a worker left in the store. `contested`: another process may have written it too."""
        self.store.guard.note_success()
        if holding.replaced:
            self.ledger.holdings.note_history(holding.name, holding.replaced)
        known = self.ledger.holdings.known(holding.kind, holding.name)
        # A record may give way to one with an earlier date, on better evidence than that.
        replaced_known = known and holding.replaced == history_key(
            holding.name, known.digest.hex(), holding.kind
        )
        is_later = known is None or replaced_known or holding.known.stamp > known.stamp
        if known and known != holding.known and (contested or not is_later):
            # Results arrive in any order. Where two disagree, the store decides.
            self._enter_as_stored(holding, known)
        else:
            self.enter(holding)
            self.feed.spool(holding)
        if holding.kind == Kind.BUNDLE and holding.body is not None:
            arxiv = str(holding.arxiv) if holding.arxiv else None
            self.changes.append(
                (time.time(), holding.name, "updated" if known else "stored", holding.title, arxiv)
            )

    def _enter_as_stored(self, holding: StoredDocument, known: Fingerprint) -> None:
        kind, name = holding.kind, holding.name
        valid = self._read_valid([(kind, name)])
        went_back = any(
            document.stamp.timestamp() < known.stamp and not self.succeeds(document, known)
            for document, _ in valid
        )
        if went_back and self.in_force(known):
            self.note_lost(kind, name)  # the ledger keeps its date, so that the feed does not go back
        else:
            self.complete_and_enter(valid)

    def note_lost(self, kind: Kind, name: str) -> None:
        """For a loss that shows in the middle of a run. It may not be the only one, so the next run looks at all."""
        self.ledger.wanted.add([(kind, name)], lost=True)
        self.ledger.set(meta.SCAN, meta.Scan())
        self.report.failures.append(
            f"{key_for(kind, name)} had gone from the store, and only an older copy was offered."
            " The next run, or `audit --repair`, brings back the newer one."
        )

    def record_from_store(self, names: Sequence[tuple[Kind, str]]) -> int:
        """Read documents from the store, finish their copies and enter them. Gives the number that are invalid."""
        valid = self._read_valid(names)
        self.complete_and_enter(valid)
        return len(names) - len(valid)

    def _read_valid(self, names: Sequence[tuple[Kind, str]]) -> list[tuple[Document, str]]:
        """Those that the store holds and that verify, each with its version."""
        mirror = self
        stored = mirror.store.get_many([key_for(kind, name) for kind, name in names])
        return [
            (document, found.version)
            for (kind, name), found in zip(names, stored, strict=True)
            if found and (document := held_or_none(found, mirror.keys, kind, name))
        ]

    def complete_and_enter(self, valid: Sequence[tuple[Document, str]]) -> None:
        """Enter documents as the store has them, each with its version, and finish their copies."""
        newer = self.complete([document for document, _ in valid])
        for document, version in valid:
            self.enter(describe(document, version))
        if newer:  # second copies, which show that the first was rolled back
            self.add(newer)

    def add(self, documents: Sequence[Document], *, in_any_scope: bool = False) -> list[Written]:
        """Store documents that the coordinator has in hand: local files, repairs, what is restored."""
        offers = [
            Offer(document, self.ledger.holdings.known(document.kind, document.name))
            for document in documents
        ]
        mirror = OpenMirror(self.store, self.keys, self.descriptor, self.withdrawals)
        if in_any_scope:  # a narrower scope keeps new documents out, not those that were held
            mirror = replace(mirror, descriptor=mirror.descriptor.model_copy(update={"scope": Scope()}))
        results = mirror.write(offers)
        with self.ledger.transaction():
            for result in results:
                if result.holding:
                    self.record(result.holding)
        return results

    def save(self) -> None:
        self.ledger.set(meta.CHANGES, list(self.changes))
        remembered = [*self._hints, *self.ledger.get(meta.LAST_RESORTS)]
        self.ledger.set(meta.LAST_RESORTS, patterns_of(sites_of(remembered)))

    def enter(self, holding: StoredDocument) -> None:
        # Until a named source says otherwise, a copy is only as fresh as its own date.
        now = time.time()
        self.ledger.holdings.note(holding, now, checked_at=min(holding.known.stamp, now))
        if len(self._hints) < _HINTS_REMEMBERED:
            self._hints.update(dict.fromkeys(holding.hints))
