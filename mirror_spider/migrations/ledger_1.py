"""From a ledger of format 1. The tables that the second release added may be absent from it."""

import hashlib
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from mirror_spider.ledger.database import create_tables
from mirror_spider.migrations.ledger_1_values import migrate_values
from mirror_spider.pith import Kind
from mirror_spider.pith.fields import arxiv_or_none, dig
from mirror_spider.pith.strict_json import parse_json
from mirror_spider.store.base import Store
from mirror_spider.store.layout import key_for

#: These have the same columns in both formats. Triggers fill `tallies` and `lookup_changes`, and the first run reads
#: `packs` and `entries` from the feed's indexes.
_UNCHANGED = (
    "meta",
    "documents",
    "hosts",
    "runs",
    "retired",
    "papers",
    "dois",
    "gone",
)


def migrate_ledger(old: Path, new: Path, store: Store) -> None:
    """Write the content of `old` to `new` in today's format. The store is only read."""
    new.unlink(missing_ok=True)
    with closing(sqlite3.connect(new, isolation_level=None)) as db:
        db.execute("PRAGMA main.journal_mode = MEMORY")  # an unfinished file is never used
        create_tables(db)
        db.execute("ATTACH ? AS old", (str(old),))
        db.execute("BEGIN")
        for table in _UNCHANGED:
            _copy(db, table, table)
        db.execute("INSERT INTO main.records SELECT *, NULL, NULL FROM old.records")
        _copy_history(db)
        _copy_backoff(db)
        _copy_jobs(db)
        _add_position_of_new(db)
        _copy_wanted(db)
        migrate_values(db, store)
        # A DOI was stored with the separator that followed it in arXiv's metadata.
        db.execute("UPDATE OR REPLACE main.dois SET doi = rtrim(doi, ';,') WHERE doi GLOB '*[;,]'")
        _add_papers_of_old_archives(db, store)
        _add_papers_of_unbundled_records(db, store)
        db.execute("COMMIT")


def has_table(db: sqlite3.Connection, table: str) -> bool:
    return db.execute("SELECT 1 FROM old.sqlite_master WHERE name = ?", (table,)).fetchone() is not None


def _copy(db: sqlite3.Connection, old_table: str, new_table: str) -> None:
    if has_table(db, old_table):
        db.execute(f"INSERT OR IGNORE INTO main.{new_table} SELECT * FROM old.{old_table}")


def _copy_history(db: sqlite3.Connection) -> None:
    kind = "CASE WHEN key GLOB 'history/paper/*' THEN 'citation_record' WHEN key GLOB '*/record-*' THEN 'record' END"
    for table in ("history", "unsigned_history"):
        if has_table(db, table):
            db.execute(
                f"""INSERT OR IGNORE INTO main.history (name, kind, key)
                    SELECT number, coalesce({kind}, 'bundle'), key FROM old.{table}"""
            )


def _copy_backoff(db: sqlite3.Connection) -> None:
    """The old table had one row for a record, with columns for each kind of document."""
    if has_table(db, "backoff"):
        db.execute(
            """INSERT INTO main.backoff SELECT number, 'bundle', bundle, 0 FROM old.backoff
               UNION ALL SELECT number, 'record', record, record_lag FROM old.backoff
               UNION ALL SELECT number, 'citation_record', citation_record, citation_record_lag FROM old.backoff"""
        )


def _copy_jobs(db: sqlite3.Connection) -> None:
    """The old column `at` was the time of the next try for a failed job, and of the last try for any other.

    A failure's last wait is taken from the old rule: ten minutes, doubling up to a week. A miss waits as long again as
    it has waited so far, so recent ones are asked for soon, and the upgrade does not make all due at once.
    """
    db.execute(
        """INSERT INTO main.jobs (id, target, state, origin, priority, depth, source, attempts, reason, detail,
                                  failed_runs, tried_at, due_at)
           SELECT id, target, state, origin, priority, depth, source, attempts, reason, detail,
                  state = 'failed',
                  iif(state = 'failed', at - min(300 << min(attempts, 20), 604800), at),
                  iif(state = 'missing', ?1 + (?1 - at), at)
           FROM old.jobs WHERE state != 'pending'""",
        (time.time(),),
    )


def _copy_wanted(db: sqlite3.Connection) -> None:
    if has_table(db, "wanted"):
        db.execute(
            """INSERT INTO main.wanted (name, kind, why, asked_at)
               SELECT name, kind, iif(lost, 'lost', 'deferred'), iif(given_up, NULL, 0) FROM old.wanted"""
        )
    db.execute(
        """INSERT OR IGNORE INTO main.wanted (name, kind, why, reason, detail, attempts)
           SELECT target, 'bundle', 'listed', reason, detail, attempts FROM old.jobs WHERE state = 'pending'"""
    )


def _add_position_of_new(db: sqlite3.Connection) -> None:
    """The first release saved no position for `--new`. It shows only that the month before its last run was walked."""
    db.execute(
        """INSERT OR IGNORE INTO main.meta SELECT 'new_from', '"' || month || '"' FROM (
               SELECT substr(strftime('%Y%m', value, 'unixepoch', 'start of month', '-1 month'), 3) AS month
               FROM old.meta WHERE key = 'last_good_run'
           ) WHERE EXISTS (SELECT 1 FROM old.meta WHERE key = 'walked ' || month AND value != '0')"""
    )


def _add_papers_of_old_archives(db: sqlite3.Connection, store: Store) -> None:
    """The first release knew no arXiv id in archives such as q-bio, and so fetched no citation record for them."""
    keeps_bundles_only = db.execute(
        "SELECT 1 FROM main.meta WHERE key = 'scope' AND value LIKE '%\"bundles\"%'"
    ).fetchone()
    for (number,) in db.execute("SELECT number FROM main.records WHERE paper IS NULL").fetchall():
        source = _source_of(db, store, Kind.BUNDLE, number)
        if source is None:
            continue
        db.execute("UPDATE main.records SET paper = ?, paper_version = ? WHERE number = ?", (*source, number))
        if not keeps_bundles_only:
            db.execute(
                "INSERT OR IGNORE INTO main.wanted (name, kind, why) VALUES (?, 'citation_record', 'deferred')",
                source[:1],
            )


def _add_papers_of_unbundled_records(db: sqlite3.Connection, store: Store) -> None:
    query = """SELECT name FROM main.documents
               WHERE kind = 'record' AND name NOT IN (SELECT number FROM main.records)"""
    for (number,) in db.execute(query).fetchall():
        source = _source_of(db, store, Kind.RECORD, number)
        if source is not None:
            db.execute("INSERT INTO main.unbundled VALUES (?, ?, ?)", (number, *source))


def _source_of(
    db: sqlite3.Connection, store: Store, kind: Kind, number: str
) -> tuple[str, int | None] | None:
    """The paper and version in a stored document. Bytes that match the ledger's hash were verified before."""
    body = store.read(key_for(kind, number))
    if body is None:
        return None
    query = "SELECT 1 FROM main.documents WHERE name = ? AND kind = ? AND digest = ?"
    if not db.execute(query, (number, kind, hashlib.sha256(body).digest())).fetchone():
        return None
    source = dig(parse_json(body), "canonical_record", "source")
    arxiv = arxiv_or_none(dig(source, "id"))
    if arxiv is None:
        return None
    version = dig(source, "version")
    return arxiv.paper, version if isinstance(version, int) else None
