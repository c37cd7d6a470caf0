"""The text of a run's report: a short summary for people."""

from collections.abc import Iterator, Mapping

from mirror_spider.cli.views import export_line, sample_remark
from mirror_spider.net.fetch import FetchReason
from mirror_spider.pith import Kind
from mirror_spider.run.details import (
    Audited,
    CrawlEstimate,
    FollowEstimate,
    ListCoverage,
    Pruned,
    Restored,
    RowCounts,
    Withdrawn,
)
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.report import COUNTED, CRAWLS, Report
from mirror_spider.text import counted, duration, size

_PROBLEMS_SHOWN = 10
_FAULTS_SHOWN = 50
_STOPS = {"max_time": "at --max-time", "limit": "at --limit", "signal": "by a signal"}


def report_lines(report: Report, *, dry_run: bool) -> Iterator[str]:
    if report.error and not report.counts.total():
        return  # the error says it all
    details = report.details
    if details.rows:
        yield from _list_rows(details.rows)
    for name in details.saved_lists or ():
        yield f"Saved the list {name}. Every later `sync` keeps it current."
    for name in details.forgotten_lists or ():
        yield f"Forgot the list {name}. Its papers stay in the mirror."
    match details.result or details.dry_run:
        case Audited() as audited:
            yield from _audit(audited)
        case Withdrawn() as withdrawn:
            yield from _withdrawal(withdrawn, dry_run)
        case Restored() as restored:
            yield from _restoration(restored, dry_run)
        case Pruned() as pruned:
            yield from _pruning(pruned)
        case FollowEstimate() as plan:
            packs = f"{counted(plan.packs, 'pack')} ({size(plan.download_bytes)})"
            yield f"Dry run: a real run would download {packs}, with up to {counted(plan.documents, 'document')}."
        case CrawlEstimate() as plan:
            yield from _estimate(report, plan)
        case None if not dry_run and report.command in CRAWLS:
            yield from _crawl(report)
    yield from _problems(report)
    if report.stopped_by:
        yield _stop(report, report.stopped_by)


def _list_rows(rows: RowCounts) -> Iterator[str]:
    parts = []
    if rows.papers:
        parts.append(counted(rows.papers, "paper"))
    if rows.months_and_categories:
        whole = (
            "1 category or month"
            if rows.months_and_categories == 1
            else f"{rows.months_and_categories:,} categories or months"
        )
        parts.append(whole + (f" with {counted(rows.in_categories, 'paper')}" if rows.in_categories else ""))
    yield f"The lists name {', and '.join(parts) or 'no papers'}."
    skipped = _nonzero(
        {"with no arXiv id": rows.no_id, "unreadable": rows.unreadable, "repeated": rows.repeats}
    )
    if skipped:
        yield f"Rows that were skipped: {', '.join(skipped)}."


def _nonzero(counts: dict[str, int]) -> list[str]:
    return [f"{count:,} {what}" for what, count in counts.items() if count]


def _crawl(report: Report) -> Iterator[str]:
    details = report.details
    counts = ", ".join(f"{report.counts[outcome]:,} {outcome.replace('_', ' ')}" for outcome in COUNTED)
    yield f"{counts}; {counted(report.requests, 'request')} in {duration(report.summary()['seconds'])}."
    skipped = _nonzero(
        {
            "already held": report.already_held,
            "out of scope": _out_of_scope(report),
            "withdrawn": report.counts[Outcome.WITHDRAWN],
            "ignored": report.counts[Outcome.IGNORED],
        }
    )
    if skipped:
        yield f"Skipped: {', '.join(skipped)}."
    numbers = details.numbers
    if numbers and numbers.computed_hits:
        yield f"Found {counted(numbers.computed_hits, 'paper')} by the Pith Numbers computed from arXiv's metadata."
    if numbers and numbers.differed_for_same_version:
        yield (
            f"For {counted(numbers.differed_for_same_version, 'paper')}, the source has another Pith Number than the"
            " one computed from arXiv's metadata. The source's number was used."
        )
    if report.counts[Outcome.NOT_FOUND]:
        papers = counted(report.counts[Outcome.NOT_FOUND], "paper")
        yield f"The sources do not have {papers} that this run asked for. Later runs ask again."
    if details.list and details.list.listed:
        yield _coverage(details.list, details.rows)
    if details.known_misses:
        yield (
            f"This run did not ask again for {counted(details.known_misses, 'paper')} that no source had before."
            " To ask now, give --retry-now."
        )
    if details.export:
        yield export_line(details.export)
    if report.status:
        yield f"{report.store} holds {_holdings(report.status.documents)}."


def _coverage(coverage: ListCoverage, rows: RowCounts | None) -> str:
    line = f"The mirror holds {coverage.held:,} of the {counted(coverage.listed, 'paper')}"
    if rows and rows.papers + rows.in_categories > coverage.listed:
        return f"{line} that --list or the configuration names. `status` counts the other saved lists."
    return f"{line} in the lists."


def _holdings(documents: Mapping[str, int]) -> str:
    kinds = [kind for kind in Kind if documents[kind] or not kind.is_optional]
    *first, last = (f"{counted(documents[kind], kind.label)} ({kind.level})" for kind in kinds)
    return f"{', '.join(first)} and {last}"


def _estimate(report: Report, plan: CrawlEstimate) -> Iterator[str]:
    others = _nonzero(
        {
            "already held": plan.held,
            "known to be missing or out of scope": plan.known_misses,
            "out of scope": _out_of_scope(report),
            "due for a refresh": plan.due,
            "local files": plan.files,
        }
    )
    yield f"Dry run: a real run would ask for {counted(plan.new, 'new paper')}."
    if others:
        yield f"Besides those: {', '.join(others)}."
    yield f"It would send about {counted(plan.requests, 'request')}, and store about {size(plan.bytes)}."
    if plan.seconds is not None:
        yield f"At this --rate, that takes about {duration(plan.seconds)}."
    if report.details.export:
        yield export_line(report.details.export)


def _out_of_scope(report: Report) -> int:
    """The records outside --category or --since. The count in the JSON output also includes rows with no id."""
    rows_with_no_id = report.details.rows.no_id if report.details.rows else 0
    return report.counts[Outcome.OUT_OF_SCOPE] - rows_with_no_id


def _audit(audited: Audited) -> Iterator[str]:
    sample = sample_remark(audited.sample_percent)
    repaired = f", {audited.repaired_count:,} repaired" if audited.repaired_count else ""
    verb = "Checked the fixity of" if audited.fixity else "Verified"
    yield f"{verb} {counted(audited.objects, 'object')}{sample}: {counted(audited.fault_count, 'fault')}{repaired}."
    for label, faults in (("", audited.faults), ("repaired: ", audited.repaired)):
        for fault in faults[:_FAULTS_SHOWN]:
            yield f"  {label}{fault.reason}  {fault.key}: {fault.detail}"
        if len(faults) > _FAULTS_SHOWN:
            yield "  and more; --json lists them."
    for key in audited.revoked_history[:_FAULTS_SHOWN]:
        yield f"  note  {key}: only a revoked key vouches for this replaced copy"


def _withdrawal(withdrawn: Withdrawn, dry_run: bool) -> Iterator[str]:
    verb = "Would withdraw" if dry_run else "Withdrew"
    held = counted(len(withdrawn.records), "held record")
    yield f"{verb} {', '.join(withdrawn.withdrawn)} ({held}). Later runs keep it out until you run `restore`."
    if withdrawn.private_copy:
        yield f"A private copy is in {withdrawn.private_copy}"
    if withdrawn.purge:
        yield "If you use a CDN, purge these URLs from it:"
    for url in withdrawn.purge:
        yield f"  {url}"


def _restoration(restored: Restored, dry_run: bool) -> Iterator[str]:
    if dry_run:
        yield f"Would lift the withdrawal of {', '.join(restored.lifted)}."
        return
    yield f"Lifted the withdrawal of {', '.join(restored.lifted)}."
    records = counted(len(restored.restored), "record")
    yield f"{records} came back from the private copy. If anything is still missing, `sync` fetches it."


def _pruning(pruned: Pruned) -> Iterator[str]:
    if not pruned.documents:
        yield "Nothing is held outside the scope."
        return
    amount = f"{counted(pruned.documents, 'document')} ({size(pruned.bytes)})"
    if pruned.records:
        amount += f", which includes {counted(pruned.records, 'whole record')}"
    if pruned.removed:
        yield f"Removed {amount}. Their copies and history are removed too."
        yield "If you widen the scope, later runs fetch the documents again."
    else:
        yield f"Outside its scope, the mirror holds {amount}."
        yield "To remove them with their history, run the same command with --yes."


def _problems(report: Report) -> Iterator[str]:
    # What is merely absent goes last, so that it never hides a forgery.
    problems = sorted(report.problems, key=lambda problem: problem.reason == FetchReason.NOT_FOUND)
    shown = problems[:_PROBLEMS_SHOWN]
    if shown:
        yield f"{counted(report.problem_count, 'problem')}:"
    for problem in shown:
        yield f"  {problem.reason}  {problem.url}: {problem.detail}"
    if report.problem_count > len(shown):
        yield f"  and {report.problem_count - len(shown):,} more; --json or -v lists them."
    if report.details.quarantine:
        yield f"Rejected bytes are in {report.details.quarantine}."


def _stop(report: Report, cause: str) -> str:
    line = f"Stopped {_STOPS.get(cause, f'by Scrapy ({cause})')}."
    if report.status and report.status.queued:
        line += f" The next run goes on with the {counted(report.status.queued, 'record')} still queued."
    return line
