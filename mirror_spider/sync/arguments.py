"""The seeds on a command line."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Kind
from mirror_spider.seeds import Seed, ShortNumber, read_seed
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
    def targets(self) -> list[str]:
        """Of all but the short numbers, which name records that are held already."""
        return [seed.target for seed in self.named if isinstance(seed, Seed)]

    @property
    def has_short_numbers(self) -> bool:
        return any(isinstance(seed, ShortNumber) for seed in self.named)

    def jobs(self, mirror: OpenMirror, depth: int) -> list[Job]:
        jobs = []
        for seed in self.named:
            site = site_of(seed.source) if isinstance(seed, Seed) and seed.source else None
            jobs.append(Job(mirror.target_of(seed), JobReason.SEED, depth, site))
        return jobs

    def kinds(self, mirror: OpenMirror) -> dict[str, Kind]:
        """The document that each target must have. That is the bundle, unless only a URL of another names it."""
        kinds: dict[str, Kind] = {}
        for seed in self.named:
            target = mirror.target_of(seed)
            if isinstance(seed, Seed) and seed.kind:
                kinds.setdefault(target, Kind(seed.kind))
            else:
                kinds[target] = Kind.BUNDLE
        return kinds
