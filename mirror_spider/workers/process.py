"""What runs inside a worker process, whether this machine started it or Dask did."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mirror_spider import __version__
from mirror_spider.errors import LockedError, StoreError, UsageError
from mirror_spider.limits import MINUTE
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.store.base import Store
from mirror_spider.store.guard import LockLapsed
from mirror_spider.workers.garbage import collect_garbage_less_often
from mirror_spider.workers.spec import Destination, WorkerSpec
from mirror_spider.workers.task import Task, TaskResult
from mirror_spider.workers.thread import WorkerThread

T = TypeVar("T")

_FORGET_AFTER = 10 * MINUTE


@dataclass
class _RunOnWorker:
    """This process's part in one run."""

    deadline: float = 0.0
    worker: WorkerThread | None = None
    heard_at: float = field(default_factory=time.time)
    closed: bool = False
    interrupted: bool = False

    def end(self) -> None:
        worker, self.worker, self.deadline, self.closed = self.worker, None, 0.0, True
        if worker:
            worker.close()

    def should_stop(self) -> bool:
        """Ends a wait for the store: the run is over, has lost its lock, or has fallen silent."""
        return self.interrupted or not self.deadline or time.time() > self.heard_at + MINUTE

    def fence(self) -> None:
        if time.time() >= self.deadline:
            raise LockLapsed(
                "A worker's batch ran past its deadline, and wrote nothing more.",
                "The coordinator may have lost the mirror's lock, or the machines' clocks differ.",
            )


_runs: dict[str, _RunOnWorker] = {}
_guard = threading.Lock()


def run_task(spec: WorkerSpec, task: Task[T], deadline: float, version: str = __version__) -> TaskResult[T]:
    """Do one task. Nothing is written after `deadline`, unless the coordinator has moved it since."""
    if version != __version__:
        raise UsageError(
            f"A worker has mirror-spider {__version__}, and this run has {version}.", "Install the same."
        )
    with _guard:
        current = _runs.setdefault(spec.id, _RunOnWorker())
        if current.closed:
            raise LockedError("The run that this batch belongs to has ended.")
        current.deadline, current.heard_at = max(current.deadline, deadline), time.time()
        if current.worker is None:
            assert spec.destination
            current.worker = WorkerThread(
                spec, _open_destination(spec.destination, current.fence, current.should_stop)
            )
        future = current.worker.submit(task)
        # A cluster outlives its runs, and a killed coordinator never says goodbye.
        for run in [run for run, other in _runs.items() if other.heard_at < time.time() - _FORGET_AFTER]:
            _runs.pop(run).end()
    return future.result()


def _open_destination(
    destination: Destination, fence: Callable[[], None], should_stop: Callable[[], bool]
) -> Store:
    """The store, from a process other than the coordinator's."""
    store = destination.store.open()
    store.take_over(destination.handover, fence, should_stop)
    found = read_descriptor(store)
    if found is None or found.mirror_id != destination.descriptor.mirror_id:
        raise StoreError(
            f"A worker does not find this mirror in {store.address}.",
            "Every worker needs the same folder under the same path, or credentials for the same bucket.",
        )
    return store


def renew(run: str, deadline: float, interrupt: bool) -> None:
    """The coordinator's word to a busy worker: its lock has been renewed, or the run is ending."""
    if (current := _runs.get(run)) and not current.closed:
        current.deadline, current.heard_at, current.interrupted = deadline, time.time(), interrupt
        if interrupt and (worker := current.worker):
            worker.interrupt()


def close(run: str) -> None:
    """Its entry is kept for a while, so that a batch that was already on its way is turned down."""
    with _guard:
        _runs.setdefault(run, _RunOnWorker()).end()


def start_local_process(run: str, control: Any) -> None:
    """`control` is shared memory that holds the deadline and whether to interrupt."""
    # A terminal or a service manager signals the whole group. The coordinator decides how the run ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    collect_garbage_less_often()
    threading.Thread(target=_watch_parent, args=(run, control), daemon=True).start()


def _watch_parent(run: str, control: Any) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    while parent.is_alive():
        renew(run, control[0], bool(control[1]))
        parent.join(0.2)
    os._exit(1)
