-- The source of row ids, and whether it has been set back.

-- name: last_id (postgres)
SELECT last_value - (NOT is_called)::int AS id FROM {outbox_id_seq};

-- name: last_id (mysql)
SELECT CAST(auto_increment AS SIGNED) - 1 AS id FROM information_schema.tables
WHERE table_schema = {mysql_schema} AND table_name = '{outbox.name}';

-- name: last_id (sqlite)
-- SQLite goes past the table's highest id, whatever its counter says.
SELECT coalesce(max(id), 0) AS id
FROM (SELECT max(id) AS id FROM {outbox}
      UNION ALL SELECT seq FROM sqlite_sequence WHERE name = '{outbox.name}' COLLATE NOCASE);

-- name: is_disordered (postgres)
-- 1 if ids may not rise in the order in which they are taken, and otherwise null.
SELECT (SELECT 1 FROM pg_sequence
        WHERE seqrelid = '{outbox_id_seq}'::regclass AND (seqcache <> 1 OR seqincrement < 1 OR seqcycle))
       AS is_disordered;

-- name: is_disordered
SELECT NULL AS is_disordered;

-- name: put_in_order
ALTER SEQUENCE {outbox_id_seq} CACHE 1 INCREMENT 1 NO CYCLE;

-- name: glance
-- What a thorough fetch reads, to tell cheaply whether the ids need a closer look.
SELECT (SELECT reused_ids_to FROM {outbox_lanes} WHERE lane = 0) AS recorded,
       {highest_held} AS held,
       (SELECT max(id) FROM {outbox_scheduled}) AS scheduled,
       {highest_ahead_of_the_sequence} AS ahead;

-- name: highest_held_id
(SELECT max(id) FROM {outbox_held})

-- name: highest_ahead_of_the_sequence (postgres)
(SELECT max(id) FROM {outbox} WHERE id > ({last_id}))

-- name: highest_ahead_of_the_sequence
-- Only Postgres lets the counter fall below the table's own rows.
NULL

-- name: ids_in_use
SELECT (SELECT min(id) FROM {outbox}) AS lowest_pending,
       (SELECT max(id) FROM {outbox}) AS highest_pending,
       (SELECT max(id) FROM {outbox_held}) AS highest_held,
       (SELECT max(id) FROM {outbox_scheduled}) AS highest_scheduled,
       coalesce({also_pending({outbox_held})}, {also_pending({outbox_scheduled})}) AS used_twice,
       {backlog_ends_at} AS backlog_ends_at,
       reused_ids_to AS recorded_to,
       reused_ids_after AS recorded_after
FROM (SELECT max(reused_ids_to) AS reused_ids_to, max(reused_ids_after) AS reused_ids_after FROM {outbox_lanes}) l;

-- name: also_pending
-- A sequence that has caught up again has given out a table's highest ids twice. Looking at more than
-- one allows for writers that rolled back.
(SELECT w.id FROM (SELECT id FROM {argument} ORDER BY id DESC LIMIT 100) w
 WHERE (SELECT o.id FROM {outbox} o WHERE o.id = w.id) IS NOT NULL LIMIT 1)

-- name: backlog_ends_at (postgres)
-- Pending rows that are ahead of the sequence were written before it was set back.
(SELECT max({micros(created_at)}) FROM {outbox} WHERE id > ({last_id}))

-- name: backlog_ends_at
NULL

-- name: record_reuse
UPDATE {outbox_lanes} SET reused_ids_to = ?, reused_ids_after = ? WHERE lane = 0;

-- name: renumber (postgres)
-- The cure that a relay prints. It moves the sequence, and every pending row, past all the ids in
-- use, and keeps writers out meanwhile. Rows from before the reset go first. Within each group the
-- ids give the order, which created_at does not: it is taken before a statement waits for its lock.
DO $$ DECLARE old bigint; BEGIN
LOCK TABLE {outbox};
PERFORM setval('{outbox_id_seq}', greatest({highest}, last_value)) FROM {outbox_id_seq};
FOR old IN SELECT id FROM {outbox} ORDER BY {is_after_the_reset} id LOOP
UPDATE {outbox} SET id = DEFAULT WHERE id = old;
END LOOP; END $$;

-- name: is_after
-- Two microseconds make up for rounding, on a time's way to a number and back.
created_at > {timestamp({time} + 2)},

-- name: renumber (mysql)
LOCK TABLES {outbox} WRITE;
UPDATE {outbox} SET id = id + {highest} WHERE id > 0 ORDER BY id DESC;
ALTER TABLE {outbox} AUTO_INCREMENT = {next};
UNLOCK TABLES;

-- name: renumber (sqlite)
-- By way of negative ids, because SQLite checks the key after each row.
BEGIN IMMEDIATE;
UPDATE {outbox} SET id = -id;
UPDATE {outbox} SET id = {highest} - id;
DELETE FROM sqlite_sequence WHERE name = '{outbox.name}' COLLATE NOCASE;
INSERT INTO sqlite_sequence SELECT '{outbox.name}', coalesce(max(id), {highest}) FROM {outbox};
COMMIT;
