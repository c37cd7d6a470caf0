"""Timing commands, and printing what they cost as a Markdown table."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    #: Of the command and all its processes.
    cpu_seconds: float
    #: Of the largest process.
    peak_megabytes: float


def timed(*command: object) -> Cost:
    os.sync()  # No command pays for the unwritten files of an earlier one.
    launcher = [sys.executable, "-S", str(Path(__file__).with_name("launch.py"))]
    done = subprocess.run([*launcher, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(
            f"{' '.join(map(str, command))}\nended with {done.returncode}:\n{done.stderr[-3000:]}"
        )
    return Cost(**json.loads(done.stdout))


def median(rounds: int, attempt: Callable[[], Cost]) -> Cost:
    costs = [astuple(attempt()) for _ in range(rounds)]
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_cells(*columns)
    print_cells(*["---"] * len(columns))


def print_cells(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_cost_header(title: str) -> None:
    print_header(title, "work", "bundles", "seconds", "a second", "CPU ms a bundle", "peak MB", "ratio")


def print_cost(work: str, bundles: int, cost: Cost, ratio: str = "") -> None:
    print_cells(
        work,
        f"{bundles:,}",
        f"{cost.seconds:.1f}",
        f"{bundles / cost.seconds:,.0f}",
        f"{1000 * cost.cpu_seconds / bundles:.3f}",
        f"{cost.peak_megabytes:.0f}" if cost.peak_megabytes else "",
        ratio,
    )
