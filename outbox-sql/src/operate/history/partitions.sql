-- Removing a week of history at once, which only Postgres can.

-- name: attached_size (postgres)
-- A table that was detached from history has no row here. It is someone's to keep, and
-- any_recent_row cannot see into it.
SELECT pg_relation_size(oid) FROM pg_class WHERE oid = '{partition_table}'::regclass AND relispartition;

-- name: any_recent_row (postgres)
-- History's key begins with settled_at.
SELECT 1 FROM {outbox_history} WHERE week = {partition} AND settled_at >= {timestamp({cutoff})} LIMIT 1;

-- name: lock_partition (postgres)
-- Queued behind a long reader, such as a dump, we would hold up every later reader.
SET LOCAL lock_timeout = '200ms';
LOCK TABLE {partition_table} IN ACCESS EXCLUSIVE MODE;

-- name: truncate_partition (postgres)
TRUNCATE {partition_table};
