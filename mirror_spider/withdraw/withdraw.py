"""`withdraw`: add the decision to the log, make the mirror match it, and say which URLs to purge."""

from collections.abc import Sequence

from mirror_spider.config import Config
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import arxiv_in, arxiv_target
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.opening import reading
from mirror_spider.mirror.state import PRIVATE_COPIES
from mirror_spider.mirror.takedown import (
    apply_withdrawals,
    forget_applied,
    keys_of,
    stored_objects,
    with_extent,
)
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.run.context import Context
from mirror_spider.run.details import Withdrawn
from mirror_spider.run.writing import Run, write_to_mirror
from mirror_spider.seeds import Seed, ShortNumber, read_seed
from mirror_spider.store.layout import FEED_HEAD, LOOKUP_ROOT, PAGES_WITH_TITLES
from mirror_spider.text import counted
from mirror_spider.urls import site_of
from mirror_spider.web.lookup_index import publish_lookup
from mirror_spider.withdraw.full_disk import is_out_of_space, withdraw_on_a_full_disk


def withdraw(context: Context, arguments: Sequence[str]) -> None:
    seeds = [read_seed(argument) for argument in arguments]
    if context.config.dry_run:
        _preview(context, seeds)
        return
    deleted_before: list[str] = []

    def work(run: Run) -> None:
        log, entries, result = _decide(run.mirror, run.ledger, seeds, run.config)
        _carry_out(run, log, entries)
        _list_what_to_purge(run, entries, result, deleted_before)
        _fail_if_documents_may_remain(run, result)

    try:
        write_to_mirror(context, work)
    except Exception as error:
        if not is_out_of_space(error):
            raise
        withdraw_on_a_full_disk(context, list(map(name_of, seeds)), work, deleted_before)


def name_of(seed: Seed | ShortNumber) -> str:
    """A target or a short number. An arXiv id stands for every version."""
    return _every_version(seed.target) if isinstance(seed, Seed) else seed.prefix


def _every_version(target: str) -> str:
    arxiv = arxiv_in(target)
    return arxiv_target(arxiv.paper) if arxiv else target


def _decide(
    mirror: OpenMirror, ledger: Ledger, seeds: Sequence[Seed | ShortNumber], config: Config
) -> tuple[WithdrawalLog, list[Withdrawal], Withdrawn]:
    """Gives the log with these withdrawals, the withdrawals themselves, and the result. Nothing is written."""
    targets = list(dict.fromkeys(_every_version(mirror.target_of(seed)) for seed in seeds))
    log = mirror.withdrawals.withdrawing(
        targets, config.reason, mirror.descriptor.mirror_id, keep_copy=not config.no_copy
    )
    chosen = set(targets)
    entries = [
        with_extent(entry, log, ledger.holdings) for entry in log.withdrawals if entry.target in chosen
    ]
    numbers = dict.fromkeys(number for entry in entries for number in entry.numbers)
    return (
        log.replacing(entries),
        entries,
        Withdrawn(targets, list(filter(ledger.holdings.mentions, numbers))),
    )


def _carry_out(run: Run, log: WithdrawalLog, entries: Sequence[Withdrawal]) -> None:
    """The decision is stored first, so that a killed run is finished by the next."""
    run.mirror.save_withdrawals(log)
    forget_applied(run.ledger, entries)  # a repeated withdrawal looks in every place again
    apply_withdrawals(run.mirror)


def _list_what_to_purge(
    run: Run, entries: Sequence[Withdrawal], result: Withdrawn, deleted_before: Sequence[str]
) -> None:
    keys = [*deleted_before, *run.mirror.taken_down]
    # A try that was killed may have deleted them without saying so.
    keys += [key for entry in entries if entry.of_paper and entry.numbers for key in keys_of(entry)]
    keys += publish_lookup(run.mirror.store, run.ledger)
    result.purge = _urls(keys, run.config, run.ledger)
    if result.records and not run.config.no_copy:
        result.private_copy = f"{run.state.private.address}/{PRIVATE_COPIES}"
    run.report.details.result = result


def _fail_if_documents_may_remain(run: Run, result: Withdrawn) -> None:
    invalid = run.ledger.get(meta.INVALID_IN_SCAN)
    if invalid and any(map(arxiv_in, result.withdrawn)):
        run.report.failures.append(
            f"{counted(invalid, 'stored document')} did not verify, and may be of this paper."
            " Withdraw it again with the mirror's --trust, or after `audit --repair`."
        )


def _preview(context: Context, seeds: Sequence[Seed | ShortNumber]) -> None:
    with reading(context.config) as mirror:
        ledger = mirror.ledger or Ledger(None)
        _, entries, result = _decide(mirror, ledger, seeds, context.config)
        keys = [key for entry in entries for key in stored_objects(mirror.store, entry)]
        result.purge = _urls(keys, context.config, ledger)
        context.report.details.result = result


def _urls(keys: Sequence[str], config: Config, ledger: Ledger) -> list[str]:
    if not keys:
        return []
    base = site_of(config.public_url) if config.public_url else ledger.get(meta.PUBLIC_URL) or ""
    return [f"{base}/{key}" for key in dict.fromkeys([*keys, FEED_HEAD, *PAGES_WITH_TITLES, LOOKUP_ROOT])]
