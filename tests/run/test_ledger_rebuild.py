import shutil
import sqlite3
from contextlib import closing

import pytest

from mirror_spider.simulator import Site
from mirror_spider.store.layout import DESCRIPTOR, FEED_HEAD
from tests.support.cli import Mirror
from tests.support.damage import contents, documents, edit_json, lose_ledger, numbers, packs_of, write_list
from tests.support.s3_proxy import Fault


def overwrite_start(mirror):
    (mirror.state / "ledger.sqlite").write_bytes(b"not a database" * 500)


def overwrite_pages(mirror):
    path = mirror.state / "ledger.sqlite"
    whole = path.read_bytes()
    path.write_bytes(whole[:12288].ljust(len(whole), b"\xff"))


@pytest.mark.parametrize("spoil", [lose_ledger, overwrite_start, overwrite_pages])
def test_a_lost_or_corrupt_ledger_is_rebuilt_and_nothing_rolls_back(spoil, mirror, registry):
    with Site(registry.snapshot()) as stale:
        registry.update(registry.papers[0])
        mirror.run("sync", *numbers(registry.papers))
        before, packs = documents(mirror), packs_of(mirror)
        spoil(mirror)
        result = mirror.run("sync", registry.papers[0].number, "--source", stale.url, "--hints", "none")
    assert "Rebuilding" in result.err
    assert ("corrupt" in result.err) == (spoil is not lose_ledger)
    assert result.json["held"] == 8 and "stale" in result.reasons
    assert (documents(mirror), packs_of(mirror)) == (before, packs)


@pytest.mark.slow
def test_an_interrupted_rebuild_goes_on_where_it_stopped(tmp_path, registry, origin, s3_proxy):
    papers = sorted((registry.add() for _ in range(210)), key=lambda paper: paper.number)
    mirror = Mirror(tmp_path, registry, origin, s3_proxy)
    listed = write_list(mirror, papers)
    mirror.run("backfill", listed, "--only", "bundles", "--layout", "well-known")
    lose_ledger(mirror)
    s3_proxy.fail(Fault.ACCESS_DENIED, key=papers[-1].number)
    mirror.run("backfill", listed, code=3)

    s3_proxy.heal()
    s3_proxy.log.clear()
    origin.clear_log()
    assert mirror.run("backfill", listed).json["held"] == 210
    assert len(s3_proxy.requests("GET", "bundle.json")) == 10
    assert not origin.requests("bundle.json")


def test_a_swapped_or_emptied_store_is_noticed(tmp_path, mirror, registry, origin):
    ours, theirs = registry.papers[:3], registry.papers[3:5]
    other = Mirror(tmp_path / "other", registry, origin)
    mirror.run("sync", *numbers(ours))
    other.run("sync", *numbers(theirs))
    shutil.rmtree(mirror.folder)
    shutil.copytree(other.folder, mirror.folder)
    swapped = mirror.run("backfill", write_list(mirror, ours))
    assert "emptied or swapped" in swapped.err
    assert swapped.counts == {"stored": 3} and swapped.json["held"] == 5

    shutil.rmtree(mirror.folder)
    mirror.run("audit", code=2)
    emptied = mirror.run("backfill", write_list(mirror, ours), code=5)
    assert "emptied or swapped" in emptied.err
    assert emptied.json["held"] == 3 and mirror.held() == set(numbers(ours))


@pytest.mark.parametrize("part", [DESCRIPTOR, FEED_HEAD, "ledger"])
def test_a_newer_format_is_refused_unchanged(part, mirror, registry):
    ledger = mirror.state / "ledger.sqlite"
    mirror.run("sync", registry.papers[0].number)
    if part == "ledger":
        with closing(sqlite3.connect(ledger)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        edit_json(mirror, part, format=2)

    def state():
        files = {name: file for name, file in contents(mirror.folder).items() if not name.endswith("lock")}
        return files, ledger.read_bytes()

    before = state()
    for command in (["sync", registry.papers[1].number], ["audit", "--repair"]):
        assert "Upgrade mirror-spider" in mirror.run(*command, code=2).err
        assert state() == before


def test_a_rebuild_keeps_the_second_copy_of_a_bundle_that_was_rolled_back_by_hand(mirror, registry):
    paper = registry.papers[0]
    older = registry.bundle(paper)
    registry.update(paper)
    mirror.run("sync", paper.number)
    newer = mirror.bundle(paper)
    (mirror.folder / f".well-known/pith/{paper.number}/bundle.json").write_bytes(older)
    lose_ledger(mirror)
    mirror.run("sync", "--limit", "0")
    mirror.run("audit", "--repair", "--offline")
    assert mirror.bundle(paper) == newer
