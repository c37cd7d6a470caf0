"""A file that is replaced in one step, as snapshots, the metrics and --export are."""

import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

from mirror_spider.store.disk import replacing

KILLED_WRITER = """
import os, pathlib, signal, sys
from mirror_spider.store.disk import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"cut short, and longer than what follows")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_snapshot_leaves_a_file_with_a_similar_name_alone(mirror, registry):
    mirror.run("sync", registry.papers[0].number)
    other = mirror.home / "s.txt.partial"
    other.write_text("mine")
    mirror.run("snapshot", "s.txt")
    assert other.read_text() == "mine"


def test_two_writers_do_not_share_a_file(tmp_path):
    path = tmp_path / "file"
    with replacing(path) as first:
        first.write(b"first")
        with replacing(path) as second:
            second.write(b"the second")
        assert path.read_bytes() == b"the second"
    assert contents(tmp_path) == {"file": b"first"}


def test_what_killed_writers_leave_does_not_pile_up(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    for _ in range(3):
        assert subprocess.call([sys.executable, "-c", KILLED_WRITER, path]) == -signal.SIGKILL
        assert path.read_bytes() == b"old" and len(contents(tmp_path)) == 2
    with replacing(path) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"file": b"new"}


def test_a_writer_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "file"):
        raise KeyboardInterrupt
    assert contents(tmp_path) == {}


def test_it_works_on_a_file_system_with_no_locks(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    test_two_writers_do_not_share_a_file(tmp_path)
