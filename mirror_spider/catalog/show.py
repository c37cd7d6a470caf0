"""The work of `show`."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from mirror_spider.catalog.differences import differences, summary
from mirror_spider.catalog.papers import Paper, paper_of
from mirror_spider.catalog.reader import Catalog, Citation
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.lists.seeds import Seed, ShortNumber
from mirror_spider.mirror.copies import expected
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.verdict import DocumentVerdict, judge
from mirror_spider.net.order import hints_in
from mirror_spider.pith import Document, Kind
from mirror_spider.store.layout import classify, history_prefix, key_for, kind_in
from mirror_spider.text import timestamp


def show(catalog: Catalog, seed: Seed | ShortNumber, *, diff: bool = False) -> dict[str, Any]:
    mirror, ledger, target = catalog.mirror, catalog.ledger, catalog.target(seed)
    arxiv = arxiv_in(target)
    withdrawn = catalog.withdrawal_of(target) is not None
    numbers = catalog.numbers(target) if arxiv else [] if withdrawn else [target]
    verdicts = [
        _examine(mirror, kind, number) for number in numbers[:1] for kind in (Kind.BUNDLE, Kind.RECORD)
    ]
    first = next((verdict.document for verdict in verdicts if verdict and verdict.document), None)
    if first and mirror.withdrawals.cover(first.name, first.arxiv):  # but not yet deleted
        withdrawn, verdicts, first = True, [], None
    about = first.arxiv if first else arxiv
    # The versions of a paper share its citation record, so that alone counts only where none of them is known.
    if about and not any(verdicts) and (withdrawn or catalog.numbers(arxiv_target(about.paper))):
        about = None
    if about and not catalog.is_withdrawn(about.paper):
        verdicts.append(_examine(mirror, Kind.CITATION_RECORD, about.paper))
    present = [verdict for verdict in verdicts if verdict]
    valid = {verdict.document.kind: verdict.document for verdict in present if verdict.document}
    paper = first and paper_of(
        first, valid.get(Kind.RECORD), valid.get(Kind.CITATION_RECORD), catalog.is_withdrawn
    )
    standing = ledger.standing(target) if ledger else None
    return {
        "target": target,
        "held": bool(present),
        "withdrawn": withdrawn and not present,
        "queue": standing and dict(zip(("state", "reason", "detail"), standing, strict=True)),
        "paper": paper and _paper(paper),
        "documents": [_document(verdict) for verdict in present],
        **({**_citations(catalog, paper), **_provenance(catalog, paper)} if paper else {}),
        **({"diff": [found for held in valid.values() for found in _diff(catalog, held)]} if diff else {}),
    }


def _examine(mirror: OpenMirror, kind: Kind, name: str, key: str | None = None) -> DocumentVerdict | None:
    key = key or key_for(kind, name)
    raw = mirror.store.read(key)
    if raw is None:
        return None
    return judge(key, raw, mirror.keys, expected(kind, name), kind=kind, held=True)


def _paper(paper: Paper) -> dict[str, Any]:
    return {
        "pith_number": paper.pith_number,
        "arxiv": paper.arxiv and paper.arxiv + (_version(paper.version) or ""),
        "version": _version(paper.version),
        "title": paper.title,
        "authors": paper.authors,
        "abstract": paper.abstract,
        "doi": paper.doi,
        "categories": list(paper.categories),
        "submitted": paper.submitted and paper.submitted.isoformat(),
    }


def _version(version: int | None) -> str | None:
    return f"v{version}" if version else None


def _document(verdict: DocumentVerdict) -> dict[str, Any]:
    document = verdict.document
    return {
        "key": verdict.input,
        "kind": verdict.kind,
        "valid": document is not None,
        "level": document and document.level,
        "date": document and _date(document),
        "key_id": document and document.key_id,
        "passed": list(verdict.checks),
        "reason": verdict.reason,
        "detail": verdict.detail,
        "notes": list(document.notes) if document else [],
    }


def _date(document: Document) -> str:
    return timestamp(document.stamp.timestamp())


def _citations(catalog: Catalog, paper: Paper) -> dict[str, Any]:
    def as_json(citation: Citation) -> dict[str, Any]:
        return {**asdict(citation.work), "held": citation.number is not None, "withdrawn": citation.withdrawn}

    return {
        "notices": [asdict(notice) for notice in paper.notices],
        "cites": list(map(as_json, catalog.cites(paper))),
        "cited_by": list(map(as_json, catalog.cited_by(paper))),
        "cited_by_is_complete": catalog.is_current,
    }


def _provenance(catalog: Catalog, paper: Paper) -> dict[str, Any]:
    mirror, number = catalog.mirror, paper.number
    held = catalog.ledger.holdings.record(number) if catalog.ledger else None
    versions = catalog.numbers(arxiv_target(paper.arxiv)) if paper.arxiv else []
    gone_since = catalog.ledger.refresh.gone_since(number) if catalog.ledger else None
    return {
        "first_stored": held and timestamp(held.added_at),
        "last_checked": held and timestamp(min(held.checked_at, time.time())),
        "gone_since": gone_since and timestamp(gone_since),
        "sources": {
            "answered": held and held.source,
            "hinted": [site.base for site in hints_in(paper.documents[0])[0]],
        },
        "history": _history(mirror, Kind.BUNDLE, number),
        "record_history": _history(mirror, Kind.RECORD, number),
        "citation_record_history": _history(mirror, Kind.CITATION_RECORD, paper.arxiv) if paper.arxiv else [],
        "other_versions": [other for other in versions if other != number],
        "versions": [{"version": _version(catalog.version(other)), "number": other} for other in versions],
    }


def _history(mirror: OpenMirror, kind: Kind, name: str) -> list[dict[str, Any]]:
    listed = mirror.store.scan(history_prefix(name, kind))
    keys = [item.key for item in listed if (place := classify(item.key)) and kind_in(place[0]) == kind]
    verdicts = filter(None, (_examine(mirror, kind, name, key) for key in keys))
    entries = [
        {key: _document(verdict)[key] for key in ("key", "date", "valid", "reason")} for verdict in verdicts
    ]
    return sorted(entries, key=lambda entry: entry["date"] or "")


def _diff(catalog: Catalog, document: Document) -> Iterator[dict[str, Any]]:
    earlier = [old for old in catalog.history(document) if old.stamp < document.stamp]
    for old in earlier[-1:]:
        yield {
            "kind": document.kind,
            "before": _date(old),
            "after": _date(document),
            "what": summary(old, document),
            "fields": list(map(asdict, differences(old, document, catalog.is_withdrawn))),
        }
