"""Store, ledger and feed disagree. None overwrites another in silence."""

import json
import resource
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.feed.reader import FeedReader
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from mirror_spider.store.layout import DESCRIPTOR, FEED_HEAD, LAST_WRITER, PRIVATE, WITHDRAWALS, Role
from mirror_spider.withdraw.restore import restore
from mirror_spider.withdraw.withdraw import withdraw
from tests.support.backups import Backup, failing_writes
from tests.support.cli import Mirror
from tests.support.damage import (
    documents,
    edit_json,
    faults_in,
    key_of,
    lose_ledger,
    numbers,
    packs_of,
    write_list,
)
from tests.support.feeds import feed_contents
from tests.withdraw.test_withdraw import traces


def as_if_killed(mirror):
    edit_json(mirror, LAST_WRITER, finished=False)


@pytest.mark.parametrize("command", ["backfill", "sync", "follow"])
def test_what_a_restored_store_lacks_is_named_and_fetched(mirror, follower, registry, command):
    restored, papers = follower if command == "follow" else mirror, registry.papers

    def load(some):
        mirror.run("backfill", write_list(mirror, some))
        if command == "follow":
            follower.run("follow", mirror.folder)

    load(papers[:4])
    backup = Backup(restored)
    registry.update(papers[0], record=True)
    mirror.run("sync", papers[0].number)
    load(papers)
    backup.restore(ledger=False)

    given = {"backfill": [write_list(mirror, papers)], "sync": [], "follow": [mirror.folder]}[command]
    result = restored.run(command, *given)
    assert "The store has lost 14 documents" in result.err and result.json["held"] == 8
    assert restored.held() == restored.held(Kind.RECORD) == set(numbers(papers))
    assert json.loads(restored.bundle(papers[0]))["state"] == json.loads(registry.bundle(papers[0]))["state"]
    assert restored.run("audit").json["faults"] == []


def test_what_is_lost_is_not_held_and_no_older_copy_takes_its_place(mirror, registry, origin):
    kept, updated, gone = registry.papers[:3]
    mirror.run("sync", kept.number)
    backup = Backup(mirror)
    with Site(registry.snapshot()) as stale:
        registry.update(updated)
        mirror.run("sync", updated.number, gone.number, "--only", "bundles")
        backup.restore(ledger=False)
        registry.remove(gone)
        stale.fail(gone.number, faults.status(404))
        result = mirror.run("sync", "--source", stale.url, "--hints", "none", code=1)
    assert "only in an older copy" in result.err and "no source has them" in result.err
    assert result.json["held"] == 1 and mirror.held() == {kept.number}
    assert mirror.run("sync").json["held"] == 2, "what no source has fails one run, not all"
    assert mirror.run("status").json["lost"] == 1


@pytest.mark.parametrize("part", ["some records", "pith/", "paper/"])
def test_documents_deleted_behind_the_mirrors_back_are_noticed(mirror, registry, part):
    listed = write_list(mirror, registry.papers)
    mirror.run("backfill", listed)
    sound = documents(mirror)
    parts = sorted(mirror.held())[:4] if part == "some records" else [part]
    mirror.store.delete_many(
        [key for key in sound if any(key.startswith(each) if "/" in each else each in key for each in parts)]
    )
    assert "came back from its packs" in mirror.run("backfill", listed).err
    assert documents(mirror) == sound


@pytest.mark.parametrize("has_ledger", [True, False])
@pytest.mark.parametrize("date", [{}, {"updated_at": "2026-12-01T00:00:00Z"}])
def test_recovery_takes_neither_older_nor_altered_bytes(mirror, registry, has_ledger, date):
    rolled_back, edited = registry.papers[:2]
    mirror.run("sync", rolled_back.number, edited.number)
    old = {key: body for key, body in documents(mirror).items() if rolled_back.number in key}
    registry.update(rolled_back)
    mirror.run("sync", rolled_back.number)
    sound, published = documents(mirror), feed_contents(mirror.store)
    for key, body in old.items():
        mirror.store.put(key, body)
    edit_json(mirror, key_of(edited, Kind.RECORD), remark="edited", **date)
    assert {key_of(rolled_back), key_of(edited, Kind.RECORD)} <= faults_in(mirror.run("audit", code=1)).keys()

    as_if_killed(mirror) if has_ledger else lose_ledger(mirror)
    assert "2 documents of its feed" in mirror.run("sync", "--offline", "--limit", "0").err
    assert (documents(mirror), feed_contents(mirror.store)) == (sound, published)
    assert any(b"edited" in path.read_bytes() for path in mirror.state.glob("quarantine/*.body"))


def test_with_no_good_copy_at_hand_altered_bytes_stay_a_fault(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    key, sound = key_of(paper, Kind.RECORD), documents(mirror)
    edit_json(mirror, key, updated_at="2026-12-01T00:00:00Z", remark="edited")
    mirror.store.delete_many(packs_of(mirror))
    as_if_killed(mirror)
    mirror.run("sync", "--offline")
    assert key in faults_in(mirror.run("audit", code=1))
    mirror.run("sync")
    assert documents(mirror) == sound


def test_a_disk_that_is_not_mounted_is_an_alarm_and_withdrawals_hold(mirror, registry):
    withdrawn, later, kept = registry.papers[:3]
    listed = write_list(mirror, [withdrawn, later, kept])
    mirror.run("backfill", listed)
    mirror.run("withdraw", withdrawn.arxiv)
    disk = mirror.folder.rename(mirror.home / "disk")
    mirror.folder.mkdir()
    assert "not mounted" in mirror.run("backfill", listed, "-q", text=True, code=5).err
    assert not traces(mirror, withdrawn)
    assert "Mount its disk" in mirror.run("withdraw", later.number, "-q").err

    shutil.rmtree(mirror.folder)
    disk.rename(mirror.folder)
    assert "so is its ledger" in mirror.run("backfill", listed).err
    assert mirror.held() == {kept.number} and not traces(mirror, later)


@pytest.mark.parametrize(
    "loss", ["private folder", "private folder and ledger", "list", "takedown", "descriptor"]
)
def test_withdrawals_are_recovered_from_the_feed_or_the_ledger(mirror, follower, registry, loss):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    backup, follow = Backup(mirror), ("follow", mirror.folder, "--apply-withdrawals")
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    if loss.startswith("private folder"):
        shutil.rmtree(mirror.folder / PRIVATE)
    if loss.endswith("ledger"):
        lose_ledger(mirror)
    if loss == "list":
        mirror.store.put(WITHDRAWALS, b"{")
    if loss == "takedown":
        backup.restore(ledger=False)
    if loss == "descriptor":
        mirror.store.delete_many([DESCRIPTOR])

    result = mirror.run("sync", paper.number, other.number)
    assert ("was recovered" in result.err) == (loss != "descriptor")
    follower.run(*follow)
    assert not traces(mirror, paper) and not traces(follower, paper)
    mirror.run("restore", paper.number)
    mirror.run("sync")
    follower.run(*follow)
    assert mirror.held() == follower.held() == {paper.number, other.number}


@pytest.mark.slow
@pytest.mark.parametrize("command", [withdraw, restore])
def test_withdraw_and_restore_can_be_killed_at_any_write(mirror, registry, command):
    paper = registry.papers[0]
    for _ in range(2):
        registry.update(paper, record=True, citation_record=True)
        mirror.run("sync", paper.number)
    whole = documents(mirror)
    assert sum(key.startswith("history/") for key in whole) == 3
    if command is restore:
        mirror.run("withdraw", paper.number)
    backup = Backup(mirror)

    def run():
        return mirror.context(command.__name__).carry_out(lambda context: command(context, [paper.number]))

    for writes in range(1000):
        backup.restore()
        with failing_writes(writes):
            if run().exit_code == 0:
                break
        report = run()
        assert report.exit_code == 0, (writes, report.failures, report.error)
        assert documents(mirror) == (whole if command is restore else {})
        assert len(feed_contents(mirror.store)) == (3 if command is restore else 0)
        assert bool(list(mirror.state.glob("withdrawn/history/*/*"))) == (command is withdraw)
    assert writes > 10


def test_recovery_puts_back_no_copy_of_what_a_killed_withdrawal_took(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    backup = Backup(mirror)

    def killed_after(writes):
        with failing_writes(writes):
            mirror.context("withdraw").carry_out(
                lambda context: withdraw(context, [registry.papers[0].number])
            )
        return mirror.held(Role.BUNDLE_COPY)

    for writes in range(100):
        backup.restore()
        if not killed_after(writes):
            break
    assert mirror.held(), "it was killed between the two copies"
    backup = Backup(mirror)
    for writes in range(8):
        backup.restore()
        assert not killed_after(writes)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE meta SET value = replace(value, '{', 'z') WHERE key = 'last_run'",
        "UPDATE meta SET value = replace(value, 'serial', 'serium') WHERE key = 'feed'",
        "UPDATE meta SET value = CAST(x'22ff22' AS TEXT) WHERE key = 'changes'",
        "UPDATE hosts SET health = replace(health, ':', ';')",
        "UPDATE runs SET summary = replace(summary, 'counts', 'cnunts')",
        "UPDATE records SET validators = 'z}'",
        "UPDATE packs SET reference = replace(reference, 'kind', 'kine')",
    ],
)
def test_a_damaged_value_in_the_ledger_is_corruption(mirror, registry, change):
    mirror.run("sync", registry.papers[0].number)
    mirror.run("withdraw", "2401.00007")
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        assert db.execute(change).rowcount
    result = mirror.run("sync", *numbers(registry.papers[:2]))
    assert "The ledger is corrupt" in result.err and result.json["held"] == 2
    assert mirror.run("status").json["held"] == 2


@pytest.mark.parametrize("by", ["number", "arxiv"])
def test_withdraw_takes_a_record_down_where_nothing_can_be_written(mirror, registry, by):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    no_space = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))}
    result = mirror.run(
        "withdraw", getattr(paper, by), code=3, env={"PYTHONDONTWRITEBYTECODE": 1}, **no_space
    )
    assert "is taken down" in result.err and not traces(mirror, paper)

    assert mirror.run("sync", paper.number).json["skipped"]["withdrawn"] == 1
    assert not traces(mirror, paper) and mirror.run("audit").json["faults"] == []
    assert {name for _, name in feed_contents(mirror.store)} == {other.number, other.arxiv}


def test_a_full_disk_does_not_hide_a_bundle_that_the_feed_lacks(mirror, registry):
    paper, other = registry.papers[:2]
    mirror.run("sync", other.number)
    mirror.store.put(key_of(paper), registry.bundle(paper))
    no_space = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))}
    mirror.run("withdraw", paper.arxiv, code=3, env={"PYTHONDONTWRITEBYTECODE": 1}, **no_space)
    assert mirror.held() == {other.number}


@pytest.mark.parametrize("damage", ["index", "head"])
@pytest.mark.parametrize("by", ["arxiv", "number"])
def test_a_damaged_feed_does_not_stop_a_withdrawal_on_a_full_disk(mirror, registry, damage, by):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    packs = FeedReader.of_store(mirror.store).packs()
    for key in [FEED_HEAD] if damage == "head" else [pack.index.key for pack in packs]:
        mirror.store.put(key, b"damaged")
    no_space = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))}
    mirror.run("withdraw", getattr(paper, by), code=3, env={"PYTHONDONTWRITEBYTECODE": 1}, **no_space)
    assert mirror.held() == {other.number} and mirror.held(Kind.CITATION_RECORD) == {other.arxiv}
    assert not any(mirror.store.read(pack.key) for pack in packs)
    mirror.run("sync")
    assert not traces(mirror, paper) and not mirror.run("audit").json["faults"]


def test_withdrawn_files_that_are_copied_back_go_at_the_next_run(mirror, registry):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    saved = {key: mirror.store.read(key) for key in traces(mirror, paper) if paper.number in key}
    mirror.run("withdraw", paper.arxiv)
    for key, body in saved.items():
        mirror.store.put(key, body)
    mirror.run("sync")
    assert not traces(mirror, paper)


def test_a_damaged_copy_of_the_withdrawals_withdraws_nothing_else(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    mirror.run("withdraw", "2401.00007")
    path = mirror.state / "withdrawals.json"
    path.write_text(path.read_text().replace("2401.00007", registry.papers[0].arxiv))
    assert mirror.run("sync").json["held"] == 1
    assert mirror.run("status").json["withdrawn"] == ["arxiv:2401.00007"]


def test_a_scope_that_another_machine_has_changed_is_told_to_cron(mirror, registry):
    quietly = ("sync", registry.papers[0].number, "-q")
    mirror.run(*quietly)
    assert mirror.run(*quietly, "--only", "bundles", text=True).err == ""
    mirror.run(*quietly, "--only", "all", "--state", mirror.home / "elsewhere")
    assert "give --only bundles --category '*' --since all" in mirror.run(*quietly, text=True).err


def test_a_record_that_agrees_with_the_signed_bundle_wins_at_any_date(mirror, upstream, registry):
    held, first_seen = registry.papers[:2]
    true = {paper: registry.record(paper) for paper in (held, first_seen)}

    def invented(paper):
        record = json.loads(true[paper])
        record["paper"]["abstract_excerpt"] = "An invented abstract. " * 40
        record["updated_at"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Kind.RECORD, paper.number, json.dumps(record).encode()

    upstream.offer([held])
    upstream.offer([first_seen], [Kind.BUNDLE])
    mirror.run("follow", upstream.store.address)
    upstream.publish([invented(held), invented(first_seen)])
    assert "conflict" in mirror.run("follow", upstream.store.address).reasons
    upstream.publish([(Kind.RECORD, first_seen.number, true[first_seen])])
    mirror.run("follow", upstream.store.address)
    assert {paper: mirror.store.read(key_of(paper, Kind.RECORD)) for paper in true} == true


def test_a_withdrawal_by_arxiv_id_fails_while_documents_cannot_be_verified(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    lose_ledger(mirror)
    trust, mirror.trust = mirror.trust, []
    assert "--trust" in mirror.run("withdraw", paper.arxiv, code=1).err
    mirror.trust = trust
    assert f"/{key_of(paper)}" in mirror.run("withdraw", paper.arxiv).json["purge"]
    assert not traces(mirror, paper)


def test_another_mirrors_state_is_an_alarm_and_loses_nothing(tmp_path, mirror, registry, origin):
    paper, other = registry.papers[0], Mirror(tmp_path / "other", registry, origin)
    for each in (mirror, other):
        each.run("sync", paper.number)
    other.run("withdraw", paper.number, "--no-copy")
    mirror.state = other.state
    assert mirror.run("sync", code=5).json["alarms"][0]["reason"] == "store_swapped"
    assert mirror.run("restore", paper.number).json["restored"] == [paper.number]


def test_an_unsigned_date_does_not_beat_better_evidence(mirror, upstream, registry):
    retitled, postdated, first_seen = registry.papers[:3]
    upstream.offer([retitled, postdated])
    mirror.run("follow", upstream.store.address)
    true = {paper: registry.record(paper) for paper in (retitled, postdated, first_seen)}

    def edited(paper, hours, **fields):
        record = json.loads(true[paper])
        record["paper"] |= fields
        record["updated_at"] = (datetime.now(UTC) + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Kind.RECORD, paper.number, json.dumps(record).encode()

    upstream.offer([first_seen], [Kind.BUNDLE])
    upstream.publish(
        [
            edited(retitled, 0, title="Forged"),
            edited(postdated, 23, remark="X"),
            edited(first_seen, 0, remark="X"),
        ]
    )
    assert mirror.run("follow", upstream.store.address).reasons == ["conflict"] * 2 + ["edited"] * 2
    assert "stale" not in mirror.run("sync", first_seen.number).reasons
    upstream.publish([edited(first_seen, 0, remark="Y")])
    assert mirror.run("follow", upstream.store.address).counts == {"updated": 1}
    assert "stale" not in mirror.run("sync", first_seen.number).reasons
    assert {paper: mirror.store.read(key_of(paper, Kind.RECORD)) for paper in true} == true
    assert mirror.run("audit").json["faults"] == []


def test_papers_of_the_archives_that_the_first_release_did_not_know_are_put_right(
    mirror, registry, first_release
):
    paper = registry.add("q-bio/0401001")
    mirror.run("sync", paper.number, program=first_release.command)
    assert not mirror.held(Kind.CITATION_RECORD)
    mirror.run("sync")
    assert mirror.held(Kind.CITATION_RECORD) == {paper.arxiv}
    assert mirror.run("withdraw", paper.arxiv).json["records"] == [paper.number]


def test_a_promoted_secondary_keeps_its_withdrawals_and_feeds_the_others(
    tmp_path, mirror, follower, registry, origin
):
    withdrawn, kept, new = registry.papers[:3]
    third = Mirror(tmp_path / "third", registry)
    mirror.run("sync", withdrawn.number, kept.number)
    mirror.run("withdraw", withdrawn.number)
    for each in (follower, third):
        each.run("follow", mirror.folder, "--apply-withdrawals")
    follower.source = origin
    follower.run("sync", "--list", write_list(follower, [withdrawn, kept, new]))
    third.run("follow", follower.folder, "--apply-withdrawals")
    assert follower.held() == third.held() == {kept.number, new.number}
