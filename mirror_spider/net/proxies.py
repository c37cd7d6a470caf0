"""Which proxy, if any, the environment names for a site."""

import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from mirror_spider.net.fetch import FetchError, FetchReason

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def proxy_for(origin: str) -> URL | None:
    """Raises FetchError for a setting that cannot be used. No message quotes it: it may hold a password."""
    url = URL(origin)
    settings = urllib.request.getproxies()
    kind = url.scheme if url.scheme in settings else "all"
    if kind not in settings or _is_exempt(url, settings.get("no", "")):
        return None
    value = settings[kind].strip()
    with suppress(ValueError):
        proxy = URL(value if "://" in value else f"http://{value}")
        is_http = proxy.scheme in ("http", "https") and bool(proxy.host)
        if is_http and str(proxy.relative()) in ("", "/"):
            return proxy
    raise FetchError(
        FetchReason.UNREACHABLE,
        f"{kind}_proxy is not of the form http://HOST:PORT "
        "(a password in it must be percent-encoded, and SOCKS is not supported)",
    )


def address_of(proxy: URL) -> str:
    """The proxy's host and port without its credentials, for messages."""
    return f"{proxy.host_subcomponent}:{proxy.port}"


def _is_exempt(url: URL, no_proxy: str) -> bool:
    if url.host in _THIS_MACHINE or urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"):
        return True
    for entry in no_proxy.split(","):  # The standard library knows names and ports, but no networks.
        with suppress(ValueError):
            if ip_address(url.host or "") in ip_network(entry.strip(), strict=False):
                return True
    return False
