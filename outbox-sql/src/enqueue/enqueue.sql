-- The INSERT itself names only the columns that its events use, so insert.rs puts it together.

-- name: at_a_time
{timestamp(?)}

-- name: after_a_delay
{timestamp({now} + ?)}

-- name: limits (mysql)
-- The LIMIT overrides a sql_select_limit of the caller's.
SELECT {now} AS now, @@max_allowed_packet AS packet LIMIT 1;
