"""Fetching one copy of a record's document, and sending it through the pipelines."""

import hashlib
from asyncio import to_thread
from dataclasses import dataclass

from mirror_spider.crawl.jobs import JobResult
from mirror_spider.crawl.outcome import Trace
from mirror_spider.crawl.sites import RejectedCopy, SiteCache
from mirror_spider.items import DocumentItem, Expectation, WrongPaper
from mirror_spider.mirror.open_mirror import OLDER, Action, Written
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason, HttpReply
from mirror_spider.net.order import Site
from mirror_spider.pith import ArxivId, Document, Kind, Rejected
from mirror_spider.store.layout import key_for
from mirror_spider.workers.worker import Worker

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class IsIgnored(Exception):
    """The record has turned out to be one of `--ignore`, under another of its names."""


@dataclass(frozen=True, slots=True)
class Got:
    action: Action
    #: None after a 304.
    document: Document | None = None


class Copies:
    def __init__(self, spider: Worker, sites: SiteCache, result: JobResult, trace: Trace) -> None:
        self._spider = spider
        self._sites = sites
        self._result = result
        self._job = job = result.job
        self._actions = trace.actions
        #: The paper, as the record's own documents name it.
        self.arxiv = job.held.arxiv if job.held else None
        if job.held and job.kinds:
            result.validators.update(job.held.validators)  # for the documents that are not due

    async def ask(
        self, site: Site, url: str, kind: Kind, name: str, options: FetchOptions, paper: ArxivId | None = None
    ) -> Got | None:
        """None if the address has no such document."""
        self._sites.check_not_dropped(site)
        held, monitors = self._job.held, self._sites.monitors
        is_held = held is not None and (name == held.number or kind == Kind.CITATION_RECORD)
        known = held.known.get(kind) if held and is_held else None
        slot = hashlib.sha256(url.encode()).hexdigest()[:10]
        needs_body = kind == Kind.CITATION_RECORD and self._job.depth > 0
        saved = held.validators.get(slot, []) if held and known and not needs_body else []
        conditions = {name: value for name, value in zip(_VALIDATORS.values(), saved, strict=False) if value}
        self._result.validators.pop(slot, None)

        response = await monitors.fetch(site, kind, url, options, conditions)
        if response and response.status == 304:
            # "Not modified" is only worth something if the store really has that copy.
            stored = await to_thread(self._spider.mirror.store.read, key_for(kind, name))
            if known and stored and hashlib.sha256(stored).digest() == known.digest:
                self._result.validators[slot] = saved
                self._actions[kind].add(Action.SAME)
                return Got(Action.SAME)
            options.start_over()
            response = await monitors.fetch(site, kind, url, options)
        if response is None:
            return None
        if kind == Kind.BUNDLE and self._sites.ignored.cover_copy(response.body):
            if site.named:
                raise IsIgnored
            return None  # what a mirror says is not enough to leave a record out

        is_second = bool(self._actions[kind])
        item = DocumentItem(url=url, body=response.body, kind=kind, name=name)
        item.expectation = Expectation(paper, known, not known and not is_second, is_second)
        try:
            published = await self._spider.submit(item)
        except WrongPaper:
            raise
        except Rejected as rejection:
            raise RejectedCopy(rejection, response.body) from None
        published.report(self._spider.hosts.findings, site.base, url, response.body)
        assert item.document
        return self._note(item.document, published, response, slot)

    def _note(self, document: Document, published: Written, response: HttpReply, slot: str) -> Got:
        action, holding = published.action, published.holding
        if action in OLDER and holding is None:
            raise FetchError(
                FetchReason.STALE, "the stored copy is unusable, and this one is older than it was"
            )
        self._actions[document.kind].add(action)
        if document.kind != Kind.CITATION_RECORD:
            self.arxiv = document.arxiv
        if holding:
            self._result.holdings.append(holding)
            validators = [response.header(name) for name in _VALIDATORS]
            usable = all(len(value) < 200 and value.isascii() and value.isprintable() for value in validators)
            if any(validators) and usable and action not in OLDER:
                self._result.validators[slot] = validators
        return Got(action, document)
