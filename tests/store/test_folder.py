import errno
import fcntl
import os
import random
import stat
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.store import disk
from mirror_spider.store.base import ABSENT, Write
from mirror_spider.store.folder import STAGING, FolderStore
from mirror_spider.store.guard import StoreGuard

COUNT_UP = """
import sys
from mirror_spider.store.connect import open_store
store, done = open_store(sys.argv[1]), 0
print(flush=True)
sys.stdin.read()
while done < 25:
    found = store.get("counter")
    done += store.put("counter", b"%d" % (int(found.body) + 1), found.version) is not None
"""


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "mirror")


def visible(store):
    paths = (path.relative_to(store.root).as_posix() for path in store.root.rglob("*"))
    return sorted(path for path in paths if not path.startswith(".mirror-spider"))


def staged(store):
    return os.listdir(store.root / STAGING)


@pytest.mark.parametrize(("umask", "file_mode", "folder_mode"), [(0, 0o644, 0o755), (0o027, 0o640, 0o750)])
def test_a_web_server_can_read_what_the_umask_allows(store, umask, file_mode, folder_mode):
    before = os.umask(umask)
    try:
        store.put("a/b/c", b"x")
    finally:
        os.umask(before)
    modes = [stat.S_IMODE((store.root / path).stat().st_mode) for path in ("", "a", "a/b", "a/b/c")]
    assert modes == [folder_mode, folder_mode, folder_mode, file_mode]


@pytest.fixture
def steps(store, monkeypatch):
    """The flushes and renames, in order."""
    store.put("first", b"")
    seen, rename = [], os.rename
    monkeypatch.setattr(disk, "_fsync", lambda path: seen.append(os.path.relpath(path, store.root)))
    monkeypatch.setattr(disk, "_syncfs", lambda fd: seen.append("syncfs") or 0)
    monkeypatch.setattr(os, "rename", lambda old, new: (seen.append("rename"), rename(old, new)))
    return seen


def test_data_is_flushed_before_its_rename_and_folders_after(store, steps):
    store.put("a/b/c", b"x")
    assert steps[0].startswith(STAGING)
    assert steps[1] == "rename"
    assert sorted(steps[2:]) == [".", "a", "a/b"]


def test_a_large_batch_is_flushed_twice_in_all(store, steps):
    store.put_many([Write(f"{n}/key", b"x") for n in range(50)])
    assert steps == ["syncfs", *["rename"] * 50, "syncfs"]


def test_without_syncfs_each_file_and_folder_is_flushed(store, steps, monkeypatch):
    monkeypatch.setattr(disk, "_syncfs", None)
    store.put_many([Write(f"{n}/key", b"x") for n in range(50)])
    assert steps[50:100] == ["rename"] * 50
    assert len(steps[100:]) == 51


@pytest.mark.parametrize("supported", [True, False])
def test_on_macos_the_drive_is_flushed_after_the_data_and_after_the_renames(
    store, steps, monkeypatch, supported
):
    def full_sync(fd, command):
        steps.append(command)
        if not supported:
            raise OSError(errno.ENOTSUP, "a network share")

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    store.put_many([Write("a", b"x"), Write("b", b"x")])
    assert steps[2:] == [51, "rename", "rename", ".", 51]


def test_conditional_writes_are_atomic_between_processes(store):
    store.put("counter", b"0")
    command = [sys.executable, "-c", COUNT_UP, store.address]
    counters = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for counter in counters:
        counter.stdout.readline()
    for counter in counters:
        counter.stdin.close()
    for counter in counters:
        with counter:
            assert counter.wait() == 0
    assert store.get("counter").body == b"75"


@pytest.mark.parametrize("call", ["write", "fsync", "rename"])
@pytest.mark.parametrize(
    ("code", "advice"), [(errno.ENOSPC, "disk is full"), (errno.EROFS, "read-only"), (errno.EACCES, "owner")]
)
def test_a_failed_write_is_explained_and_leaves_nothing(store, monkeypatch, call, code, advice):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    store.put("old", b"old")
    with monkeypatch.context() as patch, pytest.raises(StoreError, match=advice):
        patch.setattr(os, call, fail)
        store.put_many([Write("old", b"new"), Write("a/b/c", b"new")])
    assert (visible(store), staged(store), store.get("old").body) == (["old"], [], b"old")


def test_short_writes_are_completed(store, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda fd, data: write(fd, data[:3]))
    store.put("key", b"0123456789")
    assert store.get("key").body == b"0123456789"


def test_a_lock_lost_while_staging_stops_the_renames(store):
    def fence():
        if (store.root / STAGING).is_dir() and staged(store):
            raise LockedError("lost")

    store.use_guard(StoreGuard(fence))
    with pytest.raises(LockedError):
        store.put("a/b", b"x")
    assert visible(store) == staged(store) == []


def test_preparing_clears_what_a_kill_left_staged(store):
    store.put("key", b"x")
    (store.root / STAGING / "half").write_bytes(b"ha")
    assert [entry.key for entry in store.scan()] == ["key"]
    store.prepare()
    assert not list(store.root.rglob("half"))
    assert store.put("key", b"y")


def test_no_empty_folder_is_left(store):
    store.put_many([Write("a/b/c", b""), Write("a/d", b""), Write("e/f/g", b"")])
    store.delete_many(["a/b/c", "e/f/g"])
    assert store.put("h/i", b"", "a version that it never had") is None
    assert (visible(store), staged(store)) == (["a", "a/d"], [])


def test_pruning_does_not_trip_writers_in_the_same_folder(store):
    def churn(name):
        for _ in range(20):
            store.put(f"a/b/c/{name}", b"x")
            assert store.get(f"a/b/c/{name}").body == b"x"
            store.delete_many([f"a/b/c/{name}"])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, "xyz"))
    assert visible(store) == []


@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_links_and_pipes_are_listed_but_never_read(store, tmp_path, kind):
    store.root.mkdir()
    (outside := tmp_path / "outside").write_bytes(b"private")
    if kind == "link":
        (store.root / "key").symlink_to(outside)
    else:
        os.mkfifo(store.root / "key")
    assert store.get("key") is None
    assert not store.download("key", tmp_path / "copy")
    assert [entry.key for entry in store.scan()] == ["key"]
    assert store.put("key", b"new", ABSENT)
    assert (store.get("key").body, outside.read_bytes()) == (b"new", b"private")


def test_a_listing_follows_no_link_and_passes_over_lost_and_found(store):
    store.put("lost+found/1", b"")
    (store.root / "loop").symlink_to(store.root)
    assert [entry.key for entry in store.scan()] == ["loop"]


def test_things_in_the_way_are_named(store):
    store.put("a/b", b"x")
    (store.root / "dangling").symlink_to(store.root / "nowhere")
    for key in ("a", "a/b/c", "a/b/c/d"):
        assert store.get(key) is None
        with pytest.raises(StoreError, match="out of the way"):
            store.put(key, b"")
    with pytest.raises(StoreError, match="dangling"):
        store.put("dangling/x/y", b"")
    (store.root / "empty").mkdir()
    assert store.put("empty", b"x", ABSENT)


def test_a_resumed_listing_opens_no_earlier_folder(store, monkeypatch):
    store.put_many([Write(f"p/{name}/key", b"") for name in "abcd"])
    opened, scandir = [], os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda path: opened.append(os.path.relpath(path, store.root)) or scandir(path)
    )
    assert [entry.key for entry in store.scan("p/", "p/c/key")] == ["p/d/key"]
    monkeypatch.undo()  # before pytest lists the folder to remove it
    assert opened == ["p", "p/c", "p/d"]


def test_a_listing_survives_deletions_as_it_goes(store):
    store.put_many([Write(key, b"") for key in ("a", "b", "c/d", "e")])
    listing = store.scan()
    assert next(listing).key == "a"
    store.delete_many(["b", "c/d"])
    assert [entry.key for entry in listing] == ["e"]


def test_a_huge_folder_is_sorted_in_little_memory(monkeypatch):
    def names():
        source = random.Random(1)
        return (f"{source.getrandbits(104):026X}/" for _ in range(30_500))

    monkeypatch.setattr(disk, "SORTED_RUN", 1000)
    tracemalloc.start()
    try:
        ordered = disk.sort_names(names())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(ordered) == sorted(names())
    assert peak < 40 * 30_500
