"""Taking a mirror and its state for one writer."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mirror_spider.errors import LockedError
from mirror_spider.mirror.state import StateFolder
from mirror_spider.run.context import Context
from mirror_spider.store.base import Store
from mirror_spider.store.connect import acquire
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.lock import Lock


@contextmanager
def locked(context: Context, store: Store, state: StateFolder) -> Iterator[Lock | None]:
    """None if a signal came while waiting for it."""
    with ExitStack() as locks:
        lock = None
        for take in (state.lock, lambda: acquire(store, state.holder())):
            if not (lock := _wait_for(context, take)):
                break
            locks.callback(lock.release)
        else:
            assert lock
            wait_outage = context.config.outage_seconds(context.report.command)
            guard = StoreGuard(lock.check, wait_outage, context.stop.requested)
            store.use_guard(guard)
            # A run that lost the mirror must not overwrite its successor's ledger either.
            state.private.use_guard(guard)
        yield lock


def _wait_for(context: Context, take: Callable[[], Lock]) -> Lock | None:
    """None if a signal came first."""
    while context.stop.signal is None:
        try:
            return take()
        except LockedError:
            if context.stop.requested() or time.time() >= context.report.started + context.config.wait_lock:
                raise
            time.sleep(0.5)
    return None
