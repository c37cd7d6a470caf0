"""A store in a folder. A write is staged, flushed, renamed into place and flushed again.

Only regular files are objects. A link, pipe or device reads as absent and is replaced by a write, but it
is listed, so that an audit can name it.
"""

import errno
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from mirror_spider.limits import LIMITS, MIB, Limits
from mirror_spider.store import disk
from mirror_spider.store.base import ABSENT, ANY, Listed, Opened, Store, Stored, Write
from mirror_spider.store.layout import PRIVATE
from mirror_spider.store.names import check_key, check_prefix

STAGING = PRIVATE + "staging/"
RUN_LOCK = PRIVATE + "lock"
_RENAME_LOCK = PRIVATE + "rename-lock"
# A mirror at the top of its own volume has a lost+found, which only root may read.
_UNLISTED = frozenset((STAGING, RUN_LOCK, _RENAME_LOCK, "lost+found/"))
_NO_OBJECT = frozenset((errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO))


class FolderStore(Store):
    def __init__(self, root: Path, limits: Limits = LIMITS) -> None:
        super().__init__(limits)
        self.address = os.path.realpath(root)
        self.root = Path(self.address)
        # Paths are joined as strings: pathlib would cost more than the system calls.
        self._base = os.path.join(self.address, "")

    def get(self, key: str) -> Stored | None:
        try:
            opened = self._open(key)
            if opened is None:
                return None
            fd, status = opened
            try:
                wanted = min(status.st_size, self.limits.object_bytes + 1)
                body = os.read(fd, wanted)
                while len(body) < wanted and (more := os.read(fd, wanted - len(body))):
                    body += more
            finally:
                os.close(fd)
        except OSError as error:
            raise disk.to_store_error(error, "read", self.address) from error
        return Stored(body, _version(status))

    def open(self, key: str) -> Opened | None:
        with disk.explained("read", self.address):
            opened = self._open(key)
            if opened is None:
                return None
        fd, status = opened
        file = os.fdopen(fd, "rb")

        def read(size: int) -> bytes:
            with disk.explained("read", self.address):
                return file.read(size)

        return Opened(status.st_size, _version(status), read, file.close)

    def get_many(self, keys: Sequence[str]) -> list[Stored | None]:
        return [self.get(key) for key in keys]

    def put_many(self, writes: Sequence[Write]) -> list[str | None]:
        return self._write([(check_key(write.key), write.expect, (write.body,)) for write in writes])

    def delete_many(self, keys: Sequence[str]) -> None:
        for key in keys:
            check_key(key)
        if not keys or not os.path.isdir(self.address):
            return
        with disk.explained("delete from", self.address):
            self.guard.fence()
            with ExitStack() as stack:
                try:
                    disk.make_folder(self.root / PRIVATE)
                    stack.enter_context(self._renaming())
                except OSError as error:
                    # With no room for the lock's file, no other writer holds it either.
                    if error.errno not in disk.FULL:
                        raise
                for key in keys:
                    with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                        os.unlink(self._base + key)
                    self._prune(key)
            self._flush_folders(keys)

    def scan(self, prefix: str = "", after: str = "") -> Iterator[Listed]:
        with disk.explained("list", self.address):
            pending = [self._children(check_prefix(prefix), after)]
            while pending:
                if (key := next(pending[-1], None)) is None:
                    pending.pop()
                elif key in _UNLISTED:
                    continue
                elif key[-1] == "/":
                    pending.append(self._children(key, after))
                elif status := self._status(key):
                    yield Listed(key, status.st_size, _version(status))

    def find(self, keys: Iterable[str], prefixes: Sequence[str]) -> Iterator[Listed]:
        """Looking at each file is several times quicker than listing a folder for each record."""
        with disk.explained("list", self.address):
            for key in keys:
                if status := self._status(check_key(key)):
                    yield Listed(key, status.st_size, _version(status))

    def upload(self, key: str, path: Path) -> None:
        with disk.explained("read", str(path)), path.open("rb") as file:
            self._write([(check_key(key), ANY, iter(partial(file.read, MIB), b""))])

    def download(self, key: str, path: Path) -> bool:
        with disk.explained(f"copy {key} to", str(path)):
            opened = self._open(key)
            if opened is None:
                return False
            with open(opened[0], "rb") as source, disk.replacing(path) as target:
                shutil.copyfileobj(source, target, MIB)
        return True

    def prepare(self) -> None:
        self.guard.fence()
        with disk.explained("write to", self.address), suppress(FileNotFoundError):
            # The folder stays: a full disk would have no room to make it again.
            for path in (self.root / STAGING).iterdir():
                with suppress(IsADirectoryError, FileNotFoundError):
                    path.unlink()

    def _open(self, key: str) -> tuple[int, os.stat_result] | None:
        try:
            # Opening a pipe would wait for a writer, and a link may lead out of the store.
            fd = os.open(self._base + check_key(key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in _NO_OBJECT:
                return None
            raise
        status = os.fstat(fd)
        if stat.S_ISREG(status.st_mode):
            return fd, status
        os.close(fd)
        return None

    def _status(self, key: str) -> os.stat_result | None:
        try:
            return os.lstat(self._base + key)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _children(self, prefix: str, after: str) -> Iterator[str]:
        """A folder's files and folders in key order. A folder sorts with its `/`, as its keys will."""
        try:
            with os.scandir(self._base + prefix) as entries:
                names = (e.name + "/" if e.is_dir(follow_symlinks=False) else e.name for e in entries)
                if prefix <= after:
                    names = (name for name in names if _reaches_past(prefix + name, after))
                return map(prefix.__add__, disk.sort_names(names))
        except (FileNotFoundError, NotADirectoryError):
            return iter(())

    def _write(self, writes: Sequence[tuple[str, str, Iterable[bytes]]]) -> list[str | None]:
        if not writes:
            return []
        self.guard.fence()
        stem = f"{self._base}{STAGING}{os.urandom(12).hex()}-"
        staged = [stem + str(index) for index in range(len(writes))]
        results: list[str | None] = [None] * len(writes)
        try:
            with disk.explained("write to", self.address):
                if not os.path.isdir(self._base + STAGING):
                    disk.make_folder(self.root / STAGING)
                versions = [_stage(path, write[2]) for path, write in zip(staged, writes, strict=True)]
                # Folders are the slow part, so they are made before other writers have to wait.
                for key, _, _ in writes:
                    self._make_parent(key)
                disk.flush(staged, self.address)
                with self._renaming():
                    self.guard.fence()
                    for index, (key, expect, _) in enumerate(writes):
                        if expect == ANY or expect == self._current(key):
                            self._rename(staged[index], key)
                            results[index] = versions[index]
                self._flush_folders(key for key, _, _ in writes)
        finally:
            self._discard([(staged[i], write[0]) for i, write in enumerate(writes) if results[i] is None])
        return results

    def _current(self, key: str) -> str:
        status = self._status(key)
        return _version(status) if status and stat.S_ISREG(status.st_mode) else ABSENT

    def _rename(self, staged: str, key: str) -> None:
        path = self._base + key
        try:
            os.rename(staged, path)
        except FileNotFoundError:  # a delete pruned the folder while it was still empty
            self._make_parent(key)
            os.rename(staged, path)
        except IsADirectoryError:
            os.rmdir(path)  # only an empty one gives way
            os.rename(staged, path)

    def _make_parent(self, key: str) -> None:
        parent = key.rpartition("/")[0]
        while parent:
            try:
                with suppress(FileExistsError):
                    os.mkdir(self._base + parent, 0o755)
                return
            except FileNotFoundError:
                above = self._base + parent.rpartition("/")[0]
                is_broken_link = os.path.islink(above) and not os.path.exists(above)
                if is_broken_link or not os.path.isdir(self.address):
                    raise
                self._make_parent(parent)

    def _discard(self, unwritten: Sequence[tuple[str, str]]) -> None:
        if not unwritten:
            return
        for staged, _ in unwritten:
            with suppress(OSError):
                os.unlink(staged)
        with suppress(OSError), self._renaming():
            for _, key in unwritten:
                self._prune(key)

    def _prune(self, key: str) -> None:
        with suppress(OSError):  # the first folder that is not empty ends it
            while key := key.rpartition("/")[0]:
                with suppress(FileNotFoundError):
                    os.rmdir(self._base + key)

    def _flush_folders(self, keys: Iterable[str]) -> None:
        # All the way up: another writer may have made a parent and not flushed it yet.
        folders = {self._base}
        for key in keys:
            while (key := key.rpartition("/")[0]) and self._base + key not in folders:
                folders.add(self._base + key)
        disk.flush(folders, self.address)

    @contextmanager
    def _renaming(self) -> Iterator[None]:
        """Makes compare-and-rename one step. Each opening locks for itself, so threads take turns too."""
        fd = os.open(self._base + _RENAME_LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough if a fork has copied the descriptor
        finally:
            os.close(fd)


def _stage(path: str, chunks: Iterable[bytes]) -> str:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    try:
        for chunk in chunks:
            while chunk:
                chunk = chunk[os.write(fd, chunk) :]
        # The kernel's own stamp moves once in milliseconds, and inodes are reused: a version could repeat.
        now = time.time_ns()
        try:
            os.utime(fd, ns=(now, now))
        except PermissionError:  # a network mount that maps every file to one owner
            os.fsync(fd)
        return _version(os.fstat(fd))
    finally:
        os.close(fd)


def _version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns:x}-{status.st_size:x}-{status.st_ino:x}"


def _reaches_past(key: str, after: str) -> bool:
    """Whether this file, or something in this folder, sorts after `after`."""
    if key > after:
        return True
    return key.endswith("/") and after.startswith(key)
