"""The work of `withdraw` and `restore`."""

from collections import defaultdict
from collections.abc import Sequence

from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.lists.seeds import Seed, ShortNumber
from mirror_spider.mirror.last_writer import read_last_writer
from mirror_spider.mirror.reading import reading
from mirror_spider.mirror.withdrawals import Announcement, LocalWithdrawal
from mirror_spider.run import withdrawals as withdrawing
from mirror_spider.run.context import Context
from mirror_spider.run.details import Restored, Withdrawn
from mirror_spider.run.liftings import lift
from mirror_spider.run.witnesses import known_withdrawals
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.store.layout import CHANGES, FEED_HEAD, FRONT_PAGE, LOOKUP_ROOT
from mirror_spider.sync.arguments import read_seed
from mirror_spider.sync.arguments import target_of as held_target
from mirror_spider.text import counted
from mirror_spider.urls import site_of
from mirror_spider.web.lookup import publish_lookup
from mirror_spider.withdraw.full_disk import is_out_of_space, withdraw_on_a_full_disk


def withdraw(context: Context, arguments: Sequence[str]) -> None:
    config = context.config
    seeds = [read_seed(argument) for argument in arguments]

    gone_before: list[str] = []

    def work(run: Run) -> None:
        recorder = run.mirror
        entries, result = _decide(context, seeds, run.ledger, run.mirror.descriptor.mirror_id)
        # A try that was killed may have deleted them without saying so.
        earlier = [entry for entry in run.mirror.withdrawals.withdrawals if entry.target in result.withdrawn]
        withdrawing.withdraw(recorder, entries, keep_copy=not config.no_copy)
        keys = [
            *gone_before,
            *recorder.taken_down,
            *(key for entry in earlier for key in withdrawing.document_keys(entry)),
        ]
        result.purge = _urls([*keys, *publish_lookup(run.mirror.store, run.ledger)], config, run.ledger)
        if result.records and not config.no_copy:
            result.private_copy = f"{run.state.private.address}/{withdrawing.PRIVATE_COPIES}"
        context.report.details.result = result
        if (invalid := run.ledger.get(meta.INVALID_IN_SCAN)) and any(map(arxiv_in, result.withdrawn)):
            context.report.failures.append(
                f"{counted(invalid, 'stored document')} did not verify, and may be of this paper."
                " Withdraw it again with the mirror's --trust, or after `audit --repair`."
            )

    if not config.dry_run:
        try:
            write_to_mirror(context, work)
        except Exception as error:
            if not is_out_of_space(error):
                raise
            withdraw_on_a_full_disk(context, list(map(_text, seeds)), work, gone_before)
        return
    with reading(config) as (mirror, ledger):
        ledger = ledger or Ledger(None)
        entries, result = _decide(context, seeds, ledger, mirror.descriptor.mirror_id)
        keys = [key for entry in entries for key in withdrawing.stored_objects(mirror.store, entry)]
        result.purge = _urls(keys, config, ledger)
        context.report.details.result = result


def _decide(
    context: Context, seeds: Sequence[Seed | ShortNumber], ledger: Ledger, mirror_id: str
) -> tuple[list[LocalWithdrawal], Withdrawn]:
    targets = dict.fromkeys(withdrawing.every_version(held_target(seed, ledger)) for seed in seeds)
    decisions = [withdrawing.decide(target, context.config.reason, mirror_id) for target in targets]
    held = dict.fromkeys(
        number for target in targets for number in ledger.holdings.numbers(target, lost_too=True)
    )
    return withdrawing.extents(decisions, ledger), Withdrawn(list(targets), list(held))


def _urls(keys: Sequence[str], config: Config, ledger: Ledger) -> list[str]:
    base = site_of(config.public_url) if config.public_url else ledger.get(meta.PUBLIC_URL) or ""
    changed = dict.fromkeys([*keys, FEED_HEAD, FRONT_PAGE, CHANGES, LOOKUP_ROOT])
    return [f"{base}/{key}" for key in changed] if keys else []


def restore(context: Context, arguments: Sequence[str]) -> None:
    seeds = [read_seed(argument) for argument in arguments]
    with reading(context.config) as (mirror, ledger):
        known, _ = known_withdrawals(mirror.store, ledger)
        # A `restore` that was killed may have lifted the withdrawal already. Any run finishes it.
        begun = () if read_last_writer(mirror.store).finished else known.lifted
    by_name = _by_name(begun) | _by_name(known.withdrawals)
    found = [entry for seed in seeds for entry in _matching(seed, by_name)]
    targets = {entry.target for entry in found}

    def work(run: Run) -> None:
        standing = run.mirror.withdrawals.withdrawals
        lift(run.mirror, [entry for entry in standing if entry.target in targets], is_own=True)
        numbers = dict.fromkeys(number for entry in found for number in entry.numbers)
        context.report.details.result = Restored(
            sorted(targets), list(filter(run.ledger.holdings.numbers, numbers))
        )

    if context.config.dry_run:
        context.report.details.result = Restored(sorted(targets))
    else:
        write_to_mirror(context, work)


def _text(seed: Seed | ShortNumber) -> str:
    return withdrawing.every_version(seed.target) if isinstance(seed, Seed) else seed.prefix


def _by_name(entries: Sequence[Announcement]) -> dict[str, list[Announcement]]:
    found = defaultdict(list)
    for entry in entries:
        for name in {entry.target, f"arxiv:{entry.paper}", *entry.numbers}:
            found[name].append(entry)
    return dict(found)


def _matching(seed: Seed | ShortNumber, by_name: dict[str, list[Announcement]]) -> list[Announcement]:
    text = _text(seed)
    names = [text] if isinstance(seed, Seed) else [name for name in by_name if name.startswith(text)]
    if found := [entry for name in names for entry in by_name.get(name, ())]:
        return found
    raise UsageError(f"{text} is not withdrawn from this mirror.", "`status --json` lists what is.")
