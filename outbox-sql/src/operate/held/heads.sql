-- `outbox held retry` and `outbox held discard`. Both run, in this order:
--
--   1. The check of the schema's version.
--   2. In one read-only snapshot: find_dead_heads, find_awaiting_heads and find_due_heads.
--      --state leaves out those that cannot match. The command first runs 1 and 2 for each
--      --event-id alone, to check that it names a head. Afterwards it shows the count, and asks.
--   3. For each batch of up to 200 heads, in one transaction:
--      a. lock_settings and lock_lanes, from ../settings.sql
--      b. recheck_heads
--      c. retry, from ../../tables/held.sql; or, to discard, successors and promote from there,
--         and then the move to history
--
-- {filter} is the operator's options, from ../filter.sql. The other names in braces are tables, or
-- fragments from ../../database/fragments.sql. To read it all as each database receives it, open
-- outbox-store-sqlx/tests/sqlx_store/statements/snapshots/held.mysql.sql, or its neighbours.

-- Each head is of exactly one of three kinds. Each kind has an index, which finds its heads without
-- passing the rows that wait behind them.

-- name: find_dead_heads
SELECT o.id FROM {outbox_held} o {using_index(held_dead)}
WHERE o.state = 'dead' AND {filter}
ORDER BY o.changed_at LIMIT {limit};

-- name: find_dead_heads (mysql)
-- MySQL has no partial index. This range of held_awaits has the dead heads, and also those that
-- wait for their backoff.
SELECT o.id FROM {outbox_held} o FORCE INDEX (held_awaits)
WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND {filter}
ORDER BY o.changed_at LIMIT {limit};

-- name: find_awaiting_heads
-- They wait for a destination to become usable.
SELECT o.id FROM {outbox_held} o {using_index(held_awaits)}
WHERE o.awaits IS NOT NULL AND {filter}
ORDER BY o.awaits, o.changed_at LIMIT {limit};

-- name: find_due_heads
-- They are due now, or when their backoff has passed.
SELECT o.id FROM {outbox_held} o {using_index(held_due)}
WHERE o.due_at IS NOT NULL AND {filter}
ORDER BY o.due_at LIMIT {limit};

-- name: recheck_heads
-- A head may have been published or have changed since it was found. With the lanes locked, no
-- relay can do that between this check and our change.
SELECT o.id, o.size_bytes FROM {by_id({outbox_held})}
WHERE {has_one_of_the_ids} AND o.state <> 'waiting' AND {filter};
