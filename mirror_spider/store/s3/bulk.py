"""Many small PUTs from one event loop, which costs a third of the processor time of boto3's `put_object`.

This is the only request that boto3 does not send. It still takes its address, proxy and signature from boto3.
It makes first tries only, and explains nothing: the caller tries again whatever was not plainly answered.
"""

import asyncio
import ssl
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import aiohttp
from botocore.awsrequest import AWSRequest
from botocore.httpsession import ProxyConfiguration
from botocore.utils import get_environ_proxies
from yarl import URL

from mirror_spider.limits import Limits
from mirror_spider.store.base import ABSENT, Write
from mirror_spider.store.layout import cache_control, content_type
from mirror_spider.store.s3.body import content_md5
from mirror_spider.store.s3.window import UploadWindow

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

#: The key of the request that serves as a pattern for all others.
_PATTERN_KEY = "k"


@dataclass(frozen=True, slots=True)
class PutAnswer:
    #: None if the write's condition did not hold.
    etag: str | None
    versioned: bool = False


class _Unanswered(Exception):
    pass


class _Intercepted(Exception):
    pass


class _PutRequest(AWSRequest):
    @property
    def body(self) -> Any:
        """botocore would prepare the whole request, only to find these same bytes."""
        return self.data


class BulkWriter:
    def __init__(self, client: "S3Client", bucket: str, tls: ssl.SSLContext, limits: Limits) -> None:
        """`client` must be for this writer alone."""
        self._client = client  # the signer holds it only weakly
        self._pattern, self._signer = _intercept_request(client, bucket)
        self._base_url = self._pattern.url.removesuffix(_PATTERN_KEY)
        self._host = URL(self._base_url).host_port_subcomponent or ""
        proxies = ProxyConfiguration(get_environ_proxies(client.meta.endpoint_url))
        proxy = proxies.proxy_url_for(self._base_url)
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="s3-bulk", daemon=True)
        thread.start()
        opening = _open(tls, proxy, self._pattern.headers["User-Agent"], limits)
        self._session = asyncio.run_coroutine_threadsafe(opening, self._loop).result()
        weakref.finalize(self, _close, self._session, self._loop, thread)

    def send(
        self, prefix: str, writes: Sequence[Write], fence: Callable[[], None], window: UploadWindow
    ) -> list[PutAnswer | None]:
        """One entry for each write that was sent, in order. Sending ends at the first that gets no answer.

        `expect` must be ANY or ABSENT.
        """
        failed = threading.Event()
        sent: list[Future[PutAnswer | None]] = []

        def finished(entered: float, future: Future[PutAnswer | None]) -> None:
            if future.exception() or future.result() is None:
                failed.set()
            window.leave(entered)

        for write in writes:
            # The fence is asked, and the request signed, only when it can leave at once.
            entered = window.enter()
            try:
                if failed.is_set():
                    raise _Unanswered
                fence()
                url, headers = self._sign(prefix, write)
            except Exception:  # the caller's own try meets the same failure, and waits for it or explains it
                window.leave(entered)
                break
            future = asyncio.run_coroutine_threadsafe(self._put(url, headers, write.body), self._loop)
            future.add_done_callback(partial(finished, entered))
            sent.append(future)
        return [future.result() for future in sent]

    def _sign(self, prefix: str, write: Write) -> tuple[str, dict[str, str]]:
        """The request's URL, and all its headers."""
        headers = {
            "Host": self._host,  # without it, the signer works this out twice
            "Content-Type": content_type(write.key),
            "Cache-Control": cache_control(write.key),
            "Content-MD5": content_md5(write.body),
        }
        if write.expect == ABSENT:
            headers["If-None-Match"] = "*"
        path = quote(prefix + write.key)
        request = _PutRequest("PUT", self._base_url + path, headers, write.body)
        request.context.update(self._pattern.context)
        if self._pattern.auth_path:
            request.auth_path = self._pattern.auth_path.removesuffix(_PATTERN_KEY) + path
        self._signer.sign("PutObject", request)
        return self._base_url + path, dict(request.headers.items())

    async def _put(self, url: str, headers: Mapping[str, str], body: bytes) -> PutAnswer | None:
        try:
            async with self._session.put(
                URL(url, encoded=True), headers=headers, data=body, allow_redirects=False
            ) as reply:
                await reply.content.read(4096)  # an error's few lines, so that the connection is kept
        except (_Unanswered, aiohttp.ClientError, OSError, ValueError):
            return None
        if reply.status == 200 and "ETag" in reply.headers:
            return PutAnswer(reply.headers["ETag"], "x-amz-version-id" in reply.headers)
        if reply.status == 412 and "If-None-Match" in headers:
            return PutAnswer(None)
        return None


def _intercept_request(client: "S3Client", bucket: str) -> tuple[Any, Any]:
    """An unsent request of boto3's, and its signer. They hold every setting of endpoint, addressing and region."""

    def intercept(request: AWSRequest, request_signer: Any, **_: object) -> None:
        raise _Intercepted(request, request_signer)

    client.meta.events.register("before-sign.s3.GetObject", intercept)
    try:
        client.get_object(Bucket=bucket, Key=_PATTERN_KEY)
    except _Intercepted as intercepted:
        return intercepted.args
    raise AssertionError("boto3 signs every request")


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp would repeat a PUT whose reply was lost, and our own write would then look like another's."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _Unanswered from error


async def _open(
    tls: ssl.SSLContext, proxy: str | None, user_agent: str, limits: Limits
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=tls),
        proxy=proxy,
        headers={"User-Agent": user_agent},
        timeout=aiohttp.ClientTimeout(
            total=limits.store_connect_seconds + limits.store_read_seconds,
            connect=limits.store_connect_seconds,
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_once],
    )


def _close(session: aiohttp.ClientSession, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    closing = asyncio.run_coroutine_threadsafe(session.close(), loop)
    closing.add_done_callback(lambda _: loop.call_soon_threadsafe(loop.stop))
    if thread is not threading.current_thread():  # the collector may run on any thread
        thread.join(1)
    if not thread.is_alive():
        loop.close()
