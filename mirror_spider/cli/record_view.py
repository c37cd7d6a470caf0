"""The lines that `show` and `export` print for people."""

import json
from collections.abc import Iterator, Sequence

from mirror_spider.catalog.descriptions import Notice, NoticeKind, Work, notice_text, shown_of
from mirror_spider.catalog.export import ExportResult
from mirror_spider.catalog.open_catalog import Citation
from mirror_spider.catalog.show import PaperDetails, Shown, ShownDocument, ShownPaper
from mirror_spider.cli.views import labelled
from mirror_spider.text import counted, first_few

_VALUE_WIDTH = 700
_DOCUMENTS_NAMED = 3
_NOTICE_LABELS = {
    NoticeKind.CORRECTION: "Correction",
    NoticeKind.INTEGRITY_FINDING: "Finding",
    NoticeKind.NOTICE: "Notice",
}


def export_lines(done: ExportResult) -> Iterator[str]:
    documents = counted(done.documents, "verified document")
    yield f"Wrote {counted(done.records, 'record')} to {done.destination}, from {documents}."
    yield f"Digest: {done.digest}"


def record_lines(shown: Shown) -> Iterator[str]:
    details = shown.details
    if not shown.held:
        why = "It is withdrawn." if shown.withdrawn else "`sync` fetches it."
        yield f"{shown.target} is not in this mirror. {why}"
    if shown.paper and details:
        yield from _paper_lines(shown.paper, details.gone_since)
    if shown.queue:
        yield labelled("Queue", f"{shown.queue.state} {shown.queue.detail}")
    yield from _notice_lines(shown.notices)
    if details:
        yield from _citation_lines("Cites", details.cites, details.cites_total)
        yield from _citation_lines("Cited by", details.cited_by, details.cited_by_total)
        if not details.cited_by_is_complete:
            yield "  The catalog is behind, so other held papers may cite it or have a notice about it."
            yield "  `list --limit 0` brings it up to date."
    for document in shown.documents:
        yield from _document_lines(document)
    if details:
        yield from _provenance_lines(details)


def _paper_lines(paper: ShownPaper, gone_since: str | None) -> Iterator[str]:
    yield paper.title or "(no title)"
    yield labelled("Authors", f"{paper.authors} (sorted by first name, not in the paper's order)")
    yield labelled("Pith Number", paper.pith_number)
    yield labelled("arXiv", f"{paper.arxiv} ({', '.join(paper.categories)}), submitted {paper.submitted}")
    yield labelled("DOI", paper.doi or "none")
    yield labelled("Licence", paper.license or "not stated")
    yield labelled("Abstract", " ".join(paper.abstract.split()) or "none")
    if paper.summary:
        yield labelled("Summary", f"(a machine's reading) {' '.join(paper.summary.split())}")
    if paper.claims:
        yield labelled("Claims", "(a machine's reading, not the authors' words)")
    for claim in paper.claims:
        yield f"  {(claim.kind or 'claim').replace('_', ' ')}: {' '.join(claim.text.split())}"
    if gone_since:
        yield labelled(
            "Gone", f"since {gone_since}: the sources no longer have it. This mirror keeps its copy."
        )


def _work(work: Work) -> str:
    return "  ".join(filter(None, (work.arxiv or work.doi, work.title))) or "(not identified)"


def _notice_lines(notices: Sequence[Notice]) -> Iterator[str]:
    if notices:
        yield ""
    for notice in notices:
        signed = "signed" if notice.signed else "unsigned"
        if notice.work:
            subject = f"{signed}, and not on this paper but on a work that it cites: {_work(notice.work)}"
        else:
            subject = f"about this paper, {signed}"
        if notice.rescinded:
            subject = f"RESCINDED by Pith; it was {subject}"
        yield labelled(_NOTICE_LABELS[notice.kind], subject)
        yield from notice_details(notice.kind, notice.content, notice.found_in)


def notice_details(kind: NoticeKind, content: object, found_in: Sequence[str]) -> Iterator[str]:
    if content is not None:
        yield f"  {notice_text(kind, content)}"
    yield f"  found in {first_few(found_in, _DOCUMENTS_NAMED)}"


def _citation_lines(label: str, citations: Sequence[Citation], total: int | None) -> Iterator[str]:
    yield ""
    if not citations and not total:
        yield labelled(label, "none known")
        return
    noun = "work" if max(len(citations), total or 0) == 1 else "works"
    held = sum(citation.number is not None for citation in citations)
    yield labelled(label, f"{shown_of(len(citations), total)} {noun}, {held:,} held (unsigned)")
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
    yield labelled("First stored", details.first_stored or "unknown")
    checked = details.last_checked
    yield labelled("Last checked", f"{checked} with {details.sources.answered}" if checked else "not known")
    yield labelled("Hinted sites", ", ".join(details.sources.hinted) or "none")
    if details.other_versions:
        yield labelled(
            "Versions", ", ".join(f"{item.version or '?'} {item.number}" for item in details.versions)
        )
    totals = [
        counted(len(copies), f"replaced {kind.label}") for kind, copies in details.histories.items() if copies
    ]
    yield labelled("History", ", ".join(totals) or "0 replaced bundles")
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
        yield f"The {update.kind.label} of {update.after}, against that of {update.before}:"
        yield update.what
        for difference in update.fields:
            yield f"  {difference.field}"
            for sign, value in (("-", difference.before), ("+", difference.after)):
                if value is not None:
                    text = json.dumps(value, ensure_ascii=False)
                    if len(text) > _VALUE_WIDTH:
                        text = text[:_VALUE_WIDTH] + "…"
                    yield f"    {sign} {text}"
