"""The start of a run that writes: open the mirror, and check that store, ledger and feed agree."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mirror_spider.arxiv.sets import can_match
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.own_head import StoredHead, compare_heads
from mirror_spider.feed.reader import read_head
from mirror_spider.feed.signing import load_feed_key
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import LastWriter
from mirror_spider.ledger.rows import Job, JobReason, JobState
from mirror_spider.mirror.descriptor import (
    DESCRIPTOR_IN_LEDGER,
    SCOPE,
    Descriptor,
    Scope,
    apply_options,
    read_descriptor,
)
from mirror_spider.mirror.last_writer import read_last_writer, save_last_writer
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.opening import find_descriptor
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.mirror.verified import note_key_ids
from mirror_spider.mirror.withdrawals import WithdrawalLog, read_copies
from mirror_spider.net.findings import Alarm
from mirror_spider.pith import Keyring
from mirror_spider.run.changed_options import has_other_keys, jobs_to_try_again, keys_as_saved
from mirror_spider.run.context import Context
from mirror_spider.run.pruning import finish_pruning
from mirror_spider.run.recovery import Recovery
from mirror_spider.store.base import Store
from mirror_spider.store.layout import DESCRIPTOR
from mirror_spider.text import counted

log = logging.getLogger(__name__)


@contextmanager
def open_locked(
    context: Context, store: Store, keys: Keyring, state: StateFolder
) -> Iterator[tuple[LockedMirror, bool]]:
    """Gives the mirror, and whether this run has created it. The caller holds the lock."""
    ledger = state.open_ledger(store)
    try:
        ledger.check_values()
        existing = find_descriptor(store, ledger, context.config)
        descriptor = apply_options(existing, context.config)
        # The withdrawals are made safe in the store before the state folder is given to another mirror.
        withdrawals, has_foreign = _gather_withdrawals(context, store, state, descriptor.mirror_id)
        if ledger.get(meta.MIRROR_ID) not in (None, descriptor.mirror_id):
            ledger.close()
            aside = _replace_ledger(
                context, state, descriptor, is_empty=existing is None, withdraws=has_foreign
            )
            ledger = state.open_ledger(store)
            ledger.check_values()
            if existing is None:
                ledger.set(meta.EMPTIED, str(aside))
        elif existing:
            _warn_if_begun_on_an_empty_store(context, ledger)
        ledger.set(meta.MIRROR_ID, descriptor.mirror_id)
        ledger.set(meta.STORE, store.address)
        mirror = LockedMirror(store, keys, descriptor, withdrawals, state, ledger)
        mirror.feed.prepare(load_feed_key(context.config.feed_key))
        _save_descriptor(context, store, descriptor, existing)
        yield mirror, existing is None
    finally:
        ledger.close()


def _save_descriptor(
    context: Context, store: Store, descriptor: Descriptor, existing: Descriptor | None
) -> None:
    stored = read_descriptor(store)
    if stored != existing:
        context.report.note(f"{DESCRIPTOR} was lost or out of date, and has been written again.")
    if stored != descriptor:
        store.put(DESCRIPTOR, descriptor.encode())


def _gather_withdrawals(
    context: Context, store: Store, state: StateFolder, mirror_id: str
) -> tuple[WithdrawalLog, bool]:
    """Bring each copy of the log up to date. Also gives whether another mirror's state folder added to it."""
    copies = read_copies(store, state, mirror_id)
    withdrawals = copies.merged
    if copies.in_state:
        # If the folder is another mirror's, it may be here by mistake. So what it withdraws gets a private copy.
        known = withdrawals.decisions()
        foreign = [
            entry.model_copy(update={"keep_copy": True, "has_copy": False})
            for entry in copies.in_state.withdrawals
            if (entry.target, entry.by, entry.at, False) not in known
        ]
        withdrawals = withdrawals.adding(foreign, copies.in_state.lifted)
    store.prepare()
    if withdrawals != copies.in_store:
        withdrawals.save(store)
    if withdrawals != copies.in_state or copies.state_owner != mirror_id:
        state.save_withdrawals(mirror_id, withdrawals.model_dump_json())
    if copies.marks:
        store.delete_many(copies.marks)
    elif copies.in_store is None or copies.in_store.decisions() != withdrawals.decisions():
        context.report.warn(
            "The store's list of withdrawals was missing, damaged or out of date. It was recovered from the state"
            f" folder or the feed, and has {counted(len(withdrawals.targets), 'withdrawal')}."
        )
    return withdrawals, set(withdrawals.targets) != set(copies.merged.targets)


def _replace_ledger(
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


def _warn_if_begun_on_an_empty_store(context: Context, ledger: Ledger) -> None:
    aside = ledger.get(meta.EMPTIED)
    if aside and Path(aside).exists():
        context.report.warn(
            f"This mirror was begun where another had vanished. Mount its disk; or, if that was meant, delete {aside}."
        )


def catch_up(context: Context, mirror: LockedMirror, token: str, *, is_new: bool) -> bool:
    """Mark the store as being written by the run `token`, and recover. False if stopped before the work can begin."""
    ledger = mirror.ledger
    _begin_writing(context, mirror, token, is_new=is_new)
    recovery = Recovery(context, mirror)
    if ledger.get(meta.SCAN) is None and not recovery.check_a_part():
        ledger.set(meta.SCAN, meta.Scan())
    scan = ledger.get(meta.SCAN)
    if scan is None:
        is_ready = mirror.feed.open(context.stop.requested, thorough=context.config.repair)
    else:
        is_ready = recovery.compare_all(scan)
    if not is_ready:
        context.report.note("The ledger's rebuild is not finished. The next run goes on with it.")
        return False
    has_unknown_packs = mirror.feed.check_files()
    apply_withdrawals(mirror, everything=has_unknown_packs or scan is not None)
    if scan:
        ledger.set(meta.OUTSIDE_SCOPE, None)
    if not finish_pruning(context, mirror):
        context.report.note("An earlier `prune` is not finished. The next run goes on with it.")
        return False
    ledger.set(meta.SCAN, None)
    _report_recovery(context, ledger, recovery.mended, compared_all=scan is not None)
    return True


def _begin_writing(context: Context, mirror: LockedMirror, token: str, *, is_new: bool) -> None:
    """Leaves a `meta.SCAN` in the ledger if the whole store has to be compared with it."""
    ledger = mirror.ledger
    is_in_step = _is_in_step(mirror)
    is_rebuilding = ledger.get(meta.LAST_RUN) is None and not is_new
    if is_rebuilding:
        context.report.note("There is no ledger for this mirror. Rebuilding it from the store.")
    elif not (is_new or is_in_step):
        log.info("The last run did not end here. Comparing the ledger with the store.")
    with ledger.transaction():
        has_new_keys = _apply_changed_options(context, mirror)
        if has_new_keys or not is_in_step:
            unfinished = ledger.get(meta.SCAN) or meta.Scan()
            ledger.set(meta.SCAN, meta.Scan(rebuilding=is_rebuilding or unfinished.rebuilding))
        ledger.set(meta.LAST_RUN, LastWriter(token, finished=False))
    save_last_writer(mirror.store, LastWriter(token, finished=False))


def _is_in_step(mirror: LockedMirror) -> bool:
    """Whether the store is as this ledger's last run left it, or as far as an unfinished scan has found it."""
    last_run = mirror.ledger.get(meta.LAST_RUN)
    if last_run is None or last_run != read_last_writer(mirror.store):
        return False
    if mirror.ledger.get(meta.SCAN):
        return True
    head = None
    with suppress(FeedError):
        head = read_head(mirror.store)
    return last_run.finished and compare_heads(head, mirror.ledger.get(meta.FEED)) == StoredHead.SAME


def _apply_changed_options(context: Context, mirror: LockedMirror) -> bool:
    """True if documents that an earlier scan could not verify may verify now."""
    ledger = mirror.ledger
    for state, reason in jobs_to_try_again(mirror, ledger):
        ledger.queue.requeue(state, reason)
    other_keys = has_other_keys(mirror, ledger)
    if other_keys:
        ledger.history.examine_invalid_again()
    scope, earlier = mirror.descriptor.scope, ledger.get(SCOPE)
    if earlier and earlier != scope:
        _warn_of_unasked_scope(context, mirror.descriptor, earlier)
    for pattern in scope.categories:
        if not can_match(pattern):
            context.report.warn(
                f"This mirror's saved --category {pattern!r} matches no category of arXiv."
                " Give --category again, with all the names that it should keep."
            )
    if scope.has_more_kinds_than(earlier) and context.report.command != "follow":
        ledger.queue.add([Job(number, JobReason.REFRESH) for number in ledger.refresh.incomplete()])
    ledger.queue.release_active()
    if context.config.retry_now:
        ledger.queue.requeue(JobState.FAILED)
        ledger.wanted.ask_again()
        ledger.forget_hosts()
    ledger.set(meta.KEYS, keys_as_saved(mirror.keys))
    note_key_ids(ledger, mirror.keys)
    ledger.set(SCOPE, scope)
    ledger.set(DESCRIPTOR_IN_LEDGER, mirror.descriptor)
    ledger.set(meta.CONDITIONAL_WRITES, mirror.store.conditional)
    return other_keys and ledger.get(meta.INVALID_IN_SCAN) > 0


def _warn_of_unasked_scope(context: Context, descriptor: Descriptor, earlier: Scope) -> None:
    if (
        apply_options(descriptor.model_copy(update={"scope": earlier}), context.config).scope
        != descriptor.scope
    ):
        categories = ",".join(earlier.categories) or "*"
        context.report.warn(
            "The mirror's scope has changed without this run asking: a run with another state folder"
            f" has changed it. To go back, give --only {earlier.only} --category '{categories}'"
            f" --since {earlier.since or 'all'}."
        )


def _report_recovery(context: Context, ledger: Ledger, mended: int, *, compared_all: bool) -> None:
    report = context.report
    if mended:
        report.note(
            f"The store lacked {counted(mended, 'document')} of its feed, or had older or altered copies."
            " They came back from its packs or second copies."
        )
    if not compared_all:
        return
    lost = sum(ledger.wanted.count_lost().values())
    if lost:
        report.note(
            f"The store has lost {counted(lost, 'document')} that the ledger knows, or has older or altered copies:"
            " it may have been restored from a backup. They do not count as held until a crawl has fetched them again."
        )
    invalid = ledger.get(meta.INVALID_IN_SCAN)
    if invalid:
        report.note(f"{counted(invalid, 'stored document')} did not verify. Check --trust, and run audit.")
