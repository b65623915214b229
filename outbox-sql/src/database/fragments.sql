-- Pieces of SQL that any statement may use. sql_file.rs says how.
-- All times are the database's own, in microseconds since the Unix epoch.

-- name: now (postgres)
(date_part('epoch', statement_timestamp()) * 1000000)::bigint

-- name: now (mysql)
TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))

-- name: now (sqlite)
(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)

-- name: micros (postgres)
-- Reads a timestamp column, and never fails, whatever a writer put there. The bounds turn
-- 'infinity' into a number. They would turn a null into one too.
CASE WHEN {argument} IS NOT NULL THEN (least(greatest(date_part('epoch', {argument}), -1e12::float8), 1e12::float8) * 1000000)::bigint END

-- name: micros (mysql)
CAST(UNIX_TIMESTAMP({argument}) * 1000000 AS SIGNED)

-- name: micros (sqlite)
(CAST(round((julianday({argument}, 'auto') - 2440587.5) * 86400000) AS INTEGER) * 1000)

-- name: timestamp (postgres)
-- Makes a value for a timestamp column.
to_timestamp(({argument}) / 1000000.0)

-- name: timestamp (mysql)
-- A TIMESTAMP begins one second after the epoch, and refuses anything earlier.
FROM_UNIXTIME(GREATEST({argument}, 1000000) * 0.000001)

-- name: timestamp (sqlite)
strftime('%Y-%m-%d %H:%M:%f', ({argument}) / 1000000.0, 'unixepoch')

-- name: for_update
FOR UPDATE

-- name: for_update (sqlite)
-- SQLite needs no row locks: its write transactions take turns.

-- name: skip_locked
SKIP LOCKED

-- name: skip_locked (sqlite)

-- name: aggregate_hash (postgres)
-- A number from 0 for the row o, the same for all rows of an aggregate. It decides the lane.
(hashtext(o.aggregate_id) & 2147483647)

-- name: aggregate_hash (mysql)
CRC32(o.aggregate_id)

-- name: aggregate_hash (sqlite)
-- SQLite has no hash function. The ends of ids differ most.
(coalesce(unicode(substr(o.aggregate_id, -1)), 0) + 31 * coalesce(unicode(substr(o.aggregate_id, -2)), 0))

-- The next two go together, for the rows o whose ids the caller lists in {ids}:
--     FROM {by_id({outbox_held})} WHERE {has_one_of_the_ids}

-- name: by_id (postgres)
{argument} AS o

-- name: by_id (mysql)
-- Given IN, MySQL may scan the table, and then waits for writers' open inserts.
JSON_TABLE('[{ids}]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN {argument} o FORCE INDEX (PRIMARY)

-- name: by_id (sqlite)
{argument} AS o NOT INDEXED

-- name: has_one_of_the_ids (postgres)
o.id = ANY('{{ids}}'::bigint[])

-- name: has_one_of_the_ids (mysql)
o.id = j.wanted

-- name: has_one_of_the_ids (sqlite)
o.id IN ({ids})

-- Statistics are no guide on a table that is empty one minute and has a million rows the next, so
-- a statement names the index that it was written for. On Postgres the session's settings leave the
-- planner no other choice.

-- name: using_primary_key

-- name: using_primary_key (mysql)
FORCE INDEX (PRIMARY)

-- name: using_index (postgres)
-- As in {outbox_held} o {using_index(held_due)}.

-- name: using_index (mysql)
FORCE INDEX ({argument})

-- name: using_index (sqlite)
INDEXED BY "{outbox.name}_{argument}"

-- name: held_position
-- The place of the held row f among those of its aggregate, as the index held_order has it.
f.id

-- name: held_position (postgres)
f.id + 0

-- name: held_order
-- What the held rows f of one aggregate are ordered by.
{held_position}

-- name: held_order (mysql)
-- Unless the whole index is named, MySQL reads and sorts all of the rows to find the first.
f.aggregate_type, f.aggregate_id, f.id

-- name: held_rows_of_aggregate
-- The held rows f of the aggregate of row o, as what follows FROM.
{outbox_held} f {using_index(held_order)}
WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id

-- name: aggregate_has_head
-- Whether the aggregate of row o has a head, and so is held. As EXISTS, Postgres may hash the whole
-- table; the order steers it to the index of the heads.
(SELECT 1 FROM {outbox_held} h {using_index(held_heads)}
 WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting'
 ORDER BY h.state LIMIT 1) IS NOT NULL

-- name: aggregate_has_head (mysql)
-- MySQL has no partial index, so a condition on the state would read every row of an aggregate that
-- has no head. 'waiting' sorts after the other states, so the first row answers.
coalesce((SELECT h.state FROM {outbox_held} h {using_index(held_heads)}
          WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id
          ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT 1), 'waiting') <> 'waiting'

-- name: database_encoding (postgres)
SELECT current_setting('server_encoding') AS encoding;

-- name: database_encoding (mysql)
-- Each table has its own.

-- name: database_encoding (sqlite)
SELECT encoding FROM pragma_encoding;

-- name: table_exists (postgres)
-- Returns a row if the table or index exists. {table} is its quoted name, and {table_name} its bare one.
SELECT 1 FROM pg_class WHERE oid = to_regclass('{table}');

-- name: table_exists (mysql)
SELECT 1 FROM information_schema.tables WHERE table_schema = {mysql_schema} AND table_name = '{table_name}';

-- name: table_exists (sqlite)
SELECT 1 FROM sqlite_master WHERE name = '{table_name}' COLLATE NOCASE;
