"""The short summary of a run, for people."""

from mirror_spider.cli.output import say
from mirror_spider.cli.upkeep_summaries import summarise_audit, summarise_restoration, summarise_withdrawal
from mirror_spider.crawl.jobs import Outcome
from mirror_spider.net.fetch import FetchReason
from mirror_spider.run.details import Audited, CrawlEstimate, FollowEstimate, Restored, Withdrawn
from mirror_spider.run.report import COUNTED, Report
from mirror_spider.text import counted, duration, size

_PROBLEMS_SHOWN = 10
_STOPS = {"max_time": "at --max-time", "limit": "at --limit", "signal": "by a signal"}
_ROWS = {
    "papers": "to mirror",
    "months_and_categories": "for a month or category",
    "no_id": "with no arXiv id",
    "unreadable": "unreadable",
    "repeats": "repeated",
}


def summarise(report: Report, *, dry_run: bool) -> None:
    details = report.details
    if rows := details.rows:
        parts = ", ".join(f"{rows[name]:,} {what}" for name, what in _ROWS.items() if rows[name])
        say(f"Read {counted(rows['rows'], 'row')}: {parts or 'the list is empty'}.")
    match details.result or details.dry_run:
        case Audited() as audited:
            summarise_audit(audited)
        case Withdrawn() as withdrawn:
            summarise_withdrawal(withdrawn, dry_run)
        case Restored() as restored:
            summarise_restoration(restored, dry_run)
        case FollowEstimate() as plan:
            packs = f"{counted(plan.packs, 'pack')} ({size(plan.download_bytes)})"
            say(f"Dry run: {packs} to read, with up to {counted(plan.documents, 'document')}.")
        case CrawlEstimate() as plan:
            _estimate(report, plan)
        case None if not dry_run and report.command in ("sync", "backfill", "follow"):
            _crawl(report)
    _problems(report)
    if report.stopped_by:
        queued = report.status and report.status["queued"]
        rest = f" {counted(queued, 'record')} still queued; the next run goes on." if queued else ""
        say(f"Stopped {_STOPS.get(report.stopped_by, f'by Scrapy ({report.stopped_by})')}.{rest}")


def _crawl(report: Report) -> None:
    counts = ", ".join(f"{report.counts[outcome]:,} {outcome.replace('_', ' ')}" for outcome in COUNTED)
    say(f"{counts}; {counted(report.requests, 'request')} in {duration(report.summary()['seconds'])}.")
    skipped = {
        "already held": report.already_held,
        "out of scope": _out_of_scope(report),
        "withdrawn": report.counts[Outcome.WITHDRAWN],
        "ignored": report.counts[Outcome.IGNORED],
    }
    if any(skipped.values()):
        say("Skipped: " + ", ".join(f"{count:,} {why}" for why, count in skipped.items() if count) + ".")
    if (numbers := report.details.numbers) and (numbers.computed_hits or numbers.resolver_differed):
        say(
            f"Computed numbers: {numbers.computed_hits:,} found; the resolver gave another for"
            f" {numbers.resolver_differed:,} ({numbers.differed_for_same_version:,} of the same version)."
        )
    if (listed := report.details.list) and listed["listed"]:
        say(f"List: {listed['held']:,} of {listed['listed']:,} held.")
    if misses := report.details.known_misses:
        say(
            f"Not asked for again yet: {counted(misses, 'record')} that no source had."
            " To ask now, give --retry-now, or use `backfill LIST --refresh-after 0s`."
        )
    if exported := report.details.export:
        say(f"Wrote {counted(exported.lines, 'line')} to {exported.file}.")
    if report.status:
        documents = report.status["documents"]
        say(
            f"{report.store} holds {counted(documents['bundle'], 'bundle')} (signed),"
            f" {counted(documents['record'], 'record')} (partly signed) and"
            f" {counted(documents['citation_record'], 'citation record')} (checksummed)."
        )


def _out_of_scope(report: Report) -> int:
    """Outside --category or --since. The JSON's count also has the rows with no id, as it always had."""
    return report.counts[Outcome.OUT_OF_SCOPE] - (report.details.rows or {}).get("no_id", 0)


def _problems(report: Report) -> None:
    # What is merely absent goes last, so that it never hides a forgery.
    shown = sorted(report.problems, key=lambda problem: problem.reason == FetchReason.NOT_FOUND)[
        :_PROBLEMS_SHOWN
    ]
    if shown:
        say(f"{counted(report.problem_count, 'problem')}:")
    for problem in shown:
        say(f"  {problem.reason}  {problem.url}: {problem.detail}")
    if report.problem_count > len(shown):
        say(f"  and {report.problem_count - len(shown):,} more; --json or -v lists them.")
    if quarantine := report.details.quarantine:
        say(f"Rejected bytes are in {quarantine}.")


def _estimate(report: Report, plan: CrawlEstimate) -> None:
    parts = {
        "already held": plan.held,
        "known to be missing or out of scope": plan.known_misses,
        "out of scope": _out_of_scope(report),
        "due for a refresh": plan.due,
        "local files": plan.files,
    }
    say(
        f"Dry run: {plan.new:,} new"
        + "".join(f", {count:,} {what}" for what, count in parts.items() if count)
        + "."
    )
    time = "no limit on the rate" if plan.seconds is None else duration(plan.seconds)
    say(f"Expect about {counted(plan.requests, 'request')}, {time}, and {size(plan.bytes)} of storage.")
    if exported := report.details.export:
        say(f"Wrote {counted(exported.lines, 'line')} to {exported.file}.")
