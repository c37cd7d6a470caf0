"""`--wait-outage`: the one policy for a store, source or service that worked and has stopped.

The caller decides what is an outage, and raises `Down` for it. The rules from there on:

- The pauses between tries double, up to `longest_outage_pause`. The last try is made at the deadline.
- No try is made before the time that the server asked for. If that is past the deadline, the wait ends at once.
- A request to stop the run ends the wait.
- Whatever was given up is not waited for again in this run, so that the run's last steps do not wait as long again.
"""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mirror_spider.errors import MirrorError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.text import duration

if TYPE_CHECKING:
    from tenacity import RetryCallState

log = logging.getLogger("mirror_spider.progress")

T = TypeVar("T")

#: How often a pause calls `tick` and looks for a request to stop.
_TICK_SECONDS = 0.1


class Down(MirrorError):
    """A failure that may end with nobody's help."""


class OutagePolicy:
    def __init__(
        self,
        patience: float,
        should_stop: Callable[[], bool],
        note: Callable[[str], None],
        tick: Callable[[], None] = lambda: None,
        limits: Limits = LIMITS,
        not_before: Callable[[str], float] = lambda _: 0,
    ) -> None:
        """`patience` is in seconds, for each outage. `note` tells the operator when one begins and ends.

        `not_before` gives the Retry-After of the server that has a name, in epoch seconds.
        """
        self._not_before = not_before
        self.patience = patience
        self._should_stop = should_stop
        self._note = note
        self._tick = tick
        self._limits = limits
        self._given_up: set[str] = set()

    def is_worth_waiting_for(self, name: str) -> bool:
        return self.patience > 0 and name not in self._given_up

    def requested_pause(self, name: str) -> float:
        """The seconds that are left of the pause that a server has asked for."""
        return max(0, self._not_before(name) - time.time())

    def wait_out(self, name: str, failure: Down, attempt: Callable[[], T]) -> T:
        """`name` has just failed with `failure`. Call `attempt`, less and less often, until it raises no `Down`.

        Gives its result. Raises the last `Down` if `name` is given up, or if the run has to stop.
        """
        # tenacity is slow to import, and most runs meet no outage.
        from tenacity import Retrying, retry_if_exception_type, wait_exponential

        if not self.is_worth_waiting_for(name):
            raise failure
        began = time.monotonic()
        deadline = began + self.patience
        first_pause = self._limits.first_outage_pause
        longest_pause = self._limits.longest_outage_pause
        back_off = wait_exponential(multiplier=first_pause / 2, min=first_pause, max=longest_pause)

        def next_pause(state: "RetryCallState") -> float:
            own_pause = min(back_off(state), deadline - time.monotonic())
            return max(own_pause, self.requested_pause(name))

        def is_over(state: "RetryCallState") -> bool:
            return self._should_stop() or time.monotonic() + self.requested_pause(name) >= deadline

        def announce(state: "RetryCallState") -> None:
            if state.attempt_number == 1:
                detail = failure.cause.removesuffix(".")
                self._note(
                    f"{name} has stopped working ({detail}). Waiting for up to {duration(self.patience)}."
                )
            elif state.upcoming_sleep >= longest_pause:
                log.info("Still waiting for %s, after %s.", name, duration(time.monotonic() - began))

        tries = Retrying(
            retry=retry_if_exception_type(Down),
            wait=next_pause,
            stop=is_over,
            before_sleep=announce,
            sleep=self._pause,
            reraise=True,
        )
        try:
            for each_try in tries:
                with each_try:
                    # The first try is the one that the caller has already made.
                    if each_try.retry_state.attempt_number == 1 or self._should_stop():
                        raise failure
                    try:
                        result = attempt()
                    except Down as latest:
                        failure = latest
                        raise
        except Down:
            self._given_up.add(name)
            raise
        self._note(f"{name} is back after {duration(time.monotonic() - began)}.")
        return result

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self._should_stop():
            self._tick()
            time.sleep(min(seconds, _TICK_SECONDS))
