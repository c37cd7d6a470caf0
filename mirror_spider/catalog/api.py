"""The public way to read a mirror from Python."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from itertools import islice
from typing import Any, Self

from pydantic import ValidationError

from mirror_spider.batching import batches
from mirror_spider.catalog import changes, record_rows
from mirror_spider.catalog.changes import Change
from mirror_spider.catalog.descriptions import Claim, Notice, Paper, Work
from mirror_spider.catalog.freezing import open_frozen_catalog
from mirror_spider.catalog.notices import NoticeRow, find_notices
from mirror_spider.catalog.open_catalog import Catalog, open_catalog
from mirror_spider.catalog.selection import Selection, named, seed_or_doi
from mirror_spider.catalog.update import READ_AT_ONCE
from mirror_spider.config import Config
from mirror_spider.errors import UsageError
from mirror_spider.limits import LIMITS
from mirror_spider.text import counted

__all__ = ["Change", "Claim", "Mirror", "Notice", "NoticeRow", "Paper", "Work", "open_mirror"]

Place = str | os.PathLike[str]


class Mirror:
    """What `open_mirror` gives. Each call sees the mirror as it is then. Use it in the thread that opened it."""

    def __init__(self, catalog: Catalog, resources: ExitStack) -> None:
        self._catalog = catalog
        self._resources = resources

    def get(self, seed: str) -> Paper | None:
        """The paper that any seed names, or None if it is not held. An arXiv id means its latest version.

        Raises `pith.BadIdentifier` for text that is no seed, and `pith.Rejected` if a stored copy does not verify.
        """
        self._catalog.refresh_for_lookup()
        return self._catalog.get(seed)

    def __contains__(self, seed: str) -> bool:
        return self.get(seed) is not None

    def __len__(self) -> int:
        self._catalog.refresh()
        return record_rows.count(self._catalog)

    def __iter__(self) -> Iterator[Paper]:
        """Every version of every paper, by arXiv id. Each is verified as it comes, as by `get`."""
        self._catalog.refresh()
        return self._papers(record_rows.stored(self._catalog))

    def search(self, words: str, *, limit: int | None = LIMITS.search_results) -> list[Paper]:
        """The papers with all these words in their title, authors, abstract, summary or claims, best first."""
        self._refresh_or_warn()
        return list(self._papers(record_rows.search(self._catalog, words, limit)))

    def changes(self, after: str | datetime | None = None, *, limit: int | None = None) -> list[Change]:
        """Oldest first. `after` is a time, a date, an age such as "7d", or a change's cursor."""
        self._refresh_or_warn()
        return list(islice(changes.changes(self._catalog, after), limit))

    def notices(self, *works: str, after: str | datetime | None = None) -> list[NoticeRow]:
        """The notices on these works, each a seed or a DOI, or else on all. `after` is as for `changes`."""
        selection = Selection([seed_or_doi(work) for work in works])
        self._refresh_or_warn()
        rows = named(self._catalog, selection) if works else None
        return list(find_notices(self._catalog, rows, after).rows)

    def _refresh_or_warn(self) -> None:
        self._catalog.refresh()
        if faulty := self._catalog.count_faulty():
            message = f"Left out: {counted(faulty, 'stored document')} that did not verify."
            warnings.warn(f"{message} Check `trust`, and run audit.", RuntimeWarning, stacklevel=3)

    def _papers(self, found: Iterable[record_rows.RecordRow]) -> Iterator[Paper]:
        for batch in batches(found, READ_AT_ONCE):
            yield from self._catalog.papers([row.number for row in batch if row.number])

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._resources.__exit__(kind, error, traceback)


def open_mirror(
    store: Place,
    *,
    state: Place | None = None,
    trust: Place | Iterable[Place] = (),
    endpoint_url: str | None = None,
    snapshot: Place | None = None,
) -> Mirror:
    """Open the mirror in a folder or at `s3://bucket/prefix`. It needs only the right to read, and asks no source.

    `state`, `trust` and `endpoint_url` are the options of those names; no configuration file is read.
    With `snapshot`, the mirror has exactly the copies that this file lists.
    Raises `MirrorError` if there is no mirror there, if it cannot be read, or if it lacks one of those copies.
    """
    files = [trust] if isinstance(trust, str | os.PathLike) else trust
    options = {"to": os.fspath(store), "state": state and os.fspath(state), "endpoint_url": endpoint_url}
    try:
        config = Config.model_validate({**options, "trust": [os.fspath(file) for file in files]})
    except ValidationError:
        raise UsageError("The store, state, trust and endpoint_url of open_mirror cannot be empty.") from None
    with ExitStack() as resources:
        opening = (
            open_catalog(config) if snapshot is None else open_frozen_catalog(os.fspath(snapshot), config)
        )
        return Mirror(resources.enter_context(opening), resources.pop_all())
