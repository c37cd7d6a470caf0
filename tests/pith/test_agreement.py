"""A record's unsigned parts, against the signed hashes and the signed bundle."""

import json

import pytest

from mirror_spider.pith import Key, Keyring, verify
from mirror_spider.pith.agreement import disagreements, hash_mismatches
from mirror_spider.simulator import Registry


@pytest.fixture(scope="module")
def registry():
    return Registry(30)


def verified(registry, raw):
    return verify(raw, Keyring([Key.from_object(registry.key.public())]), now=None)


def test_honest_documents_agree_even_when_one_has_news(registry):
    registry.papers[0].record_revision += 1
    for paper in registry.papers:
        record = verified(registry, registry.record(paper))
        assert disagreements(record, verified(registry, registry.bundle(paper))) == []
        assert hash_mismatches(record) == []


@pytest.mark.parametrize(
    ("field", "value", "part", "by_hash"),
    [
        ("title", "Another", "title", ["title"]),
        ("abstract_excerpt", "Invented.", "abstract", ["abstract"]),
        ("abstract_excerpt", None, "abstract", ["abstract"]),
        ("abstract_excerpt", "x" * 600, "abstract", []),
        ("authors_text", "Nobody", "authors", []),
        ("license", ["x"], "licence", []),
        ("cross_cats", ["x.Y"], "cross-lists", []),
    ],
)
def test_an_edited_part_is_named(registry, field, value, part, by_hash):
    paper = registry.papers[1]
    bundle = verified(registry, registry.bundle(paper))
    record = verified(
        registry, registry.record(paper, edit=lambda tree: tree["paper"].update({field: value}))
    )
    assert disagreements(record, bundle) == [part]
    assert hash_mismatches(record) == by_hash
    assert [note.split()[1] for note in record.notes] == by_hash


def test_an_invented_doi_is_named(registry):
    paper, alias = registry.papers[1], {"alias_kind": "doi", "alias_value": "10.1/x"}
    record = verified(registry, registry.record(paper, edit=lambda tree: tree["aliases"].append(alias)))
    assert disagreements(record, verified(registry, registry.bundle(paper))) == ["DOI"]


def test_the_real_samples_agree(pith_data):
    record, bundle = (
        verify((pith_data / f"samples/{name}.json").read_bytes(), Keyring.builtin(), now=None)
        for name in ("record", "bundle")
    )
    assert hash_mismatches(record) == []

    # The two samples are of different papers, so the bundle's paper gets a record from its own signed parts.
    signed = bundle.json()
    created, snapshot = (signed["state"]["current"][name] for name in ("record_created", "graph_snapshots"))
    tree = record.json() | {
        name: signed[name] for name in ("pith_number", "canonical_record", "canonical_sha256", "source")
    }
    tree["receipt"] = created["payload"]["receipt"]
    tree["graph_snapshot"] = snapshot[0]["payload"]["graph_snapshot"]
    tree["paper"] = tree["graph_snapshot"]["paper"]
    tree["aliases"] = signed["source_aliases"]
    rebuilt = verify(json.dumps(tree).encode(), Keyring.builtin(), now=None)
    assert (disagreements(rebuilt, bundle), hash_mismatches(rebuilt)) == ([], [])
