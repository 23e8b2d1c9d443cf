ALTER TABLE steps ADD COLUMN suspected_spill INTEGER NOT NULL DEFAULT 0;
CREATE INDEX steps_by_backend ON steps (backend, time);

CREATE TABLE endpoints (
    name TEXT PRIMARY KEY,
    body BLOB NOT NULL  -- an Endpoint as JSON, its key included
) STRICT;

CREATE TABLE session_privacy (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    stays_local TEXT NOT NULL DEFAULT '',  -- the reason; once set, it is never cleared
    -- JSON objects that only grow, and whose order counts
    masked TEXT NOT NULL DEFAULT '{}',  -- the kind of each hidden value
    touched TEXT NOT NULL DEFAULT '{}',  -- keyed by a workspace, a NUL and a path that a tool used
    sent TEXT NOT NULL DEFAULT '{}'  -- the size of each tool result that an endpoint got, by a digest
) STRICT;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    session TEXT REFERENCES sessions ON DELETE SET NULL,
    time REAL NOT NULL,
    endpoint TEXT NOT NULL,
    summary BLOB NOT NULL,  -- counts and sizes as JSON, with no text from the conversation
    sent BLOB  -- the masked request in zlib format, which goes when its session does
) STRICT;
CREATE INDEX audit_by_session ON audit (session);
CREATE TRIGGER audit_forgets BEFORE DELETE ON sessions BEGIN
    UPDATE audit SET sent = NULL WHERE session = old.id;
END;

CREATE TABLE spending (
    day TEXT NOT NULL,  -- a local ISO date
    endpoint TEXT NOT NULL,
    usd REAL NOT NULL,
    unpriced_tokens INTEGER NOT NULL,
    PRIMARY KEY (day, endpoint)
) STRICT;
