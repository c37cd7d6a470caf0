import os
import runpy
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent
GUARD = ROOT / "tests/support/guard"

pytest_plugins = ["tests.support.cli", "tests.support.feeds", "tests.support.release", "tests.support.s3"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def escape_log(tmp_path_factory):
    """Cut the tests off from the user's settings, and from every host but loopback."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "MIRROR_SPIDER_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command would compile the package again
    log = tmp_path_factory.mktemp("guard") / "escapes"
    log.touch()
    os.environ.update(
        TEST_ESCAPE_LOG=str(log),
        PYTHONPATH=str(GUARD),
        XDG_CONFIG_HOME=str(tmp_path_factory.mktemp("config-home")),
        AWS_ACCESS_KEY_ID="dummy-access-key",
        AWS_SECRET_ACCESS_KEY="dummy-secret-key",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    return log


@pytest.fixture(autouse=True)
def stays_on_loopback(escape_log, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
    yield
    escapes = escape_log.read_text()
    escape_log.write_text("")
    assert not escapes, f"the test tried to reach beyond loopback:\n{escapes}"


@pytest.fixture(scope="session")
def pith_data():
    """Real and conformance documents, which are kept outside this repository."""
    folder = Path(os.environ.get("PITH_TEST_DATA", ROOT.parent / "shared/pith"))
    if not (folder / "samples").is_dir():
        message = f"no Pith test data in {folder}; set PITH_TEST_DATA"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    return folder
