"""`audit`: find the faults, repair them if asked to, and save the place for the next audit."""

from mirror_spider.audit.examine import AuditResult
from mirror_spider.audit.progress import AuditPosition
from mirror_spider.audit.repair import repair
from mirror_spider.audit.search import find_faults, look_again, names_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.last_audit import LastAudit
from mirror_spider.mirror.state import StateFolder
from mirror_spider.pith import Reason
from mirror_spider.run.context import Context
from mirror_spider.run.details import Audited, Fault
from mirror_spider.run.writing import write_to_mirror
from mirror_spider.text import counted, printable, timestamp


def audit(context: Context) -> None:
    config = context.config
    state = StateFolder(config)
    position = AuditPosition.load(
        state.private, config.sample / 100, fixity=config.fixity, resume=config.max_time is not None
    )
    result, stopped_after = find_faults(context, position.selects)
    remaining = result.faults
    if config.repair and not config.dry_run and not context.stop.requested():
        remaining = _repair_and_look_again(context, result)
        state = StateFolder(config)  # the run takes the folder of a store that has moved along
    context.note_stop()
    audited = _report(context, result, remaining)
    following = _next_position(context, position, stopped_after, remaining, audited)
    if not config.dry_run:
        LastAudit(
            at=timestamp(context.report.started),
            objects=audited.objects,
            faults=audited.fault_count,
            sample_percent=config.sample,
            finished=stopped_after is None,
            fixity=config.fixity,
        ).save(state)
    if not config.dry_run and (config.sample < 100 or config.max_time is not None):
        state.make_private()
        following.save(state.private)


def _repair_and_look_again(context: Context, result: AuditResult) -> list[Fault]:
    """Gives the faults that remain."""
    lost: list[Fault] = []
    write_to_mirror(context, lambda run: lost.extend(repair(run, result.faults)))
    if not result.faults or context.stop.requested():
        return result.faults
    after = look_again(context, result.faults)
    result.revoked_history = sorted({*result.revoked_history, *after.revoked_history})
    return after.faults + lost


def _report(context: Context, result: AuditResult, remaining: list[Fault]) -> Audited:
    still_faulty = {fault.key for fault in remaining}
    repaired = [fault for fault in result.faults if fault.key not in still_faulty]
    audited = context.report.details.result = Audited(
        objects=result.objects,
        fixity=context.config.fixity,
        sample_percent=context.config.sample,
        fault_count=len(remaining),
        faults=_listed(remaining),
        repaired_count=len(repaired),
        repaired=_listed(repaired),
        revoked_history=result.revoked_history[: LIMITS.reported_problems],
    )
    if remaining:
        reasons = {fault.reason for fault in remaining}
        if Reason.UNTRUSTED_KEY in reasons:
            advice = "Give the mirror's --trust; if that is not the cause, try `audit --repair`."
        elif context.config.repair or reasons == {"unknown_object"}:
            advice = "docs/operations.md says what to do about each."
        else:
            advice = "Try `audit --repair`."
        context.report.failures.append(f"{counted(len(remaining), 'fault')} found and not mended. {advice}")
    return audited


def _next_position(
    context: Context,
    position: AuditPosition,
    stopped_after: str | None,
    remaining: list[Fault],
    audited: Audited,
) -> AuditPosition:
    report = context.report
    if stopped_after is None:
        if not (remaining or report.signal):
            report.stopped_by = None
        return position.next_pass()
    report.stopped_by = report.stopped_by or "max_time"
    report.checked_nothing = True  # only a whole pass counts as a good run
    if stopped_after <= position.after and not audited.repaired and not report.signal:
        report.failures.append("The audit got no further: --max-time is too short to list the store.")
    faulty = position.faulty | names_in(remaining)
    return position.model_copy(update={"after": max(position.after, stopped_after), "faulty": faulty})


def _listed(faults: list[Fault]) -> list[Fault]:
    shown = faults[: LIMITS.reported_problems]
    return [Fault(printable(fault.key), fault.reason, printable(fault.detail)) for fault in shown]
