"""Runs of 404s from one source. An unusually long one may have been an outage that no probe saw.

Several requests are under way at once, and their replies come in any order. A run is therefore bounded by the times
at which requests were sent:

- Only a hit whose request left after the run had begun can end it. An earlier one may just have been slow.
- A miss whose request left before the run had ended is still part of it.
"""

import time
from dataclasses import dataclass

#: The length of a run that is assumed at first. A missing bundle is asked for at two paths.
_FIRST_USUAL_LENGTH = 2
#: The share of the latest run in the average length.
_WEIGHT_OF_LATEST = 0.1
#: A run may have been an outage if it is more than so many times as long as usual.
_UNUSUAL = 8
#: Probes are sent during a longer run than this, so they have shown whether it was an outage.
_LONGEST_UNPROBED = 1000


@dataclass(slots=True)
class MissRun:
    """It goes on growing after a job that missed in it has ended."""

    #: The average length of the source's earlier runs.
    usual_length: float
    length: int = 0

    @property
    def may_be_outage(self) -> bool:
        return _UNUSUAL * self.usual_length < self.length <= _LONGEST_UNPROBED


class MissRuns:
    """Those of a source that has given something. All times are by the monotonic clock."""

    def __init__(self) -> None:
        self._current = MissRun(_FIRST_USUAL_LENGTH)
        self._current_began = 0.0
        self._previous: MissRun | None = None
        self._previous_ended = 0.0

    def note_miss(self, sent_at: float) -> MissRun:
        """Gives the run that the miss is part of."""
        if self._previous and sent_at < self._previous_ended:
            self._previous.length += 1
            return self._previous
        if not self._current.length:
            self._current_began = time.monotonic()
        self._current.length += 1
        return self._current

    def note_hit(self, sent_at: float) -> None:
        run = self._current
        if not run.length or sent_at < self._current_began:
            return
        self._previous = run
        self._previous_ended = time.monotonic()
        self._current = MissRun(run.usual_length + _WEIGHT_OF_LATEST * (run.length - run.usual_length))
