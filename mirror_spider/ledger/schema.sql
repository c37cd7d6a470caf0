-- Format 2. A change to a released format needs a new SCHEMA_VERSION, and a step in mirror_spider.migrations.
-- All SQL must run on SQLite 3.34, which RHEL 9 has.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- One row for each document in the store.
CREATE TABLE documents (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    digest BLOB NOT NULL,   -- SHA-256 of the stored bytes
    version TEXT NOT NULL,  -- the store's token for those bytes
    stamp REAL NOT NULL,
    size INTEGER NOT NULL,
    key_id TEXT,
    in_feed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (name, kind)
) WITHOUT ROWID;
CREATE INDEX documents_unpublished ON documents (kind, name) WHERE in_feed = 0;

-- One row for each Pith Number whose bundle is held.
CREATE TABLE records (
    number TEXT PRIMARY KEY,
    paper TEXT,
    paper_version INTEGER,
    category TEXT NOT NULL,
    hints TEXT NOT NULL,
    validators TEXT NOT NULL DEFAULT '{}',
    added_at REAL NOT NULL,
    checked_at REAL NOT NULL,
    source TEXT,  -- the named source that last answered for it
    categories TEXT,  -- all of them, with spaces between; NULL until the bundle has been read
    submitted TEXT
);
CREATE INDEX records_by_paper ON records (paper, paper_version);
CREATE INDEX records_by_check ON records (checked_at, number);

-- The paper of each Pith Number of which a document was stored before its bundle, or without it.
CREATE TABLE unbundled (number TEXT PRIMARY KEY, paper TEXT NOT NULL, paper_version INTEGER) WITHOUT ROWID;
CREATE INDEX unbundled_by_paper ON unbundled (paper);

-- One row for each object under history/. Nothing else would tell that one is gone.
CREATE TABLE history (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    digest BLOB,  -- SHA-256 of its bytes. NULL until it has been examined, and empty if it does not verify
    stamp REAL,
    owed INTEGER NOT NULL DEFAULT 0,  -- the feed lacks it
    PRIMARY KEY (name, key)
) WITHOUT ROWID;
CREATE INDEX history_by_key ON history (key);
CREATE INDEX history_unexamined ON history (name) WHERE digest IS NULL;
CREATE INDEX history_owed ON history (kind, name) WHERE owed;

-- The header of queue.py has the rules.
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    target TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    origin TEXT NOT NULL,
    priority INTEGER NOT NULL,
    depth INTEGER NOT NULL,
    source TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,     -- failed tries in a row
    failed_runs INTEGER NOT NULL DEFAULT 0,  -- runs in a row in which it failed
    tried_at REAL NOT NULL DEFAULT 0,
    due_at REAL NOT NULL DEFAULT 0,
    reason TEXT NOT NULL DEFAULT '',         -- why the last try did not succeed
    detail TEXT NOT NULL DEFAULT ''
);
CREATE INDEX jobs_queued ON jobs (priority, id) WHERE state = 'queued';
CREATE INDEX jobs_by_state ON jobs (state, due_at, tried_at);
CREATE INDEX jobs_failed_again ON jobs (failed_runs) WHERE failed_runs > 1;

-- The saved lists, and the targets that each had when it was last read.
CREATE TABLE lists (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, settings TEXT NOT NULL);
CREATE TABLE list_members (list INTEGER NOT NULL, target TEXT NOT NULL, PRIMARY KEY (list, target)) WITHOUT ROWID;
-- The greatest --depth with which any list has queued a target.
CREATE TABLE followed (target TEXT PRIMARY KEY, depth INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE hosts (origin TEXT PRIMARY KEY, health TEXT NOT NULL, seen_at REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (id INTEGER PRIMARY KEY, summary TEXT NOT NULL);

-- What the feed's head lists, and which pack holds which document.
CREATE TABLE packs (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL UNIQUE,
    reference TEXT NOT NULL
);
CREATE TABLE entries (
    pack INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    mark BLOB NOT NULL,     -- the start of its SHA-256
    first_stored REAL,      -- for a bundle, if the entry has a date
    live INTEGER NOT NULL,  -- it has the highest serial of its name
    PRIMARY KEY (pack, serial)
) WITHOUT ROWID;
CREATE INDEX entries_by_name ON entries (name, kind, live);
CREATE TABLE retired (path TEXT PRIMARY KEY, at REAL NOT NULL) WITHOUT ROWID;

-- Running totals, so that no report has to count a table.
CREATE TABLE tallies (
    name TEXT NOT NULL, key TEXT NOT NULL, n INTEGER NOT NULL, PRIMARY KEY (name, key)
) WITHOUT ROWID;
CREATE TRIGGER document_added AFTER INSERT ON documents BEGIN
    INSERT INTO tallies VALUES ('documents', new.kind, 1), ('bytes', new.kind, new.size)
    ON CONFLICT (name, key) DO UPDATE SET n = n + excluded.n;
END;
CREATE TRIGGER document_resized AFTER UPDATE OF size ON documents BEGIN
    UPDATE tallies SET n = n + new.size - old.size WHERE name = 'bytes' AND key = new.kind;
END;
CREATE TRIGGER document_removed AFTER DELETE ON documents BEGIN
    UPDATE tallies SET n = n - 1 WHERE name = 'documents' AND key = old.kind;
    UPDATE tallies SET n = n - old.size WHERE name = 'bytes' AND key = old.kind;
END;
CREATE TRIGGER record_added AFTER INSERT ON records BEGIN
    INSERT INTO tallies VALUES ('category', new.category, 1), ('added', date(new.added_at, 'unixepoch'), 1)
    ON CONFLICT (name, key) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER record_redated AFTER UPDATE OF added_at ON records BEGIN
    UPDATE tallies SET n = n - 1 WHERE name = 'added' AND key = date(old.added_at, 'unixepoch');
    INSERT INTO tallies VALUES ('added', date(new.added_at, 'unixepoch'), 1)
    ON CONFLICT (name, key) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER record_removed AFTER DELETE ON records BEGIN
    UPDATE tallies SET n = n - 1 WHERE name = 'category' AND key = old.category;
    UPDATE tallies SET n = n - 1 WHERE name = 'added' AND key = date(old.added_at, 'unixepoch');
END;
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO tallies VALUES ('jobs', new.state, 1) ON CONFLICT (name, key) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs BEGIN
    INSERT INTO tallies VALUES ('jobs', new.state, 1), ('jobs', old.state, -1)
    ON CONFLICT (name, key) DO UPDATE SET n = n + excluded.n;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE tallies SET n = n - 1 WHERE name = 'jobs' AND key = old.state;
END;

-- Where the published look-up index is out of date: the first characters of the keys that have changed.
CREATE TABLE lookup_changes (prefix TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TRIGGER lookup_record_added AFTER INSERT ON records BEGIN
    INSERT INTO lookup_changes VALUES (substr(new.number, 1, 3)), ('arxiv:' || substr(coalesce(new.paper, ''), 1, 7))
    ON CONFLICT (prefix) DO NOTHING;
END;
CREATE TRIGGER lookup_record_removed AFTER DELETE ON records BEGIN
    INSERT INTO lookup_changes VALUES (substr(old.number, 1, 3)), ('arxiv:' || substr(coalesce(old.paper, ''), 1, 7))
    ON CONFLICT (prefix) DO NOTHING;
END;
CREATE TRIGGER lookup_paper_changed AFTER UPDATE OF paper, paper_version ON records BEGIN
    INSERT INTO lookup_changes VALUES (substr(new.number, 1, 3)), ('arxiv:' || substr(coalesce(new.paper, ''), 1, 7))
    ON CONFLICT (prefix) DO NOTHING;
END;
CREATE TRIGGER lookup_history_added AFTER INSERT ON history BEGIN
    INSERT INTO lookup_changes VALUES (substr(new.name, 1, 3))
    ON CONFLICT (prefix) DO NOTHING;
END;
CREATE TRIGGER lookup_history_removed AFTER DELETE ON history BEGIN
    INSERT INTO lookup_changes VALUES (substr(old.name, 1, 3))
    ON CONFLICT (prefix) DO NOTHING;
END;

-- What arXiv's metadata says of each paper, held or not.
CREATE TABLE papers (
    paper TEXT PRIMARY KEY,
    categories TEXT NOT NULL,
    numbers TEXT NOT NULL,  -- computed for each version, from the first
    changed_on TEXT NOT NULL,
    new_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE dois (doi TEXT NOT NULL, paper TEXT NOT NULL, PRIMARY KEY (doi, paper)) WITHOUT ROWID;

-- How many checks in a row found a document of a record unchanged, and how long after the bundle's last check
-- (records.checked_at) it had its own. A record gets its rows at its first refresh.
CREATE TABLE backoff (
    record_number TEXT NOT NULL,
    kind TEXT NOT NULL,
    doublings INTEGER NOT NULL,
    lag REAL NOT NULL,
    PRIMARY KEY (record_number, kind)
) WITHOUT ROWID;
-- Each time that the named sources did not have a held record.
CREATE TABLE gone (number TEXT NOT NULL, since REAL NOT NULL, until REAL, PRIMARY KEY (number, since)) WITHOUT ROWID;
CREATE TRIGGER refresh_record_removed AFTER DELETE ON records BEGIN
    DELETE FROM backoff WHERE record_number = old.number;
    DELETE FROM gone WHERE number = old.number;
END;
-- Documents that the mirror should hold and does not. If the store has lost one, its row in `documents` stays.
CREATE TABLE wanted (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    why TEXT NOT NULL,
    arxiv TEXT,
    upstream TEXT,      -- the one whose feed lists it
    listed BLOB,        -- SHA-256 of the copy in that feed
    outdated BLOB,      -- SHA-256 of the held copy, which does not satisfy it
    replaces TEXT NOT NULL DEFAULT '',  -- how the hashes of that feed's earlier copies begin; nor do those
    reason TEXT NOT NULL DEFAULT '',
    detail TEXT NOT NULL DEFAULT '',
    attempts INTEGER NOT NULL DEFAULT 0,
    asked_at REAL DEFAULT 0,  -- the start of the last run that asked for it; NULL once it is given up
    PRIMARY KEY (name, kind)
) WITHOUT ROWID;
CREATE INDEX wanted_by_time ON wanted (asked_at, name);
CREATE INDEX wanted_by_paper ON wanted (arxiv) WHERE listed NOTNULL;
