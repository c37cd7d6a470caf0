"""The rule for times that lie in the future.

A clock that was wrong for one run leaves such times behind. Each counts as unknown, so that it can neither put work
off nor make a mirror look current.
"""

import time

#: Two machines with working clocks differ by less than this many seconds.
ALLOWANCE = 600.0


def latest_plausible() -> float:
    return time.time() + ALLOWANCE


def is_in_future(moment: float) -> bool:
    return moment > latest_plausible()


def unless_in_future(moment: float | None) -> float | None:
    if moment is None or is_in_future(moment):
        return None
    return moment
