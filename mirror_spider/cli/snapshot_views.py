"""What `snapshot` and `compare` print for people."""

import shlex
from collections.abc import Iterator

from mirror_spider.catalog.freezing import SnapshotResult
from mirror_spider.follow.compare import Comparison, DifferenceKind, DifferenceRow
from mirror_spider.text import counted
from mirror_spider.urls import is_http

_CLOSED_HERE = (DifferenceKind.ONLY_THERE, DifferenceKind.NEWER_THERE, DifferenceKind.WITHDRAWN_THERE)
_CLOSED_THERE = (DifferenceKind.ONLY_HERE, DifferenceKind.NEWER_HERE, DifferenceKind.WITHDRAWN_HERE)


def snapshot_lines(done: SnapshotResult) -> Iterator[str]:
    holdings = f"{counted(done.records, 'record')} in {counted(done.documents, 'document')}"
    when = f", as held at {done.at}" if done.at else ""
    yield f"Wrote a {'signed ' if done.signed else ''}snapshot to {done.file}: {holdings}{when}."
    yield f"Digest: {done.digest}"


def difference_row_lines(row: DifferenceRow) -> Iterator[str]:
    paper = f" (arXiv:{row.arxiv})" if row.arxiv not in (None, row.name) else ""
    yield f"{row.difference:<16} {row.kind.label} of {row.name}{paper}"


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    counts = comparison.counts
    other = comparison.other.address
    if not counts:
        yield f"There is no difference from {other}."
        return
    parts = [f"{counts[name]:,} {name.replace('_', ' ')}" for name in DifferenceKind if counts[name]]
    yield f"{counted(counts.total(), 'difference')} from {other}: {', '.join(parts)}."
    yield from _advice_for_mirror(comparison) if comparison.other.feed else _advice_for_snapshot(comparison)


def _advice_for_mirror(comparison: Comparison) -> Iterator[str]:
    counts = comparison.counts
    here = shlex.quote(comparison.mirror.store.address)
    there = shlex.quote(comparison.other.address)
    if any(counts[name] for name in _CLOSED_HERE):
        yield f"To bring this mirror up to date, add its usual options to: mirror-spider follow {there} --to {here}"
        scope = comparison.mirror.descriptor.scope
        if scope.is_partial or scope.only == "bundles":
            yield "That takes only what this mirror's --category, --since and --only admit."
    if any(counts[name] for name in _CLOSED_THERE):
        if is_http(comparison.other.address):
            yield "To bring the other up to date, its operator runs `mirror-spider follow` with this mirror's address."
        else:
            yield f"To bring the other up to date, add its usual options to: mirror-spider follow {here} --to {there}"
        yield "That takes only what the other mirror's --category, --since and --only admit."
    if counts[DifferenceKind.DIFFERS]:
        yield "No `follow` settles copies that differ when neither is newer. Fetch those again with `sync`."


def _advice_for_snapshot(comparison: Comparison) -> Iterator[str]:
    if comparison.counts[DifferenceKind.DIFFERS]:
        yield "A snapshot has only hashes, so a copy that differs may be the same content, signed at another time."
    if comparison.counts[DifferenceKind.ONLY_THERE] or comparison.counts[DifferenceKind.DIFFERS]:
        yield "To get what this mirror lacks, `follow` the mirror on which the snapshot was taken."
