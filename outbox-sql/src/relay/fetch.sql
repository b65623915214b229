-- The statements of a fetch. Those down to due_heads share one snapshot, with those of floor.sql and
-- the glance of tables/sequence.sql.

-- name: pending_events
SELECT {event}, {fate} AS fate {candidates};

-- name: candidates
-- The pending rows o to fetch, as a query from its FROM on.
-- It always starts at the floor, and skips what is in memory. Simply paging on from the last id would
-- pass a lower id that commits later, and let its aggregate's next event overtake it.
FROM {outbox} o {using_primary_key}
WHERE {is_above_the_floor} AND {in_our_lanes} AND NOT {is_in_memory} AND {is_wanted}
ORDER BY o.id LIMIT {limit}

-- name: is_another_aggregate
-- Now and then a fetch looks past the backlog of hot aggregates.
o.id <= {up_to} AND o.aggregate_id NOT IN ({hot})

-- name: fate
-- Why the row is not to be published, if it is not. The second test is made once, and spares each row
-- its lookup while nothing is held.
CASE WHEN {is_for_later} THEN {not_yet}
     WHEN (SELECT 1 FROM {outbox_held} h {using_index(held_heads)} WHERE h.state <> 'waiting'
           ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT 1) IS NULL THEN NULL
     WHEN {aggregate_has_head} THEN {behind_head} END

-- name: fate_with_nothing_held
CASE WHEN {is_for_later} THEN {not_yet} END

-- name: is_for_later (postgres)
o.deliver_at > statement_timestamp()

-- name: is_for_later
o.deliver_at IS NOT NULL AND {micros(o.deliver_at)} > {now}

-- name: standing (postgres)
-- The function costs far less to plan than a query of the catalogue. pg_sequence_last_value would
-- too, but its lock would make us look like a writer.
SELECT paused AS is_paused, {lanes_owned} AS lanes_owned,
       (SELECT last_value - (NOT is_called)::int FROM {outbox_id_seq}) AS sequence,
       (s.cache_size <> 1 OR s.increment < 1 OR s.cycle_option)::int AS is_disordered
FROM {outbox_settings}, pg_sequence_parameters('{outbox_id_seq}'::regclass) s;

-- name: standing
SELECT paused AS is_paused, {lanes_owned} AS lanes_owned, NULL AS sequence, 0 AS is_disordered
FROM {outbox_settings};

-- name: lanes_owned
(SELECT count(*) FROM {outbox_lanes} WHERE {is_ours})

-- name: event_in_row
-- This and the next show whether an id in the relay's memory has become another event's.
SELECT id, event_id FROM {outbox} WHERE id = {id};

-- name: newest_of_those_being_settled
SELECT o.id, o.event_id FROM {outbox} o {using_primary_key} WHERE {is_being_settled} ORDER BY o.id DESC LIMIT 1;

-- name: poll (postgres)
-- The same checks in one statement, beside each pending row. With no such row they are not run.
SELECT p.*, s.*, n.id AS newest_id, n.event_id AS newest_event_id,
       g.id AS settling_id, g.event_id AS settling_event_id
FROM ({pending}) p
LEFT JOIN ({standing}) s ON true
LEFT JOIN ({event_in_row}) n ON true
LEFT JOIN ({newest_of_those_being_settled}) g ON true
ORDER BY p.id;

-- name: candidates_aggregates
SELECT o.aggregate_type, o.aggregate_id {candidates};

-- name: any_stranded
-- The added test is made once, and spares each row its lookups while the table is empty.
{stranded} AND (SELECT max(id) FROM {outbox_held}) IS NOT NULL LIMIT 1;

-- name: due_scheduled
SELECT o.id, o.size_bytes FROM {outbox_scheduled} o
WHERE o.due_at <= {now} AND {in_our_lanes} ORDER BY o.due_at, o.id LIMIT {limit};

-- name: due_heads
SELECT o.id FROM {outbox_held} o {using_index(held_due)}
WHERE o.due_at <= {now} AND {in_our_lanes} AND NOT {is_in_memory} ORDER BY o.due_at LIMIT {limit};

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
SELECT {event}, o.attempts, o.rejections FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids};

-- name: large_events
SELECT {event} FROM {by_id({outbox})} WHERE {has_one_of_the_ids};

-- name: head
SELECT {event} FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids} AND o.state <> 'waiting';

-- name: event
-- The columns of row o, in the order in which decode.rs reads them. An event of more than {largest}
-- bytes comes without its body.
o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type,
o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version,
{created_at},
CASE WHEN o.size_bytes <= {largest} THEN o.headers END,
CASE WHEN o.size_bytes <= {largest} THEN o.payload END,
CASE WHEN o.size_bytes <= {largest} THEN o.payload_bytes END

-- name: created_at (postgres)
-- Eight bytes, with the microseconds since 2000. Working out a number would be a tenth of a fetch.
timestamptz_send(o.created_at)

-- name: created_at (mysql)
-- Null if deliver_at is no time, since reading that as "now" would send the event too early. A lenient
-- MySQL writer stores a zero for a time that is out of range, and SQLite holds any text.
CASE WHEN o.deliver_at IS NULL OR {micros(o.deliver_at)} > 0 THEN {micros(o.created_at)} END

-- name: created_at (sqlite)
CASE WHEN o.deliver_at IS NULL OR {micros(o.deliver_at)} IS NOT NULL THEN {micros(o.created_at)} END
