"""No option may put a private file in the store, where a web server would give it to everyone."""

import pytest

from tests.support.cli import run

REFUSAL = "lies inside the store"


@pytest.fixture
def mirror(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    run("init", "m.toml", "--feed-key", "feed.pem", cwd=mirror.home)
    return mirror


def test_a_feed_key_in_the_store_is_refused_by_each_command(mirror, registry):
    key = (mirror.home / "feed.pem").rename(mirror.folder / "feed.pem")
    for command in (["sync"], ["audit"], ["check"], ["snapshot", "s.txt"], ["withdraw", "2401.00001"]):
        assert REFUSAL in mirror.run(*command, "--feed-key", key, code=2).err
    assert REFUSAL in mirror.run("sync", env={"MIRROR_SPIDER_FEED_KEY": key}, code=2).err


def test_a_link_does_not_hide_that_a_file_is_in_the_store(mirror):
    (mirror.home / "site").symlink_to(mirror.folder)
    (mirror.folder / "outside").symlink_to(mirror.home)
    assert REFUSAL in mirror.run("status", "--export", "site/left.txt", code=2).err
    assert REFUSAL in mirror.run("sync", "--feed-key", "mirror/outside/feed.pem", code=2).err


def test_no_private_output_goes_to_the_store(mirror):
    place = mirror.folder / "out"
    commands = [
        ["sync", "--export"],
        ["backfill", "2401.00002", "--export"],
        ["status", "--export"],
        ["snapshot"],
        ["export", "--as", "csv"],
    ]
    for command in commands:
        assert REFUSAL in mirror.run(*command, place, code=2).err
    assert REFUSAL in run("init", place, cwd=mirror.home, code=2).err
    assert not place.exists()


def test_a_configuration_file_in_the_store_is_refused(mirror):
    file = mirror.folder / "m.toml"
    file.write_text('to = "."\n')
    assert REFUSAL in mirror.run("sync", "--config", file, code=2).err
    assert REFUSAL in mirror.run("list", env={"MIRROR_SPIDER_CONFIG": file}, code=2).err
    run("verify", "mirror/pith", "--trust", mirror.trust[0], "--config", file, cwd=mirror.home)


def test_what_is_public_or_only_near_the_store_is_accepted(mirror):
    mirror.run("sync", "--metrics-file", "mirror/sync.prom", "--export", "mirror-left.txt")
    run(*mirror.arguments("sync", "--feed-key", "none", "--export", "../left.txt"), cwd=mirror.folder)
