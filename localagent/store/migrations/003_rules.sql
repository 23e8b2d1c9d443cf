CREATE TABLE rules (
    id INTEGER PRIMARY KEY,
    workspace BLOB NOT NULL,  -- empty for every workspace
    tool TEXT NOT NULL,
    pattern TEXT NOT NULL,  -- a glob over the action's subject
    UNIQUE (workspace, tool, pattern)
) STRICT;
