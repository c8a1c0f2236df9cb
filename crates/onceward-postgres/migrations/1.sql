-- Format 1. Events and summaries are in the encoding of the embedded store's format 1, behind a checksum.

-- A row is a lease. While it is there, its host may append, and what it owns is nobody else's.
CREATE TABLE hosts (
    epoch bigint PRIMARY KEY,
    expires timestamptz NOT NULL,
    -- After a lapse of its own, a host gives the others a lease's time to come back too.
    may_reap_from timestamptz NOT NULL,
    -- The last group that it committed and what came of it, for when the reply was lost.
    last_group bigint NOT NULL DEFAULT 0,
    last_results bigint[],
    last_due text[]
) WITH (fillfactor = 10);

CREATE TABLE tasks (
    id text COLLATE "C" PRIMARY KEY,
    -- For an id that stays taken after its log was removed, this is -1 and there is no summary.
    seq bigint NOT NULL,
    owner bigint,
    -- When it was last claimed for being due, if it has not moved since.
    tried timestamptz,
    wake bigint,
    updated bigint,
    ended boolean NOT NULL,
    has_definition boolean,
    flow text,
    state text,
    cases text,
    summary bytea
) WITH (fillfactor = 70);
CREATE INDEX tasks_unfinished ON tasks (id) WHERE NOT ended;
CREATE INDEX tasks_due ON tasks (wake) WHERE wake IS NOT NULL;

-- One append's events. `place` is its transaction's id, plus the store's shift.
CREATE TABLE runs (
    after bigint NOT NULL,
    place bigint NOT NULL,
    task text COLLATE "C" NOT NULL,
    records bytea NOT NULL,
    PRIMARY KEY (task, after)
);
CREATE INDEX runs_in_order ON runs (place);

-- A key may be longer than an index entry can be.
CREATE TABLE keys (digest bytea PRIMARY KEY, key bytea NOT NULL, value bytea NOT NULL);

CREATE TABLE locks (number bigint PRIMARY KEY, holder bigint, next bigint);

CREATE UNLOGGED TABLE letters (
    number bigint PRIMARY KEY,
    recipient bigint NOT NULL,
    sent timestamptz NOT NULL DEFAULT now(),
    is_read boolean NOT NULL DEFAULT false,
    letter bytea NOT NULL,
    answer bytea
);
CREATE SEQUENCE letter_numbers;

-- `origin` changes when a dump is restored, and transaction ids then start anew.
CREATE TABLE store (id bigint NOT NULL, origin text NOT NULL, shift bigint NOT NULL, last_epoch bigint NOT NULL);
CREATE FUNCTION origin() RETURNS text LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT 'tasks'::regclass::oid || '/' || oid || '/' || system_identifier
    FROM pg_database, pg_control_system() WHERE datname = current_database()
$$;
INSERT INTO store VALUES (1 + floor(random() * 1e15), origin(), 0, 0);

CREATE TYPE append AS (
    task text, after bigint, seq bigint, wake bigint, updated bigint, ended boolean, has_definition boolean,
    flow text, state text, cases text, summary bytea, records bytea
);

-- Makes those of the appends that fit, and gives their tasks.
CREATE FUNCTION append_all(me bigint, at_place bigint, appends append[]) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    made text[];
BEGIN
    WITH grown AS (
        UPDATE tasks t
        SET seq = a.seq, owner = CASE WHEN NOT a.ended THEN me END, wake = a.wake, updated = a.updated,
            tried = CASE WHEN a.seq = a.after AND a.wake = t.wake THEN t.tried END,
            ended = a.ended, state = a.state, cases = a.cases, summary = a.summary
        FROM unnest(appends) a
        WHERE a.after > 0 AND t.id = a.task COLLATE "C" AND t.seq = a.after AND (t.owner IS NULL OR t.owner = me)
        RETURNING t.id
    ), begun AS (
        INSERT INTO tasks
        SELECT task, seq, CASE WHEN NOT ended THEN me END, NULL, wake, updated, ended, has_definition, flow, state, cases, summary
        FROM unnest(appends) WHERE after = 0
        ON CONFLICT DO NOTHING
        RETURNING id
    ), fitting AS (
        SELECT id FROM grown UNION ALL SELECT id FROM begun
    ), logged AS (
        INSERT INTO runs
        SELECT after, at_place, task, records FROM unnest(appends)
        WHERE seq > after AND (task COLLATE "C" IN (SELECT id FROM fitting)) IS TRUE
    )
    SELECT coalesce(array_agg(id), '{}') INTO made FROM fitting;
    RETURN made;
END
$$;

CREATE FUNCTION remove_log(name text, at_seq bigint, keeps_id boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    task_row tasks;
BEGIN
    SELECT * INTO task_row FROM tasks WHERE id = name COLLATE "C" FOR UPDATE;
    IF coalesce(task_row.seq, 0) <> at_seq THEN
        RETURN false;
    END IF;
    DELETE FROM runs WHERE task = name COLLATE "C";
    DELETE FROM tasks WHERE id = name COLLATE "C";
    INSERT INTO tasks (id, seq, ended) SELECT name, -1, true WHERE keeps_id;
    RETURN true;
END
$$;

-- Gives 0 if the task is now this host's, and else its owner.
CREATE FUNCTION claim(me bigint, name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    holder bigint;
BEGIN
    SELECT owner INTO holder FROM tasks WHERE id = name COLLATE "C" FOR UPDATE;
    IF holder <> me AND EXISTS (SELECT FROM hosts WHERE epoch = holder) THEN
        RETURN holder;
    END IF;
    UPDATE tasks SET owner = me, tried = NULL WHERE id = name COLLATE "C" AND owner IS DISTINCT FROM me;
    RETURN 0;
END
$$;

-- A host that has to wait is next, so that a busy one cannot keep a lock to itself.
CREATE FUNCTION take_lock(me bigint, wanted bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO locks AS l VALUES (wanted, me) ON CONFLICT (number) DO UPDATE SET holder = me, next = nullif(l.next, me)
    WHERE l.holder = me OR NOT EXISTS (SELECT FROM hosts WHERE epoch = l.holder);
    IF FOUND THEN
        RETURN true;
    END IF;
    UPDATE locks l SET next = me WHERE number = wanted AND NOT EXISTS (SELECT FROM hosts WHERE epoch = l.next);
    RETURN false;
END
$$;

-- All that one host writes, a group at a time. It is one statement, so a host that freezes holds no lock.
--
-- The first `plain` appends change no key. `results` has 0 or 1 for each of them, and then a number for each job;
-- 0 is success. It is null if the lease is gone, or the store was restored.
-- A group that was committed already only gives its results again.
CREATE FUNCTION commit_group(
    me bigint, group_number bigint, lease_ms bigint, plain int,
    a_task text[], a_after bigint[], a_seq bigint[], a_wake bigint[], a_updated bigint[], a_ended boolean[],
    a_has_definition boolean[], a_flow text[], a_state text[], a_cases text[], a_summary bytea[], a_records bytea[],
    j_kind text[], j_task text[], j_number bigint[], j_swaps int[],
    s_key bytea[], s_old bytea[], s_new bytea[],
    released text[], due_flows text[], due_definitions boolean, due_by bigint, due_limit bigint,
    OUT results bigint[], OUT due text[], OUT at_place bigint
)
LANGUAGE plpgsql
SET search_path FROM CURRENT
-- Every row is found by its key, whatever the tables looked like when a plan was made.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    lease interval := lease_ms * interval '1 millisecond';
    host_row hosts;
    appends append[];
    made text[];
    last_swap int := 0;
    first_swap int;
    result bigint;
    fits boolean;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    SELECT * INTO host_row FROM hosts WHERE epoch = me FOR UPDATE;
    at_place := pg_current_xact_id()::text::bigint + (SELECT shift FROM store WHERE origin = origin());
    IF NOT FOUND OR at_place IS NULL THEN
        RETURN;
    END IF;
    IF host_row.last_group >= group_number THEN
        results := host_row.last_results;
        due := host_row.last_due;
        RETURN;
    END IF;
    IF cardinality(s_key) > 0 OR j_kind && '{lock,unlock}' THEN
        PERFORM pg_advisory_xact_lock('keys'::regclass::oid::bigint);
    END IF;

    appends := ARRAY(
        SELECT a::append FROM unnest(
            a_task, a_after, a_seq, a_wake, a_updated, a_ended, a_has_definition, a_flow, a_state, a_cases, a_summary, a_records
        ) a (task, after, seq, wake, updated, ended, has_definition, flow, state, cases, summary, records)
    );
    made := CASE WHEN plain > 0 THEN append_all(me, at_place, appends[1:plain]) ELSE '{}' END;
    results := CASE
        WHEN cardinality(made) = plain THEN array_fill(0::bigint, ARRAY[plain])
        ELSE ARRAY(SELECT (task <> ALL (made))::int FROM unnest(a_task[1:plain]) task)
    END;

    FOR job IN 1 .. cardinality(j_kind) LOOP
        first_swap := last_swap + 1;
        last_swap := last_swap + j_swaps[job];
        fits := true;
        FOR swap IN first_swap .. last_swap LOOP
            fits := fits AND s_old[swap] IS NOT DISTINCT FROM (SELECT value FROM keys WHERE digest = sha256(s_key[swap]));
        END LOOP;
        IF NOT fits THEN
            result := 1;
        ELSIF j_kind[job] = 'append' THEN
            result := 1 - cardinality(append_all(me, at_place, ARRAY[appends[j_number[job]]]));
        ELSIF j_kind[job] IN ('remove', 'retire') THEN
            result := (NOT remove_log(j_task[job], j_number[job], j_kind[job] = 'retire'))::int;
        ELSIF j_kind[job] = 'claim' THEN
            result := claim(me, j_task[job]);
        ELSIF j_kind[job] = 'lock' THEN
            result := (NOT take_lock(me, j_number[job]))::int;
        ELSIF j_kind[job] = 'unlock' THEN
            UPDATE locks SET holder = CASE WHEN holder = me THEN nullif(next, me) ELSE holder END, next = NULL
            WHERE number = j_number[job] AND me IN (holder, next);
            result := 0;
        ELSE
            result := 0;
        END IF;
        FOR swap IN first_swap .. CASE WHEN result = 0 THEN last_swap ELSE 0 END LOOP
            IF s_new[swap] IS NULL THEN
                DELETE FROM keys WHERE digest = sha256(s_key[swap]);
            ELSE
                INSERT INTO keys VALUES (sha256(s_key[swap]), s_key[swap], s_new[swap])
                ON CONFLICT (digest) DO UPDATE SET value = excluded.value;
            END IF;
        END LOOP;
        results := results || result;
    END LOOP;

    IF cardinality(released) > 0 THEN
        UPDATE tasks SET owner = NULL WHERE id = ANY (released COLLATE "C") AND owner = me;
    END IF;
    IF host_row.expires < clock_timestamp() THEN
        host_row.may_reap_from := clock_timestamp() + lease;
    ELSIF host_row.may_reap_from <= clock_timestamp() AND EXISTS (SELECT FROM hosts WHERE expires < clock_timestamp()) THEN
        DELETE FROM hosts WHERE epoch IN (
            SELECT epoch FROM hosts WHERE epoch <> me AND expires < clock_timestamp() FOR UPDATE SKIP LOCKED
        );
        DELETE FROM letters WHERE sent < now() - interval '1 day';
    END IF;
    due := '{}';
    IF due_limit > 0 THEN
        WITH taken AS (
            UPDATE tasks SET owner = me, tried = now() WHERE id = ANY (ARRAY(
                SELECT id FROM tasks
                WHERE wake <= due_by AND CASE WHEN has_definition THEN due_definitions ELSE flow = ANY (due_flows) END
                    AND CASE
                        WHEN owner IS NULL THEN tried IS NULL OR tried < now() - lease
                        ELSE owner <> ALL (ARRAY(SELECT epoch FROM hosts)) AND owner <= (SELECT last_epoch FROM store)
                    END
                ORDER BY wake LIMIT due_limit FOR UPDATE SKIP LOCKED
            )) RETURNING id
        )
        SELECT coalesce(array_agg(id), '{}') INTO due FROM taken;
    END IF;
    UPDATE hosts
    SET expires = clock_timestamp() + lease, may_reap_from = host_row.may_reap_from, last_group = group_number,
        last_results = results, last_due = due
    WHERE epoch = me;
END
$$;
