"""The checks on a citation record. Nothing in one is signed: its digests catch damage, not forgery."""

from mirror_spider.pith.documents import Document, Kind
from mirror_spider.pith.fields import arxiv_or_none, field, objects, time_field
from mirror_spider.pith.ids import ArxivId
from mirror_spider.pith.inspection import Inspection
from mirror_spider.pith.reasons import Reason, Rejected
from mirror_spider.pith.strict_json import require_digest, without


def check_citation_record(inspection: Inspection) -> Document:
    tree = inspection.tree
    items = objects(tree, "outbound") + objects(tree, "inbound")
    field(tree, "context_digest", str)
    stamp = time_field(tree, "as_of")
    arxiv = arxiv_or_none(field(field(tree, "paper", dict), "arxiv_id", str))
    if arxiv is None:
        raise Rejected(Reason.MALFORMED, "`paper.arxiv_id` is not an arXiv id")
    inspection.checks.append("fields")

    for item in items:
        require_digest(
            without(item, "observation_digest"),
            item.get("observation_digest"),
            "a citation does not match its `observation_digest`",
            prefix="sha256:",
        )
    inspection.checks.append("citations' digests")
    require_digest(
        without(tree, "context_digest", "as_of"),
        tree["context_digest"],
        "`context_digest` is not the hash of the document",
        prefix="sha256:",
    )
    inspection.checks.append("document's digest")

    inspection.check_expected_paper(arxiv.paper)
    return inspection.conclude(Kind.CITATION_RECORD, arxiv.paper, ArxivId(arxiv.paper), None, stamp)
