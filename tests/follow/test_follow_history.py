"""A follower is a whole copy: it gets the replaced copies too, however late it comes."""

import shutil
import time
from datetime import datetime, timedelta
from itertools import permutations

import pytest

from mirror_spider.feed.reader import FeedReader
from mirror_spider.ledger.rows import FromPack
from mirror_spider.mirror.copies import history_key_of, verify_held
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.mirror.write import Case, DocumentWriter
from mirror_spider.pith import Kind
from mirror_spider.simulator import SigningKey, Site, faults
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import DocRef
from tests.support.backups import Backup
from tests.support.cli import COMMAND, Mirror
from tests.support.damage import documents, key_of, lose_ledger, numbers


def live_through_changes(mirror, registry, rounds=3):
    papers = registry.papers[:3]
    mirror.run("sync", *numbers(papers))
    for _ in range(rounds):
        for paper in papers:
            registry.update(paper, record=True)
        mirror.run("sync", *numbers(papers))
    assert len(mirror.keys("history/")) >= rounds * len(papers)


def test_the_history_reaches_a_late_follower_and_its_own_follower(mirror, registry, tmp_path):
    live_through_changes(mirror, registry)
    upstream = mirror
    for name, workers in (("second", 2), ("third", 1)):
        follower = Mirror(tmp_path / name, registry)
        result = follower.run("follow", upstream.folder, "--workers", workers)
        assert not result.json["problems"] and result.counts == {"stored": 3}
        assert documents(follower) == documents(mirror)
        assert not follower.run("audit").json["faults"]
        upstream = follower


def test_a_follower_gets_back_the_history_that_it_has_lost(mirror, follower, registry):
    live_through_changes(mirror, registry, rounds=1)
    follower.run("follow", mirror.folder)
    shutil.rmtree(follower.folder / "history")
    follower.run("follow", mirror.folder)
    assert documents(follower) == documents(mirror)

    shutil.rmtree(follower.folder / "history")
    shutil.rmtree(follower.folder / ".well-known/pith/feed")
    follower.run("follow", mirror.folder)
    assert documents(follower) == documents(mirror)
    assert not follower.run("audit").json["faults"]


@pytest.mark.parametrize("how", ["prune", "withdraw", "backup"])
def test_snapshots_can_be_had_from_followers_after_the_primary_has_fetched_a_record_again(
    mirror, registry, tmp_path, how
):
    paper = registry.add(category="hep-th")
    second, third, late = (Mirror(tmp_path / name, registry) for name in ("second", "third", "late"))
    mirror.run("sync", registry.add(category="cs.DL").number)
    backup = Backup(mirror)
    mirror.run("sync", paper.number)
    mirror.run("snapshot", tmp_path / "before.txt")
    second.run("follow", mirror.folder)
    third.run("follow", second.folder)

    if how == "prune":
        mirror.run("prune", "--category", "cs.DL", "--yes")
    elif how == "withdraw":
        mirror.run("withdraw", paper.number, "--no-copy")
        mirror.run("restore", paper.number)
    else:
        backup.restore(ledger=False)
    mirror.run("sync", paper.number, "--category", "*")
    assert mirror.bundle(paper) != second.bundle(paper), "Pith has signed it anew"
    mirror.run("snapshot", tmp_path / "after.txt")

    for follower, upstream in ((second, mirror), (third, second), (late, second)):
        assert not follower.run("follow", upstream.folder).json["problems"]
        assert follower.bundle(paper) == mirror.bundle(paper)
        for name in ("before", "after"):
            follower.run("export", follower.home / name, "--snapshot", tmp_path / f"{name}.txt")
    assert not second.run("audit").json["faults"]


def test_a_mirror_that_crawls_keeps_its_own_copies_of_the_same_content(mirror, registry, origin, tmp_path):
    partner, paper = Mirror(tmp_path / "partner", registry, origin), registry.papers[0]
    mirror.run("sync", paper.number)
    partner.run("sync", paper.number)
    before = documents(mirror)
    for _ in range(2):
        mirror.run("follow", partner.folder, "--from-start")
    assert documents(mirror) == before


def test_the_date_of_first_storing_outlives_the_ledger(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    first = mirror.run("show", paper.number).json["first_stored"]
    time.sleep(1)  # the date is shown in whole seconds
    registry.update(paper)
    mirror.run("sync", paper.number)
    lose_ledger(mirror)
    mirror.run("sync", "--limit", "0")
    assert mirror.run("show", paper.number).json["first_stored"] == first


def test_mirrors_of_a_release_publish_and_take_the_history_that_they_lacked(
    tmp_path, registry, origin, release
):
    primary = Mirror(tmp_path / "primary", registry, origin, program=release.command)
    early, old_client = (
        Mirror(tmp_path / name, registry, program=release.command) for name in ("early", "old")
    )
    live_through_changes(primary, registry, rounds=2)
    early.run("follow", primary.folder)
    assert documents(early) != documents(primary)

    primary.program = early.program = COMMAND
    primary.run("sync", "--limit", "0")
    early.run("follow", primary.folder)
    assert documents(early) == documents(primary)
    assert not early.run("audit").json["faults"]

    old_client.run("follow", primary.folder, code=None)
    current = {key: body for key, body in documents(primary).items() if not key.startswith("history/")}
    assert current.items() <= documents(old_client).items()


def test_a_record_that_the_upstream_gave_up_does_not_win_by_its_date(mirror, upstream, registry, tmp_path):
    """A record's date is not signed. A mirror gives up a second-hand one, however late, when its source differs."""
    paper = registry.papers[0]
    later = registry.record(paper, built_at=registry.now, edit=lambda record: record.update(note="added"))
    upstream.publish([*upstream.documents([paper], [Kind.BUNDLE]), (Kind.RECORD, paper.number, later)])
    early, late = (Mirror(tmp_path / name, registry) for name in ("early", "late"))
    mirror.run("follow", upstream.store.address)
    early.run("follow", mirror.folder)
    assert early.store.read(key_of(paper, Kind.RECORD)) == later

    mirror.run("sync", paper.number)
    assert mirror.store.read(key_of(paper, Kind.RECORD)) == registry.record(paper)
    for follower in (early, late):
        assert not follower.run("follow", mirror.folder).json["problems"]
        assert documents(follower) == documents(mirror)
        assert not follower.run("audit").json["faults"]


@pytest.mark.parametrize(("kind", "hours"), [(Kind.RECORD, 0), (Kind.RECORD, 1), (Kind.CITATION_RECORD, 1)])
def test_a_copy_that_the_upstream_gave_up_does_not_win_by_coming_last(
    mirror, upstream, registry, tmp_path, kind, hours
):
    paper = registry.papers[0]
    name = paper.arxiv if kind.is_named_by_paper else paper.number
    date_field = "updated_at" if kind == Kind.RECORD else "as_of"

    def edit(tree):
        tree.update(note="added")
        tree[date_field] = (datetime.fromisoformat(tree[date_field]) + timedelta(hours=hours)).isoformat()

    later = getattr(registry, kind)(paper, edit=edit)
    upstream.publish([*upstream.documents([paper], [Kind.BUNDLE]), (kind, name, later)])
    mirror.run("follow", upstream.store.address)
    mirror.run("sync", paper.number)
    first_pack, _ = (pack for pack in FeedReader.of_store(mirror.store).packs() if pack.kind == kind)

    follower = Mirror(tmp_path / "late", registry)
    with Site.static(mirror.folder) as site:
        site.fail(first_pack.path, faults.status(500))
        follower.run("follow", site.url, code=1)
        site.heal()
        follower.run("follow", site.url, "--retry-now")
    assert documents(follower) == documents(mirror)


def test_history_under_an_unknown_or_revoked_key_does_not_fail_a_new_follower(mirror, registry, tmp_path):
    papers, old_key = [registry.add() for _ in range(6)], registry.key
    registry.add_finding(papers[0])
    mirror.run("sync", *numbers(papers))
    registry.key = SigningKey()
    mirror.trust.append(registry.key.write_trust_file(mirror.home / "next.json"))
    mirror.run("sync", *numbers(papers))
    current = {key: body for key, body in documents(mirror).items() if not key.startswith("history/")}

    unaware, wary = (Mirror(tmp_path / name, registry) for name in ("unaware", "wary"))
    wary.trust.append(old_key.write_trust_file(wary.home / "old.json", revoked=True))
    for follower in (unaware, wary):
        result = follower.run("follow", mirror.folder)
        assert result.counts == {"stored": 6} and not result.json["problems"]
        assert "13 replaced documents" in " ".join(result.json["notes"])
        assert documents(follower) == current

    unaware.trust.append(old_key.write_trust_file(unaware.home / "old.json"))
    assert unaware.run("follow", mirror.folder, "--dry-run").json["dry_run"]["packs"] > 0
    unaware.run("follow", mirror.folder)
    assert documents(unaware).items() >= documents(mirror).items()


def test_the_alarm_for_a_key_that_a_follower_lacks_is_a_sentence(mirror, registry, tmp_path):
    mirror.run("sync", *numbers(registry.papers))
    (alarm,) = Mirror(tmp_path / "unaware").run("follow", mirror.folder, code=5).json["alarms"]
    assert "serves documents signed with the unknown key" in alarm["message"]


def test_a_report_does_not_go_back_to_the_key_that_it_had_before(mirror, follower, registry, origin):
    paper = registry.papers[0]
    registry.add_finding(paper)
    mirror.run("sync", paper.number)
    follower.run("follow", mirror.folder)
    origin.freeze()
    old_key, registry.key = registry.key, SigningKey()
    mirror.trust.append(registry.key.write_trust_file(mirror.home / "next.json"))
    follower.trust = mirror.trust
    with Site(registry) as current:
        mirror.run("sync", paper.number, "--source", current.url)
    expected = documents(mirror)
    assert old_key.key_id.encode() not in expected[key_of(paper, Kind.INTEGRITY_REPORT)]

    mirror.run("sync", paper.number)  # a source that is behind
    mirror.run("follow", follower.folder)
    follower.run("follow", mirror.folder)
    assert documents(mirror) == documents(follower) == expected


@pytest.mark.parametrize("kind", [Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD])
def test_content_that_changed_back_ends_the_same_in_any_order_of_packs(upstream, registry, tmp_path, kind):
    paper = registry.papers[0]
    ref = DocRef(kind, paper.arxiv if kind.is_named_by_paper else paper.number)
    for day, edit in enumerate([None, lambda tree: tree.update(note="added"), None]):
        body = getattr(registry, kind)(paper, built_at=registry.now + timedelta(days=day), edit=edit)
        upstream.publish([(*ref, body)])
    keys = load_keys([str(registry.key.write_trust_file(tmp_path / "key.json"))])
    reader = FeedReader.of_store(upstream.store)
    cases = [
        Case(ref, verify_held(body, keys, ref), probably_new=True, from_pack=FromPack(entry.replaces or ()))
        for pack in reader.packs()
        for entry, body in reader.contents(pack)
    ]
    first, between, last = (case.offered for case in cases)
    for number, order in enumerate(permutations(cases)):
        store = FolderStore(tmp_path / str(number))
        DocumentWriter(store, keys, "well-known", WithdrawalLog()).settle(order)
        assert store.read(ref.key) == last.raw
        assert {item.key for item in store.scan("history/")} == set(map(history_key_of, (first, between)))
