"""From a file to its text: gzip, zip and encodings."""

import gzip
import io
import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.lists.entries import Item, Row, broken_row

Line = tuple[int, str]

FORMATS = "A list is plain text, CSV, a spreadsheet, JSON, BibTeX, RIS, Markdown, HTML, a feed or a sitemap."
# Any bytes are Latin-1. GBK and Shift JIS are left out, since they would take a `|` for half of a character.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb2312", "latin_1"]
# A sample ends after two ASCII bytes at a multiple of four, which cuts no character of any of them in two.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:....)*..[\0-\x7f]{2}")
_BINARY = re.compile(rb"%PDF-|\{\\rtf|PAR1\x15|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|(?s:.{,1000})\0{8}")


class _Stream(io.RawIOBase):
    """Fills each buffer from `chunks`, so that one `peek` sees the whole sample even of a pipe."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held, self.count = chunks, bytearray(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(self._held) < len(buffer) and (chunk := next(self._chunks, b"")):
            self._held += chunk
        size = min(len(buffer), len(self._held))
        buffer[:size] = self._held[:size]
        del self._held[:size]
        self.count += size
        return size


class ListFile(ExitStack):
    """A list's unpacked `bytes`, and its `text`, which begins with `head`, unless it is a workbook."""

    def __init__(self, file: IO[bytes], label: str, limits: Limits) -> None:
        super().__init__()
        self.label, self.limits = label, limits
        self.line = 0
        self.is_in_line = False  # the line last read has no end
        self.damage = ""  # why the list breaks off; what came before can still be read
        self._long_lines: list[int] = []
        packed = self._switch_to(file.read, lambda: limits.list_bytes)
        for _ in range(2):  # a server may compress a .gz again
            if self._start.startswith(b"\x1f\x8b"):
                self._switch_to(gzip.open(self.bytes).read1, lambda: self._allowance(packed.count))  # noqa: SIM115
                file = self.bytes
        self.is_workbook = self._start.startswith(b"\xd0\xcf\x11\xe0")
        if self._start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            try:
                self._unzip(file if file.seekable() else self.copy())
            except (zipfile.BadZipFile, RuntimeError, ValueError, OSError) as error:
                raise UsageError(f"{label} cannot be read as a zip or spreadsheet: {error}.") from None
        self.head = "" if self.is_workbook else self._decode()

    def break_off(self, why: str, line: int = 0) -> None:
        """The first cause stands: cut gzip also cuts the JSON in it."""
        self.damage, self.line = self.damage or why, line or self.line

    def losses(self) -> Iterator[Row]:
        """What the reader never saw, once it has finished."""
        for number in self._long_lines:
            yield broken_row(
                self.label, Item(number, "", f"The row is longer than {LIMITS.row_chars:,} characters.")
            )
        if self.damage:
            why = f"{self.damage} The rest of the list was not read."
            yield broken_row(self.label, Item(self.line or 1, "", why), is_gap=True)

    def copy(self) -> IO[bytes]:
        """The bytes as a real file, for a reader that must seek."""
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.bytes, file)
        file.seek(0)
        return file

    def lines(self) -> Iterator[Line]:
        """Numbered lines, except those that are too long and a last one that damage cut short."""
        while line := self.text.readline(LIMITS.row_chars + 1):
            self.line, self.is_in_line = self.line + 1, not line.endswith("\n")
            if len(line) > LIMITS.row_chars and self.is_in_line:
                self._long_lines.append(self.line)
                while line and not line.endswith("\n"):
                    line = self.text.readline(LIMITS.row_chars)
            elif not (self.is_in_line and self.damage):
                # Files that were joined with `cat` have byte order marks in the middle. DOS ends with Ctrl-Z.
                yield self.line, line.strip("\n\ufeff\x1a")

    def _decode(self) -> str:
        from charset_normalizer import from_bytes

        if _BINARY.match(self._start):
            raise UsageError(
                f"{self.label} is a PDF, an archive or another binary file, not a list.", FORMATS
            )
        # Its threshold is made for prose, and would turn down text that is mostly punctuation.
        match = from_bytes(
            self._start, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )[0]
        self.text = io.TextIOWrapper(self.bytes, match.encoding, errors="replace")
        return re.sub(r"\r\n?", "\n", str(match)).lstrip("\ufeff")

    def _switch_to(self, read: Callable[[int], bytes], limit: Callable[[], int]) -> _Stream:
        stream = _Stream(self._chunks(read, limit))
        self.bytes = io.BufferedReader(stream, self.limits.sample_bytes)
        self._start = self.bytes.peek()
        if len(self._start) == self.limits.sample_bytes and (whole := _WHOLE_CHARACTERS.match(self._start)):
            self._start = whole[0]
        return stream

    def _chunks(self, read: Callable[[int], bytes], limit: Callable[[], int]) -> Iterator[bytes]:
        count = 0
        try:
            while chunk := read(io.DEFAULT_BUFFER_SIZE):
                yield chunk
                if (count := count + len(chunk)) > limit():
                    self.break_off(f"The list unpacks to more than {limit():,} bytes.")
                    return
        except EOFError:
            self.break_off("The gzip data is cut short.")
        except (OSError, zlib.error, zipfile.BadZipFile) as error:
            self.break_off(f"Reading failed ({error}).")

    def _allowance(self, packed: int) -> int:
        limits = self.limits
        return min(limits.list_bytes, max(limits.expansion_free_bytes, limits.expansion * packed))

    def _unzip(self, file: IO[bytes]) -> None:
        archive = zipfile.ZipFile(file)
        members = [m for m in archive.infolist() if not (m.is_dir() or m.filename.startswith("__MACOSX/"))]
        allowed = self._allowance(file.seek(0, io.SEEK_END))
        if sum(member.file_size for member in members) > allowed:
            raise ValueError(f"it unpacks to more than {allowed:,} bytes")
        self.is_workbook = any(re.match(r"xl/workbook\.|content\.xml$", m.filename) for m in members)
        if not self.is_workbook and len(members) != 1:
            raise UsageError(f"{self.label} is a document or a zip of {len(members)} files.", FORMATS)
        file.seek(0)
        self._switch_to(file.read if self.is_workbook else archive.open(members[0]).read, lambda: allowed)
