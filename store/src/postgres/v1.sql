-- The checks refuse a row that SQL inserts wrongly. Those of domains cost nothing in an update.
CREATE DOMAIN tasklane_name AS text COLLATE "C"
    CONSTRAINT has_1_to_255_bytes_and_no_control_character
    CHECK (octet_length(VALUE) BETWEEN 1 AND 255 AND VALUE !~ '[\u0001-\u001f\u007f-\u009f]');
CREATE DOMAIN tasklane_json AS text COLLATE "C" CONSTRAINT is_json CHECK (json_typeof(VALUE::json) <> '');
CREATE DOMAIN tasklane_labels AS tasklane_json CONSTRAINT is_within_1_kib CHECK (octet_length(VALUE) <= 1024);
CREATE DOMAIN tasklane_count AS bigint CONSTRAINT fits_u32 CHECK (VALUE BETWEEN 0 AND 4294967295);
CREATE DOMAIN tasklane_millis AS bigint CONSTRAINT is_within_100_years CHECK (VALUE BETWEEN 0 AND 3153600000000);
CREATE DOMAIN tasklane_period AS tasklane_millis CONSTRAINT is_positive CHECK (VALUE > 0);
CREATE DOMAIN tasklane_size AS integer CONSTRAINT is_1_to_a_million CHECK (VALUE BETWEEN 1 AND 1000000);

CREATE TABLE tasklane_tasks (
    created timestamptz NOT NULL DEFAULT now(),
    due timestamptz NOT NULL DEFAULT now(),
    ended timestamptz,
    session bigint,
    version tasklane_count NOT NULL DEFAULT 0,
    retries tasklane_count NOT NULL DEFAULT 0,
    backoff_ms tasklane_millis NOT NULL DEFAULT 1000,
    timeout_ms tasklane_millis,
    max_losses tasklane_count NOT NULL DEFAULT 5,
    done bigint,
    total bigint,
    priority integer NOT NULL DEFAULT 0,
    epoch integer NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,
    round integer NOT NULL DEFAULT 0,
    failures integer NOT NULL DEFAULT 0,
    losses integer NOT NULL DEFAULT 0,
    -- What it has yet to pass: 0 for its predecessors, 1 for its limit, 2 for its rate, and 3 for nothing.
    stage integer NOT NULL DEFAULT 1,
    is_suspect boolean NOT NULL DEFAULT FALSE,
    id tasklane_name PRIMARY KEY DEFAULT gen_random_uuid()::text,
    name tasklane_name NOT NULL,
    labels tasklane_labels NOT NULL DEFAULT '{}',
    needs tasklane_labels NOT NULL DEFAULT '{}',
    limit_key tasklane_name,
    limit_size tasklane_size,
    rate_key tasklane_name,
    rate_count tasklane_size,
    rate_ms tasklane_period,
    gate text COLLATE "C" GENERATED ALWAYS AS (CASE
        WHEN stage = 0 THEN 'after:' || id
        WHEN stage = 1 AND limit_key IS NOT NULL THEN 'limit:' || limit_key
        WHEN stage < 3 THEN 'rate:' || rate_key END) STORED,
    state text COLLATE "C" NOT NULL DEFAULT 'waiting',
    errors text NOT NULL DEFAULT '[]',
    task tasklane_json NOT NULL,
    result text,
    checkpoint text,
    resume bytea,
    CONSTRAINT a_limit_has_a_key_and_a_size CHECK ((limit_key IS NULL) = (limit_size IS NULL)),
    CONSTRAINT a_rate_has_a_key_a_count_and_a_period
        CHECK ((rate_key IS NULL) = (rate_count IS NULL) AND (rate_key IS NULL) = (rate_ms IS NULL)),
    CONSTRAINT state_is_left_to_tasklane CHECK (CASE
        WHEN state = 'waiting' THEN session IS NULL AND ended IS NULL
        WHEN state = 'running' THEN session IS NOT NULL AND ended IS NULL
        ELSE state IN ('succeeded', 'failed', 'cancelled') AND session IS NULL AND ended IS NOT NULL END)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX tasklane_waiting ON tasklane_tasks (name, version, labels, priority, needs, is_suspect, due, id)
    WHERE state = 'waiting' AND gate IS NULL;
CREATE INDEX tasklane_parked ON tasklane_tasks (gate, priority, due, id) WHERE state = 'waiting' AND gate IS NOT NULL;
CREATE INDEX tasklane_limited ON tasklane_tasks (limit_key) WHERE stage > 1 AND ended IS NULL;
CREATE INDEX tasklane_rated ON tasklane_tasks (rate_key) WHERE stage = 3 AND state = 'waiting';
CREATE INDEX tasklane_running ON tasklane_tasks (session) WHERE state = 'running';
CREATE INDEX tasklane_finished ON tasklane_tasks (ended) WHERE state <> 'failed' AND ended IS NOT NULL;
CREATE INDEX tasklane_failed ON tasklane_tasks (ended) WHERE state = 'failed';

-- The predecessors that are not known to have succeeded.
CREATE TABLE tasklane_edges (predecessor tasklane_name, successor tasklane_name, PRIMARY KEY (predecessor, successor));

CREATE INDEX tasklane_predecessors ON tasklane_edges (successor, predecessor);

-- Each claim that counts against a rate, and until when.
CREATE TABLE tasklane_starts (rate_key tasklane_name NOT NULL, until timestamptz NOT NULL);

CREATE INDEX tasklane_starts_of_rate ON tasklane_starts (rate_key, until);
CREATE INDEX tasklane_starts_by_time ON tasklane_starts (until);

CREATE TABLE tasklane_sessions (session bigint PRIMARY KEY, beats bigint NOT NULL);

CREATE TABLE tasklane_schedules (
    id tasklane_name PRIMARY KEY,
    cadence text NOT NULL,
    next timestamptz NOT NULL,
    is_paused boolean NOT NULL DEFAULT FALSE,
    last tasklane_name,
    name tasklane_name NOT NULL,
    version tasklane_count NOT NULL,
    labels tasklane_labels NOT NULL,
    priority integer NOT NULL,
    retries tasklane_count NOT NULL,
    backoff_ms tasklane_millis NOT NULL,
    timeout_ms tasklane_millis,
    max_losses tasklane_count NOT NULL,
    needs tasklane_labels NOT NULL,
    limit_key tasklane_name,
    limit_size tasklane_size,
    rate_key tasklane_name,
    rate_count tasklane_size,
    rate_ms tasklane_period,
    task tasklane_json NOT NULL
);
CREATE INDEX tasklane_upcoming ON tasklane_schedules (next, id) WHERE NOT is_paused;
