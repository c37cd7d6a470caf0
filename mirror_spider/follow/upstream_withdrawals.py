"""What a follower does about its upstream's withdrawals. They are unsigned, so it deletes only when told it may."""

import hashlib
from collections.abc import Callable, Sequence

from mirror_spider.feed import format as feed
from mirror_spider.feed.format import Head, WithdrawalList
from mirror_spider.follow.upstream import Upstream
from mirror_spider.ledger import meta
from mirror_spider.ledger.meta import Key
from mirror_spider.ledger.rows import JobState
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.withdrawals import Announcement, LocalWithdrawal, Withdrawals
from mirror_spider.net.findings import Alarm
from mirror_spider.run.details import UpstreamWithdrawal
from mirror_spider.run.liftings import lift
from mirror_spider.run.withdrawals import extents, withdraw
from mirror_spider.run.writing import Run
from mirror_spider.text import counted, printable

_Tell = Callable[[str], None]

_NAMED_IN_A_NOTE = 5
_ANNOUNCED = Key[dict[str, str]]("withdrawals of", dict[str, str], "{}")


def heed_withdrawals(run: Run, upstream: Upstream, head: Head, *, went_back: bool = False) -> None:
    """Raises `FeedError` if the list that the head names cannot be used.

    `went_back`: something suggests that the upstream was restored, and so may have forgotten a withdrawal.
    """
    seen = run.ledger.get(_ANNOUNCED.of(upstream.base)).get("sha256")
    # Cron hears of what needs a decision once for each change of the list, and not every night.
    tell = run.report.warn if seen != (head.withdrawals and head.withdrawals.sha256) else run.report.note
    listed = _announced(run, upstream, head)
    for number in {number for item in listed.withdrawals for number in (item.target, *item.numbers)}:
        if (standing := run.ledger.queue.standing(number)) and standing[0] == JobState.PENDING:
            run.ledger.queue.finish(number)  # the upstream will never have it
    _heed_absences(run, head, listed, went_back, tell)
    _heed_announcements(run, upstream, head, listed.withdrawals, tell)


def _heed_absences(run: Run, head: Head, listed: WithdrawalList, went_back: bool, tell: _Tell) -> None:
    """Of what this upstream once withdrew and no longer lists, only what it has lifted comes back."""
    recorder, current = run.mirror, run.mirror.withdrawals
    others = {position.get("mirror_id") for position in run.ledger.get(meta.UPSTREAMS).values()} - {
        head.mirror_id
    }
    announced = {item.target: item.at for item in listed.withdrawals}
    # A withdrawal that a later one has followed goes with that one's lifting.
    lifted_up_to = {item.target: item.at for item in sorted(listed.lifted, key=lambda item: item.at)}

    def is_lifted(entry: LocalWithdrawal) -> bool:
        return entry.target in lifted_up_to and lifted_up_to[entry.target] >= entry.at

    entries: list[LocalWithdrawal] = []
    lifted: list[LocalWithdrawal] = []
    vanished: list[LocalWithdrawal] = []
    for entry in current.withdrawals:
        is_theirs = entry.via is not None and entry.via not in others
        if is_theirs and entry.target in announced:
            entry = entry.model_copy(update={"orphaned": False, "at": max(entry.at, announced[entry.target])})
        elif is_theirs:
            entry = entry.model_copy(
                update={"orphaned": entry.orphaned or went_back or entry.via != head.mirror_id}
            )
            # The first release records no liftings, so there absence has to do, while nothing speaks against it.
            by_absence = not head.records_liftings and not entry.orphaned
            (lifted if is_lifted(entry) or by_absence else vanished).append(entry)
        entries.append(entry)
    if tuple(entries) != current.withdrawals:
        recorder.set_withdrawals(Withdrawals(withdrawals=tuple(entries), lifted=current.lifted))
    if lifted and run.config.apply_withdrawals:
        lift(recorder, lifted, is_own=False)
        run.report.note(
            f"The upstream has lifted {counted(len(lifted), 'withdrawal')}, and so has this mirror."
        )
    staying = [
        entry
        for entry in recorder.withdrawals.withdrawals
        if entry.via and entry.target not in announced and is_lifted(entry)
    ]
    if staying:
        why = (
            "it came from another upstream"
            if run.config.apply_withdrawals
            else "there is no --apply-withdrawals"
        )
        tell(
            f"The upstream has lifted {_named(staying, 'withdrawal')}. It stays here, since {why}. `restore` lifts it."
        )
    if vanished:
        tell(
            f"The upstream no longer lists {_named(vanished, 'withdrawal')}, but has recorded no lifting:"
            " it may have been restored from a backup. The withdrawal stays here."
            " Tell its operator, or `restore` lifts it."
        )


def _heed_announcements(
    run: Run, upstream: Upstream, head: Head, announced: Sequence[Announcement], tell: _Tell
) -> None:
    mirror, config, report = run.mirror, run.config, run.report
    settled, own_id = (
        {entry.target for entry in mirror.withdrawals.withdrawals},
        mirror.descriptor.mirror_id,
    )
    over = {(lifting.target, lifting.at) for lifting in mirror.withdrawals.lifted}
    # This mirror's operator overrules what the upstream had decided by then.
    overruled_until = {
        lifting.target: lifting.lifted_at for lifting in mirror.withdrawals.lifted if lifting.is_own
    }
    new: list[Announcement] = []
    disputed: list[Announcement] = []
    for item in announced:
        if item.target in settled or (
            item.target in overruled_until and item.at <= overruled_until[item.target]
        ):
            continue
        is_over = (item.target, item.at) in over
        # Our own decisions come back to us from a mirror that follows this one.
        if not is_over and (item.by != own_id or head.mirror_id == own_id):
            new.append(item)
        elif (not is_over or item.by == head.mirror_id) and run.ledger.holdings.numbers(item.target):
            disputed.append(item)
    if disputed:
        tell(
            f"The upstream lists {_named(disputed, 'withdrawal')} that this mirror has lifted or forgotten: one of the"
            " two may have been restored from a backup. What it names is still served here, until you `withdraw` it."
        )
    held = [item for item in new if run.ledger.holdings.numbers(item.target, lost_too=True)]
    shown = new if config.apply_withdrawals else held
    if not shown:
        return
    apply = config.apply_withdrawals and len(new) <= config.max_withdrawals
    report.details.withdrawals = [
        UpstreamWithdrawal(item.target, printable(item.reason), apply)
        for item in shown[: LIMITS.reported_problems]
    ]
    summary = (
        f"The upstream has withdrawn {_named(shown, 'record')}, of which this mirror holds {len(held):,}."
    )
    if apply:
        withdraw(run.mirror, extents(new, run.ledger, via=head.mirror_id), keep_copy=True)
        copies = f"; private copies are in {run.state.private.address}" if held else ""
        report.note(f"{summary} They are withdrawn here too{copies}.")
    elif config.apply_withdrawals:
        advice = f"That is more than --max-withdrawals, so none was applied. If it is right, give {len(new)}."
        report.alarm(Alarm(upstream.base, "too_many_withdrawals", f"{summary} {advice}"))
    else:
        tell(f"{summary} Nothing was deleted: --apply-withdrawals would do that.")


def _named(entries: Sequence[Announcement], noun: str) -> str:
    named = ", ".join(entry.target for entry in entries[:_NAMED_IN_A_NOTE])
    return f"{counted(len(entries), noun)} ({named}{', …' * (len(entries) > _NAMED_IN_A_NOTE)})"


def _announced(run: Run, upstream: Upstream, head: Head) -> WithdrawalList:
    """The list is kept in the ledger, so that an unchanged one costs no request."""
    key = _ANNOUNCED.of(upstream.base)
    kept = run.ledger.get(key)
    if head.withdrawals is None:
        if kept:
            run.ledger.set(key, {})
        return WithdrawalList(withdrawals=())
    # What the first release kept has no liftings in it, and a damaged copy no longer has the list's hash.
    if hashlib.sha256(body := kept.get("list", "").encode()).hexdigest() != head.withdrawals.sha256:
        body = head.withdrawals.check(upstream.read(head.withdrawals.key))
        run.ledger.set(key, {"sha256": head.withdrawals.sha256, "list": body.decode(errors="replace")})
    return feed.decode(WithdrawalList, body)
