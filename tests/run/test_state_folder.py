"""Another state folder, a moved store or a lost file loses nothing in silence."""

import json
import os
import shutil
import stat
from contextlib import closing

import pytest

from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger, read_identity
from mirror_spider.mirror.state import StateFolder
from mirror_spider.pith import Kind
from mirror_spider.store.layout import DESCRIPTOR, Role
from tests.support.backups import Backup
from tests.support.cli import obey_permissions
from tests.support.damage import documents, lose_ledger, numbers, write_list
from tests.support.serving import serving


def with_a_history(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number, registry.papers[1].number)
    registry.update(paper)
    mirror.run("sync", paper.number)
    return paper


def test_the_state_is_private_also_one_made_earlier(mirror, registry):
    mirror.state.mkdir(0o755)
    mirror.run("sync", registry.papers[0].number)
    assert stat.S_IMODE(mirror.state.stat().st_mode) == 0o700

    mirror.run("audit", "--fixity", "--sample", "50")
    mirror.state.chmod(0o755)
    mirror.run("sync")
    assert stat.S_IMODE(mirror.state.stat().st_mode) == 0o700


def test_a_shared_folder_keeps_its_mode_and_the_state_in_it_is_private(mirror, registry):
    mirror.state.mkdir(0o755)
    (mirror.state / "notes.txt").touch()
    mirror.run("sync", registry.papers[0].number)
    mirror.run("withdraw", registry.papers[0].number)
    assert stat.S_IMODE(mirror.state.stat().st_mode) == 0o755
    for name in ("ledger.sqlite", "withdrawals.json", "withdrawn", "quarantine"):
        assert not (mirror.state / name).stat().st_mode & 0o077


def test_a_moved_store_finds_its_state_and_its_empty_old_place_is_noticed(mirror, registry):
    mirror.state = None
    paper = with_a_history(mirror, registry)
    whole, old_place = documents(mirror), mirror.folder
    mirror.run("withdraw", paper.number)
    mirror.move(mirror.home / "renamed")
    assert mirror.run("status").json["has_ledger"]
    assert mirror.run("restore", paper.number).json["restored"] == [paper.number]
    assert documents(mirror) == whole

    old_place.mkdir()
    result = mirror.run("sync", paper.number, "--to", old_place, code=5)
    assert result.json["alarms"][0]["reason"] == "store_emptied"
    assert "Rebuilding" not in mirror.run("sync").err


def test_a_running_serve_keeps_the_state_that_a_writer_takes_along(mirror, registry):
    mirror.state = None
    paper = with_a_history(mirror, registry)
    backup = shutil.copytree(mirror.folder, mirror.home / "backup")
    mirror.move(mirror.home / "renamed")
    with serving(mirror) as server:
        mirror.run("withdraw", paper.number)
        shutil.rmtree(mirror.folder)
        shutil.copytree(backup, mirror.folder)
        assert server.ask(f"/pith/{paper.number}/bundle.json").status == 404
        assert server.ask(f"/pith/{registry.papers[1].number}/bundle.json").status == 200


def test_a_moved_store_with_a_link_in_its_old_place_finds_its_state(mirror, registry):
    mirror.state = None
    paper = with_a_history(mirror, registry)
    whole = documents(mirror)
    mirror.run("withdraw", paper.number)
    mirror.folder.symlink_to(mirror.folder.rename(mirror.home / "larger-disk"))
    assert mirror.run("restore", paper.number).json["restored"] == [paper.number]
    assert documents(mirror) == whole


def test_another_user_reads_a_mirror_whose_state_is_in_a_shared_folder(mirror, registry):
    paper = with_a_history(mirror, registry)
    mirror.run("withdraw", paper.number)
    for path in mirror.state.iterdir():
        path.chmod(0)
    status = mirror.run("status", preexec_fn=obey_permissions).json
    assert status["withdrawn"] == [paper.number] and not status["has_ledger"]


def test_two_copies_of_a_store_do_not_share_a_ledger(mirror, registry):
    mirror.state = None
    mirror.run("sync", registry.papers[0].number)
    copy = shutil.copytree(mirror.folder, mirror.home / "copy")
    assert "Rebuilding" in mirror.run("sync", registry.papers[1].number, "--to", copy).err
    result = mirror.run("sync")
    assert result.json["held"] == 1 and not result.json["notes"]


def test_restore_refuses_without_the_private_copy_and_works_with_it_later(mirror, registry):
    paper = with_a_history(mirror, registry)
    whole, right = documents(mirror), mirror.state
    mirror.run("withdraw", paper.number)
    mirror.state = mirror.home / "other-state"
    assert "nothing was lifted" in mirror.run("restore", paper.number, code=2).err
    assert mirror.run("status").json["withdrawn"] == [paper.number]

    assert mirror.run("restore", paper.number, "--no-copy").json["restored"] == []
    mirror.state = right
    assert mirror.run("restore", paper.number).json["restored"] == [paper.number]
    assert documents(mirror) == whole


def test_seeds_that_are_left_in_another_state_folder_fail_the_run(mirror, registry):
    mirror.run("sync", *numbers(registry.papers), "--limit", "3")
    mirror.state = mirror.home / "other-state"
    assert "another state folder" in mirror.run("sync", code=1).err
    assert mirror.run("sync", *numbers(registry.papers)).json["held"] == 8


@pytest.mark.parametrize("way_out", ["the first state", "the same list", "forgetting"])
def test_work_that_is_left_in_another_state_folder_fails_the_run(mirror, registry, way_out):
    listed, first = write_list(mirror, registry.papers), mirror.state
    mirror.run("backfill", listed, "--limit", "3")
    mirror.state = mirror.home / "other-state"
    for _ in range(2):
        assert "another state folder" in mirror.run("sync", code=1).err

    if way_out == "the first state":
        assert mirror.run("sync", "--state", first).json["held"] == 8
    elif way_out == "the same list":
        assert mirror.run("backfill", listed).json["held"] == 8
    else:
        mirror.run("sync", "--forget-list", "lost")
    mirror.run("sync")


@pytest.mark.parametrize("loss", ["deleted", "from a backup"])
def test_mirror_json_is_recovered_from_the_ledger(mirror, registry, loss):
    first, second = registry.papers[:2]
    mirror.run("sync", first.number, "--layout", "well-known")
    backup = Backup(mirror)
    mirror.run("sync", "--only", "bundles")
    descriptor = mirror.store.read(DESCRIPTOR)
    mirror.store.delete_many([DESCRIPTOR]) if loss == "deleted" else backup.restore(ledger=False)

    assert mirror.run("status").json["scope"]["only"] == "bundles"
    mirror.run("sync", second.number)
    assert mirror.store.read(DESCRIPTOR) == descriptor
    assert mirror.held(Kind.RECORD) == {first.number} and not mirror.held(Role.BUNDLE_COPY)


def test_without_mirror_json_and_ledger_the_operator_has_to_give_the_scope(mirror, registry):
    mirror.run("sync", *numbers(registry.papers[:2]))
    mirror_id = json.loads(mirror.store.read(DESCRIPTOR))["mirror_id"]
    mirror.store.delete_many([DESCRIPTOR])
    lose_ledger(mirror)
    assert "--layout and --category" in mirror.run("sync", registry.papers[2].number, code=2).err
    assert mirror.run("sync", "--layout", "full", "--category", "*").json["held"] == 2
    assert json.loads(mirror.store.read(DESCRIPTOR))["mirror_id"] == mirror_id


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_kill_does_not_part_a_ledger_from_its_write_ahead_log(mirror, monkeypatch, has_hard_links):
    # As a killed run leaves it: the last commits are only in the log.
    mirror.state.mkdir()
    with closing(Ledger(mirror.home / "ledger.sqlite")) as ledger:
        ledger.set(meta.MIRROR_ID, "in the log")
        for name in ("ledger.sqlite", "ledger.sqlite-wal"):
            shutil.copy(mirror.home / name, mirror.state)
    rename = os.replace

    def rename_and_die(*paths):
        rename(*paths)
        raise KeyboardInterrupt

    def refuse(*_):
        raise PermissionError

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", rename_and_die)
        if not has_hard_links:
            patch.setattr(os, "link", refuse)
        StateFolder(mirror.context("sync").config).set_ledger_aside()
    assert read_identity(mirror.state / "ledger.old.sqlite").mirror_id == "in the log"
    with closing(Ledger(mirror.state / "ledger.sqlite")) as new:
        assert new.get(meta.MIRROR_ID) is None
