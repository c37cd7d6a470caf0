"""The lines that `show` and `export` print for people."""

import json
from collections.abc import Iterator, Sequence

from mirror_spider.catalog.descriptions import Notice, Work
from mirror_spider.catalog.export import ExportResult
from mirror_spider.catalog.open_catalog import Citation
from mirror_spider.catalog.show import PaperDetails, Shown, ShownDocument, ShownPaper
from mirror_spider.text import counted

_VALUE_WIDTH = 700


def export_lines(done: ExportResult) -> Iterator[str]:
    documents = counted(done.documents, "verified document")
    yield f"Wrote {counted(done.records, 'record')} to {done.destination}, from {documents}."


def _row(label: str, value: object) -> str:
    return f"{label:<15}{value}"


def record_lines(shown: Shown) -> Iterator[str]:
    details = shown.details
    if not shown.held:
        why = "It is withdrawn." if shown.withdrawn else "`sync` fetches it."
        yield f"{shown.target} is not in this mirror. {why}"
    if shown.paper and details:
        yield from _paper_lines(shown.paper, details.gone_since)
    if shown.queue:
        yield _row("Queue", f"{shown.queue.state} {shown.queue.detail}")
    if details:
        yield from _notice_lines(details.notices, shown.documents[0].key_id)
        yield from _citation_lines("Cites", details.cites)
        yield from _citation_lines("Cited by", details.cited_by)
        if not details.cited_by_is_complete:
            yield "  Other held papers may cite it: the catalog is behind. `list --limit 0` brings it up to date."
    for document in shown.documents:
        yield from _document_lines(document)
    if details:
        yield from _provenance_lines(details)


def _paper_lines(paper: ShownPaper, gone_since: str | None) -> Iterator[str]:
    yield paper.title or "(no title)"
    yield _row("Authors", paper.authors)
    yield _row("Pith Number", paper.pith_number)
    yield _row("arXiv", f"{paper.arxiv} ({', '.join(paper.categories)}), submitted {paper.submitted}")
    yield _row("DOI", paper.doi or "none")
    yield _row("Abstract", " ".join(paper.abstract.split()) or "none")
    if gone_since:
        yield _row("Gone", f"since {gone_since}: the sources no longer have it. This mirror keeps its copy.")


def _work(work: Work) -> str:
    return "  ".join(filter(None, (work.arxiv or work.doi, work.title))) or "(not identified)"


def _notice_lines(notices: Sequence[Notice], key_id: str | None) -> Iterator[str]:
    if notices:
        yield ""
    for notice in notices:
        if notice.work is None:
            yield _row("Correction", f"of this paper, signed with the key {key_id}")
        else:
            yield _row(
                "Notice", f"unsigned, and not on this paper but on a work that it cites: {_work(notice.work)}"
            )
        if notice.content is not None:
            yield f"  {json.dumps(notice.content, ensure_ascii=False)}"


def _citation_lines(label: str, citations: Sequence[Citation]) -> Iterator[str]:
    yield ""
    if not citations:
        yield _row(label, "none known")
        return
    held = sum(citation.number is not None for citation in citations)
    yield _row(label, f"{counted(len(citations), 'work')}, {held:,} held (unsigned)")
    for citation in citations:
        standing = "held" if citation.number else ""
        yield f"  {'withdrawn' if citation.withdrawn else standing:<10}{_work(citation.work)}"


def _document_lines(document: ShownDocument) -> Iterator[str]:
    yield ""
    signer = f", key {document.key_id}" if document.key_id else ""
    verdict = f"{document.level}, {document.date}{signer}" if document.valid else "INVALID"
    yield f"{document.key}: {verdict}"
    for check in document.passed:
        yield f"  ok      {check}"
    if not document.valid:
        yield f"  FAILED  {document.reason}: {document.detail}"
    for note in document.notes:
        yield f"  note    {note}"


def _provenance_lines(details: PaperDetails) -> Iterator[str]:
    yield ""
    yield _row("First stored", details.first_stored or "unknown")
    answered = details.sources.answered
    yield _row("Last checked", f"{details.last_checked} with {answered}" if answered else "not known")
    yield _row("Hinted sites", ", ".join(details.sources.hinted) or "none")
    if details.other_versions:
        yield _row("Versions", ", ".join(f"{item.version or '?'} {item.number}" for item in details.versions))
    totals = [
        counted(len(copies), f"replaced {kind.replace('_', ' ')}")
        for kind, copies in details.histories.items()
        if copies
    ]
    yield _row("History", ", ".join(totals) or "0 replaced bundles")
    for copies in details.histories.values():
        for copy in copies:
            date = copy.date if copy.valid else f"INVALID: {copy.reason}"
            yield f"  {date}  {copy.key}"


def difference_lines(shown: Shown) -> Iterator[str]:
    yield shown.paper.title if shown.paper else shown.target
    if not shown.diff:
        yield "This mirror has no earlier copy of it."
        return
    for update in shown.diff:
        yield ""
        yield f"The {update.kind.replace('_', ' ')} of {update.after}, against that of {update.before}:"
        yield update.what
        for difference in update.fields:
            yield f"  {difference.field}"
            for sign, value in (("-", difference.before), ("+", difference.after)):
                if value is not None:
                    text = json.dumps(value, ensure_ascii=False)
                    yield f"    {sign} {text[:_VALUE_WIDTH]}{'…' * (len(text) > _VALUE_WIDTH)}"
