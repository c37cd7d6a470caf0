"""Running the command in a process of its own, as a user would."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from mirror_spider.config import Config
from mirror_spider.pith import Kind
from mirror_spider.run.context import Context
from mirror_spider.simulator import Registry, Site
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import classify, key_for
from tests.support import forking

COMMAND = str(Path(sys.executable).with_name("mirror-spider"))
FETCHING = ("sync", "backfill", "follow", "audit", "check")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def counts(self):
        """The counts that are not zero."""
        return {name: count for name, count in self.json["counts"].items() if count}

    @property
    def reasons(self):
        return sorted(problem["reason"] for problem in self.json["problems"])


def start(*arguments, cwd=None, env=None, program=COMMAND, installed=False, **options):
    """Gives a Popen. A test of start-up itself asks for the `installed` executable."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    popen = subprocess.Popen if installed else forking.popen
    return popen([str(program), *map(str, arguments)], cwd=cwd, env=environment, **(pipes | options))


def finish(process, code=0, stdin=None):
    """Wait for a command. It must end with `code` (None for any), and never with a traceback."""
    try:
        out, err = process.communicate(stdin, timeout=240)
    finally:
        process.kill()
    result = Result(process.returncode, out.decode(), err.decode())
    assert "Traceback" not in result.err and "Internal error" not in result.err, result.err
    assert code in (None, result.code), f"exit {result.code}\n{result.out}\n{result.err}"
    return result


def run(*arguments, code=0, stdin=None, **options):
    options |= {} if stdin is None else {"stdin": subprocess.PIPE}
    return finish(start(*arguments, **options), code, stdin)


def obey_permissions():
    """In the child: root gives up its right to read and write anywhere."""
    drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
    for capability in (dac_override, dac_read_search):
        if os.geteuid() == 0 and ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0):
            os._exit(1)


class Mirror:
    """A mirror in a folder or a bucket, with the options that every command on it needs.

    Commands get `--json` unless `text=True`, and `--rate 0` and the source unless the test gives its own.
    """

    def __init__(self, home, registry=None, source=None, bucket=None, program=COMMAND):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.folder, self.state = home, home / "mirror", home / "state"
        self.source, self.program = source, program
        self.where = list(bucket.args) if bucket else ["--to", self.folder]
        self.store = bucket.store() if bucket else FolderStore(self.folder)
        self.trust = [registry.key.write_trust_file(home / "key.json")] if registry else []

    def arguments(self, command, *given, text=False):
        arguments = [command, *self.where, *([] if text else ["--json"])]
        if self.state:  # None stands for the default
            arguments += ["--state", self.state]
        for file in self.trust:
            arguments += ["--trust", file]
        if command in FETCHING:
            arguments += ["--rate", "0"]
            if self.source and command != "follow" and "--source" not in given:
                arguments += ["--source", self.source.url]
        return [*arguments, *given]

    def run(self, command, *given, text=False, **options):
        options.setdefault("program", self.program)
        return run(*self.arguments(command, *given, text=text), cwd=self.home, **options)

    def start(self, command, *given, text=False, **options):
        options.setdefault("program", self.program)
        return start(*self.arguments(command, *given, text=text), cwd=self.home, **options)

    def context(self, command, **options):
        """For a command that is called in this process, on the folder."""
        settings = {"to": str(self.folder), "trust": list(map(str, self.trust))}
        if self.state:
            settings["state"] = str(self.state)
        return Context.begin(command, Config.model_validate(settings | {"rate": 0} | options))

    def move(self, folder):
        self.folder = self.folder.rename(folder)
        self.where, self.store = ["--to", folder], FolderStore(folder)

    def bundle(self, paper):
        return self.store.read(key_for(Kind.BUNDLE, paper.number))

    def keys(self, prefix=""):
        return [item.key for item in self.store.scan(prefix)]

    def held(self, role=Kind.BUNDLE):
        """The names of the stored objects with a role."""
        return {found[1] for found in map(classify, self.keys()) if found and found[0] == role}


@pytest.fixture
def registry():
    return Registry(papers=8)


@pytest.fixture
def origin(registry):
    with Site(registry) as site:
        yield site


@pytest.fixture
def mirror(tmp_path, registry, origin):
    return Mirror(tmp_path, registry, origin)
