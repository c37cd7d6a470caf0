"""What is measured, and the target for each."""

import sqlite3
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import closing

from benchmarks.measure import Contender, Cost, compete, ratio, timed
from benchmarks.stage import DEFAULT_LAYOUT, EQUAL_WORK, Stage, Target

_RCLONE_CONNECTIONS = 32
_LEDGER_RECORDS = 2_000_000


def _backfill(stage: Stage, sizes: Namespace, in_minio: bool) -> None:
    count, place = sizes.bundles, "MinIO" if in_minio else "a folder"
    slow = sizes.slow_bundles if in_minio else count
    ours, baseline, rclone, _ = compete(
        f"backfill to {place}",
        [
            stage.copier("mirror-spider", count, in_minio, lambda to: stage.backfill(to, count, EQUAL_WORK)),
            stage.copier("baseline", slow, in_minio, lambda to: stage.baseline(to, slow)),
            stage.copier(
                "rclone",
                count,
                in_minio,
                lambda to: stage.rclone(to, stage.origin, count, _RCLONE_CONNECTIONS),
            ),
            stage.copier(
                "mirror-spider, default layout",
                slow,
                in_minio,
                lambda to: stage.backfill(to, slow, DEFAULT_LAYOUT),
            ),
        ],
        sizes.rounds,
    )
    ratio("to the baseline", ours.rate / baseline.rate, at_least=3 if in_minio else 4)
    ratio("to rclone", ours.rate / rclone.rate, at_least=None if in_minio else 0.25)


def backfill_folder(stage: Stage, sizes: Namespace) -> None:
    _backfill(stage, sizes, in_minio=False)


def backfill_minio(stage: Stage, sizes: Namespace) -> None:
    _backfill(stage, sizes, in_minio=True)


def _follow(stage: Stage, sizes: Namespace, in_minio: bool) -> None:
    count, slow, place = sizes.bundles, sizes.slow_bundles, "MinIO" if in_minio else "a folder"
    upstream = stage.mirror_of(count).folder
    near, far = stage.serve(upstream), stage.serve_far_away(upstream)
    contenders = [
        stage.copier(
            "mirror-spider", count, in_minio, lambda to: stage.command("follow", to, far, *EQUAL_WORK)
        ),
        stage.copier("rclone", slow, in_minio, lambda to: stage.rclone(to, far, slow, 8)),
        stage.copier(
            "rclone, no delay or limit",
            count,
            in_minio,
            lambda to: stage.rclone(to, near, count, _RCLONE_CONNECTIONS),
        ),
    ]
    if not in_minio:
        contenders.append(
            stage.copier(
                "mirror-spider, default layout", count, False, lambda to: stage.command("follow", to, far)
            )
        )
    ours, rclone, unlimited, *_ = compete(f"first follow to {place}, 50 ms away", contenders, sizes.rounds)
    ratio("to rclone", ours.rate / rclone.rate, at_least=1.5 if in_minio else 5)
    ratio("to rclone with no limit", ours.rate / unlimited.rate)


def follow_folder(stage: Stage, sizes: Namespace) -> None:
    _follow(stage, sizes, in_minio=False)


def follow_minio(stage: Stage, sizes: Namespace) -> None:
    _follow(stage, sizes, in_minio=True)


def no_change(stage: Stage, sizes: Namespace) -> None:
    contenders = []
    for count in (sizes.large, sizes.large // 100):
        url, target = stage.serve(stage.mirror_of(count).folder), stage.target()
        command = stage.command("follow", target, url, *EQUAL_WORK)
        timed(*command)
        stage.require_complete(target, count)
        contenders.append(Contender("mirror-spider", count, lambda command=command: timed(*command)))
        if count == sizes.large:
            recheck = stage.rclone(target, url, count, _RCLONE_CONNECTIONS, recheck=True)
            contenders.append(Contender("rclone", count, lambda command=recheck: timed(*command)))
    large, rclone, small = compete("follow with no change", contenders, sizes.rounds)
    ratio("to rclone's recheck", large.rate / rclone.rate, at_least=10)
    ratio("time, large to small", large.median.seconds / small.median.seconds, at_most=1.25)


def audit(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    equal, default = stage.mirror_of(count), stage.mirror_of(count, DEFAULT_LAYOUT)

    def floor() -> Cost:
        seconds = float(
            subprocess.check_output([sys.executable, "-m", "benchmarks.floor", equal.folder, "2"])
        )
        return Cost(seconds, 2 * seconds, 0)

    ours, least, _ = compete(
        "audit of a folder",
        [
            Contender("mirror-spider", count, lambda: timed(*stage.command("audit", equal))),
            Contender("signatures and digests alone", count, floor),
            Contender(
                "mirror-spider, default layout", count, lambda: timed(*stage.command("audit", default))
            ),
        ],
        sizes.rounds,
    )
    ratio("to signatures and digests alone", ours.rate / least.rate, at_least=0.6)


def scale(stage: Stage, sizes: Namespace) -> None:
    small, large = compete(
        "backfill to a folder, at two sizes",
        [
            stage.copier(
                "mirror-spider", count, False, lambda to, count=count: stage.backfill(to, count, EQUAL_WORK)
            )
            for count in (sizes.large // 10, sizes.large)
        ],
        sizes.rounds,
    )
    ratio("time a bundle", small.rate / large.rate, at_most=1.25)
    ratio("memory", large.median.peak_megabytes / small.median.peak_megabytes, at_most=1.5)
    ratio("largest process, MB", large.median.peak_megabytes, at_most=300)


def ledger(stage: Stage, sizes: Namespace) -> None:
    empty, full = stage.target(), stage.target()
    for target in (empty, full):
        timed(*stage.backfill(target, 1, EQUAL_WORK), "--limit", "0")
        timed(*stage.command("sync", target, "--source", stage.origin, "--limit", "1"))
    _fill_ledger(full)
    for name, given in (("status", []), ("sync", ["--source", stage.origin])):
        few, many = compete(
            f"{name}, with nothing due",
            [
                Contender(label, 0, lambda command=stage.command(name, target, *given): timed(*command))  # noqa: B008
                for label, target in (
                    ("a ledger of 1 record", empty),
                    (f"of {_LEDGER_RECORDS:,} records", full),
                )
            ],
            sizes.rounds,
        )
        ratio("time", many.median.seconds / few.median.seconds, at_most=2)


def _fill_ledger(target: Target) -> None:
    """Rows like a real mirror's, checked over the last 20 days. The store stays empty: neither command reads it."""
    with closing(sqlite3.connect(target.home / "state/ledger.sqlite")) as db, db:
        db.execute("PRAGMA cache_size = -1000000")
        db.execute(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
               INSERT INTO records (number, paper, paper_version, category, hints, added_at, checked_at)
               SELECT printf('%026d', i), printf('%04d.%05d', 1501 + i / 20000, i % 20000), 1, 'cs.' || (i % 150),
                      printf('%0130d', i), :now - i * 15, :now - (i % 1728000) FROM n""",
            {"count": _LEDGER_RECORDS, "now": time.time()},
        )
        db.execute(
            """INSERT OR IGNORE INTO documents (name, kind, digest, version, stamp, size, key_id, in_feed)
               SELECT number, 'bundle', randomblob(32), hex(randomblob(16)), 0, 13000, 'key', 1 FROM records"""
        )


CASES = {
    case.__name__.replace("_", "-"): case
    for case in (
        backfill_folder,
        backfill_minio,
        follow_folder,
        follow_minio,
        no_change,
        audit,
        scale,
        ledger,
    )
}
