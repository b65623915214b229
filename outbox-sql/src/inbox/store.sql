-- What the consumer loop asks. A query that runs in a handler's transaction has a LIMIT, which
-- overrides MySQL's sql_select_limit.

-- name: obstacles
-- What could keep an event from being applied, once its marker has been written.
SELECT
    {has_row_security} AS has_row_security,
    (SELECT version FROM {inbox_versions}
     WHERE consumer = {consumer} AND aggregate_key = '!markers-deleted-through') AS deleted_through,
    (SELECT 1 FROM {inbox_holds}
     WHERE consumer = {consumer} AND aggregate_key = {aggregate}) AS has_queue
LIMIT 1;

-- name: queues_among
-- Which of a batch's {aggregates} have parked messages.
SELECT aggregate_key FROM {inbox_holds}
WHERE consumer = {consumer} AND aggregate_key IN ({aggregates}) LIMIT {limit};

-- name: row_security
SELECT {has_row_security} LIMIT 1;

-- name: has_row_security
0

-- name: has_row_security (postgres)
-- A policy could hide a queue, and a message would pass its aggregate's parked ones. Turning
-- row_security off would change what the handler may do, so the loop asks instead.
(row_security_active('{inbox}') OR row_security_active('{inbox_versions}')
    OR row_security_active('{inbox_holds}') OR row_security_active('{inbox_parked}'))::int

-- name: due_aggregates
SELECT aggregate_key FROM {inbox_holds}
WHERE consumer = {consumer} AND due_at <= {now}
ORDER BY due_at LIMIT {limit};

-- name: oldest_head
-- Its age in microseconds. Rows are numbered in the order of parking.
SELECT {now} - parked_at AS age FROM {inbox_parked} WHERE id = (
    SELECT head FROM {inbox_holds} WHERE consumer = {consumer} AND head IS NOT NULL
    ORDER BY consumer, head LIMIT 1
);

-- name: count_stuck
-- What waits for an operator. The limits keep the cost level, however much that is.
SELECT (
    SELECT count(*) FROM (
        SELECT 1 FROM {inbox_holds} WHERE consumer = {consumer} AND due_at IS NULL LIMIT 10000
    ) a
) + (
    SELECT count(*) FROM (
        SELECT 1 FROM {inbox_parked} WHERE consumer = {consumer} AND aggregate_key = '!too-old' LIMIT 10000
    ) b
) AS stuck;
