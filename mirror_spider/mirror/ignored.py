"""`--ignore`: records that a run neither fetches nor counts as failing. It is never written to the store."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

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
    #: The papers whose every held version is ignored, and so also the documents that they share.
    whole_papers: frozenset[str] = frozenset()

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

    def in_mirror(self, holdings: Holdings) -> "Ignored":
        """For a run that is offered a paper's shared documents without asking for any of its versions."""
        papers = filter(None, map(holdings.paper_of, self.among(holdings)))
        whole = (paper for paper in papers if self.cover_versions(paper, holdings.version_by_number(paper)))
        return replace(self, whole_papers=frozenset(whole))

    def cover_versions(self, paper: str, versions: Mapping[str, int | None]) -> bool:
        """Whether the documents that these numbers of a paper share are ignored."""
        if self.cover(paper, ArxivId(paper)):
            return True
        return bool(versions) and all(
            self.cover(number, ArxivId(paper, version)) for number, version in versions.items()
        )

    def __bool__(self) -> bool:
        return bool(self.numbers or self.papers)

    def cover(self, name: str, arxiv: ArxivId | None) -> bool:
        """Whether a document of this name, about this paper, is ignored."""
        if name.startswith(self.numbers) or name in self.whole_papers:
            return True
        return any(paper.covers(arxiv) for paper in self.papers)

    def cover_target(self, target: str) -> bool:
        return bool(self) and self.cover(target, arxiv_in(target))

    def cover_copy(self, body: bytes) -> bool:
        return self.name_in(body) is not None

    def name_in(self, body: bytes) -> str | None:
        """The name that a document gives itself, if it says that it is of an ignored record. It need not verify."""
        # Parsing is slow, so first look for the number or the last digits of the arXiv id in the bytes.
        papers = (*(arxiv.paper for arxiv in self.papers), *self.whole_papers)
        marks = (*self.numbers, *(paper[-7:] for paper in papers))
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
