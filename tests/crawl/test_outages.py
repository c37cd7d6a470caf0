"""A source has a bad day: nothing is lost, and no run claims what the source did not confirm."""

import itertools
import threading
import time

import pytest

from mirror_spider.limits import DAY, LIMITS
from mirror_spider.simulator import Site, faults
from tests.support.cli import finish
from tests.support.crawls import bundles_asked, let_time_pass, numbers, write_list

BUNDLES = ("--only", "bundles")


class Outage:
    """Answers with a fault from the `after`th request for `where` on, until it is ended."""

    def __init__(self, site, fault, after, where=""):
        self._site, self._after, self._where = site, after, where
        self._over = threading.Event()
        site.fail(self._applies, fault)

    def _applies(self, path):
        has_begun = len(self._site.requests(self._where)) > self._after
        return self._where in path and has_begun and not self._over.is_set()

    def sit_out(self, process, code=0):
        """End the outage once the run has said that it is waiting. Gives what the run printed."""
        said = process.stderr.readline().decode()
        while said.startswith("Fetching:"):
            said = process.stderr.readline().decode()
        self._over.set()
        result = finish(process, code)
        assert "has stopped working" in said and "is back" in result.err, said + result.err
        return result


def lacks_like_a_bucket(exchange):
    reply = exchange.answer()
    (faults.status(403) if reply.status == 404 else lambda _: exchange.send(reply))(exchange)


@pytest.fixture
def papers(registry):
    return [*registry.papers, *(registry.add() for _ in range(32))]


@pytest.mark.parametrize(
    ("fault", "where", "by_arxiv", "options"),
    [
        pytest.param(faults.hang_up(), "", False, BUNDLES, id="resets"),
        pytest.param(faults.status(404), "", False, (), id="404 for everything"),
        pytest.param(faults.status(404), "resolve", True, BUNDLES, id="404 from the resolver"),
        pytest.param(faults.status(502), "citation-record", False, (), id="502", marks=pytest.mark.slow),
        pytest.param(faults.status(503), "", True, BUNDLES, id="503", marks=pytest.mark.slow),
        pytest.param(faults.status(404), "", False, ("--workers", "2"), id="workers", marks=pytest.mark.slow),
    ],
)
def test_a_backfill_waits_for_an_outage_and_finishes(mirror, origin, papers, fault, where, by_arxiv, options):
    listed = write_list(mirror, [paper.arxiv if by_arxiv else paper for paper in papers])
    outage = Outage(origin, fault, after=len(papers) + 10 if by_arxiv and not where else 20, where=where)
    result = outage.sit_out(mirror.start("backfill", listed, *options))
    assert result.counts == {"stored": len(papers)} and result.json["queued"] == 0
    documents = mirror.run("status").json["documents"]
    others = 0 if options == BUNDLES else len(papers)
    assert [documents[kind] for kind in ("bundle", "record", "citation_record")] == [
        len(papers),
        others,
        others,
    ]


@pytest.mark.parametrize(
    "limit", [("--wait-outage", "1s"), pytest.param(("--max-time", "12s"), marks=pytest.mark.slow)]
)
def test_an_outage_that_outlasts_the_wait_fails_the_run_and_parks_nothing(mirror, origin, papers, limit):
    listed = write_list(mirror, papers)
    Outage(origin, faults.status(404), after=12)
    result = mirror.run("backfill", listed, *BUNDLES, *limit, "--tolerate", "100", code=1)
    assert "has not come back" in result.err and "not_found" not in result.counts
    status = mirror.run("status").json
    assert status["missing"] == 0 and status["sources"][origin.url]["state"] == "failing"
    origin.heal()
    mirror.run("backfill", listed)
    assert mirror.held() == numbers(papers)


@pytest.mark.parametrize("rate", ["0", pytest.param("20", marks=pytest.mark.slow)])
def test_a_few_false_misses_are_noticed_where_there_are_no_true_ones(mirror, origin, papers, rate):
    origin.fail(lambda path: len(origin.log) > 20, faults.status(404), times=24)
    result = mirror.run("backfill", write_list(mirror, papers), *BUNDLES, "--hints", "none", "--rate", rate)
    assert result.counts == {"stored": len(papers)}


def test_a_slow_reply_from_before_a_short_outage_does_not_hide_it(mirror, origin, papers):
    half_over = threading.Event()
    misses = itertools.count(1)

    def reply_during_the_outage(exchange):
        assert half_over.wait(60)
        exchange.serve()

    def miss(exchange):
        if next(misses) == 12:
            half_over.set()
        time.sleep(0.1)
        faults.status(404)(exchange)

    origin.fail(lambda path: len(origin.log) > 19, reply_during_the_outage, times=1)
    origin.fail(lambda path: len(origin.log) > 19, miss, times=24)
    result = mirror.run("backfill", write_list(mirror, papers), *BUNDLES, "--hints", "none")
    assert result.counts == {"stored": len(papers)}


@pytest.mark.parametrize(("where", "requests"), [("bundle.json", 2), ("citation-record", 1), ("resolve", 1)])
def test_a_miss_is_asked_for_once_in_a_run_and_again_within_a_day(mirror, origin, registry, where, requests):
    unlucky = registry.papers[3]
    origin.fail(
        lambda path: where in path and (unlucky.number in path or unlucky.arxiv in path),
        faults.status(404),
        times=requests,
    )
    mirror.run("backfill", write_list(mirror, [*(paper.arxiv for paper in registry.papers), "2402.00001"]))
    assert len(mirror.keys("paper/")) == 7 and len(origin.requests("2402.00001")) == 1
    let_time_pass(mirror, DAY)
    mirror.run("sync")
    assert len(mirror.held()) == len(mirror.keys("paper/")) == 8


def test_a_source_that_never_worked_is_not_waited_for_and_its_misses_do_not_count(mirror, origin, registry):
    listed = write_list(mirror, [*registry.papers[:4], *(paper.arxiv for paper in registry.papers[4:])])
    origin.fail("", faults.status(404))
    result = mirror.run("backfill", listed, *BUNDLES, code=1)
    assert result.counts == {"failed": 8} and "do not count" in result.err and "Waiting" not in result.err
    origin.heal()
    assert mirror.run("sync").counts == {"stored": 8}


def test_misses_before_the_first_hit_count_once_the_source_has_given_something(
    mirror, origin, registry, papers
):
    origin.fail("pith-mirrors.json", faults.status(404))
    for paper in papers[:-1]:
        origin.fail(paper.number, faults.status(404))
    result = mirror.run("backfill", write_list(mirror, papers), *BUNDLES, "--rate", "1000")
    assert result.counts == {"stored": 1, "not_found": len(papers) - 1}


def test_true_misses_cost_few_probes_and_retry_now_asks_for_those_listed(mirror, origin, registry):
    absent = [f"2402.{serial:05}" for serial in range(1, 65)]
    mirror.run("sync", registry.papers[0].arxiv, *BUNDLES)  # in the same run, it might come after every miss
    origin.clear_log()
    assert mirror.run("backfill", write_list(mirror, absent)).counts == {"not_found": 64}
    assert 0 < len(origin.requests(registry.papers[0].arxiv)) <= 5 + 64 / LIMITS.misses_before_probe
    late = [registry.add(arxiv) for arxiv in absent[:3]]
    for paper, command in zip(late, (["backfill"], ["sync", "--list"]), strict=False):
        result = mirror.run(*command, write_list(mirror, [paper.arxiv]), "--retry-now")
        assert result.counts == {"stored": 1}
    result = mirror.run("backfill", write_list(mirror, [late[2].arxiv]), "--refresh-after", "0s")
    assert result.counts == {"stored": 1}


def test_a_source_with_no_resolver_cannot_say_that_a_paper_is_missing(mirror, origin, registry):
    origin.fail("resolve", faults.status(404))
    listed = write_list(mirror, [registry.papers[0], registry.papers[1].arxiv])
    mirror.run("sync", registry.papers[0].number, *BUNDLES)
    assert "--arxiv-metadata" in mirror.run("backfill", listed, code=1).err


def test_an_empty_second_source_has_no_say(mirror, origin, registry):
    (mirror.home / "empty").mkdir()
    with Site.static(mirror.home / "empty") as empty:
        listed = write_list(mirror, [*registry.papers, "2402.00001"])
        result = mirror.run("backfill", listed, *BUNDLES, "--source", empty.url, "--source", origin.url)
    assert result.counts == {"stored": 8, "not_found": 1}


@pytest.mark.parametrize("has_mirror", [False, True])
def test_a_refresh_in_which_everything_is_404_is_no_refresh(mirror, origin, registry, has_mirror):
    with Site(registry) as hinted:
        registry.hints = [hinted.url] if has_mirror else []
        allowed = ("--allow-host", hinted.host)
        mirror.run("backfill", write_list(mirror, registry.papers), *BUNDLES, *allowed)
        let_time_pass(mirror, 31 * DAY)
        origin.fail("bundle.json", faults.status(404))
        assert "do not count" in mirror.run("sync", *allowed, code=1).err
    status = mirror.run("status", "--max-age", "2d", code=1).json
    assert (status["refresh"]["due"], status["gone"]) == (8, 0)


def test_a_record_that_disappears_is_kept_and_marked_until_it_returns(mirror, origin, registry):
    paper = registry.papers[0]
    mirror.run("backfill", write_list(mirror, registry.papers))
    origin.fail(paper.number, faults.status(404))
    for _ in range(2):
        assert mirror.run("sync", "--refresh-after", "0s").counts == {"unchanged": 7, "not_found": 1}
    status = mirror.run("status").json
    assert (status["held"], status["gone"], status["refresh"]["due"]) == (8, 1, 0)
    assert f"{paper.number}: since" in mirror.run("status", text=True).out and mirror.bundle(paper)
    origin.heal()
    mirror.run("sync", paper.arxiv)
    assert mirror.run("status").json["gone"] == 0


def test_a_run_that_only_waits_out_the_back_off_is_not_a_good_one(mirror, origin, registry):
    mirror.run("backfill", write_list(mirror, registry.papers), *BUNDLES)
    let_time_pass(mirror, 31 * DAY)
    origin.fail("bundle.json", faults.forged())
    mirror.run("sync", code=1)
    assert "does not count as the last good run" in mirror.run("sync").err
    status = mirror.run("status", "--max-age", "2d", code=1).json
    assert status["sources"][origin.url]["state"] == "failing"
    origin.heal()
    mirror.run("sync", "--retry-now")
    assert mirror.run("status", "--max-age", "2d").json["sources"][origin.url]["state"] == "ok"


def test_a_bucket_that_forbids_what_it_lacks_is_copied(mirror, origin, papers):
    absent = papers[:24]
    for paper in absent:
        origin.fail(paper.number, faults.status(403))
    origin.fail("/pith/", lacks_like_a_bucket)
    origin.fail("", faults.status(403))
    result = mirror.run("backfill", write_list(mirror, papers))
    assert result.counts == {"stored": 16, "not_found": 24}
    assert mirror.run("status").json["sources"][origin.url]["state"] == "ok"


@pytest.mark.parametrize("bad", [slice(0, 20), slice(20, 40)], ids=["first", "last"])
def test_forbidden_records_fail_and_hold_up_no_others(mirror, origin, papers, bad):
    for paper in papers[bad]:
        origin.fail(paper.number, faults.status(403))
    result = mirror.run("backfill", write_list(mirror, papers), *BUNDLES, "--hints", "none", code=1)
    assert result.counts == {"stored": 20, "failed": 20}


def test_a_source_that_begins_to_refuse_everything_is_left_alone(mirror, origin, papers):
    Outage(origin, faults.status(403), after=6)
    result = mirror.run("backfill", write_list(mirror, papers), *BUNDLES, "--rate", "50", code=5)
    assert "not_found" not in result.counts and len(origin.log) < len(papers)


def test_an_ignored_record_is_not_fetched_and_fails_nothing(mirror, origin, registry):
    by_number, by_arxiv, crossed, other_way = registry.papers[:4]
    for paper in registry.papers[:4]:
        origin.fail(paper.number, faults.changed(lambda raw: raw.replace(b'"key_id":"', b'"key_id":"x')))
    listed = write_list(mirror, [by_number, by_arxiv.arxiv, crossed.arxiv, other_way, *registry.papers[4:]])
    mirror.run("backfill", listed, code=5)
    origin.clear_log()
    ignored = (by_number.number, by_arxiv.arxiv, crossed.number[:8], other_way.arxiv)
    result = mirror.run("backfill", listed, *(f"--ignore={seed}" for seed in ignored))
    assert result.json["skipped"]["ignored"] == 4 and result.counts == {}
    assert bundles_asked(origin) == [other_way.number]  # only its bundle tells which paper it is
    assert mirror.run("status", "--max-age", "1d").json["failing"] == 0
    published = b"".join(path.read_bytes() for path in mirror.folder.rglob("*") if path.is_file())
    assert not any(paper.number.encode() in published for paper in registry.papers[:4])

    held = registry.papers[4]
    let_time_pass(mirror, 31 * DAY)
    assert mirror.run("sync", "--ignore", held.arxiv).counts == {"unchanged": 3}
    assert mirror.run("status").json["refresh"]["due"] == 0
    assert "--ignore" in mirror.run("sync", "--ignore", "no seed", code=2).err


def test_a_record_is_gone_only_when_every_named_source_says_so(mirror, origin, registry):
    paper = registry.papers[0]
    with Site(registry) as second:

        def gone_after_refresh(code):
            sources = ("--source", origin.url, "--source", second.url)
            mirror.run("sync", *numbers(registry.papers), *BUNDLES, *sources, "--retry-now", code=code)
            return mirror.run("status").json["gone"]

        origin.fail(paper.number, faults.status(404))
        assert gone_after_refresh(0) == 0
        second.fail(paper.number, faults.forged(), times=1)
        assert gone_after_refresh(1) == 0
        registry.remove(paper)
        assert gone_after_refresh(0) == 1


def is_companion(path):
    return path.endswith(".json") and path.startswith(("/pith/", "/paper/")) and "bundle" not in path


@pytest.mark.parametrize("status", [404, pytest.param(502, marks=pytest.mark.slow)])
def test_a_refresh_without_the_resolver_does_not_pass_over_new_versions(mirror, origin, registry, status):
    mirror.run("sync", *(paper.arxiv for paper in registry.papers[:4]), *BUNDLES)
    new = registry.new_version(registry.papers[0])
    let_time_pass(mirror, 31 * DAY)
    origin.fail("resolve", faults.status(status))
    mirror.run("sync", code=1)
    origin.heal()
    mirror.run("sync", "--retry-now")
    assert new.number in mirror.held()


def test_records_that_are_all_404_are_no_refresh_until_the_source_has_plainly_dropped_them(
    mirror, origin, registry
):
    *held, new = registry.papers
    mirror.run("backfill", write_list(mirror, held))
    for paper in held:
        registry.update(paper, bundle=False, record=True, citation_record=True)
    let_time_pass(mirror, 31 * DAY)
    origin.fail(is_companion, faults.status(404))
    assert "that it is known to have" in mirror.run("sync", "--list", new.number, code=1).err
    origin.heal()
    assert mirror.run("sync").counts == {"updated": 8}

    origin.fail(is_companion, faults.status(404))
    mirror.run("sync", "--refresh-after", "0s", code=1)
    let_time_pass(mirror, LIMITS.route_patience + 1)
    assert mirror.run("sync", "--refresh-after", "0s").counts == {"unchanged": 8}


def test_a_backfill_that_asks_nobody_does_not_stand_in_for_an_overdue_refresh(mirror, registry):
    listed = write_list(mirror, registry.papers)
    mirror.run("sync", "--list", listed, *BUNDLES)
    let_time_pass(mirror, 31 * DAY)
    assert "does not count as the last good run" in mirror.run("backfill", listed).err
    mirror.run("status", "--max-age", "2d", code=1)
