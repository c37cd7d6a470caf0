"""With no option given, what was asked for is fetched in the end, or every run says that it is not."""

import sqlite3
from contextlib import closing

import pytest

from mirror_spider.limits import DAY, HOUR, MINUTE
from mirror_spider.pith import Kind
from mirror_spider.simulator import faults
from mirror_spider.store.layout import key_for
from tests.support.crawls import bundles_asked, let_time_pass, numbers, write_list

BUNDLES = ("--only", "bundles")
TEN_YEARS = 3650 * DAY


def test_only_a_first_failure_is_excused(mirror, origin, registry):
    papers = [registry.add() for _ in range(120)]
    bad = papers[7]
    origin.fail(bad.number, faults.forged())
    command = ("sync", "--list", write_list(mirror, [paper.arxiv for paper in papers]), *BUNDLES)
    assert mirror.run(*command).counts == {"stored": 119, "failed": 1}

    let_time_pass(mirror, DAY)
    assert f"--ignore arxiv:{bad.arxiv}" in mirror.run(*command, "-q", text=True, code=1).err
    waiting = mirror.run(*command, code=1).json
    assert waiting["requests"] == 0 and bad.arxiv in waiting["failures"][0]
    assert mirror.run(*command, "--tolerate", "1", "--retry-now").counts == {"failed": 1}
    mirror.run(*command, "--ignore", bad.number)

    assert mirror.run(*command).counts == {"failed": 1}
    let_time_pass(mirror, 10 * MINUTE)
    mirror.run(*command, code=1)
    origin.heal()
    let_time_pass(mirror, HOUR)
    assert mirror.run(*command).counts == {"stored": 1}


def test_a_seed_without_a_bundle_fails_the_run_and_stays_wanted(mirror, origin, registry):
    paper = registry.papers[0]
    mirror.run("sync", registry.papers[1].number)
    origin.fail(f"{paper.number}/bundle.json", faults.status(404))
    assert "bundle" in mirror.run("sync", paper.arxiv, code=1).json["failures"][0]
    assert paper.number in mirror.held(Kind.RECORD) - mirror.held()
    for key in (key_for(Kind.RECORD, paper.number), key_for(Kind.CITATION_RECORD, paper.arxiv)):
        mirror.run("sync", f"{origin.url}/{key}")
        mirror.run("sync", mirror.folder / key)

    origin.heal()
    let_time_pass(mirror, DAY)
    mirror.run("sync")
    assert paper.number in mirror.held() and mirror.run("status").json["missing"] == 0


def test_a_seed_outside_the_scope_fails_the_run(mirror, registry):
    paper = registry.add(category="math.GT", cross=[])
    assert "--category" in mirror.run("sync", paper.arxiv, "--category", "cs.*", code=1).json["failures"][0]
    other = mirror.home / "other"
    mirror.run("sync", paper.number, "--to", other, "--state", mirror.home / "other state")
    mirror.run("sync", other / key_for(Kind.BUNDLE, paper.number), "--offline", code=1)
    assert not mirror.held()


def test_misses_are_asked_for_within_a_day_then_less_often_and_last(mirror, origin, registry):
    *kept, gone, brief, lasting = registry.papers
    mirror.run("sync", *numbers([*kept, gone]), *BUNDLES)
    for paper in (gone, brief, lasting):
        origin.fail(paper.number, faults.status(404))
    command = ("sync", "--list", write_list(mirror, registry.papers))
    assert mirror.run(*command, "--refresh-after", "0s").counts["not_found"] == 3
    origin.heal()
    origin.fail(lasting.number, faults.status(404))

    def asked_after(seconds, *options):
        let_time_pass(mirror, seconds)
        origin.clear_log()
        return mirror.run(*command, *options).counts

    assert asked_after(3 * HOUR) == {}
    assert asked_after(20 * HOUR) == {"stored": 1, "unchanged": 1, "not_found": 1}
    status = mirror.run("status").json
    assert (status["held"], status["gone"], status["missing"]) == (7, 0, 1)
    assert [asked_after(DAY) for _ in range(2)] == [{}, {"not_found": 1}]
    assert asked_after(31 * DAY, "--limit", "7") == {"unchanged": 7}
    assert lasting.number not in bundles_asked(origin)


def test_a_miss_of_only_a_record_or_citation_record_is_asked_for_again(mirror, origin, registry):
    whole, held, new = registry.papers[:3]
    mirror.run("sync", whole.arxiv, held.arxiv)
    origin.fail(key_for(Kind.CITATION_RECORD, held.arxiv), faults.status(404))
    origin.fail(key_for(Kind.RECORD, new.number), faults.status(404))
    mirror.run("sync", held.number, new.arxiv)
    status = mirror.run("status").json
    assert (status["held"], status["gone"], status["missing"]) == (3, 0, 0)

    origin.heal()
    let_time_pass(mirror, DAY)
    origin.clear_log()
    mirror.run("sync")
    assert set(bundles_asked(origin)) == numbers([held, new]) and new.number in mirror.held(Kind.RECORD)
    let_time_pass(mirror, 3 * DAY)
    assert mirror.run("sync").counts == {}


def test_a_cited_paper_that_was_missing_is_asked_for_again(mirror, origin, registry):
    citing, cited = registry.papers[:2]
    registry.cite(citing, cited)
    origin.fail(cited.number, faults.status(404))
    mirror.run("sync", citing.number, "--depth", "1")
    origin.heal()
    let_time_pass(mirror, DAY)
    mirror.run("sync")
    assert mirror.held() == {citing.number, cited.number}


@pytest.mark.parametrize("options", [(), ("--refresh-max", "180d")])
def test_times_from_a_clock_that_was_ahead_put_nothing_off(mirror, origin, registry, options):
    *held, gone, failing, missing = registry.papers
    mirror.run("sync", *numbers([*held, gone]), *options)
    origin.fail(failing.number, faults.forged())
    for paper in (gone, missing):
        origin.fail(paper.number, faults.status(404))
    mirror.run("sync", "--list", write_list(mirror, registry.papers), "--refresh-after", "0s", code=1)
    let_time_pass(mirror, -TEN_YEARS)
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        db.execute("UPDATE hosts SET seen_at = seen_at + ?", (TEN_YEARS,))
        db.execute("UPDATE hosts SET health = json_set(health, '$.paused_until', seen_at + 60)")

    status = mirror.run("status").json
    assert status["refresh"]["due"] == len(held)
    assert status["sources"][origin.url]["paused_until"] is None
    assert status["failing_records"][0]["next_try"][:4] <= status["runs"][0]["started"][:4]
    origin.heal()
    assert mirror.run("sync", *options).counts == {"stored": 2, "unchanged": len(held) + 1}
    assert mirror.run("sync", *options).counts == {}
    changes = mirror.run("changes").out
    assert "gone" in changes and str(int(status["runs"][0]["started"][:4]) + 10) + "-" not in changes


def test_the_waiting_jobs_of_an_earlier_release_are_asked_for_again(mirror, origin, registry, second_release):
    failing, missing = registry.papers[:2]
    origin.fail(failing.number, faults.forged())
    origin.fail(missing.number, faults.status(404))
    listed = write_list(mirror, registry.papers)
    mirror.run("backfill", listed, *BUNDLES, code=1, program=second_release.command)
    assert "failed" not in mirror.run("sync").counts
    origin.heal()
    origin.fail(failing.number, faults.forged())
    let_time_pass(mirror, DAY)
    assert f"--ignore {failing.number}" in mirror.run("sync", code=1).json["failures"][0]
    assert missing.number in mirror.held()
