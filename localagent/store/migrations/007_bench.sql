CREATE TABLE bench_runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    head BLOB NOT NULL  -- the run without its samples, as JSON that states its version
) STRICT;

CREATE TABLE bench_samples (
    run INTEGER NOT NULL REFERENCES bench_runs ON DELETE CASCADE,
    body BLOB NOT NULL
) STRICT;

CREATE INDEX bench_samples_by_run ON bench_samples (run);
