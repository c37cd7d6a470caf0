"""The workers of one run, as the coordinator sees them.

- `dispatch` keeps the workers busy with many tasks. `run` and `fetch` do one task in this process, and wait for it.
- Threads and processes are started when they are first needed.
- Without `--workers`, there are other processes only after `use_cores` has found enough work for them.
- When the run is stopped, no further task is started. Running tasks are interrupted, and given up after a short time.
- Each dispatch works with the withdrawals that the mirror has when that dispatch begins.
"""

import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.feed.format import Head
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.net.fetch import FetchError, HttpReply
from mirror_spider.net.findings import Findings
from mirror_spider.stop import Stop, Stopped
from mirror_spider.workers.cores import room_for_processes
from mirror_spider.workers.pools import Cluster, Executor, InProcess, Processes
from mirror_spider.workers.spec import WorkerSpec
from mirror_spider.workers.task import FetchFile, FirstStep, Task, TaskResult

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Seconds between two checks of whether the run has been stopped.
_TICK = 0.1
#: Starting a process costs about as much as verifying half this many documents.
_DOCUMENTS_FOR_A_PROCESS = 1500
#: The coordinator cannot keep more processes busy.
_MOST_PROCESSES = 8


class Workers:
    def __init__(
        self,
        config: Config,
        spec: WorkerSpec,
        stop: Stop,
        *,
        add_findings: Callable[[Findings], None] = lambda findings: None,
        mirror: OpenMirror | None = None,
        valid_until: Callable[[], float] = lambda: 0,
    ) -> None:
        """`add_findings` gets the findings of `run`, `fetch` and first steps. Other findings come with the results.

        `mirror` is the one that the spec was made with. `valid_until` gives the time up to which other processes may
        write to it.
        """
        self.spec = spec
        #: Set once tasks were given up at a stop. They may have written something that nobody recorded.
        self.abandoned = False
        #: Set at `close` if a project's feed export failed, or its components did not close in time.
        self.export_failed = False
        self._config = config
        self._stop = stop
        self._add_findings = add_findings
        self._mirror = mirror
        self._valid_until = valid_until
        self._processes = config.workers or 1
        self._local: InProcess | None = None
        self._pool: Executor | None = None

    @property
    def is_spread(self) -> bool:
        """Whether there are other processes to give tasks to."""
        return self._processes > 1 or self._config.cluster is not None

    def use_cores(self, documents: int) -> None:
        """Start as many processes as it takes to verify so many documents, unless the options have decided that.

        A Scrapy project's components expect one process, so under `scrapy crawl` this does nothing.
        """
        if self.is_spread or self._config.workers or self.spec.project is not None:
            return
        wanted = min(documents // _DOCUMENTS_FOR_A_PROCESS, _MOST_PROCESSES)
        if wanted < 2:
            return
        self._processes = min(wanted, room_for_processes())
        try:
            _ = self.pool
        except (OSError, NotImplementedError) as error:  # A sandbox may have no shared memory, for example.
            log.debug("No other process can be started (%s), so this one does the work.", error)
            self._processes = 1

    @property
    def local(self) -> InProcess:
        if self._local is None:
            self._local = InProcess(self.spec, self._mirror.store if self._mirror else None)
        return self._local

    @property
    def pool(self) -> Executor:
        if not self.is_spread:
            return self.local
        if self._pool is None:
            if self._config.cluster:
                self._pool = Cluster(self.spec, self._valid_until, self._config.cluster)
            else:
                self._pool = Processes(self.spec, self._valid_until, self._processes)
        return self._pool

    def fetch(self, file: FetchFile) -> HttpReply | None:
        """None if there is no such file. Raises `FetchError`, which is also among the findings, or `Stopped`."""
        outcome = self.run(file)
        if isinstance(outcome, FetchError):
            raise outcome
        return outcome

    def run(self, task: Task[T]) -> T:
        """Run one task in this process. Raises `Stopped` if the run is stopped before the task has ended."""
        if self._stop.requested():
            raise Stopped
        future = self.local.submit(task)
        while not wait([future], _TICK).done:
            if self._stop.requested():
                self.local.interrupt()
                raise Stopped
        done = self._result(future)
        if done.close_reason:
            raise Stopped
        self._add_findings(done.findings)
        return done.result

    def in_order(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """Run tasks on all processes, and give their results in order. This is for readers, which have no stop."""
        running: deque[Future[TaskResult[T]]] = deque()
        for task in tasks:
            with _naming_a_lost_worker():
                running.append(self.pool.submit(task))
            if len(running) > 2 * self.pool.processes:
                yield self._result(running.popleft()).result
        for future in running:
            yield self._result(future).result

    def dispatch(
        self, take: Callable[[int], Iterable[Task[T]]], *, spread: bool, per_process: int
    ) -> Iterator[list[TaskResult[T]]]:
        """Run the tasks that `take(room)` gives, until it has none and none is running.

        This yields what has finished at least every tick, so that the caller can record it in one transaction, and
        can give `take` more. With `spread`, the tasks go to other processes if there are any.
        """
        self._update_withdrawals()
        finished: queue.SimpleQueue[Future[TaskResult[Any]]] = queue.SimpleQueue()
        executors: set[Executor] = set()
        running = 0

        def start(task: Task[Any]) -> None:
            nonlocal running
            executor = self.pool if spread else self.local
            executors.add(executor)
            if isinstance(task, FirstStep):
                executor = self.local
                executors.add(executor)
            with _naming_a_lost_worker():
                executor.submit(task).add_done_callback(finished.put)
            running += 1

        def collect() -> list[TaskResult[T]]:
            nonlocal running
            results = []
            for done in self._collect(finished):
                running -= 1
                if not isinstance(done.result, Task):
                    results.append(done)
                    continue
                self._add_findings(done.findings)
                if not self._stop.requested():
                    start(done.result)
            return results

        while not self._stop.requested():
            processes = max((executor.processes for executor in executors), default=1)
            room = per_process * processes - running
            for task in take(room) if room > 0 else ():
                start(task)
            if not running:
                return
            yield collect()

        for executor in executors if running else ():
            executor.interrupt()
        give_up_at = time.monotonic() + LIMITS.stop_seconds
        while running and time.monotonic() < give_up_at:
            yield collect()
        if running:
            self.abandoned = True

    def _collect(self, finished: queue.SimpleQueue[Future[TaskResult[T]]]) -> list[TaskResult[T]]:
        """Wait up to one tick for a task to finish, and return the results of all that have."""
        futures = []
        with suppress(queue.Empty):
            futures.append(finished.get(timeout=_TICK))
        futures += [finished.get() for _ in range(finished.qsize())]
        return [self._result(future) for future in futures]

    def _result(self, future: Future[TaskResult[T]]) -> TaskResult[T]:
        with _naming_a_lost_worker():
            done = future.result()
        if done.close_reason:
            self._stop.request(done.close_reason)
        return done

    def accept_signed_head(self, head: Head) -> None:
        """Call this between two dispatches."""
        if self.spec.signed_head is None or head.fingerprint != self.spec.signed_head.fingerprint:
            self._change_spec(replace(self.spec, signed_head=head))

    def _update_withdrawals(self) -> None:
        if self._mirror is None:
            return
        assert self.spec.destination
        withdrawals = self._mirror.withdrawals
        told = self.spec.destination.withdrawals
        if withdrawals is told or withdrawals == told:
            return
        destination = replace(self.spec.destination, withdrawals=withdrawals)
        self._change_spec(replace(self.spec, destination=destination))
        if self._local:
            self._local.worker.mirror.withdrawals = withdrawals

    def _change_spec(self, spec: WorkerSpec) -> None:
        """Other processes keep the spec that they began with, so a change needs new ones."""
        self._close_pool()
        self.spec = replace(spec, id=uuid.uuid4().hex)
        if self._local:
            self._local.worker.spec = self.spec

    def close(self, stats: Mapping[str, int] | None = None, time_left: float = float("inf")) -> None:
        """`stats` go into Scrapy's closing stats. A project's components get the `time_left` to close."""
        self._close_pool()
        if self._local:
            self._local.close(stats, time_left)
            self.export_failed = self._local.export_failed
            self._local = None

    def _close_pool(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None


@contextmanager
def _naming_a_lost_worker() -> Iterator[None]:
    try:
        yield
    except (BrokenExecutor, CancelledError) as error:
        raise MirrorError(
            f"A worker or the cluster was lost ({type(error).__name__}).",
            "It may have run out of memory. The work stays queued: run again.",
        ) from None
