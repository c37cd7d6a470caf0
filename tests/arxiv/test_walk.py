"""The walk through a month, for those with no metadata."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.simulator import Registry
from tests.support.crawls import numbers

BUNDLES = ("--only", "bundles")


@pytest.fixture
def registry():
    return Registry()


@pytest.mark.parametrize("serials", [[1, 2, *range(63, 71)], range(400, 460)])
def test_a_walk_gets_past_a_gap_that_is_longer_than_the_run_of_misses(mirror, registry, serials):
    for serial in serials:
        registry.add(f"2401.{serial:05}")
    result = mirror.run("backfill", "arxiv:2401", *BUNDLES)
    assert mirror.held() == numbers(registry.papers) and not result.json["notes"]
    assert mirror.run("status").json["missing"] == serials[-1] - len(serials)


def test_runs_with_a_small_limit_still_reach_the_end_of_a_month(mirror, registry):
    for serial in (1, *range(63, 71)):
        registry.add(f"2401.{serial:05}")
    stops = [
        mirror.run("backfill", "arxiv:2401", "--limit", "100", *BUNDLES).json["stopped_by"] for _ in range(3)
    ]
    assert stops == ["limit", "limit", None] and mirror.held() == numbers(registry.papers)


def months_back(count):
    """The middle of this month and of earlier ones, oldest first."""
    days = [datetime.now(UTC).replace(day=15)]
    while len(days) < count:
        days.insert(0, (days[0] - timedelta(days=30)).replace(day=15))
    return days


@pytest.mark.parametrize(
    "position", ["saved", "future", pytest.param("first release", marks=pytest.mark.slow)]
)
def test_new_catches_up_after_a_stop_of_several_months(mirror, registry, position, request):
    days = months_back(5)
    before, walked, *since = (f"{day:%y%m}" for day in days)
    registry.add(f"{before}.00001")
    registry.add(f"{walked}.00001")
    program = (
        request.getfixturevalue("first_release").command if position == "first release" else mirror.program
    )
    mirror.run("backfill", f"arxiv:{walked}", "--miss-run", "2", *BUNDLES, program=program)
    key, value = {
        "saved": ("new_from", f'"{walked}"'),
        "future": ("new_from", f'"{int(walked) + 1000}"'),
        "first release": ("last_good_run", days[2].timestamp()),
    }[position]
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        db.execute("REPLACE INTO meta VALUES (?, ?)", (key, value))
    for month in since:
        registry.add(f"{month}.00001")
    command = ("sync", "--new", "--miss-run", "2", "--refresh-after", "52w")
    mirror.run(*command, "--limit", "5")
    mirror.run(*command)
    assert mirror.held() == numbers(registry.papers[1:])
