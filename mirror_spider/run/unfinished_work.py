"""Noticing that a run with another state folder has left work in its queue.

The queue is in the ledger, so a run with another one knows nothing of it. The store therefore has a note of each
ledger with unfinished work. The note has random ids and salted hashes, and names neither a folder nor a list.
"""

import hashlib
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from mirror_spider.ledger.meta import Key
from mirror_spider.ledger.rows import JobState
from mirror_spider.mirror.locked_mirror import LockedMirror
from mirror_spider.run.context import Context
from mirror_spider.store.layout import PRIVATE

_NOTE = PRIVATE + "unfinished.json"
#: By the id of a ledger, the hashes of the lists and seeds that its work came from.
_FORM = TypeAdapter(dict[str, list[str]])
_LEDGER_ID = Key[str | None]("ledger_id", str | None)


class QueueInputs(NamedTuple):
    """What a run adds to the queue."""

    #: Lists, and seeds whose citations are followed. They are noted at once, since a kill may come days later.
    lists: Sequence[str]
    #: The seeds' targets. Those that are still queued when the run ends are noted then.
    targets: Sequence[str] = ()


class UnfinishedWork:
    def __init__(self, context: Context, mirror: LockedMirror, inputs: QueueInputs) -> None:
        self._context = context
        self._mirror = mirror
        self._lists = {self._hash(text) for text in inputs.lists}
        self._targets = {self._hash(target): target for target in inputs.targets}
        known_id = mirror.ledger.get(_LEDGER_ID)
        self._id = known_id or uuid.uuid4().hex
        if known_id is None and JobState.QUEUED in mirror.ledger.tally("jobs"):
            self._lists.add(self._hash(self._id))  # nothing says where this ledger's queue came from
        mirror.ledger.set(_LEDGER_ID, self._id)
        self._saved: dict[str, list[str]] = {}
        with suppress(ValidationError):
            self._saved = _FORM.validate_json(mirror.store.read(_NOTE) or b"{}")

    def _hash(self, text: str) -> str:
        name = os.path.realpath(text) if os.path.isfile(text) else text
        return hashlib.sha256(os.fsencode(f"{self._mirror.descriptor.mirror_id} {name}")).hexdigest()[:16]

    def begin(self) -> None:
        """A run with the same inputs takes the other ledger's work over. Any other run fails."""
        own = self._lists.union(self._saved.get(self._id, ()))
        notes = {self._id: sorted(own)} if own else {}
        for ledger, inputs in self._saved.items():
            left = set(inputs).difference(self._lists, self._targets)
            if ledger != self._id and left and not self._context.config.retry_now:
                notes[ledger] = sorted(left)
        self._save(notes)
        if notes.keys() - {self._id}:
            self._context.report.failures.append(
                "The last writer of this mirror left unfinished work in another state folder, and this run cannot see"
                " it. Run as that user, or give that folder as --state. If the folder is lost, run the unfinished"
                " command again here, or give --retry-now once to go on without that work."
            )

    def end(self) -> None:
        jobs = self._mirror.ledger.tally("jobs")
        if JobState.QUEUED not in jobs and JobState.ACTIVE not in jobs and not self._context.stop.requested():
            self._save({ledger: inputs for ledger, inputs in self._saved.items() if ledger != self._id})
            return
        queued = {hashed for hashed, target in self._targets.items() if self._is_queued(target)}
        if queued:
            self._save(self._saved | {self._id: sorted(queued.union(self._saved.get(self._id, ())))})

    def _is_queued(self, target: str) -> bool:
        standing = self._mirror.ledger.queue.standing(target)
        return standing is not None and standing[0] == JobState.QUEUED

    def _save(self, notes: dict[str, list[str]]) -> None:
        if notes == self._saved:
            return
        if notes:
            self._mirror.store.put(_NOTE, _FORM.dump_json(notes))
        else:
            self._mirror.store.delete_many([_NOTE])
        self._saved = notes
