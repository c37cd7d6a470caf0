"""Every view agrees with the store, obeys the log of withdrawals, and prefers signed content."""

import json
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.catalog.open_catalog import open_catalog
from mirror_spider.catalog.update import Update
from mirror_spider.feed.reader import FeedReader, read_head
from mirror_spider.mirror.withdrawals import WithdrawalLog
from mirror_spider.net.resolver import RESOLVER_PATH
from mirror_spider.pith import Kind, verify
from mirror_spider.run.writing import write_to_mirror
from mirror_spider.simulator import Registry, SigningKey, Site
from mirror_spider.store.layout import FEED_HEAD, history_key, is_published, key_for
from tests.support.backups import Backup
from tests.support.cli import Mirror
from tests.support.damage import faults_in
from tests.support.library import Library
from tests.support.serving import serving

SECRET = "Xylophonic Quagmires"


def put_back(backup, library):
    shutil.rmtree(library.folder)
    shutil.copytree(backup, library.folder)


def found_by(server, words):
    return [row["arxiv"] for row in json.loads(server.ask(f"/search?q={words}").body)["results"]]


def test_no_reader_gives_a_withdrawn_paper_from_a_restored_store(library, registry, tmp_path):
    secret, other = registry.add(title=SECRET), registry.papers[0]
    library.add(secret)
    library.update(secret)
    backup = shutil.copytree(library.folder, tmp_path / "backup")
    feed = FeedReader.of_store(library.store)
    names = (secret.number, secret.arxiv)
    packs = [pack.key for pack in feed.packs() if any(entry.name in names for entry in feed.index(pack))]
    keys = [key for key in library.keys("") if any(name in key for name in names)]

    with serving(library) as server:
        assert {server.ask(f"/{key}").status for key in keys + packs} == {200}
        assert found_by(server, "quagmires") == [secret.arxiv]
        library.run("withdraw", secret.arxiv)
        put_back(backup, library)

        assert {server.ask(f"/{key}").status for key in keys + packs} == {404}
        for key in filter(is_published, library.keys()):
            assert SECRET.encode() not in server.ask(f"/{key}").body, key
        assert server.ask(f"{RESOLVER_PATH}?arxiv={secret.arxiv}").status == 404
        assert server.ask(f"/pith/{secret.number}", Accept="text/html").status == 410
        assert found_by(server, "quagmires") == []
        assert server.ask("/" + key_for(Kind.BUNDLE, other.number)).body == library.bundle(other)

        assert len(library.rows("list")) == 6 and library.rows("search", SECRET) == []
        assert library.run("show", secret.number, code=1).json["withdrawn"]
        assert library.run("export", "bag", "--as", "bagit").json["documents"] == 18

        library.run("restore", secret.arxiv)
        assert server.ask("/" + key_for(Kind.BUNDLE, secret.number)).status == 200


def test_views_follow_a_store_that_went_back(library, registry, tmp_path, monkeypatch):
    first = registry.papers[0]
    backup = shutil.copytree(library.folder, tmp_path / "backup")
    lost, second = registry.add(title=SECRET), registry.new_version(first)
    library.add(lost, second)
    with serving(library) as server:

        def resolve(paper):
            return json.loads(server.ask(f"{RESOLVER_PATH}?arxiv={paper.arxiv}").body).get("pith_number")

        assert resolve(first) == second.pith_number and found_by(server, "quagmires") == [lost.arxiv]
        put_back(backup, library)
        with library.open() as mirror, monkeypatch.context() as patch:
            # The ledger stands in for a catalog that is far behind, but not with what the store has lost.
            patch.setattr(Update, "backlog", float("inf"))
            assert mirror.get(first.arxiv).number == first.number and mirror._catalog.is_current
        assert library.run("show", first.arxiv).json["paper"]["version"] == "v1"
        assert len(library.rows("list")) == library.run("export", "t", "--as", "csv").json["records"] == 6
        assert library.rows("list", lost.arxiv)[0]["status"] == "failing"
        assert resolve(first) == first.pith_number and found_by(server, "quagmires") == []

        later = [registry.add() for _ in range(3)]
        library.add(lost, second, *later)  # under serials that the resolver has seen
        assert [resolve(paper) for paper in later] == [paper.pith_number for paper in later]


def test_what_only_a_killed_run_had_stored_goes_with_a_restore(library, registry, tmp_path):
    backup = shutil.copytree(library.folder, tmp_path / "backup")

    def store_and_die(run):
        run.mirror.add([verify(registry.bundle(registry.add()), run.mirror.keys, now=None)])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_to_mirror(library.context("sync"), store_and_die)
    assert len(library.rows("list")) == 7
    put_back(backup, library)
    assert len(library.rows("list")) == 6


def test_a_paper_is_back_when_a_backup_takes_its_unfinished_withdrawal_away(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    backup = Backup(mirror)
    WithdrawalLog().withdrawing([paper.number], "", "operator", keep_copy=False).save(mirror.store)
    assert paper.number not in mirror.run("list", code=None).out
    backup.restore(ledger=False)
    assert paper.number in mirror.run("list").out


def test_search_gives_no_title_that_a_full_disk_let_nobody_record(library, registry):
    library.add(secret := registry.add(title=SECRET))
    with serving(library) as server:
        assert found_by(server, "quagmires") == [secret.arxiv]
        # All that `withdraw` can do where not even an empty file can be made.
        library.store.delete_many([key for key in library.keys("") if secret.number in key])
        assert found_by(server, "quagmires") == []


def test_a_forged_notice_goes_when_the_origins_earlier_copy_replaces_it(tmp_path, registry):
    cited, citing = registry.papers[:2]
    true_copy = registry.citation_record(citing)
    upstream = Library(tmp_path / "upstream", registry)
    upstream.add(*registry.papers)
    upstream.give_notice(citing, cited, [{"type": "retraction"}])
    follower = Library(tmp_path / "follower", registry)
    follower.run("follow", upstream.folder)
    assert [row["arxiv"] for row in follower.rows("list", "--notices")] == [cited.arxiv, citing.arxiv]
    cursor = follower.changes()[-1].cursor

    def backdate(record):
        record.update(json.loads(true_copy))

    build = registry.citation_record
    registry.citation_record = lambda paper, **_: build(paper, edit=backdate)
    with Site(registry) as origin:
        Mirror(follower.home, registry, origin).run("sync", citing.arxiv)
    assert b"retraction" not in follower.store.read(key_for(Kind.CITATION_RECORD, citing.arxiv))
    assert follower.rows("list", "--notices") == []
    assert "1 unsigned notice on cited works removed" in [change.what for change in follower.changes(cursor)]


def test_a_record_that_disagrees_with_its_bundle_is_in_no_view(library, registry):
    paper = registry.add()

    def invent(record):
        record["paper"]["authors_text"] = SECRET

    library.load(registry.record(paper, edit=invent))
    assert len(library.rows("search", SECRET)) == 1  # nothing signed contradicts it yet
    library.load(registry.bundle(paper))
    assert library.rows("search", SECRET) == []
    shown = library.run("show", paper.arxiv)
    assert SECRET not in shown.out and "authors" in shown.json["documents"][1]["notes"][-1]
    for form in ("csv", "bagit"):
        assert paper.number in library.run("export", form, "--as", form).err
        files = filter(lambda path: path.is_file(), (library.home / form).rglob("*"))
        assert not any(SECRET in path.read_text() for path in files)


def test_an_entry_from_the_future_makes_no_cursor_skip(library, registry, tmp_path, monkeypatch):
    backup = shutil.copytree(library.home, tmp_path / "backup")
    real_index = FeedReader.contents
    ahead = int((time.time() + 10 * 365 * 86400) * 1000)
    library.add(registry.add())
    with monkeypatch.context() as patch:
        patch.setattr(
            FeedReader,
            "contents",
            lambda *args: [
                (entry.model_copy(update={"at": ahead}), body) for entry, body in real_index(*args)
            ],
        )
        changes = library.changes(ledger=False)
    assert max(change.at for change in changes) < datetime.now(UTC) + timedelta(seconds=1)

    shutil.rmtree(library.home)
    shutil.copytree(backup, library.home)
    library.add(later := registry.add())
    cursor = changes[-1].cursor
    for given in (cursor, f"{cursor.rpartition('.')[0]}.{ahead}"):
        assert later.arxiv in [change.arxiv for change in library.changes(given)]


def test_a_reader_that_was_long_away_takes_only_what_differs(library, registry):
    cursor = library.changes()[-1].cursor
    library.update(paper := registry.papers[0])
    head = read_head(library.store)
    library.store.put(FEED_HEAD, head.model_copy(update={"previous": ("...",)}).encode())
    verified = []
    with open_catalog(library.context("list").config, lambda _, done, *__: verified.append(done)) as catalog:
        catalog.refresh()
    assert verified == [1]
    assert [(change.action, change.arxiv) for change in library.changes(cursor)] == [("updated", paper.arxiv)]


@pytest.mark.parametrize("command", ["show", "withdraw"])
def test_a_catalog_of_another_format_does_not_stay_behind(library, registry, command):
    old = [library.state / f"catalog-0123456789ab.{suffix}" for suffix in ("sqlite", "sqlite-wal", "lock")]
    for path in old:
        path.write_text(SECRET)
    library.run(command, registry.papers[0].arxiv)
    assert not any(path.exists() for path in old)


def test_every_view_gives_the_same_one_of_several_numbers_for_a_version(library, registry):
    numbers = set()
    for title in ("First", "Second", "Third", "Fourth"):
        renumbered = Registry(papers=0)
        renumbered.key = registry.key
        paper = renumbered.add("2402.00001", title=title)
        library.load(renumbered.bundle(paper))
        numbers.add(paper.number)
        with serving(library) as server:
            assert max(numbers) in server.resolve(paper.arxiv)
        assert max(numbers) in library.run("show", paper.arxiv).json["paper"]["pith_number"]
        assert max(numbers) in library.run("list", paper.arxiv).json["pith_number"]
    assert len(numbers) == 4


def test_show_and_audit_agree_on_a_replaced_copy_under_another_key(library, registry):
    paper = registry.papers[0]
    misplaced = history_key(paper.number, "0" * 64, Kind.BUNDLE)
    library.store.put(misplaced, library.bundle(paper))
    assert faults_in(library.run("audit", code=1))[misplaced] == "wrong_record"
    (copy,) = library.run("show", paper.number, code=None).json["history"]
    assert (copy["valid"], copy["reason"]) == (False, "wrong_record")


@pytest.mark.parametrize("command", [["export", "out", "--as", "csv"], ["snapshot", "out.txt"]])
def test_a_category_is_not_chosen_from_documents_that_do_not_verify(library, registry, command):
    library.add(registry.add(category="cs.DL"))
    library.trust = []
    assert "did not verify" in library.run(*command, "--list", "arxiv:cs.DL", code=1).err
    assert not (library.home / command[1]).exists()


def test_an_arxiv_id_means_the_latest_version_that_has_a_bundle(library, registry):
    paper = registry.papers[0]
    library.load(registry.record(registry.new_version(paper)))
    with serving(library) as server:
        assert paper.number in server.resolve(paper.arxiv)
    assert paper.number in library.run("show", paper.arxiv).json["paper"]["pith_number"]
    assert paper.number in library.run("list", paper.arxiv).json["pith_number"]
    library.run("snapshot", "one.txt", "--list", paper.arxiv)
    assert key_for(Kind.BUNDLE, paper.number) in (library.home / "one.txt").read_text()


def test_show_finds_the_copy_that_a_report_under_the_next_key_has_replaced(library, registry):
    paper, next_key = registry.papers[0], SigningKey("simulator-next")
    registry.add_finding(paper)
    library.trust.append(next_key.write_trust_file(library.home / "next.json"))
    library.load(registry.integrity_report(paper))
    library.load(registry.integrity_report(paper, key=next_key))
    assert "no earlier copy" not in library.run("show", paper.number, "--diff", text=True).out


def test_a_doi_is_found_in_the_spelling_that_a_citation_has(library, registry):
    paper, address = registry.papers[0], "https://doi.org/10.5555/a%3Cb"
    registry.cite(paper, address)
    registry.add_notice(address)
    library.add(paper)
    assert [row["work"] for row in library.rows("notices", address)] == ["10.5555/a<b"]


def test_a_lost_bundle_of_the_latest_version_does_not_pass_for_one_that_was_never_held(library, registry):
    latest = registry.new_version(registry.papers[0])
    library.add(latest)
    library.store.delete_many([key for key in library.keys("") if f"{latest.number}/bundle" in key])
    assert "lost" in library.run("export", "out", "--as", "bagit", "--list", latest.arxiv, code=1).err


@pytest.mark.parametrize(
    "text",
    [
        '[{"externalIds": {"ArXiv": "2401.00002", "DOI": "10.5555/x"}}]',
        "arxiv,DOI Link\n2401.00002,https://doi.org/10.5555/x\n",
        "TY  - JOUR\nUR  - https://arxiv.org/abs/2401.00002\nUR  - https://doi.org/10.5555/x\nER  - \n",
        "arxiv,link,doi\n2401.00002,https://doi.org/10.5281/zenodo.1,10.5555/x\n",
        '[{"arxiv": "2401.00002", "dataset": {"doi": "10.5281/zenodo.1"}, "doi": "10.5555/x"}]',
        '[{"citedPaper": {"externalIds": {"ArXiv": "2401.00002", "DOI": "10.5555/x"}}}]',
    ],
    ids=["JSON", "CSV", "RIS", "after a link", "after a nested DOI", "wrapped"],
)
def test_a_rows_doi_counts_beside_its_arxiv_id_wherever_it_would_count_alone(library, registry, text):
    registry.cite(registry.papers[0], "10.5555/x")
    registry.add_notice("10.5555/x")
    library.add(registry.papers[0])
    (library.home / "mine").write_text(text)
    assert [row["relation"] for row in library.rows("notices", "--list", "mine")] == ["about"]


def test_show_finds_a_replaced_copy_that_claims_a_later_date(library, registry):
    paper = registry.add()

    def edit(record):
        record["paper"]["title"] = SECRET

    library.load(registry.record(paper, built_at=registry.now + timedelta(days=1), edit=edit))
    library.load(registry.record(paper))
    assert "no earlier copy" not in library.run("show", paper.number, "--diff", text=True).out
