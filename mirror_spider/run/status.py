"""The work of `status`. The field names are those of the JSON output."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mirror_spider.config import Config
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.list_members import HELD, LOST, SavedList
from mirror_spider.ledger.rows import STATUS_IF_NOT_HELD, STATUS_OF_JOB, Status, count_by_status
from mirror_spider.mirror.last_audit import LastAudit
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.overview import Overview, describe_mirror
from mirror_spider.mirror.pace import pace_as_asked
from mirror_spider.mirror.saved_lists import saved_lists
from mirror_spider.mirror.store_size import StoreSize, measure_store
from mirror_spider.run.details import Exported
from mirror_spider.run.leftovers import export, leftovers_in
from mirror_spider.run.other_state import count_lost_lists, lost_lists_message
from mirror_spider.text import timestamp

_RECORDS_SHOWN = 10
_RUNS_SHOWN = 5


@dataclass(frozen=True)
class FailingRecord:
    target: str
    reason: str
    detail: str
    attempts: int
    next_try: str


@dataclass(frozen=True)
class GoneRecord:
    number: str
    since: str


@dataclass(frozen=True)
class ListStatus:
    """The counts are None until the list has been read to its end with this ledger."""

    name: str
    depth: int
    listed: int | None = None
    held: int | None = None
    missing: int | None = None
    pending: int | None = None
    failing: int | None = None
    #: Withdrawn, ignored or outside the scope.
    left_out: int | None = None
    read_at: str | None = None


@dataclass(frozen=True)
class MirrorStatus:
    store: str
    #: The state folder, or its place in a bucket.
    state: str | None
    has_ledger: bool
    #: Its fields stand at the top level of the JSON output.
    overview: Overview
    #: Of the whole store. It gives `bytes`, `objects` and `size_is_estimate` in the JSON output.
    size: StoreSize
    about: str | None
    lists: list[ListStatus]
    #: How many saved lists only another state folder knows.
    lost_lists: int
    last_audit: LastAudit | None
    failure_reasons: dict[str, int]
    failing_records: list[FailingRecord]
    gone_records: list[GoneRecord]
    #: The summaries of recent runs, as the ledger keeps them.
    runs: list[dict[str, Any]]
    withdrawn: list[str]
    #: The JSON output has this only with --export.
    export: Exported | None
    too_old: bool

    def unknown_counts(self) -> list[str]:
        """A message for each count that cannot be known. A follower lists nothing itself, and so has none."""
        if self.overview.refresh is None:
            return []
        messages = [
            f"{each.name} has not been listed to its end here, so it cannot be counted. Run `mirror-spider sync`."
            for each in self.lists
            if each.listed is None
        ]
        if self.lost_lists:
            messages.append(lost_lists_message(self.lost_lists))
        return messages

    def as_json(self) -> dict[str, object]:
        values = vars(self.overview) | vars(self)
        del values["overview"], values["size"]
        values |= {
            "document_bytes": self.overview.bytes,
            "bytes": self.size.bytes,
            "objects": self.size.objects,
            "size_is_estimate": self.size.is_estimate,
        }
        if self.export is None:
            del values["export"]
        return values


def status(config: Config) -> MirrorStatus:
    with reading(config) as mirror:
        ledger = mirror.ledger or Ledger(None)
        overview = describe_mirror(mirror.descriptor, ledger, config, pace_as_asked(ledger, config))
        exported = None
        if config.export:
            exported = Exported(config.export, export(config.export, leftovers_in(ledger)))
        return MirrorStatus(
            store=mirror.store.address,
            state=mirror.state.private.address if mirror.state else None,
            has_ledger=mirror.ledger is not None,
            overview=overview,
            size=measure_store(mirror, ledger),
            about=mirror.descriptor.about,
            lists=[_list_status(ledger, saved) for saved in saved_lists(mirror.descriptor, ledger).values()],
            lost_lists=count_lost_lists(mirror, ledger),
            last_audit=LastAudit.load(mirror.state) if mirror.state else None,
            failure_reasons=dict(
                Counter(ledger.queue.failure_reasons()) + Counter(ledger.wanted.count_listed())
            ),
            failing_records=_failing_records(ledger),
            gone_records=_gone_records(ledger),
            runs=ledger.recent_runs(_RUNS_SHOWN),
            withdrawn=list(mirror.withdrawals.targets),
            export=exported,
            too_old=_is_too_old(overview, config.max_age),
        )


def _list_status(ledger: Ledger, saved: SavedList) -> ListStatus:
    if saved.read_at is None:
        return ListStatus(saved.name, saved.depth)
    counts = ledger.count_list(saved)
    jobs = count_by_status(counts, STATUS_IF_NOT_HELD)
    return ListStatus(
        saved.name,
        saved.depth,
        listed=counts.total(),
        held=counts[HELD],
        missing=jobs[Status.MISSING],
        pending=jobs[Status.PENDING],
        failing=jobs[Status.FAILING] + counts[LOST],
        left_out=jobs[Status.OUT_OF_SCOPE] + counts[None],
        read_at=timestamp(saved.read_at),
    )


def _is_too_old(overview: Overview, max_age: float | None) -> bool:
    if max_age is None:
        return False
    return overview.current_as_of_age is None or overview.current_as_of_age > max_age


def _failing_records(ledger: Ledger) -> list[FailingRecord]:
    records = [
        FailingRecord(target, reason, detail, attempts, timestamp(next_try))
        for state, status in STATUS_OF_JOB.items()
        if status == Status.FAILING
        for target, reason, detail, attempts, next_try in ledger.in_state(state, _RECORDS_SHOWN)
    ]
    return records[:_RECORDS_SHOWN]


def _gone_records(ledger: Ledger) -> list[GoneRecord]:
    still_gone = (gone for gone in ledger.refresh.disappearances() if gone.until is None)
    return [GoneRecord(gone.number, timestamp(gone.since)) for gone in islice(still_gone, _RECORDS_SHOWN)]
