"""A list's format is told from how its text begins, never from its name."""

import re
from enum import Enum, auto

from mirror_spider.inputs.json_values import DECODER

_PREAMBLE = re.compile(r"(?:\s+|(?:#|//|```)[^\n]*\n)*+")
_HTML = re.compile(r"<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_XML = re.compile(r"<[?!]|<[\w.-]+(?::[\w.-]+)?(?:\s|/?>)")
# Not `[1] arXiv:1904.01631`, `[1904.01631] Title` or `[Reading list]`.
_JSON = re.compile(r'\{\s*(?:["}/]|$)|\[\s*(?:["{\[\]/]|null|(?![\w.]+\](?: +\w|\())\d+\s*[.,]|$)')


class Format(Enum):
    TABLE = auto()
    JSON = auto()
    JSON_LINES = auto()
    SITEMAP = auto()
    WEB_PAGE = auto()


def format_of(head: str) -> Format:
    preamble = _PREAMBLE.match(head)
    text = head[preamble.end() :] if preamble else head
    if _XML.match(text):
        return Format.WEB_PAGE if _HTML.search(text, 0, 1000) else Format.SITEMAP
    lines = [line.strip() for line in text.split("\n", 20)[:20] if line.strip()]
    if _JSON.match(text):
        return Format.JSON_LINES if _is_one_value_a_line(lines) else Format.JSON
    # The first line may be a title, or the end of a record that `split` or `tail` cut.
    if len(lines) > 1 and all(line.startswith('{"') for line in lines[1:]):
        return Format.JSON_LINES
    return Format.TABLE


def _is_one_value_a_line(lines: list[str]) -> bool:
    if len(lines) < 2:
        return False
    try:
        DECODER.decode(lines[0].rstrip(","))
    except (ValueError, RecursionError):
        # A broken first record must not cost the others. In one document, a comma would follow the second.
        return all(line.startswith("{") for line in lines[:3]) and lines[1].endswith("}")
    return lines[1].startswith(lines[0][0]) or len(lines) > 2
