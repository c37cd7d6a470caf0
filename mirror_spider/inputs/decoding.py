"""From bytes to text: gzip, encodings and line endings, a chunk at a time."""

import codecs
import io
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from mirror_spider.errors import UsageError
from mirror_spider.inputs.bounds import CHUNK_BYTES, RECORD_CHARS
from mirror_spider.inputs.streams import Damaged, look_ahead
from mirror_spider.limits import LIMITS

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 1024
_SAVE_AS_CSV = "Save the list as CSV or plain text."
_UNPACK = "Unpack it first, or pipe it in and give - as the list; only gzip is read directly."
_BINARY = (
    (
        rb"PK\x03\x04|PK\x05\x06",
        "a spreadsheet (.xlsx, .ods) or zip archive",
        f"{_SAVE_AS_CSV} Unpack a zip.",
    ),
    (rb"\xd0\xcf\x11\xe0", "an Excel or Word file", _SAVE_AS_CSV),
    (rb"%PDF-", "a PDF", _SAVE_AS_CSV),
    (rb"\{\\rtf", "rich text", _SAVE_AS_CSV),
    (rb"PAR1\x15|SQLite format 3", "a database file", _SAVE_AS_CSV),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b|(?s:.{257})ustar[\0 ]", "an archive", _UNPACK),
)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Decided byte by byte, because the first accent may come a million lines in.
codecs.register_error("mirror_spider.windows_1252", _as_windows_1252)


def read_text(file: BinaryIO, label: str) -> Iterator[str]:
    """The file's text in chunks, with every line ending as `\\n`. Raises `Damaged` where it breaks off."""
    head, chunks = _head(_chunks(file))
    for _ in range(2):  # a server may compress a .gz again
        if head.startswith(_GZIP):
            head, chunks = _head(_gunzip(chunks))
    for signature, what, advice in _BINARY:
        if re.match(signature, head):
            raise UsageError(f"{label} is {what}, not a list.", advice)
    encoding = _encoding(head)
    start = head.decode(encoding, "replace")
    if len(_CONTROL.findall(start)) > 1 + len(start) // 50:
        raise UsageError(f"{label} is a binary file, not a list.", _SAVE_AS_CSV)
    return _decode(chunks, encoding)


def split_lines(text: Iterator[str]) -> Iterator[tuple[int, str | None]]:
    """Numbered lines; None for one that is too long. A last line that damage cut short is not given."""
    number = 0
    pending: str | None = ""
    try:
        for chunk in text:
            first, *others = chunk.split("\n")
            fits = pending is not None and len(pending) + len(first) <= RECORD_CHARS
            pending = f"{pending}{first}" if fits else None
            for line in others:
                number += 1
                yield number, pending
                pending = line
    except Damaged as damage:
        damage.line = number + 1
        raise
    if pending != "":
        yield number + 1, pending


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    try:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
    except OSError as error:
        raise Damaged(f"Reading failed ({error.strerror or error}).") from None


def _head(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head, chunks = look_ahead(chunks, _HEAD_BYTES, len)
    return b"".join(head)[:_HEAD_BYTES], chunks


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    total = 0
    for chunk in chunks:
        data = b""
        # A full buffer may leave output behind although all input was taken.
        while chunk or (len(data) == CHUNK_BYTES and not inflater.eof):
            if inflater.eof:  # padding, or another member, as `cat a.gz b.gz` makes
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(wbits=31)
            try:
                data = inflater.decompress(chunk, CHUNK_BYTES)
            except zlib.error:
                raise Damaged("The gzip data is corrupt.") from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            total += len(data)
            if total > LIMITS.list_bytes:
                raise Damaged(f"The list unpacks to more than {LIMITS.list_bytes:,} bytes.")
            if data:
                yield data
    if not inflater.eof:
        raise Damaged("The gzip data is cut short.")


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 and min(even, odd) <= len(head) // 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    errors = "mirror_spider.windows_1252" if encoding == "utf-8" else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    for chunk in chunks:
        # Files that were joined with `cat` have byte order marks in the middle too. DOS ends with Ctrl-Z.
        yield decoder.decode(chunk).replace("\ufeff", "").replace("\x1a", "")
    yield decoder.decode(b"", final=True)
