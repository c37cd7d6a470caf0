"""The seeds on a command line."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.lists.seeds import Seed, ShortNumber, parse_seed
from mirror_spider.pith import BadIdentifier, Kind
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

    @property
    def has_short_numbers(self) -> bool:
        return any(isinstance(seed, ShortNumber) for seed in self.named)

    def jobs(self, ledger: Ledger, depth: int) -> list[Job]:
        jobs = []
        for seed in self.named:
            site = site_of(seed.source) if isinstance(seed, Seed) and seed.source else None
            jobs.append(Job(target_of(seed, ledger), JobReason.SEED, depth, site))
        return jobs

    def kinds(self, ledger: Ledger | None) -> dict[str, Kind]:
        """The document that each target must have. That is the bundle, unless only a URL of another names it."""
        kinds: dict[str, Kind] = {}
        for seed in self.named:
            target = target_of(seed, ledger)
            if isinstance(seed, Seed) and seed.kind:
                kinds.setdefault(target, Kind(seed.kind))
            else:
                kinds[target] = Kind.BUNDLE
        return kinds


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
