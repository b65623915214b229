-- Parked messages, as rows.
--
-- A message takes one row, unless it is larger than a MySQL packet. Then its row has an empty
-- envelope, which no release mistakes for a message, and its content is in pieces: further rows,
-- under the key '!piece-of-ID'.

-- name: insert
-- {aggregate_key} is the aggregate's, and kept_under and kept_from are null. For a kept message it
-- is '!unhandled' or '!too-old' instead, as is kept_under, and kept_from is the aggregate's.
INSERT INTO {inbox_parked} (
    parked_at, body_bytes, consumer, aggregate_key, kept_under, kept_from,
    source, event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body
) VALUES (
    {now}, {body_bytes}, {consumer}, {aggregate_key}, {kept_under}, {kept_from},
    {source}, {event_id}, {event_type}, {aggregate_type}, {aggregate_id}, ?, ?, ?
);

-- name: read
-- With a parameter the answer comes in binary, whatever Postgres's bytea_output is. This can run in
-- the caller's session, so it has a LIMIT, which overrides MySQL's sql_select_limit.
SELECT body_bytes, kept_under, envelope, body FROM {inbox_parked} WHERE id = ? LIMIT 1;

-- name: delete
DELETE FROM {inbox_parked} WHERE id = {id};

-- name: delete_kept
-- Spares a message that has just been retried.
DELETE FROM {inbox_parked} WHERE id = {id} AND aggregate_key = kept_under;

-- name: packet_size (mysql)
SELECT @@max_allowed_packet;

-- name: last_id (mysql)
SELECT LAST_INSERT_ID();

-- name: insert_piece (mysql)
INSERT INTO {inbox_parked} (
    parked_at, body_bytes, consumer, aggregate_key, source, aggregate_type, aggregate_id, envelope, body
) VALUES (0, 0, {consumer}, '!piece-of-{id}', '-', '-', '-', ?, ?);

-- name: pieces (mysql)
SELECT id FROM {inbox_parked}
WHERE consumer = {consumer} AND aggregate_key = '!piece-of-{id}'
ORDER BY consumer, aggregate_key, id LIMIT 4294967295;
