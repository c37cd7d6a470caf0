"""Narrowing a mirror, and removing what then lies outside it."""

import hashlib
import sqlite3
from contextlib import closing

import pytest

from mirror_spider.mirror import outside_scope
from mirror_spider.pith import Kind
from mirror_spider.simulator import Registry
from mirror_spider.store.layout import history_key
from mirror_spider.withdraw.prune import prune
from tests.support.backups import Backup, failing_writes
from tests.support.cli import Mirror
from tests.support.damage import contents, documents, lose_ledger, numbers, write_list
from tests.support.feeds import feed_contents


@pytest.fixture
def registry():
    registry = Registry(papers=0)
    registry.add(category="cs.DL", cross=(), submitted="2024-01-05")
    registry.add(category="cs.IR", cross=("cs.DL",), submitted="2024-01-20")
    registry.add(category="math.CO", cross=(), submitted="2024-01-21")
    registry.add(category="hep-th", cross=(), submitted="2024-01-22")
    return registry


@pytest.fixture
def mirror(mirror, registry):
    """Four papers, each with a history. The last two are outside cs.DL."""
    mirror.run("backfill", write_list(mirror, registry.papers))
    for paper in registry.papers:
        registry.update(paper, record=True)
    mirror.run("sync", *numbers(registry.papers))
    return mirror


def of(papers, found):
    names = [name for paper in papers for name in (paper.number, paper.arxiv)]
    return {key: body for key, body in found.items() if any(name in str(key) for name in names)}


def test_a_narrower_scope_is_counted_pruned_and_widened_again(mirror, follower, registry, origin):
    kept, outside = registry.papers[:2], registry.papers[2:]
    whole, published = documents(mirror), feed_contents(mirror.store)
    follower.run("follow", mirror.folder)
    assert len(mirror.run("list").out.splitlines()) == 4

    narrowed = mirror.run("sync", "--category", "cs.DL", kept[0].number).json
    assert "of 2 records outside its scope" in " ".join(narrowed["notes"])
    assert mirror.run("status").json["outside_scope"] == 2
    before = contents(mirror.folder)
    counted = mirror.run("prune").json
    assert (counted["records"], counted["documents"], counted["removed"]) == (2, 6, False)
    assert contents(mirror.folder) == before

    assert mirror.run("prune", "--yes").json["records"] == 2
    assert documents(mirror) == of(kept, whole) and feed_contents(mirror.store) == of(kept, published)
    assert not any(
        paper.number.encode() in body for paper in outside for body, _ in contents(mirror.folder).values()
    )
    assert not mirror.run("audit").json["faults"]
    status = mirror.run("status").json
    assert (status["held"], status["outside_scope"], status["withdrawn"]) == (2, 0, [])
    assert len(mirror.run("list").out.splitlines()) == 2

    result = follower.run("follow", mirror.folder)
    assert documents(follower) == whole and not result.json["notes"]

    origin.clear_log()
    mirror.run("sync", "--limit", "100")
    assert not any(origin.requests(paper.number) for paper in outside)
    assert mirror.run("sync", "--category", "*").counts == {"stored": 2}


@pytest.mark.parametrize(
    ("scope", "bundles", "other_documents"),
    [(("--since", "2024-01-21"), 2, 2), (("--only", "bundles"), 4, 0)],
)
def test_a_date_and_a_kind_are_scopes_too(mirror, scope, bundles, other_documents):
    assert mirror.run("prune", *scope).json["documents"] == 12 - bundles - 2 * other_documents
    assert mirror.run("prune").json["documents"] == 0, "a count saves no scope"
    mirror.run("prune", *scope, "--yes")
    assert [len(mirror.held(kind)) for kind in (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)] == [
        bundles,
        other_documents,
        other_documents,
    ]
    assert len(mirror.keys("history/")) == bundles + other_documents
    assert not mirror.run("audit").json["faults"]


def test_a_follower_that_widens_again_gets_it_all_back(mirror, follower):
    follower.run("follow", mirror.folder)
    follower.run("prune", "--category", "cs.DL", "--yes")
    assert len(follower.held()) == 2 and follower.run("status").json["queued"] == 0
    follower.run("follow", mirror.folder, "--category", "*")
    assert documents(follower) == documents(mirror)


def test_a_promoted_follower_that_widens_again_asks_its_source(mirror, registry, origin, tmp_path):
    promoted = Mirror(tmp_path / "promoted", registry, origin)
    promoted.run("follow", mirror.folder)
    promoted.run("sync")
    promoted.run("prune", "--category", "cs.DL", "--yes")
    assert promoted.run("sync", "--category", "*").counts == {"stored": 2}


def test_a_ledger_without_the_categories_reads_the_bundles(mirror, registry, tmp_path):
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        db.execute("UPDATE records SET categories = NULL, submitted = NULL")
    assert mirror.run("prune", "--category", "cs.DL").json["records"] == 2

    distrustful = Mirror(tmp_path)
    assert (
        "could not be judged" in distrustful.run("prune", "--category", "cs.DL", code=1).json["failures"][0]
    )

    mirror.run("prune", "--category", "cs.DL", "--yes")
    assert mirror.held() == set(numbers(registry.papers[:2]))


@pytest.mark.parametrize("afterwards", ["any run", "a lost ledger"])
def test_a_prune_that_is_killed_at_any_write_is_finished(mirror, registry, afterwards):
    mirror.run("sync", "--category", "cs.DL", "--limit", "0")
    expected, backup = of(registry.papers[:2], documents(mirror)), Backup(mirror)
    for writes in range(2, 100, 5):
        backup.restore()
        context = mirror.context("prune")
        with failing_writes(writes):
            context.carry_out(lambda context: prune(context, yes=True))
        was_killed = context.report.exit_code != 0
        if afterwards == "a lost ledger":
            lose_ledger(mirror)
        else:
            mirror.run("sync", "--limit", "0")
        if afterwards == "a lost ledger" or len(mirror.held()) == 4:
            mirror.run("prune", "--yes")
        assert documents(mirror) == expected, writes
        assert not mirror.run("audit").json["faults"], writes
        if not was_killed:
            break
    assert 15 < writes < 90


def test_every_pruned_version_of_a_paper_comes_back(tmp_path, origin, registry, monkeypatch):
    firsts = [registry.add(category="math.AG", cross=()) for _ in range(6)]
    versions = [*firsts, *map(registry.new_version, firsts)]
    mirror = Mirror(tmp_path / "versions", registry, origin)
    mirror.run("sync", *numbers(versions), "--only", "bundles")
    monkeypatch.setattr(outside_scope, "_AT_ONCE", 1)  # as in a large mirror, they go in different batches
    context = mirror.context("prune", category=["cs.DL"])
    context.carry_out(lambda context: prune(context, yes=True))
    assert not mirror.held()
    mirror.run("sync", "--category", "*")
    assert mirror.held() == set(numbers(versions))


def test_a_replaced_copy_that_no_run_has_seen_is_pruned_too(mirror, registry):
    paper = registry.papers[-1]
    body = registry.record(paper, edit=lambda record: record.update(note="from a partner"))
    mirror.store.put(history_key(paper.number, hashlib.sha256(body).hexdigest(), Kind.RECORD), body)
    mirror.run("prune", "--category", "cs.DL", "--yes")
    assert not of([paper], documents(mirror))
