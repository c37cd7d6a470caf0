"""An export as a BagIt bag (RFC 8493). Its manifests are written as the documents pass, so memory stays flat."""

import hashlib
import json
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from mirror_spider import __version__
from mirror_spider.catalog.csv_cells import CsvTable
from mirror_spider.catalog.descriptions import Paper
from mirror_spider.catalog.record_rows import RecordRow
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.pith import Document, Kind
from mirror_spider.store.layout import Role, key_for
from mirror_spider.text import timestamp

# The RFC asks readers to know both, and recommends SHA-512; SHA-256 is what Pith and most archives use.
_ALGORITHMS = ("sha256", "sha512")
_CONTENTS = ("path", "kind", "pith_number", "arxiv", "version", "title", "level", "date", "key_id", "sha256")
_DECLARATION = b"BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n"
_DESCRIPTION = (
    "Documents of Pith, byte for byte, as listed in contents.csv."
    " To check that all are here, and their signatures, run this in the bag's folder: mirror-spider verify {}."
)


class Bag:
    def __init__(self, folder: Path, mirror: OpenMirror) -> None:
        self._folder = folder
        self._mirror = mirror
        self._files = ExitStack()
        self._manifests = {
            name: self._files.enter_context((folder / f"manifest-{name}.txt").open("x", encoding="utf-8"))
            for name in _ALGORITHMS
        }
        contents = self._files.enter_context(
            (folder / "contents.csv").open("x", encoding="utf-8", newline="")
        )
        self._contents = CsvTable(contents, _CONTENTS)
        self._key_ids: set[str] = set()
        self._bytes = self._count = 0
        (folder / "data").mkdir()

    def add_paper(self, paper: Paper, row: RecordRow) -> None:
        for document in filter(None, (paper.bundle, paper.record)):
            self._add(document, paper.pith_number, paper.title)

    def add_shared(self, document: Document) -> None:
        self._add(document, None, document.title)

    def _add(self, document: Document, pith_number: str | None, title: str) -> None:
        # Of a bundle's two addresses, the one with no hidden folder, which copying tools are apt to skip.
        path = "data/" + key_for(
            Role.BUNDLE_COPY if document.kind == Kind.BUNDLE else document.kind, document.name
        )
        (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / path).write_bytes(document.raw)
        digests = {name: hashlib.new(name, document.raw).hexdigest() for name in _ALGORITHMS}
        for name, manifest in self._manifests.items():
            manifest.write(f"{digests[name]}  {path}\n")
        arxiv, date = document.arxiv, timestamp(document.stamp.timestamp())
        values = (path, document.kind, pith_number, arxiv and arxiv.paper, arxiv and arxiv.version, title)
        vouching = (document.level, date, document.key_id, digests["sha256"])
        self._contents.write(dict(zip(_CONTENTS, (*values, *vouching), strict=True)))
        self._key_ids |= document.key_ids
        self._bytes, self._count = self._bytes + len(document.raw), self._count + 1

    def finish(self) -> None:
        self.close()
        keys = [key for key in self._mirror.keys if key.key_id in self._key_ids]
        entries = [key.to_object() for key in keys]
        (self._folder / "public-keys.json").write_text(json.dumps(entries, indent=2) + "\n")
        # A key that comes with the bag proves nothing by itself, so the command names it only if it has to.
        are_built_in = all(key.is_built_in for key in keys)
        information = {
            "Bagging-Date": datetime.now(UTC).date(),
            "Bag-Software-Agent": f"mirror-spider {__version__}",
            "External-Description": _DESCRIPTION.format("" if are_built_in else "--trust public-keys.json "),
            "Payload-Oxum": f"{self._bytes}.{self._count}",
        }
        (self._folder / "bag-info.txt").write_text(
            "".join(f"{name}: {value}\n" for name, value in information.items())
        )
        tags = sorted(path for path in self._folder.iterdir() if path.is_file())
        for name in _ALGORITHMS:
            lines = [f"{_file_digest(path, name)}  {path.name}\n" for path in tags]
            lines.append(f"{hashlib.new(name, _DECLARATION).hexdigest()}  bagit.txt\n")
            (self._folder / f"tagmanifest-{name}.txt").write_text("".join(lines))
        (self._folder / "bagit.txt").write_bytes(_DECLARATION)  # last: without it, this is no bag

    def close(self) -> None:
        self._files.close()


def _file_digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
