"""What a crawl does to a document that is already held."""

import json
import shutil
from datetime import UTC, datetime, timedelta

from mirror_spider.pith import Kind
from mirror_spider.simulator import faults, forge
from mirror_spider.store.layout import Role, classify
from tests.support.cli import Mirror
from tests.support.damage import key_of


def documents(mirror):
    skipped = (Role.SITE_FILE, Role.PRIVATE, Role.FEED_FILE)
    return {key: mirror.store.get(key) for key in mirror.keys() if classify(key)[0] not in skipped}  # noqa: SIM118


def quarantined(mirror):
    notes = {path: json.loads(path.read_text()) for path in mirror.state.glob("quarantine/*.json")}
    return {
        note["reason"]: (note["url"], path.with_suffix(".body").read_bytes()) for path, note in notes.items()
    }


def test_only_news_is_written_and_nothing_rolls_back_without_the_ledger(tmp_path, registry, origin, bucket):
    check_the_order_of_copies(Mirror(tmp_path, registry, origin, bucket), registry, origin)


def test_the_same_holds_in_a_folder(mirror, registry, origin):
    check_the_order_of_copies(mirror, registry, origin)


def check_the_order_of_copies(mirror, registry, origin):
    changed, resigned = registry.papers[:2]
    old = {
        "bundle.json": registry.bundle(changed),
        f"{changed.number}.json": registry.record(changed),
        "citation-record.json": registry.citation_record(changed),
    }
    mirror.run("sync", changed.number, resigned.number)
    before, replaced = documents(mirror), mirror.bundle(changed)

    registry.update(changed, record=True, citation_record=True)
    assert mirror.run("sync", "--refresh-after", "0s").counts == {"updated": 1, "unchanged": 1}
    after = documents(mirror)
    history = f"history/{changed.number}/{json.loads(replaced)['bundle_signature']['bundle_sha256']}.json"
    others = [key_of(changed, role) for role in (Kind.RECORD, Kind.CITATION_RECORD)]
    assert {after[key].body for key in after.keys() - before.keys()} == {
        replaced,
        *(before[key].body for key in others),
    }
    assert after[history].body == replaced and len(after) == len(before) + 3
    for key in before:
        assert (after[key] != before[key]) == (changed.number in key or changed.arxiv in key), key
    assert after[f"pith/{changed.number}/bundle.json"].body == mirror.bundle(changed)
    state = json.loads(after[f"pith/{changed.number}/state.json"].body)
    assert state == json.loads(mirror.bundle(changed))["state"]

    shutil.rmtree(mirror.state)
    for name, raw in old.items():
        origin.fail(name, faults.body(raw))
    result = mirror.run("sync", changed.number, "--max-time", "1h", "--refresh-after", "9999d")
    assert (result.counts, result.reasons) == ({"unchanged": 1}, ["stale"] * 3)
    assert documents(mirror) == after


def test_rejected_and_conflicting_bytes_go_to_the_quarantine(mirror, registry, origin):
    papers = registry.papers[:4]
    seeds = [paper.number for paper in papers]
    mirror.run("sync", *seeds)
    before = documents(mirror)
    for paper in papers:
        registry.update(paper)
    held_date = datetime.fromisoformat(json.loads(mirror.bundle(papers[0]))["built_at"])
    offers = {
        "conflict": registry.bundle(papers[0], built_at=held_date),
        "bad_signature": forge(registry.bundle(papers[1])),
        "from_future": registry.bundle(papers[2], built_at=datetime.now(UTC) + timedelta(days=2)),
        "too_large": registry.bundle(papers[3]).ljust(200_000),
    }
    wanted = {}
    for paper, (reason, raw) in zip(papers, offers.items(), strict=True):
        origin.fail(f"{paper.number}/bundle.json", faults.body(raw))
        wanted[reason] = (f"{origin.url}/.well-known/pith/{paper.number}/bundle.json", raw)

    result = mirror.run("sync", *seeds, code=1)
    assert (result.counts, result.reasons) == ({"unchanged": 1, "failed": 3}, sorted(offers))
    assert quarantined(mirror) == wanted
    assert documents(mirror) == before


def test_the_simulators_key_is_not_trusted_by_default(tmp_path, registry, origin):
    mirror = Mirror(tmp_path, source=origin)
    result = mirror.run("sync", registry.papers[0].number, code=5)
    assert result.reasons == ["untrusted_key"] and not mirror.held()
    assert "--trust" in result.err and registry.key.fingerprint in result.err
