"""Reading typed values out of untrusted JSON."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from mirror_spider.pith.ids import ArxivId, BadIdentifier, parse_arxiv, parse_number
from mirror_spider.pith.reasons import Reason, Rejected

T = TypeVar("T")
Json = dict[str, Any]

_TYPE_NAMES = {str: "a string", dict: "an object", list: "a list", int: "an integer"}


def field(parent: Mapping[str, Any], name: str, expected: type[T]) -> T:
    """A field that a check needs."""
    value = parent.get(name)
    if type(value) is not expected:
        raise Rejected(Reason.MALFORMED, f"`{name}` is missing or is not {_TYPE_NAMES[expected]}")
    return value


def objects(parent: Mapping[str, Any], name: str) -> list[Json]:
    items = field(parent, name, list)
    if not all(isinstance(item, dict) for item in items):
        raise Rejected(Reason.MALFORMED, f"`{name}` holds something other than objects")
    return items


def time_field(parent: Mapping[str, Any], name: str) -> datetime:
    time = parse_time(field(parent, name, str))
    if time is None:
        raise Rejected(Reason.MALFORMED, f"`{name}` is not a time")
    return time


def dig(value: Any, *path: str) -> Any:
    """An optional value: None unless every step of the path is there."""
    for step in path:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def text_at(value: Any, *path: str) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def parse_time(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def number_or_none(value: Any) -> str | None:
    try:
        return parse_number(value) if isinstance(value, str) else None
    except BadIdentifier:
        return None


def arxiv_or_none(value: Any) -> ArxivId | None:
    try:
        return parse_arxiv(value) if isinstance(value, str) else None
    except BadIdentifier:
        return None
