-- `outbox replay`. It searches all of history, and then enqueues what it found in batches.
-- {row_identity}, {in_range} and {in_batch} are from scan.sql, and {filter} from ../filter.sql.

-- name: find_events
SELECT {row_identity}, o.aggregate_id, {micros(o.created_at)} AS created_at
FROM {outbox_history} o WHERE {in_range} AND o.state = '{state}' AND {filter};

-- name: settled_since
-- Joins {filter}, for --published-since.
{micros(o.settled_at)} >= {time}

-- name: select_copies
-- The rows to enqueue. ../../tables/pending.rs inserts them, and chooses {columns}.
-- The backlog's age counts from deliver_at, so that an old event does not look like an old backlog.
-- It is set a second back: were the clock to step back past it, the event would be scheduled and
-- lose its place in the order.
SELECT {columns} FROM (
    SELECT id, settled_at, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes,
        content_type, schema_version, aggregate_version, correlation_id, causation_id, headers,
        {destination} AS destination, message_key, {timestamp({now} - 1000000)} AS deliver_at, created_at
    FROM {outbox_history} o WHERE {in_batch}
) o ORDER BY {order};

-- name: order_of_row_ids
o.id, o.settled_at

-- name: order_of_settling
o.settled_at, o.id
