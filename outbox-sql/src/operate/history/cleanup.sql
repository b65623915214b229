-- `outbox cleanup`, and a relay's purge. Whole weeks go by partitions.sql, and the rest by these.
-- {row_identity}, {in_range} and {in_batch} are from scan.sql, and {is_expired} and {is_recent}
-- from retention.sql.

-- name: find_expired
SELECT {row_identity} FROM {outbox_history} o WHERE {in_range} AND {is_expired};

-- name: find_all
-- For a dry run, in a partition that would be truncated.
SELECT {row_identity} FROM {outbox_history} o WHERE {in_range};

-- name: any_recent_row
SELECT 1 FROM {outbox_history} o WHERE {in_range} AND {is_recent} LIMIT 1;

-- name: delete_expired
-- A range costs the database less than a list, and any expired row in it may go.
DELETE FROM {outbox_history} AS o WHERE {in_range} AND {is_expired};

-- name: delete_expired (mysql)
DELETE o FROM {outbox_history} AS o WHERE {in_range} AND {is_expired};

-- name: delete_archived
DELETE FROM {outbox_history} AS o WHERE {in_batch};

-- name: delete_archived (mysql)
DELETE o FROM {outbox_history} AS o WHERE {in_batch};
