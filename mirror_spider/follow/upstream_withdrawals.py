"""Merging an upstream's withdrawals into this mirror's log.

1. A withdrawal is applied unless this mirror knows its lifting. That includes one of this mirror's own, which a restore
   from a backup has made it forget.
2. A lifting is applied, unless it would end a withdrawal that this mirror's operator made and has not lifted.
   One by the withdrawal's author is also recorded where it ends nothing, since this mirror's followers may need it.
3. A withdrawal that only vanishes from the upstream's list stays.
4. The list is not signed by Pith. So after the first run, more than `--max-withdrawals` at once need a person.
"""

import hashlib
from collections.abc import Callable, Sequence

from mirror_spider.feed.format import Announcement, Head, Lifting, WithdrawalList
from mirror_spider.feed.reader import FeedReader
from mirror_spider.follow.upstream import Upstream
from mirror_spider.ledger import meta
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.takedown import apply_withdrawals
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog, lifting_for
from mirror_spider.net.findings import Alarm
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import arxiv_or_none
from mirror_spider.run.details import UpstreamWithdrawal
from mirror_spider.run.writing import Run
from mirror_spider.store.layout import DocRef
from mirror_spider.text import counted, counted_and_named, printable

#: An upstream's list as it was last read, so that an unchanged one costs no request.
_LAST_LIST = meta.MetaKey[str]("upstream_withdrawals", str, '""')

_Tell = Callable[[str], None]


def apply_upstream_withdrawals(run: Run, upstream: Upstream, head: Head) -> None:
    """Raises `FeedError` if the list that the head names cannot be used."""
    listed, has_changed = _read_list(run, upstream, head)
    # Cron hears of what needs a decision once for each change of the list, and not every night.
    tell = run.report.warn if has_changed else run.report.note
    before = run.mirror.withdrawals
    log = before.adding(lifted=_liftings_to_apply(run, listed, tell))
    log = log.adding(lifted=_liftings_to_pass_on(run, listed))
    log = log.adding(_withdrawals_to_apply(run, upstream, log, listed, tell))
    if log.decisions() != before.decisions():
        run.mirror.save_withdrawals(log)
        apply_withdrawals(run.mirror)
    _stop_waiting_for(run, listed)
    _warn_of_a_restored_upstream(run, head, listed, tell)


def _read_list(run: Run, upstream: Upstream, head: Head) -> tuple[WithdrawalList, bool]:
    key = _LAST_LIST.of(upstream.base)
    kept = run.ledger.get(key).encode()
    if head.withdrawals is None:
        if kept:
            run.ledger.set(key, "")
        return WithdrawalList(withdrawals=()), bool(kept)
    has_changed = hashlib.sha256(kept).hexdigest() != head.withdrawals.sha256
    if has_changed:
        kept = head.withdrawals.check(upstream.read(head.withdrawals.key))
        run.ledger.set(key, kept.decode(errors="replace"))
    return FeedReader(head, lambda _: kept).withdrawals(), has_changed


def _liftings_to_apply(run: Run, listed: WithdrawalList, tell: _Tell) -> list[Lifting]:
    own_id = run.mirror.descriptor.mirror_id
    theirs = WithdrawalLog(lifted=listed.lifted)
    liftings = []
    for entry in run.mirror.withdrawals.withdrawals:
        lifting = theirs.lifting_of(entry)
        if lifting and (entry.by != own_id or lifting.lifted_by == own_id):
            ended = entry.model_copy(update={"at": lifting.at})
            liftings.append(lifting_for(ended, lifting.lifted_by, lifting.lifted_at))
    if not liftings:
        return []
    if not run.config.apply_withdrawals:
        tell(
            f"The upstream has lifted {_named(liftings, 'withdrawal')}. It stays here because of"
            " --no-apply-withdrawals. To lift it here too, run `restore`."
        )
        return []
    run.report.note(
        f"The upstream has lifted {counted(len(liftings), 'withdrawal')}, and so has this mirror."
    )
    return liftings


def _liftings_to_pass_on(run: Run, listed: WithdrawalList) -> list[Lifting]:
    """They lose `numbers` and `paper`, because nothing of this mirror's has to come back."""
    if not run.config.apply_withdrawals:
        return []
    own_id = run.mirror.descriptor.mirror_id
    return [
        lifting.model_copy(update={"numbers": (), "paper": None})
        for lifting in listed.lifted
        if lifting.lifted_by == lifting.by and lifting.by != own_id
    ]


def _withdrawals_to_apply(
    run: Run, upstream: Upstream, log: WithdrawalLog, listed: WithdrawalList, tell: _Tell
) -> list[Withdrawal]:
    config, report = run.config, run.report
    standing = [item for item in listed.withdrawals if not log.lifting_of(item)]
    known = set(log.targets)
    new = list({item.target: item for item in standing if item.target not in known}.values())
    held = [item for item in new if _is_held(run, item.target)]
    is_first_run = not (run.ledger.get(meta.UPSTREAMS) or run.ledger.tally("documents"))
    is_applied = config.apply_withdrawals and (is_first_run or len(new) <= config.max_withdrawals)
    shown = new if config.apply_withdrawals else held
    if shown:
        report.details.withdrawals = [
            UpstreamWithdrawal(item.target, printable(item.reason), is_applied)
            for item in shown[: LIMITS.reported_problems]
        ]
        summary = (
            f"The upstream has withdrawn {_named(shown, 'record')}, of which this mirror holds {len(held):,}."
        )
        if is_applied:
            copies = f" Private copies are in {run.state.private.address}." if held else ""
            report.note(f"{summary} This mirror has done the same.{copies}")
        elif config.apply_withdrawals:
            advice = (
                "That is more than --max-withdrawals, so none was applied."
                f" To apply them, run again with `--max-withdrawals {len(new)}`."
            )
            report.alarm(Alarm(upstream.base, "too_many_withdrawals", f"{summary} {advice}"))
        else:
            tell(f"{summary} Nothing was deleted, because of --no-apply-withdrawals.")
    if not is_applied:
        return []
    # `numbers` and `paper` say what it took out of the upstream. What it covers here is worked out here.
    return [Withdrawal.from_feed(item).model_copy(update={"numbers": (), "paper": None}) for item in standing]


def _is_held(run: Run, target: str) -> bool:
    arxiv = arxiv_in(target)
    holdings = run.ledger.holdings
    return bool(holdings.versions_of(arxiv)) if arxiv else holdings.mentions(target)


def _stop_waiting_for(run: Run, listed: WithdrawalList) -> None:
    """The upstream will not serve what it has withdrawn, whether or not that is applied here."""
    theirs = WithdrawalLog.from_feed(listed.withdrawals)
    for document in list(run.ledger.wanted.listed()):
        if theirs.cover(document.ref.name, arxiv_or_none(document.arxiv)):
            for kind in Kind:
                run.ledger.wanted.forget_unless_lost(DocRef(kind, document.ref.name))


def _warn_of_a_restored_upstream(run: Run, head: Head, listed: WithdrawalList, tell: _Tell) -> None:
    """Only the upstream's own decisions are judged. Its copy of another mirror's may just lag behind."""
    log = run.mirror.withdrawals
    theirs = WithdrawalLog(lifted=listed.lifted)
    targets = {item.target for item in listed.withdrawals}
    vanished = [
        entry
        for entry in log.withdrawals
        if entry.by == head.mirror_id and entry.target not in targets and not theirs.lifting_of(entry)
    ]
    if vanished:
        tell(
            f"The upstream no longer lists {_named(vanished, 'withdrawal')}, but has recorded no lifting:"
            " it may have been restored from a backup. The withdrawal stays here."
            " Tell its operator, or run `restore` to lift it."
        )
    revived = []
    for item in listed.withdrawals:
        lifting = log.lifting_of(item)
        if lifting and lifting.lifted_by == head.mirror_id:
            revived.append(item)
    if revived:
        tell(
            f"The upstream lists {_named(revived, 'withdrawal')} that it had lifted before: it may have been restored"
            " from a backup. The lifting holds here until either mirror's operator withdraws the record anew."
        )


def _named(entries: Sequence[Announcement], noun: str) -> str:
    return counted_and_named([entry.target for entry in entries], noun)
