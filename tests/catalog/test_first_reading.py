"""The catalog verifies every document, unless the user's own ledger has the same bytes as verified."""

from unittest.mock import Mock

import pytest

from mirror_spider.mirror.copies import fingerprint_of, verify_held
from mirror_spider.mirror.trust import load_keys
from mirror_spider.mirror.verified import verify_unless_known
from mirror_spider.pith import Key, Kind
from mirror_spider.pith.documents import content_of
from mirror_spider.pith.recall import recall
from mirror_spider.pith.strict_json import canonical_json, canonical_parsed
from mirror_spider.simulator import SigningKey, forge
from mirror_spider.store.layout import DocRef, documents_of_record
from tests.support.feeds import FeedSource


def found(library, **options):
    with library.open(**options) as mirror:
        return len(mirror)


def test_only_a_reader_without_the_ledger_checks_the_signatures_again(library, registry, monkeypatch):
    signed = Mock(wraps=Key.signed)
    monkeypatch.setattr(Key, "signed", lambda *arguments: signed(*arguments))
    assert found(library) == len(registry.papers)
    assert signed.call_count == 0
    assert found(library, ledger=False) == len(registry.papers)
    assert signed.call_count == 5 * len(registry.papers)


def test_the_ledger_stands_in_for_no_other_bytes_and_no_other_key(library, registry):
    victim = registry.papers[0]
    forger = FeedSource(library.store)
    forger.mirror_id = forger.head.mirror_id
    forger.publish([(Kind.BUNDLE, victim.number, forge(registry.bundle(victim)))])

    def expect_faults(count):
        with library.open() as mirror, pytest.warns(RuntimeWarning, match=f"Left out: {count} stored"):
            mirror.search("simulated")

    expect_faults(1)
    (trust_file,) = library.trust
    registry.key.write_trust_file(trust_file, revoked=True)
    expect_faults(2 * len(registry.papers))
    SigningKey(registry.key.key_id).write_trust_file(trust_file)
    expect_faults(2 * len(registry.papers))


def test_a_copy_that_is_not_verified_again_says_the_same(library, registry):
    keys = load_keys(library.trust)
    paper = registry.papers[-1]
    library.correct(paper, [{"share": 0.00001, "count": 2**70}])
    arxiv = verify_held(library.bundle(paper), keys, DocRef(Kind.BUNDLE, paper.number)).arxiv
    for ref in documents_of_record(paper.number, arxiv, (Kind.BUNDLE, Kind.RECORD, Kind.CITATION_RECORD)):
        verified = verify_held(library.store.read(ref.key), keys, ref)
        recalled = verify_unless_known(verified.raw, keys, ref, fingerprint_of(verified))
        assert recalled.checks == ()
        for name in ("kind", "name", "raw", "stamp", "arxiv", "key_id"):
            assert getattr(recalled, name) == getattr(verified, name)
        assert canonical_parsed(content_of(recalled)) == canonical_parsed(content_of(verified))
        to_read = recall(verified.raw, *ref, verified.stamp.timestamp(), verified.key_id, only_to_read=True)
        assert canonical_json(content_of(to_read)) == canonical_json(content_of(verified))
