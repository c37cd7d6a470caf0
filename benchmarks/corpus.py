"""Writes simulated bundles as static files: python -m benchmarks.corpus FOLDER COUNT."""

import sys
from pathlib import Path

from mirror_spider.simulator import Registry, SigningKey


def write_corpus(folder: Path, count: int) -> None:
    registry = Registry(papers=count, seed=1, key=SigningKey(seed=1))
    registry.write_tree(folder / "site", kinds=["bundle"])
    registry.key.write_trust_file(folder / "key.json")
    (folder / "numbers.txt").write_text("".join(f"{paper.number}\n" for paper in registry.papers))


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]), int(sys.argv[2]))
