"""Tasks: the pieces of work that the coordinator hands to a worker.

A task runs itself, with what its `Worker` offers. It may be sent to another process, so the task and its result
must be picklable, and it never touches the ledger. A task that is lost may be run again, so it must be repeatable.

Each feature defines its own tasks. The two here are used by several features.
"""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mirror_spider.items import DocumentItem
from mirror_spider.net.fetch import FetchError, FetchOptions, HttpReply, Stopping
from mirror_spider.net.findings import Findings
from mirror_spider.net.resolver import RESOLVER_REDIRECT
from mirror_spider.urls import is_http
from mirror_spider.workers.worker import Worker

T = TypeVar("T")


class Task(ABC, Generic[T]):
    """Work for a worker, with a result of type T."""

    @abstractmethod
    async def run(self, worker: Worker) -> T:
        """An exception ends the whole run, so a fault of one document or one source belongs in the result."""


class FirstStep(Task[T]):
    """Work that always runs in the coordinator's process. It gives a result, or a task that any worker may go on with.

    Requests that are made here share one pace and one back-off, however many processes do the rest.
    """

    @abstractmethod
    async def run(self, worker: Worker) -> T | Task[T]:  # type: ignore[override]
        """Only `Workers.dispatch` goes on with a task that this gives."""


@dataclass
class TaskResult(Generic[T]):
    result: T
    #: What the worker has noted since its previous result.
    findings: Findings
    #: Set once Scrapy has closed the worker's spider, which ends the run early.
    close_reason: str | None


@dataclass(frozen=True)
class FetchFile(Task[HttpReply | FetchError | None]):
    """Fetch one file for the coordinator, such as a list or a feed's head. Give it to `Workers.fetch`."""

    url: str
    limit: int
    timeout: float
    #: False for an address that the operator did not give, and that therefore must not be private.
    named: bool = True
    #: A path to write the body to.
    sink: str | None = None
    #: Ask the caches on the way to fetch it again.
    fresh: bool = False
    #: Whether this asks the resolver, whose redirect is its answer.
    is_resolver: bool = False
    #: See `FetchOptions`.
    may_be_forbidden: bool = False

    async def run(self, worker: Worker) -> HttpReply | FetchError | None:
        if self.named and is_http(self.url):
            worker.hosts.name([self.url])
        options = FetchOptions(
            self.timeout,
            self.limit,
            sink=Path(self.sink) if self.sink else None,
            stop_at=RESOLVER_REDIRECT if self.is_resolver else None,
            may_be_forbidden=self.may_be_forbidden,
        )
        headers = {"Cache-Control": "no-cache"} if self.fresh else None
        try:
            return await worker.fetch(self.url, options, headers)
        except Stopping:
            return None  # Nobody takes this for a miss, because `Workers.run` raises `Stopped`.
        except FetchError as error:
            problem = worker.hosts.findings.problem(self.url, error.reason, error.detail)
            error.detail = problem.detail  # That one is safe to print.
            return error


@dataclass(frozen=True)
class ExportStored(Task[None]):
    """Show local files that the coordinator has stored to a project's pipelines and feed exports."""

    #: The URL, bytes and action of each.
    documents: list[tuple[str, bytes, str]]

    async def run(self, worker: Worker) -> None:
        items = [DocumentItem(url=url, body=body, action=action) for url, body, action in self.documents]
        await asyncio.gather(*map(worker.submit, items), return_exceptions=True)
