"""One request, its line in the log, and the means to answer it well or badly."""

import gzip
import selectors
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from email.message import Message
from http.client import responses

JSON = "application/json"
HTML = "text/html; charset=utf-8"


@dataclass
class Request:
    #: When it arrived, by `time.monotonic`.
    time: float
    method: str
    #: As it was sent, with the query.
    path: str
    #: Names match in any letter case; a missing one gives None.
    headers: Message = field(repr=False)
    #: None until an answer has begun.
    status: int | None = None
    #: Of the body, after compression.
    bytes_sent: int = 0


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    content_type: str = JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Stands for the content where the bytes change without news.
    tag: str | None = None


NOT_FOUND = Reply(404, b'{"detail":"not found"}')


@dataclass
class Exchange:
    request: Request
    connection: socket.socket
    #: Builds the site's full reply, whatever conditions the request sets.
    answer: Callable[[], Reply]
    #: Whether the site compresses for clients that accept it.
    compress: bool
    #: Tells the site that the request is no longer in flight.
    finish: Callable[[], None]
    #: Set once a whole reply has gone out. After anything else the connection is closed.
    reusable: bool = False

    def serve(self) -> None:
        """Answer as a healthy site does."""
        reply = self.answer()
        self.send(replace(reply, status=304, body=b"") if self._is_unchanged(reply) else reply)

    def send(self, reply: Reply) -> None:
        body, headers = reply.body, {"Content-Type": reply.content_type, **reply.headers}
        accepted = "gzip" in self.request.headers.get("Accept-Encoding", "")
        if body and self.compress and accepted and "Content-Encoding" not in headers:
            body, headers["Content-Encoding"] = gzip.compress(body, 6, mtime=0), "gzip"
        if reply.status != 304:
            headers["Content-Length"] = str(len(body))
        if reply.status == 304 or self.request.method == "HEAD":
            body = b""
        # The books are closed first: once the client has the bytes it may read the log or ask again.
        self.request.status, self.request.bytes_sent = reply.status, len(body)
        self.finish()
        self.connection.sendall(_head(reply.status, headers) + b"\r\n" + body)
        self.reusable = True

    def start(self, status: int, headers: Mapping[str, str], *, end_headers: bool = True) -> None:
        """Begin a reply whose body, if any, follows through `write`."""
        self.request.status = status
        self.connection.sendall(_head(status, {**headers, "Connection": "close"}) + b"\r\n" * end_headers)

    def write(self, data: bytes) -> None:
        self.request.bytes_sent += len(data)
        self.connection.sendall(data)

    def wait(self, seconds: float | None) -> None:
        """Sleep, or raise `ConnectionError` as soon as the client hangs up or the site stops."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            if selector.select(seconds):
                raise ConnectionAbortedError

    def _is_unchanged(self, reply: Reply) -> bool:
        if tags := self.request.headers["If-None-Match"]:
            return reply.headers.get("ETag") in (tag.strip() for tag in tags.split(","))
        since = self.request.headers["If-Modified-Since"]
        return since is not None and since == reply.headers.get("Last-Modified")


def _head(status: int, headers: Mapping[str, str]) -> bytes:
    lines = [f"HTTP/1.1 {status} {responses.get(status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "".join(f"{line}\r\n" for line in lines).encode()
