CREATE TABLE undo_tasks (
    id TEXT PRIMARY KEY,
    session TEXT REFERENCES sessions ON DELETE CASCADE,  -- null for a call that belongs to no session
    workspace BLOB NOT NULL,
    updated REAL NOT NULL,
    tried INTEGER NOT NULL DEFAULT 0  -- an undo has run, and left some of its changes
) STRICT;
CREATE INDEX undo_tasks_by_session ON undo_tasks (session);

CREATE TABLE undo_changes (
    id INTEGER PRIMARY KEY,
    task TEXT NOT NULL REFERENCES undo_tasks ON DELETE CASCADE,
    body TEXT NOT NULL,  -- a Change as JSON
    digest TEXT NOT NULL  -- of the copy that it needs, or empty
) STRICT;
CREATE INDEX undo_changes_by_task ON undo_changes (task);
CREATE INDEX undo_changes_by_digest ON undo_changes (digest);

-- A workspace's last command stays, so that the next finds its copies made.
CREATE TABLE undo_commands (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL REFERENCES undo_tasks ON DELETE CASCADE,
    alive REAL NOT NULL
) STRICT;
CREATE INDEX undo_commands_by_task ON undo_commands (task);

-- Until a command's changes are recorded: the State of each name before it, as JSON.
CREATE TABLE undo_unsettled (
    command INTEGER PRIMARY KEY REFERENCES undo_commands ON DELETE CASCADE,
    states TEXT NOT NULL
) STRICT;

CREATE TABLE undo_held (
    command INTEGER NOT NULL REFERENCES undo_commands ON DELETE CASCADE,
    digest TEXT NOT NULL,
    PRIMARY KEY (command, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX undo_held_by_digest ON undo_held (digest);

CREATE TABLE undo_copies (digest TEXT PRIMARY KEY, data BLOB NOT NULL) STRICT;

-- A copy lasts exactly as long as a change or a command needs it.
CREATE TRIGGER undo_change_gone AFTER DELETE ON undo_changes BEGIN
    DELETE FROM undo_copies WHERE digest = old.digest
        AND NOT EXISTS (SELECT 1 FROM undo_changes WHERE digest = old.digest)
        AND NOT EXISTS (SELECT 1 FROM undo_held WHERE digest = old.digest);
END;
CREATE TRIGGER undo_held_gone AFTER DELETE ON undo_held BEGIN
    DELETE FROM undo_copies WHERE digest = old.digest
        AND NOT EXISTS (SELECT 1 FROM undo_changes WHERE digest = old.digest)
        AND NOT EXISTS (SELECT 1 FROM undo_held WHERE digest = old.digest);
END;
