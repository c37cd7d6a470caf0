"""What `serve` answers at each address."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from mirror_spider.catalog.words import match_expression
from mirror_spider.config import Config
from mirror_spider.errors import MirrorError, StoreError, UsageError
from mirror_spider.ledger.rows import arxiv_in
from mirror_spider.limits import Limits
from mirror_spider.mirror.descriptor import read_descriptor
from mirror_spider.mirror.opening import require_store
from mirror_spider.net.resolver import RESOLVER_PATH
from mirror_spider.pith import ArxivId, BadIdentifier, Kind, Rejected, parse_json
from mirror_spider.pith.fields import arxiv_or_none, number_or_none, text_at
from mirror_spider.seeds import Seed, ShortNumber
from mirror_spider.store import layout
from mirror_spider.store.base import Store
from mirror_spider.store.layout import Role
from mirror_spider.text import printable
from mirror_spider.web import replies
from mirror_spider.web.arxiv_table import ArxivTable
from mirror_spider.web.browsing import STATUSES, Browsing, NoRecord
from mirror_spider.web.clients import Clients
from mirror_spider.web.files import Files
from mirror_spider.web.typed import is_like_a_word, mistake_in, read_typed
from mirror_spider.web.withheld import Withheld

log = logging.getLogger(__name__)

T = TypeVar("T")

_READERS = 16
#: The routes whose every answer depends on whether a browser asks.
_NEGOTIATED = ("record", "search")
# With the other addresses that Pith has for a paper.
_NAMES_A_RECORD = re.compile(r"(?:pith|paper|p)/(.+?)(?:/integrity|/citation-record)?/?")
_PAGE_NUMBER = re.compile(r"[1-9][0-9]{0,5}")
#: How old the resolver's table may be when it does have an answer.
_TABLE_SECONDS = 1.0


class Routes:
    def __init__(
        self, store: Store, config: Config, mirror_id: str, clients: Clients, limits: Limits
    ) -> None:
        self._store = store
        self._clients = clients
        self._limits = limits
        self._browsing = Browsing(config, limits)
        self._readers = ThreadPoolExecutor(_READERS)
        self._withheld = Withheld(store, config, mirror_id)
        self._files = Files(store, self._withheld, self._readers, clients, limits)
        self._table = ArxivTable(store)

    def close(self) -> None:
        self._browsing.close()
        self._table.close()
        self._readers.shutdown(wait=False, cancel_futures=True)

    def application(self) -> web.Application:
        @web.middleware
        async def every_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._clients.stop_clock(request.transport)
            try:
                response = await self._answer(request, handler)
            finally:
                self._clients.start_clock(request.transport)
            log.debug("%s %s %d", request.method, printable(request.raw_path, 200), response.status)
            return response

        app = web.Application(middlewares=[every_request])
        app.on_response_prepare.append(_add_common_headers)
        app.router.add_get("/healthz", self._health)
        app.router.add_get(RESOLVER_PATH, self._resolve)
        app.router.add_get("/pith/{number:[^/.]+}", self._record, name="record")
        app.router.add_get("/search", self._search, name="search")
        app.router.add_get("/{key:.*}", self._file)
        return app

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS":
            return replies.preflight()
        if request.method not in ("GET", "HEAD"):
            return replies.error(405, "This mirror is read-only.", Allow=replies.METHODS)
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return self._no_record(request, NoRecord("no_page", "This mirror has nothing at this address."))
        except NoRecord as why:
            return self._no_record(request, why)
        except MirrorError as error:
            # The cause names paths, buckets and endpoints, so it is for the operator alone.
            log.warning("Cannot answer %s: %s", printable(request.raw_path, 200), printable(str(error)))
            if replies.prefers_html(request):
                return self._no_record(request, NoRecord("could_not_ask"))
            return replies.error(503, "The mirror's store cannot be read just now.", **replies.RETRY_SOON)

    def _no_record(self, request: web.Request, why: NoRecord) -> web.Response:
        if not replies.prefers_html(request):
            return replies.error(STATUSES[why.state], why.detail)
        page = self._browsing.render("no_record.html", _root(request), request.query.get("q", ""), why=why)
        return replies.page(page, STATUSES[why.state])

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._readers.submit(work))

    async def _health(self, request: web.Request) -> web.Response:
        descriptor = await self._in_thread(lambda: read_descriptor(self._store))
        if descriptor is None:
            raise StoreError(
                f"{self._store.address} has no {layout.DESCRIPTOR}.", "Check that its disk is mounted."
            )
        return replies.answer({"status": "ok", "mirror_id": descriptor.mirror_id})

    async def _record(self, request: web.Request) -> web.Response:
        if replies.prefers_html(request):
            return await self._record_page(request, request.match_info["number"])
        number = number_or_none(request.match_info["number"])
        if number is None:
            raise web.HTTPNotFound
        return replies.redirect(_root(request) + layout.key_for(Kind.BUNDLE, number))

    async def _other_address(self, request: web.Request, key: str) -> web.Response:
        """For a browser, at an address where no file can be."""
        if key.rstrip("/") == "search":
            return replies.redirect(f"{_root(request)}search?{request.rel_url.raw_query_string}")
        if named := _NAMES_A_RECORD.fullmatch(key):
            return await self._record_page(request, named[1])
        raise web.HTTPNotFound

    async def _record_page(self, request: web.Request, text: str) -> web.Response:
        try:
            seed = read_typed(text)
        except BadIdentifier:
            raise NoRecord("not_an_identifier", mistake_in(text) or "") from None
        page = self._browsing.record_page(_root(request), await self._number_of(seed))
        return replies.page(await asyncio.wrap_future(page))

    async def _number_of(self, seed: Seed | ShortNumber) -> str:
        arxiv = arxiv_in(seed.target) if isinstance(seed, Seed) else None
        full = await self._latest(arxiv) if arxiv else None
        return number_or_none(full) or await asyncio.wrap_future(self._browsing.find(seed))

    async def _search(self, request: web.Request) -> web.Response:
        query = request.query.get("q", "").strip()
        page = request.query.get("page", "1")
        if not _PAGE_NUMBER.fullmatch(page):
            raise NoRecord("bad_query", "The page must be a number from 1 to 999999.")
        try:
            match_expression(query)
        except UsageError as error:
            raise NoRecord("bad_query", error.cause) from None
        if replies.prefers_html(request):
            return await self._search_page(query, int(page))
        results = await asyncio.wrap_future(self._browsing.search_records(query, int(page)))
        complete = results.is_complete and not results.faulty
        return replies.answer({"complete": complete, "results": [row.as_json() for row in results.rows]})

    async def _search_page(self, query: str, page: int) -> web.Response:
        """A query may be both a word and a faulty or short identifier, as "word2vec" is. The word comes first."""
        miss = None
        try:
            seed = read_typed(query)
            return replies.redirect(f"pith/{await self._number_of(seed)}")
        except BadIdentifier:
            if mistake := mistake_in(query):
                miss = NoRecord("not_an_identifier", f"{mistake} A search for it as a word found nothing.")
        except NoRecord as why:
            if isinstance(seed, Seed) or why.state == "withdrawn":
                raise
            miss = why
        results = await asyncio.wrap_future(self._browsing.search_papers(query, page))
        if results.total:
            miss = None
        is_unheld_word = miss is not None and miss.state == "not_held" and is_like_a_word(query)
        if miss and not is_unheld_word:
            raise miss
        return replies.page(
            self._browsing.render("search.html", "", query, results=results, may_be_a_number=is_unheld_word)
        )

    async def _file(self, request: web.Request) -> web.StreamResponse:
        key = request.match_info["key"] or layout.FRONT_PAGE
        if not layout.is_published(key):
            if replies.prefers_html(request):
                return await self._other_address(request, key)
            raise web.HTTPNotFound
        match layout.classify(key):
            case (Role.BUNDLE_COPY, number):  # only the well-known key is there in both layouts
                key = layout.key_for(Kind.BUNDLE, number)
        try:
            return await self._files.send(request, key)
        except web.HTTPNotFound:
            await self._in_thread(lambda: require_store(self._store))
            raise

    async def _resolve(self, request: web.Request) -> web.Response:
        arxiv = arxiv_or_none(request.query.get("arxiv", "").strip())
        if arxiv is None:
            return replies.error(400, "Give an arXiv id, as in ?arxiv=1904.01631 or ?arxiv=1904.01631v2.")
        if number := await self._latest(arxiv):
            return replies.answer({"pith_number": number})
        await self._in_thread(lambda: require_store(self._store))
        return replies.error(404, f"This mirror does not hold arXiv:{arxiv}.")

    async def _latest(self, arxiv: ArxivId) -> str | None:
        now = time.monotonic()
        for as_of in (now - _TABLE_SECONDS, now):
            found = await asyncio.wrap_future(self._table.look_up(arxiv, as_of))
            if number := await self._first_held(found.numbers):
                return number
        if found.fault:  # "not held" would be a guess
            raise StoreError(found.fault)
        return None

    async def _first_held(self, numbers: list[str]) -> str | None:
        """The table never forgets, so the log and the store have the last word."""

        def search() -> str | None:
            for number in numbers:
                key = layout.key_for(Kind.BUNDLE, number)
                bundle = None if self._withheld.includes(key) else self._store.read(key)
                if bundle is not None:
                    return _in_full(number, bundle)
            return None

        return await self._in_thread(search)


def _in_full(number: str, bundle: bytes) -> str:
    """The number with its year, which only the bundle knows."""
    with suppress(Rejected):
        full = text_at(parse_json(bundle), "pith_number")
        if number_or_none(full) == number:
            return full
    return number


def _root(request: web.Request) -> str:
    """The way up to the mirror's root. Links are relative, so that they hold behind a proxy that adds a prefix."""
    return "../" * (request.rel_url.raw_path.count("/") - 1)


async def _add_common_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(replies.COMMON_HEADERS)
    if request.match_info.route.name in _NEGOTIATED:
        response.headers["Vary"] = "Accept"
