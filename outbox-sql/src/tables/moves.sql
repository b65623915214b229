-- Moving rows from one of the outbox's tables to another, keeping their ids.
-- {rows} is one of the rows_… fragments, and {target} one of the to_… fragments.

-- name: copy
-- Followed by delete. Both meet the same rows: they are committed, and ours while we hold the lock.
-- Their counts differ if a trigger has swallowed a row. On Postgres, one statement with RETURNING would
-- save a round trip, but cost a seventh more.
INSERT INTO {target} FROM {rows};

-- name: delete
DELETE FROM {rows};

-- name: delete (mysql)
DELETE o FROM {rows};

-- name: find
SELECT o.id, o.event_id FROM {rows};

-- name: find_held
SELECT o.id, CASE WHEN o.state = 'waiting' THEN 0 ELSE 1 END AS is_head FROM {rows};

-- name: rows_by_id
{by_id({table})} WHERE {has_one_of_the_ids};

-- name: rows_in_a_span
{table} AS o WHERE {is_in_the_set};

-- name: rows_by_key (postgres)
-- After a failover or a restore a row id may stand for another event, which must not be settled
-- unsent. A join on the pairs invites a plan that scans the table, and the CASE spares the planner an
-- estimate for each pair.
{table} AS o
WHERE {has_a_likely_id} AND CASE WHEN o.id::text || ' ' || o.event_id = ANY(?) THEN true END;

-- name: rows_by_key (mysql)
-- The event ids are in hex, because older MariaDB does not undo JSON's escapes.
JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[0]', event VARCHAR(2040) CHARACTER SET ascii PATH '$[1]')) j
STRAIGHT_JOIN {table} o FORCE INDEX (PRIMARY)
WHERE o.id = j.wanted AND CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event);

-- name: rows_by_key (sqlite)
{table} AS o NOT INDEXED
WHERE {has_a_likely_id} AND json_array(o.id, hex(o.event_id)) IN (SELECT value FROM json_each(?));

-- name: to_held
{outbox_held} (id, size_bytes, {event_columns}, state)
SELECT id, size_bytes, {event_columns}, 'waiting';

-- name: to_scheduled
{outbox_scheduled} (id, size_bytes, {event_columns}, due_at)
SELECT id, size_bytes, {event_columns}, {micros(o.deliver_at)};

-- name: to_history_as_published
{outbox_history} (id, size_bytes, {event_columns}, state, attempts)
SELECT id, size_bytes, {event_columns}, 'published', {attempts};

-- name: to_history_as_discarded
{outbox_history} (id, size_bytes, {event_columns}, state, attempts, reason)
SELECT id, size_bytes, {event_columns}, 'discarded', o.attempts, coalesce(?, o.last_error);
