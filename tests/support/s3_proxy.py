"""A faulty proxy in front of an S3 server.

    proxy.fail(Fault.SLOW_DOWN, method="PUT", key="bundle.json", times=3)
    proxy.heal()

The Host header and the path pass unchanged, so signatures stay valid.
"""

import re
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import formatdate
from enum import StrEnum
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from mirror_spider.limits import LIMITS


class Fault(StrEnum):
    INTERNAL_ERROR = "internal-error"  # 500
    SLOW_DOWN = "slow-down"  # 503
    EXPIRED_TOKEN = "expired-token"
    ACCESS_DENIED = "access-denied"
    WRONG_KEY = "wrong-key"
    NO_BUCKET = "no-bucket"
    WRONG_REGION = "wrong-region"
    CLOCK_SKEW = "clock-skew"
    FULL = "full"
    CAP_EXCEEDED = "cap-exceeded"  # 403, as Backblaze answers at a spending cap
    NO_UPLOAD = "no-upload"  # 404, as AWS answers for an upload in parts that is complete or aborted
    CONFLICT = "conflict"  # 409, as AWS answers when conditional writes overlap
    REFUSE_CONDITIONS = "refuse-conditions"  # 501 for a conditional write
    IGNORE_CONDITIONS = "ignore-conditions"  # a conditional write always succeeds
    UNQUOTED_ETAGS = "unquoted-etags"  # 412 for any If-Match in quotes, as Ceph answers
    NEEDS_MD5 = "needs-md5"  # 400 for a PUT with no Content-MD5, as AWS answers under Object Lock
    NO_BACKEND = "no-backend"  # a router's bare 404
    LOST_REPLY = "lost-reply"  # the server acts, and the connection is then cut
    CUT_BODY = "cut-body"  # half of the reply's body arrives
    LOGIN_PAGE = "login-page"  # 200 and HTML
    HANG = "hang"  # no answer until the proxy is healed
    DOWN = "down"  # the connection is cut at once


_ERRORS = {
    Fault.INTERNAL_ERROR: (500, "InternalError"),
    Fault.SLOW_DOWN: (503, "SlowDown"),
    Fault.EXPIRED_TOKEN: (400, "ExpiredToken"),
    Fault.ACCESS_DENIED: (403, "AccessDenied"),
    Fault.WRONG_KEY: (403, "InvalidAccessKeyId"),
    Fault.NO_BUCKET: (404, "NoSuchBucket"),
    Fault.WRONG_REGION: (301, "PermanentRedirect"),
    Fault.CLOCK_SKEW: (403, "RequestTimeTooSkewed"),
    Fault.FULL: (507, "XMinioStorageFull"),
    Fault.CAP_EXCEEDED: (403, "AccessDenied"),
    Fault.NO_UPLOAD: (404, "NoSuchUpload"),
    Fault.CONFLICT: (409, "ConditionalRequestConflict"),
    Fault.REFUSE_CONDITIONS: (501, "NotImplemented"),
    Fault.UNQUOTED_ETAGS: (412, "PreconditionFailed"),
    Fault.NEEDS_MD5: (400, "InvalidRequest"),
}
_ABOUT_CONDITIONS = (Fault.CONFLICT, Fault.REFUSE_CONDITIONS, Fault.IGNORE_CONDITIONS)
_CONDITIONS = ("if-match", "if-none-match")
_NOT_PASSED_BACK = ("connection", "content-length", "date", "transfer-encoding")


@dataclass
class Request:
    method: str
    key: str  # within the bucket's prefix; empty for a listing
    query: str
    headers: dict  # names in lower case
    target: str
    port: int  # the client's
    fault: Fault | None = None
    status: int | None = None  # None while, or if, there is no reply

    @property
    def conditional(self):
        return self.method == "PUT" and any(name in self.headers for name in _CONDITIONS)


@dataclass
class Rule:
    fault: Fault
    method: str | None
    key: str
    times: int | None
    after: int
    hits: int = 0

    def strikes(self, request):
        if self.method not in (None, request.method) or not re.search(self.key, request.key):
            return False
        if self.hits == self.times or (self.fault in _ABOUT_CONDITIONS and not request.conditional):
            return False
        if self.fault == Fault.UNQUOTED_ETAGS and '"' not in request.headers.get("if-match", ""):
            return False
        if self.fault == Fault.NEEDS_MD5 and (request.method != "PUT" or "content-md5" in request.headers):
            return False
        if self.after:
            self.after -= 1
            return False
        self.hits += 1
        return True


class FaultyProxy:
    def __init__(self, bucket, tls=None):
        self.bucket = bucket
        self.log = []
        self.clock_offset = 0.0  # added to the Date header
        self.region = "eu-west-1"  # named by WRONG_REGION; None to name none
        self.stall_before_body = 0.0  # seconds for which the body of a PUT is left unread
        self._rules = []
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        if tls:
            self._server.socket = tls.ssl_context.wrap_socket(self._server.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = bucket.url
        self.args = ["--to", bucket.url, "--endpoint-url", self.endpoint]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.heal()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, fault, *, method=None, key="", times=None, after=0):
        """Of the requests whose key matches the pattern `key`, spare `after`, then fail `times` (or all).

        Returns the rule, whose `hits` counts them. Where several rules match, the earliest strikes.
        """
        rule = Rule(Fault(fault), method, key, times, after)
        with self._changed:
            self._rules.append(rule)
        return rule

    def heal(self):
        with self._changed:
            self._rules.clear()
            self._changed.notify_all()

    def requests(self, method=None, key=""):
        return [r for r in list(self.log) if method in (None, r.method) and re.search(key, r.key)]

    def store(self, limits=LIMITS, **policy):
        """A store behind the proxy that retries as often as a real one, but hardly waits in between."""
        from mirror_spider.store.s3.connection import RetryPolicy
        from mirror_spider.store.s3.store import S3Store

        policy = RetryPolicy(**{"first_wait": 0.001, "longest_wait": 0.005} | policy)
        return S3Store(self.url, endpoint_url=self.endpoint, policy=policy, limits=limits)

    def admit(self, request):
        with self._changed:
            rule = next((rule for rule in self._rules if rule.strikes(request)), None)
            request.fault = rule and rule.fault
            self.log.append(request)
            if request.fault == Fault.HANG:
                self._changed.wait()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def log_message(self, *_):
        pass

    def relay(self):
        proxy = self.server.proxy
        length = int(self.headers.get("Content-Length", 0))
        if self.command == "PUT":
            time.sleep(proxy.stall_before_body)
        body = self.rfile.read(length)
        if len(body) < length:
            return self.cut()
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix(f"/{proxy.bucket.name}").removeprefix(f"/{proxy.bucket.prefix}/")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, key, url.query, headers, self.path, self.client_address[1])
        proxy.admit(request)

        if request.fault in (Fault.DOWN, Fault.HANG):
            return self.cut()
        if request.fault in _ERRORS:
            return self.reply(request, *self.error(request))
        if request.fault == Fault.LOGIN_PAGE:
            return self.reply(request, 200, {"content-type": "text/html"}, b"<html><p>Sign in</p></html>")
        if request.fault == Fault.NO_BACKEND:
            return self.reply(request, 404, {"content-type": "text/plain"}, b"404 page not found")
        answer = self.forward(request, body)
        return self.cut() if request.fault == Fault.LOST_REPLY else self.reply(request, *answer)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay

    def error(self, request):
        status, code = _ERRORS[request.fault]
        headers = {"content-type": "application/xml"}
        if request.fault == Fault.WRONG_REGION and self.server.proxy.region:
            headers["x-amz-bucket-region"] = self.server.proxy.region
        # Real servers quote the request's credentials in some errors.
        message = request.headers.get("authorization", "")
        if request.fault == Fault.CAP_EXCEEDED:
            message += " Cannot upload files, storage cap exceeded."
        return status, headers, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()

    def forward(self, request, body):
        # Conditions are signed, so only a server that checks no signatures, like moto, can have them dropped.
        dropped = ("expect", *(_CONDITIONS if request.fault == Fault.IGNORE_CONDITIONS else ()))
        headers = {name: value for name, value in request.headers.items() if name not in dropped}
        with closing(
            HTTPConnection(urlsplit(self.server.proxy.bucket.endpoint).netloc, timeout=60)
        ) as server:
            server.request(self.command, re.sub("^http://[^/]+", "", self.path), body or None, headers)
            reply = server.getresponse()
            kept = {name: value for name, value in reply.getheaders() if name.lower() not in _NOT_PASSED_BACK}
            if self.command == "HEAD":
                kept["content-length"] = reply.getheader("Content-Length", "0")
            return reply.status, kept, reply.read()

    def reply(self, request, status, headers, body):
        request.status = status
        self.send_response_only(status)
        date = formatdate(time.time() + self.server.proxy.clock_offset, usegmt=True)
        for name, value in ({"date": date, "content-length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if request.fault == Fault.CUT_BODY:
            self.wfile.write(body[: len(body) // 2])
            self.cut()
        elif self.command != "HEAD":
            self.wfile.write(body)

    def cut(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
