"""Reading the body of a reply within its limit."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncIterator
from tempfile import SpooledTemporaryFile
from typing import IO

import aiohttp

from mirror_spider.limits import KIB, LIMITS, MIB
from mirror_spider.net.fetch import FetchError, FetchOptions, FetchReason
from mirror_spider.text import size


async def discard(reply: aiohttp.ClientResponse) -> None:
    """Read a short error page to its end, which keeps the connection for the next request."""
    received = 0
    async for chunk in reply.content.iter_any():
        received += len(chunk)
        if received > LIMITS.error_page_bytes:
            return


async def receive(reply: aiohttp.ClientResponse, out: IO[bytes], fetch: FetchOptions) -> None:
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
        # On a thread, since megabytes of padding or of empty members would hold up every other request.
        while chunk := await asyncio.to_thread(file.read, 256 * KIB):
            yield chunk
    except EOFError:
        raise FetchError(
            FetchReason.CUT_SHORT, "the compressed reply ends too early", transient=True
        ) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FetchError(FetchReason.BAD_REPLY, f"the reply is not valid gzip ({error!s:.100})") from None
