"""Making text safe and readable for terminals, logs and reports."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from mirror_spider.limits import DAY, HOUR, MINUTE

# The first form is a password with a bare slash in it, which is told from a port by not being a number.
_USERINFO = re.compile(r"(?<=://)(?:[^/\s:@\[]{0,200}:(?!\d{0,5}(?![\w+=%-]))[^\s@]{0,300}@)?(?:[^/\s]*@)?")
_USERINFO_WITH_NO_SCHEME = re.compile(
    r"(?<![^\s'\"(<=,;])(?!mailto:)[^/\s:@'\"(<=,;]{1,200}:(?!//)\S{0,300}@(?=[\w\[])"
)
_SECRET_PARAMETER = re.compile(
    r"([?&][\w.-]{0,40}?(?:auth|credential|key|pass|secret|sig|token)[\w.-]{0,40}=)[^&\s'\"]+", re.IGNORECASE
)


def redact(text: str) -> str:
    """Take the credentials out of any URLs in the text."""
    if "@" in text:
        text = _USERINFO_WITH_NO_SCHEME.sub("", _USERINFO.sub("", text))
    return _SECRET_PARAMETER.sub(r"\1***", text)


def printable(text: str, limit: int = 2000) -> str:
    """One line with no credentials, in which control characters are spelt out instead of acting."""
    text = redact(text)
    text = text if len(text) <= limit else text[:limit] + "…"
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def size(count: float) -> str:
    for unit, name in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count:.0f} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int = 5) -> str:
    """As in "a, b, c and 7 more"."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def counted_and_named(names: Sequence[str], noun: str) -> str:
    """As in "2 records (a, b)"."""
    return f"{counted(len(names), noun)} ({first_few(names)})"
