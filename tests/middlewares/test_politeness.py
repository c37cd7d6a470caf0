"""Pace, Retry-After and robots.txt, as the server's own log shows them."""

import time
from email.utils import formatdate

import pytest

from mirror_spider.limits import LIMITS
from mirror_spider.net.client import PRODUCT
from mirror_spider.net.host import retry_after_seconds
from mirror_spider.net.robots import parse_rules
from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults
from tests.support.crawls import gaps, numbers, write_list


def backfill(mirror, papers, *options, **expected):
    return mirror.run("backfill", write_list(mirror, papers), "--only", "bundles", *options, **expected)


def assert_paced(requests, interval):
    """The first request is answered before any other leaves, so a late arrival cannot shorten these spans."""
    assert len(requests) > 2
    for count, request in enumerate(requests[1:]):
        assert request.time - requests[0].time >= count * interval


def test_requests_are_evenly_spaced_and_say_who_sends_them(mirror, origin, registry):
    backfill(mirror, registry.papers, "--rate", "8", "--contact", "ops@example.org")
    assert [request.path for request in origin.requests("robots")] == ["/robots.txt"] == [origin.log[0].path]
    assert_paced(origin.log, 1 / 8)
    for request in origin.log:
        assert request.headers["User-Agent"].startswith("mirror-spider/")
        assert "ops@example.org" in request.headers["User-Agent"]


def test_a_host_gets_only_a_few_connections(mirror, origin, registry):
    papers = [registry.add() for _ in range(40)]
    origin.fail("bundle.json", faults.delay(0.1))
    assert backfill(mirror, papers).counts == {"stored": 40}
    assert 1 < origin.peak_concurrency <= LIMITS.connections


def test_crawl_delay_and_disallow_hold_from_the_first_request(mirror, origin, registry):
    origin.robots = (
        "User-agent: *\nDisallow: /\n\nUser-agent: Mirror-Spider\nCrawl-delay: 0.2\nDisallow: /paper/\n"
    )
    origin.fail("robots.txt", faults.delay(0.3))
    mirror.run("backfill", write_list(mirror, registry.papers[:3]))
    assert mirror.held() == mirror.held(Kind.RECORD) == numbers(registry.papers[:3])
    assert not origin.requests("/paper/")
    assert gaps(origin.log)[0] >= 0.3
    assert_paced(origin.log, 0.2)


def test_a_source_that_disallows_everything_needs_a_person(mirror, origin, registry):
    origin.fail("/robots.txt", faults.redirect(f"{origin.url}/rules"))
    origin.fail("/rules", faults.body(b"User-agent: *\nDisallow: /\n", "text/plain"))
    assert "robots.txt" in backfill(mirror, registry.papers, code=5).err
    assert [request.path for request in origin.log] == ["/robots.txt", "/rules"]


def test_robots_txt_that_fails_forbids_everything_and_one_that_is_refused_nothing(mirror, origin, registry):
    origin.fail("robots.txt", faults.status(500))
    backfill(mirror, registry.papers, code=1)
    assert {request.path for request in origin.log} == {"/robots.txt"}
    origin.heal()
    origin.fail("robots.txt", faults.status(403))
    assert mirror.run("sync").counts == {"stored": 8}


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date"), (502, "seconds")])
def test_retry_after_holds_back_the_whole_host(mirror, origin, registry, status, form):
    def fault(exchange):
        value = 1 if form == "seconds" else formatdate(time.time() + 2, usegmt=True)
        faults.status(status, retry_after=value)(exchange)

    # With one paper, the requests follow each other, and none is on its way when the answer comes.
    origin.fail("bundle.json", fault, times=1)
    result = mirror.run("backfill", write_list(mirror, registry.papers[:1]))
    assert result.counts == {"stored": 1}
    _, refused, *later = origin.log
    assert refused.status == status
    assert min(request.time for request in later) - refused.time >= 1


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_host_is_asked_more_slowly_and_then_faster_again(mirror, origin, registry, status):
    papers = [registry.add() for _ in range(40)]
    origin.fail("bundle.json", faults.status(status), times=4)
    assert backfill(mirror, papers, "--rate", "20").counts == {"stored": 40}
    spacing = gaps(origin.log)  # from robots.txt on, since a server that stalls logs several requests at once
    assert max(spacing[:9]) >= 0.1
    assert min(spacing[-10:]) < 0.1


def test_a_redirect_comes_under_the_rules_of_its_new_host(mirror, origin, registry):
    papers = registry.papers[:4]
    rules = f"User-agent: *\nCrawl-delay: 0.2\nDisallow: /*{papers[0].number}\n"
    with Site(registry, robots=rules) as other:
        origin.fail("bundle.json", faults.redirect(other.url, keep_path=True))
        backfill(mirror, papers, "--allow-host", other.host, code=None)
    assert mirror.held() == numbers(papers[1:])
    assert not other.requests(papers[0].number)
    assert_paced(other.log, 0.2)


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("User-agent: mirror\nDisallow: /", True),
        ("User-agent: mirror\nAllow: /\n\nUser-agent: *\nDisallow: /", False),
        ("User-agent: mirror-spider-2\nDisallow: /", True),
        ("user-agent: MIRROR-SPIDER/1.0 # us\rdisallow: /pith", False),
        ("\ufeffUser-agent: other\nUser-agent: mirror-spider\nDisallow: /*.json$", False),
        ("User-agent: mirror-spider\nDisallow: /x\n\nUser-agent: mirror-spider\nDisallow: /pith", False),
        ("User-agent: *\nDisallow: /\nAllow: /pith/", True),
        ("User-agent: *\nDisallow: /pith/\nAllow: /pith/", True),
        ("User-agent: *\nDisallow:", True),
        ("<html>Sign in</html>", True),
    ],
)
def test_groups_and_rules_match_as_in_rfc_9309(text, allowed):
    assert parse_rules(text.encode()).can_fetch("http://127.0.0.1/pith/A.json", PRODUCT) is allowed


def test_a_rule_that_the_size_limit_cut_is_dropped():
    body = b"User-agent: *\nDisallow: /\n#".ljust(LIMITS.robots_bytes - 9, b"#") + b"\nAllow: /"
    assert not parse_rules(body).can_fetch("http://127.0.0.1/pith/A.json", PRODUCT)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("Thu, 01 Jan 1970 00:02:00 GMT", 60),
        ("Thursday, 01-Jan-70 00:02:00 GMT", 60),
        ("Thu Jan  1 00:02:00 1970", 60),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("9" * 400, LIMITS.longest_retry_after),
        *((nonsense, 0) for nonsense in ("", "-5", "soon", "²", "nan")),
    ],
)
def test_retry_after_is_read_in_every_form(value, seconds):
    assert retry_after_seconds(value, now=60) == seconds
