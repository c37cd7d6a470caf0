"""The commands, the pages and the Python interface give the same answer to the same question."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

import mirror_spider
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults, forge
from mirror_spider.store.layout import DESCRIPTOR, FEED_FILES, FEED_HEAD
from tests.support.damage import key_of, packs_of
from tests.support.library import Library
from tests.support.serving import serving


@pytest.mark.parametrize("frozen", [False, True])
def test_a_store_that_has_vanished_is_an_error_and_not_an_empty_mirror(library, registry, frozen):
    seed = registry.papers[0].arxiv
    library.run("snapshot", "s.txt")
    snapshot = library.home / "s.txt" if frozen else None
    with mirror_spider.open_mirror(
        library.folder, state=library.state, trust=library.trust, snapshot=snapshot
    ) as mirror:
        begun = iter(mirror)
        away = library.folder.rename(library.home / "away")
        questions = [
            lambda: seed in mirror,
            lambda: mirror.search("simulated"),
            lambda: len(mirror),
            lambda: list(begun),
            mirror.changes,
            mirror.notices,
        ]
        for ask in questions:
            with pytest.raises(mirror_spider.MirrorError, match="no mirror"):
                ask()
        away.rename(library.folder)
        assert seed in mirror and len(mirror) == 6


def test_a_store_that_has_lost_only_its_descriptor_and_head_has_not_vanished(library):
    library.store.delete_many([DESCRIPTOR, FEED_HEAD])
    assert len(library.rows("list")) == 6


def test_a_star_for_the_category_leaves_nothing_out(library):
    with Site(library.registry) as library.source:
        library.run("backfill", "2401.09999")
    for filters in ([], ["--category", "*"], ["--category", "cs.AI,*"]):
        rows = library.rows("list", "--status", "missing", *filters)
        assert [row["arxiv"] for row in rows] == ["2401.09999"]


def test_a_record_was_last_checked_only_when_a_source_answered_and_not_in_the_future(library, registry):
    paper = registry.papers[0]

    def last_checked():
        [row] = library.rows("list", paper.arxiv)
        assert library.run("show", paper.arxiv).json["last_checked"] == row["last_checked"]
        lines = library.run("show", paper.arxiv, text=True).out.splitlines()
        [line] = (line for line in lines if line.startswith("Last checked"))
        assert (row["last_checked"] or "not known") in line
        return row["last_checked"]

    assert last_checked() is None  # it came from a file
    with Site(registry) as library.source:
        library.run("sync", paper.number)
    assert last_checked()
    with closing(sqlite3.connect(library.state / "ledger.sqlite")) as db, db:
        db.execute("UPDATE records SET checked_at = ?1, added_at = ?1", [time.time() + 86400])
    assert last_checked() is None
    assert library.run("show", paper.arxiv).json["first_stored"] is None


@pytest.mark.parametrize("kind", [Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD])
def test_every_search_leaves_out_a_record_with_a_document_that_does_not_verify(library, registry, kind):
    faulty, *sound = registry.papers
    library.store.delete_many(packs_of(library))
    library.store.put(key_of(faulty, kind), b"{}")
    found = {row["arxiv"] for row in library.rows("search", "simulated", code=1)}
    assert found == {paper.arxiv for paper in sound}
    with serving(library) as server:
        assert {
            row["arxiv"] for row in json.loads(server.ask("/search?q=simulated").body)["results"]
        } == found
        page = server.ask("/search?q=simulated", Accept="text/html").body.decode()
    assert {paper.arxiv for paper in registry.papers if paper.number in page} == found


def test_a_paper_without_a_version_means_the_latest_that_the_store_has(library, registry):
    first, citing = registry.papers[:2]
    registry.cite(citing, first)
    library.add(second := registry.new_version(first), citing)
    (library.home / "list.txt").write_text(first.arxiv)

    with serving(library) as server, library.open() as mirror:

        def answers():
            page = server.ask(f"/pith/{citing.number}", Accept="text/html").body.decode()
            return {
                library.rows("list", first.arxiv)[0]["pith_number"],
                library.run("show", first.arxiv).json["paper"]["pith_number"],
                mirror.get(first.arxiv).pith_number,
                server.resolve(first.arxiv),
                *(version.pith_number for version in (first, second) if f"pith/{version.number}" in page),
            }

        assert answers() == {second.pith_number}
        library.store.delete_many([key for key in library.keys("") if second.number in key])
        assert answers() == {first.pith_number}

    # Neither may quietly put the earlier version in its place.
    assert second.number in library.run("export", "out", "--as", "csv", "--list", "list.txt", code=1).err
    assert second.number in library.run("snapshot", "s.txt", "--list", "list.txt", code=1).err


@pytest.mark.parametrize("is_held", [False, True])
def test_a_document_that_an_upstream_forged_is_failing_in_list_and_status(
    upstream, tmp_path, registry, is_held
):
    paper, follower = registry.papers[0], Library(tmp_path / "follower", registry)
    if is_held:
        upstream.offer([paper])
        follower.run("follow", tmp_path / "upstream")
        registry.update(paper)
    upstream.publish([(Kind.BUNDLE, paper.number, forge(registry.bundle(paper)))])
    follower.run("follow", tmp_path / "upstream", code=1)
    status = follower.run("status").json
    assert (status["failing"], status["queued"]) == (1, 0)
    assert follower.rows("list", "--status", "pending") == []
    [row] = follower.rows("list", "--status", "failing")
    assert paper.number in row["pith_number"] and row["status"] == ("held" if is_held else "failing")


def test_a_held_paper_whose_check_by_arxiv_id_failed_is_failing_in_list_and_status(library, registry):
    paper = registry.papers[0]
    with Site(registry) as library.source:
        library.source.fail(paper.number, faults.forged())
        library.run("sync", paper.arxiv, "--refresh-after", "9999d", code=None)
    assert library.run("status").json["failing"] == 1
    assert [row["arxiv"] for row in library.rows("list", "--status", "failing")] == [paper.arxiv]


def test_a_lost_record_that_is_also_gone_at_the_source_is_not_missing_in_list_or_status(library, registry):
    paper = registry.papers[0]
    with Site(registry) as library.source:
        library.source.fail(paper.number, faults.status(404))
        library.run("sync", "--refresh-after", "0s", code=None)
        library.store.delete_many([key for key in library.keys("") if paper.number in key])
        library.store.delete_many(library.keys(FEED_FILES))
        library.run("audit", "--repair", code=1)
    status = library.run("status").json
    assert status["missing"] == 0 and status["lost"]
    assert library.rows("list", "--status", "missing") == []
    for rows in (library.rows("list", "--status", "failing"), library.rows("list", paper.number)):
        assert [(row["status"], paper.number in row["pith_number"]) for row in rows] == [("failing", True)]
    assert library.rows("list", paper.arxiv)[0]["status"] == "failing"
