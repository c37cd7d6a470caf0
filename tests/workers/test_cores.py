"""Using the machine's cores without `--workers`."""

import os
from unittest.mock import Mock

import pytest

from mirror_spider.audit.audit import audit
from mirror_spider.catalog import update
from mirror_spider.catalog.open_catalog import open_catalog
from mirror_spider.follow.follow import follow
from mirror_spider.limits import MIB, Limits
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, forge
from mirror_spider.workers import dispatch
from mirror_spider.workers.cores import room_for_processes
from mirror_spider.workers.pools import Processes
from mirror_spider.workers.spec import worker_spec
from tests.support.cli import Mirror
from tests.support.feeds import FeedSource
from tests.support.library import Library


@pytest.mark.parametrize(
    ("groups", "files", "room"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"memory.max": 1024 * MIB}, 1),
        ("0::/a.slice/b:c", {"a.slice/b:c/cpu.max": "max 100000", "a.slice/cpu.max": "300000 100000"}, 3),
        ("0::/a.slice/b", {"a.slice/b/memory.high": 2048 * MIB}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("1:cpu,x:/docker/id", {"cpu,x/cpu.cfs_quota_us": 400000, "cpu,x/cpu.cfs_period_us": 100000}, 4),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": 256 * MIB}, 1),
    ],
)
def test_the_limits_of_a_container_or_a_unit_are_kept(tmp_path, monkeypatch, groups, files, room):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: MIB)
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert room_for_processes(tmp_path) == room


@pytest.fixture
def pools(monkeypatch):
    """A machine with two cores, on which a few documents are much work. It notes each pool that is started."""
    monkeypatch.setattr(dispatch, "room_for_processes", lambda: 2)
    monkeypatch.setattr(dispatch, "_DOCUMENTS_FOR_A_PROCESS", 3)
    monkeypatch.setattr(update, "LIMITS", Limits(catalog_quick_update=3))
    started = Mock(wraps=Processes)
    monkeypatch.setattr(dispatch, "Processes", started)
    return started


@pytest.fixture
def library(tmp_path, registry):
    library = Library(tmp_path / "library", registry)
    for paper in registry.papers:
        library.load(registry.bundle(paper))
    return library


def test_follow_audit_and_the_catalog_use_the_cores_and_one_process_asks(tmp_path, library, registry, pools):
    victim = registry.add()
    forger = FeedSource(library.store)
    forger.mirror_id = forger.head.mirror_id
    forger.publish([(Kind.BUNDLE, victim.number, forge(registry.bundle(victim)))])
    follower = Mirror(tmp_path / "follower", registry)
    with Site.static(library.folder) as site:
        report = follower.context("follow", hints="none").carry_out(lambda context: follow(context, site.url))
        assert len(site.requests("robots.txt")) == 1
    assert (report.counts["stored"], report.counts["failed"]) == (8, 1)
    assert follower.held() == library.held() - {victim.number}
    assert pools.call_count == 1

    assert follower.context("audit").carry_out(audit).exit_code == 0
    assert pools.call_count == 2

    (tmp_path / "no-ledger").mkdir()
    with open_catalog(
        library.context("list", state=str(tmp_path / "no-ledger")).config, use_cores=True
    ) as catalog:
        catalog.refresh()
        assert (catalog.db.one("SELECT count(*) FROM words"), catalog.count_faulty()) == (8, 1)
    assert pools.call_count == 3


def test_one_process_does_the_work_if_that_is_asked_for_or_no_other_can_start(mirror, pools):
    def is_spread(config, documents=100):
        workers = dispatch.Workers(config, worker_spec(config), mirror.context("audit").stop)
        workers.use_cores(documents)
        return workers.is_spread

    config = mirror.context("audit").config
    assert not is_spread(config, documents=5)
    assert not is_spread(mirror.context("audit", workers=1).config)
    assert not is_spread(config.in_project({}))
    assert pools.call_count == 0
    pools.side_effect = OSError("there is no shared memory")
    assert not is_spread(config)
    assert pools.call_count == 1
