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
-- The text is as `words.fold` spells it, by the spelling rules number 3.
CREATE VIRTUAL TABLE words USING fts5(title, authors, abstract, claims);

-- What is left of a row of `papers` after a withdrawal, whose own list gives neither the year nor the version.
CREATE TABLE forgotten (number TEXT PRIMARY KEY, pith_number TEXT NOT NULL, paper TEXT, version INTEGER) WITHOUT ROWID;

CREATE TABLE citations (
    citing TEXT NOT NULL,
    cited TEXT NOT NULL,       -- an arXiv id, or the DOI of a work that has none and was checked
    checked INTEGER NOT NULL,  -- Pith says that it looked for notices on the cited work
    PRIMARY KEY (citing, cited)
) WITHOUT ROWID;
CREATE INDEX citations_by_cited ON citations (cited);

-- One row for each notice in each held document.
CREATE TABLE notices (
    name TEXT NOT NULL,      -- the document's name and kind
    document TEXT NOT NULL,
    arxiv TEXT NOT NULL,     -- the work that the notice is about; either may be empty
    doi TEXT NOT NULL,
    digest BLOB NOT NULL,    -- the same for the same notice in any document
    paper TEXT NOT NULL,     -- the document's own paper
    kind TEXT NOT NULL,
    rescinded INTEGER NOT NULL,
    change INTEGER,          -- the rowid of the change that brought it
    UNIQUE (name, document, arxiv, doi, digest)
);
CREATE INDEX notices_by_arxiv ON notices (arxiv);
CREATE INDEX notices_by_doi ON notices (doi);
CREATE INDEX notices_by_paper ON notices (paper);

-- The publishers' DOIs of arXiv papers, each with the document that says so. For arXiv's metadata, that is empty.
CREATE TABLE dois (
    name TEXT NOT NULL,
    document TEXT NOT NULL,
    paper TEXT NOT NULL,
    doi TEXT NOT NULL,
    PRIMARY KEY (name, document, paper, doi)
) WITHOUT ROWID;
CREATE INDEX dois_by_paper ON dois (paper);
CREATE INDEX dois_by_doi ON dois (doi);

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
