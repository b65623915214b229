-- What a server tells about its standbys and its fellow primaries.

-- name: count_asynchronous_standbys (postgres)
-- A session that sends to a standby belongs to no database, which any role can see.
SELECT count(*) FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
WHERE a.datid IS NULL AND current_setting('synchronous_standby_names') = '';

-- name: count_replicas (mysql)
-- Only a role with PROCESS sees them.
SELECT count(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%';

-- name: id_increment (mysql)
-- Galera and Group Replication raise it, to give each primary ids of its own.
SELECT CAST(@@auto_increment_increment AS SIGNED);
