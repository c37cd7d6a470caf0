import os
import resource
import subprocess
import sys

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import faults
from mirror_spider.store.base import Write
from mirror_spider.store.connect import acquire, open_store
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.layout import PRIVATE, Role
from tests.support.cli import Mirror, obey_permissions
from tests.support.damage import documents, faults_in, key_of, numbers, write_list
from tests.support.s3 import ACCESS_KEY, SECRET_KEY
from tests.support.s3_proxy import Fault, FaultyProxy


@pytest.fixture
def remote(tmp_path, registry, origin, s3_proxy):
    return Mirror(tmp_path, registry, origin, s3_proxy)


def assert_catches_up(mirror, papers):
    """A run that is given no work finishes what the broken one had queued."""
    mirror.run("sync")
    assert mirror.held() == mirror.held(Role.STATE) == mirror.held(Kind.RECORD) == set(numbers(papers))
    mirror.run("audit")


def test_transient_faults_and_lost_replies_cost_only_retries(remote, registry, s3_proxy):
    kinds = (Fault.INTERNAL_ERROR, Fault.SLOW_DOWN, Fault.LOST_REPLY, Fault.CONFLICT)
    rules = [
        s3_proxy.fail(fault, method="PUT", key=paper.number, times=3)
        for fault, paper in zip(kinds, registry.papers, strict=False)
    ]
    rules += [s3_proxy.fail(Fault.LOST_REPLY, method="PUT", key=key, times=1) for key in ("feed", "lease")]
    assert remote.run("sync", *numbers(registry.papers)).counts == {"stored": 8}
    assert all(rule.hits for rule in rules)
    remote.run("audit")


@pytest.mark.slow
def test_a_store_that_fails_stops_the_run_and_the_queue_survives(remote, registry, s3_proxy):
    causes = {
        Fault.EXPIRED_TOKEN: "credentials have expired",
        Fault.ACCESS_DENIED: "access is denied",
        Fault.NO_BUCKET: "bucket does not exist",
        Fault.WRONG_REGION: "AWS_REGION to eu-west-1",
        Fault.FULL: "storage is full",
        Fault.DOWN: "unreachable",
    }
    for (fault, cause), paper in zip(causes.items(), registry.papers, strict=False):
        s3_proxy.fail(fault, key=paper.number)
        result = remote.run("sync", paper.number, "--wait-outage", "0s", code=3)
        assert cause in result.err and cause in result.json["error"]
        assert ACCESS_KEY not in result.out + result.err and SECRET_KEY not in result.out + result.err
        s3_proxy.heal()
    assert_catches_up(remote, registry.papers[: len(causes)])


@pytest.mark.slow
@pytest.mark.parametrize("fault", [Fault.REFUSE_CONDITIONS, Fault.IGNORE_CONDITIONS])
def test_without_conditional_writes_nothing_rolls_back(fault, remote, registry, s3_proxy):
    paper, older = registry.papers[0], remote.home / "older.json"
    older.write_bytes(registry.bundle(paper))
    registry.update(paper)
    s3_proxy.fail(fault)
    first = remote.run("sync", *numbers(registry.papers))
    assert first.counts == {"stored": 8}
    assert "refuses or ignores conditional writes" in remote.run("status", text=True).out
    before = documents(remote)
    assert remote.run("sync", "--offline", older).reasons == ["stale"]
    assert documents(remote) == before


@pytest.mark.slow
def test_audit_reads_every_page_of_a_listing(tmp_path, registry, origin, minio_bucket):
    papers = [registry.add() for _ in range(340)]
    mirror = Mirror(tmp_path, registry, origin, minio_bucket)
    mirror.run("backfill", write_list(mirror, papers), "--only", "bundles")
    mirror.store.put("zzz", b"on the second page")
    with FaultyProxy(minio_bucket) as proxy:
        mirror.where = proxy.args
        result = mirror.run("audit", code=1)
    assert any("continuation-token" in request.query for request in proxy.log)
    assert faults_in(result) == {"zzz": "unknown_object"} and result.json["objects"] >= 3 * 340


@pytest.fixture
def small_disk(mirror):
    mirror.folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m,nr_inodes=500", "tmpfs", mirror.folder]
    if sys.platform != "linux" or subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield mirror.folder
    subprocess.run(["umount", mirror.folder], check=True)


def test_a_full_disk(small_disk, mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    filler, disk = small_disk / "filler", os.statvfs(small_disk)
    filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - 60_000))
    assert "space" in mirror.run("sync", *numbers(registry.papers), code=3).err
    filler.unlink()
    assert_catches_up(mirror, registry.papers)


@pytest.mark.parametrize("lost", [None, "rename-lock"])
def test_a_disk_with_no_block_or_inode_left_can_be_locked_and_freed(small_disk, lost):
    store = open_store(str(small_disk))
    acquire(store, "earlier").release()
    store.put_many([Write("a/b", b"x"), Write("c", b"x")])
    if lost:
        (small_disk / PRIVATE / lost).unlink()
    for body in (bytes(4096), b""):
        with pytest.raises(OSError, match="No space"):
            while True:
                (small_disk / os.urandom(8).hex()).write_bytes(body)
    lock = acquire(store, "me")
    store.use_guard(StoreGuard(lock.check))
    store.prepare()
    store.delete_many(["a/b"])
    lock.release()
    assert [store.read("a/b"), store.read("c")] == [None, b"x"]


def test_a_write_that_is_cut_short_leaves_no_half_document(mirror, registry, origin):
    limit, large = 2_000_000, registry.papers[1]
    mirror.run("sync", registry.papers[0].number)
    body = registry.bundle(large, edit=lambda bundle: bundle.update(filler="x" * limit))
    origin.fail(f"{large.number}/bundle", faults.body(body))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = mirror.run("sync", *numbers(registry.papers), code=3, preexec_fn=limit_files)
    assert "too large" in result.err and mirror.store.read(key_of(large)) is None
    assert_catches_up(mirror, registry.papers)


def test_a_read_only_folder(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    folder = mirror.folder / "pith"
    folder.chmod(0o555)
    probe = ["sh", "-c", 'test ! -w "$0"', folder]
    if subprocess.run(probe, preexec_fn=obey_permissions, check=False).returncode:
        pytest.skip("permissions do not bind this user")
    result = mirror.run("sync", *numbers(registry.papers), code=3, preexec_fn=obey_permissions)
    assert str(mirror.folder) in result.err and "ermission" in result.err
    folder.chmod(0o755)
    assert_catches_up(mirror, registry.papers)
