"""What is measured. A case in `ROWS` prints rows of the main table, and any other prints a table of its own."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    Cost,
    median,
    print_cells,
    print_cost,
    print_cost_header,
    print_header,
    timed,
)
from benchmarks.stage import DEFAULT_LAYOUT, EQUAL_WORK, RCLONE, Stage, Target, delete_gently
from mirror_spider.limits import LIMITS

#: The distance alone sets rclone's rate from a far upstream, so a few bundles show it.
_FEW_BUNDLES = 1000


def _to_verifying(stage: Stage, count: int, cost: Cost) -> str:
    return f"{cost.cpu_seconds / stage.verifying(count).cpu_seconds:.2f} of the CPU time of verifying"


def verifying(stage: Stage, sizes: Namespace) -> None:
    print_cost("`pith.verify` alone, in one process", sizes.bundles, stage.verifying(sizes.bundles))


def backfill(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    cost = median(sizes.rounds, lambda: stage.load(count))
    print_cost("`backfill` to a folder", count, cost, _to_verifying(stage, count, cost))


def follow(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    cost = median(sizes.rounds, lambda: stage.follow(stage.target(), stage.upstream(count), count))
    print_cost("`follow` to a folder", count, cost, _to_verifying(stage, count, cost))


def follow_far(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    few = min(count, _FEW_BUNDLES)
    far = stage.far_away(stage.upstream(count), 0.05, LIMITS.connections)
    ours = median(sizes.rounds, lambda: stage.follow(stage.target(), far, count))
    rclone = median(sizes.rounds, lambda: stage.rclone(stage.target(), far, few, LIMITS.connections))
    ratio = (count / ours.seconds) / (few / rclone.seconds)
    print_cost("`follow` to a folder, upstream 50 ms away", count, ours, f"{ratio:.1f} times rclone's rate")
    print_cost("the same with `rclone copy`", few, rclone)


def follow_bucket(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    url = stage.upstream(count)
    connections = 2 * LIMITS.store_connections
    ours = median(sizes.rounds, lambda: stage.follow(stage.far_bucket(), url, count))
    rclone = median(sizes.rounds, lambda: stage.rclone(stage.far_bucket(), url, count, connections))
    ratio = rclone.seconds / ours.seconds
    print_cost("`follow` to a bucket 30 ms away", count, ours, f"{ratio:.2f} of rclone's rate")
    print_cost("the same with `rclone copy`", count, rclone)


def search(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    for work, with_ledger in (("the first `search`", True), ("the same without the ledger", False)):
        cost = median(sizes.rounds, partial(stage.first_search, stage.mirror_of(count), with_ledger))
        print_cost(work, count, cost, _to_verifying(stage, count, cost))


def audit(stage: Stage, sizes: Namespace) -> None:
    count = sizes.bundles
    mirror = stage.mirror_of(count)
    whole = median(sizes.rounds, lambda: timed(*stage.command("audit", mirror)))
    print_cost("`audit`", count, whole, _to_verifying(stage, count, whole))
    fixity = median(sizes.rounds, lambda: timed(*stage.command("audit", mirror, "--fixity")))
    rclone = median(sizes.rounds, lambda: timed(*RCLONE, "hashsum", "sha256", mirror.folder))
    ratio = fixity.cpu_seconds / rclone.cpu_seconds
    print_cost("`audit --fixity`", count, fixity, f"{ratio:.2f} of rclone's CPU time")
    print_cost("`rclone hashsum sha256`", count, rclone)


def disk(stage: Stage, sizes: Namespace) -> None:
    """The source stays on tmpfs. The mirrors and their state folders are on the disk."""
    count = sizes.bundles // 4
    print_cost_header(f"On the disk of {sizes.disk}")
    folder = Path(tempfile.mkdtemp(dir=sizes.disk))
    try:
        loaded = Target(folder / "loaded")
        cost = timed(*stage.backfill(loaded, count, EQUAL_WORK))
        stage.require_complete(loaded, count)
        print_cost("`backfill`", count, cost, _to_verifying(stage, count, cost))
        for work, layout in (("`follow`", EQUAL_WORK), ("`follow`, default layout", DEFAULT_LAYOUT)):
            follower = Target(Path(tempfile.mkdtemp(dir=folder)))
            cost = timed(*stage.command("follow", follower, stage.upstream(count), *layout))
            stage.require_complete(follower, count)
            print_cost(work, count, cost, _to_verifying(stage, count, cost))
    finally:
        delete_gently(folder)


def memory(stage: Stage, sizes: Namespace) -> None:
    few = sizes.large // 10
    small = _every_command(stage, few)
    large = _every_command(stage, sizes.large)
    print_header(
        "At ten times the size", "seconds, peak MB", f"{few:,} bundles", f"{sizes.large:,} bundles", "memory"
    )
    for work in small:
        cells = [f"{cost.seconds:.1f}, {cost.peak_megabytes:.0f}" for cost in (small[work], large[work])]
        print_cells(work, *cells, f"{large[work].peak_megabytes / small[work].peak_megabytes:.2f} times")


def _every_command(stage: Stage, count: int) -> dict[str, Cost]:
    loading = stage.load(count)
    mirror = stage.mirror_of(count)
    follower = stage.target()
    following = stage.command("follow", follower, stage.upstream(count), *EQUAL_WORK)
    costs = {
        "`backfill`": loading,
        "`follow`": timed(*following),
        "`follow` with no change": timed(*following),
        "the first `search`": stage.first_search(mirror, with_ledger=True),
        "`audit`": timed(*stage.command("audit", mirror)),
        "`audit --fixity`": timed(*stage.command("audit", mirror, "--fixity")),
    }
    stage.check_and_delete(follower, count)
    return costs


ROWS = (verifying, backfill, follow, follow_far, follow_bucket, search, audit)
CASES = {case.__name__.replace("_", "-"): case for case in (*ROWS, disk, memory)}
