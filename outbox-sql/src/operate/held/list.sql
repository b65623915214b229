-- `outbox held list` and `outbox held show`. Nothing here locks a row or reads a payload.
-- Both find heads with the queries in heads.sql.

-- name: describe_events
-- Counting the rows behind a head stops at {most_behind}.
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes,
    {micros(o.created_at)} AS created_at, o.due_at, o.awaits, o.attempts, o.last_error,
    CASE WHEN o.state = 'waiting' THEN 0
        WHEN (SELECT {held_position} FROM {held_rows_of_aggregate}
              ORDER BY {held_order} LIMIT 1 OFFSET {most_behind}) IS NULL
        THEN (SELECT count(*) FROM {held_rows_of_aggregate}) - 1
        ELSE {most_behind}
    END AS behind
FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids};

-- name: find_any_event
-- No index has event ids, so this reads the whole table.
SELECT o.id FROM {outbox_held} o WHERE {filter} ORDER BY o.id LIMIT 1;

-- name: head_of_aggregate
-- This and the next are about the aggregate of the row {id}.
SELECT f.id FROM {outbox_held} f {using_index(held_heads)}
WHERE f.aggregate_type = (SELECT aggregate_type FROM {outbox_held} WHERE id = {id})
    AND f.aggregate_id = (SELECT aggregate_id FROM {outbox_held} WHERE id = {id})
    AND f.state <> 'waiting';

-- name: followers_of_aggregate
SELECT f.id FROM {outbox_held} f {using_index(held_order)}
WHERE f.aggregate_type = (SELECT aggregate_type FROM {outbox_held} WHERE id = {id})
    AND f.aggregate_id = (SELECT aggregate_id FROM {outbox_held} WHERE id = {id})
    AND f.state = 'waiting'
ORDER BY {held_order} LIMIT {limit};

-- name: aggregates_of_oldest_waiting_rows
-- Where to look for aggregates that have lost their head.
SELECT aggregate_type, aggregate_id
FROM (SELECT state, aggregate_type, aggregate_id FROM {outbox_held} ORDER BY id LIMIT {limit}) p
WHERE state = 'waiting';

-- `--summary` counts each of the three kinds of head through its own index, as heads.sql explains.

-- name: causes_of_dead_heads
SELECT count(*) AS heads, state, awaits, cause FROM (
    SELECT o.state, o.awaits, substr(o.last_error, 1, 250) AS cause
    FROM {outbox_held} o {using_index(held_dead)}
    WHERE o.state = 'dead' AND {filter}
    ORDER BY o.changed_at LIMIT {limit}
) s GROUP BY state, awaits, cause;

-- name: causes_of_dead_heads (mysql)
SELECT count(*) AS heads, state, awaits, cause FROM (
    SELECT o.state, o.awaits, substr(o.last_error, 1, 250) AS cause
    FROM {outbox_held} o FORCE INDEX (held_awaits)
    WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND {filter}
    ORDER BY o.changed_at LIMIT {limit}
) s GROUP BY state, awaits, cause;

-- name: causes_of_awaiting_heads
SELECT count(*) AS heads, state, awaits, cause FROM (
    SELECT o.state, o.awaits, substr(o.last_error, 1, 250) AS cause
    FROM {outbox_held} o {using_index(held_awaits)}
    WHERE o.awaits IS NOT NULL AND {filter}
    ORDER BY o.awaits, o.changed_at LIMIT {limit}
) s GROUP BY state, awaits, cause;

-- name: causes_of_due_heads
SELECT count(*) AS heads, state, awaits, cause FROM (
    SELECT o.state, o.awaits, substr(o.last_error, 1, 250) AS cause
    FROM {outbox_held} o {using_index(held_due)}
    WHERE o.due_at IS NOT NULL AND {filter}
    ORDER BY o.due_at LIMIT {limit}
) s GROUP BY state, awaits, cause;
