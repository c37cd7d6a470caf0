import gzip
import json
from datetime import UTC, datetime, timedelta

import pytest

from mirror_spider.pith import Freshness, Keyring, Rejected, compare, merge_state, verify
from mirror_spider.pith.links import hinted_urls, neighbours
from mirror_spider.simulator import Registry, SigningKey, forge

KINDS = ["bundle", "record", "citation_record"]
KEY, OTHER_KEY = SigningKey(seed=1), SigningKey(seed=2)
TRUSTED = Keyring.builtin().with_keys([KEY.public(), OTHER_KEY.public()])


@pytest.fixture
def registry():
    return Registry(papers=5, key=KEY, citations=2)


def checked(raw, keys=TRUSTED):
    return verify(raw, keys, now=datetime.now(UTC))


def reason(raw, keys=TRUSTED):
    with pytest.raises(Rejected) as caught:
        checked(raw, keys)
    return caught.value.reason


def field_paths(value, path=""):
    if isinstance(value, list):
        return set().union(*(field_paths(item, path) for item in value))
    if isinstance(value, dict):
        return {path}.union(*(field_paths(item, f"{path}/{name}") for name, item in value.items()))
    return {path}


def test_a_seed_decides_every_byte():
    one, same, other = (Registry(3, seed, KEY, citations=1) for seed in (7, 7, 8))
    for kind in KINDS:
        raws = [getattr(registry, kind)(registry.papers[2]) for registry in (one, same, other)]
        assert raws[0] == raws[1] != raws[2]


def test_a_key_is_random_unless_seeded():
    assert Registry().key.fingerprint != Registry().key.fingerprint
    assert SigningKey(seed=1).public() == KEY.public()


def test_ids_run_on_into_the_next_month():
    papers = Registry(papers=10_000, month="1412").papers
    assert [papers[i].arxiv for i in (0, -2, -1)] == ["1412.0001", "1412.9999", "1501.00001"]


@pytest.mark.parametrize("kind", KINDS)
def test_documents_have_the_real_fields(registry, pith_data, kind):
    real = (pith_data / "samples" / f"{kind.replace('_', '-')}.json").read_bytes()
    ours = getattr(registry, kind)(registry.papers[-1])
    assert field_paths(json.loads(ours)) == field_paths(json.loads(real))
    assert b"pith.science" not in ours


@pytest.mark.parametrize("kind", ["bundle", "record"])
def test_documents_have_the_real_size_and_entropy(registry, pith_data, kind):
    real = (pith_data / "samples" / f"{kind}.json").read_bytes()
    # The real samples have no claims.
    ours = getattr(registry, kind)(next(paper for paper in registry.papers if not paper.has_claims))
    assert len(ours) == pytest.approx(len(real), rel=0.1)
    assert len(gzip.compress(ours)) == pytest.approx(len(gzip.compress(real)), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_documents_verify_without_notes(registry, kind):
    registry.add("hep-th/9802116v2", title="Über $N=2$")
    for paper in registry.papers:
        document = checked(getattr(registry, kind)(paper))
        assert (document.kind, document.arxiv.paper, document.notes) == (kind, paper.arxiv, ())


def test_the_state_is_what_the_verifier_would_merge(registry):
    bundle = json.loads(registry.bundle(registry.papers[0]))
    assert merge_state(bundle) == bundle["state"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("bundle", "bad_signature"), ("record", "bad_signature"), ("citation_record", "digest_mismatch")],
)
def test_forgeries_are_rejected(registry, kind, expected):
    assert reason(forge(getattr(registry, kind)(registry.papers[0]))) == expected


def test_the_key_is_trusted_only_through_its_trust_file(registry, tmp_path):
    raw = registry.bundle(registry.papers[0])
    assert reason(raw, Keyring.builtin()) == "untrusted_key"
    entry = json.loads(KEY.write_trust_file(tmp_path / "trust.json").read_text())
    assert checked(raw, Keyring.builtin().with_keys(entry)).key_id == KEY.key_id


@pytest.mark.parametrize("kind", ["bundle", "citation_record"])
def test_a_rebuild_has_new_bytes_and_no_news(registry, kind):
    first, second = (checked(getattr(registry, kind)(registry.papers[2])) for _ in range(2))
    assert first.raw != second.raw
    assert second.stamp - first.stamp >= timedelta(seconds=1)
    assert compare(second, first) == Freshness.SAME


def test_the_clock_does_not_run_with_the_number_of_papers():
    registry = Registry(papers=50)
    start = registry.now
    for paper in registry.papers:
        registry.bundle(paper)
    assert registry.now == start + timedelta(seconds=1)


@pytest.mark.parametrize("updated", KINDS)
def test_an_update_changes_only_the_chosen_document(registry, updated):
    paper = registry.papers[0]

    def state():
        return {k: (checked(getattr(registry, k)(paper)), registry.content_tag(k, paper)) for k in KINDS}

    before = state()
    registry.update(paper, **{kind: kind == updated for kind in KINDS})
    for kind, (document, tag) in state().items():
        assert compare(document, before[kind][0]) == (Freshness.NEWER if kind == updated else Freshness.SAME)
        assert (tag != before[kind][1]) == (kind == updated)


@pytest.mark.parametrize("kind", ["bundle", "record"])
def test_a_new_key_makes_newer_documents(registry, kind):
    build, paper = getattr(registry, kind), registry.papers[0]
    before = checked(build(paper))
    registry.key = OTHER_KEY
    after = checked(build(paper))
    assert (after.key_id, compare(after, before)) == (OTHER_KEY.key_id, Freshness.NEWER)


def test_a_snapshot_stands_still_and_goes_stale(registry):
    paper = registry.papers[0]
    snapshot = registry.snapshot()
    held = snapshot.bundle(paper)
    assert compare(checked(held), checked(registry.bundle(paper))) == Freshness.SAME
    registry.update(paper)
    paper.hints.append("http://127.0.0.1:0/mirror")
    assert snapshot.bundle(paper) == held
    assert compare(checked(held), checked(registry.bundle(paper))) == Freshness.STALE


def test_copies_made_to_order(registry):
    paper = registry.papers[0]
    held = checked(registry.bundle(paper))
    rival = registry.bundle(paper, built_at=held.stamp, edit=lambda bundle: bundle.update(extra=1))
    assert compare(checked(rival), held) == Freshness.CONFLICT
    assert reason(registry.bundle(paper, built_at=datetime.now(UTC) + timedelta(days=2))) == "from_future"
    assert reason(registry.bundle(paper, key=SigningKey())) == "untrusted_key"
    assert checked(registry.bundle(paper)).stamp == held.stamp + timedelta(seconds=2)


def test_a_papers_own_hints_replace_the_registrys(registry):
    registry.hints = ["http://127.0.0.1:0/common"]
    registry.papers[1].hints = [{"bundle_url": "odd"}]
    first, second = (list(hinted_urls(checked(registry.bundle(paper)))) for paper in registry.papers[:2])
    assert f"http://127.0.0.1:0/common/pith/{registry.papers[0].number}/bundle.json" in first
    assert "odd" in second
    assert not any("common" in url for url in second)


def test_citations_show_from_both_ends():
    registry = Registry(papers=3)
    a, b, c = registry.papers
    registry.cite(a, b)
    found = [neighbours(checked(registry.citation_record(paper))) for paper in (a, b, c)]
    assert found == [[b.arxiv], [a.arxiv], []]


def test_versions_come_and_go(registry):
    old = registry.papers[0]
    new = registry.new_version(old)
    assert (new.version, new.title) == (2, old.title)
    assert (registry.find(old.number), registry.find(new.number)) == (old, new)
    assert (registry.resolve(old.arxiv), registry.resolve(f"{old.arxiv}v1")) == (new, old)
    registry.remove(new)
    assert (registry.find(new.number), registry.resolve(old.arxiv)) == (None, old)


def test_write_tree(registry, tmp_path):
    registry.write_tree(tmp_path, kinds=["bundle"])
    written = {
        str(path.relative_to(tmp_path)): checked(path.read_bytes()).name for path in tmp_path.rglob("*.json")
    }
    assert written == {f".well-known/pith/{p.number}/bundle.json": p.number for p in registry.papers}
