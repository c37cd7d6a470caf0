"""Where the catalog comes from, and what it does when that is damaged, stale or withdrawn."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

import mirror_spider
from mirror_spider.catalog import record_rows
from mirror_spider.catalog.open_catalog import open_catalog
from mirror_spider.feed.reader import read_head
from mirror_spider.mirror.withdrawals import Withdrawal, WithdrawalLog
from mirror_spider.pith import BadIdentifier, Kind, Rejected, verify
from mirror_spider.run.writing import write_to_mirror
from mirror_spider.simulator import forge
from mirror_spider.store.connect import open_store
from mirror_spider.store.layout import FEED_HEAD, LAST_WRITER, key_for
from tests.support.cli import Mirror, run

SECRET = "Xylophonic Quagmires"


def arxiv_ids(papers):
    return [paper.arxiv for paper in papers]


def test_the_python_interface(library, registry):
    paper = registry.papers[3]
    with library.open(ledger=False) as mirror:
        held = mirror.get(f"https://arxiv.org/abs/{paper.arxiv}")
        assert held == mirror.get(paper.pith_number) == mirror.get(paper.number[:8])
        assert (held.pith_number, held.title, held.version) == (paper.pith_number, paper.title, 1)
        assert held.categories == (paper.category, *paper.cross) and held.bundle.raw == library.bundle(paper)
        assert len(held.cites) == 2 and set(held.cites) < set(arxiv_ids(registry.papers[:3]))
        assert len(mirror) == 6 and arxiv_ids(mirror) == arxiv_ids(registry.papers)
        assert mirror.get("2401.00099") is mirror.get("A" * 26) is mirror.get("A" * 8) is None
        with pytest.raises(BadIdentifier):
            mirror.get("2401.1")

        library.add(second := registry.new_version(paper))
        assert mirror.get(paper.arxiv).number == second.number and f"{paper.arxiv}v1" in mirror
        library.store.put(key_for(Kind.BUNDLE, second.number), forge(library.bundle(second)))
        with pytest.raises(Rejected, match=second.number):
            mirror.get(paper.arxiv)
    with pytest.raises(mirror_spider.MirrorError, match="no mirror"):
        mirror_spider.open_mirror(library.home / "nothing")


def test_importing_the_package_loads_no_catalog():
    program = (
        "import sys, mirror_spider as m; print('sqlite3' in sys.modules); [getattr(m, n) for n in m.__all__]"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_the_real_samples(library, pith_data):
    library.load(*(path.read_bytes() for path in (pith_data / "samples").glob("*.json")))
    with library.open() as mirror:
        [tony] = mirror.search("orchestrator hsu")
        assert (tony.arxiv, tony.level, tony.categories) == (
            "1904.01631",
            "signed",
            ("cs.DC", "cs.LG", "stat.ML"),
        )
        [alone] = mirror.search("composable choudary")
        assert (alone.arxiv, alone.level, alone.bundle) == ("2103.10911", "partly signed", None)
    assert library.run("export", "bag", "--as", "bagit").json["documents"] == 18 + 3


def test_a_mirror_of_the_first_release_gains_a_catalog_with_no_request(
    first_release, tmp_path, registry, origin
):
    old = first_release.mirror(tmp_path, registry, origin)
    old.run("sync", *arxiv_ids(registry.papers))
    registry.update(registry.papers[0])
    old.run("sync", registry.papers[0].arxiv)
    asked = len(origin.requests())
    with mirror_spider.open_mirror(old.folder, state=old.state, trust=old.trust) as mirror:
        assert arxiv_ids(mirror) == arxiv_ids(registry.papers)
        assert sorted(change.action for change in mirror.changes("1h")) == ["added"] * 6 + ["updated"]
    assert len(origin.requests()) == asked


def test_a_colleague_reads_a_bucket_and_nothing_of_the_catalog_is_uploaded(
    library, registry, bucket, tmp_path
):
    remote = Mirror(tmp_path / "remote", registry, bucket=bucket)
    remote.state = f"{bucket.url}-state"
    remote.run("sync", "--offline", library.folder)
    keys = remote.keys()
    found = run("search", registry.papers[2].title, *bucket.args, "--trust", remote.trust[0], cwd=tmp_path)
    assert registry.papers[2].number in found.out and remote.keys() == keys

    assert len(remote.run("list").out.splitlines()) == 6
    remote.run("sync", "--offline", library.folder)
    state = open_store(remote.state, endpoint_url=bucket.endpoint)
    assert [item.key for item in state.scan()] == ["ledger.sqlite", "withdrawals.json"]


def test_a_reader_with_nowhere_to_write_still_reads(library, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    with library.open(ledger=False) as mirror:
        assert len(mirror.search("simulated")) == 6
    assert "built each time" in caplog.text


@pytest.mark.parametrize("damage", ["head", "pack", "pack and index", "catalog"])
def test_damage_costs_no_record(library, registry, damage):
    pack = read_head(library.store).packs[0]
    keys = {"head": [FEED_HEAD], "pack": [pack.key], "pack and index": [pack.key, pack.index.key]}
    for key in keys.get(damage, ()):
        library.store.put(key, b"damaged")
    if damage == "catalog":
        library.changes()
        library.catalogs()[0].write_bytes(b"damaged" * 1000)
    with library.open() as mirror:
        assert arxiv_ids(mirror) == arxiv_ids(registry.papers) and len(mirror.changes()) == 6


def test_damage_deep_in_the_catalog_is_not_blamed_on_the_ledger(library):
    library.changes()
    with closing(sqlite3.connect(library.catalogs()[0])) as db, db:
        db.execute("UPDATE words_data SET block = x'ffffffffff' WHERE id > 10")
    assert "The catalog" in library.run("search", "simulated", code=3).err
    assert len(library.rows("search", "simulated")) == 6


def test_an_interrupted_update_goes_on(library, registry, monkeypatch):
    monkeypatch.setattr("mirror_spider.catalog.update._ENTERED_AT_ONCE", 64)
    library.load(*(registry.bundle(registry.add()) for _ in range(60)))
    totals = []

    def stop_once(activity, done, total, unit):
        totals.append(done)
        if len(totals) == 1:
            raise KeyboardInterrupt

    for _ in range(2):
        with open_catalog(library.context("list").config, stop_once) as catalog, suppress(KeyboardInterrupt):
            catalog.refresh()
    assert totals == [64, 14] and len(library.changes()) == 66


def test_what_a_killed_run_left_out_of_the_feed_is_listed_once(library, registry):
    paper = registry.add()
    cursor = library.changes()[-1].cursor

    def store_and_die(run):
        run.mirror.add([verify(registry.bundle(paper), run.mirror.keys, now=None)])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_to_mirror(library.context("sync"), store_and_die)
    [added] = library.changes(cursor)
    library.add(paper)
    assert added.arxiv == paper.arxiv and library.changes(added.cursor) == []


def test_a_forgotten_key_fails_and_spoils_nothing(library, registry):
    cursor = library.changes()[2].cursor
    trust, library.trust = library.trust, []
    listed = library.rows("list", code=1)
    assert {(row["status"], row["title"]) for row in listed} == {("failing", None)} and len(listed) == 6
    assert "untrusted_key" in listed[0]["reason"]
    with library.open() as mirror, pytest.raises(Rejected):
        mirror.get(registry.papers[0].arxiv)
    library.trust = trust
    assert len(library.changes(cursor)) == 3


def test_show_does_not_wait_for_another_readers_update(library, registry):
    with open_catalog(library.context("list").config) as catalog, catalog.db.updating():
        shown = library.run("show", registry.papers[2].arxiv).json
    assert shown["paper"]["title"] == registry.papers[2].title and not shown["cited_by_is_complete"]
    assert sum(work["held"] for work in shown["cites"]) == 2


def holds_secret(folder):
    words = SECRET.lower().encode().split()
    return any(word in path.read_bytes().lower() for path in folder.rglob("catalog-*") for word in words)


@pytest.mark.parametrize("named_by", ["arxiv", "number"])
def test_nothing_withdrawn_is_found_or_named(library, registry, cache_home, tmp_path, named_by):
    secret, citing = registry.add(title=SECRET), registry.papers[0]
    registry.cite(citing, secret)
    registry.cite(secret, registry.papers[1])
    library.add(secret, citing, registry.papers[1])
    library.give_notice(citing, secret, [{"title": SECRET}])
    cursor = library.changes()[-1].cursor
    library.changes(ledger=False)
    assert holds_secret(library.state) and holds_secret(cache_home)
    stale = shutil.copytree(cache_home, tmp_path / "stale")

    with library.open() as mirror:
        library.run("withdraw", getattr(secret, named_by))
        assert not holds_secret(library.state) and not holds_secret(cache_home)
        assert mirror.get(secret.arxiv) is mirror.get(secret.number) is None
        assert mirror.search(SECRET) == [] and SECRET not in repr(
            [mirror.changes(), *(p.references for p in mirror)]
        )
    shutil.copytree(stale, cache_home, dirs_exist_ok=True)
    with library.open(ledger=False) as mirror:
        assert mirror.search(SECRET) == [] and len(mirror) == 6 and not holds_secret(cache_home)

    [row] = library.rows("list", "--status", "withdrawn")
    assert (row["pith_number"], row["arxiv"], row["title"]) == (secret.pith_number, secret.arxiv, None)
    assert library.rows("list", secret.arxiv)[0]["status"] == "withdrawn"
    for paper in registry.papers[:2]:
        shown = library.run("show", paper.arxiv, "--diff").out
        assert secret.arxiv in shown and SECRET not in shown
    library.run("export", tmp_path / "tables", "--as", "csv")
    assert not any(SECRET in path.read_text() for path in (tmp_path / "tables").iterdir())

    library.run("restore", getattr(secret, named_by))
    assert [(change.action, change.title) for change in library.changes(cursor)] == [
        ("withdrawn", SECRET),
        ("restored", SECRET),
    ]
    with library.open() as mirror:
        assert arxiv_ids(mirror.search(SECRET)) == [secret.arxiv]


def test_a_withdrawal_holds_for_a_catalog_that_cannot_be_updated_just_now(library, registry):
    paper = registry.papers[0]
    config = library.context("list").config
    with open_catalog(config) as catalog, open_catalog(config) as other:
        catalog.refresh()
        entry = Withdrawal(target=f"arxiv:{paper.arxiv}", at="2026-01-01T00:00:00Z", by="someone")
        WithdrawalLog(withdrawals=(entry,)).save(library.store)  # and then the run is killed
        with other.db.updating():
            catalog.refresh(wait=False)
        assert (
            catalog.get(paper.number) is None and list(record_rows.search(catalog, paper.title, None)) == []
        )
    assert paper.title not in library.run("show", paper.number, code=1).out


def test_what_was_withdrawn_and_lifted_unseen_does_not_stay_listed(library, registry, cache_home, tmp_path):
    library.changes(ledger=False)
    stale = shutil.copytree(cache_home, tmp_path / "stale")
    library.run("withdraw", registry.papers[0].arxiv, "--no-copy")
    library.run("restore", registry.papers[0].arxiv)
    shutil.copytree(stale, cache_home, dirs_exist_ok=True)
    with library.open(ledger=False) as mirror:
        assert len(mirror) == 5
        assert [change.action for change in mirror.changes()[-2:]] == ["withdrawn", "restored"]


def test_withdrawals_during_an_update_are_neither_damage_nor_kept(library, registry, caplog):
    early, late = registry.add(title=SECRET), registry.add(title=f"More {SECRET}")
    library.load(*map(registry.bundle, [early, *(registry.add() for _ in range(70))]))
    library.add(late)  # in a pack that the update has yet to read
    pending = [(early.arxiv, late.arxiv)]

    def withdraw_once(*_):
        if pending:
            library.run("withdraw", *pending.pop())

    with open_catalog(library.context("list").config, withdraw_once) as catalog:
        catalog.refresh()
        assert (record_rows.count(catalog), catalog.count_faulty(), caplog.text) == (76, 0, "")
        assert not holds_secret(library.state)


@pytest.mark.parametrize("is_faulty", [False, True])
def test_what_the_store_has_lost_is_not_held_while_the_feed_cannot_be_read(library, registry, is_faulty):
    lost, *kept = registry.papers
    whole = {key: library.store.read(key) for key in library.keys("")}
    with library.open(ledger=False) as mirror:
        assert len(mirror) == 6
        if is_faulty:
            library.store.put(key_for(Kind.BUNDLE, lost.number), b"damaged")
        library.store.put(FEED_HEAD, b"damaged")
        if is_faulty:
            with pytest.warns(RuntimeWarning):
                mirror.changes()
            library.store.delete_many([LAST_WRITER])  # so that the store is read again
        library.store.delete_many([key for key in whole if lost.number in key])
        assert len(mirror) == 5 and lost.arxiv not in mirror

        # No entry of the feed is new, and the record must still come back.
        for key, body in whole.items():
            library.store.put(key, body)
        assert arxiv_ids(mirror) == arxiv_ids([lost, *kept]) and len(mirror.changes()) == 6
