"""The note that says which run last wrote to a store, and whether it got to the end.

A ledger that does not end with that same run may lack something that the store has.
"""

import json
from dataclasses import asdict

from mirror_spider.ledger.database import Ledger
from mirror_spider.ledger.meta import LAST_RUN, LastWriter
from mirror_spider.store.base import Store
from mirror_spider.store.layout import LAST_WRITER


def save_last_writer(store: Store, writer: LastWriter) -> None:
    store.put(LAST_WRITER, json.dumps(asdict(writer)).encode())


def read_last_writer(store: Store) -> LastWriter:
    try:
        note = json.loads(store.read(LAST_WRITER) or b"")
        return LastWriter(str(note["run"]), note["finished"] is True)
    except (ValueError, TypeError, KeyError):
        return LastWriter("", finished=False)


def has_seen_the_end(ledger: Ledger | None, writer: LastWriter) -> bool:
    """Whether the ledger's last run is this one, and came to its end."""
    return ledger is not None and ledger.get(LAST_RUN) == LastWriter(writer.run, finished=True)
