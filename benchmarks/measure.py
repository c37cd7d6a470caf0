"""Timing contenders in turn, and printing their medians."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


@dataclass(frozen=True)
class Contender:
    name: str
    bundles: int
    #: Does the work once from a clean start, checks that the result is complete, and gives what it cost.
    attempt: Callable[[], Cost]


@dataclass(frozen=True)
class Score:
    bundles: int
    median: Cost

    @property
    def rate(self) -> float:
        return self.bundles / self.median.seconds


def timed(*command: object) -> Cost:
    os.sync()  # nobody pays for an earlier contender's unwritten files
    launcher = [sys.executable, "-S", str(Path(__file__).with_name("launch.py"))]
    done = subprocess.run([*launcher, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(
            f"{' '.join(map(str, command))}\nended with {done.returncode}:\n{done.stderr[-3000:]}"
        )
    return Cost(**json.loads(done.stdout))


def compete(title: str, contenders: Sequence[Contender], rounds: int) -> list[Score]:
    print(f"\n## {title}\n", flush=True)
    costs: list[list[Cost]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, own in zip(contenders, costs, strict=True):
            own.append(contender.attempt())
    print(
        "| contender | bundles | seconds (range) | a second | CPU ms a bundle | peak MB |\n|---|---|---|---|---|---|"
    )
    scores = []
    for contender, own in zip(contenders, costs, strict=True):
        seconds = [cost.seconds for cost in own]
        cpu = statistics.median(cost.cpu_seconds for cost in own)
        score = Score(
            contender.bundles, Cost(statistics.median(seconds), cpu, max(c.peak_megabytes for c in own))
        )
        scores.append(score)
        each = f"{score.rate:,.0f} | {1000 * cpu / score.bundles:.2f}" if score.bundles else "- | -"
        print(
            f"| {contender.name} | {score.bundles:,} | {score.median.seconds:.2f}"
            f" ({min(seconds):.2f}-{max(seconds):.2f}) | {each} | {score.median.peak_megabytes:.0f} |"
        )
    print(flush=True)
    return scores


def ratio(what: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    verdict = ""
    if at_least is not None:
        verdict = f" (target: at least {at_least:g}; {'met' if value >= at_least else 'MISSED'})"
    elif at_most is not None:
        verdict = f" (target: at most {at_most:g}; {'met' if value <= at_most else 'MISSED'})"
    print(f"- {what}: {value:.2f}{verdict}", flush=True)
