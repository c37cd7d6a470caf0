"""What reading a mirror costs: python -m benchmarks.reading [--records N] [--folder DIR].

Two mirrors are loaded, one with a tenth of the records, so that growth in time or memory shows.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, median, timed
from mirror_spider.simulator import Registry, SigningKey
from tests.support.cli import COMMAND
from tests.support.nginx import running_nginx

_FULL_MIRROR = 1_500_000
CITATIONS = 10


def _median(rounds: int, *command: object) -> Cost:
    return median(rounds, lambda: timed(*command))


def mirror_options(home: Path) -> tuple[object, ...]:
    return "--to", home / "mirror", "--state", home / "state", "--trust", home / "key.json"


def load(home: Path, registry: Registry, count: int, source: str) -> Cost:
    home.mkdir()
    (home / "list.txt").write_text("".join(f"{paper.number}\n" for paper in registry.papers[:count]))
    registry.key.write_trust_file(home / "key.json")
    quickly = ("--source", source, "--rate", "0", "--workers", "2", "--layout", "well-known", "-q")
    return timed(COMMAND, "backfill", home / "list.txt", *quickly, *mirror_options(home))


def measure(home: Path, registry: Registry, count: int, rounds: int) -> dict[str, Cost]:
    mirror, paper = mirror_options(home), registry.papers[count // 2]
    costs = {
        "first reading": timed(COMMAND, "list", "--limit", "0", *mirror),
        "start-up (`--version`)": _median(rounds, COMMAND, "--version"),
        "`search`, a title": _median(rounds, COMMAND, "search", paper.title, *mirror),
        "`search`, a word of every record": _median(rounds, COMMAND, "search", "simulated", *mirror),
        "`show`": _median(rounds, COMMAND, "show", paper.arxiv, *mirror),
        "`list --csv`": timed(COMMAND, "list", "--csv", *mirror),
        "`changes`": timed(COMMAND, "changes", *mirror),
    }
    for form in ("bagit", "csv", "parquet"):
        costs[f"`export --as {form}`"] = timed(COMMAND, "export", home / form, "--as", form, *mirror)
        if form == "csv" and (home / "csv/papers.csv").read_bytes().count(b"\n") != count + 1:
            sys.exit("The export does not hold every record.")
        shutil.rmtree(home / form)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="make the temporary folder here")
    options = parser.parse_args()
    os.environ["MIRROR_SPIDER_CONFIG"] = os.devnull
    counts = (options.records // 10, options.records)
    registry = Registry(
        options.records, 1, SigningKey(seed=1), citations=CITATIONS, origin="http://127.0.0.1:0"
    )
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name).resolve()
        folder.chmod(0o755)  # nginx may read as another user
        site = registry.write_tree(folder / "site")
        with running_nginx(site, folder / "nginx", directives="", access_log=False) as source:
            loads = {n: load(folder / str(n), registry, n, source) for n in counts}
        shutil.rmtree(site)  # so that 100,000 records and their bag fit into 14 GB
        small, large = (
            {"backfill": loads[n], **measure(folder / str(n), registry, n, options.rounds)} for n in counts
        )
        size = sum(
            path.stat().st_size for path in (folder / str(options.records) / "state").glob("catalog-*")
        )

    print(f"| seconds, CPU seconds, peak MB | {counts[0]:,} records | {counts[1]:,} records |\n|---|---|---|")
    for what in large:
        cells = (
            f"{c.seconds:.2f}, {c.cpu_seconds:.2f}, {c.peak_megabytes:.0f}"
            for c in (small[what], large[what])
        )
        print(f"| {what} | {' | '.join(cells)} |")
    print()
    each = size / options.records
    print(
        f"- catalog: {each:,.0f} bytes a record, so {each * _FULL_MIRROR / 1e9:.1f} GB for {_FULL_MIRROR:,}"
    )


if __name__ == "__main__":
    main()
