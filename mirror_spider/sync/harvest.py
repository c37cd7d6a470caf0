"""Harvesting a set over OAI-PMH: all of it once, and from then on what has changed.

arXiv's resumption token is an offset into a list that keeps changing, and arXiv answers an old token with a
shifted page. These rules keep that from losing a paper:

- A token is used only until it expires, by our clock and by the service's, and never after it has failed.
  The list is then asked for again, from the last day before which it is known to have been read.
- A paper that changes after it was read moves to the end of the list, and hides one that was not yet read.
  When such a paper comes again, the list is read once more from the day where it stood. That also holds if the
  list broke off in between, and a later run comes to the paper.
- Papers can show up some days after their date, so each harvest overlaps the one before.
- A saved day or time that lies in the future, by either clock, counts as unknown.
"""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

from mirror_spider.arxiv.oai import (
    EARLIEST_DAY,
    NO_RECORDS,
    BadReply,
    OaiError,
    OaiPage,
    list_url,
    resume_url,
)
from mirror_spider.arxiv.sets import ALL, ArxivSet
from mirror_spider.clock import is_in_future, latest_plausible
from mirror_spider.crawl.oai_pages import ServiceDown, fetch_page
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.ledger.database import scratch_database
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.net.findings import Problem
from mirror_spider.outage import Down, OutagePolicy
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.sync.dry_run import DryRun
from mirror_spider.workers.dispatch import Workers

#: Long enough for a paper that is held up over a weekend and a holiday.
OVERLAP = timedelta(days=7)
#: A shorter list may be in the order of its days by chance.
ORDERED_RECORDS = 1000
#: How often one run may ask for a list again from the same day.
_RESTARTS = 2
#: How many pages in a row may repeat earlier pages. One can, when papers are added to the part already read.
_REPEATED_PAGES = 3


@dataclass
class DateOrder:
    """Whether a list has come in the order of its days of change. arXiv's does, but OAI-PMH does not promise it."""

    holds: bool = True
    records: int = 0
    first: str = ""
    #: The days of the first and the last record of the latest page.
    reached: str = ""
    last: str = ""

    def observe(self, page: OaiPage) -> None:
        days = [paper.changed_on for paper in page.papers if paper.changed_on]
        if not days:
            return
        if any(earlier > later for earlier, later in pairwise([self.last, *days])):
            self.holds = False
        self.records += len(days)
        self.first = self.first or days[0]
        self.reached = days[0]
        self.last = days[-1]

    @property
    def safe_day(self) -> str:
        """A day before which the list has been read whole; empty if none can be told."""
        is_shown = self.holds and self.records >= ORDERED_RECORDS and self.reached > self.first
        return self.reached if is_shown else ""


@dataclass(frozen=True)
class ResumptionToken:
    text: str
    #: By the service's clock.
    expires: datetime
    #: By our clock, which need not agree with the service's.
    received_at: float
    expires_at: float

    @classmethod
    def of(cls, text: str, page: OaiPage) -> "ResumptionToken":
        now = time.time()
        return cls(text, page.expires, now, now + (page.expires - page.sent).total_seconds())

    @property
    def is_usable(self) -> bool:
        return time.time() < self.expires_at and not is_in_future(self.received_at)


@dataclass
class HarvestPosition:
    """How far a set has been harvested. Days are YYYY-MM-DD, by the service's clock. Empty is the beginning."""

    #: Changes before this day were never asked for.
    start: str
    #: Changes before this day have been read.
    since: str
    was_whole: bool = False

    # The rest describes the harvest under way.
    #: The day of its first reply.
    began: str = ""
    #: The day from which its list was asked for again.
    resumed_from: str = ""
    #: The earliest day that a paper had which changed after it was read.
    shifted_from: str = ""
    #: The day of its latest reply.
    answered_on: str = ""
    #: For each list that broke off: the day from which it was asked for, and the day of its last reply.
    broken_lists: list[tuple[str, str]] = field(default_factory=list)
    next_page: ResumptionToken | None = None
    order: DateOrder = field(default_factory=DateOrder)

    @property
    def list_from(self) -> str:
        if self.resumed_from:
            return self.resumed_from
        if self.was_whole and self.since > EARLIEST_DAY:
            return max(self.start, (date.fromisoformat(self.since) - OVERLAP).isoformat())
        return self.since

    def forget_if_later_than(self, now: datetime) -> bool:
        """Start again, and give True, if a saved day is still to come."""
        latest = max(self.since, self.began, self.resumed_from, self.order.safe_day)
        if latest <= max(self.start, now.date().isoformat()):
            return False
        self.since = self.start
        self.was_whole = False
        self.began = ""
        self.shifted_from = ""
        self.broken_lists = []
        self._list_again("")
        return True

    def advance(self, page: OaiPage) -> None:
        if not self.began:
            # A date in the future would hide all changes until then. One too early only repeats some.
            self.began = min(page.sent, datetime.now(UTC)).date().isoformat()
        self.answered_on = page.sent.date().isoformat()
        self.order.observe(page)
        self.next_page = ResumptionToken.of(page.token, page) if page.token else None

    def resume_by_date(self) -> None:
        if self.order.safe_day:
            self.broken_lists.append((self.list_from, self.answered_on))
        self._list_again(self.order.safe_day or self.resumed_from)

    def shifts_broken_list(self, old_day: str, new_day: str) -> bool:
        """Whether a paper that moved between these days may have done so while an earlier list was read."""
        return any(first <= old_day and new_day <= last for first, last in self.broken_lists)

    def reread_shifted_part(self) -> None:
        self._list_again(self.shifted_from if self.order.holds else "")
        self.shifted_from = ""
        self.broken_lists = []

    def finish(self, *, saw_last_page: bool) -> None:
        if saw_last_page or not self.order.holds:
            self.since = self.began
        else:  # if it is untrue that nothing follows, the next harvest gets the rest
            self.since = min(self.began, self.order.last or self.resumed_from or self.since)
        self.was_whole = True
        self.began = ""
        self.broken_lists = []
        self._list_again("")

    def _list_again(self, day: str) -> None:
        self.resumed_from = day
        self.next_page = None
        self.order = DateOrder()


_POSITION = MetaKey[HarvestPosition | None]("harvest", HarvestPosition | None)


class _BadToken(BadReply):
    """The list cannot go on with its token, but may work if it is asked for by date."""


class _PapersRead:
    """The ids that one run has read of a list. They are kept on disk, since arXiv has millions."""

    def __init__(self) -> None:
        self._db = scratch_database("CREATE TABLE papers (id TEXT PRIMARY KEY) WITHOUT ROWID")

    def add(self, papers: list[ArxivPaper]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO papers VALUES (?)", ((paper.id,) for paper in papers))

    def __contains__(self, paper: ArxivPaper) -> bool:
        return self._db.execute("SELECT 1 FROM papers WHERE id = ?", (paper.id,)).fetchone() is not None

    def close(self) -> None:
        self._db.close()


class Harvest:
    def __init__(
        self,
        run: Run | DryRun,
        workers: Workers,
        outages: OutagePolicy,
        service: str,
        wanted: ArxivSet,
        start: str = "",
    ) -> None:
        """With `start`, only papers that have changed since that day are needed."""
        self._run = run
        self._workers = workers
        self._outages = outages
        self._service = service
        self._wanted = wanted
        self._key = _POSITION.of(f"{wanted.listed_under.name} {service}")
        self._pages = 0
        self._position = self._load_position(start)
        #: Whether an earlier run read the first pages of this list.
        self._has_saved_token = self._position.next_page is not None

    def _load_position(self, start: str) -> HarvestPosition:
        position = self._run.ledger.get(self._key)
        if position is None or position.start > start:
            return HarvestPosition(start, start)
        position.forget_if_later_than(datetime.fromtimestamp(latest_plausible(), UTC))
        # A day is safer than a token, whose list may have changed since the last run.
        token = position.next_page
        if position.order.safe_day or token is None or not token.is_usable:
            position.resume_by_date()
        return position

    @property
    def is_from_the_beginning(self) -> bool:
        return not self._position.start

    def catch_up(self, *, is_optional: bool = False) -> bool:
        """Whether the end of the list was reached. If not, the report says why, and the next run goes on."""
        try:
            with closing(_PapersRead()) as read:
                self._read_until_whole(read)
        except Stopped:
            self._report_stop()
        except (BadReply, OaiError) as error:
            self._report_failure(error, is_optional=is_optional)
        else:
            return True
        return False

    def _report_stop(self) -> None:
        report = self._run.report
        if self._pages or self._run.stop.signal:
            report.note(f"The listing of {self._wanted} is not finished. The next run goes on with it.")
        else:  # a schedule might stop here every time, and call each run good
            report.failures.append(f"No page of {self._wanted} came from {self._service} within --max-time.")

    def _report_failure(self, error: Exception, *, is_optional: bool) -> None:
        report = self._run.report
        cause = f"Cannot list {self._wanted} from {self._service}: {error}."
        if is_optional:
            report.warn(f"{cause} The months are walked instead; `--arxiv-metadata none` always does so.")
        elif self._position.was_whole or self._position.began:
            report.failures.append(f"{cause} The next run goes on from there.")
        else:
            report.failures.append(f"{cause} Check the name, and --arxiv-metadata.")

    def _read_until_whole(self, read: _PapersRead) -> None:
        position = self._position
        restarts: Counter[str] = Counter()
        while True:
            try:
                saw_last_page = self._read_list(read)
            except _BadToken as error:
                failure: BadReply = error
                position.resume_by_date()
            except ServiceDown:
                position.resume_by_date()
                self._save()
                raise
            else:
                if not position.shifted_from:
                    break
                failure = BadReply("its list changes each time that it is read")
                position.reread_shifted_part()
            self._has_saved_token = False
            self._save()
            restarts[position.resumed_from] += 1
            if restarts[position.resumed_from] > _RESTARTS:
                raise failure
        # After an empty list `since` stays, so that nothing is lost if that answer was untrue.
        if position.began:
            position.finish(saw_last_page=saw_last_page)
            self._save()

    def _read_list(self, read: _PapersRead) -> bool:
        """Read pages to the end of the list. False if that end is an error that says that nothing is left."""
        earlier_pages: set[int] = set()
        repeats = 0
        while True:
            token = self._position.next_page
            page = self._next_page(token) if token else self._first_page()
            if page is None:
                return False
            fingerprint = hash(tuple(page.identifiers))
            repeats = repeats + 1 if fingerprint in earlier_pages else 0
            if repeats == _REPEATED_PAGES:
                raise _BadToken("it repeats pages that it has already given")
            earlier_pages.add(fingerprint)
            self._enter(page, read)
            if not page.token:
                return True
            self._run.progress.update(f"Listing {self._wanted}", self._pages, None, "pages")
            self._run.tick()

    def _first_page(self) -> OaiPage | None:
        try:
            return self._fetch(list_url(self._service, self._wanted.spec, self._position.list_from))
        except OaiError as error:
            # The reply may come from a cache, and so be dated a day early.
            if error.sent and self._position.forget_if_later_than(error.sent + timedelta(days=1)):
                return self._first_page()
            # A set that has never had a paper is more likely a wrong name or a wrong service.
            if error.code == NO_RECORDS and self._position.was_whole:
                return None
            raise

    def _next_page(self, token: ResumptionToken) -> OaiPage | None:
        expired = _BadToken("its tokens expire before they can be used")
        if not token.is_usable:
            raise expired
        try:
            page = self._fetch(resume_url(self._service, token.text))
        except OaiError as error:
            if error.code == NO_RECORDS and error.sent and error.sent < token.expires:
                return None
            raise _BadToken(str(error)) from None
        except ServiceDown as error:
            if self._pages:
                raise
            raise _BadToken(str(error)) from None  # some services answer an old token with HTTP 500
        except BadReply as error:
            raise _BadToken(str(error)) from None
        if page.sent >= token.expires:
            raise expired
        if page.token is None:
            raise _BadToken("a page neither leads on nor says that it is the last")
        return page

    def _fetch(self, url: str) -> OaiPage:
        """A service is waited for if it has given a page in this run, or says itself when to come back."""

        def attempt() -> OaiPage:
            try:
                return fetch_page(self._workers, url)
            except ServiceDown as error:
                raise Down(str(error)) from None

        try:
            try:
                return attempt()
            except Down as failure:
                if self._pages or self._outages.requested_pause(self._service):
                    return self._outages.wait_out(self._service, failure, attempt)
                raise
        except Down as failure:
            if self._run.stop.signal:
                raise Stopped from None
            raise ServiceDown(failure.cause) from None

    def _enter(self, page: OaiPage, read: _PapersRead) -> None:
        ledger = self._run.ledger
        self._pages += 1
        for message in page.unreadable:
            self._run.report.problem(Problem(self._service, "unreadable_id", message))
            self._run.report.counts[Outcome.FAILED] += 1
        if incomplete := [paper.id for paper in page.papers if not paper.numbers]:
            self._run.report.warn(
                f"{self._service} gives incomplete metadata for {', '.join(incomplete[:20])}."
                " Such papers can only be found through a resolver."
            )
        papers = [self._with_category(paper) for paper in page.papers]
        self._note_shifts(papers, read)
        with ledger.transaction():
            note_papers(ledger, papers, are_news=self._position.was_whole)
            self._position.advance(page)
            self._save()
        read.add(papers)

    def _with_category(self, paper: ArxivPaper) -> ArxivPaper:
        """A record that does not say where it belongs is at least in the set that listed it."""
        if paper.categories or self._wanted.name == ALL:
            return paper
        return replace(paper, categories=(self._wanted.listed_under.name,))

    def _note_shifts(self, papers: list[ArxivPaper], read: _PapersRead) -> None:
        position = self._position
        if not position.began:
            return
        for paper in papers:
            if paper.changed_on < position.began:
                continue
            known = self._run.ledger.papers.get(paper.id)
            if known is None or known.changed_on >= paper.changed_on:
                continue
            # The ledger does not tell which run listed a paper, so after a saved token any known one counts.
            was_read = known.changed_on >= position.list_from and (self._has_saved_token or paper in read)
            if was_read or position.shifts_broken_list(known.changed_on, paper.changed_on):
                position.shifted_from = min(position.shifted_from or known.changed_on, known.changed_on)

    def _save(self) -> None:
        self._run.ledger.set(self._key, self._position)
