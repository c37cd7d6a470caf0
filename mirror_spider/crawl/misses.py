"""One record's misses at named sources, and which of them are believed."""

from dataclasses import dataclass

from mirror_spider.crawl.monitors import Monitors
from mirror_spider.crawl.outcome import Trace
from mirror_spider.crawl.source_monitor import Doubt, Verdict
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.net.fetch import FetchError
from mirror_spider.net.order import Site
from mirror_spider.pith import Kind


@dataclass(frozen=True, slots=True)
class Miss:
    site: Site
    kind: Kind
    url: str
    #: None if it needs none.
    verdict: Verdict | None
    #: A 403, which is a miss only where a source answers so for whatever it lacks.
    forbidden: FetchError | None = None


async def disbelieve(
    misses: list[Miss], job: Job, trace: Trace, monitors: Monitors
) -> dict[Miss, FetchError | None]:
    """Wait for the verdict on each miss that the outcome rests on. Gives the fault that it really was, if any."""
    decisive = [miss for miss in misses if miss.forbidden or not _was_found(miss.kind, trace)]
    await monitors.wait_for([miss.verdict for miss in decisive if miss.verdict])
    doubts = {miss: _doubt_about(miss, job) for miss in decisive}
    faults: dict[Miss, FetchError | None] = {}
    for miss, doubt in doubts.items():
        if miss.forbidden and not (doubt and doubt.outage):
            is_miss = not doubt and await monitors.of_source(miss.site).forbids_what_it_lacks()
            faults[miss] = None if is_miss else miss.forbidden
        elif doubt and not doubt.is_proven and _is_borne_out(miss, doubts):
            continue  # a source that has never had anything has no say
        else:
            faults[miss] = doubt.error if doubt else None
    return faults


def _was_found(kind: Kind, trace: Trace) -> bool:
    return bool(trace.served_by if kind == Kind.BUNDLE else trace.actions[kind])


def _doubt_about(miss: Miss, job: Job) -> Doubt | None:
    doubt = miss.verdict.result() if miss.verdict else None
    if doubt and not (doubt.is_proven or miss.forbidden or job.held):
        # A seed that is not found fails the run in any case.
        return None if doubt.has_manifest or job.reason == JobReason.SEED else doubt
    return doubt


def _is_borne_out(miss: Miss, doubts: dict[Miss, Doubt | None]) -> bool:
    return any(other.kind == miss.kind and not doubt for other, doubt in doubts.items())
