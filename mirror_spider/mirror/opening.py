"""Finding out which mirror a store is, and opening it without a lock."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.feed.format import FeedError
from mirror_spider.feed.reader import read_head
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.descriptor import DESCRIPTOR_IN_LEDGER, Descriptor, apply_options, read_descriptor
from mirror_spider.mirror.last_writer import read_last_writer
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.store.base import Store
from mirror_spider.store.connect import open_store
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.layout import DESCRIPTOR, FEED_HEAD, LAST_WRITER


def find_descriptor(store: Store, ledger: Ledger | None, config: Config) -> Descriptor | None:
    """None if the store has no mirror. Where `mirror.json` is lost or out of date, the ledger's copy stands in."""
    stored = read_descriptor(store)
    remembered = ledger.get(DESCRIPTOR_IN_LEDGER) if ledger else None
    if stored:
        if remembered and remembered.mirror_id == stored.mirror_id and remembered.revision > stored.revision:
            return remembered
        return stored
    mirror_id = None
    with suppress(FeedError):
        head = read_head(store)
        mirror_id = head.mirror_id if head else None
    if ledger and remembered:
        last_run = ledger.get(meta.LAST_RUN)
        if mirror_id == remembered.mirror_id or (last_run and last_run.run == read_last_writer(store).run):
            return remembered
    if mirror_id is None:
        return None
    if not (config.layout and config.category):
        raise UsageError(
            f"The mirror in {store.address} has lost {DESCRIPTOR}, and there is no ledger that has a copy.",
            "Restore it from a backup, or give the mirror's --state. Or run a crawl with the mirror's --layout and"
            " --category ('*' for all), and its --only and --since if it has them.",
        )
    return Descriptor(mirror_id=mirror_id, layout=config.layout)


def peek_descriptor(store: Store, state: StateFolder, config: Config) -> Descriptor | None:
    """As `find_descriptor`, but the ledger is opened only if the store has no `mirror.json`."""
    stored = read_descriptor(store)
    if stored:
        return stored
    with state.reading(store) as ledger:
        return find_descriptor(store, ledger, config)


def require_descriptor(store: Store, config: Config) -> Descriptor:
    descriptor = read_descriptor(store) or peek_descriptor(store, StateFolder(config), config)
    if descriptor is None:
        raise no_mirror_in(store)
    return descriptor


def require_store(store: Store) -> None:
    """A folder that is gone reads as empty. Ask this before saying that something is not held.

    `find_descriptor` can recognise a mirror by any of these three files.
    """
    if all(store.read(key) is None for key in (DESCRIPTOR, FEED_HEAD, LAST_WRITER)):
        raise no_mirror_in(store)


def no_mirror_in(store: Store) -> UsageError:
    return UsageError(
        f"There is no mirror in {store.address}.",
        "Check --to, and that its disk is mounted. To create a mirror, run `sync` with a seed or a list, or `follow`.",
    )


def _refuse_to_write() -> None:
    raise AssertionError("a command that only reads tried to write")


@contextmanager
def reading(config: Config, *, with_ledger: bool = True, may_be_new: bool = False) -> Iterator[OpenMirror]:
    """The mirror, for a command that only reads. Its ledger can be used only in the thread that opens it.

    With `may_be_new`, it is the mirror as a run with these options would find it, even if it has yet to be created.
    """
    keys = load_keys(config.trust)
    store = open_store(config.to, endpoint_url=config.endpoint_url)
    store.use_guard(StoreGuard(fence=_refuse_to_write))
    state = StateFolder(config)
    with state.reading(store) if with_ledger else nullcontext() as ledger:
        descriptor = (
            find_descriptor(store, ledger, config) if ledger else peek_descriptor(store, state, config)
        )
        if may_be_new:
            descriptor = apply_options(descriptor, config)
        if descriptor is None:
            raise no_mirror_in(store)
        is_its_own = ledger is not None and ledger.get(meta.MIRROR_ID) == descriptor.mirror_id
        withdrawals = WithdrawalLog.load(store, state, descriptor.mirror_id)
        yield OpenMirror(store, keys, descriptor, withdrawals, state, ledger if is_its_own else None)


@contextmanager
def previewing(config: Config) -> Iterator[tuple[OpenMirror, Ledger]]:
    """For `--dry-run`. If the mirror has no ledger, an empty one stands in."""
    with reading(config, may_be_new=True) as mirror:
        yield mirror, mirror.ledger or Ledger(None)
