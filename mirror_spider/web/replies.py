"""HTTP replies and their headers: validators, compression, caching and CORS."""

import re

import mimeparse  # type: ignore[import-untyped]
from aiohttp import web

from mirror_spider.store.layout import cache_control, content_type

METHODS = "GET, HEAD, OPTIONS"
COMMON_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "ETag, Retry-After",
    "Server": "mirror-spider",
    "X-Content-Type-Options": "nosniff",
}
RETRY_SOON = {"Retry-After": "5"}

_NO_STORE = {"Cache-Control": "no-store"}
_BY_ACCEPT = {"Vary": "Accept"}
_SMALLEST_TO_COMPRESS = 256
_ZERO_QUALITY = re.compile(r"q=0(\.0*)?")


def prefers_html(request: web.Request) -> bool:
    accepted = request.headers.get("Accept", "*/*")
    try:
        return bool(
            mimeparse.quality("text/html", accepted) > mimeparse.quality("application/json", accepted)
        )
    except ValueError:
        return False


def describe_file(request: web.Request, reply: web.StreamResponse, key: str, size: int, sha256: str) -> bool:
    """Set a file's headers. False if the client has the file already, which makes the reply a 304."""
    tag = sha256[:32]
    may_compress = not key.endswith(".zst")
    compress = may_compress and size >= _SMALLEST_TO_COMPRESS and _accepts_gzip(request)
    # Compressed, it is the same content but not the same bytes.
    etag = f'W/"{tag}"' if compress else f'"{tag}"'
    reply.headers.update({"Cache-Control": cache_control(key), "ETag": etag})
    if may_compress:
        reply.headers["Vary"] = "Accept-Encoding"
    if any(known.value in (tag, "*") for known in request.if_none_match or ()):
        reply.set_status(304)
        return False
    reply.headers["Content-Type"] = content_type(key)
    if compress:
        reply.enable_compression(web.ContentCoding.gzip)
    return True


def page(body: bytes, status: int = 200) -> web.Response:
    headers = _NO_STORE | _BY_ACCEPT | (RETRY_SOON if status == 503 else {})
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8", headers=headers)


def answer(content: object) -> web.Response:
    return web.json_response(content, headers=_NO_STORE)


def error(status: int, message: str, **headers: str) -> web.Response:
    return web.json_response({"error": message}, status=status, headers=_NO_STORE | _BY_ACCEPT | headers)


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


def _accepts_gzip(request: web.Request) -> bool:
    """aiohttp's own choice takes `gzip;q=0` for a yes."""
    accepted = {}
    for choice in "".join(request.headers.get("Accept-Encoding", "").lower().split()).split(","):
        coding, _, quality = choice.partition(";")
        accepted[coding] = not _ZERO_QUALITY.fullmatch(quality)
    return accepted.get("gzip", accepted.get("*", False))
