"""The least that an audit must compute: python -m benchmarks.floor FOLDER PROCESSES.

Prints the seconds for each bundle's four signature checks and six digests, each with the canonical JSON that it
is taken over. Reading, parsing and starting up are not counted.
"""

import base64
import hashlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import orjson
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def _digest(value: dict[str, Any], *left_out: str) -> bytes:
    kept = {key: item for key, item in value.items() if key not in left_out}
    return hashlib.sha256(orjson.dumps(kept, option=orjson.OPT_SORT_KEYS)).digest()


def _check(bundle: dict[str, Any], key: Ed25519PublicKey) -> None:
    created = bundle["events"][0]["payload"]
    signed = [
        (bundle["bundle_signature"], _digest(bundle, "bundle_signature")),
        (created["receipt"], _digest(created["canonical_record"])),
        *(
            (event["signature"], _digest(event, "signature", "content_sha256", "event_id"))
            for event in bundle["events"]
        ),
    ]
    for signature, digest in signed:
        key.verify(base64.b64decode(signature["signature_b64"]), digest)
    assert _digest(bundle["canonical_record"]).hex() == bundle["canonical_sha256"]
    assert _digest(bundle["state"], "state_sha256").hex() == bundle["state"]["state_sha256"]


def _seconds_for(paths: list[Path]) -> float:
    spent, key = 0.0, None
    for path in paths:
        bundle = orjson.loads(path.read_bytes())
        key = key or Ed25519PublicKey.from_public_bytes(
            base64.b64decode(bundle["public_keys"][0]["public_key_b64"])
        )
        started = time.perf_counter()
        _check(bundle, key)
        spent += time.perf_counter() - started
    return spent


if __name__ == "__main__":
    files, count = sorted(Path(sys.argv[1]).glob(".well-known/pith/*/bundle.json")), int(sys.argv[2])
    with ProcessPoolExecutor(count) as pool:
        print(max(pool.map(_seconds_for, [files[start::count] for start in range(count)])))
