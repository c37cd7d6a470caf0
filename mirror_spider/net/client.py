"""One guarded GET. This is the only place where a connection to a source is opened.

- A host that the operator did not name must have a public address. That is checked as each socket is opened.
- Such a host goes through a proxy only with https.
- Credentials are sent only to the origin that they were given for, and appear in no message.
- Headers, body and time are limited. A body that was cut short is an error, even if it was compressed.

Redirects, retries, robots.txt and pacing are the work of the middlewares.
"""

import asyncio
import base64
import gzip
import io
import logging
import socket
import ssl
import zlib
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import IO

import aiohttp
from aiohttp import AddrInfoType
from yarl import URL

from mirror_spider.config import DEFAULT_SOURCE
from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import KIB, LIMITS, MIB
from mirror_spider.net.addresses import is_public
from mirror_spider.net.fetch import (
    KEPT_HEADERS,
    FetchError,
    FetchOptions,
    FetchReason,
    HttpReply,
    Stopping,
    is_transient_status,
)
from mirror_spider.net.pool import HostPool
from mirror_spider.net.proxies import address_of, proxy_for
from mirror_spider.net.tls import certificate_advice, tls_context
from mirror_spider.text import size
from mirror_spider.urls import origin_of

log = logging.getLogger(__name__)

PRODUCT = "mirror-spider"

_PRIVATE = "is a private address"

#: Where `_open_socket` notes whether the host of the present request is public.
_connecting_to: ContextVar[HostHealth] = ContextVar("connecting_to")


def _open_socket(named: bool, address: AddrInfoType) -> socket.socket:
    """Check the very address that is about to be connected to, whatever the DNS answer or the spelling."""
    family, kind, protocol, _, (ip, *_) = address
    public = is_public(str(ip))
    _connecting_to.get().public = public
    if not public and not named:
        raise OSError(f"{ip} {_PRIVATE}")
    return socket.socket(family, kind, protocol)


class HttpClient:
    def __init__(self, hosts: HostPool, version: str) -> None:
        self._hosts = hosts
        contact = hosts.http.contact
        self._user_agent = f"{PRODUCT}/{version}" + (f" (+{contact})" if contact else "")
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._proxy_for = lru_cache(LIMITS.hosts_kept)(proxy_for)
        self._timeouts: set[asyncio.Timeout] = set()

    async def get(self, url: str, headers: Mapping[str, str], fetch: FetchOptions) -> HttpReply:
        """Raises FetchError, or Stopping."""
        if self._hosts.stopping:
            raise Stopping
        timeout = asyncio.timeout(fetch.timeout)
        proxy = None
        try:
            async with timeout:
                self._timeouts.add(timeout)
                proxy = await self._choose_proxy(origin_of(url))
                reply = await self._download(url, dict(headers), fetch, proxy)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if self._hosts.stopping:
                raise Stopping from None
            # The error itself is not logged: aiohttp's hold the request's headers, credentials included.
            failure = _to_fetch_error(error, url, fetch, proxy)
            log.debug("GET %s: %s (%s)", url, failure.detail, type(error).__name__)
            raise failure from None
        finally:
            self._timeouts.discard(timeout)
        log.debug("GET %s: %d", url, reply.status)
        return reply

    async def close(self) -> None:
        """Also break off the requests in flight, which closing a session does not do."""
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(0)
        for session in list(self._sessions.values()):
            await session.close()

    def _is_named(self, url: URL) -> bool:
        return self._hosts.is_named(url.raw_host or "", url.port or 0)

    async def _choose_proxy(self, origin: str) -> URL | None:
        """The guard cannot see where a proxy connects, so a host that the operator did not name is looked up here.

        Such a host goes through the proxy only with https. Should its name lead the proxy somewhere else, the
        certificate there does not fit, and no request is sent. With http nothing would notice.
        """
        url = URL(origin, encoded=True)
        named = self._is_named(url)
        if not named and url.scheme != "https":
            return None
        proxy = self._proxy_for(origin)
        if proxy is None:
            return None
        if named:
            public = origin == DEFAULT_SOURCE or is_public(url.host or "")
        else:
            await _require_public(url)
            public = True
        self._hosts.host(origin).health.public = public
        return proxy

    async def _download(
        self, address: str, headers: dict[str, str], fetch: FetchOptions, proxy: URL | None
    ) -> HttpReply:
        url = URL(address, encoded=True)
        origin = origin_of(address)
        credentials = self._hosts.http.credentials.get(origin)
        if credentials:
            headers["Authorization"] = "Basic " + base64.b64encode(":".join(credentials).encode()).decode()
        # A proxy's address says nothing about the source's.
        _connecting_to.set(HostHealth() if proxy else self._hosts.host(origin).health)
        session = self._session(named=proxy is not None or self._is_named(url))
        # Loading the certificate authorities takes time, so plain http does without them.
        uses_tls = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        tls = self._tls if uses_tls else True
        async with session.get(url, headers=headers, allow_redirects=False, ssl=tls, proxy=proxy) as reply:
            body = io.BytesIO()
            # With plain http, this is the only refusal of a proxy that can be told from the source's own answer.
            if proxy and reply.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise _proxy_refusal(proxy, reply.status, _host_of(address))
            if reply.status != 200:
                await _discard(reply)
            elif fetch.sink:
                with fetch.sink.open("wb") as file:
                    await _receive(reply, file, fetch)
            else:
                await _receive(reply, body, fetch)
        kept = {name: reply.headers[name] for name in KEPT_HEADERS if name in reply.headers}
        return HttpReply(reply.status, body.getvalue(), kept)

    def _session(self, *, named: bool) -> aiohttp.ClientSession:
        # There are two sessions, so that a connection to a named private host is never reused for anything else.
        if named not in self._sessions:
            self._sessions[named] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, socket_factory=partial(_open_socket, named)),
                headers={"User-Agent": self._user_agent, "Accept-Encoding": "gzip"},
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                auto_decompress=False,
                max_line_size=LIMITS.header_bytes,
                max_field_size=LIMITS.header_bytes,
                max_headers=LIMITS.header_count,
            )
        return self._sessions[named]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return tls_context()


async def _discard(reply: aiohttp.ClientResponse) -> None:
    """Read a short error page to its end, which keeps the connection for the next request."""
    received = 0
    async for chunk in reply.content.iter_any():
        received += len(chunk)
        if received > LIMITS.error_page_bytes:
            return


async def _receive(reply: aiohttp.ClientResponse, out: IO[bytes], fetch: FetchOptions) -> None:
    encoding = reply.headers.get("Content-Encoding", "identity").lower()
    # Some servers give a compressed file's own format as its encoding.
    if encoding == "identity" or (encoding == "zstd" and reply.url.path.endswith(".zst")):
        await _copy(reply.content.iter_any(), out, fetch)
    elif encoding in ("gzip", "x-gzip"):
        # aiohttp's own decompression takes a cut stream for a whole one, and so half a list for the list.
        folder = str(fetch.sink.parent) if fetch.sink else None
        with SpooledTemporaryFile(MIB, dir=folder) as compressed:
            await _copy(reply.content.iter_any(), compressed, fetch)
            await _copy(_gunzip(compressed), out, fetch)
    else:
        raise FetchError(
            FetchReason.BAD_REPLY, f"the reply has the encoding {encoding[:40]!r}, which was not asked for"
        )


async def _copy(chunks: AsyncIterator[bytes], out: IO[bytes], fetch: FetchOptions) -> None:
    room = fetch.limit
    async for chunk in chunks:
        out.write(chunk[:room])
        room -= len(chunk)
        if room < 0:
            if fetch.truncate:
                return
            raise FetchError(FetchReason.TOO_LARGE, f"the reply is larger than {size(fetch.limit)}")


async def _gunzip(compressed: IO[bytes]) -> AsyncIterator[bytes]:
    try:
        if not compressed.tell():
            raise EOFError
        compressed.seek(0)
        file = gzip.GzipFile(fileobj=compressed, mode="rb")
        # This runs on a thread, since megabytes of padding or of empty members would hold up every other request.
        while chunk := await asyncio.to_thread(file.read, 256 * KIB):
            yield chunk
    except EOFError:
        raise FetchError(
            FetchReason.CUT_SHORT, "the compressed reply ends too early", transient=True
        ) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FetchError(FetchReason.BAD_REPLY, f"the reply is not valid gzip ({error!s:.100})") from None


async def _require_public(url: URL) -> None:
    host = _host_of(str(url))
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise FetchError(
            FetchReason.UNREACHABLE,
            f"cannot look up {host} ({error.strerror}); to leave that to the proxy, give --allow-host {host}",
            transient=True,
        ) from None
    if not all(is_public(str(address[0])) for *_, address in found):
        raise _private(host)


def _host_of(url: str) -> str:
    return origin_of(url).partition("://")[2]


def _private(host: str) -> FetchError:
    return FetchError(
        FetchReason.PRIVATE_ADDRESS, f"{host} {_PRIVATE}; to allow it, give --allow-host {host}"
    )


def _proxy_refusal(proxy: URL, status: int, host: str) -> FetchError:
    if status in (401, 407):
        cause = "wants a valid user and password; put USER:PASSWORD and an @ before its host"
    elif is_transient_status(status):
        cause = f"cannot reach {host}"
    else:
        cause = f"does not allow {host}; ask its operator, or add the host to no_proxy"
    detail = f"the proxy {address_of(proxy)} answers HTTP {status}: it {cause}"
    return FetchError(FetchReason.UNREACHABLE, detail, transient=is_transient_status(status))


def _is_about_proxy(error: Exception, proxy: URL) -> bool:
    if not isinstance(error, aiohttp.ClientConnectorError):
        return False
    return (error.host, error.port) == (proxy.raw_host, proxy.port)


def _to_fetch_error(error: Exception, url: str, fetch: FetchOptions, proxy: URL | None) -> FetchError:
    host = _host_of(url)
    peer = host
    if proxy:
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return _proxy_refusal(proxy, error.status, host)
        peer = f"{host} through the proxy {address_of(proxy)}"
        if _is_about_proxy(error, proxy):
            peer = f"the proxy {address_of(proxy)}"
    if isinstance(error, TimeoutError):
        return FetchError(
            FetchReason.TIMEOUT, f"{peer} gave no complete answer in {fetch.timeout:g} s", transient=True
        )
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        advice = certificate_advice(error.certificate_error)
        return FetchError(
            FetchReason.BAD_CERTIFICATE, f"the certificate of {peer} is not valid ({cause}); {advice}"
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        if _PRIVATE in str(error.os_error):
            return _private(host)
        return FetchError(
            FetchReason.UNREACHABLE, f"cannot connect to {peer} ({error.os_error})", transient=True
        )
    if isinstance(error, aiohttp.ClientResponseError):
        # This message goes on to quote the header, which may hold a signed URL.
        if error.message.startswith("Got more than"):
            return FetchError(
                FetchReason.BAD_REPLY, f"a header of the reply is longer than {size(LIMITS.header_bytes)}"
            )
        return FetchError(FetchReason.BAD_REPLY, f"the reply is not valid HTTP ({error.message:.100})")
    if isinstance(error, ValueError):
        return FetchError(FetchReason.BAD_URL, "the URL cannot be requested")
    return FetchError(
        FetchReason.CUT_SHORT, f"the connection to {peer} broke ({error!s:.100})", transient=True
    )
