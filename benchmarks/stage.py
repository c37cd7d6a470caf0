"""The servers, data and commands that the cases share."""

import hashlib
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.measure import Cost, timed
from mirror_spider.catalog.catalog_file import discard_catalogs
from mirror_spider.pith import Kind
from mirror_spider.store.base import Store
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import BUNDLES, key_for
from tests.support.cli import COMMAND
from tests.support.nginx import running_nginx
from tests.support.s3 import Bucket, running_minio

RCLONE = (os.environ.get("RCLONE_BIN", "rclone"), "--config", os.devnull)
EQUAL_WORK = ("--only", "bundles", "--layout", "well-known")
DEFAULT_LAYOUT = ("--only", "bundles")


@dataclass(frozen=True)
class Target:
    """An empty folder or bucket, and a folder for its state."""

    home: Path
    bucket: Bucket | None = None

    @property
    def folder(self) -> Path:
        return self.home / "mirror"

    @property
    def store(self) -> Store:
        return self.bucket.store() if self.bucket else FolderStore(self.folder)

    @property
    def options(self) -> list[object]:
        return [*(self.bucket.args if self.bucket else ["--to", self.folder]), "--state", self.home / "state"]


class Stage:
    def __init__(self, folder: Path, bundles: int, stack: ExitStack) -> None:
        self.folder = folder
        self._stack = stack
        self._serial = itertools.count()
        self._mirrors: dict[int, Target] = {}
        self._verifying: dict[int, Cost] = {}
        self.corpus = folder / f"corpus-{bundles}"
        if not (self.corpus / "numbers.txt").exists():
            subprocess.run([sys.executable, "-m", "benchmarks.corpus", self.corpus, str(bundles)], check=True)
        self.numbers = (self.corpus / "numbers.txt").read_text().split()
        self.scratch = folder / "scratch"
        shutil.rmtree(self.scratch, ignore_errors=True)
        stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self.origin = self.serve(self.corpus / "site")

    def serve(self, root: Path) -> str:
        workdir = self.scratch / f"nginx-{next(self._serial)}"
        return self._stack.enter_context(running_nginx(root, workdir, directives="", access_log=False))

    def far_away(self, url: str, seconds: float, *at_once: int) -> str:
        arguments = [url.rpartition(":")[2], str(seconds), *map(str, at_once)]
        proxy = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.distance", *arguments], stdout=subprocess.PIPE, text=True
        )
        self._stack.callback(proxy.kill)
        assert proxy.stdout
        return f"http://127.0.0.1:{int(proxy.stdout.readline())}"

    @cached_property
    def _far_minio(self) -> str:
        return self.far_away(self._stack.enter_context(running_minio(self.scratch / "minio")), 0.03)

    def target(self) -> Target:
        return Target(self.scratch / f"run-{next(self._serial)}")

    def far_bucket(self) -> Target:
        return Target(self.target().home, Bucket(self._far_minio))

    def list_of(self, count: int, template: str = "{}") -> Path:
        path = self.scratch / f"list-{next(self._serial)}.txt"
        path.write_text("".join(f"{template.format(number)}\n" for number in self.numbers[:count]))
        return path

    def command(self, name: str, target: Target, *given: object) -> list[object]:
        rate = ["--rate", "0"] if name in ("sync", "backfill", "follow") else []
        return [COMMAND, name, *given, *target.options, "--trust", self.corpus / "key.json", *rate, "-q"]

    def backfill(self, target: Target, count: int, layout: Sequence[str]) -> list[object]:
        given = (self.list_of(count), "--source", self.origin, "--workers", os.cpu_count(), *layout)
        return self.command("backfill", target, *given)

    def verifying(self, count: int) -> Cost:
        if count not in self._verifying:
            command = [sys.executable, "-m", "benchmarks.floor", str(self.corpus), str(count)]
            seconds = float(subprocess.check_output(command))
            self._verifying[count] = Cost(seconds, seconds, 0)
        return self._verifying[count]

    def load(self, count: int) -> Cost:
        """Backfill a new mirror, which `mirror_of` then gives."""
        target = self._mirrors[count] = self.target()
        cost = timed(*self.backfill(target, count, EQUAL_WORK))
        self.require_complete(target, count)
        return cost

    def mirror_of(self, count: int) -> Target:
        if count not in self._mirrors:
            self.load(count)
        return self._mirrors[count]

    def upstream(self, count: int) -> str:
        return self.serve(self.mirror_of(count).folder)

    def follow(self, target: Target, url: str, count: int) -> Cost:
        cost = timed(*self.command("follow", target, url, *EQUAL_WORK))
        self.check_and_delete(target, count)
        return cost

    def rclone(self, target: Target, url: str, count: int, connections: int) -> Cost:
        """It is told every path, so it lists nothing, and it asks for nothing but the bodies."""
        destination = str(target.folder)
        if bucket := target.bucket:
            destination = (
                f":s3,provider=Minio,env_auth=true,endpoint='{bucket.endpoint}':{bucket.name}/{bucket.prefix}"
            )
        cost = timed(
            *(*RCLONE, "copy", f":http,url='{url}':", destination),
            *("--files-from-raw", self.list_of(count, key_for(Kind.BUNDLE, "{}")), "--no-traverse"),
            *("--transfers", connections, "--checkers", connections, "--no-update-dir-modtime"),
            *("--http-no-head", "--no-check-dest", "--inplace", "--s3-no-check-bucket", "--s3-no-head"),
        )
        self.check_and_delete(target, count)
        return cost

    def first_search(self, mirror: Target, with_ledger: bool) -> Cost:
        """It begins with no catalog, and must end with one that has every bundle."""
        state = mirror.home / "state"
        if not with_ledger:
            state = self.target().home
            state.mkdir()
        discard_catalogs(state)
        cost = timed(*self.command("search", mirror, "simulated"), "--state", state)
        (catalog,) = state.glob("catalog-*.sqlite")
        with closing(sqlite3.connect(catalog)) as db:
            (papers,) = db.execute("SELECT count(*) FROM words").fetchone()
        if self._mirrors.get(papers) != mirror:
            raise SystemExit(f"The catalog of {mirror.folder} has only {papers} papers.")
        return cost

    def check_and_delete(self, target: Target, count: int) -> None:
        self.require_complete(target, count)
        shutil.rmtree(target.home, ignore_errors=True)

    def require_complete(self, target: Target, count: int) -> None:
        """Every bundle is there with the source's bytes. A bucket's listing gives each one's MD5."""
        store = target.store
        listed = {item.key: item.version.strip('"') for item in store.scan(BUNDLES)} if target.bucket else {}
        for number in self.numbers[:count]:
            key = key_for(Kind.BUNDLE, number)
            original = (self.corpus / "site" / key).read_bytes()
            if listed.get(key) != hashlib.md5(original).hexdigest() and store.read(key) != original:
                raise SystemExit(f"{key} is missing or wrong in {store.address}")


def delete_gently(folder: Path) -> None:
    """Pause now and then, because deleting many files at once can stall a disk that others use too."""
    deleted = 0
    for parent, _, files in os.walk(folder, topdown=False):
        for name in files:
            os.unlink(os.path.join(parent, name))
            deleted += 1
            if deleted % 500 == 0:
                os.sync()
                time.sleep(0.2)
        os.rmdir(parent)


@contextmanager
def set_up(folder: Path, bundles: int) -> Iterator[Stage]:
    with ExitStack() as stack:
        yield Stage(folder, bundles, stack)
