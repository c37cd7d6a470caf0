"""The one back-off: how long to wait before asking again for what could not be had.

Each wait is twice the one before, from a first wait up to a longest. Only those two differ between a failure, a miss
and a new paper. A try that comes early, as with `--retry-now`, doubles only the time that was really waited.
"""

import random
from dataclasses import dataclass

from mirror_spider.limits import DAY, HOUR, MINUTE

FIRST_WAIT_AFTER_FAILURE = 10 * MINUTE
LONGEST_WAIT_AFTER_FAILURE = 7 * DAY
#: Less than a day, so that the next nightly run asks again even if it starts a little earlier.
FIRST_WAIT_AFTER_MISS = 20 * HOUR
#: Pith takes a while to number a new paper.
FIRST_WAIT_FOR_NEW_PAPER = 2 * HOUR
#: A wait is cut by up to this share, so that records which failed together do not all come due together.
_JITTER = 0.2


@dataclass(frozen=True)
class BackOff:
    first: float
    longest: float

    def next_wait(self, waited: float) -> float:
        """`waited` is the wait before the try that has just ended, or 0 after a first try."""
        wait = max(self.first, min(2 * waited, self.longest))
        return wait * random.uniform(1 - _JITTER, 1)


AFTER_FAILURE = BackOff(FIRST_WAIT_AFTER_FAILURE, LONGEST_WAIT_AFTER_FAILURE)


def after_miss(longest: float, *, is_new_paper: bool) -> BackOff:
    return BackOff(FIRST_WAIT_FOR_NEW_PAPER if is_new_paper else FIRST_WAIT_AFTER_MISS, longest)
