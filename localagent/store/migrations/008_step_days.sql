-- What each step adds to its day. A bucket is 51 ln(value), rounded, so its middle is within 1% of the value.
CREATE VIEW step_facts AS SELECT
    id, time, CAST(floor(time / 86400) AS INTEGER) AS day, path, backend, model,
    error IS NULL AS successes,
    error IS NOT NULL AND error != 'cancelled' AS failures,
    error IS 'cancelled' AS cancelled,
    iif(error IS NULL, prompt_tokens, 0) AS prompt_tokens,
    iif(error IS NULL, cached_tokens, 0) AS cached_tokens,
    iif(error IS NULL AND ttft_ms IS NOT NULL AND output_tokens > 1, output_tokens - 1, 0) AS written_tokens,
    iif(error IS NULL AND ttft_ms IS NOT NULL AND output_tokens > 1, total_ms - ttft_ms, 0) AS writing_ms,
    cost_usd IS NOT NULL AS priced,
    coalesce(cost_usd, 0) AS cost_usd,
    suspected_spill AS spills,
    iif(error IS NULL, CAST(round(51 * ln(min(max(ttft_ms, 1e-4), 1e15))) AS INTEGER), NULL) AS ttft,
    iif(error IS NULL, CAST(round(51 * ln(min(max(total_ms, 1e-4), 1e15))) AS INTEGER), NULL) AS total,
    -- A server that does not count its prompt gives 0.
    iif(error IS NULL, CAST(round(51 * ln(prompt_tokens)) AS INTEGER), NULL) AS prompt
FROM steps;

CREATE TABLE step_days (
    day INTEGER NOT NULL,  -- since 1970, in UTC
    path TEXT NOT NULL,
    backend TEXT NOT NULL,
    model TEXT NOT NULL,
    earliest REAL NOT NULL,  -- no step of the day lies outside these two times
    latest REAL NOT NULL,
    successes INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    cancelled INTEGER NOT NULL DEFAULT 0,
    prompt_tokens REAL NOT NULL DEFAULT 0,  -- real, so that no count from a server can overflow the sum
    cached_tokens REAL NOT NULL DEFAULT 0,
    written_tokens REAL NOT NULL DEFAULT 0,
    writing_ms REAL NOT NULL DEFAULT 0,
    priced INTEGER NOT NULL DEFAULT 0,
    cost_usd REAL NOT NULL DEFAULT 0,
    spills INTEGER NOT NULL DEFAULT 0,
    -- JSONB objects that give each bucket's count
    ttft BLOB NOT NULL,
    total BLOB NOT NULL,
    prompt BLOB NOT NULL,
    UNIQUE (day, path, backend, model)
) STRICT;

-- Inserting here adds a step to its day, or with a sign of -1 takes it out.
CREATE VIEW step_entries (step, sign) AS SELECT NULL, NULL WHERE 0;
CREATE TRIGGER step_entered INSTEAD OF INSERT ON step_entries BEGIN
    INSERT INTO step_days (day, path, backend, model, earliest, latest, ttft, total, prompt)
    SELECT day, path, backend, model, time, time, jsonb('{}'), jsonb('{}'), jsonb('{}')
    FROM step_facts WHERE id = new.step ON CONFLICT DO NOTHING;

    -- jsonb_set passes over a null path, which is that of a step with no such value.
    UPDATE step_days SET (
        earliest, latest, successes, failures, cancelled, prompt_tokens, cached_tokens, written_tokens,
        writing_ms, priced, cost_usd, spills, ttft, total, prompt
    ) = (
        SELECT
            min(earliest, f.time),
            max(latest, f.time),
            step_days.successes + new.sign * f.successes,
            step_days.failures + new.sign * f.failures,
            step_days.cancelled + new.sign * f.cancelled,
            step_days.prompt_tokens + new.sign * f.prompt_tokens,
            step_days.cached_tokens + new.sign * f.cached_tokens,
            step_days.written_tokens + new.sign * f.written_tokens,
            step_days.writing_ms + new.sign * f.writing_ms,
            step_days.priced + new.sign * f.priced,
            step_days.cost_usd + new.sign * f.cost_usd,
            step_days.spills + new.sign * f.spills,
            jsonb_set(step_days.ttft, '$.' || f.ttft,
                coalesce(step_days.ttft ->> ('$.' || f.ttft), 0) + new.sign),
            jsonb_set(step_days.total, '$.' || f.total,
                coalesce(step_days.total ->> ('$.' || f.total), 0) + new.sign),
            jsonb_set(step_days.prompt, '$.' || f.prompt,
                coalesce(step_days.prompt ->> ('$.' || f.prompt), 0) + new.sign)
        FROM step_facts AS f WHERE id = new.step
    )
    WHERE (day, path, backend, model) = (SELECT day, path, backend, model FROM step_facts WHERE id = new.step);
END;

CREATE TRIGGER step_added AFTER INSERT ON steps BEGIN INSERT INTO step_entries VALUES (new.id, 1); END;
CREATE TRIGGER step_removed BEFORE DELETE ON steps BEGIN INSERT INTO step_entries VALUES (old.id, -1); END;
CREATE TRIGGER step_changing BEFORE UPDATE ON steps BEGIN INSERT INTO step_entries VALUES (old.id, -1); END;
CREATE TRIGGER step_changed AFTER UPDATE ON steps BEGIN INSERT INTO step_entries VALUES (new.id, 1); END;

INSERT INTO step_entries SELECT id, 1 FROM steps;
