"""What a mirror's second year costs in requests and in staleness, on the simulator: `python -m benchmarks.refresh`.

Each night the real `sync` runs, if anything is due. Days pass by moving the ledger's times back.
With `--missing`, it measures the first year of listed papers that Pith never gets.
"""

import argparse
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from random import Random

from mirror_spider.config import Config
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.refresh import Schedule
from mirror_spider.ledger.rows import JobState
from mirror_spider.limits import DAY
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.run.outcomes import Outcome
from mirror_spider.run.report import Report
from mirror_spider.simulator import Registry, Site
from mirror_spider.store.layout import key_for
from mirror_spider.sync.sync import sync

YEAR = 365
CHANGES_A_DAY = 0.02 / 30
#: `--refresh-after` and `--refresh-max`.
CASES = [("30d", "30d"), ("30d", "180d")]


def simulate(folder: Path, count: int, after: str, longest: str) -> tuple[float, list[int]]:
    """The second year's requests for each paper, and the days that each change it found had waited."""
    registry, random = Registry(), Random(0)
    papers = [registry.add(category="cs.AI") for _ in range(count)]
    ledger = folder / "state/ledger.sqlite"
    requests, waited = 0, []
    changed_on: dict[str, tuple[int, bytes]] = {}

    def stored(number: str) -> bytes:
        return (folder / "mirror" / key_for(Kind.BUNDLE, number)).read_bytes()

    with Site(registry, validators=True) as pith, Site(registry) as arxiv:
        options = _options(folder, registry, pith) | {"refresh_after": after, "refresh_max": longest}
        listed = options | {"list": "arxiv:cs.AI", "arxiv_metadata": arxiv.oai_url}
        _sync(Config.model_validate(listed))
        config = Config.model_validate(options)
        for day in range(1, 2 * YEAR + 1):
            registry.today += timedelta(days=1)
            for paper in papers:
                if random.random() < CHANGES_A_DAY:
                    changed_on.setdefault(paper.number, (day, stored(paper.number)))
                    registry.update(paper)
            if not _pass_a_day(ledger, Schedule(config.refresh_after, config.refresh_max or 0)):
                continue
            pith.clear_log()
            _sync(config)
            found = [number for number, (_, before) in changed_on.items() if stored(number) != before]
            delays = [day - changed_on.pop(number)[0] for number in found]
            if day > YEAR:
                # robots.txt is read once a night, whatever the mirror's size.
                requests += len(pith.log) - len(pith.requests("robots.txt"))
                waited += delays
    return requests / count, waited


def simulate_missing(folder: Path, count: int, longest: str, has_metadata: bool) -> tuple[float, float]:
    """The tries and the requests in the first year, for each paper that never appears."""
    registry = Registry()
    held = [registry.add(category="cs.AI") for _ in range(3)]
    missing = [registry.add(category="cs.AI", in_pith=False) for _ in range(count)]
    (folder / "list.txt").write_text("".join(f"{paper.arxiv}\n" for paper in held + missing))
    tries = 0
    with Site(registry) as pith, Site(registry) as arxiv:
        options = _options(folder, registry, pith) | {
            "refresh_max": longest,
            "list": str(folder / "list.txt"),
        }
        if has_metadata:
            options |= {"list": "arxiv:cs.AI", "arxiv_metadata": arxiv.oai_url}
        config = Config.model_validate(options)
        schedule = Schedule(config.refresh_after, config.refresh_max or 0)
        for day in range(YEAR):
            if day == 0 or _pass_a_day(folder / "state/ledger.sqlite", schedule):
                tries += _sync(config).counts[Outcome.NOT_FOUND]
        requests = sum(len(pith.requests(name)) for paper in missing for name in (paper.arxiv, paper.number))
    return tries / count, requests / count


def _options(folder: Path, registry: Registry, pith: Site) -> dict[str, object]:
    return {
        "to": str(folder / "mirror"),
        "state": str(folder / "state"),
        "trust": str(registry.key.write_trust_file(folder / "key.json")),
        "source": pith.url,
        "rate": 0,
    }


def _sync(config: Config) -> Report:
    report = Context.begin("sync", config).carry_out(lambda context: sync(context, []))
    if report.exit_code:
        raise SystemExit(f"A sync failed: {report.summary()}")
    return report


def _pass_a_day(path: Path, schedule: Schedule) -> bool:
    """Whether anything is then due."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE records SET checked_at = checked_at - ?", (DAY,))
        db.execute("UPDATE jobs SET tried_at = tried_at - ?1, due_at = due_at - ?1", (DAY,))
    with closing(Ledger(path, read_only=True)) as ledger:
        now = time.time()
        return ledger.refresh.backlog(schedule, now)[0] > 0 or any(ledger.queue.due(JobState.MISSING, now))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refresh")
    parser.add_argument("--papers", type=int, default=150)
    parser.add_argument("--missing", action="store_true", help="measure papers that never appear")
    arguments = parser.parse_args()
    if arguments.missing:
        _print_missing(arguments.papers)
    else:
        _print_refreshes(arguments.papers)


def _print_missing(count: int) -> None:
    print("| max | numbers from | tries a paper | requests a paper |")
    print("|---|---|---|---|")
    for longest, has_metadata in [("30d", False), ("30d", True), ("180d", False)]:
        with tempfile.TemporaryDirectory() as folder:
            tries, requests = simulate_missing(Path(folder), count, longest, has_metadata)
        route = "metadata" if has_metadata else "resolver"
        print(f"| {longest} | {route} | {tries:.1f} | {requests:.1f} |", flush=True)


def _print_refreshes(count: int) -> None:
    print("| after | max | requests a paper | changes found | days stale: mean | longest |")
    print("|---|---|---|---|---|---|")
    for after, longest in CASES:
        with tempfile.TemporaryDirectory() as folder:
            requests, waited = simulate(Path(folder), count, after, longest)
        print(
            f"| {after} | {longest} | {requests:.1f} | {len(waited)}"
            f" | {statistics.fmean(waited or [0]):.0f} | {max(waited, default=0)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
