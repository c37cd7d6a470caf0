"""Where documents lead: other places for a bundle, optional documents, and other papers."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import Json, arxiv_or_none, dig, list_at, text_at
from mirror_spider.pith.integrity import shows_findings

#: Stands for the ID in the address of a bundle, as in Pith's manifest.
SUFFIX = "{suffix}"
BUNDLE_PATHS = (f"/.well-known/pith/{SUFFIX}/bundle.json", f"/pith/{SUFFIX}/bundle.json")

_DOI = re.compile(r"10\.\d{4,9}/\S+")
_ARXIV_DOI = "10.48550/arxiv."


def hinted_urls(bundle: Document) -> Iterator[str]:
    """Other addresses of this bundle. They are signed, but are not checked to be URLs."""
    for hint in list_at(bundle._tree, "mirror_hints"):
        yield from _addresses(hint, "well_known_bundle_url", "bundle_url")
    for name in ("well_known_bundle", "bundle"):
        if url := text_at(bundle._tree, "links", name):
            yield url


def manifest_urls(manifest: Any) -> Iterator[str]:
    """The address patterns in a site's `/pith-mirrors.json`."""
    if text_at(manifest, "manifest_type") == "pith_mirror_manifest":
        for mirror in list_at(manifest, "mirrors"):
            yield from _addresses(mirror, "well_known_pattern", "bundle_pattern")


def announced_kinds(tree: Json) -> set[Kind]:
    """The optional documents that a paper has, according to the values of one of its verified documents."""
    return {Kind.INTEGRITY_REPORT} if shows_findings(tree) else set()


def neighbours(citation_record: Document) -> list[str]:
    """The arXiv papers that this one cites or is cited by, each once."""
    tree = citation_record._tree
    papers = [*map(citing_paper, tree["inbound"]), *map(cited_paper, tree["outbound"])]
    return [paper for paper in dict.fromkeys(papers) if paper and paper != citation_record.name]


def cited_paper(item: Any) -> str | None:
    """The arXiv paper that an item of `outbound` names. `citedWork` in web/scripts/view.js must agree."""
    work = dig(item, "citation", "cited_work")
    return _first_paper(
        dig(item, "citation", "cited_paper", "arxiv_id"),
        dig(work, "pith_arxiv_id"),
        text_at(item, "links", "cited_paper").partition("/paper/")[2],
        *_ids_of(work),
    )


def citing_paper(item: Any) -> str | None:
    """The arXiv paper that an item of `inbound` names. `citingWorks` in web/scripts/view.js must agree."""
    return _first_paper(*_ids_of(dig(item, "citation", "citing_paper")))


def doi_in(work: Any) -> str:
    """A citation's DOI, or "". It may be written as an address, or with `doi:` in front."""
    written = text_at(work, "doi")
    bare = _DOI.search(unquote(written) if "://" in written else written)
    return bare[0] if bare else written


def _ids_of(work: Any) -> list[str]:
    """What may be its arXiv id: that field, and the end of a DOI that arXiv has registered."""
    doi = doi_in(work)
    in_doi = doi[len(_ARXIV_DOI) :] if doi.lower().startswith(_ARXIV_DOI) else ""
    return [text_at(work, "arxiv_id"), in_doi]


def _first_paper(*ids: Any) -> str | None:
    return next((arxiv.paper for arxiv in map(arxiv_or_none, filter(None, ids)) if arxiv), None)


def _addresses(mirror: Any, *names: str) -> list[str]:
    if text_at(mirror, "mirror_type").lower() not in ("", "http", "https"):
        return []
    base = text_at(mirror, "base_url").rstrip("/")
    given = [url for name in names if (url := text_at(mirror, name))]
    if given:
        return [base + url if url.startswith("/") else url for url in given]
    return [base + path for path in BUNDLE_PATHS] if base else []
