"""A failing record backs off, a failing host is paused, and neither holds up the rest."""

from mirror_spider.limits import DAY, HOUR, LIMITS, MINUTE
from mirror_spider.simulator import Site, faults
from tests.support.crawls import bundles_asked, gaps, let_time_pass, numbers, write_list


def sync_list(mirror, papers, *options, **expected):
    listed = write_list(mirror, papers)
    return mirror.run("sync", "--list", listed, "--only", "bundles", "--hints", "none", *options, **expected)


def test_a_failing_record_backs_off_longer_each_time(mirror, origin, registry):
    bad = registry.papers[0]
    origin.fail(bad.number, faults.status(500))
    assert sync_list(mirror, registry.papers, code=1).counts == {"stored": 7, "failed": 1}
    first, second = gaps(origin.requests(bad.number))
    assert first >= 0.25 and second >= 0.5

    def tries_after(seconds, *options, code):
        let_time_pass(mirror, seconds)
        origin.clear_log()
        sync_list(mirror, registry.papers, *options, code=code)
        return len(origin.requests(bad.number))

    assert tries_after(13 * MINUTE, code=1) == LIMITS.tries
    assert tries_after(12 * MINUTE, code=1) == 0
    origin.heal()
    assert tries_after(0, "--retry-now", code=0) == 1
    assert mirror.held() == numbers(registry.papers)


def test_a_failing_host_is_paused_between_runs_while_another_goes_on(mirror, origin, registry):
    papers = [registry.add() for _ in range(60)]
    with Site(registry) as broken:
        broken.fail("bundle.json", faults.status(500))
        sources = ("--source", broken.url, "--source", origin.url)
        assert sync_list(mirror, papers, *sources).counts == {"stored": 60}
        assert len(broken.log) < 60
        health = mirror.run("status").json["sources"]
        assert (health[broken.url]["state"], health[origin.url]["state"]) == ("paused", "ok")

        let_time_pass(mirror, -5 * MINUTE)  # however slow this machine is, the pause has not run out
        broken.heal()
        broken.clear_log()
        assert sync_list(mirror, registry.papers[:4], *sources).counts == {"stored": 4}
        assert not broken.log
        sync_list(mirror, registry.papers[4:8], *sources, "--retry-now")
        assert set(bundles_asked(broken)) == numbers(registry.papers[4:8])


def test_a_row_of_failing_records_cannot_pause_a_sound_host_for_ever(mirror, origin, registry):
    bad, good = [registry.add() for _ in range(22)], registry.papers[:8]
    for paper in bad:
        origin.fail(paper.number, faults.status(500))
    sync_list(mirror, bad, code=1)
    let_time_pass(mirror, 2 * MINUTE)
    origin.clear_log()
    sync_list(mirror, bad + good, code=None)
    assert mirror.held() == numbers(good)
    assert len(set(bundles_asked(origin)) & numbers(bad)) < LIMITS.failures_before_pause


def test_a_long_retry_after_ends_the_run_and_is_kept(mirror, origin, registry):
    origin.fail("bundle.json", faults.status(429, retry_after=3600))
    assert sync_list(mirror, registry.papers, code=1).json["queued"] == 8
    origin.heal()
    origin.clear_log()
    assert "--retry-now" in mirror.run("sync", code=1).out
    assert not origin.log
    let_time_pass(mirror, HOUR)
    assert mirror.run("sync").counts == {"stored": 8}


def test_a_refusing_source_gets_one_probe_a_run_until_it_relents(mirror, origin, registry):
    papers = [registry.add() for _ in range(60)]
    origin.fail("", faults.status(403))
    assert "refuses us" in sync_list(mirror, papers, "--rate", "20", code=5).err
    assert len(origin.log) < 20
    origin.clear_log()
    mirror.run("sync", code=5)
    assert len([request for request in origin.log if request.path != "/robots.txt"]) == 1
    origin.heal()
    assert mirror.run("sync").counts == {"stored": 60}


def test_a_refusing_hinted_mirror_fails_no_run(mirror, registry):
    with Site(registry) as hinted:
        registry.hints = [hinted.url]
        hinted.fail("", faults.status(403))
        options = ("--allow-host", hinted.host, "--refresh-after", "0s")
        assert mirror.run("sync", *numbers(registry.papers), *options).counts == {"stored": 8}
        hinted.clear_log()
        assert mirror.run("sync", *options).counts == {"unchanged": 8}
        assert len(bundles_asked(hinted)) == 1


def test_forbidden_records_do_not_pass_for_a_refusing_host_for_ever(mirror, origin, registry):
    bad, good = registry.papers[:6], registry.papers[6:]
    for paper in bad:
        origin.fail(paper.number, faults.status(403))
    sync_list(mirror, bad, code=5)
    for _ in bad:
        let_time_pass(mirror, DAY)
        sync_list(mirror, bad + good, code=None)
        if mirror.held():
            break
    assert mirror.held() == numbers(good)
