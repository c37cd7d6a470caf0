"""Seeded random histories of an origin and a chain of three mirrors.

They have updates, outages, kills, withdrawals, backups, wrong clocks, moved stores and other state folders. The runs
are the real ones, called in this process so that one can be killed at a chosen write. HISTORIES and SEED give a longer
run.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from mirror_spider.audit.audit import audit
from mirror_spider.errors import StoreError
from mirror_spider.follow.follow import follow
from mirror_spider.ledger.database import read_identity
from mirror_spider.limits import DAY, HOUR
from mirror_spider.mirror.state import StateFolder
from mirror_spider.pith import Keyring, Kind, verify
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import PRIVATE, classify, key_for
from mirror_spider.sync.sync import backfill, sync
from mirror_spider.withdraw.restore import restore
from mirror_spider.withdraw.withdraw import withdraw
from tests.histories.evidence import Evidence, is_covered, standing
from tests.histories.views import WORD, check_views
from tests.support.backups import Killed, clock_moved_by, failing_writes
from tests.support.cli import Mirror
from tests.support.damage import write_list

PAPERS = 3
CHAIN = ("primary", "second", "third")
UPSTREAMS = dict(zip(CHAIN[1:], CHAIN, strict=False))
papers = st.integers(0, PAPERS - 1)
mirrors = st.sampled_from(CHAIN)
#: How a run ends early, and after how many writes.
mishaps = st.none() | st.tuples(st.sampled_from([Killed, Killed, StoreError]), st.integers(0, 24))
OUTAGES = {
    "404": faults.status(404),
    "403": faults.status(403),
    "forged": faults.forged(),
    "login": faults.login_page(),
}


class Link(Mirror):
    """A mirror with the default state folder, a `serve` that stays up, and a backup."""

    def __init__(self, home, registry):
        super().__init__(home, registry)
        keys = Keyring.builtin().with_keys(registry.key.public())
        self.verified = cache(lambda body: verify(body, keys, now=None))
        self.state = self._server = None
        #: No run has been killed since the last one that ended.
        self.is_settled = True

    def state_folder(self):
        return StateFolder(self.context("status").config).folder

    def server_address(self):
        if self._server is None:
            self._server = self.start("serve", "--port", "0")
            self._address = urlsplit(json.loads(self._server.stdout.readline())["url"]).netloc
        return self._address

    def stop_serving(self):
        if self._server:
            self._server.kill()
            self._server.communicate()
            self._server = None

    def back_up(self):
        shutil.rmtree(self.home / "backup", ignore_errors=True)
        for name, part in {"store": self.folder, "state": self.state_folder()}.items():
            if part.exists():
                shutil.copytree(part, self.home / "backup" / name, ignore=shutil.ignore_patterns("catalog-*"))
        self._backup_is_settled = self.is_settled

    def restore_backup(self, parts):
        for name, part in {"store": self.folder, "state": self.state_folder()}.items():
            if name in parts:
                shutil.rmtree(part, ignore_errors=True)
                if (self.home / "backup" / name).exists():
                    shutil.copytree(self.home / "backup" / name, part)
        if "store" in parts:
            self.is_settled = self._backup_is_settled


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        homes = {"XDG_STATE_HOME": str(self.home / "state"), "XDG_CACHE_HOME": str(self.home / "cache")}
        self.environment = mock.patch.dict(os.environ, homes)
        self.environment.start()
        self.registry = Registry(papers=0)
        for name in ("alpha", "beta", "gamma")[:PAPERS]:
            self.registry.add(title=f"The {WORD} called {name}")
        self.origin = Site(self.registry, validators=True).start()
        self.stale = Site(self.registry.snapshot()).start()
        self.mirrors = {name: Link(self.home / name, self.registry) for name in CHAIN}
        self.has_begun = False
        #: The mirror that the last step touched.
        self.touched = None
        #: How far the clock is wrong in the next run.
        self.clock_error = 0
        self.steps = 0

    def run(self, name, command, work, mishap=None, **options):
        mirror = self.touched = self.mirrors[name]
        options = {"hints": "none", "wait_outage": "0s", "retry_now": True} | options
        before = Evidence(mirror)
        with (
            failing_writes(mishap[1], mishap[0]) if mishap else nullcontext(),
            clock_moved_by(self.clock_error),
        ):
            report = mirror.context(command, **options).carry_out(work)
        self.clock_error = 0
        after = Evidence(mirror)  # which verifies all that is served
        assert "Internal error" not in str(report.error) or "Killed" in str(report.error)
        finished = report.error is None
        if report.exit_code != 2:
            mirror.is_settled = finished

        for key, document in (*after.stored.items(), *after.published.items()):
            is_new = all(document.raw != body for (_, other), body in before.served().items() if other == key)
            is_current = key == key_for(document.kind, document.name)
            went_back = document.stamp.timestamp() < before.dates.get(key, 0)
            assert not (is_new and is_current and went_back), f"{key} went back"

        still_standing = standing(before.withdrawals, after.lifted)
        for paper in self.registry.papers:
            if is_covered(paper, still_standing):
                served = {
                    what for what in after.served() if paper.number in what[1] or paper.arxiv in what[1]
                }
                assert served <= (set() if finished else before.served().keys()), (
                    "a withdrawn paper is served"
                )
        assert {entry[0] for entry in still_standing} <= {entry[0] for entry in after.withdrawals}
        if command not in ("restore", "follow"):
            assert after.lifted <= before.lifted, "only `restore` and an upstream lift a withdrawal"

        if report.exit_code == 0 and report.status:
            bundles = [key for key in after.stored if classify(key)[0] == Kind.BUNDLE]
            sound = [key for key in bundles if after.stored[key].stamp.timestamp() >= after.dates[key]]
            assert report.status.held == len(sound), "it does not hold what it says"
        return report, after

    def crawl(self, chosen, mishap=None, site=None, **options):
        seeds = [paper.number for paper in chosen]
        options |= {"source": (site or self.origin).url, "refresh_after": "0s"}
        report, after = self.run("primary", "sync", lambda context: sync(context, seeds), mishap, **options)
        for paper in chosen:
            is_held = key_for(Kind.BUNDLE, paper.number) in after.stored
            assert report.exit_code or is_held or is_covered(paper, after.withdrawals)
        return report

    def follow(self, name, mishap=None, upstream=None):
        address = str(self.mirrors[upstream or UPSTREAMS[name]].folder)
        return self.run(name, "follow", lambda context: follow(context, address), mishap)[0]

    @initialize(count=st.integers(1, PAPERS))
    def begin(self, count):
        self.crawl(self.registry.papers[:count])
        for name in UPSTREAMS:
            self.follow(name)
        for mirror in self.mirrors.values():
            mirror.back_up()
        self.has_begun = True

    @invariant()
    def every_view_agrees_with_the_store(self):
        mirror, self.touched = self.touched, None
        self.steps += 1
        if mirror:
            chosen = self.registry.papers[self.steps % PAPERS]
            check_views(mirror, Evidence(mirror), self.registry.papers, chosen, is_settled=mirror.is_settled)

    @rule(paper=papers, others=st.booleans(), mishap=mishaps)
    def update_and_sync(self, paper, others, mishap):
        self.registry.update(self.registry.papers[paper], record=others, citation_record=others)
        self.crawl([self.registry.papers[paper]], mishap)

    @rule(outage=st.sampled_from(sorted(OUTAGES)), mishap=mishaps)
    def sync_in_an_outage(self, outage, mishap):
        self.origin.fail(lambda path: path != "/robots.txt", OUTAGES[outage])
        report = self.crawl(self.registry.papers, mishap)
        self.origin.heal()
        assert not (report.is_good and report.requests), "an outage passed for a good run"

    @rule()
    def sync_from_a_stale_source(self):
        self.crawl(self.registry.papers, site=self.stale)

    @rule(mishap=mishaps)
    def backfill(self, mishap):
        listed = str(write_list(self.mirrors["primary"], self.registry.papers))
        self.run(
            "primary", "backfill", lambda context: backfill(context, [listed]), mishap, source=self.origin.url
        )

    @rule(name=st.sampled_from(CHAIN[1:]), mishap=mishaps)
    def follow_the_upstream(self, name, mishap):
        self.follow(name, mishap)

    @rule()
    def follow_down_the_chain(self):
        for name in UPSTREAMS:
            self.follow(name)
            self.every_view_agrees_with_the_store()

    @rule(name=mirrors, paper=papers, by_arxiv=st.booleans(), no_copy=st.booleans(), mishap=mishaps)
    def withdraw(self, name, paper, by_arxiv, no_copy, mishap):
        paper = self.registry.papers[paper]
        seeds = [paper.arxiv if by_arxiv else paper.number]
        report, after = self.run(
            name, "withdraw", lambda context: withdraw(context, seeds), mishap, no_copy=no_copy
        )
        if report.exit_code == 0:
            assert is_covered(paper, after.withdrawals) and not any(
                paper.number in key for _, key in after.served()
            )

    @rule(name=mirrors, no_copy=st.booleans(), mishap=mishaps)
    def lift(self, name, no_copy, mishap):
        if seeds := sorted(entry[0] for entry in Evidence(self.mirrors[name]).withdrawals)[:1]:
            self.run(name, "restore", lambda context: restore(context, seeds), mishap, no_copy=no_copy)

    @rule(name=mirrors, mishap=mishaps)
    def repair(self, name, mishap):
        self.run(name, "audit", audit, mishap, repair=True, offline=True)

    @rule(name=mirrors)
    def back_up(self, name):
        self.mirrors[name].back_up()

    @rule(name=mirrors, parts=st.sampled_from([("store",), ("state",), ("store", "state")]))
    def restore_backup(self, name, parts):
        self.touched = self.mirrors[name]
        self.touched.restore_backup(parts)

    @rule(name=mirrors, part=st.sampled_from(["state", "ledger's content", "private folder"]))
    def lose(self, name, part):
        mirror = self.touched = self.mirrors[name]
        state = mirror.state_folder()
        if part != "ledger's content":
            shutil.rmtree(state if part == "state" else mirror.folder / PRIVATE, ignore_errors=True)
        elif state.exists():
            (state / "ledger.sqlite").write_bytes(b"not a database" * 500)

    @rule(error=st.sampled_from([3650 * DAY, 2 * DAY, -HOUR]))
    def set_the_clock_wrong(self, error):
        self.clock_error = error

    @rule(name=mirrors)
    def move_the_store(self, name):
        mirror = self.touched = self.mirrors[name]
        had_a_ledger = read_identity(mirror.state_folder() / "ledger.sqlite").store == str(mirror.folder)
        mirror.stop_serving()
        mirror.move(mirror.home / f"moved-{self.steps}")
        assert not had_a_ledger or (mirror.state_folder() / "ledger.sqlite").exists(), "it has lost its state"

    @rule(name=mirrors)
    def change_the_state_folder(self, name):
        mirror = self.touched = self.mirrors[name]
        mirror.stop_serving()
        mirror.state = None if mirror.state else mirror.home / "other-state"

    def teardown(self):
        try:
            if self.has_begun and sys.exception() is None:
                self.converge()
        finally:
            for mirror in self.mirrors.values():
                mirror.stop_serving()
            self.origin.stop()
            self.stale.stop()
            self.environment.stop()
            shutil.rmtree(self.home)

    def converge(self):
        """Once the faults stop, each mirror has the origin's present of all that is not withdrawn on the way to it."""
        self.clock_error = 0
        last_crawl = self.crawl(
            self.registry.papers, forget_list=["lost"]
        )  # work left in another state folder
        for report in (last_crawl, *map(self.follow, UPSTREAMS)):
            assert report.exit_code == 0, (report.failures, report.alarms, report.error, report.problems)
            assert report.status.current_as_of_age < HOUR
        evidence = {name: Evidence(mirror) for name, mirror in self.mirrors.items()}
        for paper in self.registry.papers:
            for name, upstream in UPSTREAMS.items():
                if is_covered(paper, standing(evidence[upstream].withdrawals, evidence[name].lifted)):
                    assert is_covered(paper, evidence[name].withdrawals), "a withdrawal was not passed on"
            for each in evidence.values():
                if is_covered(paper, each.withdrawals):
                    break
                bundle, record = (
                    each.stored[key_for(kind, paper.number)] for kind in (Kind.BUNDLE, Kind.RECORD)
                )
                assert bundle.json()["state"] == json.loads(self.registry.bundle(paper))["state"]
                assert record.raw == self.registry.record(paper)
                assert key_for(Kind.CITATION_RECORD, paper.arxiv) in each.stored
        for mirror in self.mirrors.values():
            found = mirror.context("audit").carry_out(audit).details.result.faults
            # No source serves a replaced copy, so a restore may lose those for good. The audit must say so.
            assert [fault for fault in found if not fault.key.startswith("history/")] == []


@pytest.mark.parametrize(("first_seed", "count"), [(1, 4), pytest.param(2, 40, marks=pytest.mark.slow)])
@pytest.mark.timeout(0 if "HISTORIES" in os.environ else 600)
def test_no_history_loses_revives_or_rolls_back_a_paper(first_seed, count):
    options = settings(
        max_examples=int(os.environ.get("HISTORIES", count)),
        stateful_step_count=14,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        derandomize=False,
    )
    run_state_machine_as_test(seed(int(os.environ.get("SEED", first_seed)))(Histories), settings=options)
