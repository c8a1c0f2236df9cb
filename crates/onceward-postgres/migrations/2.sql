-- Format 2. Logs may hold events that format 1 lacks, and a database that has lost commits is detected.

-- Hosts of format 1 call this function by its old name, so one that wakes after the migration can write nothing.
ALTER FUNCTION commit_group RENAME TO apply_group;
DELETE FROM hosts;

-- `TIMELINE/START`. Promotion and point-in-time recovery change the timeline; any restart changes the start time.
CREATE FUNCTION get_server_identity() RETURNS text LANGUAGE sql AS $$
    SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) || '/' || extract(epoch FROM pg_postmaster_start_time())
$$;

ALTER TABLE store
    -- Raised each time the store is found to be stale. A host writes only to the generation that it opened.
    ADD generation bigint NOT NULL DEFAULT 0,
    -- No host writes while this differs from `get_server_identity()`.
    ADD verified_server text NOT NULL DEFAULT get_server_identity(),
    -- The server that `verify_history` is deciding about, and when it began.
    ADD pending_server text,
    ADD pending_since timestamptz;

-- A standby cannot know of a host that joined after its last replayed commit. So while there is a *witness*,
-- a new host writes only once it is *admitted*: another host has had a group acknowledged that is later than the
-- new host's row. A standby that has every acknowledged group of every host in this table has then lost nothing.
ALTER TABLE hosts
    ADD is_admitted boolean NOT NULL DEFAULT false,
    -- Set, for the rest of its lease, on a host that has seen an asynchronous standby.
    ADD is_witness boolean NOT NULL DEFAULT false,
    -- How long it remains a witness after its lease expires, so that a short lease leaves time for a failover.
    ADD witness_margin interval NOT NULL,
    -- The store's `last_epoch` as of a group that this host knows to be acknowledged.
    ADD seen_epoch bigint NOT NULL DEFAULT 0,
    -- The last server on which this host found all of its acknowledged groups.
    ADD verified_server text;

-- Tells a host whose lease expired from one whose row the database has lost.
CREATE TABLE expired_hosts (epoch bigint PRIMARY KEY, last_group bigint NOT NULL, witness_until timestamptz);
CREATE FUNCTION record_expired_host() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO expired_hosts VALUES (OLD.epoch, OLD.last_group, CASE WHEN OLD.is_witness THEN OLD.expires + OLD.witness_margin END);
    RETURN NULL;
END
$$;
CREATE TRIGGER record_expired_host AFTER DELETE ON hosts FOR EACH ROW EXECUTE FUNCTION record_expired_host();

CREATE VIEW witnesses AS
    SELECT epoch FROM hosts WHERE is_witness AND expires + witness_margin > clock_timestamp()
    UNION ALL SELECT epoch FROM expired_hosts WHERE witness_until > clock_timestamp();

CREATE FUNCTION require_durable_commit(is_synchronous boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') IN ('off', CASE WHEN is_synchronous THEN 'local' END) THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END
$$;

-- Creates a lease. All results are null if `verify_history` must run first. `known_id` is null for a new host.
CREATE FUNCTION acquire_lease(
    known_id bigint, known_generation bigint, lease_ms bigint, witness_margin_ms bigint, is_synchronous boolean,
    OUT new_epoch bigint, OUT store_id bigint, OUT store_generation bigint
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    expiry timestamptz := now() + lease_ms * interval '1 millisecond';
BEGIN
    PERFORM require_durable_commit(is_synchronous);
    -- Epochs follow the clock, so that a restored store gives out none that a running host has.
    UPDATE store SET last_epoch = greatest(last_epoch + 1, extract(epoch FROM now()) * 1000)
    WHERE origin = origin() AND verified_server = get_server_identity()
        AND (known_id IS NULL OR (id, generation) = (known_id, known_generation))
    RETURNING last_epoch, id, generation INTO new_epoch, store_id, store_generation;
    IF FOUND THEN
        -- A host whose own lease has just expired gives the others one lease to reconnect.
        INSERT INTO hosts (epoch, expires, witness_margin, may_reap_from)
        VALUES (new_epoch, expiry, witness_margin_ms * interval '1 millisecond', CASE WHEN known_id IS NULL THEN now() ELSE expiry END);
    END IF;
END
$$;

-- Runs in the same statement as `apply_group`, which takes `valid_epoch`. That is null, so that nothing is written,
-- if the lease is gone, an acknowledged group is missing, or the server has changed.
CREATE FUNCTION begin_group(
    me bigint, group_number bigint, acknowledged_group bigint, acknowledged_epoch bigint, is_synchronous boolean,
    OUT valid_epoch bigint, OUT newest_epoch bigint, OUT admitted boolean, OUT witness boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    host_row hosts;
BEGIN
    PERFORM require_durable_commit(is_synchronous);
    SELECT * INTO host_row FROM hosts WHERE epoch = me FOR UPDATE;
    SELECT last_epoch INTO newest_epoch FROM store
    WHERE verified_server = get_server_identity() AND host_row.last_group >= acknowledged_group;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    valid_epoch := me;
    admitted := host_row.is_admitted;
    witness := host_row.is_witness;
    IF host_row.last_group >= group_number THEN
        -- The group was committed earlier, possibly before the newest host joined.
        newest_epoch := acknowledged_epoch;
        RETURN;
    END IF;
    IF NOT admitted THEN
        admitted := EXISTS (SELECT FROM hosts WHERE seen_epoch >= me) OR NOT EXISTS (SELECT FROM witnesses);
    END IF;
    IF admitted AND NOT witness AND NOT is_synchronous THEN
        -- The function behind `pg_stat_replication`, without that view's scan of all sessions.
        witness := EXISTS (SELECT FROM pg_stat_get_wal_senders());
    END IF;
    IF admitted AND (host_row.is_admitted, host_row.is_witness, host_row.seen_epoch) <> (true, witness, acknowledged_epoch) THEN
        UPDATE hosts SET is_admitted = true, is_witness = witness, seen_epoch = acknowledged_epoch WHERE epoch = me;
    END IF;
END
$$;

-- Ends a lease. Returns false if `verify_history` must run first, since the row may be evidence of lost commits.
CREATE FUNCTION release_lease(me bigint, acknowledged_group bigint) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    DELETE FROM hosts
    WHERE epoch = me AND last_group >= acknowledged_group AND (SELECT verified_server FROM store) = get_server_identity();
    DELETE FROM expired_hosts WHERE epoch = me;
    RETURN NOT EXISTS (SELECT FROM hosts WHERE epoch = me);
END
$$;

-- Decides whether a server other than the verified one has the store's whole history. The caller has found its own
-- acknowledged groups, and holds the lock on `store`. Returns `complete`, `pending` or `unproven`.
CREATE FUNCTION verify_server(me bigint, is_synchronous boolean, is_recently_renewed boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    server text := get_server_identity();
    is_new_timeline boolean := left(server, 8) <> (SELECT left(verified_server, 8) FROM store);
    has_recovery_target boolean := EXISTS (
        SELECT FROM unnest('{"",_lsn,_name,_time,_xid}'::text[]) suffix WHERE current_setting('recovery_target' || suffix) <> ''
    );
    elapsed interval;
    all_hosts_verified boolean;
BEGIN
    UPDATE store SET pending_server = server, pending_since = clock_timestamp() WHERE pending_server IS DISTINCT FROM server;
    UPDATE hosts SET verified_server = server WHERE epoch = me;
    elapsed := clock_timestamp() - (SELECT pending_since FROM store);
    all_hosts_verified := NOT EXISTS (SELECT FROM hosts WHERE verified_server IS DISTINCT FROM server);
    IF NOT is_new_timeline OR (is_synchronous AND NOT has_recovery_target) THEN
        -- No loss is expected, but running hosts get time to reconnect and report one.
        IF NOT all_hosts_verified AND elapsed < '2s' THEN
            RETURN 'pending';
        END IF;
    ELSIF NOT (all_hosts_verified AND is_recently_renewed AND EXISTS (SELECT FROM witnesses WHERE epoch = me)) THEN
        RETURN CASE WHEN elapsed < '10s' AND EXISTS (SELECT FROM witnesses) THEN 'pending' ELSE 'unproven' END;
    END IF;
    -- A new timeline may reuse transaction ids that a cursor has passed.
    UPDATE store SET verified_server = server, shift = shift + CASE WHEN is_new_timeline THEN 1::bigint << 32 ELSE 0 END;
    RETURN 'complete';
END
$$;

-- Finds out why `acquire_lease`, `begin_group` or `release_lease` refused, and marks the store as restored if it is stale.
-- `me` and `known_id` are null for a new host. `is_recently_renewed` is the caller's own measure, on a monotonic clock,
-- of whether it can still be a witness, since two servers' clocks may differ. Returns one of:
--   `current`  The refused statement can be sent again.
--   `expired`  Nothing was lost, but the caller's lease is gone.
--   `pending`  Other hosts have yet to verify their groups; call this again.
--   `stale`    The store is not the generation that the caller opened.
CREATE FUNCTION verify_history(
    me bigint, known_id bigint, known_generation bigint, acknowledged_group bigint,
    is_synchronous boolean, is_recently_renewed boolean, restored_key bytea, reason_key bytea
) RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    store_row store;
    reason text;
BEGIN
    SELECT * INTO STRICT store_row FROM store FOR UPDATE;
    -- A running host leaves a restored dump unmarked, since `pg_restore` may not have finished.
    IF me IS NOT NULL AND (store_row.origin <> origin() OR store_row.id <> known_id OR store_row.generation > known_generation) THEN
        RETURN 'stale';
    ELSIF store_row.origin <> origin() THEN
        reason := 'the store was restored from a backup made with pg_dump, or went through pg_upgrade';
    ELSIF me IS NOT NULL AND NOT EXISTS (
        SELECT FROM hosts WHERE epoch = me AND last_group >= acknowledged_group
        UNION ALL SELECT FROM expired_hosts WHERE epoch = me AND last_group >= acknowledged_group
    ) THEN
        reason := 'PostgreSQL lost commits that it had acknowledged, in a failover or a restore of its files';
    ELSIF store_row.verified_server <> get_server_identity() THEN
        CASE verify_server(me, is_synchronous, is_recently_renewed)
            WHEN 'pending' THEN RETURN 'pending';
            WHEN 'unproven' THEN
                reason := 'PostgreSQL is on a new timeline, after a failover or point-in-time recovery that may have lost commits';
            ELSE NULL;
        END CASE;
    END IF;
    IF reason IS NULL THEN
        RETURN CASE WHEN me IS NULL OR EXISTS (SELECT FROM hosts WHERE epoch = me) THEN 'current' ELSE 'expired' END;
    END IF;

    PERFORM require_durable_commit(is_synchronous);
    DELETE FROM hosts;
    DELETE FROM expired_hosts;
    UPDATE store
    SET origin = origin(), verified_server = get_server_identity(), generation = greatest(generation, known_generation) + 1,
        shift = greatest(0, (SELECT max(place) FROM runs) + 1 - pg_snapshot_xmin(pg_current_snapshot())::text::bigint);
    INSERT INTO keys
    VALUES (sha256(restored_key), restored_key, ''), (sha256(reason_key), reason_key, convert_to(reason, 'UTF8'))
    ON CONFLICT (digest) DO UPDATE SET value = excluded.value;
    RETURN CASE WHEN me IS NULL THEN 'current' ELSE 'stale' END;
END
$$;
