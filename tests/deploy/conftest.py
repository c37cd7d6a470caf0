import os
import shutil
import subprocess

import pytest

from tests.support.nginx import find_nginx


def _require(found, name):
    if found is None:
        message = f"no {name} on PATH; .ci/install-tools puts one in .tools/bin"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    return found


@pytest.fixture
def validate():
    """Runs a validator, which must pass, and gives all that it printed."""

    def run(program, *arguments):
        command = [_require(shutil.which(program), program), *map(str, arguments)]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run


@pytest.fixture
def needs_nginx():
    _require(find_nginx(), "nginx")
