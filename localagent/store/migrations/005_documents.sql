CREATE TABLE indexed_workspaces (
    workspace BLOB PRIMARY KEY,
    used REAL NOT NULL
) STRICT;

CREATE TABLE documents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, since another process may still hold an old one
    workspace BLOB NOT NULL,
    name BLOB NOT NULL,
    stamp TEXT NOT NULL,  -- the extraction's version, the size and the times; empty if it must be read again
    kind TEXT NOT NULL,
    characters INTEGER NOT NULL,
    sketch BLOB NOT NULL,  -- a Bloom filter of its trigrams
    UNIQUE (workspace, name)
) STRICT;

-- The passages of one place join to give its text. The context holds further words that find a passage.
CREATE VIRTUAL TABLE passages USING fts5 (
    text, context, place UNINDEXED, line UNINDEXED, tokenize = 'porter unicode61 remove_diacritics 2'
);
INSERT INTO passages (passages, rank) VALUES ('secure-delete', 1);
CREATE VIRTUAL TABLE passage_words USING fts5vocab (passages, row);
