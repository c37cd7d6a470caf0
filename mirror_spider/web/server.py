"""The life of `serve`: listen, answer until a signal comes, stop."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.mirror.opening import require_descriptor
from mirror_spider.store.base import Store
from mirror_spider.text import printable
from mirror_spider.web.clients import Clients
from mirror_spider.web.routes import Routes

#: For replies under way when the signal comes.
_GRACE_SECONDS = 2.0


@dataclass(frozen=True)
class Serving:
    """What `serve` prints once it listens."""

    store: str
    url: str


def run_server(store: Store, config: Config, on_ready: Callable[[str], None], limits: Limits = LIMITS) -> int:
    """Serve a mirror until SIGTERM or SIGINT, and give the signal's number. `on_ready` gets the base URL.

    The process must end soon after.
    """
    mirror_id = require_descriptor(store, config).mirror_id
    clients = Clients(limits)
    with (
        _listen(config.host, config.port) as listener,
        closing(Routes(store, config, mirror_id, clients, limits)) as routes,
    ):
        number = asyncio.run(_run(routes.application(), listener, clients, on_ready))
    # Python waits at exit for every pool's threads, so a store that hangs would keep a stopped server alive.
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    return number


async def _run(
    app: web.Application, listener: socket.socket, clients: Clients, on_ready: Callable[[str], None]
) -> int:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, int(number))
    log = logging.getLogger(__name__)
    log.addFilter(_without_traceback)
    runner = web.AppRunner(
        app,
        logger=log,
        access_log=None,
        auto_decompress=False,
        # A client that gave up must not keep its place in the queue for a slow store.
        handler_cancellation=True,
        shutdown_timeout=_GRACE_SECONDS,
    )
    await runner.setup()
    assert runner.server
    accepting = asyncio.create_task(clients.accept(listener, runner.server))
    try:
        host, port = listener.getsockname()[:2]
        on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        return await signals.get()
    finally:
        accepting.cancel()
        await runner.cleanup()


def _listen(host: str, port: int) -> socket.socket:
    """One socket, so that port 0 means one port even for a name with several addresses."""
    if not 0 <= port <= 65535:
        raise UsageError(f"{port} is not a port.", "Give --port from 1 to 65535, or 0 for any free one.")
    try:
        # IPv4 sorts first, and is what more clients can reach.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=both, backlog=socket.SOMAXCONN)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "that is not a host's name"
        raise UsageError(
            f"Cannot listen on {printable(host)!r}, port {port}: {cause.partition(' (')[0]}.",
            "--host must be an address of this machine, and --port a free port; 0 picks one.",
        ) from None


def _without_traceback(record: logging.LogRecord) -> bool:
    """aiohttp logs one for each request that is not HTTP. Anyone can send those, so only `-v` shows them."""
    if record.exc_info:
        is_the_clients = isinstance(record.exc_info[1], HttpProcessingError | ConnectionError)
        if is_the_clients and not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
            return False
        record.msg, record.args = f"{record.getMessage()}: {printable(repr(record.exc_info[1]), 200)}", ()
        record.exc_info = None
    return True
