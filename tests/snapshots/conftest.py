import subprocess

import pytest

from mirror_spider.simulator import Registry
from tests.support.library import Library


@pytest.fixture
def registry():
    return Registry(papers=4, citations=2)


@pytest.fixture
def library(tmp_path, registry, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    library = Library(tmp_path / "library", registry)
    library.add(*registry.papers)
    return library


@pytest.fixture
def openssl(tmp_path):
    def run(*arguments, check=True):
        return subprocess.run(
            ["openssl", *map(str, arguments)], cwd=tmp_path, check=check, capture_output=True
        )

    return run


@pytest.fixture
def key_pair(tmp_path, openssl):
    def make(name):
        openssl("genpkey", "-algorithm", "ed25519", "-out", f"{name}.pem")
        openssl("pkey", "-in", f"{name}.pem", "-pubout", "-out", f"{name}.pub")
        return tmp_path / f"{name}.pem", tmp_path / f"{name}.pub"

    return make
