"""Text from a list, made fit for a report: one short line with no credentials or control characters."""

import re

from mirror_spider.inputs.bounds import SHOWN_CHARS

_SECRET_QUERY = re.compile(r"auth|credential|key|pass|secret|sig|token", re.IGNORECASE)


def printable(text: str) -> str:
    if not text.isprintable():
        text = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(text.split())


def shown(text: str, limit: int = SHOWN_CHARS) -> str:
    # Words are cleaned before they are cut, or a long password would lose the @ that gives it away.
    words = text.split(maxsplit=limit)[:limit]
    if "@" in text or "?" in text:
        words = [_without_secrets(word) for word in words]
    line = " ".join(words)
    return printable(line if len(line) <= limit else line[: limit - 3] + "...")


def shown_url(url: str) -> str:
    """The address of a list without its query, which is where signed URLs keep their secret."""
    return shown(_without_secrets(url).partition("?")[0])


def _without_secrets(word: str) -> str:
    before, at, after = word.rpartition("@")
    if at and ":" in before:
        scheme, slashes, _ = before.partition("://")
        word = scheme + slashes + after if slashes else after
        if "?" in before:  # the @ may have been part of a query
            return word.removesuffix(after) + "..."
    address, _, query = word.partition("?")
    return address if _SECRET_QUERY.search(query) else word
