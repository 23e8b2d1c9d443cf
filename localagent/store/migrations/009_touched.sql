-- A row for each path, since one call can touch a hundred thousand. `session_privacy.touched` keeps the older ones.
CREATE TABLE touched_paths (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    entry BLOB NOT NULL,  -- a workspace, a NUL and a path that a tool used; UTF-8 that may hold lone surrogates
    UNIQUE (session, entry)
) STRICT;
