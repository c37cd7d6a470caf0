"""One guarded GET: the only place where a connection to a source is opened."""

import asyncio
import base64
import io
import logging
import socket
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from http import HTTPStatus

import aiohttp
from aiohttp import AddrInfoType
from yarl import URL

from mirror_spider.config import DEFAULT_SOURCE
from mirror_spider.ledger.rows import HostHealth
from mirror_spider.limits import LIMITS
from mirror_spider.net.addresses import is_public
from mirror_spider.net.bodies import discard, receive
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

_connecting_to: ContextVar[HostHealth] = ContextVar("connecting_to")


def _open_socket(named: bool, address: AddrInfoType) -> socket.socket:
    """Judges the very address that is about to be connected to, so no DNS answer or odd spelling gets round it."""
    family, kind, protocol, _, (ip, *_) = address
    public = _connecting_to.get().public = is_public(str(ip))
    if not (public or named):
        raise OSError(f"{ip} {_PRIVATE}")
    return socket.socket(family, kind, protocol)


class HttpClient:
    """Follows no redirect, and knows nothing of robots.txt, pace or retries: those are its callers'."""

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
        timeout, proxy = asyncio.timeout(fetch.timeout), None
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
        """Breaks off the requests in flight too, which closing a session does not."""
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
        if not (named or url.scheme == "https") or not (proxy := self._proxy_for(origin)):
            return None
        if not named:
            await _require_public(url)
        public = not named or origin == DEFAULT_SOURCE or is_public(url.host or "")
        self._hosts.host(origin).health.public = public
        return proxy

    async def _download(
        self, address: str, headers: dict[str, str], fetch: FetchOptions, proxy: URL | None
    ) -> HttpReply:
        url, origin = URL(address, encoded=True), origin_of(address)
        if credentials := self._hosts.http.credentials.get(origin):
            headers["Authorization"] = "Basic " + base64.b64encode(":".join(credentials).encode()).decode()
        # A proxy's address says nothing about the source's.
        _connecting_to.set(HostHealth() if proxy else self._hosts.host(origin).health)
        async with self._session(named=bool(proxy) or self._is_named(url)).get(
            url,
            headers=headers,
            allow_redirects=False,
            ssl=self._tls if "https" in (url.scheme, proxy and proxy.scheme) else True,
            proxy=proxy,
        ) as reply:
            body = io.BytesIO()
            if proxy and reply.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
                raise _proxy_refusal(proxy, reply.status, _host_of(address))
            if reply.status != 200:
                await discard(reply)
            elif fetch.sink:
                with fetch.sink.open("wb") as file:
                    await receive(reply, file, fetch)
            else:
                await receive(reply, body, fetch)
        kept = {name: reply.headers[name] for name in KEPT_HEADERS if name in reply.headers}
        return HttpReply(reply.status, body.getvalue(), kept)

    def _session(self, *, named: bool) -> aiohttp.ClientSession:
        # Two pools, so that a connection to a named private host is never reused for anything else.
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


def _to_fetch_error(error: Exception, url: str, fetch: FetchOptions, proxy: URL | None) -> FetchError:
    host = _host_of(url)
    if proxy and isinstance(error, aiohttp.ClientHttpProxyError):
        return _proxy_refusal(proxy, error.status, host)
    peer = f"{host} through the proxy {address_of(proxy)}" if proxy else host
    if proxy and isinstance(error, aiohttp.ClientConnectorError) and error.port == proxy.port:
        peer = f"the proxy {address_of(proxy)}" if error.host == proxy.raw_host else peer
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
        if error.message.startswith("Got more than"):  # and goes on to quote it, which may be a signed URL
            return FetchError(
                FetchReason.BAD_REPLY, f"a header of the reply is longer than {size(LIMITS.header_bytes)}"
            )
        return FetchError(FetchReason.BAD_REPLY, f"the reply is not valid HTTP ({error.message:.100})")
    if isinstance(error, ValueError):
        return FetchError(FetchReason.BAD_URL, "the URL cannot be requested")
    return FetchError(
        FetchReason.CUT_SHORT, f"the connection to {peer} broke ({error!s:.100})", transient=True
    )
