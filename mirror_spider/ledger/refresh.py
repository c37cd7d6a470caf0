"""When each held document is due for a check, and which held records the sources no longer have.

1. A record is due `--refresh-after` after a named source last answered for its bundle (`records.checked_at`).
2. With `--refresh-max`, each document has its own interval, which doubles whenever the document is found unchanged.
   The table `backoff` has the number of doublings, and the time of each other document's check as a lag behind the
   bundle's.
3. A check that lies in the future is unknown, so the document is due at once.
4. A record with a job, as after a failure or while it is gone, is asked for when that job is due instead.
"""

import math
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from mirror_spider.clock import latest_plausible
from mirror_spider.ledger.rows import Validators, month_bounds
from mirror_spider.pith import Kind

_MOST_DOUBLINGS = 20
_READ_AT_ONCE = 128
#: SQL for the share of the first interval that a record waits: from a half to the whole, by the first character of
#: its number. So records that were fetched together do not all come due together.
_SPREAD = "(0.5 + instr('ABCDEFGHIJKLMNOPQRSTUVWXYZ234567', substr(number, 1, 1)) / 64.0)"
_HAS_NO_JOB = "NOT EXISTS (SELECT 1 FROM jobs WHERE target = number)"
#: An optional document has no interval of its own.
_SCHEDULED_KINDS = tuple(kind for kind in Kind if not kind.is_optional)


@dataclass(frozen=True)
class Schedule:
    after: float
    #: The longest interval. There is no back-off unless it is above `after`.
    longest: float = 0
    kinds: Collection[Kind] = _SCHEDULED_KINDS
    #: Records that are never due.
    ignored: Collection[str] = ()

    @property
    def backs_off(self) -> bool:
        return self.longest > self.after

    @property
    def shortest(self) -> float:
        return self.after / 2 if self.backs_off else self.after


class Disappearance(NamedTuple):
    number: str
    since: float
    #: When a named source had the record again. None while it is gone.
    until: float | None


class Overdue(NamedTuple):
    number: str
    #: 0 if it is unknown.
    checked_at: float
    due_at: float


def _with_backoff(schedule: Schedule) -> str:
    """SQL for the records, each joined to its row of `backoff` for each kind, under that kind's name."""
    joins = (
        f"LEFT JOIN backoff AS {kind} ON {kind}.record_number = number AND {kind}.kind = '{kind}'"
        for kind in schedule.kinds
    )
    return " ".join(["records", *joins])


def _due_at(schedule: Schedule, kind: Kind) -> str:
    """SQL for the time at which one document is due, in the table of `_with_backoff`."""
    checked = f"checked_at + coalesce({kind}.lag, 0)"
    doubled = f"min({schedule.after!r} * (1 << {kind}.doublings), {schedule.longest!r})"
    interval = f"iif({kind}.doublings > 0, {doubled}, {schedule.after!r} * {_SPREAD})"
    return f"iif({checked} > :plausible, 0, {checked} + {interval})"


def _due_records(schedule: Schedule, now: float) -> tuple[str, str]:
    """SQL for the due records whose last check is unknown, and for the others. Each reads a range of the index."""
    is_wanted = f"number NOT IN ({', '.join(f':ignored{index}' for index in range(len(schedule.ignored)))})"
    unknown = f"""SELECT number, checked_at, {now!r} AS due_at FROM records
                  WHERE checked_at >= max(:plausible, :at) AND {is_wanted}"""
    table = "records"
    due_at = f"checked_at + {schedule.after!r}"
    if schedule.backs_off:
        table = _with_backoff(schedule)
        # With one argument, `min` would be the aggregate function.
        due_at = f"min({', '.join(_due_at(schedule, kind) for kind in schedule.kinds)}, 9e99)"
    known = f"""SELECT number, checked_at, {due_at} AS due_at FROM {table}
                WHERE checked_at < {now - schedule.shortest!r} AND due_at < {now!r} AND {is_wanted}"""
    return unknown, known


def _parameters(schedule: Schedule, **others: object) -> dict[str, object]:
    """For the SQL of `_due_records` and `_due_at`. `at` is where reading goes on in the index."""
    ignored = {f"ignored{index}": number for index, number in enumerate(schedule.ignored)}
    return {"plausible": latest_plausible(), "at": -math.inf, **ignored, **others}


class Refresh:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def due(self, schedule: Schedule, now: float) -> Iterator[str]:
        """The due records that have no job, longest unchecked first. The ledger may be changed while this is read."""
        for records in _due_records(schedule, now):
            query = f"""SELECT checked_at, number FROM ({records}) WHERE (checked_at, number) > (:at, :number)
                        AND {_HAS_NO_JOB} ORDER BY checked_at, number LIMIT {_READ_AT_ONCE}"""
            parameters = _parameters(schedule, number="")
            while rows := self._db.execute(query, parameters).fetchall():
                parameters["at"], parameters["number"] = rows[-1]
                yield from (number for _, number in rows)

    def due_one(self, schedule: Schedule, now: float, number: str) -> tuple[float, str] | None:
        """The time of its last check and its number, if `due` would give a record."""
        unknown, known = _due_records(schedule, now)
        for checked_at, records in (("0", unknown), ("checked_at", known)):
            query = f"SELECT {checked_at}, number FROM ({records}) WHERE number = :number AND {_HAS_NO_JOB}"
            if row := self._db.execute(query, _parameters(schedule, number=number)).fetchone():
                return row[0], row[1]
        return None

    def backlog(self, schedule: Schedule, now: float) -> tuple[int, Overdue | None]:
        """How many records are due, and the most overdue. Failing records count, and gone ones do not."""
        total = 0
        oldest = None
        unknown, known = _due_records(schedule, now)
        for checked_at, records in (("0", unknown), ("checked_at", known)):
            count, *row = self._db.execute(
                f"""SELECT count(*), number, {checked_at}, min(due_at) FROM ({records})
                    WHERE number NOT IN (SELECT number FROM gone WHERE until IS NULL)""",
                _parameters(schedule),
            ).fetchone()
            if count:
                total += count
                oldest = Overdue(*row)
        return total, oldest

    def kinds_due(self, schedule: Schedule, now: float, number: str) -> frozenset[Kind]:
        """The documents that are due, or would come due before the record can be visited again."""
        if not schedule.backs_off:
            return frozenset(schedule.kinds)
        times = self._db.execute(
            f"""SELECT {", ".join(_due_at(schedule, kind) for kind in schedule.kinds)}
                FROM {_with_backoff(schedule)} WHERE number = :number""",
            _parameters(schedule, number=number),
        ).fetchone()
        return frozenset(
            kind for kind, at in zip(schedule.kinds, times, strict=True) if at < now + schedule.shortest
        )

    def least_recently_checked(self) -> tuple[str, float] | None:
        row = self._db.execute(
            "SELECT number, checked_at FROM records ORDER BY checked_at LIMIT 1"
        ).fetchone()
        return (row[0], row[1]) if row else None

    def recently_confirmed(self, count: int) -> list[tuple[str, str | None, str | None]]:
        """The number, paper and source of the records that were checked last and are not gone."""
        return self._db.execute(
            """SELECT number, paper, source FROM records AS r WHERE NOT EXISTS (
                   SELECT 1 FROM gone WHERE number = r.number AND until IS NULL
               ) ORDER BY checked_at DESC LIMIT ?""",
            (count,),
        ).fetchall()

    def mark_checked(
        self, number: str, now: float, source: str, validators: Validators | None = None
    ) -> None:
        """A named source has answered for the bundle."""
        self._db.execute(
            "UPDATE records SET checked_at = ?, source = ?, validators = coalesce(?, validators) WHERE number = ?",
            (now, source, None if validators is None else _encode(validators), number),
        )

    def save_validators(self, number: str, validators: Validators) -> None:
        self._db.execute("UPDATE records SET validators = ? WHERE number = ?", (_encode(validators), number))

    def back_off(self, number: str, now: float, changed: Mapping[Kind, bool]) -> None:
        """Note which documents were checked, and whether each had changed. Comes before `mark_checked`."""
        row = self._db.execute("SELECT checked_at FROM records WHERE number = ?", (number,)).fetchone()
        if row is None:
            return
        checked_at = row[0]
        next_checked_at = now if Kind.BUNDLE in changed else checked_at
        query = "SELECT kind, doublings, lag FROM backoff WHERE record_number = ?"
        saved = {kind: (doublings, lag) for kind, doublings, lag in self._db.execute(query, (number,))}
        rows = []
        for kind in _SCHEDULED_KINDS:
            doublings, lag = saved.get(kind, (0, 0))
            last_check = checked_at + lag
            if kind in changed:
                doublings = 0 if changed[kind] else min(doublings + 1, _MOST_DOUBLINGS)
                last_check = now
            rows.append((number, kind, doublings, last_check - next_checked_at))
        self._db.executemany("REPLACE INTO backoff VALUES (?, ?, ?, ?)", rows)

    def of_month(self, month: str) -> Iterator[str]:
        rows = self._db.execute(
            "SELECT number FROM records WHERE paper > ? AND paper < ?", month_bounds(month)
        )
        return (number for (number,) in rows)

    def incomplete(self) -> Iterator[str]:
        """The records that are held with a bundle alone."""
        rows = self._db.execute(
            """SELECT number FROM records WHERE NOT EXISTS (
                   SELECT 1 FROM documents WHERE name = number AND kind = 'record'
               )"""
        )
        return (number for (number,) in rows)

    def mark_gone(self, number: str, now: float) -> None:
        self._replace_future_times(number, now)
        if self.gone_since(number) is None:
            self._db.execute("REPLACE INTO gone VALUES (?, ?, NULL)", (number, now))

    def mark_returned(self, number: str, now: float) -> None:
        self._replace_future_times(number, now)
        self._db.execute("UPDATE gone SET until = ? WHERE number = ? AND until IS NULL", (now, number))

    def _replace_future_times(self, number: str, now: float) -> None:
        """Those times are unknown, but cannot be later than now."""
        self._db.execute(
            """UPDATE OR REPLACE gone SET since = min(since, ?1), until = min(until, ?1)
               WHERE number = ?2 AND (since > ?3 OR until > ?3)""",
            (now, number, latest_plausible()),
        )

    def gone_since(self, number: str) -> float | None:
        """When the named sources were first found not to have a held record. None if it is not gone."""
        row = self._db.execute(
            "SELECT since FROM gone WHERE number = ? AND until IS NULL", (number,)
        ).fetchone()
        return float(row[0]) if row else None

    def count_gone(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM gone WHERE until IS NULL").fetchone()[0])

    def disappearances(self) -> Iterator[Disappearance]:
        """Every time that a record which is still held was gone, oldest first."""
        rows = self._db.execute("SELECT number, since, until FROM gone ORDER BY since, number")
        return map(Disappearance._make, rows)


def _encode(validators: Validators) -> str:
    return orjson.dumps(validators).decode()
