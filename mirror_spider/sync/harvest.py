"""Harvesting a set over OAI-PMH: all of it once, and from then on what has changed."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

from mirror_spider.arxiv.oai import NO_RECORDS, BadReply, OaiError, Page, list_url, resume_url
from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.crawl.jobs import Outcome
from mirror_spider.crawl.oai_pages import ServiceDown, fetch_page
from mirror_spider.crawl.outages import Outages
from mirror_spider.crawl.paper_news import note_papers
from mirror_spider.ledger.meta import Key
from mirror_spider.limits import LIMITS
from mirror_spider.net.findings import Problem
from mirror_spider.run.writing import Run
from mirror_spider.stop import Stopped
from mirror_spider.urls import origin_of
from mirror_spider.workers.dispatch import Workers


@dataclass
class DateOrder:
    """arXiv lists records by their day of change, so a list can be taken up at a day. OAI-PMH does not promise it."""

    holds: bool = True
    records: int = 0
    first: str = ""
    #: The days of the first and the last record of the latest page.
    reached: str = ""
    last: str = ""

    def observe(self, page: Page) -> None:
        if days := [paper.changed_on for paper in page.papers]:
            self.holds &= all(earlier <= later for earlier, later in pairwise([self.last, *days]))
            self.records += len(days)
            self.first, self.reached, self.last = self.first or days[0], days[0], days[-1]

    @property
    def safe_day(self) -> str:
        """A day before which the list has been read whole; empty if none can be told."""
        is_shown = self.holds and self.records >= LIMITS.oai_ordered_records and self.reached > self.first
        return self.reached if is_shown else ""


@dataclass
class Position:
    """Days are YYYY-MM-DD, by the service's clock. Empty is the beginning."""

    #: Changes before this day were never asked for.
    start: str
    #: What the next list is asked for from.
    since: str
    was_whole: bool = False
    #: Of the harvest under way: the day of its first reply, and the token for its next page.
    began: str = ""
    token: str = ""
    order: DateOrder = field(default_factory=DateOrder)

    def advance(self, page: Page) -> None:
        # One date in the future would hide all changes until then. One too early only repeats some.
        self.began = self.began or min(page.day, datetime.now(UTC).date().isoformat())
        self.token = page.token or ""
        self.order.observe(page)
        if not self.token:
            self.since, self.was_whole, self.began, self.order = self.began, True, "", DateOrder()

    def drop_token(self) -> None:
        self.since, self.token, self.order = self.order.safe_day or self.since, "", DateOrder()


_POSITION = Key[Position | None]("harvest", Position | None)


class Harvest:
    def __init__(self, run: Run, workers: Workers, service: str, wanted: ArxivSet, start: str = "") -> None:
        """With `start`, only papers that have changed since that day are needed."""
        self._run = run
        self._workers = workers
        self._service = service
        self._wanted = wanted
        self._key = _POSITION.of(f"{wanted.name} {service}")
        self._pages = 0
        self._outages = Outages(run)
        saved = run.ledger.get(self._key)
        self._position = saved if saved and saved.start <= start else Position(start, start)

    @property
    def is_from_the_beginning(self) -> bool:
        return not self._position.start

    def catch_up(self, *, is_optional: bool = False) -> bool:
        """Whether the end of the list was reached. If not, the report says why, and the next run goes on."""
        report = self._run.report
        try:
            self._read_pages()
        except Stopped:
            if self._pages or self._run.stop.signal:
                report.note(f"The listing of {self._wanted} is not finished. The next run goes on with it.")
            else:  # a schedule might stop here every time, and call each run good
                report.failures.append(
                    f"No page of {self._wanted} came from {self._service} within --max-time."
                )
        except (BadReply, OaiError) as error:
            has_worked = self._position.was_whole or self._position.began
            advice = (
                "The next run goes on from there." if has_worked else "Check the name, and --arxiv-metadata."
            )
            cause = f"Cannot list {self._wanted} from {self._service}: {error}."
            if is_optional:
                report.warn(f"{cause} The months are walked instead; `--arxiv-metadata none` always does so.")
            else:
                report.failures.append(f"{cause} {advice}")
        else:
            return True
        return False

    def _read_pages(self) -> None:
        run, position = self._run, self._position
        tokens: set[str] = set()
        restarts = 0
        while True:
            try:
                page = self._next_page()
            except OaiError as error:
                if not position.token:
                    # `since` stays, so that an empty answer that was not true loses nothing.
                    if error.code == NO_RECORDS and position.was_whole and not position.began:
                        return
                    raise
                position.drop_token()
                run.ledger.set(self._key, position)
                tokens.clear()
                if (restarts := restarts + 1) == LIMITS.tries:
                    raise
                continue
            if position.token and page.token is None:
                raise BadReply("a page neither leads on nor says that it is the last")
            if page.token in tokens:
                raise BadReply("its pages lead round in a circle")
            self._enter(page)
            if not page.token:
                return
            tokens.add(page.token)
            run.progress.update(f"Listing {self._wanted}", self._pages, None, "pages")
            run.tick()

    def _next_page(self) -> Page:
        """A service is waited for if it has given a page in this run, or says itself when to come back."""
        run = self._run
        while True:
            try:
                page = fetch_page(run, self._workers, self._next_url())
            except ServiceDown as error:
                health = run.ledger.hosts().get(origin_of(self._service))
                not_before = health.asked_to_wait_until if health else 0
                is_expected_back = self._pages or not_before > time.time()
                if is_expected_back and self._outages.wait(self._service, str(error), not_before):
                    continue
                if run.stop.signal:
                    raise Stopped from None
                raise
            self._outages.end(self._service)
            return page

    def _next_url(self) -> str:
        if self._position.token:
            return resume_url(self._service, self._position.token)
        return list_url(self._service, self._wanted.spec, self._position.since)

    def _enter(self, page: Page) -> None:
        ledger, report = self._run.ledger, self._run.report
        self._pages += 1
        for message in page.unreadable:
            report.problem(Problem(self._next_url(), "unreadable_id", message))
            report.counts[Outcome.FAILED] += 1
        with ledger.transaction():
            note_papers(ledger, page.papers, are_news=self._position.was_whole)
            self._position.advance(page)
            ledger.set(self._key, self._position)
