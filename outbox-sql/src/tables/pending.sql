-- Enqueueing events that are already in another table: scheduled ones that are due, and replays.

-- name: copy
INSERT INTO {outbox} ({event_columns}) {rows};

-- name: insert (mysql)
-- MariaDB locks writers out for as long as an INSERT … SELECT runs, so the rows are read and then
-- written back.
INSERT INTO {outbox} ({event_columns}) VALUES {values};

-- name: largest_packet (mysql)
SELECT CAST(@@max_allowed_packet AS SIGNED) AS bytes;
