"""Finding the documents in a file or folder. They are known by their content, not their names."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from mirror_spider.limits import LIMITS
from mirror_spider.pith import Kind
from mirror_spider.store.layout import DESCRIPTOR, Role, classify, document_of, is_clutter


@dataclass(frozen=True)
class LocalFile:
    path: Path
    #: Its key, if it lies in a mirror and is a copy of a document.
    key: str | None = None
    #: Set for a folder that could not be listed.
    error: OSError | None = None

    def read(self) -> bytes:
        if self.error:
            raise self.error
        with self.path.open("rb") as file:
            return file.read(LIMITS.document_bytes + 1)


def find_files(root: Path, roles: Collection[Kind | Role] = tuple(Kind)) -> Iterator[LocalFile]:
    """Every file under `root`, in order. Of what a mirror there has written, only the files with one of `roles`."""
    if not root.is_dir():
        yield LocalFile(root)
        return
    absolute = root.resolve()
    mirror = next((folder for folder in absolute.parents if (folder / DESCRIPTOR).is_file()), None)
    if mirror is None:
        yield from _walk(root, None, roles)
    else:  # a part of a mirror, whose copies may be the only bundles in it
        prefix = f"{absolute.relative_to(mirror).as_posix()}/"
        yield from _walk(root, prefix, {*roles, Role.BUNDLE_COPY, Role.HISTORY})


def _walk(folder: Path, prefix: str | None, roles: Collection[Kind | Role]) -> Iterator[LocalFile]:
    """`prefix` is the folder's key in the mirror that it belongs to."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield LocalFile(folder, error=error)
        return
    if ".well-known" in names and (folder / DESCRIPTOR).is_file():
        prefix = ""
    for name in names:
        path = folder / name
        if name == ".git" or is_clutter(name):
            continue
        if path.is_dir():
            if not path.is_symlink():
                yield from _walk(path, None if prefix is None else f"{prefix}{name}/", roles)
        elif path.is_file():
            key = "" if prefix is None else prefix + name
            place = classify(key)
            if place is None or place[0] in roles:
                yield LocalFile(path, key if document_of(key) else None)
