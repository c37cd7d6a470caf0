"""Mirroring a category, and keeping it fresh."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest

from mirror_spider.arxiv.oai import OaiPage
from mirror_spider.arxiv.sets import ArxivSet
from mirror_spider.ledger.papers import ArxivPaper
from mirror_spider.limits import DAY, HOUR, LIMITS
from mirror_spider.outage import OutagePolicy
from mirror_spider.run.writing import write_to_mirror
from mirror_spider.simulator import Registry, Site, faults
from mirror_spider.sync.harvest import ORDERED_RECORDS, Harvest, HarvestPosition
from tests.support.cli import Mirror, finish
from tests.support.crawls import bundles_asked, let_time_pass, numbers

ONE_DAY = timedelta(days=1)


def queries(site):
    return [parse_qs(urlsplit(request.path).query) for request in site.requests("/oai")]


def forget_requests(*sites):
    for site in sites:
        site.clear_log()


def test_a_category_is_mirrored_without_the_resolver_and_then_only_its_changes(
    mirror, registry, origin, arxiv, listing
):
    papers = [registry.add(category="cs.AI") for _ in range(4)]
    papers.append(registry.add(category="hep-th", cross=["stat.ML", "cs.AI"]))
    registry.today += ONE_DAY
    first = listing("arxiv:cs.ai")
    assert mirror.held() == numbers(papers) and not origin.requests("resolve")
    assert (first.json["list"], first.json["numbers"]["computed_hits"]) == ({"held": 5, "listed": 5}, 5)
    assert queries(arxiv)[0]["set"] == ["cs:cs:AI"] and len(queries(arxiv)) == 2

    touched, revised, _, _, _ = papers
    registry.update(touched)
    registry.touch(touched)
    news = [touched, registry.new_version(revised), registry.add(category="cs.AI")]
    forget_requests(origin, arxiv)
    assert listing("arxiv:cs.AI").counts == {"stored": 2, "updated": 1}
    assert sorted(bundles_asked(origin)) == sorted(numbers(news)) and not origin.requests("resolve")
    assert queries(arxiv)[0]["from"] == ["2024-12-26"]

    # The first of these gets the same records again; the last gets none.
    for days in (1, 10, 1):
        registry.today += days * ONE_DAY
        forget_requests(origin, arxiv)
        assert listing("arxiv:cs.AI").counts == {} and not origin.log
    assert len(queries(arxiv)) == 1


def test_the_papers_of_categories_are_not_counted_as_rows(mirror, registry, listing):
    both = registry.add(category="cs.AI", cross=["cs.LG"])
    named = registry.add(category="cs.AI")
    registry.add(category="cs.LG")
    (mirror.home / "mine.txt").write_text(f"arxiv:cs.AI\narxiv:cs.LG\n{named.arxiv}\n")
    assert "The lists name 1 paper, and 2 categories or months with" in listing("mine.txt", text=True).out
    assert both.number in mirror.held()
    assert listing("mine.txt").json["rows"]["in_categories"] == len(mirror.held()) - 1


@pytest.mark.parametrize("resolver", ["json", "absent"])
def test_a_due_refresh_finds_a_later_version_of_a_paper_that_has_left_the_category(
    mirror, registry, origin, arxiv, listing, resolver
):
    origin.resolver = resolver
    listed = registry.add(category="cs.AI")
    listing("arxiv:cs.AI")
    moved = registry.new_version(listed)
    arxiv.fail("ListRecords", faults.oai_error("noRecordsMatch"))
    assert listing("arxiv:cs.AI").counts == {}
    assert listing("arxiv:cs.AI", "--refresh-after", "0s").counts == {"unchanged": 1, "stored": 1}
    assert mirror.held() == numbers([listed, moved])
    assert bool(arxiv.requests("GetRecord")) == (resolver == "absent")


def test_a_new_paper_that_pith_lacks_is_asked_for_again_sooner_than_an_old_one(
    mirror, registry, origin, listing
):
    old = registry.add(in_pith=False)
    assert listing().counts == {"stored": 8, "not_found": 1}
    late = [registry.add(in_pith=False), registry.new_version(registry.papers[0], in_pith=False)]
    assert listing().counts == {"not_found": 2}

    def after(seconds):
        let_time_pass(mirror, seconds)
        return listing().counts

    assert [after(wait) for wait in (HOUR, 1.1 * HOUR, 2.2 * HOUR)] == [{}, {"not_found": 2}, {}]
    for paper in (old, *late):
        registry.take_in(paper)
    assert after(2 * HOUR) == {"stored": 2}
    assert numbers(late) < mirror.held() and old.number not in mirror.held()
    assert after(DAY) == {"stored": 1}


def test_a_version_that_pith_lacks_when_its_paper_is_first_listed_is_a_miss(mirror, registry, listing):
    second = registry.new_version(registry.papers[0], in_pith=False)
    listing()
    assert registry.papers[0].number in mirror.held() and mirror.run("status").json["missing"] == 1
    registry.take_in(second)
    let_time_pass(mirror, DAY)
    assert listing().counts == {"stored": 1} and second.number in mirror.held()


def without_token(page):
    return page.partition(b"<resumptionToken")[0] + b"</ListRecords></OAI-PMH>"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (faults.cut_page(), "cut short"),
        pytest.param(faults.changed(without_token), "neither leads on", marks=pytest.mark.slow),
        (faults.oai_error("badResumptionToken"), "badResumptionToken"),
        pytest.param(faults.status(404), "HTTP 404", marks=pytest.mark.slow),
        pytest.param(faults.status(503, retry_after=3600), "paused", marks=pytest.mark.slow),
    ],
)
def test_a_bad_page_is_not_the_end_of_the_list(mirror, registry, arxiv, listing, fault, cause):
    arxiv.fail("resumptionToken", fault)
    broken = listing(code=1)
    assert cause in broken.json["failures"][0] and "list" not in broken.json
    assert mirror.held() == numbers(registry.papers[:3])
    arxiv.heal()
    assert listing("arxiv:all", "--retry-now").json["list"] == {"held": 8, "listed": 8}


def test_one_run_gets_past_flow_control_a_cut_page_and_midnight(mirror, registry, arxiv, listing):
    def midnight(request):
        registry.today += ONE_DAY
        registry.add()

    arxiv.fail("/oai", faults.status(503), times=LIMITS.tries)
    arxiv.fail("resumptionToken", faults.cut_page(), times=1)
    arxiv.fail("resumptionToken", faults.callback(midnight), times=1)
    assert listing().counts == {"stored": 9}
    forget_requests(arxiv)
    listing()
    assert queries(arxiv)[0]["from"] == ["2024-12-25"]


@pytest.mark.slow
def test_running_out_of_time_is_a_failure_only_if_no_page_came(arxiv, listing):
    arxiv.fail("resumptionToken", faults.hang())
    stopped = listing("arxiv:all", "--max-time", "8s").json
    assert "is not finished" in stopped["notes"][0] and "list" not in stopped
    assert "--max-time" in listing("arxiv:all", "--max-time", "3s", code=1).json["failures"][0]
    arxiv.heal()
    assert listing().counts == {"stored": 8}


def test_a_killed_harvest_goes_on_from_its_last_page(mirror, registry, arxiv, listing):
    gate = faults.Gate()
    arxiv.fail("skip%253D6", gate)
    process = mirror.start("sync", "--list", "arxiv:all", "--arxiv-metadata", arxiv.oai_url)
    gate.wait()
    process.kill()
    finish(process, None)
    gate.release()
    forget_requests(arxiv)
    assert listing().counts == {"stored": 8}
    assert len(queries(arxiv)) == 1


@pytest.mark.parametrize(("days", "since"), [([1, 2, 3], "2020-01-03"), ([2, 1, 3], ""), ([2, 2, 2], "")])
def test_an_expired_token_costs_only_a_day_of_the_list_if_it_came_in_order(days, since):
    position = HarvestPosition("", "")
    now = datetime(2025, 1, 1, tzinfo=UTC)
    for day in days:
        papers = [ArxivPaper("2001.00001", (), (), f"2020-01-0{day}", 0)] * ORDERED_RECORDS
        position.advance(OaiPage(now, now + ONE_DAY, "next", papers))
    position.resume_by_date()
    assert (position.list_from, position.began, position.was_whole) == (since, "2025-01-01", False)


def edit_position(mirror, edit):
    with closing(sqlite3.connect(mirror.state / "ledger.sqlite")) as db, db:
        ((key, text),) = db.execute("SELECT key, value FROM meta WHERE key GLOB 'harvest *'")
        db.execute("UPDATE meta SET value = ? WHERE key = ?", (json.dumps(edit(json.loads(text))), key))


def kill_at_the_second_page(mirror, arxiv):
    gate = faults.Gate()
    arxiv.fail("resumptionToken", gate)
    process = mirror.start("sync", "--list", "arxiv:all", "--arxiv-metadata", arxiv.oai_url)
    gate.wait()
    process.kill()
    finish(process, None)
    gate.release()


def as_text_token(position):
    """As 0.1.0 saved it, with no expiry."""
    kept = {name: position[name] for name in ("start", "since", "was_whole", "began", "order")}
    return kept | {"token": position["next_page"]["text"]}


@pytest.mark.parametrize("edit", [dict, as_text_token])
def test_a_harvest_that_is_resumed_on_a_later_day_skips_nothing(mirror, registry, arxiv, listing, edit):
    kill_at_the_second_page(mirror, arxiv)
    edit_position(mirror, edit)
    registry.today += 30 * ONE_DAY
    registry.touch(registry.papers[0])
    assert listing().json["list"] == {"held": 8, "listed": 8}


@pytest.mark.parametrize("status", [400, 500])
def test_a_saved_token_that_is_refused_is_given_up(mirror, arxiv, listing, status):
    kill_at_the_second_page(mirror, arxiv)
    arxiv.fail("resumptionToken", faults.status(status), times=LIMITS.tries if status == 500 else 1)
    assert listing().json["list"] == {"held": 8, "listed": 8}


def test_a_paper_that_changes_after_it_was_read_hides_no_other(registry, arxiv, listing):
    registry.today += 30 * ONE_DAY
    arxiv.fail("resumptionToken", faults.callback(lambda _: registry.touch(registry.papers[0])), times=1)
    assert listing().json["list"] == {"held": 8, "listed": 8}


def test_a_shift_hides_no_paper_if_the_list_then_breaks_off(mirror, registry, arxiv, monkeypatch):
    monkeypatch.setattr("mirror_spider.sync.harvest.ORDERED_RECORDS", 3)
    for _ in range(8):
        registry.today += ONE_DAY
        registry.add()
    registry.today += 30 * ONE_DAY

    def is_late_page(path):
        return "resumptionToken" in path and len(arxiv.requests("/oai")) > 4 and not ends

    arxiv.fail(is_late_page, faults.status(503))
    arxiv.fail("resumptionToken", faults.callback(lambda _: registry.touch(registry.papers[0])), times=1)

    def harvest(run):
        with run.workers("sync") as workers:
            outages = OutagePolicy(0, run.stop.requested, run.report.note)
            ends.append(Harvest(run, workers, outages, arxiv.oai_url, ArxivSet("all")).catch_up())
        unlisted[:] = [paper.arxiv for paper in registry.papers if not run.ledger.papers.get(paper.arxiv)]

    ends, unlisted = [], []
    for _ in range(2):
        write_to_mirror(mirror.context("sync", retry_now=True, source=mirror.source.url), harvest)
        registry.today += ONE_DAY
    assert (ends, unlisted) == ([False, True], [])


def test_a_paper_that_shows_up_late_is_mirrored(mirror, registry, origin, listing):
    listing()
    registry.today += ONE_DAY
    late = registry.add(days_late=4)
    forget_requests(origin)
    assert listing().counts == {"stored": 1} and bundles_asked(origin) == [late.number]


def test_a_paper_that_the_earlier_release_skipped_is_found(mirror, registry, listing, second_release):
    registry.today += 30 * ONE_DAY
    listing(program=second_release.command)
    skipped = registry.add(days_late=20)
    assert listing().counts == {"stored": 1} and skipped.number in mirror.held()


def test_a_position_in_the_future_hides_no_changes(mirror, registry, listing):
    listing()
    edit_position(mirror, lambda position: position | {"since": "2999-01-01"})
    registry.add()
    assert listing().counts == {"stored": 1}


def test_a_control_character_or_empty_metadata_loses_no_paper(mirror, registry, arxiv, listing):
    papers = [registry.add(category="cs.AI", title=title) for title in ("Empty", "A\x0bB\x01", "Last")]
    empty = faults.changed(
        lambda page: re.sub(rb"(?s)<metadata>.*?</metadata>", b"<metadata/>", page, count=1)
    )
    arxiv.fail("/oai", empty)
    result = listing("arxiv:cs.AI").json
    assert mirror.held() == numbers(papers) and result["numbers"]["computed_hits"] == 2
    assert papers[0].arxiv in result["notes"][0]


def test_no_records_for_a_token_ends_the_list_and_loses_nothing_if_untrue(registry, arxiv, listing):
    registry.today += 30 * ONE_DAY
    arxiv.fail("resumptionToken", faults.oai_error("noRecordsMatch"), times=1)
    assert listing().counts == {"stored": 3}
    assert listing().counts == {"stored": 5}


def test_a_406_is_waited_out_and_pages_that_repeat_are_a_failure(arxiv, listing):
    arxiv.fail("/oai", faults.status(406, retry_after=1), times=1)
    first = []

    def repeat(page):
        first.append(page)
        return first[0].replace(b"skip%3D3", b"x%%3D%d%%26skip%%3D3" % len(first))

    arxiv.fail("/oai", faults.changed(repeat))
    assert "repeats pages" in listing(code=1).json["failures"][0]


def test_a_retired_archive_is_listed_and_a_failed_category_blocks_no_other(mirror, registry, listing):
    wanted = [registry.add("alg-geom/9701001"), registry.add(category="cs.SY")]
    registry.add(category="math.AG")
    (mirror.home / "mine.txt").write_text("arxiv:q-bio.NC\narxiv:alg-geom\narxiv:eess.SY\n")
    (failure,) = listing("mine.txt", code=1).json["failures"]
    assert "q-bio.NC" in failure and mirror.held() == numbers(wanted)


def test_a_category_needs_a_metadata_source_that_knows_it(mirror, listing):
    assert "--arxiv-metadata" in mirror.run("sync", "--list", "arxiv:cs.AI", code=2).json["error"]
    assert not mirror.folder.exists()
    assert "Check the name" in listing("arxiv:cs.AI", code=1).json["failures"][0]


def test_with_metadata_a_month_and_new_papers_are_listed_and_not_walked(tmp_path):
    today = datetime.now(UTC)
    registry = Registry()
    registry.today = today.date()
    papers = [registry.add(f"{month}.09000") for month in ("2401", f"{today:%y%m}")]
    registry.add("2402.00001")
    with Site(registry) as site:
        mirror = Mirror(tmp_path, registry, site)
        mirror.run("sync", "--new", "--arxiv-metadata", site.oai_url)
        assert mirror.held() == {papers[1].number}
        mirror.run("backfill", "arxiv:2401", "--arxiv-metadata", site.oai_url)
        assert mirror.held() == numbers(papers) and not site.requests("resolve")
        assert queries(site)[-1]["from"] == ["2024-01-01"]


def test_check_asks_the_metadata_source(mirror, registry, arxiv, tmp_path):
    def check(source, code):
        checks = mirror.run("check", "--arxiv-metadata", source, code=code).json["checks"]
        return next(check for check in checks if check["check"] == f"arXiv metadata {source}")

    mirror.run("sync", registry.papers[0].number)
    assert registry.papers[0].arxiv in check(arxiv.oai_url, 0)["detail"]
    arxiv.fail("/oai", faults.login_page())
    assert check(arxiv.oai_url, 1)["result"] == "failed"
    (tmp_path / "ids.txt").write_text("2401.00001\n")
    assert "not a snapshot" in check(tmp_path / "ids.txt", 2)["detail"]


def test_months_are_walked_if_the_harvest_fails(mirror, registry, arxiv):
    arxiv.fail("/oai", faults.status(404))
    assert (
        mirror.run("backfill", "arxiv:2401", "--arxiv-metadata", arxiv.oai_url, code=1).counts["stored"] == 8
    )

    # Only the default service is optional, and no test may ask that one.
    def work(run):
        with run.workers("sync") as workers:
            outages = OutagePolicy(0, run.stop.requested, run.report.note)
            assert not Harvest(run, workers, outages, arxiv.oai_url, ArxivSet("all")).catch_up(
                is_optional=True
            )

    context = mirror.context("sync", source=mirror.source.url)
    write_to_mirror(context, work)
    assert not context.report.failures and "walked instead" in context.report.notes[0]


def test_a_resolver_that_has_worked_is_not_taken_for_absent(mirror, registry, origin, listing):
    mirror.run("sync", *(paper.arxiv for paper in registry.papers[:3]), "--only", "bundles")
    revised = registry.papers[-1]
    registry.new_version(revised, in_pith=False)
    origin.fail("resolve", faults.status(404))
    assert "resolver worked before" in listing(code=1).err
    origin.heal()
    listing()
    assert revised.number in mirror.held()


def test_a_reply_dated_in_the_future_hides_no_later_changes(mirror, registry, arxiv, listing):
    arxiv.fail("/oai", faults.changed(lambda page: page.replace(b"<responseDate>20", b"<responseDate>21")))
    listing()
    arxiv.heal()
    registry.add()
    assert listing().counts == {"stored": 1}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [faults.status(502), faults.hang_up()])
def test_a_harvest_waits_for_its_service(mirror, arxiv, fault):
    arxiv.fail("resumptionToken", fault)
    running = mirror.start("backfill", "arxiv:all", "--arxiv-metadata", arxiv.oai_url, "--only", "bundles")
    assert b"has stopped working" in running.stderr.readline()
    arxiv.heal()
    assert finish(running).json["list"] == {"held": 8, "listed": 8}


def test_asking_again_for_many_misses_costs_few_probes_of_the_resolver(mirror, registry, origin, listing):
    for _ in range(2 * LIMITS.misses_before_probe):
        registry.add(in_pith=False)
    listing()
    forget_requests(origin)
    listing("arxiv:all", "--retry-now")
    # One finds the resolver, and one follows each batch of misses.
    assert sum(len(origin.requests(f"arxiv={paper.arxiv}")) for paper in registry.papers) <= 3
