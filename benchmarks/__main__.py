import argparse
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

from benchmarks.cases import CASES, ROWS, memory
from benchmarks.measure import print_cost_header
from benchmarks.stage import RCLONE, set_up
from tests.support.nginx import find_nginx
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, find_minio

_TMPFS = "/dev/shm" if os.path.isdir("/dev/shm") else None


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--bundles", type=int, default=20_000, help="`disk` takes a quarter of them")
    parser.add_argument("--large", type=int, default=50_000, help="the larger size of `memory`")
    parser.add_argument("--rounds", type=int, default=1, help="the main table gives the median of so many")
    parser.add_argument("--disk", type=Path, default=Path("/var/tmp"), help="where `disk` writes")
    parser.add_argument(
        "--folder",
        type=Path,
        help="work here instead of on tmpfs, and keep the generated bundles for next time",
    )
    sizes = parser.parse_args()
    if unknown := set(sizes.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    if not (find_nginx() and find_minio() and shutil.which(RCLONE[0])):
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
    cases = [case for name, case in CASES.items() if name in sizes.cases or not sizes.cases]
    bundles = max(sizes.bundles, sizes.large if memory in cases else 0)
    with (
        nullcontext(sizes.folder) if sizes.folder else tempfile.TemporaryDirectory(dir=_TMPFS) as folder,
        set_up(Path(folder).resolve(), bundles) as stage,
    ):
        if cases[0] in ROWS:
            print_cost_header("Copying, searching and auditing")
        for case in cases:
            case(stage, sizes)


if __name__ == "__main__":
    main()
