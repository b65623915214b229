-- Deleting what a consumer has kept for longer than its retention.

-- name: clock
SELECT {now} AS now, min({micros(applied_at)}) AS tables_created_at FROM {inbox_migrations};

-- name: deleted_through
-- No deleted marker was later than this.
SELECT version FROM {inbox_versions}
WHERE consumer = {consumer} AND aggregate_key = '!markers-deleted-through';

-- name: count_expired
-- A consumer is known by a marker, or by the record that its cleanups leave.
SELECT (
    SELECT count(*) FROM (
        SELECT 1 FROM {inbox} WHERE consumer = {consumer} AND handled_at < {now} - {retention} LIMIT {limit}
    ) expired
) AS expired, coalesce(
    (SELECT 1 FROM {inbox} WHERE consumer = {consumer} LIMIT 1),
    (SELECT 1 FROM {inbox_versions} WHERE consumer = {consumer} LIMIT 1),
    0
) AS is_known;

-- name: oldest_markers
SELECT handled_at FROM {inbox} WHERE consumer = {consumer} ORDER BY handled_at LIMIT {limit};

-- name: delete_markers (postgres)
DELETE FROM {inbox} WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {inbox} WHERE consumer = {consumer} AND handled_at <= {newest}
    ORDER BY handled_at LIMIT {limit} FOR UPDATE SKIP LOCKED
));

-- name: delete_markers (mysql)
DELETE FROM {inbox} WHERE consumer = {consumer} AND handled_at <= {newest}
ORDER BY handled_at LIMIT {limit};

-- name: delete_markers (sqlite)
DELETE FROM {inbox} WHERE rowid IN (
    SELECT rowid FROM {inbox} WHERE consumer = {consumer} AND handled_at <= {newest}
    ORDER BY handled_at LIMIT {limit}
);

-- name: expired_unhandled
-- The limit comes before the test of age, or each cleanup would read all that are kept.
SELECT id FROM (
    SELECT id, parked_at FROM {inbox_parked}
    WHERE consumer = {consumer} AND aggregate_key = '!unhandled'
    ORDER BY consumer, aggregate_key, id LIMIT {limit}
) oldest
WHERE parked_at < {now} - {retention};
