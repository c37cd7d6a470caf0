"""Sending the store's published files."""

import asyncio
import hashlib
import logging
from concurrent.futures import Executor
from contextlib import closing

from aiohttp import web

from mirror_spider.errors import StoreError
from mirror_spider.limits import KIB, Limits
from mirror_spider.store import layout
from mirror_spider.store.base import Opened, Store
from mirror_spider.store.layout import Role
from mirror_spider.text import printable
from mirror_spider.web import replies
from mirror_spider.web.clients import Clients
from mirror_spider.web.page import with_search
from mirror_spider.web.withheld import Withheld

log = logging.getLogger(__name__)

_PART = 128 * KIB


class Files:
    def __init__(
        self, store: Store, withheld: Withheld, readers: Executor, clients: Clients, limits: Limits
    ) -> None:
        self._store = store
        self._withheld = withheld
        self._readers = readers
        self._clients = clients
        self._limits = limits

    async def send(self, request: web.Request, key: str) -> web.StreamResponse:
        found = await asyncio.wrap_future(self._readers.submit(self._open, key))
        if isinstance(found, Opened):
            try:
                return await self._stream(request, key, found)
            finally:
                self._readers.submit(found.close)
        if key == layout.FRONT_PAGE and replies.prefers_html(request):
            found = with_search(found)
        reply = web.Response()
        # From the content, so that every server of a mirror, and every copy of the mirror, gives the same tag.
        if replies.describe_file(request, reply, key, len(found), hashlib.sha256(found).hexdigest()):
            reply.body = found
        if key == layout.FRONT_PAGE:
            reply.headers["Vary"] += ", Accept"
        return reply

    def _open(self, key: str) -> bytes | Opened:
        """A small file is read at once."""
        opened = None if self._withheld.includes(key) else self._store.open(key)
        if opened is None:
            raise web.HTTPNotFound
        if self._limits.unstreamed_bytes < opened.size <= self._limits.object_bytes:
            return opened
        with closing(opened):
            if opened.size > self._limits.object_bytes:
                raise StoreError(f"{key} is larger than anything that a mirror writes.", "Run `audit`.")
            return b"".join(iter(lambda: opened.read(_PART), b""))

    async def _stream(self, request: web.Request, key: str, opened: Opened) -> web.StreamResponse:
        match layout.classify(key):
            case (Role.FEED_FILE, sha256):
                pass
            case _:
                sha256 = hashlib.sha256(opened.version.encode()).hexdigest()
        reply = web.StreamResponse()
        if not replies.describe_file(request, reply, key, opened.size, sha256):
            return reply
        if not reply.compression:
            reply.content_length = opened.size
        await reply.prepare(request)
        transport = request.transport
        try:
            while request.method == "GET":
                self._clients.stop_clock(transport)
                if not (part := await asyncio.wrap_future(self._readers.submit(opened.read, _PART))):
                    break
                self._clients.start_clock(transport)
                await reply.write(part)
        except StoreError as error:
            log.warning("Cannot finish sending %s: %s", key, printable(str(error)))
            if transport:
                transport.abort()  # so that the client cannot take a part for the whole
        except ConnectionError:
            pass
        return reply
