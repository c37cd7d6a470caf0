"""What runs inside a worker process, whether this machine started it or Dask did.

- A process keeps one worker for each run that sends it tasks.
- A worker writes nothing after its deadline. The deadline lies within the coordinator's lock, and the coordinator
  moves it on as it renews that lock. So a worker that is cut off stops writing before another run can begin.
- A local process ends with its parent. A Dask process outlives its runs, and forgets one that it no longer hears from.
"""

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

#: A run that has been silent for this long is closed. A coordinator that was killed cannot close its own.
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
        self.closed = True
        self.deadline = 0.0
        worker = self.worker
        self.worker = None
        if worker:
            worker.close()

    def should_stop(self) -> bool:
        """Whether to stop waiting for the store, because the run is over, has lost its lock, or is silent."""
        if self.interrupted or not self.deadline:
            return True
        return time.time() > self.heard_at + MINUTE

    def fence(self) -> None:
        """The store calls this before each write."""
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
        current.deadline = max(current.deadline, deadline)
        current.heard_at = time.time()
        if current.worker is None:
            assert spec.destination
            current.worker = WorkerThread(
                spec, _open_destination(spec.destination, current.fence, current.should_stop)
            )
        future = current.worker.submit(task)
        silent = [run for run, other in _runs.items() if other.heard_at < time.time() - _FORGET_AFTER]
        for run in silent:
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
    """Tell a worker its new deadline, and whether the run is ending."""
    current = _runs.get(run)
    if current is None or current.closed:
        return
    current.deadline = deadline
    current.heard_at = time.time()
    current.interrupted = interrupt
    worker = current.worker
    if interrupt and worker:
        worker.interrupt()


def close(run: str) -> None:
    """End a run. It is remembered for a while, so that a task that was already on its way is refused."""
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
