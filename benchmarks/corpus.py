"""Writes simulated bundles as static files: python -m benchmarks.corpus FOLDER COUNT."""

import sys
from pathlib import Path

from mirror_spider.simulator import Registry, SigningKey

#: Where the bundles' hints point. Nothing asks it, since the source has every bundle.
_HINTED = "http://127.0.0.1:9"


def write_corpus(folder: Path, count: int) -> None:
    registry = Registry(papers=count, seed=1, key=SigningKey(seed=1), origin=_HINTED)
    registry.write_tree(folder / "site", kinds=["bundle"])
    registry.key.write_trust_file(folder / "key.json")
    (folder / "numbers.txt").write_text("".join(f"{paper.number}\n" for paper in registry.papers))


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]), int(sys.argv[2]))
