"""`--export`: writing what is wanted and not held as a list that `backfill` reads back."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from mirror_spider.errors import UsageError
from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.rows import (
    LOST_BUNDLE,
    STATUS_IF_NOT_HELD,
    STATUS_OF_JOB,
    JobState,
    Status,
    arxiv_target,
)
from mirror_spider.lists.export_lines import export_line
from mirror_spider.store.disk import replacing

#: An entry of the list, and a comment that says why it is not held.
Leftover = tuple[str, str]

_TRIED = (JobState.MISSING, JobState.OUT_OF_SCOPE, JobState.FAILED, JobState.PENDING)


def leftovers_in(ledger: Ledger, months: Iterable[str] | None = None) -> Iterator[Leftover]:
    """What the ledger has tried without success, in all or in some arXiv months."""
    prefixes = ("",) if months is None else tuple(arxiv_target(f"{month}.") for month in months)
    if not prefixes:
        return
    for state in _TRIED:
        for target, reason, detail, _, _ in ledger.in_state(state):
            if target.startswith(prefixes):
                yield target, comment_on(state, reason, detail)
    if months is None:
        for number in ledger.wanted.lost_bundles():
            job = ledger.queue.standing(number)
            if job is None or job[0] not in _TRIED:
                yield number, comment_on(*LOST_BUNDLE)


def comment_on(state: JobState, reason: str, detail: str, *, is_held: bool = False) -> str:
    """The status that `list` gives too, and the cause of a failure."""
    status = (STATUS_OF_JOB if is_held else STATUS_IF_NOT_HELD)[state]
    label = status.replace("_", " ")
    return f"{label} ({reason}): {detail}" if status == Status.FAILING else label


def export_path(path: str) -> Path:
    """Call this before a run too, so that a mistyped name is found before days of work."""
    place = Path(os.path.realpath(os.path.expanduser(path)))
    if path == "-" or (place.exists() and not place.is_file()):
        raise UsageError(f"Cannot export to {path}: it is not a regular file.", "Give --export a file name.")
    if not (place.parent.is_dir() and os.access(place.parent, os.W_OK)):
        raise UsageError(f"Cannot export to {path}: its folder is missing or read-only.", "Check --export.")
    return place


def export(path: str, leftovers: Iterable[Leftover]) -> int:
    """Replace the file in one step, and give its number of lines."""
    count = 0
    with replacing(export_path(path)) as file:
        for text, comment in leftovers:
            file.write(f"{export_line(text, comment)}\n".encode(errors="replace"))
            count += 1
    return count
