"""The text of `status`, `verify`, `check`, `keys` and `serve`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mirror_spider.text import counted, duration, size

if TYPE_CHECKING:  # `verify` must not wait for the imports of `status` and `serve`
    from mirror_spider.audit.packages import PackageVerdict
    from mirror_spider.check.check_result import CheckResult
    from mirror_spider.mirror.descriptor import Scope
    from mirror_spider.mirror.last_audit import LastAudit
    from mirror_spider.mirror.overview import RefreshStatus, SourceStatus
    from mirror_spider.mirror.trust import KeyList
    from mirror_spider.mirror.verdict import DocumentVerdict
    from mirror_spider.run.details import Exported
    from mirror_spider.run.status import ListStatus, MirrorStatus
    from mirror_spider.web.server import Serving


def verdict_lines(verdict: "DocumentVerdict | PackageVerdict") -> Iterator[str]:
    if not verdict.is_valid:
        yield f"INVALID  {verdict.input}: {verdict.reason}: {verdict.detail}"
        return
    yield f"ok       {verdict.input}: {verdict.summary}"
    for note in verdict.notes:
        yield f"         note: {note}"


def check_lines(result: "CheckResult") -> Iterator[str]:
    yield f"{result.result:<8} {result.check}: {result.detail}"
    if result.fix:
        yield f"{'':<8} {result.fix}"


def key_lines(listed: "KeyList") -> Iterator[str]:
    for key in listed.keys:
        limit = f", not after {key.not_after}" if key.not_after else ""
        origin = " (built in)" if key.built_in else ""
        yield f"{key.key_id}  {key.fingerprint}  {key.status}{limit}{origin}"


def serving_lines(serving: "Serving") -> Iterator[str]:
    yield f"Serving {serving.store} at {serving.url} until Ctrl-C."


def export_line(exported: "Exported") -> str:
    return f"Wrote {counted(exported.lines, 'line')} to {exported.file}."


def status_lines(status: "MirrorStatus") -> Iterator[str]:
    overview = status.overview
    yield labelled("Mirror", f"{status.store} (layout {overview.layout})")
    yield labelled("State folder", status.state or "none")
    if status.about:
        yield labelled("About", status.about)
    yield labelled("Scope", _scope(overview.scope))
    about = "about " if status.size.is_estimate else ""
    yield labelled("Store", f"{about}{size(status.size.bytes)} in {counted(status.size.objects, 'object')}")
    yield from _lists(status)
    if not status.has_ledger:
        yield (
            "There is no usable ledger here, so nothing can be counted. Check --state. A first run may not have"
            " saved it yet; otherwise the next run rebuilds it."
        )
        return
    if overview.rebuilding:
        yield "The ledger is being compared with the store, so these figures may be too low."
    yield from _holdings(status)
    yield labelled("Last audit", _audit(status.last_audit))
    yield from _refresh(overview.refresh)
    yield from _queue(status)
    if not overview.conditional_writes:
        yield labelled("Lock", "best effort: the provider refuses or ignores conditional writes")
    if overview.sources:
        yield "Sources"
    for origin, source in overview.sources.items():
        yield _source(origin, source)
    yield "Recent runs"
    for run in status.runs:
        yield from _run(run)
    if status.export:
        yield export_line(status.export)


def labelled(label: str, value: object) -> str:
    return f"{label:<15}{value}"


def sample_remark(percent: float) -> str:
    return "" if percent == 100 else f" (a sample of {percent:g}%)"


def _scope(scope: "Scope") -> str:
    parts = list(scope.categories)
    if scope.only == "bundles":
        parts.insert(0, "bundles only")
    if scope.since:
        parts.append(f"since {scope.since}")
    return ", ".join(parts) or "no limit on categories, dates or kinds of document"


def _lists(status: "MirrorStatus") -> Iterator[str]:
    is_follower = status.overview.refresh is None
    if is_follower and status.lists:
        names = ", ".join(each.name for each in status.lists)
        yield labelled(
            "Lists", f"{names}. The upstream keeps these current. To take its place, run `sync` here"
        )
    elif status.lists:
        yield "Lists"
        yield from map(_list, status.lists)
    elif not (is_follower or status.lost_lists):
        yield labelled("Lists", "none is saved, so a plain `sync` looks for no new papers")


def _list(listed: "ListStatus") -> str:
    name = f"{listed.name} (--depth {listed.depth})" if listed.depth else listed.name
    if listed.listed is None:
        return f"  {name}: not listed here yet"
    others = {
        "that no source has": listed.missing,
        "still to fetch": listed.pending,
        "failing": listed.failing,
        "left out (withdrawn, ignored or out of scope)": listed.left_out,
    }
    rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    return f"  {name}: {listed.held:,} of {listed.listed:,} held{rest}; last read {listed.read_at}"


def _audit(audit: "LastAudit | None") -> str:
    if audit is None:
        return "none"
    sample = sample_remark(audit.sample_percent)
    how = ", with --fixity" if audit.fixity else ""
    end = "" if audit.finished else "; it was stopped before its end"
    return f"{audit.at}: {counted(audit.faults, 'fault')} in {counted(audit.objects, 'object')}{sample}{how}{end}"


def _holdings(status: "MirrorStatus") -> Iterator[str]:
    overview = status.overview
    yield labelled("Held", f"{counted(overview.held, 'record')}, {size(overview.bytes)} of documents")
    if overview.outside_scope:
        yield labelled("Outside scope", f"{overview.outside_scope:,} of them, wholly or in part; see `prune`")
    if overview.gone:
        yield labelled("Gone", f"{overview.gone:,} of them, which the sources no longer have")
    for gone in status.gone_records:
        yield f"  {gone.number}: since {gone.since}"
    age = overview.last_good_run_age
    yield labelled("Last good run", f"{overview.last_good_run}, {duration(age)} ago" if age else "none")
    if overview.current_as_of != overview.last_good_run:
        age = overview.current_as_of_age
        yield labelled(
            "Current as of", f"{overview.current_as_of}, {duration(age)} ago" if age else "unknown"
        )


def _refresh(refresh: "RefreshStatus | None") -> Iterator[str]:
    if refresh is None:
        yield labelled("Due", "nothing: this mirror follows another")
        return
    oldest = refresh.oldest_overdue
    overdue = f"; {oldest.number} has waited longest, for {duration(oldest.seconds)}" if oldest else ""
    after = duration(refresh.after_seconds)
    if refresh.max_seconds > refresh.after_seconds:
        after += f", and up to {duration(refresh.max_seconds)} while unchanged"
    yield labelled(
        "Due", f"{counted(refresh.due, 'record')} to check again (each is due after {after}){overdue}"
    )
    if refresh.full_seconds is None:
        yield labelled("Full refresh", "as fast as the source answers (--rate 0)")
    else:
        yield labelled(
            "Full refresh", f"takes {duration(refresh.full_seconds)} at {refresh.rate:g} requests a second"
        )


def _queue(status: "MirrorStatus") -> Iterator[str]:
    overview = status.overview
    yield labelled("To fetch", counted(overview.queued, "paper") if overview.queued else "nothing")
    if overview.missing:
        yield labelled(
            "Missing", f"{counted(overview.missing, 'paper')} that no source has; later runs ask again"
        )
    if overview.out_of_scope:
        yield labelled(
            "Out of scope", f"{counted(overview.out_of_scope, 'paper')} that were asked for, and not kept"
        )
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in status.failure_reasons.items())
    yield labelled("Failing", f"{overview.failing:,}" + (f" ({reasons})" if reasons else ""))
    for record in status.failing_records:
        yield f"  {record.target}: {record.detail}; tried {counted(record.attempts, 'time')}"
    if overview.lost:
        lost = counted(overview.lost, "document")
        yield labelled("Lost", f"{lost} that the store no longer has; crawls ask for them")
    if status.withdrawn:
        yield labelled("Withdrawn", f"{len(status.withdrawn):,}")


def _source(origin: str, source: "SourceStatus") -> str:
    state = source.state
    if source.paused_until:
        state += f" until {source.paused_until}"
    if source.state != "ok" and source.last_fault:
        state += f" ({source.last_fault})"
    return f"  {origin}: {state}; last answer {source.last_answer or 'never'}"


def _run(run: dict[str, Any]) -> Iterator[str]:
    counts = ", ".join(
        f"{count:,} {name.replace('_', ' ')}" for name, count in run["counts"].items() if count
    )
    took = duration(run["seconds"])
    yield f"  {run['started']}  {run['command']:<9}exit {run['exit_code']:<4}{took:<8} {counts}"
    if run["error"]:
        yield f"    {run['error']}"
    for alarm in run["alarms"]:
        yield f"    {alarm['message']}"
