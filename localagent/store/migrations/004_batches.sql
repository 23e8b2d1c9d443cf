CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    source TEXT NOT NULL UNIQUE  -- a digest of the file's path
) STRICT;

CREATE TABLE batch_tasks (
    batch INTEGER NOT NULL REFERENCES batches,
    task TEXT NOT NULL,  -- a digest of the line
    session TEXT REFERENCES sessions ON DELETE SET NULL,
    start INTEGER NOT NULL,  -- how many messages the session had before this task
    status TEXT,  -- null until it has finished
    answer TEXT NOT NULL DEFAULT '',
    reason TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (batch, task)
) STRICT;
CREATE INDEX batch_tasks_by_session ON batch_tasks (session);

-- The row outlives its session, so that the task's edits are not made again. Its text does not.
CREATE TRIGGER batch_text_goes_with_its_session BEFORE DELETE ON sessions BEGIN
    UPDATE batch_tasks SET answer = '', reason = '' WHERE session = old.id;
END;
