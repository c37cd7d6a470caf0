"""The `jobs` table: every record that is wanted and not yet had, with the reason and the time of its next try.

1. A job is `queued`, then `active` while a run has it. A run that is killed leaves it active, and the next queues it.
2. A job that ends with its record stored is deleted.
3. Any other job waits, as `failed`, `missing` or `gone`, until `due_at`. `retries.py` gives the wait. A job that is
   `out_of_scope` waits until the scope changes.
4. A job whose last try lies in the future is due at once, since the clock was wrong then.
"""

import math
import random
import sqlite3
import time
from collections.abc import Iterable, Iterator
from typing import Any

from mirror_spider.clock import latest_plausible
from mirror_spider.ledger.retries import BackOff
from mirror_spider.ledger.rows import Job, JobReason, JobState, arxiv_target, month_bounds

_COLUMNS = "target, origin, depth, source, attempts, reason = 'second_chance', tried_at > 0"
#: Lower priorities are taken first. Those of citations lie between the first two.
_SEED_PRIORITY = -1000
_LISTED_PRIORITY = 1
_SECOND_CHANCE_PRIORITY = 2
_READ_AT_ONCE = 128


def _priority(job: Job) -> int:
    """Seeds first; then citations, nearest first, so that each paper is reached by its shortest path."""
    if job.reason == JobReason.SEED:
        return _SEED_PRIORITY
    if job.reason == JobReason.LINK:
        return -job.depth
    return _LISTED_PRIORITY


def _job(row: Any) -> Job:
    target, origin, depth, source, attempts, second_chance, was_tried = row
    return Job(target, JobReason(origin), depth, source, attempts, bool(second_chance), bool(was_tried))


def _sql_list(states: Iterable[JobState]) -> str:
    return ", ".join(f"'{state}'" for state in states)


def _month_range(month: str) -> tuple[str, str]:
    first, last = month_bounds(month)
    return arxiv_target(first), arxiv_target(last)


class Queue:
    """In the SQL, `+state` keeps SQLite from using the index on the state where that on the target is better."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    # Queueing

    def add(self, jobs: Iterable[Job], *, revive: Iterable[JobState] = ()) -> None:
        """Queue jobs. One that is already waiting goes on waiting, unless its state is in `revive`."""
        self._db.executemany(
            f"""INSERT INTO jobs (target, state, origin, priority, depth, source) VALUES (?, 'queued', ?, ?, ?, ?)
                ON CONFLICT (target) DO UPDATE SET state = 'queued', depth = max(depth, excluded.depth),
                    origin = iif(excluded.origin = 'seed' OR origin = 'feed', excluded.origin, origin),
                    priority = iif(excluded.priority > 0, priority, min(priority, excluded.priority)),
                    source = iif(excluded.origin = 'link', coalesce(source, excluded.source), excluded.source)
                WHERE state IN ({_sql_list([JobState.QUEUED, *revive])})""",
            ((job.target, job.reason, _priority(job), job.depth, job.source) for job in jobs),
        )

    def deepen(self, jobs: Iterable[Job]) -> None:
        """A shorter path to a paper counts even if its job is under way or waiting."""
        self._db.executemany(
            "UPDATE jobs SET depth = ?1 WHERE target = ?2 AND depth < ?1",
            ((job.depth, job.target) for job in jobs),
        )

    def give_second_chance(self, target: str) -> None:
        """Queue a job whose first try at a number missed. Only seeds and citations keep their place."""
        self._db.execute(
            """UPDATE jobs SET state = 'queued', reason = 'second_chance', priority = iif(priority > 0, ?, priority)
               WHERE target = ?""",
            (_SECOND_CHANCE_PRIORITY, target),
        )

    def start_over(self, target: str, states: Iterable[JobState]) -> None:
        """Queue a job for a first try, with no back-off, if it is in one of these states."""
        self._db.execute(
            f"""UPDATE jobs SET state = 'queued', reason = '', priority = min(priority, ?), tried_at = 0, due_at = 0
                WHERE target = ? AND +state IN ({_sql_list(states)})""",
            (_LISTED_PRIORITY, target),
        )

    def requeue(self, state: JobState, reason: str | None = None) -> None:
        self._db.execute(
            "UPDATE jobs SET state = 'queued' WHERE state = ? AND coalesce(reason = ?, 1)", (state, reason)
        )

    def release_active(self) -> None:
        self.requeue(JobState.ACTIVE)

    # Taking

    def take_queued(self, count: int, *, second_chances: bool = True) -> list[Job]:
        last_priority = _SECOND_CHANCE_PRIORITY if second_chances else _LISTED_PRIORITY
        rows = self._db.execute(
            f"""SELECT {_COLUMNS} FROM jobs INDEXED BY jobs_queued WHERE state = 'queued' AND priority <= ?
                ORDER BY priority, id LIMIT ?""",
            (last_priority, count),
        )
        jobs = [_job(row) for row in rows]
        self._db.executemany(
            "UPDATE jobs SET state = 'active' WHERE target = ?", ((job.target,) for job in jobs)
        )
        return jobs

    def due(self, state: JobState, at: float, longest_wait: float = math.inf) -> Iterator[Job]:
        """The waiting jobs that were due at a time, or had waited for `longest_wait`. The most overdue come first.

        The table may be changed while this is read.
        """
        query = f"""SELECT due_at, tried_at, id, {_COLUMNS} FROM jobs
                    WHERE state = ? AND (due_at, tried_at, id) > (?, ?, ?)
                    AND (due_at < ? OR tried_at < ? OR tried_at > ?)
                    ORDER BY due_at, tried_at, id LIMIT {_READ_AT_ONCE}"""
        times = (at, at - longest_wait, latest_plausible())
        position = (-math.inf, 0, 0)
        while rows := self._db.execute(query, (state, *position, *times)).fetchall():
            position = rows[-1][:3]
            yield from (_job(row[3:]) for row in rows)

    def take_waiting_job(self, job: Job) -> bool:
        """Take a job that `due` gave. False if it has been queued or finished since."""
        query = "UPDATE jobs SET state = 'active' WHERE target = ? AND +state NOT IN ('queued', 'active')"
        return bool(self._db.execute(query, (job.target,)).rowcount)

    # Ending a try

    def finish(self, target: str) -> None:
        self._db.execute("DELETE FROM jobs WHERE target = ?", (target,))

    def finish_every_version(self, target: str) -> None:
        """For a target that is a paper, this includes the jobs that name its versions."""
        self.finish(target)
        self._db.execute("DELETE FROM jobs WHERE target > ?1 || 'v' AND target < ?1 || 'w'", (target,))

    def complete(self, job: Job) -> None:
        """Finish a job, or queue it again if it has been deepened since it was taken."""
        again = "UPDATE jobs SET state = 'queued', failed_runs = 0 WHERE target = ? AND depth > ?"
        if not self._db.execute(again, (job.target, job.depth)).rowcount:
            self.finish(job.target)

    def back_off(self, job: Job, state: JobState, rule: BackOff, reason: str = "", detail: str = "") -> None:
        """Let a job wait for its next try. The waits start again when failures turn into misses, or the reverse."""
        now = time.time()
        row = self._db.execute(
            "SELECT min(due_at, ?) - tried_at FROM jobs WHERE target = ? AND (attempts > 0) = ?",
            (now, job.target, state == JobState.FAILED),
        ).fetchone()
        waited = row[0] if row else 0
        self.park(job, state, now + rule.next_wait(waited), reason, detail)

    def park(self, job: Job, state: JobState, due_at: float, reason: str = "", detail: str = "") -> None:
        """Keep a job that was tried and did not end with its record stored."""
        self._db.execute(
            """INSERT INTO jobs
                   (target, origin, priority, depth, source, state, attempts, tried_at, due_at, reason, detail)
               VALUES (:target, :origin, :priority, :depth, :source, :state, :failed, :now, :due_at, :reason, :detail)
               ON CONFLICT (target) DO UPDATE SET state = :state, priority = min(priority, :priority),
                   attempts = iif(:failed, attempts + 1, 0), failed_runs = iif(:failed, failed_runs, 0),
                   tried_at = :now, due_at = :due_at, reason = :reason, detail = :detail""",
            {
                "target": job.target,
                "origin": job.reason,
                "priority": _priority(job),
                "depth": job.depth,
                "source": job.source,
                "state": state,
                "failed": state == JobState.FAILED,
                "now": time.time(),
                "due_at": due_at,
                "reason": reason,
                "detail": detail,
            },
        )

    def park_out_of_scope(self, job: Job) -> None:
        self.park(job, JobState.OUT_OF_SCOPE, 0, "out_of_scope", "outside --category or --since")

    def count_failed_run(self, target: str, detail: str) -> None:
        self._db.execute(
            "UPDATE jobs SET failed_runs = failed_runs + 1, detail = ? WHERE target = ?", (detail, target)
        )

    def forget_failed_runs(self, target: str) -> None:
        self._db.execute("UPDATE jobs SET failed_runs = 0 WHERE target = ?", (target,))

    def forget_failure(self, target: str) -> None:
        self._db.execute("DELETE FROM jobs WHERE target = ? AND +state = 'failed'", (target,))

    def forget_misses(self, targets: Iterable[str]) -> None:
        self._db.executemany(
            "DELETE FROM jobs WHERE target = ? AND +state IN ('missing', 'gone')",
            ((target,) for target in targets),
        )

    # Reading

    def standing(self, target: str) -> tuple[JobState, str, str] | None:
        """The state of a target's job, and the reason and detail of its last try."""
        row = self._db.execute(
            "SELECT state, reason, detail FROM jobs WHERE target = ?", (target,)
        ).fetchone()
        return (JobState(row[0]), row[1], row[2]) if row else None

    def in_state(self, state: JobState, count: int = -1) -> Iterator[tuple[str, str, str, int, float]]:
        """Target, reason, detail, attempts and due time of the jobs in a state."""
        return self._db.execute(
            """SELECT target, reason, detail, attempts, iif(tried_at > ?, ?, due_at) FROM jobs WHERE state = ?
               ORDER BY due_at LIMIT ?""",
            (latest_plausible(), time.time(), state, count),
        )

    def misses_before(self, moment: float) -> Iterator[str]:
        """The targets of the missing jobs that were last tried before a time."""
        rows = self._db.execute("SELECT target FROM jobs WHERE state = 'missing' AND tried_at < ?", (moment,))
        return (target for (target,) in rows)

    def repeated_failures(self) -> Iterator[tuple[str, str]]:
        """Target and detail of the jobs that have failed in more than one run, and have had no other outcome since."""
        return self._db.execute("SELECT target, detail FROM jobs WHERE failed_runs > 1")

    def failure_reasons(self) -> dict[str, int]:
        return dict(
            self._db.execute(
                "SELECT reason, count(*) FROM jobs WHERE state = 'failed' GROUP BY 1 ORDER BY 2 DESC"
            )
        )

    def sample(self, count: int) -> list[str]:
        """The last of the queued targets, and others at random."""
        first, last = self._db.execute(
            "SELECT (SELECT coalesce(min(id), 0) FROM jobs), (SELECT coalesce(max(id), 0) FROM jobs)"
        ).fetchone()
        query = "SELECT target FROM jobs WHERE id <= ? AND +state IN ('queued', 'active') ORDER BY id DESC LIMIT 1"
        places = [last, *(random.randint(first, last) for _ in range(count - 1))]
        return list(dict.fromkeys(target for at in places for (target,) in self._db.execute(query, (at,))))

    # The walk through a month

    def last_out_of_scope_in(self, month: str) -> str | None:
        row = self._db.execute(
            """SELECT target FROM jobs WHERE target > ? AND target < ? AND +state = 'out_of_scope'
               ORDER BY target DESC LIMIT 1""",
            _month_range(month),
        ).fetchone()
        return str(row[0]) if row else None

    def drop_walked_misses(self, month: str, after: str) -> None:
        misses = "FROM jobs WHERE target > ? AND target < ? AND +state = 'missing' AND origin = 'walk'"
        bounds = (after, _month_range(month)[1])
        # Without its job, nothing would follow the citations of a paper that gets such a number later.
        self._db.execute(f"DELETE FROM followed WHERE target IN (SELECT target {misses})", bounds)
        self._db.execute(f"DELETE {misses}", bounds)
