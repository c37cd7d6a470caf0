"""What holds for every document. The profile in conftest.py makes the examples the same in each run."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import orjson
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from mirror_spider import pith
from mirror_spider.pith.strict_json import canonical_parsed
from mirror_spider.simulator import Registry, SigningKey, forge

NOW = datetime(2026, 12, 1, tzinfo=UTC)
REGISTRY = Registry(papers=4, citations=2, key=SigningKey(seed=1), hints=["http://127.0.0.1:0/hint"])
PAPER = REGISTRY.papers[2]
KEYS = pith.Keyring.builtin().with_keys(REGISTRY.key.public())
DOCUMENTS = {
    "bundle": REGISTRY.bundle(PAPER),
    "record": REGISTRY.record(PAPER),
    "citation_record": REGISTRY.citation_record(PAPER),
}

texts = st.text(st.characters(codec="utf-8"), max_size=12)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=8,
)
GONE = object()


def verdict(raw):
    try:
        document = pith.verify(raw, KEYS, now=NOW)
    except pith.Rejected as rejection:
        return rejection.reason
    return document.kind, document.name, document.notes


def is_rejected(raw):
    return isinstance(verdict(raw), pith.Reason)


def paths(tree, path=()):
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for step, child in children:
        yield (*path, step)
        yield from paths(child, (*path, step))


def at(tree, path):
    for step in path:
        tree = tree[step]
    return tree


def put(tree, path, value):
    if value is GONE:
        del at(tree, path[:-1])[path[-1]]
    else:
        at(tree, path[:-1])[path[-1]] = value


def edited(raw, path, value):
    tree = json.loads(raw)
    put(tree, path, value)
    return json.dumps(tree).encode()


def is_covered(kind, path):
    """Whether a signature or digest vouches for the value."""
    if kind == "bundle":
        return path[0] != "bundle_signature" or path[-1] in ("key_id", "bundle_sha256", "signature_b64")
    if kind == "record":
        signed = path[0] in ("canonical_record", "canonical_sha256", "source")
        return signed or path in (("receipt", "key_id"), ("receipt", "signature_b64"))
    return path != ("as_of",)


PATHS = {kind: list(paths(json.loads(raw))) for kind, raw in DOCUMENTS.items()}
COVERED = [(kind, path) for kind in DOCUMENTS for path in PATHS[kind] if is_covered(kind, path)]


def nudged(value):
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, int):
        return float(value)
    if isinstance(value, str):
        return value + " "
    if isinstance(value, dict):
        return {**value, "added": None}
    return [*value, None] if isinstance(value, list) else "other"


def unnoticed_changes(kind, raw):
    assert not is_rejected(raw)
    tree = json.loads(raw)
    return [
        path
        for path in paths(tree)
        if is_covered(kind, path)
        and not all(is_rejected(edited(raw, path, value)) for value in (GONE, nudged(at(tree, path))))
    ]


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_every_covered_value_is_missed_when_removed_or_nudged(kind):
    assert unnoticed_changes(kind, DOCUMENTS[kind]) == []


@pytest.mark.parametrize("kind", ["bundle", "record"])
def test_so_is_every_signed_value_of_the_real_documents(pith_data, kind):
    assert unnoticed_changes(kind, (pith_data / f"samples/{kind}.json").read_bytes()) == []


@given(st.sampled_from(COVERED), values)
def test_no_change_to_a_covered_value_passes(place, value):
    kind, path = place
    assume(pith.canonical_json(value) != pith.canonical_json(at(json.loads(DOCUMENTS[kind]), path)))
    assert is_rejected(edited(DOCUMENTS[kind], path, value))


def shuffled(tree, random):
    if isinstance(tree, dict):
        return {key: shuffled(tree[key], random) for key in random.sample(list(tree), len(tree))}
    return [shuffled(item, random) for item in tree] if isinstance(tree, list) else tree


@given(
    raw=st.sampled_from([*DOCUMENTS.values(), *map(forge, DOCUMENTS.values())]),
    random=st.randoms(use_true_random=True),
    indent=st.sampled_from([None, 0, 2, "\t"]),
    escaped=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
)
def test_reformatting_never_changes_a_verdict(raw, random, indent, escaped, newline, encoding):
    text = json.dumps(shuffled(json.loads(raw), random), indent=indent, ensure_ascii=escaped) + "\n"
    assert verdict(text.replace("\n", newline).encode(encoding)) == verdict(raw)


@given(st.binary() | values.map(lambda value: json.dumps(value).encode()))
@example(b"[" * 100_000)
@example(b"1" * 5000)
@example(b'"\\ud800"')
@example(b"\xff\xfe\x00\xd8")
@example(b"1e999")
def test_any_bytes_or_json_are_rejected_with_a_reason(raw):
    assert is_rejected(raw)


@given(
    st.sampled_from(list(DOCUMENTS.values())),
    st.integers(0, 20_000),
    st.integers(0, 9),
    st.binary(max_size=4),
)
def test_a_damaged_document_gets_a_verdict(raw, position, length, patch):
    position %= len(raw)
    result = verdict(raw[:position] + patch + raw[position + length :])
    assert isinstance(result, pith.Reason) or result[:2] == verdict(raw)[:2]


@pytest.mark.parametrize("kind", DOCUMENTS)
@given(data=st.data(), value=values | st.just(GONE))
def test_anything_that_the_key_signs_gets_a_verdict(kind, data, value):
    """Signed afresh, so that the checks behind the signature meet the odd value too."""
    path = data.draw(st.sampled_from(PATHS[kind]))

    def edit(tree):
        with suppress(LookupError):  # the signature and digests are added after the edit
            put(tree, path, value)

    try:
        raw = getattr(REGISTRY, kind)(PAPER, edit=edit)
    except (LookupError, TypeError, AttributeError):  # the simulator itself needs that part
        raw = edited(DOCUMENTS[kind], path, value)
    result = verdict(raw)
    assert isinstance(result, pith.Reason) or result[0] == kind


@given(values)
@example([1e-5, 1e-7, 1e-9, 1e16, 1e22, -0.0, 2**63, 2**64, -(2**63) - 1])
@example({"\uffff": 1, "\U00010000": 2, "é": 3, "Z": 4, "": '\x00\x1f\x7f\u2028\\"/\b\f'})
def test_the_fast_canonical_form_is_the_standard_librarys(value):
    wanted = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    assert canonical_parsed(pith.parse_json(json.dumps(value).encode())) == wanted
    assert pith.canonical_json(value) == wanted


@given(st.integers(60, 68), st.text('[]{}"\\a', max_size=12))
def test_depth_counts_brackets_outside_strings_only(depth, text):
    raw = (f"[{json.dumps(text)}," * depth + "0" + "]" * depth).encode()
    assert verdict(raw) == ("too_deep" if depth > 64 else "unknown_document")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(), max_size=4))
@example([1e-5])
@example([1e-7])
@example([-1.5e-9, 1e16, 1e22, 1e-4, 9.999e15, -0.0, 2**64 - 1])
def test_numbers_hash_alike_however_a_compact_document_spells_them(numbers):
    for number in numbers:
        texts = [json.dumps({"n": number}, separators=(",", ":")).encode()]
        if isinstance(number, float):
            texts.append(orjson.dumps({"n": number}))
        for text in texts:
            assert canonical_parsed(pith.parse_json(text)) == pith.canonical_json({"n": number})


@pytest.mark.parametrize(
    "raw", [b'{"a":1,"a":1}', b'{"a":"\\ud800"}', b'{"a":1e999}', b"\xef\xbb\xbf" * 2 + b"66"]
)
def test_compact_documents_are_read_as_strictly_as_others(raw):
    with pytest.raises(pith.Rejected):
        pith.parse_json(raw)
