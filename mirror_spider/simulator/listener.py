"""A small threaded HTTP/1.1 server that leaves every byte of a reply to its caller."""

import socket
import socketserver
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from mirror_spider.simulator.exchange import Request

#: Answers a request on a connection, and says whether the connection can be used again.
Responder = Callable[[Request, socket.socket], bool]


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, port: int, ssl_context: ssl.SSLContext | None, respond: Responder) -> None:
        self.respond = respond
        self.accepted = 0
        #: What went wrong in the simulator or a callback, as opposed to on the wire.
        self.errors: list[BaseException] = []
        self._ssl_context = ssl_context
        self._open: set[socket.socket] = set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True)
        super().__init__(("127.0.0.1", port), _Handler)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()
        for connection in self._open.copy():
            # Go beneath TLS, whose state belongs to the connection's own thread.
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = self.socket.accept()
        self.accepted += 1
        if self._ssl_context:
            # The first read then does the handshake, so a silent client holds up only its own thread.
            connection = self._ssl_context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self._open.add(connection)
        return connection, address

    def close_request(self, request: Any) -> None:
        self._open.discard(request)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        if error and not isinstance(error, OSError):
            self.errors.append(error)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        request = Request(time.monotonic(), self.command, self.path, self.headers)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.server.respond(request, self.connection):
            self.close_connection = True

    # Writes are refused, but they belong in the log.
    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing: the site keeps the log."""
