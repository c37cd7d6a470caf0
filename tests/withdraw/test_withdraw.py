"""Withdrawing and restoring, on a mirror and on its followers."""

import json
import shutil

import zstandard

from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults, forge
from mirror_spider.store.layout import FEED_HEAD, WITHDRAWALS, is_published
from tests.support.backups import Backup
from tests.support.cli import Mirror
from tests.support.damage import lose_ledger
from tests.support.feeds import asked, feed_contents


def published(mirror):
    return {key: mirror.store.read(key) for key in mirror.keys("") if is_published(key)}


def traces(mirror, paper):
    """The served keys that hold the paper's title or are named after it, packs included."""
    return [
        key
        for key, body in published(mirror).items()
        if paper.title.encode() in (zstandard.decompress(body) if key.endswith(".zst") else body)
        or paper.number in key
        or paper.arxiv in key
    ]


def announce(upstream, *targets, numbers=()):
    entries = [Withdrawal(target=item, at="", by=upstream.mirror_id, numbers=numbers) for item in targets]
    upstream.withdrawals = WithdrawalLog(withdrawals=entries)
    upstream.publish()


def test_a_paper_goes_from_everything_served_stays_out_and_comes_back(mirror, registry):
    first, bystander = registry.add(title="A title to be withdrawn"), registry.papers[0]
    second = registry.new_version(first)
    mirror.run(
        "sync", first.number, second.number, bystander.number, "--public-url", "https://m.example.org/p"
    )
    registry.update(first)
    registry.update(second)
    mirror.run("sync", first.number, second.number)
    before, gone = published(mirror), set(traces(mirror, first))
    assert "index.html" in gone and len(mirror.keys("history/")) == 2

    preview = mirror.run("withdraw", first.arxiv, "--dry-run").json
    assert set(preview["records"]) == {first.number, second.number} and published(mirror) == before

    result = mirror.run("withdraw", f"{first.arxiv}v1", "--reason", "the authors asked").json
    assert not traces(mirror, first) and not traces(mirror, second)
    assert {f"https://m.example.org/p/{key}" for key in gone | {FEED_HEAD}} <= set(result["purge"])
    assert {name for _, name in feed_contents(mirror.store)} == {bystander.number, bystander.arxiv}

    (ledger,) = mirror.state.rglob("*.sqlite*")
    ledger.unlink()
    third = registry.new_version(first)
    result = mirror.run("sync", first.number, third.number, first.arxiv)
    assert result.json["skipped"]["withdrawn"] and not traces(mirror, first) and not traces(mirror, third)
    mirror.run("audit")

    assert set(mirror.run("restore", first.arxiv).json["restored"]) == {first.number, second.number}
    documents = {key for key in gone if "/feed/" not in key and key not in ("index.html", "changes.atom")}
    assert all(mirror.store.read(key) == before[key] for key in documents)
    assert len(feed_contents(mirror.store)) == 8
    assert "not withdrawn" in mirror.run("restore", first.arxiv, code=2).err


def test_versions_withdrawn_by_number_take_their_citation_record_with_the_last(mirror, registry):
    first = registry.papers[0]
    second, third = registry.new_version(first), registry.new_version(first)
    mirror.run("sync", first.number, second.number, third.number)
    mirror.run("withdraw", first.number[:8], "--no-copy")
    assert mirror.held() == {second.number, third.number} and mirror.held(Kind.CITATION_RECORD)

    assert mirror.run("withdraw", second.number, third.number, "--no-copy").json["private_copy"] is None
    assert not traces(mirror, first) and not list(mirror.state.rglob("bundle.json"))

    assert mirror.run("restore", third.number).json["restored"] == []
    assert mirror.run("sync").counts == {"stored": 1}
    assert mirror.held() == {third.number} and mirror.held(Kind.CITATION_RECORD) == {first.arxiv}


def test_the_next_run_finishes_a_withdrawal_that_it_did_not_see(tmp_path, mirror, registry):
    killed, elsewhere = (registry.add(title=f"Title number {count}") for count in range(2))
    mirror.run("sync", killed.number, elsewhere.number)
    shutil.copytree(mirror.state, tmp_path / "old-state")
    mirror.run("withdraw", elsewhere.number)
    shutil.rmtree(mirror.state)
    shutil.copytree(tmp_path / "old-state", mirror.state)
    begun = Withdrawal(target=killed.number, at="", by="", numbers=[killed.number], paper=killed.arxiv)
    WithdrawalLog(
        withdrawals=[*WithdrawalLog.model_validate_json(mirror.store.read(WITHDRAWALS)).withdrawals, begun]
    ).save(mirror.store)

    assert mirror.run("sync").json["held"] == 0
    assert not traces(mirror, killed) and not traces(mirror, elsewhere)


def test_a_follower_applies_withdrawals_within_its_cap_unless_told_not_to(mirror, follower, registry):
    papers = registry.papers[:3]
    mirror.run("sync", *(paper.number for paper in papers))
    with Site.static(mirror.folder) as site:
        follower.run("follow", site.url)
        cached = mirror.store.read(FEED_HEAD)
        mirror.run("withdraw", papers[0].number, papers[1].arxiv, "--reason", "why")

        reported = follower.run("follow", site.url, "--no-apply-withdrawals").json["withdrawals"]
        assert [(item["reason"], item["applied"]) for item in reported] == [("why", False)] * 2
        asked(site)
        result = follower.run("follow", site.url, "--max-withdrawals", "1", code=5)
        assert result.json["alarms"][0]["reason"] == "too_many_withdrawals"
        assert len(follower.held()) == 3 and len(asked(site)) == 1

        follower.run("follow", site.url)
        assert not traces(follower, papers[0]) and not traces(follower, papers[1])
        assert any(papers[0].number in str(path) for path in follower.state.rglob("bundle.json"))
        assert "withdrawals" in json.loads(follower.store.read(FEED_HEAD)), "it passes them on"

        site.fail(FEED_HEAD, faults.body(cached))
        follower.run("follow", site.url)
        assert follower.held() == {papers[2].number}, "a cached head lifts nothing"
        site.heal()

        mirror.run("restore", papers[0].number)
        assert follower.run("follow", site.url).json["queued"] == 0
    assert feed_contents(follower.store) == feed_contents(mirror.store)


def test_a_follower_that_restores_gets_what_it_passed_over(upstream, served, follower, registry):
    updated, uncopied = registry.papers[:2]
    upstream.offer([updated, uncopied])
    follower.run("follow", served.url)
    follower.run("withdraw", updated.arxiv)
    follower.run("withdraw", uncopied.number, "--no-copy")
    registry.update(updated)
    upstream.offer([updated, registry.new_version(updated)], [Kind.BUNDLE, Kind.RECORD])
    assert follower.run("follow", served.url).json["skipped"]["withdrawn"] == 2 and not follower.held()

    follower.run("restore", updated.arxiv, uncopied.number)
    assert follower.run("follow", served.url).json["queued"] == 0
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_follower_that_restores_gets_a_citation_record_that_it_passed_over(upstream, follower, registry):
    paper = registry.papers[0]
    upstream.offer([paper])
    follower.run("follow", upstream.store.address)
    follower.run("withdraw", paper.number)
    registry.update(paper, bundle=False, citation_record=True)
    upstream.offer([paper], [Kind.CITATION_RECORD])
    follower.run("follow", upstream.store.address)
    follower.run("restore", paper.number)
    follower.run("follow", upstream.store.address)
    assert feed_contents(follower.store) == feed_contents(upstream.store)


def test_a_pending_record_that_the_upstream_withdraws_stops_failing(upstream, served, follower, registry):
    paper = registry.papers[0]
    upstream.publish([(Kind.BUNDLE, paper.number, forge(registry.bundle(paper)))])
    follower.run("follow", served.url, code=1)

    # The first head that the follower gets names a list that has been replaced since.
    announce(upstream, registry.papers[1].number)
    served.fail(FEED_HEAD, faults.body(upstream.store.read(FEED_HEAD)), times=1)
    upstream.store.delete_many([upstream.head.withdrawals.key])
    announce(upstream, f"arxiv:{paper.arxiv}", numbers=[paper.number])
    assert follower.run("follow", served.url).counts == {}


def test_a_withdrawal_that_vanishes_with_no_lifting_stays(mirror, follower, registry):
    paper, *others = registry.papers
    follow = ("follow", mirror.folder)
    mirror.run("sync", paper.number)
    follower.run(*follow)
    backup = Backup(mirror)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    backup.restore()
    mirror.run("sync", *(other.number for other in others))
    for _ in range(2):
        assert "recorded no lifting" in follower.run(*follow).err
        assert not traces(follower, paper)
    assert len(follower.held()) == 7

    mirror.run("withdraw", paper.number)
    mirror.run("restore", paper.number)
    assert "has lifted 1 withdrawal" in follower.run(*follow).err
    assert feed_contents(follower.store) == feed_contents(mirror.store)


def test_withdrawals_of_papers_not_held_count_against_the_cap(upstream, follower, registry):
    targets = [f"arxiv:2401.{serial:05}" for serial in range(1, 61)]
    announce(upstream, *targets[:30])
    follow = ("follow", upstream.store.address)
    assert "30 records" in follower.run(*follow).err, "a new mirror takes all that stand"
    announce(upstream, *targets)
    assert "30 records" in follower.run(*follow, code=5).err
    assert follower.run("status").json["withdrawn"] == targets[:30]
    assert "30 records" in follower.run(*follow, "--max-withdrawals", "30").err
    assert len(follower.run("status").json["withdrawn"]) == 60


def test_a_followers_restore_stands_until_the_upstream_decides_anew(mirror, follower, registry):
    paper, follow = registry.papers[0], ("follow", mirror.folder)
    mirror.run("sync", paper.number)
    follower.run(*follow)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    follower.run("restore", paper.number)
    lose_ledger(follower)
    follower.run(*follow)
    assert follower.held() == {paper.number}

    mirror.run("restore", paper.number)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    assert not traces(follower, paper)


def test_an_old_lifting_does_not_end_a_later_withdrawal(mirror, follower, registry):
    paper, follow = registry.papers[0], ("follow", mirror.folder)
    mirror.run("sync", paper.number)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    mirror.run("restore", paper.number)
    backup = Backup(mirror)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    backup.restore()
    mirror.run("sync", registry.papers[1].number)
    assert "recorded no lifting" in follower.run(*follow).err and not traces(follower, paper)


def test_a_followers_own_withdrawal_outlives_the_upstreams(mirror, follower, registry):
    paper, follow = registry.papers[0], ("follow", mirror.folder)
    mirror.run("sync", paper.number)
    mirror.run("withdraw", paper.number)
    follower.run(*follow)
    backup = Backup(follower)
    follower.run("withdraw", paper.number)
    backup.restore(ledger=False)
    mirror.run("restore", paper.number)
    follower.run(*follow)
    assert not traces(follower, paper)

    registry.update(paper, bundle=False, citation_record=True)
    mirror.run("sync", paper.number)
    follower.run(*follow)
    follower.run("restore", paper.number)
    follower.run(*follow)
    assert feed_contents(follower.store) == feed_contents(mirror.store)


def test_cron_hears_once_of_a_withdrawal_that_a_follower_does_not_apply(mirror, follower, registry):
    def follow():
        return follower.run("follow", mirror.folder, "--no-apply-withdrawals", "-q", text=True).err

    mirror.run("sync", registry.papers[0].number)
    assert follow() == ""
    mirror.run("withdraw", registry.papers[0].number)
    assert "warning: The upstream has withdrawn 1 record" in follow()
    assert follow() == ""


def said_to_cron(follower, upstream, *options):
    return follower.run("follow", upstream.folder, *options, "-q", text=True).err


def test_a_withdrawal_that_a_restore_brought_back_reaches_the_follower(mirror, follower, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    mirror.run("withdraw", paper.arxiv, "--reason", "first")
    backup = Backup(mirror)
    follower.run("follow", mirror.folder)
    mirror.run("restore", paper.arxiv)
    follower.run("follow", mirror.folder)
    backup.restore()
    assert "older than one seen before" in said_to_cron(follower, mirror)
    mirror.run("sync")
    assert "that it had lifted before" in said_to_cron(follower, mirror)
    mirror.run("withdraw", paper.arxiv, "--reason", "second")
    follower.run("follow", mirror.folder)
    assert not follower.held()


def test_a_restored_mirror_applies_its_own_withdrawal_again(mirror, follower, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    backup = Backup(mirror)
    mirror.run("withdraw", paper.arxiv)
    follower.run("follow", mirror.folder)
    backup.restore()
    mirror.run("follow", follower.folder)
    assert not traces(mirror, paper)

    follower.run("restore", paper.arxiv)
    mirror.run("follow", follower.folder)
    assert mirror.run("status").json["withdrawn"], "a follower cannot lift this mirror's own withdrawal"


def test_a_lifting_comes_from_a_promoted_upstream_unless_the_follower_opts_out(
    tmp_path, mirror, follower, registry
):
    paper, third = registry.papers[0], Mirror(tmp_path / "third", registry)
    mirror.run("sync", paper.number)
    mirror.run("withdraw", paper.arxiv)
    for each in (follower, third):
        each.run("follow", mirror.folder)
    follower.run("restore", paper.arxiv)
    assert "because of --no-apply-withdrawals" in said_to_cron(third, follower, "--no-apply-withdrawals")
    third.run("follow", follower.folder)
    assert third.run("status").json["withdrawn"] == []
