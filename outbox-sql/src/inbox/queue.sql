-- The queue of one aggregate's parked messages. Its row in inbox_holds names its head, says when
-- that is due, and is the lock that each change takes first. A null due_at waits for an operator.

-- name: upsert
INSERT INTO {inbox_holds} (consumer, aggregate_key) VALUES ({consumer}, {aggregate})
ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;

-- name: upsert (mysql)
INSERT INTO {inbox_holds} (consumer, aggregate_key) VALUES ({consumer}, {aggregate})
ON DUPLICATE KEY UPDATE consumer = consumer;

-- name: lock
-- This can run in the caller's session, so it has a LIMIT, which overrides MySQL's sql_select_limit.
SELECT head, attempts, failures, timeouts FROM {inbox_holds}
WHERE consumer = {consumer} AND aggregate_key = {aggregate}
LIMIT 1 {for_update};

-- name: lock_if_due
-- Whoever has the lock may be trying the head. If that fails, its transaction rolls back before the
-- failure is recorded, and one that had waited would try the head again at once.
SELECT head, attempts, failures, timeouts FROM {inbox_holds} {using_primary_key}
WHERE consumer = {consumer} AND aggregate_key = {aggregate} AND {is_due}
LIMIT 1 {for_update} {skip_locked};

-- name: is_due
-- The sum keeps the planner from the index of due times, in which it could pass every due queue.
due_at + 0 <= {now}

-- name: find_copy
SELECT 1 FROM {inbox_parked}
WHERE event_id = {event_id} AND consumer = {consumer} AND aggregate_key = {aggregate_key} AND source = {source};

-- name: oldest
SELECT id FROM {inbox_parked}
WHERE consumer = {consumer} AND aggregate_key = {aggregate}
ORDER BY consumer, aggregate_key, id LIMIT 1;

-- name: set_head
UPDATE {inbox_holds} SET head = {head}, due_at = {now}, attempts = 0, failures = 0, timeouts = 0
WHERE consumer = {consumer} AND aggregate_key = {aggregate};

-- name: set_reason
UPDATE {inbox_parked} SET reason = ? WHERE id = {head};

-- name: defer_head
-- {delay} is in microseconds, or null.
UPDATE {inbox_holds}
SET head = {head}, due_at = {now} + {delay}, attempts = {attempts}, failures = {failures}, timeouts = {timeouts}
WHERE consumer = {consumer} AND aggregate_key = {aggregate};

-- name: delete
DELETE FROM {inbox_holds} WHERE consumer = {consumer} AND aggregate_key = {aggregate};

-- name: add_kept
UPDATE {inbox_parked} SET aggregate_key = kept_from WHERE id = {id} AND aggregate_key = kept_under;

-- name: keep_again
UPDATE {inbox_parked} SET aggregate_key = kept_under WHERE id = {id} AND aggregate_key = kept_from;

-- name: missing_heads
SELECT aggregate_key, head FROM {inbox_holds} h
WHERE consumer = {consumer} AND due_at IS NULL
  AND (SELECT p.id FROM {inbox_parked} p WHERE p.id = h.head) IS NULL
LIMIT 100;
