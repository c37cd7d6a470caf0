"""The earlier releases, taken from this checkout's history, to write the data that today's code must open.

old = first_release.mirror(tmp_path / "old", registry, origin)   # a Mirror whose commands it runs
mirror.run("status", program=first_release.command)              # one command on any mirror
"""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.cli import Mirror

FIRST_RELEASE = "288337adac06c707536048347b13cddff62ac89d"
SECOND_RELEASE = "a4fd84e76f94d7c8ae3dade13fc3b48b8363e118"
CHECKOUT = Path(__file__).parents[2]

# Python looks in a script's own folder first, so this finds the release and not the installed package.
_SCRIPT = """\
#!{python}
import os

import mirror_spider
from mirror_spider.cli.app import main

assert os.path.samefile(mirror_spider.__path__[0], {package!r})
if __name__ == "__main__":
    main()
"""


class Release:
    """It runs on this interpreter, with today's libraries."""

    def __init__(self, archive, folder):
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        package = folder / "mirror_spider"
        (folder / "settings").rename(package / "settings")
        #: `python -c` imports the release when it runs in this folder.
        self.folder = folder
        self.command = folder / "mirror-spider"
        self.command.write_text(_SCRIPT.format(python=sys.executable, package=str(package)))
        self.command.chmod(0o755)

    def mirror(self, *arguments, **options):
        return Mirror(*arguments, program=self.command, **options)


def unpack(commit, tmp_path_factory):
    command = ["git", "archive", commit, "mirror_spider", "settings"]
    try:
        archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a checkout whose history has the release {commit[:7]}")
    return Release(archive, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def first_release(escape_log, tmp_path_factory):
    return unpack(FIRST_RELEASE, tmp_path_factory)


@pytest.fixture(scope="session")
def second_release(escape_log, tmp_path_factory):
    return unpack(SECOND_RELEASE, tmp_path_factory)


@pytest.fixture(params=["first_release", "second_release"])
def release(request):
    return request.getfixturevalue(request.param)
