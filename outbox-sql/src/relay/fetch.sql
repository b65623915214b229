-- The statements of a step's fetch, which share one snapshot. Those of the scan floor are in floor.rs.

-- name: is_paused
-- No row if the lease is lost.
SELECT paused FROM {outbox_settings}, {outbox_lanes} WHERE {is_ours};

-- name: candidates
-- The pending rows o to fetch, as a query from its FROM on.
-- It always starts at the floor, and skips what is in memory. Simply paging on from the last id would
-- pass a lower id that commits later, and let its aggregate's next event overtake it.
FROM {outbox} o {using_primary_key}
WHERE {is_above_the_floor} AND {in_lane} AND {is_not_in_memory}
ORDER BY o.id LIMIT {limit}

-- name: pending_events (postgres)
SELECT {event(fate = {publish})}, fate
FROM (SELECT o.*, {fate}, {bytes_before} {candidates}) o
WHERE bytes_before < {bytes};

-- name: pending_events (mysql)
-- MySQL and SQLite would copy every candidate's payload into the window's temporary table.
SELECT {event(fate = {publish})}, fate
FROM (SELECT id, fate, {bytes_before} FROM (SELECT o.id, o.size_bytes, {fate} {candidates}) c) w
STRAIGHT_JOIN {outbox} o ON o.id = w.id
WHERE bytes_before < {bytes};

-- name: pending_events (sqlite)
SELECT {event(fate = {publish})}, fate
FROM (SELECT id, fate, {bytes_before} FROM (SELECT o.id, o.size_bytes, {fate} {candidates}) c) w
CROSS JOIN {outbox} o ON o.id = w.id
WHERE bytes_before < {bytes};

-- name: fate
-- What to do with the row. The second test is made once, and spares each row its lookup while nothing
-- is held.
CASE WHEN o.deliver_at IS NOT NULL AND {micros(o.deliver_at)} > {now} THEN {not_yet}
     WHEN (SELECT 1 FROM {outbox_held} h {using_index(held_heads)} WHERE h.state <> 'waiting'
           ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT 1) IS NULL THEN {publish}
     WHEN {aggregate_has_head} THEN {behind_head}
     ELSE {publish} END AS fate

-- name: bytes_before
sum(size_bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size_bytes AS bytes_before

-- name: candidates_aggregates
SELECT o.aggregate_type, o.aggregate_id {candidates};

-- name: any_stranded
-- The added test is made once, and spares each row its lookups while the table is empty.
{stranded} AND (SELECT max(id) FROM {outbox_held}) IS NOT NULL LIMIT 1;

-- name: newest_in_memory
SELECT event_id FROM {outbox} WHERE id = {id};

-- name: due_scheduled
SELECT o.id, o.size_bytes FROM {outbox_scheduled} o
WHERE o.due_at <= {now} AND {in_lane} ORDER BY o.due_at, o.id LIMIT {limit};

-- name: due_heads
SELECT o.id FROM {outbox_held} o {using_index(held_due)}
WHERE o.due_at <= {now} AND {in_lane} AND {is_not_in_memory} ORDER BY o.due_at LIMIT {limit};

-- name: heads_alone
SELECT o.id AS head, o.id AS id, o.size_bytes FROM {by_id({outbox_held})}
WHERE {has_one_of_the_ids} AND o.due_at <= {now};

-- name: runs (postgres)
-- Each due head, and up to {run} rows in all of its aggregate.
{heads_alone}
UNION ALL
SELECT o.id, f.id, f.size_bytes FROM {run_leaders}
CROSS JOIN LATERAL (SELECT f.id, f.size_bytes FROM {followers} ORDER BY {held_order} LIMIT {run}) f;

-- name: runs (mysql)
{heads_alone}
UNION ALL
SELECT o.id, f.id, f.size_bytes FROM {run_leaders} STRAIGHT_JOIN {followers};

-- name: runs (sqlite)
{heads_alone}
UNION ALL
SELECT o.id, f.id, f.size_bytes FROM {run_leaders} CROSS JOIN {followers};

-- name: run_leaders
-- The heads that bring a run, and where each run ends. One that has failed before will probably fail
-- again, and comes alone. The last limit keeps each database from merging this subquery and choosing
-- another join order.
(SELECT o.id, o.aggregate_type, o.aggregate_id,
        coalesce((SELECT f.id FROM {held_rows_of_aggregate} AND f.id <> o.id
                  ORDER BY {held_order} LIMIT 1 OFFSET {offset}), 9223372036854775807) AS last_id
 FROM {by_id({outbox_held})}
 WHERE {has_one_of_the_ids} AND o.due_at <= {now} AND o.attempts = 0 LIMIT {heads}) o

-- name: followers
{held_rows_of_aggregate} AND f.id <> o.id AND {held_position} <= o.last_id

-- name: held_events
SELECT {event(1 = 1)}, o.attempts, o.rejections FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids};

-- name: head_without_its_body
SELECT {event(1 = 0)} FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids} AND o.state <> 'waiting';

-- name: event
-- The columns of row o, in the order in which decode.rs reads them. The argument is a condition for
-- reading the body too.
o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type,
o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version,
{created_at},
CASE WHEN {argument} AND o.size_bytes <= {most_bytes} THEN {as_text(o.headers)} END,
CASE WHEN {argument} AND o.size_bytes <= {most_bytes} THEN {as_text(o.payload)} END,
CASE WHEN {argument} AND o.size_bytes <= {most_bytes} THEN o.payload_bytes END

-- name: as_text (postgres)
{argument}::text

-- name: as_text
{argument}

-- name: created_at (postgres)
{micros(o.created_at)}

-- name: created_at (mysql)
-- Null if deliver_at is no time, since reading that as "now" would send the event too early. A lenient
-- MySQL writer stores a zero for a time that is out of range, and SQLite holds any text.
CASE WHEN o.deliver_at IS NULL OR {micros(o.deliver_at)} > 0 THEN {micros(o.created_at)} END

-- name: created_at (sqlite)
CASE WHEN o.deliver_at IS NULL OR {micros(o.deliver_at)} IS NOT NULL THEN {micros(o.created_at)} END
