"""`sync` from a scheduler: what is due, lists that are kept current, and new papers."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.limits import DAY
from mirror_spider.simulator import faults
from tests.support.crawls import bundles_asked, let_time_pass, numbers, write_list

BUNDLES = ("--only", "bundles")


def test_what_is_due_is_refreshed_oldest_first_and_the_next_run_goes_on(mirror, origin, registry):
    older, newer = registry.papers[5:], registry.papers[:5]
    mirror.run("sync", *numbers(older), *BUNDLES)
    let_time_pass(mirror, 40 * DAY)
    mirror.run("backfill", write_list(mirror, newer))
    let_time_pass(mirror, 31 * DAY)

    refresh = mirror.run("status", "--rate", "4").json["refresh"]
    assert (refresh["due"], refresh["full_seconds"]) == (8, 4)
    assert refresh["oldest_overdue"]["number"] in numbers(older)

    origin.clear_log()
    result = mirror.run("sync", "--limit", "2")
    first = set(bundles_asked(origin))
    assert len(first) == 2 and first < numbers(older)
    assert result.json["stopped_by"] == "limit" and "cannot keep up" in result.err

    origin.clear_log()
    registry.update(newer[0])
    result = mirror.run("sync")
    assert result.counts == {"updated": 1, "unchanged": 5} and not result.err
    assert sorted(bundles_asked(origin)) == sorted(numbers(registry.papers) - first)

    origin.clear_log()
    assert mirror.run("sync").counts == {}
    assert not origin.log


def test_a_rate_too_low_for_the_mirror_is_warned_of(mirror, registry):
    mirror.run("sync", *numbers(registry.papers))
    result = mirror.run("sync", "--rate", "0.0001", "--refresh-after", "1d")
    assert "cannot keep up: a full refresh takes" in result.err


def test_validators_are_sent_only_for_bytes_that_were_stored(mirror, origin, registry):
    origin.validators = True
    kept, changed = registry.papers[:2]
    mirror.run("sync", kept.number, changed.number)
    before = mirror.bundle(changed)
    registry.update(changed)
    origin.fail(f"{changed.number}/bundle.json", faults.forged())
    origin.clear_log()
    mirror.run("sync", "--refresh-after", "0s", code=1)
    assert [request.status for request in origin.requests(kept.number)] == [304, 304]
    assert mirror.bundle(changed) == before

    origin.heal()
    assert mirror.run("sync", "--retry-now").counts == {"updated": 1}
    assert mirror.bundle(changed) != before


def test_max_time_ends_a_run_well_and_the_next_goes_on(mirror, origin, registry):
    origin.fail(registry.papers[0].number, faults.hang())
    listed = write_list(mirror, registry.papers)
    result = mirror.run("sync", "--list", listed, "--max-time", "3s", "--timeout", "10m")
    assert result.json["stopped_by"] == "max_time" and registry.papers[0].number not in mirror.held()
    origin.heal()
    mirror.run("sync", "--list", listed)
    assert mirror.held() == numbers(registry.papers)


def test_repeated_runs_with_depth_do_not_creep(mirror, registry):
    chain = registry.papers
    for citing, cited in zip(chain[1:], chain, strict=False):
        registry.cite(citing, cited)
    for seeds in ([chain[3].number], [chain[3].number], []):
        mirror.run("sync", *seeds, "--depth", "1", "--refresh-after", "0s")
        assert mirror.held() == numbers(chain[2:5])


def test_a_list_is_kept_current(mirror, origin, registry):
    lines = [paper.arxiv for paper in registry.papers[:3]] + ["2401.00099"]
    result = mirror.run("sync", "--list", write_list(mirror, lines), *BUNDLES, text=True)
    assert "holds 3 of the 4 papers" in result.out

    registry.add("2401.00099")
    listed = write_list(mirror, [*lines, registry.papers[3].arxiv])
    origin.clear_log()
    assert mirror.run("sync", "--list", listed).json["list"] == {"held": 4, "listed": 5}
    assert bundles_asked(origin) == [registry.papers[3].number] and not origin.requests("2401.00099")

    let_time_pass(mirror, 31 * DAY)
    result = mirror.run("sync", "--list", listed)
    assert result.counts == {"stored": 1, "unchanged": 4}
    assert result.json["list"] == {"held": 5, "listed": 5}


def test_a_refresh_finds_a_new_version_and_keeps_the_old(mirror, registry):
    old = registry.papers[0]
    mirror.run("sync", old.arxiv)
    new = registry.new_version(old)
    assert mirror.run("sync", "--refresh-after", "0s").counts["stored"] == 1
    assert mirror.held() == {old.number, new.number}


def test_new_papers_are_found_from_where_the_last_walk_stopped(mirror, origin, registry):
    today = datetime.now(UTC)
    this, last = (day.strftime("%y%m") for day in (today, today.replace(day=1) - timedelta(days=1)))
    found = [registry.add(f"{last}.00001"), *(registry.add(f"{this}.{n:05}") for n in (1, 2, 5, 9))]

    def walk():
        origin.clear_log()
        held = mirror.held()
        mirror.run("sync", "--new", "--miss-run", "4", *BUNDLES)
        assert mirror.held() == numbers(found)
        asked = Counter(
            int(request.path.partition(f"{this}.")[2][:5]) for request in origin.requests(f"arxiv={this}.")
        )
        # A paper that was found is also what the resolver is probed with.
        probes = {
            int(paper.arxiv[5:]): paper.number in held for paper in found if paper.arxiv.startswith(this)
        }
        assert all(count == 1 for serial, count in asked.items() if serial not in probes)
        return sorted(serial for serial in asked if not probes.get(serial) and serial < 16)

    assert walk() == list(range(1, 16))
    found.append(registry.add(f"{this}.00011"))
    late = registry.add(f"{this}.00003")
    assert walk() == list(range(10, 16))
    let_time_pass(mirror, 2 * DAY)
    found.append(late)
    assert walk() == [3, 4, 6, 7, 8, 10, 12, 13, 14, 15]


@pytest.mark.parametrize("depth_comes_later", [False, True])
def test_a_walked_month_has_its_citations_followed_and_its_gap_listed(mirror, registry, depth_comes_later):
    cited, gap = registry.add("2301.00001"), registry.papers[2]
    registry.cite(registry.papers[0], cited)
    registry.remove(gap)
    month = ("--list", "arxiv:2401", "--miss-run", "3", "--arxiv-metadata", "none")
    if depth_comes_later:
        mirror.run("sync", *month)
    mirror.run("sync", *month, "--depth", "1")
    assert cited.number in mirror.held()
    assert mirror.run("list", "--list", "arxiv:2401", "--status", "missing").json["arxiv"] == gap.arxiv


def test_a_deep_walk_asks_for_no_withdrawn_paper_and_follows_one_that_came_as_a_seed(
    mirror, registry, origin
):
    month = ("--list", "arxiv:2401", "--miss-run", "3", "--arxiv-metadata", "none", "--depth", "1")
    withdrawn = registry.papers[2]
    mirror.run("sync", *month)
    mirror.run("withdraw", withdrawn.number)
    new, cited = registry.add("2401.00009"), registry.add("2301.00001")
    registry.cite(new, cited)
    mirror.run("sync", new.number, "--arxiv-metadata", "none")
    origin.clear_log()
    mirror.run("sync", *month)
    assert cited.number in mirror.held() and not origin.requests(withdrawn.number)


@pytest.mark.parametrize("depth", ["0", "1"])
def test_a_walk_comes_back_for_a_paper_that_was_ignored(mirror, registry, origin, depth):
    month = ("--list", "arxiv:2401", "--miss-run", "3", "--arxiv-metadata", "none", "--depth", depth)
    paper = registry.papers[1]
    mirror.run("sync", *month, "--ignore", paper.number)
    origin.clear_log()
    mirror.run("sync", *month, "--ignore", paper.number)
    assert paper.number not in mirror.held() and not origin.requests("2401.00002")
    mirror.run("sync", *month)
    assert paper.number in mirror.held()


def test_a_dry_run_does_not_count_a_failing_record_among_those_it_would_check(mirror, registry, origin):
    mirror.run("sync", *(paper.number for paper in registry.papers[:2]))
    origin.fail(registry.papers[0].number, faults.forged())
    mirror.run("sync", "--refresh-after", "0s", code=None)
    assert mirror.run("sync", "--refresh-after", "0s", "--dry-run").json["dry_run"]["due"] == 1
