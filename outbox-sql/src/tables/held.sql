-- Changes to the held table. A row's state is 'waiting' behind a head. A head is 'ready' (it has not
-- failed), 'retrying' (due at due_at, or once the destination in awaits is usable) or 'dead'.

-- name: retry
-- What `outbox held retry` does to the heads that it has chosen.
UPDATE {by_id({outbox_held})}
SET due_at = {now}, awaits = NULL, state = 'retrying', rejections = 0
WHERE {has_one_of_the_ids};

-- name: wake
UPDATE {by_id({outbox_held})}
SET due_at = {now}, awaits = NULL, state = 'retrying'
WHERE {has_one_of_the_ids};

-- name: promote
UPDATE {by_id({outbox_held})}
SET due_at = {now}, awaits = NULL, state = 'ready'
WHERE {has_one_of_the_ids};

-- name: successors
-- For each of these heads, the first row of its aggregate that is not about to leave, or null.
SELECT (SELECT f.id FROM {held_rows_of_aggregate} AND NOT {is_leaving} ORDER BY {held_order} LIMIT 1) AS id
FROM {by_id({outbox_held})}
WHERE {has_one_of_the_ids};

-- name: aggregates_by_id
SELECT o.aggregate_type, o.aggregate_id FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids};

-- name: stranded
-- The first held row of each of {aggregates} that has no head.
SELECT {first_held_row} AS id
FROM (SELECT {once_each} aggregate_type, aggregate_id FROM ({aggregates}) r) o
WHERE CASE WHEN NOT ({aggregate_has_head}) THEN {first_held_row} END IS NOT NULL;

-- name: first_held_row
(SELECT f.id FROM {held_rows_of_aggregate} ORDER BY {held_order} LIMIT 1)

-- name: once_each (postgres)
-- Here each lookup walks past the aggregate's deleted rows, so it is made only once.
DISTINCT

-- name: once_each

-- name: awaited_destinations
-- Hops along the index from one destination to the next. The last row is null.
WITH RECURSIVE hop (name) AS (
    SELECT (SELECT o.awaits FROM {outbox_held} o {using_index(held_awaits)}
            WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT 1)
    UNION ALL
    SELECT (SELECT o.awaits FROM {outbox_held} o {using_index(held_awaits)}
            WHERE o.awaits > hop.name ORDER BY o.awaits LIMIT 1)
    FROM hop WHERE name IS NOT NULL
)
SELECT name FROM hop;

-- name: awaited_destinations (mysql)
-- MySQL hops by itself.
SELECT DISTINCT o.awaits FROM {outbox_held} o {using_index(held_awaits)} WHERE o.awaits IS NOT NULL;
