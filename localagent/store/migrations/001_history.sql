CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    title TEXT NOT NULL,
    workspace BLOB NOT NULL,  -- a path need not be valid Unicode
    created REAL NOT NULL,
    updated REAL NOT NULL,
    date TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_workspace ON sessions (workspace, updated);

CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    body BLOB NOT NULL  -- a Message as JSON
) STRICT;
CREATE INDEX messages_by_session ON messages (session);

-- Trigrams find parts of words, and words in scripts that have no spaces. The text is already folded.
CREATE VIRTUAL TABLE message_index USING fts5 (text, tokenize = 'trigram case_sensitive 1');
INSERT INTO message_index (message_index, rank) VALUES ('secure-delete', 1);

CREATE TABLE steps (
    id INTEGER PRIMARY KEY,
    session TEXT REFERENCES sessions ON DELETE SET NULL,
    time REAL NOT NULL,
    path TEXT NOT NULL,
    backend TEXT NOT NULL,
    model TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    forward_passes INTEGER,
    load_ms REAL NOT NULL,
    ttft_ms REAL,
    total_ms REAL NOT NULL,
    cost_usd REAL,
    error TEXT
) STRICT;
CREATE INDEX steps_by_session ON steps (session);
