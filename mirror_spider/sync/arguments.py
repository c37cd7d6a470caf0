"""The seeds on a command line, and which entries of its lists are to be asked for."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from mirror_spider.crawl.jobs import Outcome
from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job
from mirror_spider.lists.seeds import Seed, ShortNumber, parse_seed
from mirror_spider.mirror.ignored import Ignored
from mirror_spider.pith import BadIdentifier
from mirror_spider.run.context import Context
from mirror_spider.urls import site_of


@dataclass
class Seeds:
    named: list[Seed | ShortNumber] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)

    @classmethod
    def sort(cls, arguments: Iterable[str]) -> "Seeds":
        seeds = cls()
        for argument in arguments:
            if os.path.exists(argument):
                seeds.paths.append(Path(argument))
            else:
                seeds.named.append(read_seed(argument, " It is not a file or folder either."))
        return seeds

    @property
    def urls(self) -> list[str]:
        return [seed.source for seed in self.named if isinstance(seed, Seed) and seed.source]


def read_seed(text: str, remark: str = "") -> Seed | ShortNumber:
    try:
        seed = parse_seed(text)
        if isinstance(seed, Seed) and seed.source:
            site_of(seed.source)
    except (BadIdentifier, ValueError) as error:
        advice = "A seed is a Pith Number, an arXiv id or DOI, a Pith or arXiv URL, or a file or folder of documents."
        raise UsageError(f"{str(error).rstrip('.')}.{'' if '://' in text else remark}", advice) from None
    return seed


def target_of(seed: Seed | ShortNumber, ledger: Ledger | None) -> str:
    return seed.target if isinstance(seed, Seed) else lengthen(seed.prefix, ledger)


def lengthen(prefix: str, ledger: Ledger | None) -> str:
    """A short number can only be looked up among what is held."""
    numbers = ledger.holdings.starting_with(prefix) if ledger else []
    if len(numbers) != 1:
        cause = "matches more than one record" if numbers else "matches no record that this mirror holds"
        raise UsageError(
            f"The short number {prefix} {cause}.", "Give the full Pith Number, of 26 characters."
        )
    return numbers[0]


def wanted_jobs(context: Context, jobs: Iterable[Job]) -> Iterator[Job]:
    """Those of `--ignore` are counted instead."""
    ignored = Ignored.of(context.config.ignore)
    for job in jobs:
        if ignored.cover_target(job.target):
            context.report.counts[Outcome.IGNORED] += 1
        else:
            yield job


def misses_due_before(context: Context) -> float:
    """A listed record that no source had is asked for again if it was last asked for before this."""
    return context.report.started - (0 if context.config.retry_now else context.config.refresh_after)
