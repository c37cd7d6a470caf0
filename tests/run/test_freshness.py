"""What a mirror says of its age is true, whatever its upstream and its clock have done."""

import json

from mirror_spider.limits import DAY
from mirror_spider.pith import Kind
from mirror_spider.run import recovery
from mirror_spider.store.layout import FEED_HEAD, Role
from mirror_spider.sync.sync import sync
from tests.support.backups import clock_moved_by
from tests.support.cli import Mirror
from tests.support.damage import documents, key_of, numbers, write_list


def sync_here(mirror, seeds=(), **options):
    context = mirror.context("sync", source=mirror.source.url, hints="none", **options)
    return context.carry_out(lambda context: sync(context, seeds))


def test_a_dead_primary_makes_the_whole_chain_stale(tmp_path, mirror, follower, registry):
    third = Mirror(tmp_path / "third", registry)
    with clock_moved_by(-5 * DAY):
        assert sync_here(mirror, [registry.papers[0].number]).exit_code == 0
    follower.run("follow", mirror.folder)
    third.run("follow", follower.folder)
    as_of = mirror.run("status").json["current_as_of"]
    assert third.run("status", "--max-age", "2d", code=1).json["current_as_of"] == as_of
    assert "gone stale" in third.run("follow", follower.folder, "--max-age", "2d", code=1).err
    assert as_of[:10] in third.store.read("index.html").decode().partition("Last brought up to date")[2][:80]

    mirror.run("sync")
    follower.run("follow", mirror.folder)
    third.run("follow", follower.folder, "--max-age", "2d")
    third.run("status", "--max-age", "2d")


def test_only_a_refresh_at_a_source_makes_a_follower_fresher_than_its_upstream(mirror, follower, registry):
    with clock_moved_by(-5 * DAY):
        assert sync_here(mirror, [registry.papers[0].number]).exit_code == 0
    follower.run("follow", mirror.folder)
    follower.source = mirror.source
    file = follower.home / "bundle.json"
    file.write_bytes(registry.bundle(registry.papers[1]))
    follower.run("sync", "--offline", file)
    follower.run("backfill", write_list(follower, registry.papers[2:3]))
    follower.run("status", "--max-age", "2d", code=1)
    follower.run("sync")
    follower.run("status", "--max-age", "2d")


def test_one_run_with_the_clock_ten_years_ahead_stops_nothing(mirror, follower, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    with clock_moved_by(3650 * DAY):
        assert sync_here(mirror).exit_code == 0
    mirror.run("status", "--max-age", "2d", code=1)

    registry.update(paper)
    assert mirror.run("sync").counts == {"updated": 1}
    mirror.run("status", "--max-age", "2d")
    assert json.loads(mirror.store.read(FEED_HEAD))["current_as_of"] < "2036"
    follower.run("follow", mirror.folder, "--max-age", "2d")


def test_one_lost_or_edited_file_is_found_by_the_next_run(mirror, registry):
    mirror.run("sync", *numbers(registry.papers))
    sound = documents(mirror)
    mirror.store.delete_many(
        [key_of(registry.papers[0], Kind.CITATION_RECORD), key_of(registry.papers[1], Role.STATE)]
    )
    mirror.store.put(key_of(registry.papers[2], Kind.RECORD), b"{}")
    assert "came back" in mirror.run("sync").err
    assert documents(mirror) == sound


def test_a_large_mirror_is_checked_a_part_at_a_time(mirror, registry, monkeypatch):
    mirror.run("sync", *numbers(registry.papers))
    sound = documents(mirror)
    last = max(key for key in sound if key.startswith("paper/"))
    mirror.store.delete_many([last])
    monkeypatch.setattr(recovery, "_READ_AT_ONCE", 3)
    monkeypatch.setattr(recovery, "_OBJECTS_IN_A_RUN", 9)
    is_back = [sync_here(mirror).exit_code == 0 and documents(mirror) == sound for _ in range(3)]
    assert is_back == [False, False, True]
