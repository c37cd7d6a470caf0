"""Opening a mirror without a lock, for commands that only read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from mirror_spider.config import Config
from mirror_spider.ledger.database import Ledger
from mirror_spider.mirror.descriptor import apply_options, read_descriptor, require_descriptor
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.state import StateFolder
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import read_withdrawals, remembered_withdrawals
from mirror_spider.store.connect import open_store
from mirror_spider.store.guard import StoreGuard


def _never() -> None:
    raise AssertionError("a command that only reads tried to write")


def read_only(config: Config, *, may_be_new: bool = False) -> OpenMirror:
    keys = load_keys(config.trust)
    store = open_store(config.to, endpoint_url=config.endpoint_url)
    store.use_guard(StoreGuard(fence=_never))
    descriptor = apply_options(read_descriptor(store), config) if may_be_new else require_descriptor(store)
    return OpenMirror(store, keys, descriptor, read_withdrawals(store))


@contextmanager
def reading(config: Config, *, may_be_new: bool = False) -> Iterator[tuple[OpenMirror, Ledger | None]]:
    """The mirror, and its ledger if there is one that can be used."""
    state, mirror = StateFolder(config), read_only(config, may_be_new=may_be_new)
    with state.reading(mirror.store, mirror.descriptor) as ledger:
        # What a restored store has forgotten stays out of sight until the next run takes it down again.
        if remembered := ledger and remembered_withdrawals(mirror.store, ledger, mirror.withdrawals):
            mirror = replace(mirror, withdrawals=mirror.withdrawals.joined_with(remembered))
        yield mirror, ledger


@contextmanager
def previewing(config: Config) -> Iterator[tuple[OpenMirror, Ledger]]:
    """The mirror as a run with these options would find it, even if it has yet to be created."""
    with reading(config, may_be_new=True) as (mirror, ledger):
        yield mirror, ledger or Ledger(None)
