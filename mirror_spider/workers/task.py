"""A task, and what comes back for it."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from mirror_spider.net.findings import Findings

T = TypeVar("T")


class Task(Generic[T]):
    """Work for a worker, with a result of type T."""


@dataclass
class TaskResult(Generic[T]):
    result: T
    findings: Findings = field(default_factory=Findings)
    #: Set once Scrapy has closed the worker's spider, which ends the run early.
    close_reason: str | None = None
