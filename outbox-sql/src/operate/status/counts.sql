-- Counting undelivered events, for `outbox status` and the backlog's signal and gauges.

-- name: sample
-- Sums up the first {limit} rows of {table} whose ids are from {low} to {high}. {flag} is one of
-- the three conditions below, for rows that are also counted by themselves.
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id,
    (SELECT o.id FROM {table} o {using_primary_key} WHERE o.id BETWEEN {low} AND {high}
     ORDER BY o.id DESC LIMIT 1) AS highest_id,
    min(due_since) AS due_since
FROM (
    SELECT o.id, CASE WHEN {flag} THEN 1 END AS flagged,
        CASE WHEN {micros(o.deliver_at)} > {micros(o.created_at)}
            THEN {micros(o.deliver_at)} ELSE {micros(o.created_at)} END AS due_since
    FROM {table} o {using_primary_key} WHERE o.id BETWEEN {low} AND {high}
    ORDER BY o.id LIMIT {limit}
) s;

-- name: is_for_the_future
-- Such an event stays among the pending ones until a relay has seen it.
{micros(o.deliver_at)} > {now}

-- name: is_dead
o.state = 'dead'

-- name: never
1 = 0

-- name: first_scheduled_time
SELECT min(due_at) FROM {outbox_scheduled};

-- name: read_clock
SELECT {now};

-- name: count_dead
SELECT count(*) AS rows_read, count(CASE WHEN state = 'dead' THEN 1 END) AS dead
FROM (SELECT o.state FROM {outbox_held} o {using_index(held_dead)} WHERE o.state = 'dead' LIMIT {limit}) s;

-- name: count_dead (mysql)
-- MySQL has no partial index. This range also has the heads that wait for their backoff.
SELECT count(*) AS rows_read, count(CASE WHEN state = 'dead' THEN 1 END) AS dead
FROM (
    SELECT o.state FROM {outbox_held} o FORCE INDEX (held_awaits)
    WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL LIMIT {limit}
) s;
