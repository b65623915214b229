-- Transactions that have been open for long. Their statements are never read, because those may
-- hold payloads.

-- name: old_transactions (postgres)
SELECT * FROM (
    SELECT floor(date_part('epoch', now() - xact_start))::bigint AS age,
           format('session %s of %s', pid, usename) AS description,
           format('SELECT pg_terminate_backend(%s)', pid) AS sql_to_end_it
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid()
      AND backend_type = 'client backend' AND coalesce(backend_xid, backend_xmin) IS NOT NULL
    UNION ALL
    SELECT floor(date_part('epoch', now() - prepared))::bigint,
           format('the prepared transaction %L', gid),
           format('COMMIT or ROLLBACK PREPARED %L', gid)
    FROM pg_prepared_xacts WHERE database = current_database()
) t WHERE age >= {seconds} ORDER BY age DESC LIMIT 20;

-- name: old_transactions (mysql)
-- trx_started is in the server's own time zone, whatever the session's is.
SELECT * FROM (
    SELECT TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', 'SYSTEM')) AS age,
           CONCAT('connection ', trx_mysql_thread_id) AS description,
           CONCAT('KILL ', trx_mysql_thread_id) AS sql_to_end_it
    FROM information_schema.innodb_trx WHERE trx_mysql_thread_id <> CONNECTION_ID()
) t WHERE age >= {seconds} ORDER BY age DESC LIMIT 20;

-- name: find_hidden_session (postgres)
-- Postgres lists other roles' sessions to anyone, but leaves their details null.
SELECT 1 FROM pg_stat_activity
WHERE datname = current_database() AND usesysid IS NOT NULL AND backend_start IS NULL LIMIT 1;
