"""`--wait-outage`: waiting for a source that worked earlier in the run and has stopped."""

import logging
import time

from mirror_spider.run.writing import Run
from mirror_spider.text import duration

log = logging.getLogger("mirror_spider.progress")

_TICK = 0.1


class Outages:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._patience = run.config.outage_seconds(run.report.command)
        self._since: dict[str, float] = {}
        self._given_up: set[str] = set()

    def is_worth_waiting_for(self, source: str) -> bool:
        return self._patience > 0 and source not in self._given_up

    def wait(self, source: str, detail: str, not_before: float = 0) -> bool:
        """Sleep until it is time to ask again. False if the source is given up, or the run has to stop.

        Each sleep is as long as the outage has been, so that they double. `not_before` is the source's own wish.
        """
        run, limits, now = self._run, self._run.limits, time.time()
        since = self._since.get(source, now)
        deadline = since + self._patience
        pause = min(max(now - since, limits.first_outage_pause), limits.longest_outage_pause)
        until = max(min(now + pause, deadline), not_before)
        if source in self._given_up or max(now, not_before) >= deadline or run.stop.requested():
            self._given_up.add(source)
            return False
        if source not in self._since:
            self._since[source] = since
            run.report.note(
                f"{source} has stopped working ({detail}). Waiting for up to {duration(self._patience)}."
            )
        elif pause == limits.longest_outage_pause:
            log.info("Still waiting for %s, after %s.", source, duration(now - since))
        while time.time() < until and not run.stop.requested():
            run.tick()
            time.sleep(_TICK)
        return not run.stop.requested()

    def end(self, source: str) -> None:
        """The source has worked again."""
        if since := self._since.pop(source, None):
            self._run.report.note(f"{source} is back after {duration(time.time() - since)}.")
