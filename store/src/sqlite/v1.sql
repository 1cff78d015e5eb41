-- Times are microseconds since 1970. The checks refuse a row that SQL inserts wrongly.
CREATE TABLE tasklane_tasks (
    id TEXT NOT NULL PRIMARY KEY DEFAULT (lower(hex(randomblob(16))))
        CONSTRAINT id_has_1_to_255_bytes_and_no_control_character
        CHECK (length(CAST(id AS BLOB)) BETWEEN 1 AND 255 AND id NOT GLOB '*[' || char(1, 45, 31, 127, 45, 159) || ']*'),
    name TEXT NOT NULL CONSTRAINT name_has_1_to_255_bytes CHECK (length(CAST(name AS BLOB)) BETWEEN 1 AND 255),
    version INTEGER NOT NULL DEFAULT 0 CONSTRAINT version_fits_u32 CHECK (version BETWEEN 0 AND 4294967295),
    labels TEXT NOT NULL DEFAULT '{}'
        CONSTRAINT labels_are_json_within_1_kib CHECK (json_valid(labels) AND length(CAST(labels AS BLOB)) <= 1024),
    priority INTEGER NOT NULL DEFAULT 0
        CONSTRAINT priority_fits_i32 CHECK (priority BETWEEN -2147483648 AND 2147483647),
    retries INTEGER NOT NULL DEFAULT 0 CONSTRAINT retries_are_not_negative CHECK (retries >= 0),
    backoff_ms INTEGER NOT NULL DEFAULT 1000
        CONSTRAINT backoff_is_within_100_years CHECK (backoff_ms BETWEEN 0 AND 3153600000000),
    timeout_ms INTEGER CONSTRAINT timeout_is_within_100_years CHECK (timeout_ms BETWEEN 0 AND 3153600000000),
    max_losses INTEGER NOT NULL DEFAULT 5 CONSTRAINT max_losses_is_positive CHECK (max_losses > 0),
    needs TEXT NOT NULL DEFAULT '{}'
        CONSTRAINT needs_are_json_within_1_kib CHECK (json_valid(needs) AND length(CAST(needs AS BLOB)) <= 1024),
    limit_key TEXT CONSTRAINT limit_key_has_1_to_255_bytes_and_no_control_character
        CHECK (length(CAST(limit_key AS BLOB)) BETWEEN 1 AND 255 AND limit_key NOT GLOB '*[' || char(1, 45, 31, 127, 45, 159) || ']*'),
    limit_size INTEGER CONSTRAINT limit_size_is_1_to_a_million CHECK (limit_size BETWEEN 1 AND 1000000),
    rate_key TEXT CONSTRAINT rate_key_has_1_to_255_bytes_and_no_control_character
        CHECK (length(CAST(rate_key AS BLOB)) BETWEEN 1 AND 255 AND rate_key NOT GLOB '*[' || char(1, 45, 31, 127, 45, 159) || ']*'),
    rate_count INTEGER CONSTRAINT rate_count_is_1_to_a_million CHECK (rate_count BETWEEN 1 AND 1000000),
    rate_ms INTEGER CONSTRAINT rate_ms_is_positive_and_within_100_years CHECK (rate_ms BETWEEN 1 AND 3153600000000),
    -- What it has yet to pass: 0 for its predecessors, 1 for its limit, 2 for its rate, and 3 for nothing.
    stage INTEGER NOT NULL DEFAULT 1,
    gate TEXT GENERATED ALWAYS AS (CASE
        WHEN stage = 0 THEN 'after:' || id
        WHEN stage = 1 AND limit_key IS NOT NULL THEN 'limit:' || limit_key
        WHEN stage < 3 THEN 'rate:' || rate_key END) STORED,
    state TEXT NOT NULL DEFAULT 'waiting',
    created INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) * 1000),
    due INTEGER NOT NULL DEFAULT (CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) * 1000),
    ended INTEGER,
    session INTEGER,
    epoch INTEGER NOT NULL DEFAULT 0,
    revision INTEGER NOT NULL DEFAULT 0,
    round INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    losses INTEGER NOT NULL DEFAULT 0,
    is_suspect INTEGER NOT NULL DEFAULT FALSE,
    done INTEGER,
    total INTEGER,
    errors TEXT NOT NULL DEFAULT '[]',
    task TEXT NOT NULL CONSTRAINT task_is_json CHECK (json_valid(task)),
    result TEXT,
    checkpoint TEXT,
    resume BLOB,
    CONSTRAINT a_limit_has_a_key_and_a_size CHECK ((limit_key IS NULL) = (limit_size IS NULL)),
    CONSTRAINT a_rate_has_a_key_a_count_and_a_period
        CHECK ((rate_key IS NULL) = (rate_count IS NULL) AND (rate_key IS NULL) = (rate_ms IS NULL)),
    CONSTRAINT state_is_left_to_tasklane CHECK (CASE
        WHEN state = 'waiting' THEN session IS NULL AND ended IS NULL
        WHEN state = 'running' THEN session IS NOT NULL AND ended IS NULL
        ELSE state IN ('succeeded', 'failed', 'cancelled') AND session IS NULL AND ended IS NOT NULL END)
) STRICT;
CREATE INDEX tasklane_waiting ON tasklane_tasks (name, version, labels, priority, needs, is_suspect, due, id)
    WHERE state = 'waiting' AND gate IS NULL;
CREATE INDEX tasklane_parked ON tasklane_tasks (gate, priority, due, id) WHERE state = 'waiting' AND gate IS NOT NULL;
CREATE INDEX tasklane_limited ON tasklane_tasks (limit_key) WHERE stage > 1 AND ended IS NULL;
CREATE INDEX tasklane_rated ON tasklane_tasks (rate_key) WHERE stage = 3 AND state = 'waiting';
CREATE INDEX tasklane_running ON tasklane_tasks (session) WHERE state = 'running';
CREATE INDEX tasklane_finished ON tasklane_tasks (ended) WHERE state <> 'failed' AND ended IS NOT NULL;
CREATE INDEX tasklane_failed ON tasklane_tasks (ended) WHERE state = 'failed';

-- The predecessors that are not known to have succeeded.
CREATE TABLE tasklane_edges (
    predecessor TEXT NOT NULL,
    successor TEXT NOT NULL,
    PRIMARY KEY (predecessor, successor)
) STRICT, WITHOUT ROWID;

CREATE INDEX tasklane_predecessors ON tasklane_edges (successor, predecessor);

CREATE TRIGGER tasklane_drop_edges AFTER DELETE ON tasklane_tasks WHEN OLD.stage = 0
BEGIN DELETE FROM tasklane_edges WHERE successor = OLD.id; END;

-- Each claim that counts against a rate, and until when.
CREATE TABLE tasklane_starts (rate_key TEXT NOT NULL, until INTEGER NOT NULL) STRICT;

CREATE INDEX tasklane_starts_of_rate ON tasklane_starts (rate_key, until);
CREATE INDEX tasklane_starts_by_time ON tasklane_starts (until);

CREATE TABLE tasklane_sessions (session INTEGER PRIMARY KEY, beats INTEGER NOT NULL) STRICT;

CREATE TABLE tasklane_schedules (
    id TEXT NOT NULL PRIMARY KEY,
    cadence TEXT NOT NULL,
    next INTEGER NOT NULL,
    is_paused INTEGER NOT NULL DEFAULT FALSE,
    last TEXT,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    labels TEXT NOT NULL,
    priority INTEGER NOT NULL,
    retries INTEGER NOT NULL,
    backoff_ms INTEGER NOT NULL,
    timeout_ms INTEGER,
    max_losses INTEGER NOT NULL,
    needs TEXT NOT NULL,
    limit_key TEXT,
    limit_size INTEGER,
    rate_key TEXT,
    rate_count INTEGER,
    rate_ms INTEGER,
    task TEXT NOT NULL
) STRICT;
CREATE INDEX tasklane_upcoming ON tasklane_schedules (next, id) WHERE NOT is_paused;
