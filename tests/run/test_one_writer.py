"""Locks, leases, signals, and a ledger that is kept in S3."""

import os
import signal
import time

import psutil
import pytest

from mirror_spider.simulator import faults
from mirror_spider.store.lease import LEASE
from tests.store.test_lock import eventually
from tests.support.cli import Mirror, finish
from tests.support.crawls import bundles_asked, numbers, write_list
from tests.support.s3 import Bucket
from tests.support.s3_proxy import Fault


@pytest.fixture
def held_up(origin, registry):
    """Starts a run that stays at work until its gate is released."""
    processes = []

    def start(mirror, *options, **more):
        gate = faults.Gate()
        origin.fail(registry.papers[0].number, gate)
        listed = write_list(mirror, registry.papers)
        processes.append(mirror.start("backfill", listed, "--timeout", "10m", *options, **more))
        gate.wait()
        return processes[-1], gate

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("store", ["folder", "s3"])
def test_a_second_run_exits_4_or_waits(tmp_path, request, registry, origin, held_up, store):
    bucket = request.getfixturevalue("moto_bucket") if store == "s3" else None
    mirror, rival = (Mirror(tmp_path, registry, origin, bucket) for _ in range(2))
    rival.state = tmp_path / "another machine"
    first, gate = held_up(mirror)
    late = registry.add()
    waiting = rival.start("sync", late.number, "--wait-lock", "4m")
    rival.state = tmp_path / "a third"
    assert f"process {first.pid}" in rival.run("sync", late.number, "--wait-lock", "1s", code=4).err
    mirror.run("status")
    assert not origin.requests(late.number)
    gate.release()
    finish(first)
    assert finish(waiting).counts["stored"] == 1
    assert mirror.held() == numbers(registry.papers)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_run_cleanly(tmp_path, registry, origin, moto_bucket, held_up, number):
    mirror = Mirror(tmp_path, registry, origin, moto_bucket)
    process, gate = held_up(mirror)
    process.send_signal(number)
    report = finish(process, 128 + number).json  # the last resort would leave no report
    assert report["stopped_by"] == "signal" and report["queued"] >= 1
    assert LEASE not in mirror.keys("")
    gate.release()
    mirror.run("sync")
    assert mirror.held() == numbers(registry.papers)


def test_a_signal_ends_the_wait_for_a_silent_pipe(mirror):
    os.mkfifo(mirror.home / "pipe")
    process = mirror.start("backfill", "pipe")
    with (mirror.home / "pipe").open("w"):  # returns once the command has opened it too
        # Python misses a signal that comes in the instant before it blocks.
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
        process.send_signal(signal.SIGINT)
        assert finish(process, 130).json["stopped_by"] == "signal"
    assert not mirror.folder.exists()


def test_a_run_whose_lock_is_removed_stops_writing(mirror, registry, held_up):
    process, gate = held_up(mirror)
    (mirror.folder / ".mirror-spider/lock").unlink()
    gate.release()
    finish(process, 4)
    assert registry.papers[0].number not in mirror.held()


@pytest.mark.slow  # it waits for a renewal
def test_a_run_that_loses_its_lease_stops_writing(tmp_path, registry, origin, minio_bucket, held_up):
    mirror = Mirror(tmp_path, registry, origin, minio_bucket)
    process, _ = held_up(mirror)
    rivals = b'{"holder": "rival", "token": "theirs", "expires": %d}' % (time.time() + 300)
    mirror.store.put(LEASE, rivals)
    assert "lost its lease" in finish(process, 4).err
    assert mirror.store.read(LEASE) == rivals
    assert ".well-known/pith/feed.json" not in mirror.keys("")


def test_status_says_when_the_lease_is_best_effort(tmp_path, registry, origin, s3_proxy):
    s3_proxy.fail(Fault.IGNORE_CONDITIONS)
    mirror = Mirror(tmp_path, registry, origin, s3_proxy)
    mirror.run("sync", registry.papers[0].number)
    assert "best effort" in mirror.run("status", text=True).out


def test_a_ledger_in_s3_outlives_its_container(tmp_path, registry, origin, moto_bucket):
    mirror, private = Mirror(tmp_path, registry, origin, moto_bucket), Bucket(moto_bucket.endpoint, "state")
    mirror.state = private.url
    containers = ({"XDG_STATE_HOME": tmp_path / f"container {n}"} for n in range(9))
    listed = write_list(mirror, registry.papers)
    mirror.run("backfill", listed, "--limit", "3", env=next(containers))
    assert [item.key for item in private.store().scan("")] == ["ledger.sqlite", "withdrawals.json"]

    origin.clear_log()
    result = mirror.run("sync", env=next(containers))
    assert result.counts == {"stored": 5} and not result.json["notes"]
    assert set(bundles_asked(origin)) == numbers(registry.papers[3:])
    status = mirror.run("status", "--max-age", "1d", env=next(containers)).json
    assert (status["held"], len(status["runs"])) == (8, 2)

    private.store().put("ledger.sqlite", b"damaged" * 1000)
    assert mirror.run("sync", env=next(containers)).json["held"] == 8

    mirror.state = f"{moto_bucket.url}/state"
    assert "inside the store" in mirror.run("sync", code=2).err
