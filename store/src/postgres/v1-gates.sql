
-- Moves a row on, and gives the gate at which it waits then, or '' if it waits at none.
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

-- One seek for each priority, so that the rows which are not due cost nothing.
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

-- One call at a time counts and lets through. Each of its statements sees all that has committed.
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
