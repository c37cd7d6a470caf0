"""Tasks on single files."""

from dataclasses import dataclass, field

from mirror_spider.net.findings import Problem
from mirror_spider.workers.task import Task


@dataclass(frozen=True)
class FileResult:
    #: None if there is no such file, or if it could not be fetched.
    body: bytes | None = None
    fault: Problem | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FetchFile(Task[FileResult]):
    """A file that is not a Pith document: a list, a feed's head, a manifest."""

    url: str
    limit: int
    timeout: float
    #: False for an address that came from elsewhere, and so may not be private.
    named: bool = True
    #: A path to write the body to.
    sink: str | None = None
    #: Ask caches on the way to fetch it again.
    fresh: bool = False
    #: Whether this asks the resolver, whose redirect is its answer.
    is_resolver: bool = False


@dataclass(frozen=True)
class ExportStored(Task[None]):
    """Local files that the coordinator has stored, for a project's pipelines and feed exports to see."""

    #: The URL, bytes and action of each.
    documents: list[tuple[str, bytes, str]]
