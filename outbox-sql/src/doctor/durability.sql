-- The settings and table properties under which a crash can undo a commit.

-- name: settings_turned_off (postgres)
SELECT name, source FROM pg_settings
WHERE setting = 'off' AND name IN ('fsync', 'synchronous_commit', 'full_page_writes');

-- name: roles_that_commit_asynchronously (postgres)
-- The writers' setting is the one that counts, and they have roles of their own.
SELECT setrole::regrole::text AS role, quote_ident(d.datname) AS in_database
FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase
WHERE setrole <> 0 AND (setdatabase = 0 OR d.datname = current_database())
  AND array_to_string(setconfig, ',') ~* '(^|,)synchronous_commit=(off|false|no|0)(,|$)';

-- name: unlogged_tables (postgres)
SELECT oid::regclass::text FROM pg_class
WHERE relpersistence <> 'p' AND oid IN (
    to_regclass('{outbox}'), to_regclass('{outbox_held}'), to_regclass('{outbox_scheduled}'),
    to_regclass('{outbox_history}'), to_regclass('{outbox_settings}'),
    to_regclass('{outbox_lanes}'), to_regclass('{outbox_relays}')
);

-- name: flush_settings (mysql)
SELECT CAST(@@innodb_flush_log_at_trx_commit AS SIGNED) AS flush_log,
       CAST(@@log_bin AS SIGNED) AS has_binlog,
       CAST(@@sync_binlog AS SIGNED) AS sync_binlog;

-- name: tables_of_other_engines (mysql)
SELECT CONCAT('`', table_schema, '`.`', table_name, '`') AS quoted_name, engine AS engine
FROM information_schema.tables
WHERE table_schema = {mysql_schema} AND table_name IN ({table_names}) AND engine <> 'InnoDB';

-- name: journal_settings (sqlite)
SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous;
