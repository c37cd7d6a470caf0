"""What `snapshot` and `compare` cost, beside `list --csv`: python -m benchmarks.snapshots [--records N] [--folder DIR].

Each is measured at a tenth of the records too, so that growth in time or memory shows.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, median, print_cells, print_header, timed
from benchmarks.reading import CITATIONS, load, mirror_options
from mirror_spider.simulator import Registry, SigningKey
from mirror_spider.store.layout import FEED_FILES, FEED_HEAD
from mirror_spider.text import size
from tests.support.cli import COMMAND
from tests.support.nginx import running_nginx


def crawl(home: Path, registry: Registry, count: int) -> None:
    """The registry signs and dates its documents anew each time, as Pith does."""
    site = registry.write_tree(home.with_name("site"))
    with running_nginx(site, home.with_name("nginx"), directives="", access_log=False) as source:
        load(home, registry, count, source)
    shutil.rmtree(site)


def keep_only_feed(home: Path) -> Path:
    """`compare` reads nothing else of the other mirror, and three whole mirrors may not fit on the disk."""
    served = home.with_name(f"{home.name}-feed")
    (served / FEED_HEAD).parent.mkdir(parents=True)
    for key in (FEED_HEAD, FEED_FILES):
        (home / "mirror" / key).rename(served / key)
    shutil.rmtree(home)
    return served


def compare(home: Path, served: Path, rounds: int) -> tuple[Cost, str]:
    """The cost, and the traffic of one comparison. It fails unless `compare` finds the mirrors the same."""
    logs = served.with_name(f"{served.name}-nginx")
    with running_nginx(served, logs, directives="") as url:
        cost = median(rounds, lambda: timed(COMMAND, "compare", url, "--rate", "0", *mirror_options(home)))
    sizes = [int(line.split()[9]) for line in (logs / "access.log").read_text().splitlines()]
    return cost, f"{len(sizes) // rounds:,} requests, {size(sum(sizes) / rounds)}"


def measure(folder: Path, count: int, rounds: int) -> dict[str, tuple[Cost, str]]:
    folder.mkdir()
    registry = Registry(count, 1, SigningKey(seed=1), citations=CITATIONS, origin="http://127.0.0.1:0")
    home = folder / "primary"
    options = mirror_options(home)
    crawl(folder / "independent", registry, count)
    independent = keep_only_feed(folder / "independent")
    crawl(home, registry, count)
    (folder / "follower").mkdir()
    shutil.copy(home / "key.json", folder / "follower")
    timed(COMMAND, "follow", home / "mirror", "--layout", "well-known", *mirror_options(folder / "follower"))
    follower = keep_only_feed(folder / "follower")
    timed(COMMAND, "list", "--limit", "0", *options)  # this builds the catalog

    def snapshot() -> Cost:
        (folder / "snapshot.txt").unlink(missing_ok=True)
        return timed(COMMAND, "snapshot", folder / "snapshot.txt", *options)

    costs = {
        "`list --csv`": (median(rounds, lambda: timed(COMMAND, "list", "--csv", *options)), ""),
        "`snapshot`": (median(rounds, snapshot), size((folder / "snapshot.txt").stat().st_size)),
        "`compare` with a follower": compare(home, follower, rounds),
        "`compare` with an independent mirror": compare(home, independent, 1),
    }
    shutil.rmtree(folder)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snapshots")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="make the temporary folder here")
    options = parser.parse_args()
    os.environ["MIRROR_SPIDER_CONFIG"] = os.devnull
    print_header("Snapshots", "work", "records", "seconds", "CPU seconds", "peak MB", "written or fetched")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)  # nginx may read as another user
        for count in (options.records // 10, options.records):
            for work, (cost, traffic) in measure(folder / str(count), count, options.rounds).items():
                times = (f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}")
                print_cells(work, f"{count:,}", *times, f"{cost.peak_megabytes:.0f}", traffic)


if __name__ == "__main__":
    main()
