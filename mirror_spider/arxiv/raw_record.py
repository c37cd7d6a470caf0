"""One paper's record, from OAI-PMH or from the snapshot, reduced to what the ledger keeps."""

import re
from typing import Any

from mirror_spider.dates import parse_http_date
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.limits import LIMITS
from mirror_spider.pith import parse_arxiv
from mirror_spider.pith.numbering import Metadata, computed_numbers

_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_CATEGORY = re.compile(r"[A-Za-z.-]{2,40}")
#: A semicolon or comma can also be part of a DOI, so it separates only where another DOI begins.
_BETWEEN_DOIS = re.compile(r"[;,](?=10\.\d{4,9}/)")


def read_record(record: dict[str, Any]) -> ArxivPaper:
    """`record` has the snapshot's keys. Raises `BadIdentifier` if it names no paper.

    A record that lacks something else gives a paper with no numbers, which is left to the resolver.
    """
    paper = parse_arxiv(str(record.get("id")).strip()).paper
    categories = tuple(filter(_CATEGORY.fullmatch, _words(record.get("categories"))))
    changed_on = _day_of(str(record.get("update_date")))
    try:
        dates = {int(entry["version"].removeprefix("v")): entry["created"] for entry in record["versions"]}
        if (latest := max(dates)) > LIMITS.paper_versions:
            raise ValueError("too many versions")
        metadata = Metadata(
            paper,
            record["title"],
            record["abstract"],
            categories,
            record.get("license"),
            parse_http_date(dates[1]),
        )
        numbers, new_at = computed_numbers(metadata, latest), parse_http_date(dates[latest]).timestamp()
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        numbers, new_at = (), 0
    return ArxivPaper(paper, categories, numbers, changed_on, int(new_at), _dois(record.get("doi")))


def _day_of(stamp: str) -> str:
    """The YYYY-MM-DD with which a stamp begins; empty if it does not."""
    match = _DAY.match(stamp.strip())
    return match[0] if match else ""


def _dois(value: object) -> tuple[str, ...]:
    parts = (part.rstrip(";,") for word in _words(value) for part in _BETWEEN_DOIS.split(word))
    return tuple(part.lower() for part in parts if part.startswith("10.") and part.isprintable())


def _words(value: object) -> list[str]:
    return value.split() if isinstance(value, str) else []
