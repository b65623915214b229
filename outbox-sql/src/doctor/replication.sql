-- How history stands to Postgres's logical replication.

-- name: partitions_without_replica_identity (postgres)
SELECT inhrelid::regclass::text FROM pg_inherits
WHERE inhparent = '{outbox_history}'::regclass AND pg_get_replica_identity_index(inhrelid) IS NULL;

-- name: publications_via_partition_root (postgres)
-- Only under publish_via_partition_root is the parent table itself listed.
SELECT pubname::text FROM pg_publication_tables
WHERE format('%I.%I', schemaname, tablename) = (
    SELECT format('%I.%I', nspname, relname)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = '{outbox_history}'::regclass
);
