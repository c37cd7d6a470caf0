"""The start of a run that writes: finding out whether store, ledger and feed still tell one story."""

import logging
from contextlib import suppress
from pathlib import Path

from mirror_spider.arxiv.sets import can_match
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.writer import read_own_head
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import LastWriter
from mirror_spider.ledger.rows import Job, JobReason, JobState
from mirror_spider.mirror.descriptor import SCOPE, Descriptor, Scope, apply_options
from mirror_spider.mirror.last_writer import read_last_writer, save_last_writer
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.net.findings import Alarm
from mirror_spider.pith import Reason
from mirror_spider.run.context import Context
from mirror_spider.run.liftings import finish_liftings
from mirror_spider.run.recovery import Recovery, passes_spot_check
from mirror_spider.run.withdrawals import decide, extents, finish_withdrawals, withdraw
from mirror_spider.run.witnesses import marked_targets
from mirror_spider.store.base import Store
from mirror_spider.text import counted

log = logging.getLogger(__name__)


def describe_store(context: Context, store: Store, existing: Descriptor | None) -> Descriptor:
    """A store that has lost only its descriptor is still the mirror that its feed names."""
    descriptor = apply_options(existing, context.config)
    with suppress(FeedError):
        if existing is None and (head := read_own_head(store)):
            return descriptor.model_copy(update={"mirror_id": head.mirror_id})
    return descriptor


def replace_ledger(
    context: Context, state: StateFolder, descriptor: Descriptor, *, is_empty: bool, withdraws: bool
) -> Path:
    """The ledger belongs to another mirror. Its withdrawals must be in the store by now: `withdraws` if any was new."""
    aside, found_own = state.swap_ledger(descriptor.mirror_id)
    report = context.report
    swapped = (
        f"The store was emptied or swapped: the ledger belongs to another mirror. It is kept as {aside}."
    )
    if is_empty:
        advice = (
            "If its disk is not mounted, mount it. A new mirror was begun here, with the same withdrawals."
        )
        report.alarm(Alarm(report.store, "store_emptied", f"{swapped} {report.store} is empty. {advice}"))
    elif found_own:
        report.note(f"The earlier store is back, and so is its ledger. The other is kept as {aside}.")
    elif withdraws:
        advice = (
            "Its withdrawals now hold here too. If --state was wrong, `restore` brings those records back."
        )
        report.alarm(Alarm(report.store, "store_swapped", f"{swapped} {advice}"))
    else:
        report.warn(swapped)
    return aside


def catch_up(context: Context, recorder: LockedMirror, token: str, *, is_new: bool) -> bool:
    """Mark the store as being written by the run `token`, and recover. False if stopped before the work can begin."""
    ledger, store, report = recorder.ledger, recorder.store, context.report
    if not is_new and (aside := ledger.get(meta.EMPTIED)) and Path(aside).exists():
        report.warn(
            f"This mirror was begun where another had vanished. Mount its disk; or, if that was meant, delete {aside}."
        )
    must_scan = not _is_in_step(recorder, ledger)
    rebuilding = ledger.get(meta.LAST_RUN) is None and not is_new
    with ledger.transaction():
        must_scan |= _apply_changed_options(context, recorder)
        if must_scan:
            unfinished = ledger.get(meta.SCAN)
            ledger.set(
                meta.SCAN, meta.Scan(rebuilding=rebuilding or bool(unfinished and unfinished.rebuilding))
            )
        ledger.set(meta.LAST_RUN, LastWriter(token, finished=False))
    save_last_writer(store, LastWriter(token, finished=False))

    if scan := ledger.get(meta.SCAN):
        if rebuilding:
            report.note("There is no ledger for this mirror. Rebuilding it from the store.")
        elif not is_new:
            log.info("The last run did not end here. Comparing the ledger with the store.")
        if not _recover(context, recorder, scan):
            report.note("The ledger's rebuild is not finished. The next run goes on with it.")
            return False
    elif not recorder.feed.open(context.stop.requested, thorough=context.config.repair):
        return False
    if scan and (marks := marked_targets(store)):
        _withdraw_marked(recorder, marks)
    finish_withdrawals(recorder)
    finish_liftings(recorder)
    return True


def _is_in_step(mirror: OpenMirror, ledger: Ledger) -> bool:
    """Whether the store is as this ledger's last run left it, or as far as an unfinished scan has found it."""
    last, ours = read_last_writer(mirror.store), ledger.get(meta.LAST_RUN)
    if ours is None or ours != last:
        return False
    if ledger.get(meta.SCAN):
        return True
    head, published = None, ledger.get(meta.FEED)
    with suppress(FeedError):
        head = read_own_head(mirror.store)
    same_feed = head and published and (head.session, head.serial) == (published.session, published.serial)
    return bool(ours.finished and same_feed and passes_spot_check(mirror, ledger))


def _apply_changed_options(context: Context, recorder: LockedMirror) -> bool:
    """True if documents that an earlier scan could not verify may verify now."""
    ledger, mirror = recorder.ledger, recorder
    keys = sorted(f"{key.key_id} {key.fingerprint} {key.not_after} {key.revoked}" for key in mirror.keys)
    other_keys = ledger.get(meta.KEYS) not in (None, keys)
    if other_keys:
        ledger.queue.requeue(JobState.FAILED, Reason.UNTRUSTED_KEY)
    scope, earlier = mirror.descriptor.scope, ledger.get(SCOPE)
    if earlier and earlier != scope:
        ledger.queue.requeue(JobState.OUT_OF_SCOPE)
        _warn_of_unasked_scope(context, mirror.descriptor, earlier)
    for pattern in scope.categories:
        if not can_match(pattern):
            context.report.warn(
                f"This mirror's saved --category {pattern!r} matches no category of arXiv."
                " Give --category again, with all the names that it should keep."
            )
    if earlier and len(earlier.kinds) < len(scope.kinds) and context.report.command != "follow":
        ledger.queue.add([Job(number, JobReason.REFRESH) for number in ledger.refresh.incomplete()])
    ledger.queue.release_active()
    if context.config.retry_now:
        ledger.queue.requeue(JobState.FAILED)
        ledger.wanted.ask_again()
        ledger.forget_hosts()
    ledger.set(meta.KEYS, keys)
    ledger.set(SCOPE, scope)
    ledger.set(meta.CONDITIONAL_WRITES, mirror.store.conditional)
    return other_keys and ledger.get(meta.INVALID_IN_SCAN) > 0


def _warn_of_unasked_scope(context: Context, descriptor: Descriptor, earlier: Scope) -> None:
    if apply_options(descriptor.model_copy(update={"scope": earlier}), context.config) != descriptor:
        categories = ",".join(earlier.categories) or "*"
        context.report.warn(
            "The mirror's scope has changed without this run asking: mirror.json was lost or restored, or another"
            f" machine changed it. To go back, give --only {earlier.only} --category '{categories}'"
            f" --since {earlier.since or 'all'}."
        )


def _recover(context: Context, recorder: LockedMirror, scan: meta.Scan) -> bool:
    recovery = Recovery(context, recorder, scan)
    if not (
        recovery.compare_with_store()
        and recorder.feed.open(context.stop.requested, thorough=True)
        and recovery.compare_with_feed()
    ):
        return False
    ledger, report = recorder.ledger, context.report
    if recovery.mended:
        report.note(
            f"The store lacked {counted(recovery.mended, 'document')} of its feed, or had older or altered copies."
            " They came back from its packs."
        )
    if lost := sum(ledger.wanted.lost().values()):
        report.note(
            f"The store has lost {counted(lost, 'document')} that the ledger knows, or has older or altered copies:"
            " it may have been restored from a backup. They do not count as held until a crawl has fetched them again."
        )
    if invalid := ledger.get(meta.INVALID_IN_SCAN):
        report.note(f"{counted(invalid, 'stored document')} did not verify. Check --trust, and run audit.")
    return True


def _withdraw_marked(recorder: LockedMirror, marks: dict[str, str]) -> None:
    mirror = recorder
    settled = {entry.target for entry in mirror.withdrawals.withdrawals}
    decisions = [
        decide(
            target,
            (mirror.store.read(key) or b"").decode(errors="replace")[:500],
            mirror.descriptor.mirror_id,
        )
        for key, target in marks.items()
        if target not in settled
    ]
    withdraw(recorder, extents(decisions, recorder.ledger), keep_copy=False)
    mirror.store.delete_many(list(marks))


def save_recovered_withdrawals(
    context: Context, store: Store, known: Withdrawals, listed: Withdrawals | None
) -> None:
    if known != listed:
        known.save(store)
        context.report.warn(
            "The store's list of withdrawals was missing, damaged or out of date. It was recovered from the ledger or"
            f" the feed, and has {counted(len(known.withdrawals), 'withdrawal')}."
        )
