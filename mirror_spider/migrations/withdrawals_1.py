"""From the lists of withdrawals that release 0.1 kept in the store and in the ledger."""

import json
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from mirror_spider.store.base import Store
from mirror_spider.store.layout import LAST_WRITER, WITHDRAWALS


def migrate_withdrawals(content: Any, mirror_id: str) -> Any:
    """Gives the JSON of a list in today's form. Only an old entry has the field `complete`."""
    for entry in content.get("withdrawals", ()):
        if "complete" in entry:
            entry["of_paper"] = entry.get("paper")
            entry["has_copy"] = bool(entry["complete"] and entry.get("keep_copy") and _took_a_record(entry))
    for lifting in content.get("lifted", ()):
        if lifting.get("is_own"):
            lifting["lifted_by"] = mirror_id
    return content


def _took_a_record(entry: dict[str, Any]) -> bool:
    """A number is listed even if it was not held. Its paper is known only if it was."""
    return bool(entry.get("numbers") and entry.get("paper"))


def withdrawals_in_ledger(path: Path, store: Store) -> tuple[str, str]:
    """The mirror's id and the list that a ledger of format 1 has. Both are empty if it has no usable list."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as db:
            query = "SELECT key, value FROM meta WHERE key IN ('mirror_id', 'withdrawals', 'last_run')"
            values = {key: json.loads(value) for key, value in db.execute(query)}
        checksum, text = values["withdrawals"]
        if checksum != zlib.crc32(text.encode()) or _was_last_run_by_first_release(values, store):
            return "", ""
        return values["mirror_id"], text
    except (sqlite3.Error, ValueError, TypeError, KeyError):
        return "", ""


def _was_last_run_by_first_release(values: dict[str, Any], store: Store) -> bool:
    """It lifts a withdrawal by deleting it from the store's list, and does not bring the ledger's up to date."""
    try:
        in_store = json.loads(store.read(WITHDRAWALS) or b"")
        last_writer = json.loads(store.read(LAST_WRITER) or b"")
    except ValueError:
        return False
    return "lifted" not in in_store and last_writer == values.get("last_run")
