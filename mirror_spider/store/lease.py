"""The lock on an S3 mirror: an object that names its holder and expires unless it is renewed.

- It is taken and renewed by conditional writes. Without those, it is written, and read back after a pause.
- A lease under the caller's own `holder` was left by a dead run, and is taken over.
- No write may begin in its last `lease_margin` seconds, so that every write ends before a rival can take it.
- A lease that lapsed in an outage is renewed afterwards, unless another run has replaced or removed it.
"""

import json
import logging
import os
import threading
import time
from contextlib import suppress
from typing import Any

from mirror_spider.errors import LockedError, MirrorError
from mirror_spider.limits import LIMITS
from mirror_spider.store.base import ABSENT
from mirror_spider.store.guard import LockLapsed, StoreGuard, StoreUnavailable
from mirror_spider.store.layout import PRIVATE
from mirror_spider.store.lock import Lock, held_by, read_note, this_run
from mirror_spider.store.s3.store import S3Store

logger = logging.getLogger(__name__)

LEASE = PRIVATE + "lease.json"

_CLOCK_NOISE = 5.0  # the Date header is in whole seconds, and takes a while to arrive


class Lease(Lock):
    def __init__(self, store: S3Store, holder: str) -> None:
        self._store = store
        self._limits = store.limits
        self._what = f"the mirror {store.address}"
        # Expiry goes by the server's clock, the only one that all machines share.
        skew = (store.server_time() or time.time()) - time.time()
        self._skew = skew if abs(skew) > _CLOCK_NOISE else 0.0
        self._token = os.urandom(16).hex()
        self._note = {"holder": holder, "token": self._token, **this_run(self._now())}
        #: When the last renewal began, by the wall clock and by the monotonic one.
        self._renewed = (0.0, 0.0)
        self._last_failure: MirrorError | None = None
        self._lost = False
        self._may_erase = True
        self._released = threading.Event()
        self._take(store)
        self._thread = threading.Thread(
            target=self._renew_until_released,
            args=[store.with_guard(StoreGuard())],
            name="lease",
            daemon=True,
        )
        self._thread.start()

    def valid_until(self) -> float:
        if self._lost or self._released.is_set():
            return 0.0
        return time.time() + self._time_left()

    def check(self) -> None:
        self._store.guard.call(self._store.address, lambda _: self._check_now())

    def _check_now(self) -> None:
        if self._lost:
            raise LockedError(
                f"This run lost its lease on {self._what}: another run took it, or it was removed.",
                "It has stopped writing. Run again once no other run is at work.",
            )
        if self._released.is_set():
            raise LockedError(f"This run no longer holds {self._what}.")
        if self._time_left() <= 0:
            may_be_renewed = self._last_failure is None or isinstance(self._last_failure, StoreUnavailable)
            error_type = LockLapsed if may_be_renewed else LockedError
            raise error_type(
                f"The lease on {self._what} could not be renewed in time, so this run has stopped writing.",
                str(self._last_failure or "Run again."),
            )

    def release(self) -> None:
        # The renewing thread removes the lease, so that no renewal can follow the removal, and a store
        # that is down cannot hold up the exit.
        self._released.set()
        self._thread.join(self._limits.lease_release_seconds)

    def _now(self) -> float:
        return time.time() + self._skew

    def _time_left(self) -> float:
        # The wall clock can be set back, and the monotonic one stands still while the machine sleeps.
        wall, monotonic = self._renewed
        span = self._limits.lease_seconds - self._limits.lease_margin
        return span - max(time.time() - wall, time.monotonic() - monotonic)

    def _take(self, store: S3Store) -> None:
        for _ in range(3):
            note, version = _read(store)
            if self._is_live(note) and note.get("holder") != self._note["holder"]:
                left = note["expires"] - self._now()
                raise held_by(note, self._what, f"If that run is dead, its lease ends in {left:.0f} s.")
            store.probe_conditional_writes()
            if self._write(store.with_guard(StoreGuard()), version):
                return
        raise held_by({}, self._what)

    def _is_live(self, note: dict[str, Any]) -> bool:
        """An expiry that is missing, or further off than any run would set, is damage and blocks nobody."""
        expires = note.get("expires")
        now = self._now()
        longest = 4 * max(self._limits.lease_seconds, LIMITS.lease_seconds)
        return isinstance(expires, int | float) and now < expires < now + longest

    def _is_mine(self, note: dict[str, Any]) -> bool:
        return note.get("token") == self._token

    def _write(self, store: S3Store, version: str) -> bool:
        began = (time.time(), time.monotonic())
        body = json.dumps(self._note | {"expires": self._now() + self._limits.lease_seconds}).encode()
        if store.put(LEASE, body, version) is None:
            return False
        if not store.conditional and self._time_left() <= 0:
            # A lease that is new or has lapsed is open to a rival, whose write may land after ours.
            time.sleep(self._limits.lease_settle_seconds)
            if not self._is_mine(_read(store)[0]):
                return False
        self._renewed = began
        return True

    def _renew_until_released(self, store: S3Store) -> None:
        interval = self._limits.lease_renew_every
        pause = interval
        while not self._released.wait(pause):
            pause = interval / 4  # unless it is renewed
            try:
                note, version = _read(store)
                if not self._is_mine(note):
                    self._lost = True
                    return
                # Even after it has expired: a rival that came meanwhile would have replaced or removed it.
                if self._write(store, version):
                    pause = interval
                    self._last_failure = None
                    self._erase_old_versions(store)
            except MirrorError as error:
                self._last_failure = error
                logger.info("The lease was not renewed, and will be tried again. %s", error)
        self._remove(store)

    def _remove(self, store: S3Store) -> None:
        # No provider's conditional DELETE can be trusted. But while time is left, no rival may take over.
        store.use_guard(StoreGuard(self._check_time_left))
        with suppress(MirrorError):
            note, _ = _read(store)
            if self._is_mine(note):
                store.delete_many([LEASE])
                self._erase_old_versions(store)

    def _erase_old_versions(self, store: S3Store) -> None:
        """A long run would leave thousands of versions of one key, which slows some providers down."""
        if store.versioned and self._may_erase:
            refused = store.erase_old_versions([LEASE])
            self._may_erase = not refused

    def _check_time_left(self) -> None:
        if self._time_left() <= 0:
            raise LockedError("The lease is about to expire, and is left to do so.")


def _read(store: S3Store) -> tuple[dict[str, Any], str]:
    found = store.get(LEASE)
    return (read_note(found.body), found.version) if found else ({}, ABSENT)
