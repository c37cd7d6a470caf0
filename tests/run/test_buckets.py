"""Whole runs against a bucket that has an outage, or that keeps old versions."""

import pytest

from mirror_spider.store.lease import LEASE
from tests.store.test_lock import eventually
from tests.support.cli import Mirror, finish
from tests.support.damage import numbers, write_list
from tests.support.s3 import Bucket
from tests.support.s3_proxy import Fault


@pytest.fixture
def remote(tmp_path, registry, origin, s3_proxy):
    return Mirror(tmp_path, registry, origin, s3_proxy)


@pytest.mark.parametrize(
    ("fault", "key", "times", "workers"),
    [
        # A copy is written only after its bundle has been taken. A large batch has one try more.
        (Fault.NO_BACKEND, "{}/state.json", 2, "1"),
        pytest.param(Fault.SLOW_DOWN, "pack.zst", 9, "2", marks=pytest.mark.slow),  # one past the quick tries
    ],
)
def test_an_outage_is_waited_out(remote, registry, s3_proxy, fault, key, times, workers):
    rule = s3_proxy.fail(fault, method="PUT", key=key.format(registry.papers[0].number), times=times)
    result = remote.run("backfill", write_list(remote, registry.papers), "--workers", workers, "--rate", "0")
    assert result.counts == {"stored": 8} and rule.hits == times
    assert "Waiting for up to 6 hours" in result.err and "is back" in result.err
    remote.run("audit")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "signalled"),
    [
        ([], True),
        (["--wait-outage", "1s"], False),
        (["--workers", "2", "--rate", "0"], True),
    ],
)
def test_the_wait_has_an_end_and_loses_nothing(remote, registry, s3_proxy, options, signalled):
    paper = registry.papers[0]
    rule = s3_proxy.fail(Fault.NO_BACKEND, method="PUT", key="state.json")
    process = remote.start("backfill", write_list(remote, [paper]), *options)
    if signalled:
        eventually(lambda: rule.hits > 1)
        process.terminate()
    assert "It was waited for" in finish(process, 3).json["error"]
    assert remote.store.get(LEASE) is None
    s3_proxy.heal()
    remote.run("sync")
    assert remote.held() == {paper.number}
    remote.run("audit")


def test_a_withdrawal_leaves_no_old_version_and_ledgers_do_not_pile_up(
    tmp_path, registry, origin, minio_server
):
    bucket, state = Bucket(minio_server).keep_versions(), Bucket(minio_server).keep_versions()
    mirror, paper = Mirror(tmp_path, registry, origin, bucket), registry.papers[0]
    mirror.run("sync", *numbers(registry.papers[:2]), "--state", state.url)
    registry.update(paper)
    mirror.run("sync", paper.number, "--refresh-after", "0s", "--state", state.url)
    packs = {key for key, _ in bucket.versions() if key.endswith(".pack.zst")}
    assert any(key.startswith(f"history/{paper.number}") for key, _ in bucket.versions())

    assert "old versions" not in mirror.run("withdraw", paper.number, "--state", state.url).err
    left = bucket.versions()
    assert not [
        key for key, body in left if paper.number in key or key in packs or paper.title.encode() in body
    ]
    assert [key for key, _ in state.versions()].count("ledger.sqlite") == 1
    mirror.run("audit", "--state", state.url)


def test_a_withdrawal_says_when_old_versions_remain(remote, registry, s3_proxy):
    bucket, paper = s3_proxy.bucket.keep_versions(), registry.papers[0]
    remote.run("sync", paper.number)
    s3_proxy.fail(Fault.ACCESS_DENIED, method="DELETE", key=f"pith/{paper.number}.json", after=1)
    assert "keeps old versions" in remote.run("withdraw", paper.number).err
    s3_proxy.heal()
    assert "old versions" not in remote.run("withdraw", paper.number).err
    assert not [key for key, _ in bucket.versions() if paper.number in key]


def test_another_machine_reads_a_mirror_whose_state_is_in_a_bucket(tmp_path, registry, origin, minio_bucket):
    mirror, paper = Mirror(tmp_path, registry, origin, minio_bucket), registry.papers[0]
    mirror.state = f"s3://{minio_bucket.name}/state"
    mirror.run("sync", paper.number)

    elsewhere = {"XDG_STATE_HOME": tmp_path / "elsewhere", "XDG_CACHE_HOME": tmp_path / "cache"}
    assert mirror.run("list", env=elsewhere).json["pith_number"] == paper.pith_number
    assert mirror.run("show", paper.arxiv, env=elsewhere).json["held"]
