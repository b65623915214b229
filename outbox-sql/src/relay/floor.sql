-- The scan floor, which only Postgres has. These run in the fetch's snapshot.

-- name: is_above_the_floor (postgres)
o.id >= least({from}::bigint{rewinds})

-- name: rewind (postgres)
-- Once a watched writer has ended, the fetch starts where its ids may be.
, CASE WHEN pg_visible_in_snapshot('{writer}', pg_current_snapshot()) THEN {from} END

-- name: ended_writers (postgres)
SELECT writer::text::bigint FROM unnest('{{writers}}'::xid8[]) writer
WHERE pg_visible_in_snapshot(writer, pg_current_snapshot());

-- name: horizon (postgres)
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next_transaction,
       (SELECT max(id) FROM {outbox} WHERE id >= {from}) AS highest_id;

-- name: open_writers (postgres)
-- A transaction that has taken an id holds a lock on the sequence until it ends. It has a row here for
-- each of its transaction ids, or one null if it has none yet.
SELECT unnest(coalesce(array_agg(transactionid::text::bigint)
                       FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'),
                       ARRAY[NULL::bigint])) AS writer
FROM pg_locks GROUP BY virtualtransaction
HAVING bool_or(relation = '{outbox_id_seq}'::regclass AND mode = 'RowExclusiveLock'
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
