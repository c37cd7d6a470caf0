from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mirror_spider import pith
from mirror_spider.simulator import Registry, SigningKey

START = datetime(2025, 6, 1, tzinfo=UTC)
SIGNERS = [SigningKey(seed=1), SigningKey(seed=2)]
KEYS = pith.Keyring().with_keys([key.public() for key in SIGNERS])


#: An integrity report has no date of its own.
DATED = [pith.Kind.BUNDLE, pith.Kind.RECORD, pith.Kind.CITATION_RECORD]


def copy_of(kind, news, day, **options):
    registry = Registry(papers=3, citations=2, key=SIGNERS[0])
    paper = registry.papers[1]
    for _ in range(news):
        registry.update(paper, record=True, citation_record=True)
    raw = getattr(registry, kind)(paper, built_at=START + timedelta(days=day), **options)
    return pith.verify(raw, KEYS, now=None)


@given(st.sampled_from(DATED), *[st.tuples(st.integers(0, 2), st.integers(0, 2))] * 2)
def test_content_decides_sameness_and_then_the_date_decides(kind, offered, held):
    if offered[0] == held[0]:
        wanted = "same"
    else:
        wanted = "conflict" if offered[1] == held[1] else "newer" if offered[1] > held[1] else "stale"
    assert pith.compare(copy_of(kind, *offered), copy_of(kind, *held)) == wanted


def test_another_key_is_other_content():
    assert pith.compare(copy_of("bundle", 0, 1, key=SIGNERS[1]), copy_of("bundle", 0, 0)) == "newer"


def test_the_unsigned_signed_at_decides_nothing():
    tree = copy_of("bundle", 0, 0).json()
    tree["bundle_signature"]["signed_at"] = "2026-01-01T00:00:00Z"
    redated = pith.verify(pith.canonical_json(tree), KEYS, now=None)
    assert pith.compare(redated, copy_of("bundle", 1, 1)) == "stale"


@pytest.mark.parametrize("kind", DATED)
def test_a_date_may_be_a_day_ahead_and_no_more(kind):
    raw = copy_of(kind, 0, 1).raw
    assert pith.verify(raw, KEYS, now=START + timedelta(seconds=1)).kind == kind
    with pytest.raises(pith.Rejected, match="from_future"):
        pith.verify(raw, KEYS, now=START - timedelta(seconds=1))
