"""`audit` as a command, and the mending that `--repair` adds to it."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from mirror_spider.audit.examine import Fault, subject_of
from mirror_spider.audit.progress import AuditPosition
from mirror_spider.audit.search import find_faults, look_again, names_in
from mirror_spider.crawl.counting import record_of
from mirror_spider.crawl.loop import Crawl
from mirror_spider.crawl.lost import in_order
from mirror_spider.feed.compaction import LivePack
from mirror_spider.feed.format import Entry, FeedError, PackRef, read_pack
from mirror_spider.ledger.rows import Job, JobReason, arxiv_target
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import held_or_none, history_key_of, verify_held
from mirror_spider.mirror.state import StateFolder
from mirror_spider.net.findings import Findings
from mirror_spider.pith import Document, Kind, Reason, Rejected
from mirror_spider.run.context import Context
from mirror_spider.run.details import Audited
from mirror_spider.run.withdrawals import withdraw
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store.layout import Role, history_prefix, key_for
from mirror_spider.text import counted, printable


def audit(context: Context) -> None:
    config, report = context.config, context.report
    private = StateFolder(config).private
    position = AuditPosition.load(private, config.sample / 100, resume=config.max_time is not None)
    result, stopped_after = find_faults(context, position.selects)
    found = remaining = result.faults
    if config.repair and not config.dry_run and not context.stop.requested():
        lost: list[Fault] = []
        write_to_mirror(context, lambda run: _Repair(run, lost).mend(found))
        if found and not context.stop.requested():
            after = look_again(context, found)
            remaining = after.faults + lost
            result.revoked_history = sorted({*result.revoked_history, *after.revoked_history})
    context.note_stop()

    still_faulty = {fault.key for fault in remaining}
    repaired = [fault for fault in found if fault.key not in still_faulty]
    report.details.result = Audited(
        objects=result.objects,
        sample_percent=config.sample,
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
        elif config.repair or reasons == {"unknown_object"}:
            advice = "docs/operations.md says what to do about each."
        else:
            advice = "Try `audit --repair`."
        report.failures.append(f"{counted(len(remaining), 'fault')} found and not mended. {advice}")
    if stopped_after is None:
        report.stopped_by = report.stopped_by if remaining or report.signal else None
        following = position.next_pass()
    else:
        report.stopped_by, report.checked_nothing = (
            report.stopped_by or "max_time",
            True,
        )  # only a whole pass counts
        following = position.model_copy(
            update={
                "after": max(position.after, stopped_after),
                "faulty": position.faulty | names_in(remaining),
            }
        )
        if following.after == position.after and not repaired and not report.signal:
            report.failures.append("The audit got no further: --max-time is too short to list the store.")
    if not config.dry_run and (config.sample < 100 or config.max_time is not None):
        following.save(private)


def _listed(faults: list[Fault]) -> list[Fault]:
    shown = faults[: LIMITS.reported_problems]
    return [Fault(printable(fault.key), fault.reason, printable(fault.detail)) for fault in shown]


def _is_lost(kind: Kind, name: str, faults: list[Fault]) -> bool:
    """A key that is not trusted, or no longer, leaves the document where it is."""
    return any(fault.key == key_for(kind, name) and not fault.reason.endswith("_key") for fault in faults)


class _Repair:
    def __init__(self, run: Run, lost: list[Fault]) -> None:
        """`lost` takes the faults that nothing can mend, and that no later audit will find."""
        self._run = run
        self._lost = lost
        self._recorder = run.mirror
        self._contents = lru_cache(maxsize=2)(self._read_pack)

    def mend(self, faults: Collection[Fault]) -> None:
        run, by_subject = self._run, defaultdict(list)
        for fault in faults:
            if fault.reason != "unknown_object" and (subject := subject_of(fault.key)):
                by_subject[subject].append(fault)

        to_fetch = set()
        for (kind, name), own in by_subject.items():
            if run.stop.requested():
                return
            if any(fault.reason == "withdrawn" for fault in own):
                self._withdraw_again(kind, name)
            elif not self._mend_from_store(kind, name, own):
                run.ledger.wanted.add([(kind, name)] if _is_lost(kind, name, own) else [], lost=True)
                own_target = arxiv_target(name) if kind == Kind.CITATION_RECORD else name
                to_fetch.add(record_of(run, kind, name) or own_target)
            run.tick()
        if to_fetch and not run.config.offline:
            jobs = [Job(target, JobReason.SEED) for target in to_fetch]
            with run.workers("sync") as workers:
                crawl = Crawl(run, workers)
                crawl.drain(in_order(jobs), conditional=False)
                crawl.conclude()
        # Last, because until here a damaged pack's neighbours may have been the only good copies.
        if damaged := {fault.key for fault in faults if fault.reason in ("damaged_pack", "damaged_feed")}:
            self._recorder.feed.discard(damaged, self._recorder.withdrawals)

    def _mend_from_store(self, kind: Kind, name: str, faults: list[Fault]) -> bool:
        mirror, store = self._recorder, self._recorder.store
        packed = self._packed_copies(kind, name)
        for fault in faults:
            if fault.key.startswith(history_prefix(name, kind)):
                self._mend_history(name, fault, packed)
        if kind != Kind.BUNDLE and packed and any(fault.reason == "altered" for fault in faults):
            # Its date is unsigned, so a later one does not make it newer than what was published.
            self._set_aside(key_for(kind, name))
            store.put(key_for(kind, name), packed[-1].raw)
            return self._recorder.record_from_store([(kind, name)]) == 0

        roles = (kind, Role.BUNDLE_COPY) if kind == Kind.BUNDLE else (kind,)
        stored = store.get_many([key_for(role, name) for role in roles])
        # On equal dates the pack's copy wins: its hash is pinned, so it is the one that was published.
        copies = [
            *packed[-1:],
            *filter(None, (held_or_none(found, mirror.keys, kind, name) for found in stored)),
        ]
        if kind == Kind.BUNDLE and any(fault.reason == "rolled_back" for fault in faults):
            copies += mirror.history(name)[-1:]
        if not copies:
            return False
        best = max(copies, key=lambda copy: copy.stamp)
        if stored[0] and stored[0].body != best.raw:
            self._set_aside(key_for(kind, name))
        if self._recorder.add([best])[0].holding is None:
            return False
        return self._recorder.record_from_store([(kind, name)]) == 0

    def _mend_history(self, number: str, fault: Fault, packed: list[Document]) -> None:
        store, holdings = self._recorder.store, self._run.ledger.holdings
        if matching := [copy for copy in packed if history_key_of(copy) == fault.key]:
            store.put(fault.key, matching[0].raw)
        elif fault.reason == "missing" and store.get(fault.key) is None:
            # No source serves a replaced bundle, and an alarm that can never end would hide the next one.
            holdings.forget_history(number, fault.key)
            detail = "no copy is left in this mirror. Restore it from a backup; it is not reported again"
            self._lost.append(Fault(fault.key, "lost", detail))

    def _set_aside(self, key: str) -> None:
        """Keep the bytes that are about to be replaced in the quarantine, as evidence."""
        findings = Findings()
        body = self._recorder.store.read(key)
        findings.problem(key, "replaced_damaged", "the stored copy was damaged", body)
        self._recorder.add_findings(findings)

    def _packed_copies(self, kind: Kind, name: str) -> list[Document]:
        """The valid copies in this mirror's own packs, oldest first."""
        copies = []
        for row in self._run.ledger.packs.holding(kind, name):
            for entry, body in self._contents(LivePack.from_row(row).reference):
                if entry.name == name:
                    with suppress(Rejected):
                        copies.append((entry.serial, verify_held(body, self._recorder.keys, kind, name)))
        return [document for _, document in sorted(copies, key=lambda pair: pair[0])]

    def _read_pack(self, pack: PackRef) -> list[tuple[Entry, bytes]]:
        try:
            return read_pack(pack, self._recorder.store.read(pack.key))
        except FeedError:
            return []

    def _withdraw_again(self, kind: Kind, name: str) -> None:
        mirror = self._recorder
        document = held_or_none(mirror.store.get(key_for(kind, name)), mirror.keys, kind, name)
        paper = document.arxiv.paper if document and document.arxiv else None
        for entry in mirror.withdrawals.withdrawals:
            if name in (entry.paper, *entry.numbers) or entry.target == arxiv_target(str(paper)):
                numbers = () if kind == Kind.CITATION_RECORD else (name,)
                withdraw(self._recorder, [entry.model_copy(update={"numbers": numbers})], keep_copy=True)
                return
