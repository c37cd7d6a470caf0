"""Ways for a site to go wrong. Call one and pass the result to `Site.fail`.

A fault is any function of an `Exchange`, so a test can write its own.
"""

import itertools
import struct
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from mirror_spider.simulator import metadata
from mirror_spider.simulator.exchange import HTML, JSON, Exchange, Reply, Request
from mirror_spider.simulator.forgery import forge
from mirror_spider.simulator.paper import Paper
from mirror_spider.simulator.site_replies import resolver_reply

Fault = Callable[[Exchange], None]

_MIB = 1024 * 1024


# Whole replies that are wrong


def status(code: int, headers: Mapping[str, str] | None = None, *, retry_after: int | str = "") -> Fault:
    """An empty reply. `retry_after` is a number of seconds or an HTTP date."""
    extra = {"Retry-After": str(retry_after)} if retry_after != "" else {}
    return _always(Reply(code, content_type="text/plain", headers={**(headers or {}), **extra}))


def body(content: bytes, content_type: str = JSON, headers: Mapping[str, str] | None = None) -> Fault:
    return _always(Reply(200, content, content_type, headers or {}))


def login_page() -> Fault:
    """What a firewall sends in place of the document, with status 200."""
    return body(b"<!doctype html><title>Sign in</title><form><input type=password></form>", HTML)


def changed(change: Callable[[bytes], bytes]) -> Fault:
    """The true reply, validators included, with its body passed through `change`."""

    def fault(exchange: Exchange) -> None:
        reply = exchange.answer()
        exchange.send(replace(reply, body=change(reply.body)) if reply.status == 200 else reply)

    return fault


def forged() -> Fault:
    """A forgery in place of each document. Other replies stay true, so this can cover a whole site."""

    def change(raw: bytes) -> bytes:
        try:
            return forge(raw)
        except ValueError:
            return raw

    return changed(change)


def padded(factor: int = 5) -> Fault:
    """The true document, brought to `factor` times its size with white space."""
    return changed(lambda raw: raw.ljust(factor * len(raw)))


def gzip_bomb(mebibytes: int = 256) -> Fault:
    """A valid gzip body that unpacks to a thousand times its size."""
    block = b" " * _MIB
    packer = zlib.compressobj(9, wbits=-15)
    # After a full flush a block stands alone, so it is compressed once and repeated.
    packed = packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH)
    checksum = 0
    for _ in range(mebibytes):
        checksum = zlib.crc32(block, checksum)
    header = b"\x1f\x8b\x08" + bytes(7)
    trailer = struct.pack("<II", checksum, mebibytes * _MIB % 2**32)
    return body(header + packed * mebibytes + packer.flush() + trailer, JSON, {"Content-Encoding": "gzip"})


def wrong_paper(paper: Paper) -> Fault:
    """A resolver that names this paper, whichever was asked for."""
    return _always(resolver_reply(paper))


def unreadable_resolver() -> Fault:
    """A resolver whose replies are JSON of a form that nobody expected."""
    return body(b'{"matches":[{"handle":17}]}')


def oai_error(code: str) -> Fault:
    """One of OAI-PMH's errors, such as `badResumptionToken`. They come with status 200."""
    return _always(metadata.oai_error(code))


def cut_page() -> Fault:
    """An OAI-PMH page that ends after its first record, in a reply that HTTP calls whole."""
    return changed(lambda raw: b"".join(raw.partition(b"</record>")[:2]))


# Redirects


def redirect(url: str, code: int = 302, *, keep_path: bool = False) -> Fault:
    """To `url` or, with `keep_path`, to the requested path under it."""

    def fault(exchange: Exchange) -> None:
        location = url.rstrip("/") + exchange.request.path if keep_path else url
        exchange.send(Reply(code, headers={"Location": location}))

    return fault


def redirect_loop(*, fresh_urls: bool = False) -> Fault:
    """Back to the same address or, with `fresh_urls`, to it with a query that never repeats."""
    hops = itertools.count(1)

    def fault(exchange: Exchange) -> None:
        path = exchange.request.path
        location = f"{path.partition('?')[0]}?hop={next(hops)}" if fresh_urls else path
        exchange.send(Reply(302, headers={"Location": location}))

    return fault


# Replies that never end, or end too soon


def endless_body() -> Fault:
    def fault(exchange: Exchange) -> None:
        exchange.start(200, {"Content-Type": JSON})
        while True:
            exchange.write(b" " * 65536)

    return fault


def endless_headers() -> Fault:
    def fault(exchange: Exchange) -> None:
        exchange.start(200, {"Content-Type": JSON}, end_headers=False)
        for index in itertools.count():
            exchange.write(f"X-Filler-{index}: {'x' * 1000}\r\n".encode())

    return fault


def slow_drip(interval: float = 0.1, chunk: int = 1) -> Fault:
    """The true reply, `chunk` bytes every `interval` seconds."""

    def fault(exchange: Exchange) -> None:
        content = _start_true_reply(exchange)
        for offset in range(0, len(content), chunk):
            exchange.wait(interval)
            exchange.write(content[offset : offset + chunk])

    return fault


def cut_connection(after: int | None = None) -> Fault:
    """Promise the true reply, and hang up after so many bytes of its body; by default, half."""

    def fault(exchange: Exchange) -> None:
        content = _start_true_reply(exchange)
        exchange.write(content[: len(content) // 2 if after is None else after])

    return fault


def hang_up() -> Fault:
    """Close the connection without a word."""
    return lambda exchange: exchange.finish()


def hang() -> Fault:
    """Say nothing until the client gives up."""
    return lambda exchange: exchange.wait(None)


# True replies, at a time of the test's choosing


def delay(seconds: float) -> Fault:
    def fault(exchange: Exchange) -> None:
        exchange.wait(seconds)
        exchange.serve()

    return fault


def callback(function: Callable[[Request], object]) -> Fault:
    """Call `function` in the request's thread, and then answer."""

    def fault(exchange: Exchange) -> None:
        function(exchange.request)
        exchange.serve()

    return fault


class Gate:
    """A fault that holds requests until `release`, and from then on lets all through."""

    def __init__(self) -> None:
        self._arrivals = 0
        self._arrived = threading.Condition()
        self._open = threading.Event()

    def __call__(self, exchange: Exchange) -> None:
        with self._arrived:
            self._arrivals += 1
            self._arrived.notify_all()
        while not self._open.is_set():
            exchange.wait(0.01)
        exchange.serve()

    def wait(self, count: int = 1, timeout: float = 60) -> None:
        """Return once so many requests have reached the gate, or raise `TimeoutError`."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._arrivals >= count, timeout):
                raise TimeoutError(f"{self._arrivals} of {count} requests reached the gate")

    def release(self) -> None:
        self._open.set()


def _always(reply: Reply) -> Fault:
    return lambda exchange: exchange.send(reply)


def _start_true_reply(exchange: Exchange) -> bytes:
    reply = exchange.answer()
    headers = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
    exchange.start(reply.status, {**headers, **reply.headers})
    return reply.body
