-- Finding parked messages for an operator. What `retry` and `discard` then change is in queue.sql
-- and messages.sql.

-- name: matching
-- The messages p, each with its aggregate's queue h if it is in one. {filter} is any number of
-- conditions, such as AND p.event_type = 'order.paid'.
FROM {inbox_parked} p
LEFT JOIN {inbox_holds} h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key
WHERE p.aggregate_key NOT LIKE '!piece-of-%' {filter}

-- name: state
-- 0 is parked, 1 retrying, 2 waiting, 3 unhandled and 4 too old.
CASE
    WHEN p.aggregate_key = '!too-old' THEN 4
    WHEN p.aggregate_key = '!unhandled' THEN 3
    WHEN h.head <> p.id THEN 2
    WHEN h.due_at IS NOT NULL THEN 1
    ELSE 0
END

-- name: select_matching
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source,
    p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes,
    h.attempts, {state} AS state
{matching}

-- name: oldest_after
{select_matching} AND p.id > {after} ORDER BY p.id LIMIT {limit};

-- name: newest_before
{select_matching} AND p.id < {before} ORDER BY p.id DESC LIMIT {limit};

-- name: newest_among
{select_matching} AND p.id IN ({numbers}) ORDER BY p.id DESC;

-- name: count
SELECT count(*) {matching};

-- name: count_types
SELECT consumer, state, event_type, count(*) AS count
FROM (
    SELECT p.consumer, {state} AS state, p.event_type {matching} ORDER BY p.id DESC LIMIT {limit}
) newest
GROUP BY consumer, state, event_type
ORDER BY consumer, state, event_type;
