"""From an arXiv id to a number: computed first, or the resolver first, and the second chances."""

import asyncio
import json
from pathlib import Path

import pytest

from mirror_spider.arxiv.source import ARXIV_SERVICE, metadata_source
from mirror_spider.config import Config
from mirror_spider.ledger.rows import HostHealth
from mirror_spider.net.fetch import FetchOptions
from mirror_spider.net.host import Host
from mirror_spider.simulator import Site, faults, write_snapshot
from mirror_spider.urls import origin_of
from tests.support.crawls import bundles_asked, numbers, write_list

BUNDLES = ("--only", "bundles")


@pytest.fixture
def snapshot(tmp_path, registry):
    return lambda name="snapshot.json": write_snapshot(registry, tmp_path / name)


@pytest.mark.parametrize("workers", ["1", pytest.param("2", marks=pytest.mark.slow)])
def test_misses_go_to_the_resolver_behind_all_first_tries(mirror, registry, origin, snapshot, workers):
    rewritten, same = registry.papers[:2]
    registry.new_version(rewritten, in_pith=False)
    registry.new_version(same, in_pith=False, same_text=True)
    absent = registry.add(in_pith=False)
    result = mirror.run("backfill", snapshot("snapshot.zip"), "--workers", workers, *BUNDLES)

    assert mirror.held() == numbers(registry.papers) and result.counts == {"stored": 8, "not_found": 1}
    assert result.json["numbers"] == {
        "computed_hits": 6,
        "resolver_differed": 2,
        "differed_for_same_version": 0,
    }
    assert result.reasons == []
    # Besides, the source may be probed at any time with something that it has given.
    second_chances = [origin.requests(f"arxiv={paper.arxiv}") for paper in (rewritten, same, absent)]
    assert all(second_chances) and len({request.path for request in origin.requests("resolve")}) <= 4
    begun = min(requests[0].time for requests in second_chances)
    bundles = origin.requests("bundle.json")
    earlier = {request.path for request in bundles if request.time <= begun}
    later = {request.path for request in bundles} - earlier
    assert sorted(path.split("/")[-2] for path in later) == sorted(numbers([rewritten, same]))


def test_the_summary_shows_where_the_rule_is_wrong(mirror, snapshot):
    path = snapshot()
    path.write_text(path.read_text().replace('"title": "', '"title": "Not ', 1))
    out = mirror.run("backfill", path, *BUNDLES, text=True).out
    assert "Found 7 papers by" in out and "For 1 paper, the source has another Pith Number" in out


def test_second_chances_keep_their_place_when_the_list_is_read_again(mirror, registry, origin, snapshot):
    absent = registry.add("2312.00001", in_pith=False)
    path = snapshot()
    *held, first = path.read_text().splitlines(keepends=True)
    path.write_text(first + "".join(held))
    assert mirror.run("backfill", path, "--limit", "2", *BUNDLES).counts == {"stored": 1}
    origin.clear_log()
    assert mirror.run("backfill", path, *BUNDLES).counts == {"stored": 7, "not_found": 1}
    assert absent.number not in bundles_asked(origin)
    (second_chance,) = origin.requests(f"arxiv={absent.arxiv}")
    first_tries = {
        request.path for request in origin.requests("bundle.json") if request.time <= second_chance.time
    }
    assert len(first_tries) == 7


def test_a_source_with_no_resolver_is_asked_for_lower_versions(mirror, registry, origin, snapshot):
    origin.resolver = "absent"
    behind = registry.papers[0]
    second = registry.new_version(behind, in_pith=False, same_text=True)
    registry.new_version(behind, in_pith=False, same_text=True)
    registry.add(in_pith=False)
    assert mirror.run("backfill", snapshot(), *BUNDLES).counts == {"stored": 8, "not_found": 1}
    assert mirror.held() == numbers(registry.papers) and len(origin.requests("resolve")) == 1

    registry.take_in(second)
    mirror.run("sync", "--refresh-after", "0s")
    assert mirror.held() == numbers(registry.papers)


def test_a_lone_id_is_looked_up_only_if_the_resolver_cannot_be_relied_on(mirror, registry, origin, arxiv):
    first, second, third = registry.papers[:3]
    options = ("--arxiv-metadata", arxiv.oai_url, *BUNDLES)
    mirror.run("sync", first.arxiv, *options)
    assert mirror.run("sync", "2401.09999", *options, code=1).counts == {"not_found": 1}
    assert not arxiv.log

    origin.fail("resolve", faults.unreadable_resolver())
    result = mirror.run("sync", second.arxiv, *options)
    assert result.counts == {"stored": 1} and "unreadable_resolver" in result.reasons
    mirror.run("sync", third.arxiv, *BUNDLES, code=5)


@pytest.mark.parametrize(
    ("fault", "outcome"), [(faults.body(b'{"found": false}'), "not_found"), (faults.login_page(), "failed")]
)
def test_an_odd_reply_of_a_working_resolver_concerns_one_paper(
    mirror, registry, origin, snapshot, fault, outcome
):
    absent = registry.add(in_pith=False)
    registry.new_version(registry.papers[0], in_pith=False)
    origin.fail(f"arxiv={absent.arxiv}", fault)
    result = mirror.run("backfill", snapshot(), "--tolerate", "50", *BUNDLES)
    assert result.counts == {"stored": 8, outcome: 1}


@pytest.mark.slow
def test_a_site_that_forbids_only_the_resolver_has_none(mirror, registry, origin, arxiv):
    options = ("--arxiv-metadata", arxiv.oai_url, *BUNDLES)
    origin.fail("resolve", faults.status(403))
    assert mirror.run("sync", *(paper.arxiv for paper in registry.papers[1:]), *options).counts == {
        "stored": 7
    }
    origin.robots = "User-agent: *\nDisallow: /api/\n"
    assert mirror.run("sync", registry.papers[0].arxiv, *options).counts == {"stored": 1}


def test_a_static_mirror_is_a_source_for_arxiv_ids(tmp_path, mirror, registry, arxiv):
    first, second = registry.papers[:2]
    old_style = registry.add("hep-th/9802116")
    registry.new_version(first, same_text=True)
    with Site.static(registry.write_tree(tmp_path / "static")) as static:
        options = ("--source", static.url, "--arxiv-metadata", arxiv.oai_url, "--hints", "none")
        listed = write_list(mirror, [f"{first.arxiv}v1", "2401.09999"])
        result = mirror.run("sync", old_style.arxiv, "--list", listed, "--workers", "2", *options)
        assert result.counts == {"stored": 2, "not_found": 1} and arxiv.peak_concurrency == 1
        assert mirror.held() == numbers([first, old_style])

        # Without the metadata, a miss shows nothing.
        arxiv.fail("/oai", faults.login_page())
        result = mirror.run("sync", second.arxiv, *options, code=1)
        assert result.counts == {"failed": 1} and "gave no metadata" in result.json["failures"][0]


def test_a_snapshot_maps_dois_and_lists_categories(mirror, registry, origin, snapshot):
    published = registry.add(doi="10.1103/PhysRevD.76.013009 10.1000/erratum")
    in_category = registry.add(category="cs.AI")
    dois = write_list(mirror, ["https://doi.org/10.1103/physrevd.76.013009", "10.1000/not-on-arxiv"])
    command = ("backfill", dois, "arxiv:cs.AI", "--arxiv-metadata", snapshot("snapshot.zip"), *BUNDLES)
    assert mirror.run(*command, "--dry-run").json["dry_run"]["new"] == 2 and not mirror.folder.exists()
    result = mirror.run(*command, "--export", "left.txt")
    assert mirror.held() == numbers([published, in_category]) and not origin.requests("resolve")
    assert result.json["skipped"]["out_of_scope"] == 1
    assert (mirror.home / "left.txt").read_text().lower().count("10.1") == 1


def test_a_file_that_is_no_snapshot_or_only_part_of_one_is_no_success(mirror, registry, snapshot):
    ids = write_list(mirror, [registry.papers[0].arxiv])
    for wrong in (ids, "no-such-file"):
        assert "snapshot" in mirror.run("backfill", ids, "--arxiv-metadata", wrong, code=2).json["error"]
    assert not mirror.folder.exists()
    path = snapshot()
    path.write_bytes(path.read_bytes()[:-100])
    for _ in range(2):
        result = mirror.run("backfill", "arxiv:all", "--arxiv-metadata", path, *BUNDLES, code=1)
        assert "damaged" in result.json["failures"][0] and len(mirror.held()) == 7


def test_an_older_snapshot_does_not_undo_a_harvest(mirror, registry, origin, snapshot, listing):
    old = snapshot()
    registry.new_version(registry.papers[0])
    listing()
    origin.clear_log()
    assert mirror.run("backfill", old).counts == {} and listing().counts == {} and not origin.log


@pytest.mark.parametrize(
    ("options", "source"),
    [
        ({}, ARXIV_SERVICE),
        ({"source": "https://pith.science/"}, ARXIV_SERVICE),
        ({"source": "https://mirror.example"}, None),
        ({"source": "https://mirror.example", "arxiv_metadata": "arXiv"}, ARXIV_SERVICE),
        ({"arxiv_metadata": "none"}, None),
        ({"arxiv_metadata": "https://me:secret@oai.example/oai"}, "https://oai.example/oai"),
        ({"arxiv_metadata": __file__}, Path(__file__)),
    ],
)
def test_arxiv_is_the_default_only_with_the_default_source(options, source):
    assert metadata_source(Config.model_validate(options)) == source


@pytest.mark.parametrize(("url", "waits"), [(ARXIV_SERVICE, True), ("https://notarxiv.org/oai", False)])
def test_arxivs_pace_holds_whatever_the_rate(url, waits):
    """Only the host's turns are taken: nothing is sent."""

    async def second_turn_waits():
        host = Host(origin_of(url), HostHealth(), rate=0)
        await host.take_turn(FetchOptions(1))
        host.end_turn()
        turn = asyncio.ensure_future(host.take_turn(FetchOptions(1)))
        await asyncio.sleep(0)
        waiting = not turn.done()
        turn.cancel()
        return waiting

    assert asyncio.run(second_turn_waits()) == waits


def test_a_list_of_dois_can_be_read_back(mirror, registry, snapshot):
    registry.add(doi="10.1000/held")
    dois = write_list(mirror, ["10.1000/held", "10.1000/not-on-arxiv"])
    mirror.run("backfill", dois, "--arxiv-metadata", snapshot(), *BUNDLES)
    rows = mirror.run("list", "--list", dois).out.splitlines()
    assert [json.loads(row)["status"] for row in rows] == ["held", "out_of_scope"]
    assert mirror.run("export", "out", "--as", "csv", "--list", dois).json["records"] == 1


@pytest.mark.parametrize("name", ["arxiv:cs.IT", "arxiv:2402"])
def test_a_category_or_month_is_read_back_with_what_is_not_held(mirror, registry, snapshot, name):
    held, alias, lacking = (
        registry.add(f"2402.0000{n}", category=category)
        for n, category in enumerate(("cs.IT", "math.IT", "cs.IT"), 1)
    )
    registry.add("2403.00001", category="hep-th")
    metadata = snapshot()
    registry.remove(lacking)
    mirror.run("backfill", name, "--arxiv-metadata", metadata, *BUNDLES)
    rows = map(json.loads, mirror.run("list", "--list", name).out.splitlines())
    assert [(row["arxiv"], row["status"]) for row in rows] == [
        (held.arxiv, "held"),
        (alias.arxiv, "held"),
        (lacking.arxiv, "missing"),
    ]
    assert mirror.run("export", "out", "--as", "csv", "--list", name).json["not_held"] == 1


def test_a_bucket_that_forbids_the_resolvers_path_has_misses_and_no_failures(
    mirror, registry, origin, snapshot
):
    metadata = ("--arxiv-metadata", snapshot(), *BUNDLES)
    for paper in registry.papers[:7]:
        origin.fail(paper.number, faults.status(404))
    origin.fail("resolve", faults.status(403))
    assert mirror.run("backfill", "arxiv:all", *metadata).counts == {"stored": 1, "not_found": 7}
    assert mirror.run("backfill", "arxiv:all", "--retry-now", *metadata).counts == {"not_found": 7}
    refreshed = mirror.run("sync", "--refresh-after", "0s", "--hints", "none")
    assert (refreshed.counts["not_found"], refreshed.reasons) == (7, [])


@pytest.mark.parametrize(
    ("command", "has_manifest", "code"), [("sync", False, 1), ("backfill", False, 1), ("backfill", True, 0)]
)
def test_cron_is_told_that_a_static_source_needs_metadata(
    tmp_path, mirror, registry, command, has_manifest, code
):
    folder = registry.write_tree(tmp_path / "static")
    if has_manifest:
        (folder / "pith-mirrors.json").write_text('{"manifest_type": "pith_mirror_manifest", "mirrors": []}')
    with Site.static(folder) as static:
        options = ("--source", static.url, "--hints", "none", "-q")
        result = mirror.run(command, registry.papers[0].arxiv, *options, code=code, text=True)
    assert "needs --arxiv-metadata" in result.err and result.err.startswith("error" if code else "warning")
