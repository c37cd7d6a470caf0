"""What runs inside a worker process, whether this machine started it or Dask did."""

import multiprocessing
import os
import signal
import threading
import time
from dataclasses import dataclass
from typing import Any

from mirror_spider import __version__
from mirror_spider.errors import LockedError, UsageError
from mirror_spider.garbage import collect_garbage_less_often
from mirror_spider.limits import MINUTE
from mirror_spider.mirror.tasks import Briefing
from mirror_spider.run.worker import Delivery, Task, Worker, open_destination

_FORGET_AFTER = 10 * MINUTE


@dataclass
class _Posting:
    """This process's part in one run."""

    deadline: float = 0.0
    worker: Worker | None = None

    def fence(self) -> None:
        if time.time() >= self.deadline:
            raise LockedError(
                "A worker's batch ran past its deadline, and wrote nothing more.",
                "The coordinator may have lost the mirror's lock, or the machines' clocks differ.",
            )


_postings: dict[str, _Posting] = {}
_guard = threading.Lock()


def perform(briefing: Briefing, task: Task, deadline: float, version: str = __version__) -> Delivery:
    """Do one task. Nothing is written after `deadline`, unless the coordinator has moved it since."""
    if version != __version__:
        raise UsageError(
            f"A worker has mirror-spider {__version__}, and this run has {version}.", "Install the same."
        )
    with _guard:
        posting = _postings.setdefault(briefing.id, _Posting())
        posting.deadline = max(posting.deadline, deadline)
        if posting.worker is None:
            assert briefing.destination
            posting.worker = Worker(briefing, open_destination(briefing.destination, posting.fence))
        worker = posting.worker
        # A cluster outlives its runs, and a killed coordinator never says goodbye.
        for run in [run for run, other in _postings.items() if other.deadline < time.time() - _FORGET_AFTER]:
            if run != briefing.id:
                dismiss(run)
    return worker.submit(task).result()


def direct(run: str, deadline: float, interrupt: bool) -> None:
    """The coordinator's word to a busy worker: its lock has been renewed, or the run is ending."""
    if posting := _postings.get(run):
        posting.deadline = deadline
        if interrupt and posting.worker:
            posting.worker.interrupt()


def dismiss(run: str) -> None:
    if (posting := _postings.pop(run, None)) and posting.worker:
        posting.deadline = 0.0
        posting.worker.close()


def start_local_process(run: str, orders: Any) -> None:
    """`orders` is shared memory that holds the deadline and whether to interrupt."""
    # A terminal or a service manager signals the whole group. The coordinator decides how the run ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    collect_garbage_less_often()
    threading.Thread(target=_obey, args=(run, orders), daemon=True).start()


def _obey(run: str, orders: Any) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    while parent.is_alive():
        direct(run, orders[0], bool(orders[1]))
        parent.join(0.2)
    os._exit(1)
