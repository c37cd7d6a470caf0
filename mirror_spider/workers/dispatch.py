"""Keeping the workers of a run busy, and taking in their results."""

import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.limits import LIMITS
from mirror_spider.mirror.withdrawals import Withdrawals
from mirror_spider.stop import Stop
from mirror_spider.store.base import Store
from mirror_spider.workers.pools import Cluster, Executor, InProcess, Processes
from mirror_spider.workers.spec import WorkerSpec
from mirror_spider.workers.task import Task, TaskResult

T = TypeVar("T")

_TICK = 0.1


class Workers:
    """The executors of one run, each started when it is first needed."""

    def __init__(
        self,
        config: Config,
        spec: WorkerSpec,
        store: Store | None = None,
        until: Callable[[], float] = lambda: 0,
    ) -> None:
        """`until` gives the time up to which other processes may write."""
        self.spec = spec
        #: Set once tasks were given up at a stop, so that they may have written what nobody recorded.
        self.abandoned = False
        self.failed_exports = 0
        self._config = config
        self._store = store
        self._until = until
        self._local: InProcess | None = None
        self._pool: Executor | None = None

    @property
    def is_spread(self) -> bool:
        return self._config.workers > 1 or self._config.cluster is not None

    @property
    def local(self) -> InProcess:
        self._local = self._local or InProcess(self.spec, self._store)
        return self._local

    @property
    def pool(self) -> Executor:
        if not self.is_spread:
            return self.local
        if self._pool is None and self._config.cluster:
            self._pool = Cluster(self.spec, self._until, self._config.cluster)
        self._pool = self._pool or Processes(self.spec, self._until, self._config.workers)
        return self._pool

    def dispatch(
        self, take: Callable[[int], Iterable[Task[T]]], stop: Stop, *, spread: bool, per_process: int
    ) -> Iterator[list[TaskResult[T]]]:
        """Run the tasks that `take(room)` gives, until it has none and none is in flight.

        Yields what has finished, at least every tick, so that the caller can record it in one transaction and may
        give `take` more.
        """
        finished: queue.SimpleQueue[Future[TaskResult[T]]] = queue.SimpleQueue()
        executor: Executor | None = None
        in_flight, give_up_at = 0, float("inf")
        while True:
            room = per_process * (executor.processes if executor else 1) - in_flight
            if stop.requested():
                if executor and in_flight and give_up_at == float("inf"):
                    executor.interrupt()
                    give_up_at = time.monotonic() + LIMITS.stop_seconds
            elif room > 0:
                for task in take(room):
                    executor = self.pool if spread else self.local
                    with _naming_a_lost_worker():
                        executor.submit(task).add_done_callback(finished.put)
                    in_flight += 1
            if not in_flight or time.monotonic() > give_up_at:
                self.abandoned |= in_flight > 0
                return
            done = []
            with suppress(queue.Empty):
                done.append(finished.get(timeout=_TICK))
            done += [finished.get() for _ in range(finished.qsize())]
            in_flight -= len(done)
            yield [_result(future, stop) for future in done]

    def restart(self, withdrawals: Withdrawals) -> None:
        """Other processes keep their spec, so new ones take over when the withdrawals change."""
        assert self.spec.destination
        self._close_pool()
        destination = replace(self.spec.destination, withdrawals=withdrawals)
        self.spec = replace(self.spec, id=uuid.uuid4().hex, destination=destination)
        if self._local:
            self._local.set_withdrawals(withdrawals)

    def close(self, stats: Mapping[str, int] | None = None, time_left: float = float("inf")) -> None:
        self._close_pool()
        local, self._local = self._local, None
        if local:
            local.close(stats, time_left)
            self.failed_exports += local.failed_exports

    def _close_pool(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()


def run_task(executor: Executor, task: Task[T], stop: Stop) -> TaskResult[T] | None:
    """Run one task to its end. None if the run is stopped first."""
    future = executor.submit(task)
    while not stop.requested():
        if wait([future], _TICK).done:
            done = _result(future, stop)
            return None if done.close_reason else done
    executor.interrupt()
    return None


def _result(future: Future[TaskResult[T]], stop: Stop) -> TaskResult[T]:
    with _naming_a_lost_worker():
        done = future.result()
    if done.close_reason:
        stop.request(done.close_reason)
    return done


@contextmanager
def _naming_a_lost_worker() -> Iterator[None]:
    try:
        yield
    except (BrokenExecutor, CancelledError) as error:
        raise MirrorError(
            f"A worker or the cluster was lost ({type(error).__name__}).",
            "It may have run out of memory. The work stays queued: run again.",
        ) from None
