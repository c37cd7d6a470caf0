"""Noticing that a part of the mirror's job is known only to another state folder, or to one that is lost.

The queue and the private saved lists are in the ledger, so a run with another ledger knows nothing of them. The store
therefore has a note of both. The note has random ids and salted hashes, and names neither a folder nor a list.

There is one rule. A `sync` or `backfill` exits 1 while the note has an entry that its ledger lacks. Naming the same
list or seed again takes the entry over, and `sync --forget-list` drops it.
"""

import hashlib
import os
import uuid
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import MetaKey
from mirror_spider.ledger.rows import JobState
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.mirror.open_mirror import OpenMirror
from mirror_spider.mirror.saved_lists import category_in, name_of
from mirror_spider.run.context import Context
from mirror_spider.store.layout import PRIVATE
from mirror_spider.text import counted

#: The two values of `--forget-list` that name no single list.
ALL_LISTS = "all"
LOST_LISTS = "lost"

_NOTE = PRIVATE + "inputs.json"
#: By the id of a ledger, the hashes of the lists and seeds that its unfinished work came from. Under `_SAVED`, those
#: of the private saved lists.
_FORM = TypeAdapter(dict[str, list[str]])
_SAVED = "saved"
_LEDGER_ID = MetaKey[str | None]("ledger_id", str | None)


class QueueInputs(NamedTuple):
    """What a run adds to the queue."""

    #: Lists, and seeds whose citations are followed. They are noted at once, since a kill may come days later.
    lists: Sequence[str]
    #: The seeds' targets. Those that are still queued when the run ends are noted then.
    targets: Sequence[str] = ()


def _read_note(mirror: OpenMirror) -> dict[str, list[str]]:
    with suppress(ValidationError):
        return _FORM.validate_json(mirror.store.read(_NOTE) or b"{}")
    return {}


def _hash(mirror: OpenMirror, name: str) -> str:
    return hashlib.sha256(os.fsencode(f"{mirror.descriptor.mirror_id} {name}")).hexdigest()[:16]


def _hashes(mirror: OpenMirror, names: Iterable[str]) -> set[str]:
    return {_hash(mirror, name) for name in names}


def is_noted(mirror: OpenMirror, name: str) -> bool:
    """Whether the store's note has this list."""
    return any(_hash(mirror, name) in hashes for hashes in _read_note(mirror).values())


def count_lost_lists(mirror: OpenMirror, ledger: Ledger) -> int:
    return len(set(_read_note(mirror).get(_SAVED, ())) - _hashes(mirror, ledger.lists.saved()))


def lost_lists_message(count: int) -> str:
    return (
        f"This mirror has {counted(count, 'saved list')} that only another state folder knows. Run as that user, or"
        " give that folder as --state. If the folder is lost, name each list again with `sync --list`. To go on"
        f" without such a list, or after naming it by a new location, run `sync --forget-list {LOST_LISTS}` once."
    )


class OtherState:
    def __init__(self, context: Context, mirror: LockedMirror, inputs: QueueInputs) -> None:
        self._context = context
        self._mirror = mirror
        self._lists = _hashes(mirror, map(name_of, inputs.lists))
        self._targets = {_hash(mirror, target): target for target in inputs.targets}
        known_id = mirror.ledger.get(_LEDGER_ID)
        self._id = known_id or uuid.uuid4().hex
        if known_id is None and JobState.QUEUED in mirror.ledger.tally("jobs"):
            self._lists.add(_hash(mirror, self._id))  # nothing says where this ledger's queue came from
        mirror.ledger.set(_LEDGER_ID, self._id)
        self._note = _read_note(mirror)

    def begin(self, forgotten: Collection[str] = ()) -> None:
        """Call this once the run's lists are saved in the ledger. `forgotten` has the names from `--forget-list`."""
        mirror = self._mirror
        saved = mirror.ledger.lists.saved()
        private = _hashes(mirror, (name for name in saved if not category_in(name)))
        dropped = _hashes(mirror, forgotten)
        if ALL_LISTS in forgotten or LOST_LISTS in forgotten:
            dropped = {each for hashes in self._note.values() for each in hashes}

        lost = set(self._note.get(_SAVED, ())) - private - dropped
        note = {_SAVED: private | lost, self._id: self._lists.union(self._note.get(self._id, ()))}
        # The work that a saved list has left is queued again when that list is read.
        covered = self._lists.union(self._targets, _hashes(mirror, saved), lost, dropped)
        others = {owner: set(hashes) - covered for owner, hashes in self._note.items() if owner not in note}
        self._save({owner: sorted(hashes) for owner, hashes in (note | others).items() if hashes})

        failures = self._context.report.failures
        if lost:
            failures.append(lost_lists_message(len(lost)))
        if any(others.values()):
            failures.append(
                "The last writer of this mirror left unfinished work in another state folder, and this run cannot see"
                " it. Run as that user, or give that folder as --state. If the folder is lost, run the unfinished"
                f" command again here. To go on without that work, run `sync --forget-list {LOST_LISTS}` once."
            )

    def end(self) -> None:
        jobs = self._mirror.ledger.tally("jobs")
        if JobState.QUEUED not in jobs and JobState.ACTIVE not in jobs and not self._context.stop.requested():
            self._save({owner: hashes for owner, hashes in self._note.items() if owner != self._id})
            return
        queued = {hashed for hashed, target in self._targets.items() if self._is_queued(target)}
        if queued:
            self._save(self._note | {self._id: sorted(queued.union(self._note.get(self._id, ())))})

    def _is_queued(self, target: str) -> bool:
        standing = self._mirror.ledger.queue.standing(target)
        return standing is not None and standing[0] == JobState.QUEUED

    def _save(self, note: dict[str, list[str]]) -> None:
        if note == self._note:
            return
        if note:
            self._mirror.store.put(_NOTE, _FORM.dump_json(note))
        else:
            self._mirror.store.delete_many([_NOTE])
        self._note = note
