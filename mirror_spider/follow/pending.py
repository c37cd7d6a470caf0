"""The records that an upstream's packs did not bring. A feed offers each only once, so they are fetched singly."""

import time

from mirror_spider.crawl.counting import record_of
from mirror_spider.crawl.jobs import Outcome
from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.lost import in_order
from mirror_spider.feed.bookmark import Bookmark
from mirror_spider.feed.format import Entry
from mirror_spider.ledger.rows import Job, JobReason, JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.net.fetch import FetchReason
from mirror_spider.net.findings import Problem
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import key_for
from mirror_spider.text import counted


class Pending:
    def __init__(self, run: Run, crawl: Crawl, bookmark: Bookmark) -> None:
        self.ignored = Ignored.of(run.config.ignore)
        self._run = run
        self._crawl = crawl
        self._bookmark = bookmark
        self._asked: set[str] = set()

    def leave(self, kind: Kind, name: str, problem: Problem, *, failed: bool = True) -> None:
        if number := self._number(kind, name):
            self._park(number, problem.reason, problem.detail)
            if kind != Kind.BUNDLE:
                self._bookmark.memory.owed.add((kind, name))
            if failed:
                self._run.report.count(number, Outcome.FAILED)

    def expect_update(self, kind: Kind, name: str) -> None:
        """For a document that the feed has in another form than the held one. The caller saves the bookmark."""
        if known := self._run.ledger.holdings.known(kind, name):
            self._bookmark.memory.outdated.append((kind, name, known.digest.hex(), time.time()))

    def pass_over(self, kind: Kind, entry: Entry) -> None:
        """For an ignored document. The bookmark is saved with the place in its pack."""
        if number := self._number(kind, entry.name):
            self._bookmark.memory.ignored[number] = (
                entry.name if kind == Kind.CITATION_RECORD else entry.arxiv
            )
            self._run.report.count(number, Outcome.IGNORED)

    def fetch(self) -> None:
        """Ask for each once in a run, those that are no longer ignored too."""
        ledger, passed_over = self._run.ledger, self._bookmark.memory.ignored
        if wanted := [
            number
            for number, arxiv in passed_over.items()
            if not self.ignored.cover(number, arxiv_or_none(arxiv))
        ]:
            with ledger.transaction():
                for number in wanted:
                    self._park(number, "ignored", "it was ignored")
                    del passed_over[number]
                self._bookmark.save()
        rows = ledger.queue.in_state(JobState.PENDING, LIMITS.pending_per_run)
        jobs = [
            Job(target, JobReason.FEED, attempts=attempts)
            for target, _, _, attempts, _ in rows
            if target not in self._asked
        ]
        self._asked.update(job.target for job in jobs)
        self._crawl.drain(in_order(jobs))
        if self._bookmark.memory.owed:
            self._insist()
        if self._bookmark.memory.outdated:
            self._await_updates()

    def _insist(self) -> None:
        """A crawl accepts that a record has no citation record, say. Here the feed has listed one."""
        ledger, owed = self._run.ledger, self._bookmark.memory.owed
        with ledger.transaction():
            for kind, name in list(owed):
                number = self._number(kind, name)
                if number is None or ledger.holdings.known(kind, name):
                    owed.remove((kind, name))
                elif not ledger.queue.standing(number):
                    detail = f"the feed lists {key_for(kind, name)}, but no source has it"
                    self.leave(kind, name, Problem(name, FetchReason.NOT_FOUND, detail))
                    self._asked.add(number)
            self._bookmark.save()

    def _await_updates(self) -> None:
        """A cache may still serve the earlier copy. So one that has not changed is asked for again, for a while."""
        ledger, memory, still = self._run.ledger, self._bookmark.memory, []
        with ledger.transaction():
            for kind, name, digest, since in memory.outdated:
                number, known = self._number(kind, name), ledger.holdings.known(kind, name)
                if not (number and known and known.digest.hex() == digest):
                    continue
                if not ledger.queue.standing(number):
                    if time.time() > since + LIMITS.update_patience:
                        continue
                    self._park(
                        number,
                        FetchReason.STALE,
                        f"the feed lists another {key_for(kind, name)} than is served",
                    )
                    self._asked.add(number)
                still.append((kind, name, digest, since))
            memory.outdated = still
            self._bookmark.save()

    def warn_of_missed_updates(self) -> None:
        if count := len(self._bookmark.memory.outdated):
            self._run.report.warn(
                f"{counted(count, 'update')} of the upstream's feed did not come, neither in a pack nor singly."
                " The next run asks again."
            )

    def _number(self, kind: Kind, name: str) -> str | None:
        return name if kind == Kind.BUNDLE else record_of(self._run, kind, name)

    def _park(self, number: str, reason: str, detail: str) -> None:
        self._run.ledger.queue.park(Job(number, JobReason.FEED), JobState.PENDING, 0, reason, detail)
        self._asked.discard(number)
