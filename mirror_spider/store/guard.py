"""The terms on which a run uses its stores: when it may write, and how long it waits for an outage.

- The fence is asked before each write and delete. It raises once this process may no longer write.
- A bucket is waited for only after it has taken or given a document in this run. Before that, a failure is more
  likely a wrong setting, which the operator should hear of at once.
- A lock that has lapsed is always waited for, since the run's other processes may have stored documents.
- One thread waits and asks. The others try again once it has an answer.

A run gives the same guard to the mirror's store and to its private store.
"""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.outage import Down, OutagePolicy
from mirror_spider.text import duration

log = logging.getLogger(__name__)

T = TypeVar("T")


class StoreUnavailable(StoreError, Down):
    """A failure of the store that may end with nobody's help."""


class LockLapsed(LockedError, Down):
    """The lock was not renewed in time. Nobody is known to have taken it, so it may still be renewed."""


class StoreGuard:
    """With no arguments, it allows every write and waits for nothing."""

    def __init__(
        self,
        fence: Callable[[], None] = lambda: None,
        wait_outage: float = 0,
        should_stop: Callable[[], bool] = lambda: False,
        limits: Limits = LIMITS,
    ) -> None:
        self.fence = fence
        self._outages = OutagePolicy(wait_outage, should_stop, log.warning, limits=limits)
        self._should_stop = should_stop
        self._has_worked = False
        self._may_wait = True
        # Reentrant, because a request asks the fence, and the fence may wait for the lease.
        self._asking = threading.RLock()

    @property
    def wait_outage(self) -> float:
        return self._outages.patience

    @property
    def has_worked(self) -> bool:
        return self._has_worked

    def note_success(self) -> None:
        """The store has taken or given a document, in this process or in a worker."""
        self._has_worked = True

    def stop_waiting(self) -> None:
        """The run has failed, so its last steps wait for no outage."""
        self._may_wait = False

    def call(self, address: str, attempt: Callable[[bool], T]) -> T:
        """Give the result of `attempt`, waiting out an outage. It is told whether to make its own quick retries."""
        while True:
            try:
                return attempt(True)
            except Down as failure:
                if not self._waits_for(address, failure):
                    raise
                if self._asking.acquire(blocking=False):
                    try:
                        return self._wait_out(address, failure, partial(attempt, False))
                    finally:
                        self._asking.release()
                with self._asking:
                    if not self._waits_for(address, failure):
                        raise

    def _waits_for(self, address: str, failure: Down) -> bool:
        if not self._may_wait or self._should_stop():
            return False
        if not self._outages.is_worth_waiting_for(address):
            return False
        return self._has_worked or isinstance(failure, LockLapsed)

    def _wait_out(self, address: str, failure: Down, attempt: Callable[[], T]) -> T:
        began = time.monotonic()
        try:
            return self._outages.wait_out(address, failure, attempt)
        except Down as last:
            waited = duration(time.monotonic() - began)
            raise type(last)(f"{last.cause} It was waited for {waited}.", last.advice) from None
