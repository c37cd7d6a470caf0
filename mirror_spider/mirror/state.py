"""A mirror's private state: the ledger, the quarantine, and copies of what was withdrawn."""

import hashlib
import os
import re
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError, UsageError
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger, OldFormat, is_corruption, read_identity
from mirror_spider.migrations.ledger_1 import migrate_ledger
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.store.base import Store
from mirror_spider.store.connect import normal_address, open_store
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.lock import Lock, file_lock
from mirror_spider.store.names import S3_SCHEME

_LEDGER = "ledger.sqlite"
_ASIDE = "ledger.old.sqlite"


class StateFolder:
    def __init__(self, config: Config) -> None:
        store = normal_address(config.to)
        given = normal_address(config.state) if config.state else None
        self._remote = bool(given and given.startswith(S3_SCHEME))
        #: With `--state s3://`, this holds only a working copy.
        self.folder = Path(given) if given and not self._remote else _default_folder(store, given, config)
        for place in filter(None, (given, str(self.folder))):
            if f"{place}/".startswith(f"{store.rstrip('/')}/"):
                raise UsageError(
                    f"The state {place} lies inside the store, where it would be served to everyone.",
                    "Give --state a place outside --to.",
                )
        self.private = (
            open_store(given, endpoint_url=config.endpoint_url) if given else FolderStore(self.folder)
        )
        self.ledger_path = self.folder / _LEDGER

    def lock(self) -> Lock:
        return file_lock(self.folder / "lock", f"the state folder {self.folder}")

    def holder(self) -> str:
        """A name for this folder that no other has, on any machine. Call it with the folder locked."""
        path = self.folder / "holder"
        if not path.exists() or not path.stat().st_size:
            path.write_text(uuid.uuid4().hex)
        return path.read_bytes().hex()[:64]

    def fetch_ledger(self) -> None:
        if self._remote and self.private.download(_LEDGER, fetched := self.folder / "ledger.fetched"):
            self._remove(self.ledger_path)
            fetched.replace(self.ledger_path)

    def open_ledger(self, store: Store) -> Ledger:
        """For the run that holds the lock."""
        try:
            return Ledger(self.ledger_path)
        except OldFormat:
            migrated = self.folder / "ledger.migrated"
            migrate_ledger(self.ledger_path, migrated, store)
            # Unlike a rename, this is one transaction, which also replaces the old write-ahead log.
            with closing(Ledger(migrated)) as new, closing(sqlite3.connect(self.ledger_path)) as old:
                new.copy_into(old)
            self._remove(migrated)
            return Ledger(self.ledger_path)

    def save_ledger(self, ledger: Ledger) -> None:
        if self._remote:
            ledger.copy_to(copy := self.folder / "ledger.outgoing")
            self.private.upload(_LEDGER, copy)
            copy.unlink()

    def set_ledger_aside(self) -> Path:
        return self._move(self.ledger_path, self.folder / _ASIDE)

    def swap_ledger(self, mirror_id: str) -> tuple[Path, bool]:
        """Set the ledger aside. If the one that was set aside before is this mirror's, it comes back: then True."""
        aside, waiting = self.folder / _ASIDE, self.folder / "ledger.returning"
        is_its_own = read_identity(aside).mirror_id == mirror_id
        if is_its_own:
            self._move(aside, waiting)
        self.set_ledger_aside()
        if is_its_own:
            self._move(waiting, self.ledger_path)
        return aside, is_its_own

    @contextmanager
    def reading(self, store: Store, descriptor: Descriptor | None) -> Iterator[Ledger | None]:
        """The ledger of this mirror, for commands that take no lock. None if there is none that can be used."""
        with ExitStack() as stack:
            path = self.ledger_path
            if self._remote:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / _LEDGER
                self.private.download(_LEDGER, path)
            try:
                ledger = _open_to_read(path, store, stack) if path.exists() else None
                if ledger:
                    stack.callback(ledger.close)
                    ledger.check_values()
                is_its_own = ledger and descriptor and ledger.get(meta.MIRROR_ID) == descriptor.mirror_id
                ledger = ledger if is_its_own else None
            except sqlite3.DatabaseError as error:
                if not is_corruption(error):
                    raise
                ledger = None
            try:
                yield ledger
            except sqlite3.DatabaseError as error:
                if not is_corruption(error):
                    raise
                raise MirrorError(
                    f"The ledger in {self.private.address} is corrupt ({error}).",
                    f"Delete {_LEDGER} there. The next run rebuilds it from the store.",
                ) from None

    def _move(self, ledger: Path, to: Path) -> Path:
        self._remove(to)
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                os.replace(f"{ledger}{suffix}", f"{to}{suffix}")
        return to

    @staticmethod
    def _remove(ledger: Path) -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{ledger}{suffix}").unlink(missing_ok=True)


def _open_to_read(path: Path, store: Store, stack: ExitStack) -> Ledger:
    try:
        return Ledger(path, read_only=True)
    except OldFormat:
        migrated = Path(stack.enter_context(tempfile.TemporaryDirectory())) / _LEDGER
        migrate_ledger(path, migrated, store)
        return Ledger(migrated, read_only=True)


def _default_folder(store: str, remote_state: str | None, config: Config) -> Path:
    """One folder for each store. Two providers may have buckets of one name, so the endpoint counts too."""
    endpoint = (
        config.endpoint_url or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    )
    identity = [
        store,
        (endpoint or "").rstrip("/") if store.startswith(S3_SCHEME) else "",
        remote_state or "",
    ]
    digest = hashlib.sha256(os.fsencode("\n".join(identity))).hexdigest()[:12]
    label = re.sub(r"[^A-Za-z0-9._-]", "_", store.rpartition("/")[2])[:40]
    return user_state_path("mirror-spider") / f"{label}-{digest}"
