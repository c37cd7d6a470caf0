"""`serve` streams large files, and outlasts clients that never finish a request or never read."""

import gzip
import hashlib
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from http.client import IncompleteRead
from pathlib import Path

import pytest

from mirror_spider.limits import MIB
from mirror_spider.mirror.descriptor import Descriptor
from mirror_spider.pith import Kind
from mirror_spider.store.folder import FolderStore
from mirror_spider.store.layout import DESCRIPTOR, FEED_FILES, key_for
from tests.support.serving import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PACK = random.Random(0).randbytes(8 * MIB)
PACK_KEY = f"{FEED_FILES}{hashlib.sha256(PACK).hexdigest()}.pack.zst"
BUNDLE, BUNDLE_KEY = b" " * MIB, key_for(Kind.BUNDLE, "A" * 26)
PROGRAM = """
import resource, sys, threading
from dataclasses import replace
from pathlib import Path
from mirror_spider.config import Config
from mirror_spider.errors import StoreError
from mirror_spider.limits import LIMITS
from mirror_spider.store.base import Opened
from mirror_spider.store.folder import FolderStore
from mirror_spider.web.server import run_server

class Faulty(FolderStore):
    def open(self, key):
        if key == "index.html":
            print("hanging", flush=True)
            threading.Event().wait()
        if key == "changes.atom":
            return Opened(2**20, "", fail, lambda: None)
        return super().open(key)

def fail(count):
    raise StoreError("The bucket hung up.")

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
config, limits = Config(to=sys.argv[1], port=0), replace(LIMITS, client_seconds=float(sys.argv[2]))
sys.exit(128 + run_server(Faulty(Path(config.to)), config, lambda url: print(url, flush=True), limits))
"""


@contextmanager
def running(folder, patience, log=""):
    store = FolderStore(folder)
    descriptor = Descriptor(mirror_id="m", layout="full").encode()
    for key, body in ((DESCRIPTOR, descriptor), (PACK_KEY, PACK), (BUNDLE_KEY, BUNDLE)):
        store.put(key, body)
    command = [sys.executable, "-c", PROGRAM, folder, str(patience)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process.stdout.readline().strip()), process
            process.terminate()
            assert (process.communicate(timeout=60)[1], process.returncode) == (log, 128 + signal.SIGTERM)
        finally:
            process.kill()


@pytest.fixture
def connect():
    with ExitStack() as clients:

        def connect(server, request):
            client = clients.enter_context(socket.create_connection(server.address, timeout=60))
            client.sendall(request.encode())
            return client

        yield connect


def get(key):
    return f"GET /{key} HTTP/1.1\r\nHost: mirror\r\n\r\n"


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


@pytest.mark.slow
def test_it_streams_and_keeps_answering_whoever_stalls(tmp_path, connect):
    log = "Cannot finish sending changes.atom: The bucket hung up.\n"
    with running(tmp_path, patience=600, log=log) as (server, process):
        with pytest.raises(IncompleteRead):
            server.ask("/changes.atom", Accept_Encoding="gzip")
        pack, bundle = server.ask(f"/{PACK_KEY}"), server.ask(f"/{BUNDLE_KEY}", Accept_Encoding="gzip")
        assert (pack.body, gzip.decompress(bundle.body)) == (PACK, BUNDLE)
        assert pack.headers["ETag"] == f'"{hashlib.sha256(PACK).hexdigest()[:32]}"'
        assert server.ask(f"/{PACK_KEY}", "HEAD").headers["Content-Length"] == str(len(PACK))
        assert server.ask(f"/{BUNDLE_KEY}", If_None_Match=bundle.headers["ETag"]).status == 304

        before = peak_memory(process)
        for client in [connect(server, get(PACK_KEY)) for _ in range(40)]:
            assert client.recv(12) == b"HTTP/1.1 200"
        for _ in range(230):
            connect(server, "GET / HTTP/1.1\r\nHost: mi")
        assert b" 400 " in connect(server, "GET / HTTP/1.1\r\nnot a header\r\n\r\n").recv(100)
        assert server.ask(f"/{PACK_KEY}").body == PACK
        assert peak_memory(process) - before < 8 * len(PACK)


@pytest.mark.slow
def test_it_drops_who_stalls_and_stops_though_the_store_hangs(tmp_path, connect):
    with running(tmp_path, patience=2) as (server, process):
        reader = connect(server, get(PACK_KEY))
        assert reader.recv(12) == b"HTTP/1.1 200"
        for client in [connect(server, request) for request in ("", "GET / HT", get("healthz") + "GET / HT")]:
            while client.recv(MIB):
                pass
        while any(file.resolve().suffix == ".zst" for file in Path(f"/proc/{process.pid}/fd").iterdir()):
            time.sleep(0.05)
        assert sum(map(len, iter(lambda: reader.recv(MIB), b""))) < len(PACK)

        connect(server, get("index.html"))
        assert process.stdout.readline() == "hanging\n"
