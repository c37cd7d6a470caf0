"""`--ignore`: records that a run neither fetches nor counts as failing. It is never written to the store."""

from collections.abc import Iterable
from dataclasses import dataclass

from mirror_spider.errors import UsageError
from mirror_spider.ledger.holdings import Holdings
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.copies import claimed_name
from mirror_spider.pith import ArxivId, BadIdentifier
from mirror_spider.seeds import Seed, parse_seed


@dataclass(frozen=True)
class Ignored:
    #: Pith Numbers, whole or short.
    numbers: tuple[str, ...] = ()
    #: One with no version covers them all.
    papers: tuple[ArxivId, ...] = ()

    @classmethod
    def of(cls, seeds: Iterable[str]) -> "Ignored":
        numbers, papers = [], []
        for text in seeds:
            try:
                seed = parse_seed(text)
            except BadIdentifier as error:
                raise UsageError(f"--ignore is not valid: {error}") from None
            target = seed.target if isinstance(seed, Seed) else seed.prefix
            if paper := arxiv_in(target):
                papers.append(paper)
            else:
                numbers.append(target)
        return cls(tuple(numbers), tuple(papers))

    def __bool__(self) -> bool:
        return bool(self.numbers or self.papers)

    def cover(self, name: str, arxiv: ArxivId | None) -> bool:
        """Whether a document of this name, about this paper, is ignored."""
        return name.startswith(self.numbers) or any(paper.covers(arxiv) for paper in self.papers)

    def cover_target(self, target: str) -> bool:
        return bool(self) and self.cover(target, arxiv_in(target))

    def cover_copy(self, body: bytes) -> bool:
        return self.name_in(body) is not None

    def name_in(self, body: bytes) -> str | None:
        """The name that a document gives itself, if it says that it is of an ignored record. It need not verify."""
        # Parsing is slow, so first look for the number or the last digits of the arXiv id in the bytes.
        marks = (*self.numbers, *(paper.paper[-7:] for paper in self.papers))
        if not any(mark.encode() in body for mark in marks):
            return None
        name, arxiv = claimed_name(body)
        return name if name and self.cover(name, arxiv) else None

    def among(self, holdings: Holdings) -> list[str]:
        """The numbers of the held records that are ignored."""
        by_number = [number for prefix in self.numbers for number in holdings.starting_with(prefix)]
        return by_number + [
            number for paper in self.papers for number in holdings.numbers(arxiv_target(paper))
        ]
