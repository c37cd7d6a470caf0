"""Verifying alone: python -m benchmarks.floor CORPUS COUNT.

Prints the CPU seconds that `pith.verify` takes for the first bundles of a corpus. Starting up and reading the files
are not counted.
"""

import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from mirror_spider.mirror.trust import load_keys
from mirror_spider.pith import Kind, verify
from mirror_spider.store.layout import key_for


def seconds_for(corpus: Path, count: int) -> float:
    keys = load_keys([str(corpus / "key.json")])
    now = datetime.now(UTC)
    spent = 0.0
    for number in (corpus / "numbers.txt").read_text().split()[:count]:
        raw = (corpus / "site" / key_for(Kind.BUNDLE, number)).read_bytes()
        started = time.process_time()
        verify(raw, keys, now=now)
        spent += time.process_time() - started
    return spent


if __name__ == "__main__":
    print(seconds_for(Path(sys.argv[1]), int(sys.argv[2])))
