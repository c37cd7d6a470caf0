"""A mirror's private state: the ledger, the quarantine, the log of withdrawals, and copies of what was withdrawn.

1. Only its owner may read it. Each run that writes makes it so.
2. Without `--state`, each store has a folder that is named after its address. So two copies of one store never share
   a ledger, and a run on an empty mount point finds the ledger of the store that should be there.
3. A store that has moved takes its folder along. It has moved if its mirror is no longer at the old address,
   or if that is only a link to the new one.
"""

import hashlib
import os
import re
import shutil
import sqlite3
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

from mirror_spider.config import Config
from mirror_spider.errors import MirrorError
from mirror_spider.ledger import meta
from mirror_spider.ledger.database import Ledger, OldFormat, delete_database, is_corruption, read_identity
from mirror_spider.migrations.ledger_1 import migrate_ledger
from mirror_spider.migrations.withdrawals_1 import withdrawals_in_ledger
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.private_files import require_outside_store
from mirror_spider.store.base import Store
from mirror_spider.store.connect import normal_address, open_store
from mirror_spider.store.disk import PARTIAL_PREFIX
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.lock import Lock, file_lock
from mirror_spider.store.names import S3_SCHEME

PRIVATE_COPIES = "withdrawn/"
_LEDGER = "ledger.sqlite"
_ASIDE = "ledger.old.sqlite"
_WITHDRAWALS = "withdrawals.json"
#: The mirror's id, and the log as JSON.
_WITHDRAWALS_FORM = meta.MetaKey[tuple[str, str]](_WITHDRAWALS, tuple[str, str], has_checksum=True)
#: The names that a run gives to what it puts in the folder.
_OWN_NAMES = re.compile(
    r"(ledger\..*|catalog-.*|(audit|fixity-audit|offered-key)-.*\.json|withdrawals\.json|resolver-reply\.body|lock|holder)"
    rf"|quarantine|withdrawn|\.mirror-spider|{re.escape(PARTIAL_PREFIX)}\d+"
)


class StateFolder:
    def __init__(self, config: Config, *, to_write: bool = False) -> None:
        """For a store that has moved, a reader uses the folder where it lies, and a writer renames it."""
        store = normal_address(config.to)
        given = normal_address(config.state) if config.state else None
        self._remote = bool(given and given.startswith(S3_SCHEME))
        self._is_default = given is None or self._remote
        self._folder = default_folder(store, given, config) if self._is_default else Path(str(given))
        for place in filter(None, (config.state, str(self._folder))):
            require_outside_store("The state", place, store)
        #: The folder that a moved store has left behind, with its status, until a writer takes it along.
        self._left_behind: tuple[Path, os.stat_result] | None = None
        earlier = None if given else _folder_before_a_move(self._folder, config)
        if earlier and to_write:
            _take_along(earlier, self._folder)
        elif earlier:
            self._left_behind = (earlier, earlier.stat())
        self._private = (
            open_store(given, endpoint_url=config.endpoint_url) if given else FolderStore(self._folder)
        )
        self._withdrawals_in_old_ledger: tuple[str, str] | None = None

    @property
    def folder(self) -> Path:
        """With `--state s3://`, this holds only a working copy. A writer may rename it while a reader is open."""
        if self._left_behind:
            earlier, status = self._left_behind
            with suppress(FileNotFoundError):
                if os.path.samestat(earlier.stat(), status):
                    return earlier
        return self._folder

    @property
    def private(self) -> Store:
        folder = self.folder
        return self._private if folder == self._folder else FolderStore(folder)

    @property
    def ledger_path(self) -> Path:
        return self.folder / _LEDGER

    @property
    def quarantine(self) -> Path:
        return self.folder / "quarantine"

    @property
    def _is_readable(self) -> bool:
        """Another user's is not. In a shared folder, only the modes of the files show that."""
        if self._remote:
            return True
        if not os.access(self.folder, os.R_OK | os.X_OK):
            return False
        log = self.folder / _WITHDRAWALS
        return os.access(log, os.R_OK) or not log.exists()

    def lock(self) -> Lock:
        lock = file_lock(self.folder / "lock", f"the state folder {self.folder}")
        self.make_private()
        return lock

    def make_private(self) -> None:
        """A folder that has other files too, as `--state /tmp` would, keeps its own mode."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names = os.listdir(self.folder)
        if self._is_default or all(map(_OWN_NAMES.fullmatch, names)):
            with suppress(PermissionError):  # a volume's root may belong to another user
                self.folder.chmod(0o700)
                return
        with suppress(OSError):  # a full disk must not stop a withdrawal
            for name in (self.quarantine.name, PRIVATE_COPIES):
                (self.folder / name).mkdir(exist_ok=True)
            self.ledger_path.touch(0o600)  # SQLite gives its other files the same mode
        for name in filter(_OWN_NAMES.fullmatch, os.listdir(self.folder)):
            path = self.folder / name
            with suppress(FileNotFoundError, PermissionError):
                path.chmod(0o700 if path.is_dir() else 0o600)

    def holder(self) -> str:
        """A name for this folder that no other has, on any machine. Call it with the folder locked."""
        path = self.folder / "holder"
        if not path.exists() or not path.stat().st_size:
            path.write_text(uuid.uuid4().hex)
        return path.read_bytes().hex()[:64]

    def read_withdrawals(self, store: Store) -> tuple[str, str]:
        """A mirror's id, and its log as JSON. Both are empty if there is no sound copy."""
        body = self.private.read(_WITHDRAWALS) if self._is_readable else b""
        if body is None:
            return self._read_withdrawals_in_old_ledger(store)
        try:
            return _WITHDRAWALS_FORM.read(body.decode(errors="replace"))
        except meta.CorruptValue:
            return "", ""

    def _read_withdrawals_in_old_ledger(self, store: Store) -> tuple[str, str]:
        """This is done once, since it may take a copy of the whole ledger."""
        if self._withdrawals_in_old_ledger is None:
            with ExitStack() as stack:
                path = self._ledger_file_to_read(stack)
                self._withdrawals_in_old_ledger = withdrawals_in_ledger(path, store) if path else ("", "")
        return self._withdrawals_in_old_ledger

    def save_withdrawals(self, mirror_id: str, log: str) -> None:
        self.private.put(_WITHDRAWALS, _WITHDRAWALS_FORM.write((mirror_id, log)).encode())
        self.make_private()  # the new file has the usual mode

    def fetch_ledger(self) -> None:
        fetched = self.folder / "ledger.fetched"
        if self._remote and self.private.download(_LEDGER, fetched):
            _move_ledger(fetched, self.ledger_path)

    def open_ledger(self, store: Store) -> Ledger:
        """For the run that holds the lock."""
        migrated = self.folder / "ledger.migrated"
        delete_database(migrated)  # a run that was killed may have left it
        try:
            return Ledger(self.ledger_path)
        except OldFormat:
            self.save_withdrawals(*self.read_withdrawals(store))
            migrate_ledger(self.ledger_path, migrated, store)
            # Unlike a rename, this is one transaction, which also replaces the old write-ahead log.
            with closing(Ledger(migrated)) as new, closing(sqlite3.connect(self.ledger_path)) as old:
                new.copy_into(old)
            delete_database(migrated)
            return Ledger(self.ledger_path)

    def save_ledger(self, ledger: Ledger) -> None:
        if self._remote:
            copy = self.folder / "ledger.outgoing"
            ledger.copy_to(copy)
            self.private.upload(_LEDGER, copy)
            copy.unlink()

    def set_ledger_aside(self) -> Path:
        return _move_ledger(self.ledger_path, self.folder / _ASIDE)

    def swap_ledger(self, mirror_id: str) -> tuple[Path, bool]:
        """Set the ledger aside. If the one that was set aside before is this mirror's, it comes back: then True."""
        aside = self.folder / _ASIDE
        returning = self.folder / "ledger.returning"
        is_its_own = read_identity(aside).mirror_id == mirror_id
        if is_its_own:
            _move_ledger(aside, returning)
        self.set_ledger_aside()
        if is_its_own:
            _move_ledger(returning, self.ledger_path)
        return aside, is_its_own

    @contextmanager
    def reading(self, store: Store) -> Iterator[Ledger | None]:
        """The ledger, whichever mirror's it is, for commands that take no lock. None if there is none to use."""
        with ExitStack() as stack:
            try:
                ledger = self._open_to_read(store, stack) if self._is_readable else None
                if ledger:
                    stack.callback(ledger.close)
                    ledger.check_values()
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

    def _open_to_read(self, store: Store, stack: ExitStack) -> Ledger | None:
        path = self._ledger_file_to_read(stack)
        if path is None:
            return None
        try:
            return Ledger(path, read_only=True)
        except OldFormat:
            migrated = _scratch_ledger(stack)
            migrate_ledger(path, migrated, store)
            return Ledger(migrated, read_only=True)

    def _ledger_file_to_read(self, stack: ExitStack) -> Path | None:
        """The ledger, or a copy that SQLite can open. None if there is none that this user may read."""
        path = self.ledger_path
        if self._remote:
            path = _scratch_ledger(stack)
            self.private.download(_LEDGER, path)
        if not os.access(path, os.R_OK):
            return None
        if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
            # SQLite must write beside a database even to read its write-ahead log.
            path = _scratch_ledger(stack)
            for suffix in ("", "-wal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(f"{self.ledger_path}{suffix}", f"{path}{suffix}")
        return path


def is_own_folder(folder: Path) -> bool:
    """False if it belongs to another user, or does not exist, as on a machine that only reads a state in a bucket."""
    try:
        return folder.stat().st_uid == os.geteuid()
    except OSError:
        return False


def _scratch_ledger(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory())) / _LEDGER


def _move_ledger(ledger: Path, to: Path) -> Path:
    """The write-ahead log has both names while the ledger moves, so a kill cannot part the two.

    SQLite discards a log that it finds beside a new, empty ledger.
    """
    delete_database(to)
    if ledger.exists():
        with suppress(FileNotFoundError):
            _link_or_copy(f"{ledger}-wal", f"{to}-wal")
        os.replace(ledger, to)
    delete_database(ledger)
    return to


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copy(source, target)


def default_folder(store: str, remote_state: str | None, config: Config) -> Path:
    """Two providers may have buckets of one name, so the endpoint counts too."""
    endpoint = ""
    if store.startswith(S3_SCHEME):
        endpoint = (
            config.endpoint_url
            or os.environ.get("AWS_ENDPOINT_URL_S3")
            or os.environ.get("AWS_ENDPOINT_URL")
            or ""
        )
    identity = "\n".join([store, endpoint.rstrip("/"), remote_state or ""])
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:12]
    label = re.sub(r"[^A-Za-z0-9._-]", "_", store.rpartition("/")[2])[:40]
    return user_state_path("mirror-spider") / f"{label}-{digest}"


def _folder_before_a_move(default: Path, config: Config) -> Path | None:
    """The default folder that this mirror had at an address where it no longer is."""
    others = [path.parent for path in default.parent.glob(f"*/{_LEDGER}") if path.parent != default]
    mirror_id = _mirror_in(config.to, config) if others else None
    own = read_identity(default / _LEDGER)
    if mirror_id is None or (own.mirror_id == mirror_id and own.store):
        return None
    for folder in sorted(others, key=lambda folder: folder.stat().st_mtime, reverse=True):
        found, address = read_identity(folder / _LEDGER)
        # A bucket at another endpoint has a folder of another name, and cannot be asked.
        if (
            found == mirror_id
            and address
            and folder.name.startswith(default_folder(address, None, config).name)
        ):
            with suppress(MirrorError):
                is_link_to_here = normal_address(address) == normal_address(config.to)
                if is_link_to_here or _mirror_in(address, config) != mirror_id:
                    return folder
    return None


def _mirror_in(address: str, config: Config) -> str | None:
    descriptor = read_descriptor(open_store(address, endpoint_url=config.endpoint_url))
    return descriptor.mirror_id if descriptor else None


def _take_along(earlier: Path, default: Path) -> None:
    """The old address keeps the mirror's id and withdrawals, so that a run on an empty store there is noticed."""
    lock = file_lock(earlier / "lock", f"the state folder {earlier}")
    try:
        if default.exists():
            default.rename(f"{default}-{uuid.uuid4().hex[:8]}")  # its own mirror may yet come looking for it
        earlier.rename(default)
        earlier.mkdir(0o700)
        with suppress(FileNotFoundError):
            shutil.copyfile(default / _WITHDRAWALS, earlier / _WITHDRAWALS)
        with closing(Ledger(earlier / _LEDGER)) as ledger:
            ledger.set(meta.MIRROR_ID, read_identity(default / _LEDGER).mirror_id)
    finally:
        lock.release()
