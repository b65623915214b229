-- Finding and watching many outboxes. From newest_pending on, each is one outbox's part of a query or
-- a script for many, in which it is number {position}.

-- name: schemas (postgres)
SELECT nspname::text AS name FROM pg_namespace WHERE {is_a_users(nspname)};

-- name: schemas (mysql)
SELECT schema_name AS name FROM information_schema.schemata WHERE {is_a_users(schema_name)};

-- name: schemas_with_the_outbox (postgres)
-- Either table will do, so that an outbox which has lost one is reported, and does not just vanish.
SELECT n.nspname::text AS name FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname IN ('{outbox.name}', '{outbox_migrations.name}') AND c.relkind IN ('r', 'p')
  AND {is_a_users(n.nspname)};

-- name: schemas_with_the_outbox (mysql)
SELECT table_schema AS name FROM information_schema.tables
WHERE table_name IN ('{outbox.name}', '{outbox_migrations.name}') AND {is_a_users(table_schema)};

-- name: schema_of_a_bare_name (postgres)
SELECT n.nspname::text AS name FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass('{outbox}');

-- name: schema_of_a_bare_name (mysql)
SELECT schema_name AS name FROM information_schema.schemata WHERE schema_name = DATABASE();

-- name: schema_of_a_bare_name (sqlite)
SELECT 'main' AS name;

-- name: is_a_users (postgres)
{argument} !~ '^pg_' AND {argument} <> 'information_schema'

-- name: is_a_users (mysql)
{argument} NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')

-- name: wait_briefly (postgres)
-- While a query waits for one outbox's lock, all the others wait too. This is also well under
-- deadlock_timeout, so we give way to a DROP SCHEMA that takes the same locks in another order.
SET LOCAL lock_timeout = '{milliseconds}ms';

-- name: wait_briefly (mysql)
-- These count in whole seconds. The session undoes them.
SET innodb_lock_wait_timeout = 1, lock_wait_timeout = 1 /*M! , lock_wait_timeout = 0 */;

-- name: wait_briefly (sqlite)

-- name: end_soon
{wait_briefly};

-- name: end_soon (mysql)
-- MySQL cannot wait for a lock for less than a second, but it can end a query sooner.
{wait_briefly} /*!80000 , max_execution_time = 250 */;

-- name: newest_pending
-- Read from the far end, and only down to {above}, because Postgres keeps deleted rows for a while.
(SELECT o.id FROM {outbox} o {using_primary_key} WHERE o.id > {above} ORDER BY o.id DESC LIMIT 1)

-- name: standing
SELECT {position} AS n, source, paused AS is_paused,
       (SELECT count(*) FROM {outbox_lanes}) AS lanes,
       {newest_pending} AS newest_pending, {last_id} AS last_id,
       (SELECT o.id FROM {outbox_held} o {using_primary_key} ORDER BY o.id DESC LIMIT 1) AS newest_held,
       (SELECT o.due_at FROM {outbox_scheduled} o ORDER BY o.due_at LIMIT 1) - {now} AS scheduled_in
FROM {outbox_settings};

-- name: last_id (postgres)
(SELECT last_value FROM {outbox_id_seq})

-- name: last_id
NULL

-- name: live_relays
SELECT {position} AS n, name FROM {outbox_relays} WHERE expires_at > {now};

-- name: only_waits_for_an_operator
-- For an outbox with held events. If none of them is a head at all, a relay has to give them one.
SELECT {position} AS n FROM {outbox_settings}
WHERE (SELECT 1 FROM {outbox_held} o {using_index(held_due)} WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT 1) IS NULL
  AND (SELECT 1 FROM {outbox_held} o {using_index(held_awaits)} WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT 1) IS NULL
  AND {a_dead_head} IS NOT NULL;

-- name: a_dead_head
(SELECT 1 FROM {outbox_held} o {using_index(held_dead)} WHERE o.state = 'dead' ORDER BY o.changed_at LIMIT 1)

-- name: a_dead_head (mysql)
(SELECT 1 FROM {outbox_held} o FORCE INDEX (held_awaits)
 WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' LIMIT 1)

-- name: heartbeat
INSERT INTO {outbox_relays} (name, expires_at) VALUES ({relay}, {now} + {ttl})
ON CONFLICT (name) DO UPDATE SET expires_at = excluded.expires_at;

-- name: heartbeat (mysql)
INSERT INTO {outbox_relays} (name, expires_at) VALUES ({relay}, {now} + {ttl})
ON DUPLICATE KEY UPDATE expires_at = {now} + {ttl};

-- name: forget_relays_dead_for_an_hour
DELETE FROM {outbox_relays} WHERE expires_at < {now} - 3600000000;

-- name: leave
DELETE FROM {outbox_relays} WHERE name = {relay};
UPDATE {outbox_lanes} SET owner = NULL, expires_at = 0, fence = fence + 1 WHERE owner = {relay};
