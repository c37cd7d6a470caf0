"""`restore`: add a lifting to the log, and bring the private copies back."""

from collections import defaultdict
from collections.abc import Sequence

from mirror_spider.errors import UsageError
from mirror_spider.feed.format import Announcement
from mirror_spider.ledger.rows import arxiv_target
from mirror_spider.mirror.last_writer import read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror, lengthen
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.state import PRIVATE_COPIES
from mirror_spider.mirror.takedown import apply_withdrawals, stored_objects, unapplied_liftings
from mirror_spider.mirror.withdrawals import Withdrawal, lifting_for
from mirror_spider.run.context import Context
from mirror_spider.run.details import Restored
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.seeds import Seed, ShortNumber, read_seed
from mirror_spider.withdraw.withdraw import name_of


def restore(context: Context, arguments: Sequence[str]) -> None:
    seeds = [read_seed(argument) for argument in arguments]
    with reading(context.config) as mirror:
        found = _find(mirror, seeds)
        if not context.config.no_copy:
            _require_private_copies(mirror, found)
    targets = {entry.target for entry in found}
    result = Restored(sorted(targets))

    def work(run: Run) -> None:
        _lift(run, targets)
        numbers = dict.fromkeys(number for entry in found for number in entry.numbers)
        result.restored = list(filter(run.ledger.holdings.mentions, numbers))
        _fail_if_copies_remain(run, targets)

    if not context.config.dry_run:
        write_to_mirror(
            context, work, if_skipped="Nothing was lifted, because the ledger had to be rebuilt first."
        )
    context.report.details.result = result


def _find(mirror: OpenMirror, seeds: Sequence[Seed | ShortNumber]) -> list[Announcement]:
    """The withdrawals that the seeds name. A `restore` that was killed, or ran elsewhere, may have lifted some."""
    log = mirror.withdrawals
    begun: Sequence[Announcement] = log.lifted
    if mirror.ledger and read_last_writer(mirror.store).finished:
        begun = unapplied_liftings(log, mirror.ledger)
    by_name = _by_name(begun) | _by_name(log.withdrawals)
    found = []
    for seed in seeds:
        name = name_of(seed)
        if isinstance(seed, ShortNumber) and any(known.startswith(name) for known in by_name):
            name = lengthen(name, set(by_name))
        if name not in by_name:
            raise UsageError(f"{name} is not withdrawn from this mirror.", "`status --json` lists what is.")
        found += by_name[name]
    return found


def _by_name(entries: Sequence[Announcement]) -> dict[str, list[Announcement]]:
    by_name = defaultdict(list)
    for entry in entries:
        paper = entry.of_paper if isinstance(entry, Withdrawal) else entry.paper
        for name in {entry.target, *entry.numbers, *([arxiv_target(paper)] if paper else [])}:
            by_name[name].append(entry)
    return dict(by_name)


def _require_private_copies(mirror: OpenMirror, found: Sequence[Announcement]) -> None:
    """No source serves the history, so a lifting without the copy would lose it in silence."""
    assert mirror.state
    for entry in found:
        has_copy = isinstance(entry, Withdrawal) and entry.has_copy
        if has_copy and not stored_objects(mirror.state.private, entry, PRIVATE_COPIES):
            raise UsageError(
                f"The private copy of {entry.target} is not in the state folder {mirror.state.private.address},"
                " so nothing was lifted.",
                "Give the --state with which it was withdrawn. If that is lost, give --no-copy: the next crawl then"
                " fetches the record again, without its history.",
            )


def _lift(run: Run, targets: set[str]) -> None:
    """The decision is stored first, so that a killed run is finished by the next."""
    log, own_id = run.mirror.withdrawals, run.mirror.descriptor.mirror_id
    liftings = [lifting_for(entry, own_id) for entry in log.withdrawals if entry.target in targets]
    run.mirror.save_withdrawals(log.adding(lifted=liftings))
    apply_withdrawals(run.mirror)


def _fail_if_copies_remain(run: Run, targets: set[str]) -> None:
    for lifting in unapplied_liftings(run.mirror.withdrawals, run.ledger):
        if lifting.target in targets:
            run.report.failures.append(
                f"The withdrawal of {lifting.target} is lifted, but a private copy of it does not verify, and stays in"
                f" {run.state.private.address}. Run this again with the mirror's --trust."
            )
