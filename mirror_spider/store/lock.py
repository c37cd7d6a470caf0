"""One writer to a mirror: a file lock for a folder, a lease for S3.

A lock carries a note on its holder, for the run that is turned away. The note never holds the host's name:
a killed run cannot remove it, and the store may be copied or served whole.
"""

import fcntl
import hashlib
import json
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mirror_spider.errors import LockedError
from mirror_spider.limits import KIB, LIMITS
from mirror_spider.store import disk
from mirror_spider.text import printable, timestamp

#: Linux draws this random number at each start.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Lock(ABC):
    @abstractmethod
    def valid_until(self) -> float:
        """The time, in epoch seconds, until which a write may begin. 0 once the lock is lost."""

    @abstractmethod
    def check(self) -> None:
        """Raise `LockedError` if a write may not begin now. Cheap, but it waits where the store would."""

    @abstractmethod
    def release(self) -> None:
        """Give the lock up. Never raises, and may be repeated."""


def file_lock(path: Path, what: str) -> Lock:
    """Lock a file, creating it and its folder. `what` names what it guards, as in "the state folder /x"."""
    with disk.explained("lock", what):
        disk.make_folder(path.parent)
        return _FileLock(str(path), what)


def this_run(now: float) -> dict[str, Any]:
    """What a lock says about its holder, for the run that is turned away."""
    return {"machine": _this_machine(), "pid": os.getpid(), "since": timestamp(now)}


def _this_machine() -> str | None:
    """A token by which a machine knows its own notes. The boot id keeps others from guessing the name in it."""
    try:
        boot_id = _BOOT_ID.read_text()
    except OSError:
        return None
    return hashlib.sha256(os.fsencode(boot_id + socket.gethostname())).hexdigest()[:16]


def read_note(body: bytes) -> dict[str, Any]:
    try:
        note = json.loads(body[: 16 * KIB])
    except (ValueError, RecursionError):
        return {}
    return note if isinstance(note, dict) else {}


def held_by(note: Mapping[str, Any], what: str, advice: str = "") -> LockedError:
    """The error for a run that finds the lock taken. `note` comes from the store, and may hold anything."""
    holder = []
    if "pid" in note:
        holder.append(f"process {printable(str(note['pid']), 100)}")
    if note.get("machine"):
        is_this_machine = note["machine"] == _this_machine()
        holder.append(f"on {socket.gethostname()}" if is_this_machine else "on another machine")
    if "since" in note:
        holder.append(f"since {printable(str(note['since']), 100)}")
    cause = f"Another run holds {what}: {' '.join(holder)}." if holder else f"Another run holds {what}."
    return LockedError(cause, f"Let it finish, or wait for it with --wait-lock AGE. {advice}".strip())


class _FileLock(Lock):
    """Dies with the process. The file stays: removing it would let two runs lock two files."""

    def __init__(self, path: str, what: str) -> None:
        self._path = path
        self._what = what
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        _open_locks.add(self)
        try:
            self._take()
        except BaseException:
            self.close()
            raise

    def _take(self) -> None:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise held_by(read_note(os.pread(self._fd, KIB, 0)), self._what) from None
        self._file = os.fstat(self._fd)
        with suppress(OSError):  # the note is optional: a full disk must not keep a run from freeing space
            os.ftruncate(self._fd, 0)
            os.write(self._fd, json.dumps(this_run(time.time())).encode())

    def valid_until(self) -> float:
        # A file lock has no end, but a worker process must stop soon after the run that holds it has died.
        return time.time() + LIMITS.file_lock_seconds if self._is_held() else 0.0

    def check(self) -> None:
        if not self._is_held():
            raise LockedError(
                f"This run no longer holds {self._what}.",
                f"If {self._path} was removed while it ran, run again.",
            )

    def release(self) -> None:
        if self in _open_locks:
            with suppress(OSError):
                os.ftruncate(self._fd, 0)
        self.close()

    def close(self) -> None:
        """Close the file and leave its note, which may be another process's."""
        with suppress(KeyError, OSError):
            _open_locks.remove(self)
            os.close(self._fd)

    def _is_held(self) -> bool:
        try:
            return self in _open_locks and os.path.samestat(os.stat(self._path), self._file)
        except OSError:
            return False


_open_locks: set[_FileLock] = set()


def _close_in_child() -> None:
    # A forked child shares the lock, and would keep it alive after its parent's death.
    for lock in list(_open_locks):
        lock.close()


os.register_at_fork(after_in_child=_close_in_child)
