"""The Pith Number that a paper should have, from arXiv's metadata.

The rule is inferred from published records, so its result is a candidate: only a verified bundle confirms it.
It has been tested on twelve real papers, all in ASCII, with Pith's own value for any field that our copy of their
metadata lacks. `source.version` is the latest version at the time when Pith numbered the paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from mirror_spider.pith.agreement import text_digest
from mirror_spider.pith.fields import Json
from mirror_spider.pith.record import pith_number_of


@dataclass(frozen=True, slots=True)
class Metadata:
    """What goes into a number, as arXiv gives it: TeX stays as typed, and the primary category is the first."""

    paper: str
    title: str
    abstract: str
    categories: Sequence[str]
    license: str | None
    #: The time of version 1.
    submitted: datetime


def canonical_records(metadata: Metadata, versions: int) -> list[Json]:
    """The canonical records of versions 1 to `versions`, had they all this title and abstract."""
    primary, *cross = metadata.categories
    fields = {
        "title_canon_sha256": text_digest(metadata.title),
        "abstract_canon_sha256": text_digest(metadata.abstract),
        "primary_cat": primary,
        "cross_cats_sorted": sorted(cross),
        "license": metadata.license or "",
        "submitted_at": metadata.submitted.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    return [
        {
            "schema_version": "1.0",
            "source": {"kind": "arxiv", "id": metadata.paper, "version": version},
            "metadata": fields,
        }
        for version in range(1, versions + 1)
    ]


def computed_numbers(metadata: Metadata, versions: int) -> tuple[str, ...]:
    return tuple(map(pith_number_of, canonical_records(metadata, versions)))
