"""Which URLs may be asked for, and what makes two of them the same host.

Every URL passes `check_url` before it is requested, and so does the target of every redirect. Credentials are split off
an operator's URL at the start, so that no URL in a request, a message or the ledger holds any.
"""

import re
from functools import lru_cache
from urllib.parse import SplitResult, unquote, urlsplit

from mirror_spider.limits import LIMITS

_DEFAULT_PORTS = {"http": 80, "https": 443}
_FORM = re.compile(r"/pith(-number)?/[^/]+/+action(/|$)", re.IGNORECASE)


def is_http(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://"))


def _split(url: str) -> SplitResult:
    """Like `urlsplit`, but its error quotes nothing, because the bad part may belong to a password."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise ValueError("the URL has no valid host and port (a password must be percent-encoded)") from None
    return parts


def is_form(path: str) -> bool:
    """Whether this is one of Pith's forms, which write."""
    path = unquote(path)
    # A server that resolves `.` and `..` may reach a form by a path that the pattern does not match.
    may_hide_a_form = "/action" in path and "/." in path.replace("/.well-known", "")
    return _FORM.search(path) is not None or may_hide_a_form


def check_url(url: str) -> None:
    """Raise ValueError, with the cause, for a URL that must not be requested."""
    if len(url) > LIMITS.url_length:
        raise ValueError(f"the URL is longer than {LIMITS.url_length:,} characters")
    if not url.isprintable() or "\\" in url:
        raise ValueError("the URL has control characters or backslashes")
    parts = _split(url)
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("only http and https URLs are fetched")
    if not parts.hostname or " " in parts.netloc or parts.port == 0:
        raise ValueError("the URL has no valid host")
    if "@" in parts.netloc:
        raise ValueError("the URL has credentials in it")
    if is_form(parts.path):
        raise ValueError("the URL is one of Pith's forms, which write")


def origin_of(url: str) -> str:
    """`scheme://host[:port]`, spelt one way."""
    return _origin("/".join(url.split("/", 3)[:3]))


@lru_cache(maxsize=1024)
def _origin(start_of_url: str) -> str:
    parts = urlsplit(start_of_url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}"


def is_on(host: str | None, domain: str) -> bool:
    """Whether a host is this domain or lies under it. A final dot makes no difference."""
    return f".{host}".rstrip(".").endswith(f".{domain}")


def host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """An operator's URL without its user and password, and those two."""
    parts = _split(url)
    if parts.username is None:
        return url, None
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return bare, (unquote(parts.username), unquote(parts.password or ""))


def site_of(url: str) -> str:
    """An operator's URL as the base of a site: no credentials, no final slash. Raises ValueError."""
    bare = split_credentials(url)[0]
    check_url(bare)
    parts = urlsplit(bare)
    if parts.query or parts.fragment:
        raise ValueError("a site's address has no query or fragment")
    return origin_of(bare) + parts.path.rstrip("/")
