import argparse
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.stage import set_up
from tests.support.nginx import find_nginx
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, find_minio

_TMPFS = "/dev/shm" if os.path.isdir("/dev/shm") else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--bundles", type=int, default=20_000)
    parser.add_argument("--slow-bundles", type=int, help="fewer for the contenders that take minutes a run")
    parser.add_argument("--large", type=int, default=100_000, help="the size for no-change and scale")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", help="the command of another build, to run the backfills too")
    parser.add_argument(
        "--folder",
        type=Path,
        help="work here instead of on tmpfs, and keep the generated bundles for next time",
    )
    sizes = parser.parse_args()
    sizes.slow_bundles = sizes.slow_bundles or sizes.bundles // 5
    if unknown := set(sizes.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    if not (find_nginx() and find_minio() and shutil.which(os.environ.get("RCLONE_BIN", "rclone"))):
        parser.error("needs nginx, minio and rclone: on PATH, or in NGINX_BIN, MINIO_BIN and RCLONE_BIN")

    for name in list(os.environ):
        if name.startswith(("AWS_", "MIRROR_SPIDER_", "PYTHONDONTWRITE")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        MIRROR_SPIDER_CONFIG=os.devnull,
        AWS_ACCESS_KEY_ID=ACCESS_KEY,
        AWS_SECRET_ACCESS_KEY=SECRET_KEY,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    with nullcontext(sizes.folder) if sizes.folder else tempfile.TemporaryDirectory(dir=_TMPFS) as folder:
        for name in sizes.cases or CASES:
            bundles = sizes.large if name in ("no-change", "scale") else sizes.bundles
            with set_up(Path(folder).resolve(), bundles) as stage:
                CASES[name](stage, sizes)


if __name__ == "__main__":
    main()
