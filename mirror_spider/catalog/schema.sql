-- Everything here is derived from the store. A change to this file starts a new catalog.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- The latest copy seen of each document. A row outlives a withdrawal, so that a restored copy is no news.
CREATE TABLE documents (
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    listed BLOB,     -- the start of the hash in its latest entry in the feed
    digest BLOB,     -- the start of the hash of the last valid copy that was entered
    unpublished INTEGER NOT NULL DEFAULT 0,  -- that copy was read from the store, and not from the feed
    stamp REAL,
    held INTEGER NOT NULL DEFAULT 0,
    fault TEXT,      -- why it does not verify
    notices INTEGER NOT NULL DEFAULT 0,
    changed_at REAL,
    PRIMARY KEY (name, kind)
) WITHOUT ROWID;
CREATE INDEX documents_faulty ON documents (name) WHERE fault IS NOT NULL;
CREATE INDEX documents_unpublished ON documents (name) WHERE unpublished AND held;

-- One row for each Pith Number whose bundle or record is held. Only this table and `words` hold text of a paper.
CREATE TABLE papers (
    id INTEGER PRIMARY KEY,
    number TEXT NOT NULL UNIQUE,
    pith_number TEXT NOT NULL,
    paper TEXT,
    version INTEGER,
    title TEXT,
    authors TEXT,
    categories TEXT NOT NULL DEFAULT '',
    submitted TEXT,
    level TEXT
);
CREATE INDEX papers_in_order ON papers (coalesce(paper, ''), coalesce(version, 0), number);
CREATE VIRTUAL TABLE words USING fts5(title, authors, abstract);

-- What is left of a row of `papers` after a withdrawal, whose own list gives neither the year nor the version.
CREATE TABLE forgotten (number TEXT PRIMARY KEY, pith_number TEXT NOT NULL, paper TEXT, version INTEGER) WITHOUT ROWID;

CREATE TABLE citations (citing TEXT NOT NULL, cited TEXT NOT NULL, PRIMARY KEY (citing, cited)) WITHOUT ROWID;
CREATE INDEX citations_by_cited ON citations (cited);

CREATE TABLE changes (
    place INTEGER,   -- in the order that cursors count; NULL until somebody asks for changes
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    action TEXT NOT NULL,
    name TEXT NOT NULL,
    paper TEXT,
    what TEXT NOT NULL,
    serial INTEGER,  -- the serial and time of the entry that told of it, if it came from the feed
    published INTEGER,
    mark TEXT        -- up to where in the feed every change has this place or an earlier one
);
CREATE INDEX changes_in_order ON changes (place, at);
-- What is not in the feed is found again at every look, and must be entered once.
CREATE TABLE events (key TEXT PRIMARY KEY) WITHOUT ROWID;
