"""Which sites are asked for a bundle, and what happens when one lets us down."""

import json

import pytest

from mirror_spider.pith import Kind
from mirror_spider.simulator import Site, faults


@pytest.fixture
def second(registry, origin):
    with Site(registry) as site:
        yield site


def sync(mirror, site, *arguments, **options):
    return mirror.run("sync", "--allow-host", site.host, *arguments, **options)


def revision(raw):
    return json.loads(raw)["state"]["state_sha256"]


@pytest.mark.parametrize("mode", [None, "failover", "none"])
def test_only_all_asks_mirrors_when_the_source_is_well_and_it_keeps_the_newest(
    mirror, registry, origin, second, mode
):
    paper = registry.papers[0]
    registry.hints = [second.url]
    origin.freeze()
    old = revision(registry.bundle(paper))
    registry.update(paper)
    result = sync(mirror, second, paper.number, *(["--hints", mode] if mode else []))
    assert result.counts == {"stored": 1}
    if mode:
        assert not second.log and revision(mirror.bundle(paper)) == old
    else:
        assert revision(mirror.bundle(paper)) == revision(registry.bundle(paper))
        assert len(second.requests("bundle.json")) == len(origin.requests("bundle.json")) == 1


def test_a_forged_stale_missing_or_unreachable_copy_leads_to_the_next_source(
    mirror, registry, origin, second
):
    forged, stale, missing, unreachable, healthy = papers = registry.papers[:5]
    seeds = [paper.number for paper in papers]
    old = registry.bundle(stale)
    registry.update(stale)
    mirror.run("sync", *seeds)
    for paper in papers:
        registry.update(paper)
    origin.fail(f"{forged.number}/bundle.json", faults.forged())
    origin.fail(f"{stale.number}/bundle.json", faults.body(old))
    origin.fail(missing.number, faults.status(404))
    origin.fail(f"{unreachable.number}/bundle.json", faults.hang_up())

    result = mirror.run("sync", *seeds, "--source", origin.url, "--source", second.url, "--hints", "none")
    assert (result.counts, result.reasons) == ({"updated": 5}, ["bad_signature", "cut_short", "stale"])
    assert all(revision(mirror.bundle(paper)) == revision(registry.bundle(paper)) for paper in papers)
    assert not second.requests(healthy.number)
    figures = result.json["sources"]
    assert (figures[origin.url]["bad_copies"], figures[origin.url]["stale_copies"]) == (1, 1)
    assert figures[second.url]["bad_copies"] == 0


def test_the_manifest_makes_good_a_forgery_unless_hints_are_off(mirror, registry, origin, second):
    paper = registry.papers[0]
    origin.mirrors, second.bundle_paths = [second.url], "pith"
    origin.fail("bundle.json", faults.forged())
    assert sync(mirror, second, paper.number, "--hints", "none", code=1).counts == {"failed": 1}
    assert not second.log and not origin.requests("pith-mirrors.json") and not mirror.held()

    result = sync(mirror, second, paper.number, "--hints", "failover")
    assert (result.counts, result.reasons) == ({"stored": 1}, ["bad_signature"])
    assert mirror.held(Kind.RECORD) == {paper.number}


def test_hints_are_remembered_and_a_mirror_is_never_asked_for_unsigned_documents(
    mirror, registry, origin, second
):
    paper = registry.papers[0]
    paper.hints = [second.url]
    sync(mirror, second, paper.number, "--hints", "failover")
    registry.update(paper, record=True, citation_record=True)
    origin.fail("", faults.hang_up())

    assert sync(mirror, second, paper.number, "--hints", "failover").counts == {"updated": 1}
    assert {request.path for request in second.log} == {
        "/robots.txt",
        f"/.well-known/pith/{paper.number}/bundle.json",
    }


def test_a_bundles_links_count_as_hints(mirror, registry, origin, second):
    paper = registry.papers[0]
    second.freeze()
    registry.update(paper)
    sync(mirror, origin, paper.number, "--source", second.url)
    assert revision(mirror.bundle(paper)) == revision(registry.bundle(paper))


def test_a_bad_mirror_is_reported_but_fails_nothing(mirror, registry, origin, second):
    forged, stale = registry.papers[:2]
    registry.hints = [second.url]
    second.freeze()
    registry.update(stale)
    second.fail(forged.number, faults.forged())
    result = sync(mirror, second, forged.number, stale.number)
    assert (result.counts, result.reasons) == ({"stored": 2}, ["bad_signature", "stale"])
    assert all(problem["url"].startswith(second.url) for problem in result.json["problems"])
