"""An integrity report goes through every command like the other documents, but only some papers have one."""

import json

import pytest

from mirror_spider.feed.reader import FeedReader
from mirror_spider.pith import Kind
from mirror_spider.simulator import SigningKey, Site, faults
from mirror_spider.store.layout import key_for
from tests.support.cli import Mirror

REPORT = Kind.INTEGRITY_REPORT
REFRESH = ("sync", "--refresh-after", "0s")


@pytest.fixture
def paper(registry):
    paper = registry.add("hep-th/9802116")
    registry.add_finding(paper)
    return paper


def stored(mirror, paper):
    return mirror.store.read(key_for(REPORT, paper.arxiv))


def without_first_event(raw):
    tree = json.loads(raw)
    tree["events"] = [event | {"created_at": "2026-01-01"} for event in tree["events"][1:]]
    return json.dumps(tree).encode()


def test_only_a_paper_with_findings_costs_a_request(mirror, origin, registry, paper):
    url = f"{origin.url}/pith/{paper.arxiv}/integrity.json"
    mirror.run("sync", url, registry.papers[0].number, "--only", "bundles")
    assert not origin.requests("integrity")
    result = mirror.run(*REFRESH, "--only", "all", text=True)
    assert "1 integrity report (partly signed)" in result.out + result.err
    assert len(origin.requests("integrity")) == 1
    assert stored(mirror, paper) == registry.integrity_report(paper)


@pytest.mark.parametrize("options", [(), ("--refresh-max", "1s")])
def test_a_refresh_gains_a_report_although_the_record_is_not_modified(mirror, origin, paper, options):
    origin.validators = True
    origin.fail("integrity", faults.status(404))
    mirror.run("sync", paper.number)
    origin.heal()
    origin.clear_log()
    assert mirror.run(*REFRESH, paper.number, *options).counts == {"updated": 1}
    assert [request.status for request in origin.requests(f"{paper.number}.json")] == [304]
    assert mirror.held(REPORT) == {paper.arxiv}


def test_news_is_kept_and_a_copy_that_lacks_events_or_is_forged_is_not(mirror, origin, registry):
    paper = registry.papers[0]
    finding = registry.add_finding(paper)
    mirror.run("sync", paper.number)
    mirror.run("changes")
    registry.rescind(paper, finding)  # the record is now clean, and only the held report leads to the new one
    mirror.run(*REFRESH)
    current = registry.integrity_report(paper)
    assert stored(mirror, paper) == current
    shown = mirror.run("show", paper.arxiv).json
    assert REPORT in [document["kind"] for document in shown["documents"] if document["valid"]]
    assert len(shown["integrity_report_history"]) == 1
    changes = mirror.run("changes", text=True).out
    assert "1 signed finding added" in changes and "1 signed finding rescinded" in changes

    origin.fail("integrity", faults.changed(without_first_event), times=1)
    assert mirror.run(*REFRESH).counts == {"unchanged": 1}
    origin.fail("integrity", faults.forged())
    assert mirror.run(*REFRESH, code=None).counts == {"failed": 1}
    assert stored(mirror, paper) == current


def test_followed_audited_exported_withdrawn_and_restored(mirror, origin, registry, paper, tmp_path):
    first = registry.integrity_report(paper)
    mirror.run("sync", paper.number)
    registry.add_finding(paper)
    mirror.run(*REFRESH)
    current, key = registry.integrity_report(paper), key_for(REPORT, paper.arxiv)
    follower = Mirror(tmp_path / "follower", registry)
    with Site.static(mirror.folder) as upstream:
        follower.run("follow", upstream.url)
    assert stored(follower, paper) == current

    # A source's own answer does not outrank the signed events that came from an upstream.
    origin.fail("integrity", faults.changed(without_first_event), times=1)
    follower.run("sync", paper.number, "--source", origin.url)
    assert stored(follower, paper) == current

    mirror.run("export", tmp_path / "bag", "--as", "bagit")
    assert (tmp_path / "bag" / "data" / key).read_bytes() == current

    mirror.store.put(key, first)
    assert key in mirror.run("audit", code=1).out
    mirror.run("audit", "--repair")
    assert stored(mirror, paper) == current

    mirror.run("withdraw", paper.arxiv)
    assert not [key for key in mirror.keys("") if "integrity" in key]
    mirror.run("restore", paper.arxiv)
    assert stored(mirror, paper) == current and len(mirror.keys("history/paper/")) == 1
    mirror.run("audit")


def test_a_report_that_only_the_feed_names_is_fetched_when_its_pack_is_damaged(mirror, registry, tmp_path):
    paper = registry.papers[0]
    finding = registry.add_finding(paper)
    mirror.run("sync", paper.number)
    registry.rescind(paper, finding)
    mirror.run(*REFRESH)
    follower = Mirror(tmp_path / "follower", registry)
    with Site.static(mirror.folder) as upstream:
        for pack in FeedReader.of_store(mirror.store).packs():
            if pack.kind == REPORT:
                upstream.fail(pack.path, faults.body(b"damaged"))
        follower.run("follow", upstream.url)
    assert stored(follower, paper) == registry.integrity_report(paper)


def test_a_report_gives_way_when_any_of_its_keys_is_revoked(mirror, origin, registry, paper):
    registry.add_finding(paper)
    other = SigningKey()
    mixed = json.loads(registry.integrity_report(paper))
    mixed["events"][1] = json.loads(registry.integrity_report(paper, key=other))["events"][1]
    mirror.trust.append(other.write_trust_file(mirror.home / "other.json"))
    origin.fail("integrity", faults.body(json.dumps(mixed).encode()), times=1)
    mirror.run("sync", paper.number)
    other.write_trust_file(mirror.home / "other.json", revoked=True)
    mirror.run("sync", paper.number)
    assert stored(mirror, paper) == registry.integrity_report(paper)
