"""Building a citation record."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from random import Random
from uuid import UUID

from mirror_spider.simulator import prose
from mirror_spider.simulator.paper import Paper
from mirror_spider.simulator.parts import Edit
from mirror_spider.simulator.registry_clock import fine_stamp, stamp
from mirror_spider.simulator.signer import Json, digest_without

CAP = 100
#: References to works that are not on arXiv. Each revision adds one.
OTHER_WORKS = 2

_STATUSES = (
    "malformed_identifier",
    "metadata_mismatch",
    "parse_uncertain",
    "unresolved",
    "verified_exact",
    "verified_fuzzy",
)


def build_citation_record(
    paper: Paper,
    cites: Sequence[Paper | str],
    cited_by: Sequence[Paper],
    notices: Mapping[str, Sequence[Json]],
    as_of: datetime,
    edit: Edit | None,
) -> Json:
    """It `cites` papers, and journal articles by their DOIs. The `notices` are by arXiv id or DOI."""
    seen = fine_stamp(as_of, paper.arxiv)
    references = [*cites, *[None] * (OTHER_WORKS + paper.citation_revision)]
    outbound = [_item(paper, cited, index, seen, notices) for index, cited in enumerate(references[:CAP], 1)]
    inbound = [_item(citing, paper, index, seen, notices) for index, citing in enumerate(cited_by[:CAP], 1)]
    statuses = [item["resolution"]["status"] for item in outbound]
    page = f"/paper/{paper.arxiv}"
    about = _about(paper, seen) | {"primary_category": paper.category}
    about["latest_version"] = about.pop("version")
    document: Json = {
        "as_of": stamp(as_of),
        "caps": {"database_statements": 6, "inbound": CAP, "outbound": CAP},
        "coverage": [
            _lane("reference_resolution", len(outbound), len(references), seen),
            _lane("standing_notices", len(outbound), len(references), seen),
            _lane("inbound_itemization", len(inbound), len(cited_by), seen),
            _lane("external_citation_measurements", 0, 1, seen),
        ],
        "external_citation_measurements": [],
        "inbound": inbound,
        "links": {
            "evidence": "/evidence",
            "html": f"{page}/citation-record",
            "integrity": f"{page}/integrity",
            "json": f"{page}/citation-record.json",
            "paper": page,
        },
        "outbound": outbound,
        "paper": about,
        "reference_resolution": {
            "displayed": len(outbound),
            "state_counts": {status: statuses.count(status) for status in _STATUSES},
            "total_outbound_references": len(references),
        },
        "refusal": "These citations are simulated and say nothing about any real paper.",
        "schema": "pith.paper-citation-record.v1",
        "standing_sources": _standing_sources(seen),
        "thesis": f"At {stamp(as_of)} the simulator knew {len(references)} references from this paper "
        f"and {len(cited_by)} to it.",
    }
    if edit:
        edit(document)
    for item in (*document["outbound"], *document["inbound"]):
        item["observation_digest"] = observation_digest(item, escaped=paper.is_escaped)
    document["context_digest"] = "sha256:" + digest_without(
        document, "context_digest", "as_of", escaped=paper.is_escaped
    )
    return document


def observation_digest(item: Json, *, escaped: bool = False) -> str:
    return "sha256:" + digest_without(item, "observation_digest", escaped=escaped)


def _item(
    citing: Paper, work: Paper | str | None, index: int, seen: str, notices: Mapping[str, Sequence[Json]]
) -> Json:
    cited = work if isinstance(work, Paper) else None
    doi = work if isinstance(work, str) else None
    events = list(notices.get(cited.arxiv if cited else doi or "", ()))
    random = citing.random(f"reference {cited.arxiv if cited else index}")
    links = {"citing_paper": f"/paper/{citing.arxiv}"}
    notice: Json = {"events": [], "reason": None, "source_receipts": [], "state": "measured"}
    if cited:
        links["cited_paper"] = f"/paper/{cited.arxiv}"
    if events:
        notice |= {"events": events, "source_receipts": _standing_sources(seen)}
    elif cited:
        notice |= {"reason": "canonical_work_link_unavailable", "state": "unavailable"}
    else:
        notice |= {"observation": f"Nothing to report at {seen}.", "source_receipts": _standing_sources(seen)}
    return {
        "citation": {
            "cited_paper": _about(cited, seen) if cited else None,
            "cited_work": {
                "arxiv_id": None,
                "doi": doi,
                "metadata_source": None if cited else "raw_reference",
                "pith_arxiv_id": cited.arxiv if cited else None,
                "snapshot_observed_at": seen,
                "title": cited.title if cited else prose.title(random),
                "venue": None,
                "work_id": None if cited else _uuid(random),
                "year": cited.submitted.year if cited else None,
            },
            "citing_paper": _about(citing, seen),
            "reference_index": index,
            "source": "pdf_text" if citing.form == "ascii" else " ".join(prose.BEYOND_ASCII.values()),
            "source_observed_at": seen,
        },
        "links": links,
        "observation_id": _uuid(random),
        # As on the real site, it is the references to papers it knows that are called unresolved.
        "resolution": {
            "observed_at": seen,
            "resolver_source": None if cited else "raw_fallback",
            "status": "unresolved" if cited else "verified_fuzzy",
        },
        "standing_notice": notice,
    }


def _about(paper: Paper, seen: str) -> Json:
    return {
        "arxiv_id": paper.arxiv,
        "last_updated": stamp(paper.submitted),
        "snapshot_observed_at": seen,
        "submitted_at": stamp(paper.submitted),
        "title": paper.title,
        "version": paper.version,
    }


def _lane(name: str, observed: int, denominator: int, seen: str) -> Json:
    return {
        "denominator": denominator,
        "lane": name,
        "note": "Counted in the simulated citation graph.",
        "records_observed": observed,
        "source": "simulator",
        "source_observed_at": seen if observed else None,
        "state": "measured",
    }


def _standing_sources(seen: str) -> list[Json]:
    return [{"observed_at": seen, "source": "simulated_notices"}]


def _uuid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))
