"""What the stores need from a file system: durability, sorted listings and errors in plain words."""

import ctypes
import errno
import fcntl
import heapq
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from mirror_spider.errors import StoreError

#: From this many paths on, one flush of the whole file system is cheaper than one for each.
SYNCFS_FROM = 24
SORTED_RUN = 50_000
#: The start of the name under which `replacing` writes a file.
PARTIAL_PREFIX = ".mirror-spider-partial-"
FULL = (errno.ENOSPC, errno.EDQUOT)

_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None) if sys.platform == "linux" else None
_PACKED_NAME = re.compile("[^\0]+")

_IN_THE_WAY = "A file is where a folder should be, or the reverse. Move it out of the way."
_NO_PERMISSION = "Check the folder's owner and permissions, or run as the user who owns it."
_ADVICE = {
    errno.ENOSPC: "The disk is full. Free some space (or inodes: see `df -i`), then run again.",
    errno.EDQUOT: "The disk quota is used up. Free some space or raise it, then run again.",
    errno.EROFS: "The folder is read-only. Mount it for writing, or choose another.",
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EEXIST: _IN_THE_WAY,
    errno.EISDIR: _IN_THE_WAY,
    errno.ENOTDIR: _IN_THE_WAY,
    errno.ENOTEMPTY: _IN_THE_WAY,
    errno.EXDEV: "A mirror must lie on one file system, with no mounts or links to another inside it.",
    errno.EMFILE: "Raise the limit on open files (`ulimit -n`).",
    errno.EMLINK: "This file system allows too few folders in a folder. Use ext4 or XFS.",
    errno.ENOLCK: "This file system has no locks. Use a local one, or turn locking on for the mount.",
}


def to_store_error(error: OSError, action: str, place: str) -> StoreError:
    path = error.filename2 or error.filename
    detail = f" ({path})" if isinstance(path, str) and path != place else ""
    return StoreError(
        f"Cannot {action} {place}: {error.strerror or error}{detail}.",
        _ADVICE.get(error.errno or 0, "Check the disk and the system's log."),
    )


@contextmanager
def explained(action: str, place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise to_store_error(error, action, place) from error


def flush(paths: Collection[str], root: str) -> None:
    """Make files and folders durable. All lie on the file system of `root`."""
    if len(paths) >= SYNCFS_FROM and _flush_file_system(root):
        return
    for path in paths:
        # A folder may have been emptied and removed since; its parent is then flushed by whoever did that.
        with suppress(FileNotFoundError):
            _fsync(path)
    _flush_drive(root)


def make_folder(path: Path) -> None:
    """Create a folder and its parents, durably."""
    missing = [folder for folder in (path, *path.parents) if not folder.is_dir()]
    for folder in reversed(missing):
        folder.mkdir(0o755, exist_ok=True)
        with suppress(PermissionError):  # a parent may be writable and yet not readable
            flush([str(folder.parent)], str(folder))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole."""
    partial, file = _create_partial(path.parent)
    with file:  # closing it ends the lock, so that comes last
        try:
            yield file
            file.flush()
            flush([str(partial)], str(partial))
            partial.replace(path)
        except BaseException:
            _remove_if_same(file, partial)
            raise


def _create_partial(folder: Path) -> tuple[Path, BinaryIO]:
    """A new, locked file, under the first of some numbered names that no living writer has.

    Random names would pile up after kills. With these, the next writer removes what a killed one has left.
    """
    number = 0
    while True:
        partial = folder / f"{PARTIAL_PREFIX}{number}"
        number += 1
        with suppress(OSError), partial.open("r+b") as left:
            fcntl.flock(left, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove_if_same(left, partial)
        try:
            file = partial.open("xb")
        except FileExistsError:
            continue
        with suppress(OSError):  # on a file system with no locks, nobody removes it either
            fcntl.flock(file, fcntl.LOCK_EX)
        if _is_same(file, partial):
            return partial, file
        file.close()  # another writer removed it before it was locked


def _is_same(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    except FileNotFoundError:
        return False


def _remove_if_same(file: BinaryIO, path: Path) -> None:
    """Once a file has been renamed, its old name may be another writer's."""
    if _is_same(file, path):
        path.unlink()


def sort_names(names: Iterable[str]) -> Iterator[str]:
    """Sort file names in about a byte a character: a list of millions would take three times that."""
    names = iter(names)
    packed = []
    while len(run := sorted(islice(names, SORTED_RUN))) == SORTED_RUN:
        packed.append("\0".join(run))
    if not packed:
        return iter(run)
    return heapq.merge(run, *((match[0] for match in _PACKED_NAME.finditer(text)) for text in packed))


def _fsync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
            raise
    finally:
        os.close(fd)


def _flush_drive(path: str) -> None:
    """On macOS, fsync leaves data in the drive's cache. One full sync then covers all that went before it."""
    if (command := getattr(fcntl, "F_FULLFSYNC", None)) is None:
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.fcntl(fd, command)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # a network share has no such call
            raise
    finally:
        os.close(fd)


def _flush_file_system(root: str) -> bool:
    if _syncfs is None:
        return False
    fd = os.open(root, os.O_RDONLY)
    try:
        code = ctypes.get_errno() if _syncfs(fd) else 0
    finally:
        os.close(fd)
    if code not in (0, errno.ENOSYS, errno.EPERM):  # a sandbox may forbid the call
        raise OSError(code, os.strerror(code))
    return code == 0
