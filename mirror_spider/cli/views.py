"""What the commands that only read print for people."""

from typing import Any

from mirror_spider.audit.verify import Verdict
from mirror_spider.cli.output import say
from mirror_spider.text import counted, duration, size


def _row(label: str, value: object) -> None:
    say(f"{label:<15}{value}")


def show_verdict(verdict: Verdict) -> None:
    document = verdict.document
    if document is None:
        say(f"INVALID  {verdict.input}: {verdict.reason}: {verdict.detail}")
        return
    say(f"ok       {verdict.input}: {document.kind.replace('_', ' ')} of {document.name}, {document.level}")
    for note in document.notes:
        say(f"         note: {note}")


def show_status(status: dict[str, Any]) -> None:
    scope = status["scope"]
    keeps = ["bundles only"] * (scope["only"] == "bundles") + scope["categories"]
    keeps += [f"since {scope['since']}"] if scope["since"] else []
    _row("Mirror", f"{status['store']} (layout {status['layout']}; keeps {', '.join(keeps) or 'everything'})")
    if not status["has_ledger"]:
        say(
            "There is no usable ledger here, so nothing can be counted. Check --state. A first run may not have"
            " saved it yet; otherwise the next run rebuilds it."
        )
        return
    if status["rebuilding"]:
        say("The ledger is being compared with the store, so these figures may be too low.")
    _row("Held", f"{counted(status['held'], 'record')}, {size(status['bytes'])} of documents")
    if status["gone"]:
        _row("Gone", f"{status['gone']:,} of them, which the sources no longer have")
    for gone in status["gone_records"]:
        say(f"  {gone['number']}: since {gone['since']}")
    age = status["last_good_run_age"]
    _row("Last good run", f"{status['last_good_run']}, {duration(age)} ago" if age else "none")
    _show_refresh(status["refresh"])
    _row(
        "Queue",
        f"{status['queued']:,} waiting, {status['missing']:,} missing, {status['out_of_scope']:,} out of scope",
    )
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in status["failure_reasons"].items())
    _row("Failing", f"{status['failing']:,}" + (f" ({reasons})" if reasons else ""))
    for job in status["failing_records"]:
        say(f"  {job['target']}: {job['detail']}; tried {counted(job['attempts'], 'time')}")
    if status["lost"]:
        _row(
            "Lost", f"{counted(status['lost'], 'document')} that the store no longer has; crawls ask for them"
        )
    if status["withdrawn"]:
        _row("Withdrawn", f"{len(status['withdrawn']):,}")
    if not status["conditional_writes"]:
        _row("Lock", "best effort: the provider refuses or ignores conditional writes")
    if status["sources"]:
        say("Sources")
    for origin, health in status["sources"].items():
        until = f" until {health['paused_until']}" if health["paused_until"] else ""
        fault = f" ({health['last_fault']})" if health["state"] != "ok" and health["last_fault"] else ""
        say(f"  {origin}: {health['state']}{until}{fault}; last answer {health['last_answer'] or 'never'}")
    say("Recent runs")
    for run in status["runs"]:
        counts = ", ".join(
            f"{count:,} {name.replace('_', ' ')}" for name, count in run["counts"].items() if count
        )
        say(
            f"  {run['started']}  {run['command']:<9}exit {run['exit_code']:<4}{duration(run['seconds']):<8} {counts}"
        )
        for message in filter(None, [run["error"], *(alarm["message"] for alarm in run["alarms"])]):
            say(f"    {message}")
    if exported := status.get("export"):
        say(f"Wrote {counted(exported['lines'], 'line')} to {exported['file']}.")


def _show_refresh(refresh: dict[str, Any] | None) -> None:
    if refresh is None:
        _row("Due", "nothing: this mirror follows another")
        return
    oldest = refresh["oldest_overdue"]
    overdue = f"; the oldest, {oldest['number']}, for {duration(oldest['seconds'])}" if oldest else ""
    after = duration(refresh["after_seconds"])
    if refresh["max_seconds"] > refresh["after_seconds"]:
        after += f", and up to {duration(refresh['max_seconds'])} while unchanged"
    _row("Due", f"{refresh['due']:,} (after {after}){overdue}")
    if refresh["full_seconds"] is None:
        _row("Full refresh", "as fast as the source answers (--rate 0)")
    else:
        _row("Full refresh", f"{duration(refresh['full_seconds'])} at {refresh['rate']:g} requests a second")
