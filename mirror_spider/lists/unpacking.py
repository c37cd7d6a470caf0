"""From a list's file to its text.

A list may be gzipped, or be the only file in a zip. If it breaks off or passes a limit, what came before is
still read, and `ListFile.losses` reports the rest, so that a damaged list never passes for a short one.
"""

import gzip
import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO

from mirror_spider.batching import batches_by_size
from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS, Limits
from mirror_spider.lists.entries import Row, broken_row
from mirror_spider.store.layout import is_clutter

Line = tuple[int, str]

FORMATS = "A list is text, CSV, a spreadsheet, JSON, BibTeX, RIS, a web page, a feed or a sitemap."
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# TeX's ligatures, DOS's Ctrl-Z and a terminal's escape would make a list look binary.
_AS_SPACES = bytes.maketrans(b"\x01\x02\x03\x0b\x0c\x0e\x0f\x1a\x1b\x1c\x1d\x1e", b" " * 12)


class _Chunks(io.BufferedIOBase):
    """Chunks of bytes, as the file that `TextIOWrapper` reads."""

    name = "list"

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        return next(self._chunks, b"")


class ListFile(ExitStack):
    """An unpacked list. Unless it is a workbook, it has a `text`, which begins with `head`."""

    def __init__(self, file: IO[bytes], label: str, limits: Limits, check_stop: Callable[[], None]) -> None:
        super().__init__()
        self.label = label
        self.limits = limits
        self.line = 0
        self.is_in_line = False  # the line last read has no end
        self.damage = ""  # why the list breaks off
        self._check_stop = check_stop
        self._long_lines: list[int] = []
        self._read_from(file.read, limits.list_bytes)
        self.is_workbook = self.is_xls = self._start.startswith(b"\xd0\xcf\x11\xe0")
        if self._start.startswith((b"\x1f\x8b", b"PK\x03\x04")):  # gzip and zip
            try:
                self._unpack(file if file.seekable() else self.copy())
            except (zipfile.BadZipFile, RuntimeError, ValueError, OSError) as error:
                raise UsageError(f"{label} cannot be read as an archive or spreadsheet: {error}.") from None
        self.head = "" if self.is_workbook else self._decode()

    def break_off(self, why: str, line: int = 0) -> None:
        """Note why the list ends early. The first cause stands, since cut gzip also cuts the JSON in it."""
        self.damage = self.damage or why
        self.line = line or self.line

    def losses(self) -> Iterator[Row]:
        """What the reader never saw, once it has finished."""
        for number in self._long_lines:
            why = f"The row is longer than {LIMITS.row_chars:,} characters."
            yield broken_row(self.label, number, "", why)
        if self.damage:
            why = f"{self.damage} The rest of the list was not read."
            yield broken_row(self.label, self.line or 1, "", why, is_gap=True)

    def copy(self) -> IO[bytes]:
        """The bytes as a real file, for a reader that must seek."""
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.writelines(self._bytes)
        file.seek(0)
        return file

    def lines(self) -> Iterator[Line]:
        """Numbered lines, except those that are too long and a last one that damage cut short."""
        while line := self.text.readline(LIMITS.row_chars + 1):
            self.line += 1
            self.is_in_line = not line.endswith("\n")
            if len(line) > LIMITS.row_chars and self.is_in_line:
                self._long_lines.append(self.line)
                while line and not line.endswith("\n"):
                    line = self.text.readline(LIMITS.row_chars)
            elif not (self.is_in_line and self.damage):
                # Files that were joined with `cat` have byte order marks in the middle. DOS ends with Ctrl-Z.
                yield self.line, line.strip("\n\ufeff\x1a")

    def _decode(self) -> str:
        import chardet

        sample = self._start.translate(_AS_SPACES)
        encoding = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"]
        # RTF may show some of its links as text, and would pass for a short list.
        if encoding is None or sample.startswith(b"{\\rtf"):
            raise UsageError(f"{self.label} is a PDF, an archive or another binary file.", FORMATS)
        self.text = io.TextIOWrapper(_Chunks(self._bytes), encoding, errors="replace")
        return io.TextIOWrapper(io.BytesIO(self._start), encoding, errors="replace").read()

    def _read_from(self, read: Callable[[int], bytes], limit: int) -> None:
        chunks = self._chunks(read, limit)
        sample: list[bytes] = next(batches_by_size(chunks, len, self.limits.sample_bytes), [])
        self._start = b"".join(sample)
        self._bytes = chain(sample, chunks)

    def _chunks(self, read: Callable[[int], bytes], limit: int) -> Iterator[bytes]:
        count = 0
        try:
            while chunk := read(io.DEFAULT_BUFFER_SIZE):
                yield chunk
                count += len(chunk)
                if count > limit:
                    self.break_off(f"The list unpacks to more than {limit:,} bytes.")
                    return
                if count > self.limits.sample_bytes:
                    self._check_stop()
        except EOFError:
            self.break_off("The gzip data is cut short.")
        except (OSError, zlib.error, zipfile.BadZipFile) as error:
            self.break_off(f"Reading failed ({error}).")

    def _unpack(self, file: IO[bytes]) -> None:
        expanded = self.limits.expansion * file.seek(0, io.SEEK_END)
        allowed = min(self.limits.list_bytes, max(self.limits.expansion_free_bytes, expanded))
        file.seek(0)
        if not self._start.startswith(b"PK"):
            self._read_from(gzip.GzipFile(fileobj=file, mode="rb").read1, allowed)
            return
        archive = zipfile.ZipFile(file)
        members = [m for m in archive.infolist() if not (m.is_dir() or is_clutter(m.filename))]
        if sum(member.file_size for member in members) > allowed:
            raise ValueError(f"it unpacks to more than {allowed:,} bytes")
        self.is_workbook = any(re.match(r"xl/workbook\.|content\.xml$", m.filename) for m in members)
        if not self.is_workbook and len(members) != 1:
            raise UsageError(f"{self.label} is a document or a zip of {len(members)} files.", FORMATS)
        file.seek(0)
        self._read_from(file.read if self.is_workbook else archive.open(members[0]).read, allowed)
