"""Work spread over processes on this machine, and over a real Dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mirror_spider.config import Config
from mirror_spider.crawl.fetch_records import FetchRecords
from mirror_spider.crawl.jobs import JobPlan
from mirror_spider.errors import LockedError
from mirror_spider.feed import format as feed
from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.rows import Job, JobReason
from mirror_spider.mirror.opening import reading
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.workers import process
from mirror_spider.workers.spec import worker_spec
from tests.support.cli import Mirror, finish
from tests.support.nginx import free_port

TWO = ("--workers", "2")
BUNDLES = ("--only", "bundles")


@pytest.fixture
def registry():
    return Registry(papers=700)


def list_of(mirror, papers):
    path = mirror.home / "list.txt"
    path.write_text("".join(f"{paper.number}\n" for paper in papers))
    return path


def numbers(papers):
    return {paper.number for paper in papers}


def in_feed(mirror):
    packs = FeedReader.of_store(mirror.store).packs()
    return {
        item.name
        for pack in packs
        if pack.kind == Kind.BUNDLE
        for item in feed.read_index(pack, mirror.store.read)
    }


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


def children_of(pid):
    return [int(child) for child in subprocess.check_output(["pgrep", "-P", str(pid)]).split()]


@pytest.mark.slow
def test_workers_backfill_follow_and_audit_with_the_same_guards(tmp_path, mirror, origin, registry):
    papers = registry.papers[:400]
    with Site(registry) as private:
        origin.fail(papers[7].number, faults.redirect(private.url, keep_path=True))
        origin.fail(papers[9].number, faults.forged())
        result = mirror.run("backfill", list_of(mirror, papers[:200]), *TWO, *BUNDLES)
        assert private.log == []
    assert result.counts == {"stored": 198, "failed": 2}
    assert result.reasons == ["bad_signature", "private_address"]
    origin.heal()
    mirror.run("backfill", list_of(mirror, papers))

    secondary = Mirror(tmp_path / "secondary", registry)
    with Site.static(mirror.folder) as upstream:
        assert secondary.run("follow", upstream.url, *TWO).counts == {"stored": 400}
    assert in_feed(secondary) == numbers(papers)
    assert all(secondary.bundle(paper) == mirror.bundle(paper) for paper in papers)

    (secondary.folder / f"pith/{papers[3].number}/state.json").write_text("{}")
    found = secondary.run("audit", *TWO, code=1).json["faults"]
    assert [fault["key"] for fault in found] == [f"pith/{papers[3].number}/state.json"]


def test_workers_write_to_a_bucket(tmp_path, registry, origin, minio_bucket):
    mirror, papers = Mirror(tmp_path, registry, origin, minio_bucket), registry.papers[:200]
    mirror.run("backfill", list_of(mirror, papers), *TWO, *BUNDLES, "--layout", "well-known")
    assert mirror.held() == in_feed(mirror) == numbers(papers)


def test_with_a_rate_one_process_does_the_fetching(mirror, origin, registry):
    mirror.run("backfill", list_of(mirror, registry.papers[:20]), *TWO, *BUNDLES, "--rate", "20")
    times = [request.time for request in origin.log]
    assert len(origin.requests("robots.txt")) == 1
    assert times[-1] - times[0] >= 0.8 * (len(times) - 1) / 20


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_local_workers_end_with_their_parent(mirror, origin, registry, number):
    gate = faults.Gate()
    origin.fail("bundle.json", gate)
    process = mirror.start("backfill", list_of(mirror, registry.papers), *TWO, *BUNDLES)
    wait_until(lambda: len(origin.requests("robots.txt")) == 2)
    children = children_of(process.pid)
    process.send_signal(number)
    finish(process, code=-9 if number == signal.SIGKILL else 143)
    wait_until(lambda: not any(map(is_running, children)))
    gate.release()
    assert len(children) >= 2
    assert mirror.run("status").json["queued"] == 700


def test_a_lost_worker_process_ends_the_run_and_the_queue_survives(mirror, origin, registry):
    gate = faults.Gate()
    origin.fail("bundle.json", gate)
    process = mirror.start("backfill", list_of(mirror, registry.papers), *TWO, *BUNDLES)
    wait_until(lambda: len(origin.requests("robots.txt")) == 2)
    os.kill(max(children_of(process.pid)), signal.SIGKILL)
    assert "A worker or the cluster was lost" in finish(process, code=3).err
    gate.release()
    assert mirror.run("status").json["queued"] == 700


def test_a_batch_writes_nothing_after_its_deadline(mirror, origin, registry):
    first, second = registry.papers[:2]
    mirror.run("sync", first.number)
    options = {"to": str(mirror.folder), "source": origin.url, "trust": str(mirror.trust[0]), "rate": 0}
    config = Config.model_validate(options)
    with reading(config) as opened:
        spec = worker_spec(config, "backfill", mirror=opened)
    try:
        with pytest.raises(LockedError, match="deadline"):
            process.run_task(
                spec, FetchRecords([JobPlan.of(Job(second.number, JobReason.LIST))]), time.time() - 1
            )
    finally:
        process.close(spec.id)
    with pytest.raises(LockedError, match="has ended"):
        process.run_task(
            spec, FetchRecords([JobPlan.of(Job(second.number, JobReason.LIST))]), time.time() + 60
        )
    assert origin.requests(second.number)
    assert mirror.held() == {first.number}


@pytest.fixture
def cluster(tmp_path, request):
    """The address of a scheduler, and its two worker processes. A parameter is their memory limit."""
    dask, note = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def launch(*arguments):
            log = stack.enter_context((tmp_path / "dask.log").open("ab"))
            process = subprocess.Popen([dask, *arguments, *local], cwd=tmp_path, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        launch("scheduler", "--port", "0", "--scheduler-file", note)
        wait_until(lambda: note.exists() and note.read_text().endswith("}"))
        address = json.loads(note.read_text())["address"]
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
        options += ["--memory-limit", getattr(request, "param", "1GiB")]
        workers = [launch("worker", address, *options) for _ in range(2)]
        wait_until(lambda: (tmp_path / "dask.log").read_text().count("Registered to") == 2)
        yield address, workers


@pytest.mark.slow
def test_a_cluster_survives_the_loss_of_a_worker_and_of_the_coordinator(mirror, origin, registry, cluster):
    address, workers = cluster
    command = ("backfill", list_of(mirror, registry.papers), "--cluster", address, *BUNDLES)
    early, late = faults.Gate(), faults.Gate()
    # Each worker's first batch, and the last batch of all, are held up so that each kill finds work in flight.
    for paper in registry.papers[5:300:50]:
        origin.fail(paper.number, early)
    origin.fail(registry.papers[-1].number, late)

    process = mirror.start(*command)
    wait_until(lambda: len(origin.requests("robots.txt")) == 2)
    early.wait(2)
    os.kill(workers[0].pid, signal.SIGKILL)
    early.release()
    late.wait(1)
    process.kill()
    finish(process, code=-9)
    assert mirror.held() < numbers(registry.papers)
    late.release()

    mirror.run(*command)
    assert mirror.held() == in_feed(mirror) == numbers(registry.papers)
    assert mirror.run("audit", "--cluster", address).json["faults"] == []


@pytest.mark.slow
def test_a_frozen_worker_keeps_no_run_from_ending(mirror, origin, registry, cluster):
    address, workers = cluster
    assert "2 threads" in mirror.run("check", "--offline", "--cluster", address, text=True).out
    gate = faults.Gate()
    origin.fail("bundle.json", gate)
    command = ("backfill", list_of(mirror, registry.papers[:3]), "--cluster", address, *BUNDLES)
    process = mirror.start(*command)
    gate.wait(1)
    [idle] = [
        worker
        for worker in workers
        if all(origin.port not in link.raddr for link in psutil.Process(worker.pid).net_connections())
    ]
    idle.send_signal(signal.SIGSTOP)
    gate.release()
    assert finish(process).counts == {"stored": 3}

    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    command = ("backfill", list_of(mirror, registry.papers[:6]), "--cluster", address, "--max-time", "8s")
    assert mirror.run(*command, code=None).json["stopped_by"] == "max_time"
    assert mirror.run("status").json["queued"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["128MiB"], indirect=True)
def test_workers_with_too_little_memory_are_refused(mirror, registry, cluster):
    listed = list_of(mirror, registry.papers[:3])
    assert "--memory-limit" in mirror.run("backfill", listed, "--cluster", cluster[0], code=2).err
    assert "--memory-limit" in mirror.run("check", "--offline", "--cluster", cluster[0], code=2).out


@pytest.mark.slow
def test_a_wait_for_the_first_worker_is_announced(mirror, cluster, tmp_path):
    address, workers = cluster
    for worker in workers:
        worker.kill()
    wait_until(lambda: (tmp_path / "dask.log").read_text().count("Remove worker") == 2)
    with mirror.start("check", "--offline", "--cluster", address) as checking:
        said = checking.stderr.readline()
        checking.kill()
    assert b"has no workers. Waiting up to 2 min" in said


def test_a_cluster_that_is_not_there_is_named(mirror, registry):
    address = f"tcp://127.0.0.1:{free_port()}"
    impatient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    result = mirror.run(
        "backfill", list_of(mirror, registry.papers[:3]), "--cluster", address, code=3, env=impatient
    )
    assert "Cannot reach a Dask scheduler" in result.err
    assert mirror.run("status").json["queued"] == 3
