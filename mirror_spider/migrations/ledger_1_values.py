"""From the single values of a ledger of format 1, which have been copied to the new `meta` table as they were."""

import json
import sqlite3
import zlib
from typing import Any

from mirror_spider.ledger.meta import CorruptValue
from mirror_spider.store.base import Store
from mirror_spider.store.layout import DESCRIPTOR, Role, key_for

#: The list of withdrawals has moved to a file of its own. The others are no longer used.
_DROPPED = ("withdrawals", "all_archives", "feed_written", "passed_over")


def migrate_values(db: sqlite3.Connection, store: Store) -> None:
    try:
        _migrate(_Values(db), db, store)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise CorruptValue(f"a value is damaged: {error}") from None


class _Values:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM main.meta WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def pop(self, key: str) -> Any:
        value = self.get(key)
        self._db.execute("DELETE FROM main.meta WHERE key = ?", (key,))
        return value

    def set(self, key: str, value: Any) -> None:
        self._db.execute("REPLACE INTO main.meta VALUES (?, ?)", (key, json.dumps(value)))


def _migrate(values: _Values, db: sqlite3.Connection, store: Store) -> None:
    scan = values.get("scan")
    if scan is not None:
        values.set("scan", {"rebuilding": scan.get("rebuilding", False)})  # it starts again
    head = values.get("feed")
    if head:
        # With no digest, the indexes are read again.
        values.set("feed", head | (values.get("feed_written") or {}) | {"digest": ""})
    upstreams = values.get("upstreams") or {}
    values.set("upstreams", list(upstreams))
    for address, position in upstreams.items():
        _migrate_upstream(values, db, address, position)
    _defer(db, dict.fromkeys(values.get("passed_over") or ()))
    values.set("current_as_of", _current_as_of(values, db, upstreams))
    _restart_harvests(values, db)
    _add_descriptor(values, db, store)
    db.executemany("DELETE FROM main.meta WHERE key = ?", [(key,) for key in _DROPPED])


def _migrate_upstream(
    values: _Values, db: sqlite3.Connection, address: str, position: dict[str, Any]
) -> None:
    """The old position names no head, so the next `follow` compares the upstream's indexes with what is held."""
    bookmark = {
        "cursor": {name: position.get(name, "") for name in ("mirror_id", "session")},
        "scope": position.get("scope", ""),
        "head_serial": position.get("head_serial", 0),
        "head_time": position.get("time", 0),
    }
    text = json.dumps(bookmark)
    values.set(f"bookmark {address}", [zlib.crc32(text.encode()), text])
    values.pop(f"withdrawals of {address}")
    # That comparison also finds the records and updates that packs had failed to bring.
    memory = values.pop(f"memory of {address}") or {}
    _defer(db, memory.get("ignored", {}))


def _restart_harvests(values: _Values, db: sqlite3.Connection) -> None:
    """The old harvests could skip papers, so each reads its list once more from its start."""
    for (key,) in db.execute("SELECT key FROM main.meta WHERE key GLOB 'harvest *'").fetchall():
        old = values.get(key)
        if old is not None:
            values.set(key, {"start": old["start"], "since": old["start"], "was_whole": old["was_whole"]})


def _defer(db: sqlite3.Connection, papers_by_number: dict[str, Any]) -> None:
    query = "INSERT OR IGNORE INTO main.wanted (kind, why, name, arxiv) VALUES ('bundle', 'deferred', ?, ?)"
    db.executemany(query, papers_by_number.items())


def _current_as_of(values: _Values, db: sqlite3.Connection, upstreams: dict[str, Any]) -> float | None:
    last_good: float | None = values.get("last_good_run")
    summaries = db.execute("SELECT summary FROM main.runs ORDER BY id DESC").fetchall()
    commands = (json.loads(text)["command"] for (text,) in summaries)
    last_crawl = next((command for command in commands if command in ("sync", "backfill", "follow")), None)
    if last_good is None or not upstreams or last_crawl != "follow":
        return last_good
    upstream_time: float = max(position.get("time", 0) for position in upstreams.values())
    return min(last_good, upstream_time)


def _add_descriptor(values: _Values, db: sqlite3.Connection, store: Store) -> None:
    """The old ledger has the scope but not the layout. If `mirror.json` is lost, the copies show that."""
    mirror_id = values.get("mirror_id")
    if mirror_id is None or store.get(DESCRIPTOR) is not None:
        return  # the first run saves what it finds there
    numbers = [number for (number,) in db.execute("SELECT number FROM main.records LIMIT 16")]
    has_copies = any(store.get_many([key_for(Role.BUNDLE_COPY, number) for number in numbers]))
    layout = "full" if has_copies or not numbers else "well-known"
    values.set("descriptor", {"mirror_id": mirror_id, "layout": layout, "scope": values.get("scope") or {}})
