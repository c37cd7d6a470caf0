"""A real forward proxy on loopback, and sites that a run does not exempt from it."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from mirror_spider.simulator import Site
from mirror_spider.simulator.listener import Server
from tests.support.nginx import free_port

#: Still loopback, but not 127.0.0.1, which never goes through a proxy.
ELSEWHERE = "127.0.0.2"


@dataclass
class Proxy:
    address: str
    log: Path

    def requests(self):
        return re.findall(r"Request \(file descriptor \d+\): (\w+ \S+)", self.log.read_text())


@pytest.fixture
def tinyproxy(tmp_path):
    """Starts one, with further lines of configuration."""
    if not shutil.which("tinyproxy"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no tinyproxy on PATH; see .ci/install-tools")
    with ExitStack() as stack:

        def start(*lines):
            port = free_port()
            settings, log = tmp_path / f"proxy-{port}.conf", tmp_path / f"proxy-{port}.log"
            own = [f"Port {port}", "Listen 127.0.0.1", f'LogFile "{log}"', "LogLevel Info", "Timeout 60"]
            settings.write_text("\n".join([*own, *lines, ""]))
            process = subprocess.Popen(["tinyproxy", "-d", "-c", settings])
            stack.callback(process.wait)
            stack.callback(process.kill)
            while not (log.exists() and "Accepting connections" in log.read_text()):
                assert process.poll() is None, "tinyproxy did not start"
                time.sleep(0.01)
            return Proxy(f"127.0.0.1:{port}", log)

        yield start


@pytest.fixture
def site_elsewhere(registry, monkeypatch):
    try:
        socket.create_server((ELSEWHERE, 0)).close()
    except OSError:
        pytest.skip(f"this system has no {ELSEWHERE}")
    bind = Server.server_bind

    def bind_elsewhere(server):
        server.server_address = (ELSEWHERE, 0)
        bind(server)

    with ExitStack() as stack:

        def start(**options):
            with monkeypatch.context() as patch:
                patch.setattr(Server, "server_bind", bind_elsewhere)
                site = Site(registry, **options)
            site.host, site.url = (text.replace("127.0.0.1", ELSEWHERE) for text in (site.host, site.url))
            return stack.enter_context(site)

        yield start
