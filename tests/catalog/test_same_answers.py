"""The commands, the pages and the Python interface give the same answer to the same question."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

import mirror_spider
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site
from mirror_spider.store.layout import DESCRIPTOR, FEED_HEAD
from tests.support.damage import key_of, packs_of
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
