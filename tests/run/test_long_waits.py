"""What only happens after minutes. These call the real commands in this process, with that one limit shortened."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from mirror_spider.follow.follow import follow
from mirror_spider.ledger.database import Ledger
from mirror_spider.limits import LIMITS
from mirror_spider.pith import Kind
from mirror_spider.simulator import faults
from mirror_spider.sync.sync import sync


def test_a_ledger_in_s3_is_saved_during_the_run(mirror, origin, registry, moto_bucket):
    *others, last = registry.papers
    saved = mirror.home / "saved.sqlite"

    def held_in_saved_ledger():
        if not moto_bucket.store().download("ledger.sqlite", saved):
            return 0
        ledger = Ledger(saved, read_only=True)
        held = ledger.tally("documents").get("bundle", 0)
        ledger.close()
        return held

    gate = faults.Gate()
    origin.fail(last.number, gate)
    options = {"state": moto_bucket.url, "endpoint_url": moto_bucket.endpoint, "source": origin.url}
    seeds = [paper.number for paper in registry.papers]

    def crawl():
        context = replace(mirror.context("sync", **options), limits=replace(LIMITS, save_state_every=0))
        return context.carry_out(lambda context: sync(context, seeds)).exit_code

    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(crawl)
        while held_in_saved_ledger() < len(others):
            assert not run.done()
        gate.release()
        assert run.result() == 0
    assert held_in_saved_ledger() == len(registry.papers)


def test_a_pack_has_a_time_limit_of_its_own(upstream, served, follower, registry):
    upstream.offer(registry.papers, [Kind.BUNDLE])
    (pack,) = upstream.packs()
    served.fail(pack.path, faults.hang())
    impatient = replace(follower.context("follow"), limits=replace(LIMITS, pack_seconds=0.2))
    report = impatient.carry_out(lambda context: follow(context, served.url))
    assert report.exit_code == 0 and "timeout" in [problem.reason for problem in report.problems]
    assert len(follower.held()) == 8, "its documents were asked for one by one"


def test_a_pack_may_take_longer_than_a_document(upstream, served, follower, registry):
    upstream.offer(registry.papers, [Kind.BUNDLE])
    (pack,) = upstream.packs()
    served.fail(pack.path, faults.delay(2.5))
    assert follower.run("follow", served.url, "--timeout", "2s").counts == {"stored": 8}
    assert not served.requests("bundle.json")
