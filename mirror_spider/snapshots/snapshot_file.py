"""Reading and writing a snapshot, as docs/snapshots.md describes it.

1. The digest covers the lines of the documents, and the signature covers the lines that begin with `#`.
2. Both are taken over lines that end in a line feed, so an editor's line ends and blank lines change neither.
3. Only the key of a document is accepted, so no line can name a file outside the store or an export.
"""

import base64
import hashlib
import io
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mirror_spider.errors import UsageError
from mirror_spider.feed.signing import FeedKey
from mirror_spider.limits import KIB, MIB
from mirror_spider.pith import Key
from mirror_spider.snapshots.inventory import HeldCopy, Inventory
from mirror_spider.store import disk
from mirror_spider.store.layout import document_at
from mirror_spider.text import size, timestamp

#: The name of the snapshot in an export.
IN_EXPORT = "snapshot.txt"
#: A snapshot of all of arXiv, with every kind of document, has about a third of this.
MAX_BYTES = 4 * KIB * MIB

_MARK = "# mirror-spider snapshot "
_FORMAT = "1"
_FIELDS = ("taken", "at", "digest", "signature")
# So that a signature which the same key made for a feed's head is never a snapshot's.
_PURPOSE = b"mirror-spider snapshot header\n"
_LONGEST_LINE = 1000
_MOST_HEADER_LINES = 100
_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


class BadSnapshot(UsageError):
    def __init__(self, label: str, fault: str) -> None:
        super().__init__(f"The snapshot {label} cannot be used: {fault}.", "Get an intact copy of it.")
        self.fault = fault


@dataclass(frozen=True)
class SnapshotHeader:
    #: All that begin with `#`.
    lines: tuple[str, ...]

    @classmethod
    def of(cls, inventory: Inventory, *, at: float | None = None, key: FeedKey = None) -> "SnapshotHeader":
        lines = [_MARK + _FORMAT, f"# taken: {timestamp(time.time())}"]
        if at is not None:
            lines.append(f"# at: {timestamp(at)}")
        lines.append(f"# digest: {digest_of(inventory)}")
        if isinstance(key, Ed25519PrivateKey):
            lines.append(f"# signature: {base64.b64encode(key.sign(_message(lines))).decode()}")
        return cls(tuple(lines))

    def values(self, field: str) -> list[str]:
        prefix = f"# {field}: "
        return [line.removeprefix(prefix) for line in self.lines if line.startswith(prefix)]

    def get(self, field: str) -> str | None:
        return next(iter(self.values(field)), None)

    def signature_fault(self, keys: Sequence[Key]) -> str | None:
        """None if one of the keys has signed it, or if there are no keys."""
        signature = self.get("signature")
        if not keys:
            return None
        if signature is None:
            return "it is not signed, and --upstream-key asks for a signature"
        if any(key.signed(_message(self.lines), signature) for key in keys):
            return None
        return "no --upstream-key has signed it, or its header was edited"


def _message(header: Iterable[str]) -> bytes:
    return _PURPOSE + "".join(f"{line}\n" for line in header if not line.startswith("# signature: ")).encode()


def _document_lines(inventory: Inventory) -> Iterator[bytes]:
    return (f"{sha256}  {key}\n".encode() for key, sha256 in inventory.hashes())


def digest_of(inventory: Inventory) -> str:
    digest = hashlib.sha256()
    for line in _document_lines(inventory):
        digest.update(line)
    return f"sha256:{digest.hexdigest()}"


def write_snapshot(path: Path, header: SnapshotHeader, inventory: Inventory) -> None:
    with disk.replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in header.lines)
        file.writelines(_document_lines(inventory))


def looks_like_snapshot(start: bytes) -> bool:
    """`start` is the beginning of a file. Dropping the zero bytes lets `read_snapshot` explain a file in UTF-16."""
    return _MARK.encode() in start[:100].replace(b"\0", b"")


def load_snapshot(file: str | Path, inventory: Inventory) -> SnapshotHeader:
    try:
        with Path(file).expanduser().open("rb") as stream:
            return read_snapshot(str(file), stream, inventory)
    except OSError as error:
        raise BadSnapshot(str(file), f"it cannot be read ({error.strerror})") from None


def read_snapshot(label: str, stream: BinaryIO, inventory: Inventory) -> SnapshotHeader:
    """Check a snapshot, and put its documents into an empty inventory. Raises `BadSnapshot`."""
    comments: list[str] = []
    try:
        inventory.add(_copies(_lines(stream), comments))
        header = SnapshotHeader(tuple(comments))
        _check_header(header, digest_of(inventory))
    except UnicodeDecodeError:
        raise BadSnapshot(label, "it is not UTF-8 text") from None
    except ValueError as error:
        raise BadSnapshot(label, str(error)) from None
    return header


def _lines(stream: BinaryIO) -> Iterator[tuple[int, str]]:
    """Those that are not blank, each with its number."""
    too_large = f"it is larger than the limit of {size(MAX_BYTES)}"
    if os.fstat(stream.fileno()).st_size > MAX_BYTES:
        raise ValueError(too_large)
    text = io.TextIOWrapper(stream, encoding="utf-8-sig")
    total = 0
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
        total += len(line)
        if total > MAX_BYTES:  # a pipe has no size
            raise ValueError(too_large)
        if len(line) == _LONGEST_LINE:
            raise ValueError(f"line {number:,} is too long")
        if line.strip():
            yield number, line.strip()


def _copies(lines: Iterator[tuple[int, str]], comments: list[str]) -> Iterator[HeldCopy]:
    """The lines that begin with `#` are added to `comments`."""
    _, first = next(lines, (0, ""))
    if not first.startswith(_MARK):
        raise ValueError(f"it does not begin with `{_MARK}{_FORMAT}`")
    if first != _MARK + _FORMAT:
        found = first.removeprefix(_MARK)[:20]
        raise ValueError(f"it has format {found!r}, and this release of mirror-spider knows only {_FORMAT}")
    comments.append(first)
    last_key = ""
    for number, line in lines:
        if line.startswith("#"):
            comments.append(line)
            if len(comments) > _MOST_HEADER_LINES:
                raise ValueError(f"more than {_MOST_HEADER_LINES} of its lines begin with `#`")
            continue
        match = _LINE.fullmatch(line)
        if match is None:
            raise ValueError(f"line {number:,} is not a SHA-256, two spaces and a key")
        sha256, key = match.groups()
        ref = document_at(key)
        if ref is None:
            raise ValueError(f"line {number:,} has {key[:100]!r}, which is not the key of a document")
        if key <= last_key:
            raise ValueError(f"line {number:,} is repeated or out of order")
        last_key = key
        yield HeldCopy(key, sha256, ref.kind.value, ref.name)


def _check_header(header: SnapshotHeader, digest: str) -> None:
    for field in _FIELDS:
        if len(header.values(field)) > 1:
            raise ValueError(f"it has more than one line `# {field}:`")
    for field in ("taken", "digest"):
        if header.get(field) is None:
            raise ValueError(f"it has no line `# {field}:`")
    if header.get("digest") != digest:
        raise ValueError("its lines do not match its digest, so it was cut short or edited")
