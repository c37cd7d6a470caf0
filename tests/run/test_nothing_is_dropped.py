"""Wanted work that a race or a deadline could lose without a word."""

import threading
import time

from mirror_spider.audit.examine import Fault
from mirror_spider.audit.search import look_again
from mirror_spider.simulator import faults
from tests.support.damage import lose_ledger


def test_a_shorter_path_found_late_still_leads_on(mirror, origin, registry):
    slow, quick, between, shared, beyond = registry.papers[:5]
    for citing, cited in ((slow, shared), (quick, between), (between, shared), (shared, beyond)):
        registry.cite(citing, cited)
    reached_the_long_way = threading.Event()

    def hold_until_the_short_way_is_known(request):
        reached_the_long_way.set()
        while not origin.requests(f"{slow.arxiv}/citation-record"):
            time.sleep(0.01)
        time.sleep(0.5)

    origin.fail(slow.number, faults.callback(lambda request: reached_the_long_way.wait(60)), times=1)
    origin.fail(shared.number, faults.callback(hold_until_the_short_way_is_known), times=1)
    assert mirror.run("sync", slow.number, quick.number, "--depth", "2").counts == {"stored": 5}
    assert beyond.number in mirror.held()


def test_a_seed_that_could_not_be_queued_fails_the_run(mirror, registry):
    first, second = registry.papers[:2]
    mirror.run("sync", first.number)
    lose_ledger(mirror)
    assert "were not taken" in mirror.run("sync", second.number, "--max-time", "0s", code=1).err


def test_a_citation_record_does_not_stand_for_a_version_that_does_not_exist(mirror, registry):
    result = mirror.run("sync", f"arxiv:{registry.papers[0].arxiv}v9", code=1)
    assert result.counts == {"not_found": 1}
    assert mirror.keys("paper/") == []


def test_a_second_look_that_is_cut_short_clears_no_fault(mirror, registry):
    paper = registry.papers[0]
    mirror.run("sync", paper.number)
    found = [Fault(f"pith/{paper.number}.json", "not_json", "as the first look found it")]

    def remaining(**options):
        return look_again(mirror.context("audit", **options), found).faults

    assert (remaining(), remaining(max_time="0s")) == ([], found)
