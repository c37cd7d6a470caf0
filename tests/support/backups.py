"""Backups, restores and kills."""

import shutil
import time
from contextlib import contextmanager
from unittest import mock

from mirror_spider.store.folder import FolderStore


class Backup:
    """A copy of a mirror's folder and state, as docs/operations.md says to take it."""

    def __init__(self, mirror, name="backup"):
        self._mirror, self._place = mirror, mirror.home / name
        shutil.rmtree(self._place, ignore_errors=True)
        for part in (mirror.folder, mirror.state):
            if part.exists():
                shutil.copytree(part, self._place / part.name)

    def restore(self, *, store=True, ledger=True):
        for part, wanted in ((self._mirror.folder, store), (self._mirror.state, ledger)):
            if wanted:
                shutil.rmtree(part, ignore_errors=True)
                if (self._place / part.name).exists():
                    shutil.copytree(self._place / part.name, part)


class Killed(Exception):
    """Unlike a store's fault, it leaves the run no chance to write down what happened."""


@contextmanager
def failing_writes(after, error=Killed):
    """In this process, every folder's writes and deletions fail once so many have been made."""
    originals, left = {name: getattr(FolderStore, name) for name in ("put_many", "delete_many")}, after

    def limited(original):
        def method(store, batch):
            nonlocal left
            allowed, left = batch[: max(left, 0)], left - len(batch)
            if left >= 0:
                return original(store, batch)
            original(store, allowed)
            raise error("The store is gone.")

        return method

    for name, original in originals.items():
        setattr(FolderStore, name, limited(original))
    try:
        yield
    finally:
        for name, original in originals.items():
            setattr(FolderStore, name, original)


@contextmanager
def clock_moved_by(seconds):
    """In this process. The simulator keeps its own time."""
    true_time = time.time
    with mock.patch.object(time, "time", lambda: true_time() + seconds):
        yield
