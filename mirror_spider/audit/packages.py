"""`verify` of a snapshot and of a bag. Each gets one verdict for the whole, after those on its files."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from mirror_spider.ledger.database import scratch_database
from mirror_spider.mirror.local_files import LocalFile
from mirror_spider.mirror.verdict import DocumentVerdict, judge_stored
from mirror_spider.pith import Key, Keyring
from mirror_spider.snapshots.inventory import HeldCopy, Inventory
from mirror_spider.snapshots.snapshot_file import IN_EXPORT, BadSnapshot, digest_of, read_snapshot
from mirror_spider.store.layout import document_of, is_clutter
from mirror_spider.text import counted

_PAYLOAD = "data/"
_DECLARATION = "bagit.txt"
# An archive that packs a bag again may choose other algorithms than an export does.
_ALGORITHMS = ("md5", "sha1", "sha256", "sha512")
_MANIFESTS = tuple(f"{tag}manifest-{name}.txt" for tag in ("", "tag") for name in _ALGORITHMS)
_MANIFEST_LINE = re.compile(r"([0-9a-fA-F]+)[ \t]+(.+)")
_LONGEST_LINE = 4096


@dataclass(frozen=True)
class PackageVerdict:
    input: str
    #: "snapshot" or "bag".
    kind: str
    detail: str
    #: None if it is valid.
    reason: str | None = None
    digest: str | None = None
    #: Whether an --upstream-key has signed it.
    is_signed: bool = False
    notes: tuple[str, ...] = ()

    @property
    def is_valid(self) -> bool:
        return self.reason is None

    @property
    def summary(self) -> str:
        return f"{self.detail}, {self.digest}"

    def as_json(self) -> dict[str, Any]:
        level = "signed" if self.is_signed else "checksummed"
        return {
            "input": self.input,
            "kind": self.kind,
            "valid": self.is_valid,
            "level": level if self.is_valid else None,
            "reason": self.reason,
            "detail": self.detail,
            "notes": list(self.notes),
            "digest": self.digest,
        }


def verify_snapshot(label: str, stream: BinaryIO, signers: Sequence[Key]) -> PackageVerdict:
    with closing(Inventory()) as inventory:
        try:
            header = read_snapshot(label, stream, inventory)
        except BadSnapshot as error:
            return PackageVerdict(label, "snapshot", error.fault, "bad_snapshot")
        records, documents = inventory.count()
    digest = header.get("digest")
    if fault := header.signature_fault(signers):
        return PackageVerdict(label, "snapshot", fault, "bad_signature", digest)
    detail = f"snapshot of {counted(records, 'record')} in {counted(documents, 'document')}"
    if header.get("at"):
        detail += f" as held at {header.get('at')}"
    detail += f", taken {header.get('taken')}, {'signed' if signers else 'checksummed'}"
    notes = []
    if header.get("signature") and not signers:
        notes.append("its signature was not checked; give the signer's public key with --upstream-key")
    return PackageVerdict(label, "snapshot", detail, None, digest, bool(signers), tuple(notes))


def is_bag(folder: Path) -> bool:
    """Also true for one that has lost some of its own files."""
    if (folder / _DECLARATION).is_file():
        return True
    return (folder / _PAYLOAD).is_dir() and any((folder / name).is_file() for name in _MANIFESTS)


class BagCheck:
    """Only files that are found in the bag are opened. A path in a manifest is never followed."""

    def __init__(self, folder: Path, keys: Keyring, signers: Sequence[Key]) -> None:
        self._folder = folder
        self._keys = keys
        self._signers = signers
        self._documents = Inventory()
        self._db = scratch_database(
            "CREATE TABLE listed (path, manifest, digest, PRIMARY KEY (path, manifest, digest)) WITHOUT ROWID;"
        )

    def close(self) -> None:
        self._documents.close()
        self._db.close()

    def verdicts(self) -> Iterator[DocumentVerdict | PackageVerdict]:
        faults = 0
        for verdict in self._verdicts_on_files():
            faults += not verdict.is_valid
            yield verdict
        label = str(self._folder)
        if faults:
            yield PackageVerdict(label, "bag", f"the bag has {counted(faults, 'fault')}", "bad_bag")
            return
        detail = f"complete bag of {counted(self._documents.count()[1], 'document')}"
        yield PackageVerdict(label, "bag", detail, None, digest_of(self._documents), bool(self._signers))

    def _verdicts_on_files(self) -> Iterator[DocumentVerdict | PackageVerdict]:
        for name in _MANIFESTS:
            if (self._folder / name).is_file():
                yield from self._read_manifest(name)
        for path in self._walk():
            yield from self._check_file(path)
        if not (self._folder / _DECLARATION).is_file():
            self._db.execute("INSERT INTO listed VALUES (?, '', '')", (_DECLARATION,))
        for (path,) in self._db.execute("SELECT DISTINCT path FROM listed"):
            yield self._fault(path, "missing", "it belongs to the bag, but is not there")
        yield from self._check_snapshot()

    def _fault(self, path: str, reason: str, detail: str) -> DocumentVerdict:
        return DocumentVerdict(f"{self._folder}/{path}", reason=reason, detail=detail)

    def _read_manifest(self, name: str) -> Iterator[DocumentVerdict]:
        with (self._folder / name).open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                match = _MANIFEST_LINE.fullmatch(line.strip())
                if match:
                    values = (match[2], name, match[1].lower())
                    self._db.execute("INSERT OR IGNORE INTO listed VALUES (?, ?, ?)", values)
                elif line.strip():
                    yield self._fault(name, "malformed", f"line {number:,} is not a hash and a path")
                    return

    def _walk(self) -> Iterator[str]:
        """The paths of its files. A link to a folder counts as a file, so that it is reported."""
        for root, folders, names in os.walk(self._folder):
            folders.sort()
            links = [name for name in folders if os.path.islink(os.path.join(root, name))]
            for name in sorted(names + links):
                yield Path(root, name).relative_to(self._folder).as_posix()

    def _check_file(self, path: str) -> Iterator[DocumentVerdict]:
        text = path.encode(errors="replace").decode()  # a file's name need not be text
        listed = self._db.execute("SELECT manifest, digest FROM listed WHERE path = ?", (text,)).fetchall()
        self._db.execute("DELETE FROM listed WHERE path = ?", (text,))
        is_payload = path.startswith(_PAYLOAD)
        if not listed:
            if is_payload and not is_clutter(path):
                yield self._fault(text, "unlisted", "no manifest lists it")
            return
        file = self._folder / path
        if file.is_symlink() or not file.is_file():
            yield self._fault(path, "unreadable", "it is not a plain file")
            return
        try:
            if is_payload:
                yield self._check_document(path, listed)
            elif manifest := _first_mismatch(file, listed):
                yield self._fault(path, "altered", f"it does not match {manifest}")
        except OSError as error:
            yield self._fault(path, "unreadable", f"cannot be read ({error.strerror})")

    def _check_document(self, path: str, listed: list[tuple[str, str]]) -> DocumentVerdict:
        file = self._folder / path
        if manifest := _first_mismatch(file, listed):
            return self._fault(path, "altered", f"it does not match {manifest}")
        key = path.removeprefix(_PAYLOAD)
        if document_of(key) is None:
            return self._fault(path, "unknown_document", "no document has such a path")
        verdict = judge_stored(str(file), key, LocalFile(file).read(), self._keys)
        if verdict.document:
            self._documents.add([HeldCopy.of(verdict.document)])
        return verdict

    def _check_snapshot(self) -> Iterator[DocumentVerdict | PackageVerdict]:
        """Anyone can write new manifests. A signed snapshot is what ties the bag to its maker."""
        path = self._folder / IN_EXPORT
        if not path.is_file():
            if self._signers:
                yield self._fault(IN_EXPORT, "missing", "--upstream-key asks for a signed snapshot")
            return
        with path.open("rb") as stream:
            verdict = verify_snapshot(str(path), stream, self._signers)
        if verdict.is_valid and verdict.digest != digest_of(self._documents):
            yield self._fault(IN_EXPORT, "mismatch", "the bag's valid documents are not those that it lists")
        else:
            yield verdict


def _first_mismatch(path: Path, listed: list[tuple[str, str]]) -> str | None:
    """The manifest whose hash the file does not have."""
    for manifest, digest in listed:
        algorithm = next(name for name in _ALGORITHMS if name in manifest)
        with path.open("rb") as file:
            if hashlib.file_digest(file, algorithm).hexdigest() != digest:
                return manifest
    return None
