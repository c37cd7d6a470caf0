"""What every store promises, checked on a folder, moto, MinIO and SeaweedFS."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mirror_spider.errors import LockedError, StoreError
from mirror_spider.limits import LIMITS, MIB
from mirror_spider.store.base import ABSENT, Listed, Stored, Write
from mirror_spider.store.connect import open_store
from mirror_spider.store.guard import StoreGuard


@pytest.fixture(params=["folder", "moto", "minio", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(str(tmp_path / "mirror"))
    store = request.getfixturevalue(f"{request.param}_bucket").store(
        replace(LIMITS, upload_part_bytes=5 * MIB)
    )
    store.page_keys = 4
    return store


def keys(store, *args):
    return [entry.key for entry in store.scan(*args)]


def test_a_new_store_is_empty(store, tmp_path):
    store.delete_many(["a/b"])
    assert store.get("a/b") is None
    assert keys(store) == keys(store, "a/") == []
    assert store.get_many([]) == store.put_many([]) == []
    assert not store.download("a/b", tmp_path / "copy")
    assert list(tmp_path.iterdir()) == []


def test_writing_reading_and_listing_agree(store):
    bodies = {"a/b.json": bytes(range(256)), "empty": b"", "paper/hep-th/é +%41&.json": b"odd"}
    versions = store.put_many([Write(key, body) for key, body in bodies.items()])
    written = list(zip(bodies, bodies.values(), versions, strict=True))
    assert store.get_many([*bodies, "a", "absent"]) == [Stored(b, v) for _, b, v in written] + [None, None]
    assert list(store.scan()) == [Listed(key, len(body), version) for key, body, version in written]


def test_each_change_gives_a_new_version(store):
    assert len({store.put("key", bytes([n])) for n in range(10)}) == 10


def test_a_write_happens_only_if_its_condition_holds(store):
    first = store.put("key", b"1", ABSENT)
    assert store.put("key", b"1", ABSENT) is None
    second = store.put("key", b"2", first)
    assert store.put("key", b"3", first) is None
    assert store.get("key") == Stored(b"2", second)
    store.delete_many(["key"])
    assert store.put("key", b"4", second) is None
    assert store.get("key") is None


def test_a_conflict_spares_the_rest_of_its_batch(store):
    store.put("b", b"old")
    versions = store.put_many([Write(key, b"new", ABSENT) for key in "abc"])
    assert [version is not None for version in versions] == [True, False, True]
    assert [found.body for found in store.get_many("abc")] == [b"new", b"old", b"new"]


@pytest.mark.parametrize("exists", [False, True])
def test_one_of_several_racing_writers_wins(store, exists):
    start = threading.Barrier(6)

    def race(key, expect, body):
        start.wait()
        return store.put(key, body, expect)

    with ThreadPoolExecutor(6) as pool:
        for key in ("a/key", "b/key", "c/key"):
            expect = store.put(key, b"old") if exists else ABSENT
            racers = {body: pool.submit(race, key, expect, body) for body in (b"%d" % n for n in range(6))}
            winners = [Stored(body, racer.result()) for body, racer in racers.items() if racer.result()]
            assert winners == [store.get(key)]


def test_listings_are_in_key_order_across_pages(store, request):
    names = [".x/y", "p-q", "p.json", "p/A-1/b", "p/A.json", "p/A/b", "p/A/s", "p/A0", "p/AB/c/d", "p0", "é"]
    assert names == sorted(names, key=str.encode)
    store.put_many([Write(name, b"x") for name in reversed(names)])
    listed = keys(store)
    assert sorted(listed) == names
    assert [keys(store, "", key) for key in listed] == [listed[n + 1 :] for n in range(len(listed))]
    if request.node.callspec.params["store"] == "seaweedfs":
        return  # it sorts folder by folder
    for prefix in ("", "p/", "p/A/", "none/"):
        for after in ("", "a", "p/", "p/A", "p/A.json", "p/A/", "p/A/b", "p/AB/c/d", "q"):
            wanted = [name for name in names if name.startswith(prefix) and name > after]
            assert keys(store, prefix, after) == wanted, (prefix, after)


def test_deleting_removes_only_what_is_named(store):
    store.put_many([Write(key, b"x") for key in ("a/b/c", "a/d", "e/f")])
    store.delete_many(["a/b/c", "e", "absent/key"])
    assert keys(store) == ["a/d", "e/f"]


@pytest.mark.parametrize("size", [0, 6 * MIB])
def test_files_go_up_and_come_down(store, tmp_path, size):
    content = random.Random(1).randbytes(size)
    (tmp_path / "up").write_bytes(content)
    (tmp_path / "down").write_bytes(b"an older copy")
    store.upload("state/ledger", tmp_path / "up")
    assert store.download("state/ledger", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content
    assert list(store.scan()) == [Listed("state/ledger", size, store.get("state/ledger").version)]


def test_an_oversized_object_is_cut_off_past_the_limit(store):
    store.limits = replace(LIMITS, object_bytes=10)
    store.put("big", b"x" * 1000)
    assert store.get("big").body == b"x" * 11


def test_an_object_is_read_in_pieces(store):
    version = store.put("key", b"0123456789")
    opened = store.open("key")
    assert (opened.size, opened.version) == (10, version)
    assert list(iter(lambda: opened.read(4), b"")) == [b"0123", b"4567", b"89"]
    opened.close()
    assert store.open("absent") is None


def test_erasing_old_versions_spares_what_is_current(store):
    store.put("a/key", b"old")
    store.put("a/key", b"new")
    assert store.erase_old_versions(["a/", "a/key", "absent"]) == []
    assert store.read("a/key") == b"new"


def test_the_fence_stops_every_change_but_no_read(store, tmp_path):
    def fence():
        raise LockedError("lost")

    (tmp_path / "file").write_bytes(b"new")
    store.put("key", b"old")
    store.use_guard(StoreGuard(fence))
    for change in (
        lambda: store.put("key", b"new"),
        lambda: store.put_many([Write("a", b""), Write("b", b"", ABSENT)]),
        lambda: store.delete_many(["key"]),
        lambda: store.upload("key", tmp_path / "file"),
    ):
        with pytest.raises(LockedError):
            change()
    assert keys(store) == ["key"]
    assert store.get("key").body == b"old"


def test_keys_cannot_leave_the_store(store):
    for key in ("../out", "a/../../out", "/absolute", "a//b", "a/", ".", "", "a\0b"):
        for use in (store.get, lambda key: store.put(key, b""), lambda key: store.delete_many([key])):
            with pytest.raises(StoreError, match="not a key"):
                use(key)
    with pytest.raises(StoreError, match="not a key"):
        keys(store, "../")


def test_preparing_finds_conditional_writes_and_leaves_nothing(store):
    store.put("key", b"x")
    store.prepare()
    assert store.conditional
    assert keys(store) == ["key"]
