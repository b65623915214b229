-- The statements of a write. Those that move rows are in tables/moves.sql.

-- name: record_setbacks
-- Each {cases} has a "WHEN these rows THEN ?" for each distinct setback.
UPDATE {by_id({outbox_held})}
SET changed_at = {now},
    state = CASE {cases} END,
    due_at = {now} + CASE {cases} END,
    awaits = CASE {cases} END,
    attempts = CASE {cases} END,
    rejections = CASE {cases} END,
    last_error = CASE {cases} END
WHERE {has_one_of_the_ids} AND o.state <> 'waiting';

-- name: heads_awaiting
-- The longest-waiting head goes first, so that probes take turns and one bad event cannot keep its
-- destination closed.
SELECT o.id FROM {outbox_held} o {using_index(held_awaits)}
WHERE o.awaits = ? AND {in_our_lanes} ORDER BY o.changed_at LIMIT {limit};

-- name: due_events
SELECT {columns} FROM {by_id({outbox_scheduled})} WHERE {has_one_of_the_ids} ORDER BY o.due_at, o.id;

-- name: held_page
-- A page of the held table, for the patrol.
(SELECT id, state, aggregate_type, aggregate_id FROM {outbox_held} {using_primary_key}
 WHERE id > {after} ORDER BY id LIMIT {limit}) o

-- name: extent_of_page
SELECT count(*) AS size, max(id) AS last_id FROM {page};

-- name: waiting_in_page
SELECT aggregate_type, aggregate_id FROM {page} WHERE state = 'waiting' AND {in_our_lanes};

-- name: begin_group
SAVEPOINT outbox_group;

-- name: keep_group
RELEASE SAVEPOINT outbox_group;

-- name: undo_group
ROLLBACK TO SAVEPOINT outbox_group;
RELEASE SAVEPOINT outbox_group;

-- name: try_history
-- Shows whether history takes any row at all.
{begin_group};
INSERT INTO {outbox_history}
    (id, size_bytes, created_at, event_id, aggregate_type, aggregate_id, event_type, payload, state, attempts)
VALUES (0, 0, {timestamp({now})}, '00000000-0000-0000-0000-000000000000', 'event', '0', 'event', '{}', 'published', 1);
{undo_group};
