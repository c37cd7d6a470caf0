"""Strict JSON agrees with the standard library, and verification gives a verdict for any bytes."""

import json
import random
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import atheris
from harness import run

with atheris.instrument_imports(include=["mirror_spider"]):
    from mirror_spider.pith import Keyring, Rejected, canonical_json, parse_json, verify
    from mirror_spider.pith.strict_json import canonical_parsed

KEYS = Keyring.builtin()
NOW = datetime(2030, 1, 1, tzinfo=UTC)
EXAMPLES = [
    rb'{"b":[1e-7,-0.0,1.5E300,18446744073709551616,-0],"a":"\ud83d\ude00\u2028\u007f\"\\","\u00e9":null}',
    '{"é":[true,false]}'.encode("utf-16"),
    b'\xef\xbb\xbf{"bundle_type":"pith_open_graph_bundle","bundle_version":"1.0"}',
    b'{"record_type":"pith_number_record","canonical_record":{}}',
    b'{"schema":"pith.paper-citation-record.v1","outbound":[],"inbound":[]}',
    b"[" * 64 + b"]" * 64,
]
ODD_VALUES = [None, True, -1, 1e-7, 2**64, "", "=", "9999-12-31T23:59:59-23:59", "0001-01-01", [], [[]], {}]


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly change one value. A changed byte seldom leaves JSON that reaches the checks."""
    chance = random.Random(seed)
    try:
        tree = json.loads(data)
    except (ValueError, RecursionError):
        tree = None
    if not (isinstance(tree, dict) and tree) or chance.random() < 0.3:
        return bytes(atheris.Mutate(data, max_size))
    node: Any = tree
    while True:
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key]) or chance.random() < 0.2:
            break
        node = node[key]
    if chance.random() < 0.2:
        del node[key]
    elif isinstance(node[key], str) and chance.random() < 0.5:
        node[key] = atheris.Mutate(node[key].encode(errors="replace"), 200).decode(errors="replace")
    else:
        node[key] = chance.choice(ODD_VALUES)
    return json.dumps(tree, separators=(",", ":")).encode()[:max_size]


def check(data: bytes) -> None:
    with suppress(Rejected):
        verify(data, KEYS, now=NOW)
    try:
        value = parse_json(data)
    except Rejected:
        return
    expected = json.loads(data)
    canonical = json.dumps(expected, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    assert value == expected
    assert canonical_json(value) == canonical
    assert canonical_parsed(value) == canonical


if __name__ == "__main__":
    run(check, EXAMPLES, mutate)
