"""HTTP replies and their headers: validators, compression, caching and CORS."""

import gzip
import hashlib
import re

from aiohttp import web

from mirror_spider.store.layout import cache_control, content_type

METHODS = "GET, HEAD, OPTIONS"
COMMON_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "ETag, Retry-After",
    "Server": "mirror-spider",
    "X-Content-Type-Options": "nosniff",
}

_NO_STORE = {"Cache-Control": "no-store"}
_SMALLEST_TO_COMPRESS = 256
_ENTITY_TAG = re.compile(r'"[^"]*"')
_ZERO_QUALITY = re.compile(r"q=0(\.0*)?")


def file(request: web.Request, key: str, body: bytes) -> web.Response:
    """Hashes and compresses, so it belongs in a thread."""
    # From the content, so that every server of a mirror, and every copy of the mirror, gives the same tag.
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {"Cache-Control": cache_control(key), "ETag": tag}
    compress = False
    if not key.endswith(".zst"):
        headers["Vary"] = "Accept-Encoding"
        compress = len(body) >= _SMALLEST_TO_COMPRESS and _accepts_gzip(_header(request, "Accept-Encoding"))
    if compress:
        headers["ETag"] = f"W/{tag}"  # the same content, but not the same bytes
    known = _header(request, "If-None-Match")
    if known.strip() == "*" or tag in _ENTITY_TAG.findall(known):
        return web.Response(status=304, headers=headers)
    if compress:
        body, headers["Content-Encoding"] = gzip.compress(body, 5, mtime=0), "gzip"
    return web.Response(body=body, headers={**headers, "Content-Type": content_type(key)})


def answer(content: dict[str, str]) -> web.Response:
    return web.json_response(content, headers=_NO_STORE)


def error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_NO_STORE | headers)


def redirect(location: str) -> web.Response:
    return web.Response(status=302, headers={"Location": location})


def preflight() -> web.Response:
    headers = {
        "Allow": METHODS,
        "Access-Control-Allow-Methods": METHODS,
        "Access-Control-Allow-Headers": "*",
        "Access-Control-Max-Age": "86400",
    }
    return web.Response(status=204, headers=headers)


def _header(request: web.Request, name: str) -> str:
    return ",".join(request.headers.getall(name, ()))


def _accepts_gzip(header: str) -> bool:
    accepted = {}
    for choice in "".join(header.lower().split()).split(","):
        coding, _, quality = choice.partition(";")
        accepted[coding] = not _ZERO_QUALITY.fullmatch(quality)
    return accepted.get("gzip", accepted.get("*", False))
