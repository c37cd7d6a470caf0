"""A withdrawal holds for every reader, reaches every copy, and reaches no further."""

import pytest

from mirror_spider.feed.format import Lifting
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.pith import Kind
from mirror_spider.simulator import faults
from tests.support.backups import Backup
from tests.support.cli import Mirror
from tests.support.damage import documents, faults_in, key_of, packs_of
from tests.withdraw.test_withdraw import traces


def test_a_new_follower_that_then_syncs_does_not_fetch_what_is_withdrawn(mirror, follower, registry, origin):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    mirror.run("withdraw", paper.arxiv)
    follower.run("follow", mirror.folder)
    follower.source = origin
    assert follower.run("sync", paper.number).json["skipped"]["withdrawn"] == 1
    assert not traces(follower, paper)


def test_every_reader_obeys_a_withdrawal_that_only_the_state_folder_knows(mirror, registry):
    paper, other = registry.add(title="Quokkas in the news"), registry.papers[0]
    mirror.run("sync", paper.number, other.number)
    backup = Backup(mirror)
    mirror.run("withdraw", paper.arxiv)
    backup.restore(ledger=False)
    assert mirror.bundle(paper)

    assert paper.number not in mirror.run("list").out and other.number in mirror.run("list").out
    assert "Quokkas" not in mirror.run("search", "quokkas").out
    shown = mirror.run("show", paper.number, code=1)
    assert shown.json["withdrawn"] and "Quokkas" not in shown.out
    assert mirror.run("export", "bag", "--as", "bagit").json["records"] == 1


@pytest.mark.parametrize("by", ["arxiv", "number"])
def test_it_reaches_a_record_without_its_bundle_and_the_citation_record(mirror, registry, by):
    paper, folder = registry.papers[0], mirror.home / "files"
    folder.mkdir()
    (folder / "record.json").write_bytes(registry.record(paper))
    (folder / "citations.json").write_bytes(registry.citation_record(paper))
    mirror.run("sync", "--offline", folder)
    held = documents(mirror)
    assert len(held) == 2

    assert mirror.run("withdraw", getattr(paper, by)).json["records"] == [paper.number]
    assert not traces(mirror, paper) and not documents(mirror)
    mirror.run("restore", getattr(paper, by))
    assert documents(mirror) == held


def test_it_reaches_the_quarantine(mirror, registry, origin):
    paper, other = registry.papers[:2]
    for each in (paper, other):
        origin.fail(f"{each.number}/bundle.json", faults.forged())
    mirror.run("sync", paper.number, other.number, code=1)
    mirror.run("withdraw", paper.arxiv)
    kept = b"".join(path.read_bytes() for path in mirror.state.glob("quarantine/*"))
    assert paper.number.encode() not in kept and other.number.encode() in kept


@pytest.mark.parametrize("command", [("sync",), ("audit", "--repair")])
def test_it_reaches_a_pack_that_came_back_from_a_backup(mirror, registry, command):
    paper, other = registry.papers[:2]
    mirror.run("sync", paper.number, other.number)
    packs = {key: mirror.store.read(key) for key in packs_of(mirror)}
    mirror.run("withdraw", paper.arxiv)
    for key, body in packs.items():
        mirror.store.put(key, body)
    assert faults_in(mirror.run("audit", code=1)) == dict.fromkeys(packs, "withdrawn")
    mirror.run(*command)
    assert not traces(mirror, paper) and mirror.run("audit").json["faults"] == []


@pytest.mark.parametrize("copy", [(), ("--no-copy",)])
def test_a_later_version_has_its_citation_record(mirror, follower, registry, copy):
    first = registry.papers[0]
    mirror.run("sync", first.number)
    follower.run("follow", mirror.folder)
    mirror.run("withdraw", first.number, *copy)
    follower.run("follow", mirror.folder)
    assert not mirror.held(Kind.CITATION_RECORD) and not follower.held(Kind.CITATION_RECORD)

    second = registry.new_version(first)
    mirror.run("sync", second.number)
    follower.run("follow", mirror.folder)
    for each in (mirror, follower):
        assert each.held() == {second.number}
        assert each.store.read(key_of(second, Kind.CITATION_RECORD))
        assert each.run("audit").json["faults"] == []


def test_a_number_that_was_never_held_takes_its_citation_record_when_files_bring_it(mirror, registry):
    paper, other = registry.papers[:2]
    mirror.run("sync", other.number)
    mirror.run("withdraw", paper.number)
    mirror.run("sync", "--offline", registry.write_tree(mirror.home / "files"))
    assert len(mirror.held()) == 7 and not traces(mirror, paper)
    assert paper.arxiv not in mirror.held(Kind.CITATION_RECORD)


@pytest.mark.parametrize("way", ["crawl", "bundle", "record"])
def test_any_refused_document_shows_which_paper_a_withdrawn_number_has(mirror, registry, way):
    paper, file = registry.papers[0], mirror.home / "document.json"
    mirror.run("sync", registry.papers[1].number)
    mirror.run("withdraw", paper.number)
    if way == "crawl":
        mirror.run("sync", paper.arxiv)
    else:
        file.write_bytes(getattr(registry, way)(paper))
        mirror.run("sync", "--offline", file)
    file.write_bytes(registry.citation_record(paper))
    mirror.run("sync", "--offline", file)
    assert paper.arxiv not in mirror.held(Kind.CITATION_RECORD)


def test_a_lifting_passes_through_a_mirror_that_has_forgotten_the_withdrawal(
    tmp_path, mirror, follower, registry
):
    paper, third = registry.papers[0], Mirror(tmp_path / "third", registry)

    def follow_down_the_chain():
        follower.run("follow", mirror.folder)
        third.run("follow", follower.folder)

    mirror.run("sync", paper.number)
    follow_down_the_chain()
    backup = Backup(follower)
    mirror.run("withdraw", paper.number)
    follow_down_the_chain()
    backup.restore()
    mirror.run("restore", paper.number)
    follow_down_the_chain()
    assert third.held() == {paper.number}


def test_a_lifting_with_a_time_in_whole_seconds_does_not_end_a_later_withdrawal(mirror, registry):
    """An earlier release wrote whole seconds, and its clock may have been ahead."""
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    own_id, ahead = mirror.run("status").json["mirror_id"], "2099-01-01T00:00:00Z"
    lifting = Lifting(target=paper.number, at=ahead, by=own_id, lifted_at=ahead)
    WithdrawalLog(lifted=(lifting,)).save(mirror.store)
    mirror.run("withdraw", paper.number)
    mirror.run("sync", paper.number)
    assert not mirror.held()


def test_it_ends_the_failures_of_every_version_and_a_dry_run_expects_nothing(mirror, registry, origin):
    paper, other = registry.papers[:2]
    mirror.run("sync", other.number)
    origin.fail(paper.number, faults.forged())
    for _ in range(2):
        mirror.run("sync", f"{paper.arxiv}v1", code=1)
    mirror.run("withdraw", paper.arxiv)
    assert mirror.run("status").json["failing"] == 0
    mirror.run("sync")
    for seed, *option in ([paper.arxiv], [registry.papers[2].number, "--ignore", registry.papers[2].number]):
        estimate = mirror.run("sync", seed, *option, "--dry-run").json["dry_run"]
        assert (estimate["new"], estimate["requests"]) == (0, 0)


def test_a_dry_run_counts_what_a_lifting_has_left_to_fetch(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    mirror.run("withdraw", paper.number, "--no-copy")
    mirror.run("restore", paper.number)
    assert mirror.run("sync", "--dry-run").json["dry_run"]["new"] == 1
    assert mirror.run("sync").counts == {"stored": 1}


def test_a_run_names_the_withdrawal_that_restore_accepts(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", registry.papers[1].number)
    mirror.run("withdraw", paper.arxiv)
    assert f"`restore arxiv:{paper.arxiv}`" in mirror.run("sync", paper.number).err
    mirror.run("restore", f"arxiv:{paper.arxiv}")
    assert mirror.run("sync", paper.number).counts == {"stored": 1}


def test_a_later_version_of_a_withdrawn_number_is_pending_in_every_view(mirror, registry):
    first = registry.papers[0]
    mirror.run("sync", first.number)
    mirror.run("withdraw", first.number)
    registry.new_version(first)
    (mirror.home / "mine.txt").write_text(f"{first.arxiv}v2\n{first.arxiv}\n")
    mirror.run("sync", "--list", "mine.txt", "--limit", "0")
    for name, status in (("v1", "withdrawn"), ("v2", "pending"), ("", "pending")):
        assert mirror.run("list", first.arxiv + name, code=None).json["status"] == status
