"""Seeded random histories of an origin, a primary and a follower: updates, outages, kills, withdrawals and restores.

The runs are the real ones, called in this process so that one can be killed at a chosen write. What store, ledger and
feed attest is read here from their files, not through the code under test. HISTORIES and SEED give a longer run.
"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing, nullcontext, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from mirror_spider.audit.audit import audit
from mirror_spider.errors import StoreError
from mirror_spider.follow.follow import follow
from mirror_spider.pith import Keyring, Kind, verify
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.store.layout import (
    BUNDLES,
    FEED_HEAD,
    PRIVATE,
    WITHDRAWALS,
    Role,
    classify,
    key_for,
    kind_in,
)
from mirror_spider.sync.sync import backfill, sync
from mirror_spider.withdraw.restore import restore
from mirror_spider.withdraw.withdraw import withdraw
from tests.support.backups import Backup, Killed, failing_writes
from tests.support.cli import Mirror
from tests.support.damage import documents, write_list
from tests.support.feeds import feed_contents

PAPERS = 3
papers = st.integers(0, PAPERS - 1)
mirrors = st.sampled_from(["primary", "follower"])
#: How a run ends early, and after how many writes.
mishaps = st.none() | st.tuples(st.sampled_from([Killed, Killed, StoreError]), st.integers(0, 24))
OUTAGES = {
    "404": faults.status(404),
    "403": faults.status(403),
    "forged": faults.forged(),
    "login": faults.login_page(),
}


class Evidence:
    """What a mirror's store, ledger and feed show at one moment."""

    def __init__(self, mirror, keys):
        self.stored = {}
        for key, body in documents(mirror).items():
            role, name = classify(key)
            if role != Role.STATE:
                self.stored[key] = verify(body, keys, now=None, kind=kind_in(role))
                assert self.stored[key].name == name
        self.published = {}
        lists = [mirror.store.read(WITHDRAWALS)]
        if head := mirror.store.read(FEED_HEAD):
            contents = feed_contents(mirror.store).items()
            self.published = {key_for(*what): verify(body, keys, now=None) for what, body in contents}
            if reference := json.loads(head).get("withdrawals"):
                lists.append(mirror.store.read(BUNDLES + reference["path"]))
        self.dates = {}
        ledger = mirror.state / "ledger.sqlite"
        with (
            suppress(sqlite3.DatabaseError),
            closing(sqlite3.connect(f"file:{ledger}?mode=rw", uri=True)) as db,
        ):
            meta = dict(db.execute("SELECT key, value FROM meta"))
            lists.append(json.loads(meta.get("withdrawals", "[0, null]"))[1])
            if head and json.loads(head)["mirror_id"] in meta.get("mirror_id", ""):
                rows = db.execute("SELECT kind, name, stamp FROM documents")
                self.dates = {key_for(kind, name): stamp for kind, name, stamp in rows}
        for key, document in (*self.stored.items(), *self.published.items()):
            self.dates[key] = max(self.dates.get(key, 0), document.stamp.timestamp())
        lists = [json.loads(text) for text in lists if text]
        self.lifted = {(item["target"], item["at"]) for each in lists for item in each.get("lifted", ())}
        self.withdrawals = {
            (item["target"], item["at"]) for each in lists for item in each["withdrawals"]
        } - self.lifted

    def served(self):
        return {
            (place, key): document.raw
            for place in ("stored", "published")
            for key, document in getattr(self, place).items()
        }


def is_covered(paper, withdrawals):
    return any(target in (paper.number, f"arxiv:{paper.arxiv}") for target, _ in withdrawals)


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.registry = Registry(papers=PAPERS)
        self.keys = Keyring.builtin().with_keys(self.registry.key.public())
        self.origin = Site(self.registry, validators=True).start()
        self.stale = Site(self.registry.snapshot()).start()
        self.mirrors = {name: Mirror(self.home / name, self.registry) for name in ("primary", "follower")}
        self.backups = {}

    def run(self, name, command, work, mishap=None, **options):
        mirror = self.mirrors[name]
        options = {"hints": "none", "wait_outage": "0s", "retry_now": True} | options
        before = Evidence(mirror, self.keys)
        with failing_writes(mishap[1], mishap[0]) if mishap else nullcontext():
            report = mirror.context(command, **options).carry_out(work)
        after = Evidence(mirror, self.keys)  # which verifies all that is served
        assert "Internal error" not in str(report.error) or "Killed" in str(report.error)

        for key, document in (*after.stored.items(), *after.published.items()):
            is_new = all(document.raw != body for (_, other), body in before.served().items() if other == key)
            is_current = key == key_for(document.kind, document.name)
            assert not (is_new and is_current and document.stamp.timestamp() < before.dates.get(key, 0)), (
                f"{key} went back"
            )
        standing = before.withdrawals - after.lifted
        finished = report.error is None
        for paper in self.registry.papers:
            if is_covered(paper, standing):
                served = {
                    what for what in after.served() if paper.number in what[1] or paper.arxiv in what[1]
                }
                assert served <= (set() if finished else before.served().keys()), (
                    "a withdrawn paper is served"
                )
        assert standing <= after.withdrawals or {t for t, _ in standing} <= {t for t, _ in after.withdrawals}
        if command not in ("restore", "follow"):
            assert after.lifted <= before.lifted, "only `restore` and an upstream lift a withdrawal"
        if report.exit_code == 0 and report.status:
            bundles = [key for key in after.stored if classify(key)[0] == Role.BUNDLE]
            sound = [key for key in bundles if after.stored[key].stamp.timestamp() >= after.dates[key]]
            assert report.status.held == len(sound), "it does not hold what it says"
        return report, after

    def crawl(self, chosen, mishap=None, site=None):
        seeds = [paper.number for paper in chosen]
        options = {"source": (site or self.origin).url, "refresh_after": "0s"}
        report, after = self.run("primary", "sync", lambda context: sync(context, seeds), mishap, **options)
        for paper in chosen:
            is_held = key_for(Kind.BUNDLE, paper.number) in after.stored
            assert report.exit_code or is_held or is_covered(paper, after.withdrawals)
        return report

    @initialize(count=st.integers(1, PAPERS))
    def begin(self, count):
        self.crawl(self.registry.papers[:count])
        self.follow(None)
        for name in self.mirrors:
            self.back_up(name)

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

    @rule(mishap=mishaps)
    def follow_the_primary(self, mishap):
        self.follow(mishap)

    def follow(self, mishap):
        upstream = str(self.mirrors["primary"].folder)
        return self.run(
            "follower", "follow", lambda context: follow(context, upstream), mishap, apply_withdrawals=True
        )[0]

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

    @rule(name=mirrors, mishap=mishaps)
    def lift(self, name, mishap):
        if seeds := sorted(target for target, _ in Evidence(self.mirrors[name], self.keys).withdrawals)[:1]:
            self.run(name, "restore", lambda context: restore(context, seeds), mishap)

    @rule(name=mirrors, mishap=mishaps)
    def repair(self, name, mishap):
        self.run(name, "audit", audit, mishap, repair=True, offline=True)

    @rule(name=mirrors)
    def back_up(self, name):
        self.backups[name] = Backup(self.mirrors[name])

    @rule(name=mirrors, parts=st.sampled_from([("store",), ("ledger",), ("store", "ledger")]))
    def restore_backup(self, name, parts):
        self.backups[name].restore(store="store" in parts, ledger="ledger" in parts)

    @rule(name=mirrors, part=st.sampled_from(["state", "ledger's content", "private folder"]))
    def lose(self, name, part):
        mirror = self.mirrors[name]
        if part != "ledger's content":
            shutil.rmtree(mirror.state if part == "state" else mirror.folder / PRIVATE, ignore_errors=True)
        elif mirror.state.exists():
            (mirror.state / "ledger.sqlite").write_bytes(b"not a database" * 500)

    def teardown(self):
        try:
            if self.backups and sys.exception() is None:
                self.converge()
        finally:
            self.origin.stop()
            self.stale.stop()
            shutil.rmtree(self.home)

    def converge(self):
        """Once the faults stop, each mirror has the origin's present of all that neither has withdrawn."""
        for report in (self.crawl(self.registry.papers), self.follow(None)):
            assert report.exit_code == 0, report.as_json()
        primary, follower = (Evidence(mirror, self.keys) for mirror in self.mirrors.values())
        for paper in self.registry.papers:
            if is_covered(paper, primary.withdrawals):
                overruled = is_covered(paper, follower.lifted)
                assert is_covered(paper, follower.withdrawals) or overruled
                continue
            for evidence in (primary, follower):
                if not is_covered(paper, evidence.withdrawals):
                    bundle, record = (
                        evidence.stored[key_for(kind, paper.number)] for kind in (Kind.BUNDLE, Kind.RECORD)
                    )
                    assert bundle.json()["state"] == json.loads(self.registry.bundle(paper))["state"]
                    assert record.raw == self.registry.record(paper)
                    assert key_for(Kind.CITATION_RECORD, paper.arxiv) in evidence.stored
        for mirror in self.mirrors.values():
            found = mirror.context("audit").carry_out(audit).details.result.faults
            # No source serves a replaced copy, so a restore may lose those for good. The audit must say so.
            assert [fault for fault in found if not fault.key.startswith("history/")] == []


@pytest.mark.parametrize(("first_seed", "count"), [(1, 6), pytest.param(2, 50, marks=pytest.mark.slow)])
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
