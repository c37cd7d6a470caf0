"""Running `serve`, and asking it."""

import json
import signal
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection
from urllib.parse import urlsplit

from mirror_spider.net.resolver import RESOLVER_PATH
from tests.support.cli import finish


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes


class Server:
    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url).hostname, urlsplit(url).port
        #: What it logged, once it has stopped.
        self.log = None

    def ask(self, path, method="GET", **headers):
        with closing(HTTPConnection(*self.address, timeout=60)) as connection:
            connection.request(
                method, path, headers={name.replace("_", "-"): value for name, value in headers.items()}
            )
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def resolve(self, arxiv):
        """The number, or else the status."""
        reply = self.ask(f"{RESOLVER_PATH}?arxiv={arxiv}&json=true")
        return json.loads(reply.body)["pith_number"] if reply.status == 200 else reply.status


@contextmanager
def serving(mirror, *options, stop=signal.SIGTERM):
    process = mirror.start("serve", "--port", "0", *options)
    try:
        server = Server(json.loads(process.stdout.readline())["url"])
        yield server
    finally:
        process.send_signal(stop)
        result = finish(process, 128 + stop)
    server.log = result.err
