"""The life of `serve`: listen, answer until a signal comes, stop."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import closing

from aiohttp import web

from mirror_spider.errors import UsageError
from mirror_spider.mirror.descriptor import require_descriptor
from mirror_spider.store.base import Store
from mirror_spider.text import printable
from mirror_spider.web.routes import Routes

#: For replies under way when the signal comes.
_GRACE_SECONDS = 2.0


def serve(store: Store, host: str, port: int, on_ready: Callable[[str], None]) -> int:
    """Serve a mirror until SIGTERM or SIGINT, and give the signal's number. `on_ready` gets the base URL."""
    require_descriptor(store)
    with _listen(host, port) as listener, closing(Routes(store)) as routes:
        return asyncio.run(_run(routes.application(), listener, on_ready))


async def _run(app: web.Application, listener: socket.socket, on_ready: Callable[[str], None]) -> int:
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
    try:
        await web.SockSite(runner, listener).start()
        host, port = listener.getsockname()[:2]
        on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
        return await signals.get()
    finally:
        await runner.cleanup()


def _listen(host: str, port: int) -> socket.socket:
    """One socket, so that port 0 means one port even for a name with several addresses."""
    if not 0 <= port <= 65535:
        raise UsageError(f"{port} is not a port.", "Give --port from 1 to 65535, or 0 for any free one.")
    try:
        # IPv4 sorts first, and is what more clients can reach.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "that is not a host's name"
        raise UsageError(
            f"Cannot listen on {printable(host)!r}, port {port}: {cause.partition(' (')[0]}.",
            "--host must be an address of this machine, and --port a free port; 0 picks one.",
        ) from None


def _without_traceback(record: logging.LogRecord) -> bool:
    """aiohttp logs one for each request that is not HTTP, which anyone can send."""
    if record.exc_info:
        record.msg, record.args = f"{record.getMessage()}: {printable(repr(record.exc_info[1]), 200)}", ()
        record.exc_info = None
    return True
