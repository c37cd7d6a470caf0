"""Checks on what a store is given: its address, its endpoint and its keys.

No message here repeats a URL, because a mistyped one may hold a password.
"""

import os
import re
from urllib.parse import urlsplit

from mirror_spider.errors import StoreError, UsageError

S3_SCHEME = "s3://"

_FORMS = "Give a folder, or s3://bucket/prefix."
_URL = re.compile(r"[a-z][a-z0-9+.-]+:/|s3:", re.IGNORECASE)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{1,254}")
_BAD_SEGMENTS = frozenset(("", ".", ".."))


def normal_address(address: str) -> str:
    """The one spelling of a store's address: a real, absolute path, or `s3://bucket[/prefix]`."""
    if not address.strip() or not address.isprintable():
        raise UsageError("The store's address is empty or holds control characters.", _FORMS)
    if address.lower().startswith(S3_SCHEME):
        return S3_SCHEME + "/".join(split_s3(address)).rstrip("/")
    if _URL.match(address):
        raise UsageError(
            "The store's address is a URL of a kind that cannot hold a mirror.",
            f"{_FORMS} An S3 server's own URL goes in --endpoint-url.",
        )
    return os.path.realpath(os.path.expanduser(address))


def split_s3(address: str) -> tuple[str, str]:
    """The bucket and the prefix, which is empty or ends in `/`."""
    bucket, _, path = address[len(S3_SCHEME) :].partition("/")
    if not _BUCKET.fullmatch(bucket):
        raise UsageError(
            "The S3 address does not start with a bucket's name.",
            "Write s3://bucket/prefix. A server goes in --endpoint-url, and credentials in AWS_* variables.",
        )
    segments = [segment for segment in path.split("/") if segment]
    if not _BAD_SEGMENTS.isdisjoint(segments):
        raise UsageError("The S3 prefix holds '.' or '..'.", "Write the prefix out in full.")
    return bucket, "".join(segment + "/" for segment in segments)


def check_endpoint(url: str) -> None:
    if "@" in url:
        raise UsageError(
            "The S3 endpoint's URL holds a user name or password.",
            "Put credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in a profile.",
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[^!-~]|[?#]", url):
        raise bad_endpoint()


def bad_endpoint() -> UsageError:
    return UsageError(
        "The S3 endpoint is not a usable URL.",
        "Write --endpoint-url (or AWS_ENDPOINT_URL) as https://host or http://host:port.",
    )


def check_key(key: str) -> str:
    if "\0" in key or not _BAD_SEGMENTS.isdisjoint(key.split("/")):
        raise StoreError(f"{key!r} is not a key inside the store.")
    return key


def check_prefix(prefix: str) -> str:
    return check_key(prefix.removesuffix("/")) + "/" if prefix else ""
