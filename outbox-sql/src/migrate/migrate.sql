-- What a migration runs around the files in migrations/.

-- name: versions
SELECT version, breaking FROM {outbox_migrations};

-- name: take_turn (postgres)
-- 1 if it is our turn. Instances that waited on the server would take all of a pooler's connections.
SELECT pg_try_advisory_xact_lock(hashtext('outbox migration'))::int AS is_ours;

-- name: take_turn (mysql)
SELECT GET_LOCK('outbox migration', 0) AS is_ours;

-- name: take_turn (sqlite)
SELECT 1 AS is_ours;

-- name: end_turn (mysql)
-- This lock outlasts a transaction, and the next instance must see our commit.
COMMIT AND NO CHAIN NO RELEASE;
DO RELEASE_LOCK('outbox migration');

-- name: timeouts (postgres)
-- Waiting for a lock is limited, and building an index is not. The session undoes these settings.
-- Only Postgres 17 and later have transaction_timeout.
SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout');
SET LOCAL lock_timeout = {lock_wait_ms};

-- name: timeouts (mysql)
SET lock_wait_timeout = 1 /*M! , max_statement_time = 0 */;

-- name: timeouts (sqlite)
-- Its writers do not queue behind one that waits.

-- name: create_schema (postgres)
-- IF NOT EXISTS would need the right to create schemas even when this one exists.
DO $$ BEGIN IF to_regnamespace('"{schema}"') IS NULL THEN CREATE SCHEMA "{schema}"; END IF; END $$;

-- name: this_week (postgres)
SELECT floor(date_part('epoch', now()) / 604800)::bigint % 8 AS week;

-- name: index_partition (postgres)
-- The columns are as in 2.postgres.sql, or the migration would build an index of its own.
CREATE UNIQUE INDEX IF NOT EXISTS "{outbox_history.name}_{week}_key" ON {partition} (settled_at, id, week, event_id);

-- name: send_new_rows_to (postgres)
ALTER TABLE ONLY {outbox_history} ALTER COLUMN week SET DEFAULT {week};

-- name: stop_autovacuum (postgres)
-- Autovacuum gives way only to a lock request that has waited for deadlock_timeout, which our brief
-- ones never do. This one can wait that long, since no reader or writer queues behind it.
SET LOCAL lock_timeout = '10s';
LOCK TABLE {outbox_history} IN SHARE UPDATE EXCLUSIVE MODE;
SET LOCAL lock_timeout = {lock_wait_ms};
