-- The highest version that a consumer has seen of each aggregate.

-- name: upsert
INSERT INTO {inbox_versions} (consumer, aggregate_key) VALUES ({consumer}, {aggregate})
ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;

-- name: upsert (mysql)
INSERT INTO {inbox_versions} (consumer, aggregate_key) VALUES ({consumer}, {aggregate})
ON DUPLICATE KEY UPDATE consumer = consumer;

-- name: lock
-- A locking read sees the latest row, whatever snapshot the transaction has on MySQL. This can run
-- in the caller's session, so it has a LIMIT, which overrides MySQL's sql_select_limit.
SELECT version FROM {inbox_versions}
WHERE consumer = {consumer} AND aggregate_key = {aggregate}
LIMIT 1 {for_update};

-- name: set
UPDATE {inbox_versions} SET version = {version}
WHERE consumer = {consumer} AND aggregate_key = {aggregate};
