-- A database with schema 1, which every later release must open. Never edit it.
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

CREATE TABLE tasklane_edges (predecessor tasklane_name, successor tasklane_name, PRIMARY KEY (predecessor, successor));

CREATE INDEX tasklane_predecessors ON tasklane_edges (successor, predecessor);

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

CREATE FUNCTION tasklane_pass(row_id text, next_stage integer) RETURNS SETOF text LANGUAGE sql AS $$
    UPDATE tasklane_tasks SET stage = next_stage WHERE id = row_id AND state = 'waiting' RETURNING coalesce(gate, '')
$$;

CREATE FUNCTION tasklane_follow(row_id text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    broken record;
BEGIN
    PERFORM FROM tasklane_tasks WHERE id = row_id AND state = 'waiting' AND stage = 0 FOR UPDATE;
    IF NOT FOUND THEN RETURN; END IF;
    DELETE FROM tasklane_edges WHERE successor = row_id
        AND (SELECT state FROM tasklane_tasks WHERE id = predecessor) = 'succeeded';
    SELECT * INTO broken FROM (SELECT predecessor, (SELECT state FROM tasklane_tasks WHERE id = predecessor)
        FROM tasklane_edges WHERE successor = row_id) AS edge
        WHERE state IS NULL OR state IN ('failed', 'cancelled') ORDER BY predecessor LIMIT 1;
    IF FOUND THEN
        UPDATE tasklane_tasks SET state = 'failed', ended = now(), errors = format('[{"at":%s,"node":null,"message":%s}]',
            (extract(epoch FROM now()) * 1000000)::bigint,
            to_json(format('it comes after the task %s, which %s', broken.predecessor, CASE broken.state
                WHEN 'failed' THEN 'has failed' WHEN 'cancelled' THEN 'was cancelled' ELSE 'does not exist' END)))
            WHERE id = row_id;
        RETURN NEXT 'ended:' || row_id;
    ELSIF NOT EXISTS (SELECT FROM tasklane_edges WHERE successor = row_id) THEN
        RETURN QUERY SELECT tasklane_pass(row_id, 1);
    END IF;
END $$;

CREATE FUNCTION tasklane_find_successors(row_id text, most integer) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    has_succeeded boolean := (SELECT state = 'succeeded' FROM tasklane_tasks WHERE id = row_id AND ended IS NOT NULL);
    found_id text;
BEGIN
    IF has_succeeded IS NULL THEN RETURN; END IF;
    FOR found_id IN SELECT successor FROM tasklane_edges WHERE predecessor = row_id
        AND (has_succeeded OR (SELECT state FROM tasklane_tasks WHERE id = successor) = 'waiting')
        ORDER BY successor LIMIT most
    LOOP
        most := most - 1;
        IF has_succeeded THEN
            DELETE FROM tasklane_edges WHERE predecessor = row_id AND successor = found_id;
            CONTINUE WHEN EXISTS (SELECT FROM tasklane_edges WHERE successor = found_id);
        END IF;
        RETURN NEXT 'after:' || found_id;
    END LOOP;
    IF most = 0 THEN RETURN NEXT 'ended:' || row_id; END IF;
END $$;

CREATE FUNCTION tasklane_let_through(at_gate text, counted text, most integer)
RETURNS TABLE (next_gate text, next_time timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    is_rate boolean := at_gate LIKE 'rate:%';
    taken bigint;
    level bigint := 2147483648;
    first record;
BEGIN
    IF is_rate THEN
        taken := (SELECT count(*) FROM tasklane_starts WHERE rate_key = counted AND until > now())
            + (SELECT count(*) FROM tasklane_tasks WHERE rate_key = counted AND stage = 3 AND state = 'waiting');
    ELSE
        taken := (SELECT count(*) FROM tasklane_tasks WHERE limit_key = counted AND stage > 1 AND ended IS NULL);
    END IF;
    LOOP
        SELECT priority INTO level FROM tasklane_tasks WHERE state = 'waiting' AND gate = at_gate AND priority < level
            ORDER BY priority DESC LIMIT 1;
        EXIT WHEN level IS NULL;
        FOR first IN SELECT id, CASE WHEN is_rate THEN rate_count ELSE limit_size END AS size FROM tasklane_tasks
            WHERE state = 'waiting' AND gate = at_gate AND priority = level AND due <= now() ORDER BY due, id LIMIT most + 1
        LOOP
            IF most = 0 THEN
                RETURN QUERY SELECT at_gate, NULL::timestamptz;
                RETURN;
            ELSIF taken >= first.size THEN
                RETURN QUERY SELECT at_gate, until FROM tasklane_starts
                    WHERE is_rate AND rate_key = counted AND until > now() ORDER BY until LIMIT 1;
                RETURN;
            END IF;
            RETURN QUERY SELECT tasklane_pass(first.id, CASE WHEN is_rate THEN 3 ELSE 2 END), NULL::timestamptz;
            taken := taken + 1;
            most := most - 1;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION tasklane_admit(gates text[], most integer)
RETURNS TABLE (next_gate text, next_time timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    at_gate text;
    rest text;
BEGIN
    PERFORM pg_advisory_xact_lock('tasklane_edges'::regclass::oid::integer, 0);
    DELETE FROM tasklane_starts WHERE until <= now();
    FOREACH at_gate IN ARRAY gates LOOP
        rest := substr(at_gate, strpos(at_gate, ':') + 1);
        CASE split_part(at_gate, ':', 1)
            WHEN 'after' THEN RETURN QUERY SELECT tasklane_follow(rest), NULL::timestamptz;
            WHEN 'ended' THEN RETURN QUERY SELECT tasklane_find_successors(rest, most), NULL::timestamptz;
            ELSE RETURN QUERY SELECT * FROM tasklane_let_through(at_gate, rest, most);
        END CASE;
    END LOOP;
END $$;

CREATE FUNCTION tasklane_drop_edges() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    DELETE FROM tasklane_edges WHERE successor = OLD.id;
    RETURN NULL;
END $$;

CREATE TRIGGER tasklane_drop_edges AFTER DELETE ON tasklane_tasks
    FOR EACH ROW WHEN (OLD.stage = 0) EXECUTE FUNCTION tasklane_drop_edges();

CREATE TABLE tasklane_schema (version bigint NOT NULL);
INSERT INTO tasklane_schema VALUES (1);

INSERT INTO tasklane_sessions VALUES (-42, 17);
INSERT INTO tasklane_tasks (id, name, task, created, due) VALUES ('waiting', 'divide', '{"number":7}', to_timestamp(1700000000), to_timestamp(1700000000));
INSERT INTO tasklane_tasks (id, name, task, created, due, labels, priority, retries, backoff_ms, timeout_ms, max_losses)
    VALUES ('later', 'divide', '{"number":1,"by":1}', to_timestamp(1700000000), to_timestamp(4900000000), '{"gpu":"yes"}', -2, 3, 500, 60000, 9);
INSERT INTO tasklane_tasks (id, name, task, created, due, state, session, epoch, revision, done, total, checkpoint, resume)
    VALUES ('running', 'divide', '{"number":20,"by":0}', to_timestamp(1700000000), to_timestamp(1700000000), 'running', -42, 1, 2, 1, 2, '4', '\x0000000000000000');
INSERT INTO tasklane_tasks (id, name, task, created, due, state, ended, epoch, losses, result)
    VALUES ('succeeded', 'divide', '{"number":6,"by":2}', to_timestamp(1700000000), to_timestamp(1700000000), 'succeeded', to_timestamp(1700000001), 2, 1, '3');
INSERT INTO tasklane_tasks (id, name, task, created, due, state, ended, epoch, round, failures, result, errors)
    VALUES ('failed', 'divide', '{"number":1,"by":0}', to_timestamp(1700000000), to_timestamp(1700000000), 'failed', to_timestamp(1700000001), 2, 1, 1, '{"message":"by zero"}',
    '[{"at":1700000001000000,"node":"n1","message":"the task returned an error"}]');
INSERT INTO tasklane_tasks (id, name, task, created, due, state, ended)
    VALUES ('cancelled', 'divide', '{"number":1,"by":1}', to_timestamp(1700000000), to_timestamp(1700000000), 'cancelled', to_timestamp(1700000001));
INSERT INTO tasklane_schedules VALUES
    ('often', '{"every_ms":60000,"overlaps":true}', to_timestamp(1700000000), TRUE, 'succeeded', 'divide', 0, '{}', 0, 0, 1000, NULL, 5, '{}', NULL, NULL, NULL, NULL, NULL, '{"number":1}'),
    ('nightly', '{"cron":{"line":"0 3 * * *","zone":"Europe/Oslo"},"overlaps":false}', to_timestamp(1700000000), TRUE, NULL, 'divide', 0, '{}', 1, 2, 1000, 5000, 5, '{"gpu":1}', 'nightly', 1, 'mail', 10, 1000, '{"number":2}');
