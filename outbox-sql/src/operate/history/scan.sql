-- Reading history a page at a time, in the order in which its rows are stored.
-- A row's address is its partition and ctid on Postgres, and its `position` elsewhere.

-- name: row_identity
-- The columns by which row o is known again. Other files get them as {row_identity}.
0 AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id,
coalesce({micros(o.settled_at)}, 0) AS row_settled_at, coalesce(o.size_bytes, 0) AS row_size

-- name: row_identity (postgres)
o.week AS row_partition, o.ctid::text AS row_position, o.id AS row_id, o.event_id AS row_event_id,
coalesce({micros(o.settled_at)}, 0) AS row_settled_at, coalesce(o.size_bytes, 0) AS row_size

-- name: in_range
-- Row o lies from {low} up to, but not at, {high}. Other files get it as {in_range}.
o.position >= {low} AND o.position < {high}

-- name: in_range (postgres)
o.week = {partition} AND o.ctid >= '{low_ctid}' AND o.ctid < '{high_ctid}'

-- name: in_batch
-- Row o has the address of a row of the batch, and the id of one. Other files get it as {in_batch}.
(o.position IN ({positions})) AND o.id IN ({ids})

-- name: in_batch (postgres)
-- {addresses} is an at_ctids for each partition, joined by OR.
({addresses}) AND o.id = ANY('{{ids}}'::bigint[])

-- name: at_ctids (postgres)
o.week = {partition} AND o.ctid = ANY('{{ctids}}'::tid[])

-- name: next_position
-- Where the next page starts. It leaps over the gap that deleted rows have left.
SELECT min(o.position) FROM {outbox_history} o WHERE o.position >= {page_end};

-- name: next_position (postgres)
SELECT {page_end};

-- name: extent
SELECT max(o.position) AS last_position, 0 AS file_id FROM {outbox_history} o;

-- name: extent (postgres)
-- The last position in the partition's last block, and its file, which a rewrite replaces.
SELECT ((pg_relation_size('{partition_table}') / current_setting('block_size')::bigint) << {offset_bits}) - 1 AS last_position,
    pg_relation_filenode('{partition_table}')::bigint AS file_id;

-- name: still_there
SELECT {row_identity} FROM {outbox_history} o WHERE {in_batch};
