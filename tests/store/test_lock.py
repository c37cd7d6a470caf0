import json
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.limits import LIMITS
from mirror_spider.store.connect import acquire
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.guard import StoreGuard
from mirror_spider.store.lease import LEASE
from mirror_spider.store.lock import file_lock
from tests.support.s3_proxy import Fault

QUICK = replace(LIMITS, lease_renew_every=0.05, lease_settle_seconds=0, lease_release_seconds=0.2)
SHORT = replace(
    QUICK, lease_seconds=0.9, lease_margin=0.3, first_outage_pause=0.01, longest_outage_pause=0.05
)
HOLD_AND_FORK = """
import os, pathlib, sys
from mirror_spider.store.lock import file_lock
lock = file_lock(pathlib.Path(sys.argv[1]), "it")
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def take():
    """`acquire`, with each lock released after the test."""
    locks = []

    def take(*args, **kwargs):
        locks.append(lock := acquire(*args, **kwargs))
        return lock

    yield take
    for lock in locks:
        lock.release()


@pytest.fixture(params=["folder", "moto", "minio"])
def new_store(request, tmp_path):
    if request.param == "folder":
        return lambda: FolderStore(tmp_path / "mirror")
    return request.getfixturevalue(f"{request.param}_bucket").store


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def plant(store, **fields):
    note = {"holder": "other", "token": "theirs", "expires": time.time() + 200} | fields
    store.put(LEASE, json.dumps(note).encode())


def note(store):
    return json.loads(store.get(LEASE).body)


def test_a_second_run_is_turned_away_until_the_first_lets_go(new_store, take):
    first = take(new_store(), "first")
    first.check()
    assert time.time() < first.valid_until() <= time.time() + LIMITS.lease_seconds - 90
    with pytest.raises(
        LockedError, match=f"process {os.getpid()} on {socket.gethostname()} since 2.*--wait-lock"
    ):
        take(new_store(), "second")
    first.release()
    assert first.valid_until() < time.time()
    with pytest.raises(LockedError):
        first.check()
    second = take(new_store(), "second")
    first.release()
    second.check()
    second.release()
    assert list(new_store().scan()) == []


def test_no_host_name_is_stored_even_while_the_lock_is_held(tmp_path, moto_bucket, take, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "private-name")
    lock_file = tmp_path / ".mirror-spider/lock"
    lock_file.parent.mkdir()
    lock_file.write_text(json.dumps({"pid": 1, "since": "x" * 200, "host": "private-name"}))
    lock = take(FolderStore(tmp_path), "me")
    take(store := moto_bucket.store(), "me")
    for body in (lock_file.read_bytes(), store.read(LEASE)):
        assert json.loads(body)["pid"] == os.getpid() and b"private-name" not in body
    lock.release()
    assert lock_file.read_bytes() == b""


def test_one_of_several_runs_starting_together_gets_the_lock(new_store, take):
    start = threading.Barrier(4)

    def run(holder):
        store = new_store()
        store.get("warm-up")
        start.wait()
        take(store, holder)

    with ThreadPoolExecutor(4) as pool:
        errors = [future.exception() for future in [pool.submit(run, holder) for holder in "abcd"]]
    assert sorted(type(error).__name__ for error in errors) == ["LockedError"] * 3 + ["NoneType"]


def test_a_file_lock_dies_with_its_process_though_a_child_lives_on(tmp_path):
    path = tmp_path / "state" / "lock"
    command = [sys.executable, "-c", HOLD_AND_FORK, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"forked\n"
        with pytest.raises(LockedError, match=f"the state folder: process {holder.pid}"):
            file_lock(path, "the state folder")
        holder.kill()
        holder.wait()
        file_lock(path, "the state folder").release()


def test_a_file_lock_is_lost_with_its_file(tmp_path):
    lock = file_lock(tmp_path / "lock", "it")
    (tmp_path / "lock").unlink()
    with pytest.raises(LockedError, match="no longer holds"):
        lock.check()
    lock.release()


def test_a_lock_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Cannot lock the state folder"):
        file_lock(tmp_path / "file" / "lock", "the state folder")


@pytest.mark.parametrize(
    "fields",
    [{"holder": "me"}, {"expires": 1}, {"expires": 1e18}, {"expires": "soon"}, {"expires": float("nan")}],
)
def test_a_dead_or_absurd_lease_is_taken_over(moto_bucket, take, fields):
    plant(store := moto_bucket.store(), **fields)
    take(store, "me").check()
    assert note(store)["token"] != "theirs"


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff{", b"[" * 10_000], ids=range(4))
def test_a_damaged_lease_is_taken_over(moto_bucket, take, body):
    (store := moto_bucket.store()).put(LEASE, body)
    take(store, "me").check()
    assert note(store)["holder"] == "me"


def test_a_run_that_is_turned_away_writes_nothing_and_prints_no_escape_codes(s3_proxy):
    plant(s3_proxy.bucket.store(), machine="0123", since="evil\x1b[2Jtime")
    with pytest.raises(LockedError, match=r"on another machine since evil\\x1b\[2Jtime"):
        acquire(s3_proxy.store(QUICK), "me")
    assert {request.method for request in s3_proxy.log} == {"GET"}


def test_expiry_goes_by_the_servers_clock(s3_proxy):
    s3_proxy.clock_offset = -800
    plant(store := s3_proxy.store(QUICK), expires=time.time() - 600)
    with pytest.raises(LockedError):
        acquire(store, "me")


def test_a_lost_reply_does_not_lock_a_run_out(s3_proxy, take):
    rule = s3_proxy.fail(Fault.LOST_REPLY, method="PUT", key="lease", times=1)
    take(s3_proxy.store(QUICK), "me").check()
    assert rule.hits == 1


def test_renewal_passes_the_fence_and_outlasts_an_outage(s3_proxy, take):
    lock = take(store := s3_proxy.store(QUICK), "me")
    store.use_guard(StoreGuard(lambda: pytest.fail("the renewal asked the fence")))
    outage = s3_proxy.fail(Fault.DOWN)
    eventually(lambda: outage.hits > 20)
    lock.check()
    before = lock.valid_until()
    s3_proxy.heal()
    eventually(lambda: lock.valid_until() > before + 0.05)


def test_a_lease_that_cannot_be_renewed_runs_out_before_it_expires(s3_proxy, take):
    lock = take(store := s3_proxy.store(SHORT), "me")
    store.use_guard(StoreGuard(wait_outage=3600))  # a refusal is not waited for
    s3_proxy.fail(Fault.EXPIRED_TOKEN)
    eventually(lambda: len(s3_proxy.requests("GET", "lease")) > 5 and lock.valid_until() < time.time())
    with pytest.raises(LockedError, match=r"could not be renewed.*credentials have expired"):
        lock.check()
    assert lock.valid_until() < note(s3_proxy.bucket.store())["expires"]


@pytest.mark.slow
@pytest.mark.parametrize("conditional", [True, False])
@pytest.mark.parametrize("rival", [None, "stays", "has left"])
def test_a_lease_that_expired_in_an_outage_is_taken_again_unless_a_rival_came(
    s3_proxy, take, rival, conditional
):
    def ignore_conditions():
        if not conditional:
            s3_proxy.fail(Fault.IGNORE_CONDITIONS)

    ignore_conditions()
    store, other = s3_proxy.store(SHORT), s3_proxy.bucket.store()
    lock = take(store, "me")
    store.use_guard(StoreGuard(lock.check, 60, limits=SHORT))
    s3_proxy.fail(Fault.SLOW_DOWN, key="lease")
    eventually(lambda: note(other)["expires"] < time.time())
    with ThreadPoolExecutor() as pool:
        write, check = pool.submit(store.put, "key", b"x"), pool.submit(lock.check)
        if rival:
            theirs = take(other, "rival")
        if rival == "has left":
            theirs.release()
        asked = len(s3_proxy.log)
        eventually(lambda: len(s3_proxy.log) > asked + 3)
        assert not (write.done() or check.done() or s3_proxy.requests("PUT", "key"))
        s3_proxy.heal()
        ignore_conditions()
    if rival:
        assert "lost its lease" in str(write.exception()) and "lost its lease" in str(check.exception())
    assert other.read("key") == (None if rival else b"x")


@pytest.mark.parametrize("removed", [False, True])
def test_a_run_that_loses_its_lease_stops_writing(moto_bucket, take, removed):
    store, other = moto_bucket.store(QUICK), moto_bucket.store()
    store.use_guard(StoreGuard((lock := take(store, "me")).check))
    if removed:
        other.delete_many([LEASE])
    else:
        plant(other)
    left = other.get(LEASE)
    eventually(lambda: lock.valid_until() == 0)
    with pytest.raises(LockedError, match="lost its lease"):
        store.put("key", b"x")
    lock.release()
    assert other.get(LEASE) == left


def test_releasing_spares_a_lease_taken_since_the_last_renewal(moto_bucket):
    lock = acquire(store := moto_bucket.store(), "me")
    plant(store)
    lock.release()
    assert note(store)["token"] == "theirs"


@pytest.mark.parametrize("fault", [Fault.DOWN, Fault.HANG])
def test_releasing_gives_up_on_a_store_that_is_down(s3_proxy, fault):
    lock = acquire(s3_proxy.store(QUICK), "me")
    s3_proxy.fail(fault)
    lock.release()
    assert note(s3_proxy.bucket.store())["holder"] == "me"


@pytest.mark.parametrize("fault", [Fault.REFUSE_CONDITIONS, Fault.IGNORE_CONDITIONS])
def test_the_lease_works_without_conditional_writes(s3_proxy, take, fault):
    s3_proxy.fail(fault)
    take(store := s3_proxy.store(QUICK), "me").check()
    assert not store.conditional
    with pytest.raises(LockedError):
        take(s3_proxy.store(QUICK), "other")


def test_without_conditional_writes_a_rivals_later_write_is_noticed(s3_proxy):
    s3_proxy.fail(Fault.IGNORE_CONDITIONS)
    store, rival = s3_proxy.store(QUICK), s3_proxy.bucket.store()
    get = store.get

    def get_after_rival(key):
        if s3_proxy.requests("PUT", "lease"):
            plant(rival)
        return get(key)

    store.get = get_after_rival
    with pytest.raises(LockedError):
        acquire(store, "me")
