"""The executors, which run tasks in this process, in other processes on this machine, or on a Dask cluster.

- A task for another process carries a deadline that lies within the coordinator's lock. A thread moves the deadline
  on as the lock is renewed. `process.py` enforces it.
- When a process is lost and its task cannot be run elsewhere, the task's future raises `BrokenExecutor`.
- No worker, not even a frozen one, can keep `close` from returning.
"""

import logging
import multiprocessing
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from mirror_spider import __version__
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.text import duration, size
from mirror_spider.workers import process
from mirror_spider.workers.spec import WorkerSpec
from mirror_spider.workers.task import Task, TaskResult
from mirror_spider.workers.thread import WorkerThread

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Seconds between two renewals of the workers' deadline.
_RENEW_EVERY = 5.0


class Executor(ABC):
    #: How many tasks can really run side by side.
    processes = 1

    @abstractmethod
    def submit(self, task: Task[T]) -> Future[TaskResult[T]]: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Make the running tasks end soon, with what they have."""

    @abstractmethod
    def close(self) -> None: ...


class InProcess(WorkerThread, Executor):
    """The worker of the coordinator's own process. It uses the run's store, and so needs no deadline."""


class _Pool(Executor):
    """Workers in other processes."""

    def __init__(self, spec: WorkerSpec, valid_until: Callable[[], float]) -> None:
        self._spec = spec
        self._valid_until = valid_until
        self._interrupted = False
        self._closed = threading.Event()
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    @abstractmethod
    def _renew(self) -> None:
        """Tell the workers their deadline, and whether they are interrupted."""

    def _keep_renewing(self) -> None:
        while not self._closed.wait(_RENEW_EVERY):
            self._renew()

    def interrupt(self) -> None:
        self._interrupted = True
        self._renew()


class Processes(_Pool):
    def __init__(self, spec: WorkerSpec, valid_until: Callable[[], float], count: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.processes = count
        self._control = context.RawArray("d", [valid_until(), 0])
        self._pool = ProcessPoolExecutor(
            count, context, process.start_local_process, (spec.id, self._control)
        )
        # The pool starts a process only for a task. These empty tasks make all of them load now, side by side.
        others = set(multiprocessing.active_children())
        for _ in range(count):
            self._pool.submit(int)
        self._children = set(multiprocessing.active_children()) - others
        super().__init__(spec, valid_until)

    def submit(self, task: Task[T]) -> Future[TaskResult[T]]:
        return self._pool.submit(process.run_task, self._spec, task, self._valid_until())

    def _renew(self) -> None:
        self._control[:] = [self._valid_until(), self._interrupted]
        # A pool that has lost a process waits for the others to end at SIGTERM, which ours ignore.
        if not all(child.is_alive() for child in self._children):
            self._kill()

    def _kill(self) -> None:
        for child in self._children:
            child.kill()

    def close(self) -> None:
        self._closed.set()
        self._kill()  # They hold nothing that matters, and must have ended before the lock is released.
        self._pool.shutdown(cancel_futures=True)


class Cluster(_Pool):
    def __init__(self, spec: WorkerSpec, valid_until: Callable[[], float], address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError(
                "--cluster needs Dask.", "Install mirror-spider with its `cluster` extra."
            ) from None
        self._spec = spec
        try:
            self._client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            advice = "Start one with `dask scheduler`, and check --cluster."
            raise MirrorError(f"Cannot reach a Dask scheduler at {address} ({error}).", advice) from None
        if not self._client.nthreads():  # type: ignore[no-untyped-call]
            log.warning(
                "The cluster at %s has no workers. Waiting up to %s.",
                address,
                duration(spec.limits.cluster_wait),
            )
        try:
            self._client.wait_for_workers(1, timeout=spec.limits.cluster_wait)
        except TimeoutError:
            self._client.close()  # type: ignore[no-untyped-call]
            raise MirrorError(f"The cluster at {address} has no workers.", "Start `dask worker`.") from None
        self._require_memory()
        self._count_workers()
        self._executor = self._client.get_executor(pure=False)  # type: ignore[no-untyped-call]
        super().__init__(spec, valid_until)

    def submit(self, task: Task[T]) -> Future[TaskResult[T]]:
        outcome: Future[TaskResult[T]] = Future()
        running = self._executor.submit(process.run_task, self._spec, task, self._valid_until(), __version__)
        running.add_done_callback(partial(_pass_on, outcome))
        return outcome

    def _require_memory(self) -> None:
        """Dask pauses a worker that nears its limit, and one that needs that much at rest never goes on."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        if limits and min(limits) < self._spec.limits.cluster_worker_memory:
            self._client.close()  # type: ignore[no-untyped-call]
            raise UsageError(
                f"A Dask worker may use only {size(min(limits))} of memory, which is too little.",
                "Start each with `--memory-limit 1GiB`: by default Dask divides the memory by the machine's cores.",
            )

    def _count_workers(self) -> None:
        self.processes = max(1, sum(self._client.nthreads().values()))  # type: ignore[no-untyped-call]

    def _renew(self) -> None:
        self._broadcast(process.renew, self._valid_until(), self._interrupted)

    def _broadcast(self, function: Callable[..., None], *arguments: object) -> None:
        """Call a function on every worker. A failure is safe, since the worker stops writing at its deadline."""

        def send() -> None:
            with suppress(Exception):
                self._count_workers()
                self._client.run(function, self._spec.id, *arguments, on_error="ignore")

        # `Client.run` waits for every worker, a frozen one too, and takes no timeout.
        sending = threading.Thread(target=send, daemon=True)
        sending.start()
        sending.join(self._spec.limits.cluster_reply_seconds)

    def close(self) -> None:
        self._closed.set()
        self._broadcast(process.close)
        with suppress(TimeoutError):
            self._client.close(timeout=self._spec.limits.cluster_reply_seconds)  # type: ignore[no-untyped-call]


def _pass_on(outcome: Future[T], done: Future[T]) -> None:
    """A task that has cost the cluster several workers is reported as a local pool reports a lost process."""
    from distributed import KilledWorker

    if done.cancelled() or isinstance(done.exception(), KilledWorker):
        outcome.set_exception(BrokenExecutor())
    elif error := done.exception():
        outcome.set_exception(error)
    else:
        outcome.set_result(done.result())
