"""JSON that has only one reading, and the canonical forms that Pith hashes.

Pith hashes sorted, compact JSON in two forms: plain UTF-8, or with DEL and all characters beyond ASCII written as
escapes. We do not know which it uses where, so each digest may match either. Both spell the same value, so this
admits no forgery. In both, keys are sorted by code point, before any is escaped.

Pith says that it hashes a canonical record in the plain form, but it has signed findings in the escaped form. Our
three real documents are pure ASCII, so they do not show which form the other digests use.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

import orjson

from mirror_spider.pith.reasons import Reason, Rejected, require

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STRING = re.compile(rb'"[^"]*"?')
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
# Hashes are full of `e` and digits, so it must not backtrack.
_EXPONENT = re.compile(rb"e[-+0-9][0-9]*+[,}\]]")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


class _Float(float):
    """orjson spells some floats differently from Python. It refuses this subclass, which forces the slow path."""


def to_utf8(raw: bytes) -> bytes:
    """The same text as plain UTF-8, for files saved with a byte order mark or as UTF-16."""
    try:
        encoding = json.detect_encoding(raw)
        return raw if encoding == "utf-8" else raw.decode(encoding).encode()
    except UnicodeError as error:
        raise Rejected(Reason.NOT_JSON, f"the text is not valid Unicode ({error})") from None


def parse_json(raw: bytes) -> Any:
    """Parse strictly, or raise `Rejected`."""
    require(len(raw) <= MAX_BYTES, Reason.TOO_LARGE, "the document is larger than 16 MiB")
    raw = to_utf8(raw)
    require(raw, Reason.NOT_JSON, "it is empty")
    require(_depth(raw) <= MAX_DEPTH, Reason.TOO_DEEP, f"the document is nested over {MAX_DEPTH} deep")
    value = _parse_compact(raw)
    if value is not None and not _may_have_odd_float(raw):
        return value
    try:
        value = _DECODER.decode(raw.decode())
        if _SURROGATE_ESCAPE.search(raw):
            canonical_json(value)  # a lone surrogate cannot be encoded
    except (ValueError, RecursionError) as error:
        looks_like_html = raw.lstrip()[:1] == b"<"
        detail = "this is a web page, not JSON" if looks_like_html else f"this is not strict JSON ({error})"
        raise Rejected(Reason.NOT_JSON, detail) from None
    return value


def parse_again(raw: bytes) -> Any:
    """The value of UTF-8 that `parse_json` has accepted before, more quickly. It is not fit for `canonical_parsed`."""
    return _parse_compact(raw) or _DECODER.decode(raw.decode())


def canonical_json(value: Any, *, escaped: bool = False) -> bytes:
    """The bytes that Pith hashes, in either of its forms. This is Python's sorted, compact JSON, and not RFC 8785."""
    return json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=escaped, allow_nan=False
    ).encode()


def canonical_parsed(value: Any) -> bytes:
    """`canonical_json`, ten times faster, for values that came out of `parse_json` only."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # a float, or an integer past 64 bits
        return canonical_json(value)


def canonical_forms(value: Any) -> Iterator[bytes]:
    """The plain form of a value from `parse_json`, and then the escaped form if that differs."""
    plain = canonical_parsed(value)
    yield plain
    if not plain.isascii() or b"\x7f" in plain:
        yield canonical_json(value, escaped=True)


def canonical_sizes(value: Any) -> Iterator[int]:
    """The lengths of `canonical_forms`. The first comes quickly, because sorting the keys does not change it."""
    with suppress(TypeError):
        yield len(orjson.dumps(value))
    yield from map(len, canonical_forms(value))


def require_digest(value: Any, stated: object, detail: str, *, prefix: str = "") -> bytes:
    """Give the SHA-256 of that form of a value which a document states in hex. Reject it if it states neither."""
    for form in canonical_forms(value):
        digest = hashlib.sha256(form).digest()
        if stated == prefix + digest.hex():
            return digest
    raise Rejected(Reason.DIGEST_MISMATCH, detail)


def stated_or_plain_hash(value: Any, stated: str) -> str:
    """The hash of a value in hex: the stated one if it is that of the escaped form, or else that of the plain form."""
    if stated == hashlib.sha256(canonical_json(value, escaped=True)).hexdigest():
        return stated
    return hashlib.sha256(canonical_json(value)).hexdigest()


def is_same_json(left: Any, right: Any) -> bool:
    # Python's == would take true, 1 and 1.0 for the same value.
    return canonical_parsed(left) == canonical_parsed(right)


def without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _parse_compact(raw: bytes) -> dict[str, Any] | None:
    """The quick way, for compact JSON as Pith serves it. None leaves the decision to the strict parser.

    A text that orjson writes back byte for byte has no key twice and no number that lost digits.
    """
    try:
        value = orjson.loads(raw)
    except ValueError:
        return None
    same = isinstance(value, dict) and orjson.dumps(value) == raw.rstrip(b"\n")
    return value if same else None


def _may_have_odd_float(raw: bytes) -> bool:
    """orjson spells very small and very large floats differently from Python, so they would hash differently."""
    return b"0.0000" in raw or _EXPONENT.search(raw) is not None


def _depth(raw: bytes) -> int:
    # Measured on the bytes, because the parser would recurse before anyone could count.
    if b"\\" in raw:
        raw = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = raw.translate(None, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    return max(accumulate(memoryview(brackets.translate(_DEPTH_STEPS)).cast("b")), default=0)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) != len(pairs):
        raise Rejected(Reason.DUPLICATE_KEY, "an object has the same key twice")
    return result


def _float(text: str) -> float:
    value = _Float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text[:20]} is not a finite number")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float, parse_constant=_float)
