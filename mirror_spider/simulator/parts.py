"""The parts that a bundle and a record share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from mirror_spider.simulator import prose
from mirror_spider.simulator.paper import LICENSE, Paper
from mirror_spider.simulator.registry_clock import fine_stamp, stamp
from mirror_spider.simulator.signer import Json, SigningKey, digest

#: Changes a document in place.
Edit = Callable[[Json], object]

BUILDER = "mirror-spider-simulated-builder-v1"
_EMPTY = digest([])


@dataclass(frozen=True)
class Issuer:
    """Who builds a document."""

    key: SigningKey
    origin: str
    #: When it first saw its papers.
    since: datetime


def receipt(paper: Paper, canonical_sha256: str, issuer: Issuer) -> Json:
    computed = fine_stamp(issuer.since, paper.number)
    signed = fine_stamp(issuer.since, canonical_sha256)
    return {
        "kind": "pith_receipt",
        **issuer.key.sign(canonical_sha256, "canonical_sha256_bytes", signed),
        "builder_version": BUILDER,
        "receipt_version": "0.3",
        "canonical_sha256": canonical_sha256,
        "last_reissued_at": computed,
        "first_computed_at": computed,
    }


def aliases(paper: Paper, created_at: str) -> list[Json]:
    values = {
        "arxiv": paper.arxiv,
        "arxiv_version": f"{paper.arxiv}v{paper.version}",
        "doi": f"10.48550/arxiv.{paper.arxiv}",
        **{f"pith_short_{length}": paper.number[:length] for length in (12, 16, 8)},
    }
    return [{"alias_kind": k, "alias_value": value, "created_at": created_at} for k, value in values.items()]


def _reading(paper: Paper) -> dict[str, str]:
    kinds = ("one_line_summary", "strongest_claim", "weakest_assumption")
    return {kind: prose.sentence(paper.random(kind)) if paper.has_claims else "" for kind in kinds}


def graph_snapshot(paper: Paper, revision: int) -> Json:
    """Each revision has another headline."""
    headline = f"Revision {revision}. {prose.sentence(paper.random(f'news {revision}'))}" if revision else ""
    authors = prose.authors(paper.random("authors"))
    if paper.form != "ascii":
        authors += f", {prose.ACCENTED_AUTHOR}"
    reading = _reading(paper)
    claims = [
        {"claim_id": f"C{place}", "kind": kind, "status": "machine_extracted", "text": reading[kind]}
        for place, kind in enumerate(("strongest_claim", "weakest_assumption"), 1)
        if reading[kind]
    ]
    return {
        "paper": {
            "title": paper.title,
            "license": LICENSE,
            "headline": headline,
            "cross_cats": paper.cross,
            "primary_cat": paper.category,
            "authors_text": authors,
            "submitted_at": stamp(paper.submitted),
            "abstract_excerpt": paper.abstract[:600],
        },
        "claims": {"count": len(claims), "items": claims, "snapshot_sha256": digest(claims)},
        "source": paper.source(),
        "verdict": {
            "id": None,
            "model_set": {} if paper.form == "ascii" else dict(prose.BEYOND_ASCII),
            "created_at": None,
            "strongest_claim": reading["strongest_claim"],
            "one_line_summary": reading["one_line_summary"],
            "pipeline_version": None,
            "weakest_assumption": reading["weakest_assumption"],
            "pith_extraction_headline": "",
        },
        "references": {
            "count": 0,
            "sample": [],
            "resolved_work": 0,
            "snapshot_sha256": _EMPTY,
            "internal_anchors": 0,
        },
        "formal_canon": {"evidence_count": 0, "snapshot_sha256": _EMPTY},
        "author_claims": {"count": 0, "strong_count": 0, "snapshot_sha256": _EMPTY},
        "builder_version": BUILDER,
    }
