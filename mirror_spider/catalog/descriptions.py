"""What verified documents say about a paper. No I/O happens here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from mirror_spider.pith import Document, Kind, Level
from mirror_spider.pith.agreement import disagreements
from mirror_spider.pith.documents import description_of, values_of
from mirror_spider.pith.fields import arxiv_or_none, dig, list_at, text_at

#: Tells whether the arXiv paper of this id is withdrawn from the mirror.
IsWithdrawn = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class Work:
    """A work that a paper cites, or a paper that cites it. Nobody signs these."""

    arxiv: str | None
    doi: str | None = None
    #: None if it is not known, or the work is withdrawn from this mirror.
    title: str | None = None


@dataclass(frozen=True, slots=True)
class Notice:
    """A correction of the paper itself, which is signed, or a notice on a work that it cites, which is not."""

    #: The cited work, or None for the paper itself.
    work: Work | None
    signed: bool
    #: Whatever Pith published, as JSON values.
    content: Any


@dataclass(frozen=True, slots=True)
class Paper:
    """One version of a paper, from documents that have just been verified."""

    #: As `pith:YEAR:ID`.
    pith_number: str
    #: The ID alone.
    number: str
    #: The arXiv id without its version.
    arxiv: str | None
    version: int | None
    title: str
    #: One text, as Pith gives it.
    authors: str
    #: Pith cuts it at 600 characters.
    abstract: str = field(repr=False)
    #: The primary one first.
    categories: tuple[str, ...]
    submitted: date | None
    doi: str | None
    #: Of the fields above: `signed` from a bundle, `partly signed` where only the record is held.
    level: Level
    references: tuple[Work, ...] = field(repr=False)
    notices: tuple[Notice, ...] = field(repr=False)
    bundle: Document | None = field(repr=False)
    #: None also if it disagrees with what the bundle signs.
    record: Document | None = field(repr=False)
    citation_record: Document | None = field(repr=False)

    @property
    def cites(self) -> tuple[str, ...]:
        """The arXiv ids among its references."""
        return tuple(dict.fromkeys(work.arxiv for work in self.references if work.arxiv))

    @property
    def documents(self) -> tuple[Document, ...]:
        return tuple(filter(None, (self.bundle, self.record, self.citation_record)))


def paper_of(
    main: Document,
    record: Document | None = None,
    citation_record: Document | None = None,
    is_withdrawn: IsWithdrawn = lambda _: False,
) -> Paper:
    """`main` is the bundle or, failing that, the record."""
    tree = values_of(main)
    about = description_of(main)
    is_bundle = main.kind == Kind.BUNDLE
    if not is_bundle:
        record = main
    elif record and disagreements(record, main):
        record = None
    submitted = main.submitted
    return Paper(
        pith_number=tree["pith_number"],
        number=main.name,
        arxiv=main.arxiv.paper if main.arxiv else None,
        version=main.arxiv.version if main.arxiv else None,
        title=main.title,
        authors=text_at(about, "authors_text"),
        abstract=text_at(about, "abstract_excerpt"),
        categories=main.categories,
        submitted=submitted.date() if submitted else None,
        doi=_doi(main),
        level=main.level,
        references=references(citation_record, is_withdrawn) if citation_record else (),
        notices=(*notices(main), *(notices(citation_record, is_withdrawn) if citation_record else ())),
        bundle=main if is_bundle else None,
        record=record,
        citation_record=citation_record,
    )


def _doi(document: Document) -> str | None:
    """One that Pith names, or else the one that arXiv registers for each of its papers."""
    tree = values_of(document)
    for alias in list_at(tree, "source_aliases") or list_at(tree, "aliases"):
        if text_at(alias, "alias_kind") == "doi" and (doi := text_at(alias, "alias_value")):
            return doi
    return f"10.48550/arXiv.{document.arxiv.paper}" if document.arxiv else None


def references(citation_record: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> tuple[Work, ...]:
    return tuple(_cited(item, is_withdrawn) for item in values_of(citation_record)["outbound"])


def citing_papers(citation_record: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> Iterator[Work]:
    for item in values_of(citation_record)["inbound"]:
        paper = dig(item, "citation", "citing_paper")
        yield _work([dig(paper, "arxiv_id")], paper, text_at(paper, "title"), is_withdrawn)


def notices(document: Document, is_withdrawn: IsWithdrawn = lambda _: False) -> list[Notice]:
    tree = values_of(document)
    if document.kind != Kind.CITATION_RECORD:
        corrections = dig(tree, "state", "current", "corrections") if document.kind == Kind.BUNDLE else None
        return [Notice(None, True, content) for content in _items(corrections)]
    found = []
    for item in tree["outbound"]:
        for content in _items(dig(item, "standing_notice", "events")):
            work = _cited(item, is_withdrawn)
            # A notice may quote the title of its work.
            found.append(Notice(work, False, None if work.arxiv and is_withdrawn(work.arxiv) else content))
    return found


def _items(value: Any) -> list[Any]:
    """No real notice has been seen, so one that comes outside a list still counts."""
    return value if isinstance(value, list) else [value] if value else []


def _cited(item: Any, is_withdrawn: IsWithdrawn) -> Work:
    paper, work = dig(item, "citation", "cited_paper"), dig(item, "citation", "cited_work")
    ids = [
        dig(paper, "arxiv_id"),
        dig(work, "pith_arxiv_id"),
        text_at(item, "links", "cited_paper").partition("/paper/")[2] or None,
        dig(work, "arxiv_id"),
    ]
    return _work(ids, work, text_at(paper, "title") or text_at(work, "title"), is_withdrawn)


def _work(ids: list[Any], about: Any, title: str, is_withdrawn: IsWithdrawn) -> Work:
    arxiv = next((found.paper for found in map(arxiv_or_none, ids) if found), None)
    hidden = arxiv is not None and is_withdrawn(arxiv)
    return Work(arxiv, text_at(about, "doi") or None, None if hidden else title or None)
