"""The values in JSON text, one at a time with their line numbers, however large the document is."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from mirror_spider.inputs.bounds import CHUNK_BYTES, JSON_DEPTH, RECORD_CHARS, SAMPLE_CHARS, SAMPLE_ROWS
from mirror_spider.inputs.streams import Damaged, look_ahead

# Numbers stay text: as a float, 2401.10000 would lose its zeros.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None, strict=False)

_SPACE = re.compile(r"(?:\s+|(?://|#|```)[^\n]*\n)*+")
# pandas writes a column as `{"0": ..., "1": ...}`.
_NUMBERED_KEY = re.compile(r'\{\s*"\d+"\s*:')
_NUMBER_GOES_ON = re.compile(r"[\d.eE+-]*")


class Value(NamedTuple):
    line: int
    size: int
    value: Any


def sample_of(values: Iterator[Value]) -> tuple[list[Value], Iterator[Value]]:
    return look_ahead(values, SAMPLE_CHARS, lambda value: max(value.size, SAMPLE_CHARS // SAMPLE_ROWS))


def document_values(
    text: Iterator[str], *, is_record: Callable[[Any], bool], has_id: Callable[[Any], bool]
) -> Iterator[Value]:
    """The rows of an array, of an object around arrays (`{"papers": [...]}`), or of a run of either.

    An outer object is itself a row if `is_record`. Otherwise its arrays are read where some row `has_id`.
    """
    scanner = _Scanner(text)
    while first := scanner.next_char():
        if first == "[":
            yield from scanner.elements()
            continue
        whole = scanner.peek_value() if first == "{" else None
        if first != "{" or (whole and is_record(whole.value)):
            yield scanner.value()
            continue
        is_wrapper = False
        for value in _wrapped(scanner, has_id, JSON_DEPTH):
            is_wrapper = True
            yield value
        if whole and not is_wrapper:
            yield whole


def _wrapped(scanner: "_Scanner", has_id: Callable[[Any], bool], depth: int) -> Iterator[Value]:
    for key in scanner.names():
        if has_id(key.value):
            scanner.value()
            yield key
        elif scanner.next_char() == "[" or scanner.is_at(_NUMBERED_KEY):
            sample, rows = sample_of(scanner.elements())
            is_list = any(has_id(row.value) for row in sample)
            yield from (row for row in rows if is_list)
        elif scanner.next_char() == "{" and depth > 1:
            yield from _wrapped(scanner, has_id, depth - 1)
        else:
            scanner.value()


class _Scanner:
    """Walks over the outer brackets itself, and leaves each row to the standard library's parser."""

    def __init__(self, text: Iterator[str]) -> None:
        self._text = chain(text, "\n")  # ends a last comment or number
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._damage: Damaged | None = None

    def next_char(self) -> str:
        """The next character that is no space or comment, or "" at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space
            self._advance(space.end())
            char = self._buffer[self._at : self._at + 1]
            if char not in ("", "/", "#", "`") or not self._read_more():
                if not char and self._damage:
                    raise self._broken("")
                return char

    def is_at(self, pattern: re.Pattern[str]) -> bool:
        if len(self._buffer) - self._at < 1024:
            self._read_more()
        return pattern.match(self._buffer, self._at) is not None

    def peek_value(self) -> Value | None:
        """The next value, or None when it is broken or too large to hold."""
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
            except RecursionError:
                return None
            except ValueError:
                if not self._read_more():
                    return None
                continue
            # A number at the buffer's edge may have more digits to come.
            if self._buffer[end - 1].isdigit() and _NUMBER_GOES_ON.fullmatch(self._buffer, end):
                if self._read_more():
                    continue
                return None
            return Value(self._line, end - self._at, value)

    def value(self) -> Value:
        self.next_char()
        value = self.peek_value()
        if value is None:
            raise self._broken(
                f"is cut short, is not valid, or has a record over {RECORD_CHARS:,} characters"
            )
        self._advance(self._at + value.size)
        return value

    def elements(self) -> Iterator[Value]:
        """The elements of an array, or the values of an object."""
        for _ in self._members("]") if self.next_char() == "[" else self.names():
            yield self.value()

    def names(self) -> Iterator[Value]:
        """An object's keys. The caller reads each one's value before asking for the next."""
        for _ in self._members("}"):
            key = self.value()
            self._take(":")
            yield key

    def _members(self, close: str) -> Iterator[None]:
        self._advance(self._at + 1)
        while self.next_char() != close:
            yield None
            if self.next_char() != close:
                self._take(",")
        self._take(close)

    def _take(self, expected: str) -> None:
        found = self.next_char()
        if found != expected:
            raise self._broken(f"has {found!r} where {expected!r} belongs" if found else "is cut short")
        self._advance(self._at + 1)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Double what is unread, so that a large value is parsed only a few times."""
        unread = len(self._buffer) - self._at
        if unread > RECORD_CHARS or self._damage:
            return False
        more: list[str] = []
        size = 0
        try:
            while size < max(unread, CHUNK_BYTES) and (chunk := next(self._text, None)) is not None:
                more.append(chunk)
                size += len(chunk)
        except Damaged as damage:
            self._damage = damage
        if size:
            self._buffer, self._at = self._buffer[self._at :] + "".join(more), 0
        return size > 0

    def _broken(self, how: str) -> Damaged:
        return Damaged(str(self._damage or f"The JSON {how}."), self._line)
