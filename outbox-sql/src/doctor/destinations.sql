-- Samples of the events in each table, with the columns that decide where they are sent.

-- name: sample_undelivered
-- The newest events of one table: the pending, held or scheduled ones.
SELECT DISTINCT * FROM (
    SELECT aggregate_type, aggregate_id, event_type, destination FROM {table}
    ORDER BY id DESC LIMIT 1000
) s;

-- name: sample_history
SELECT DISTINCT * FROM (
    SELECT aggregate_type, aggregate_id, event_type, destination FROM {outbox_history}
    ORDER BY position DESC LIMIT 1000
) s;

-- name: sample_history (postgres)
-- No index finds the newest history.
SELECT DISTINCT * FROM (
    SELECT aggregate_type, aggregate_id, event_type, destination FROM {outbox_history} LIMIT 1000
) s;
