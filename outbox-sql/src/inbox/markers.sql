-- Markers: one row for each event that has had its effect.
--
-- In all of the inbox's SQL, {consumer}, {source}, {event_id}, {aggregate} and the like are literals
-- that name.rs has percent-encoded. Times are microseconds since the Unix epoch.

-- name: insert
-- Fails on a repeat. It first waits for a transaction that has written the same marker.
-- {stored_at} is when the broker stored the message, or 0. The marker is dated no earlier.
INSERT INTO {inbox} (consumer, source, event_id, handled_at)
VALUES ({consumer}, {source}, {event_id}, {greatest}({now}, {stored_at}));

-- name: greatest
greatest

-- name: greatest (sqlite)
max

-- name: claim
-- Matches no row on a repeat.
{insert} ON CONFLICT DO NOTHING;

-- name: claim (mysql)
-- Fails on a repeat, which leaves the transaction usable. MySQL's upserts count a repeat like a new
-- row, or hide other errors.
{insert};

-- name: claim_all
-- {markers} is a list of `listed`. Fails on any repeat, which leaves the transaction usable.
INSERT INTO {inbox} (consumer, source, event_id, handled_at) VALUES {markers};

-- name: listed
({consumer}, {source}, {event_id}, {greatest}({now}, {stored_at}))

-- name: claim_all (postgres)
-- Returns those that are new.
INSERT INTO {inbox} (consumer, source, event_id, handled_at)
SELECT {consumer}, source, event_id, greatest((SELECT {now}), stored_at)
FROM (VALUES {markers}) listed (source, event_id, stored_at)
ON CONFLICT DO NOTHING RETURNING source, event_id;

-- name: listed (postgres)
({source}, {event_id}, {stored_at})

-- name: delete
DELETE FROM {inbox}
WHERE consumer = {consumer} AND source = {source} AND event_id = {event_id};

-- name: renew
-- For a later copy of the event, such as a replay. Otherwise the marker would expire before the
-- copy does, and reading the copy again would repeat its effect.
UPDATE {inbox} SET handled_at = {stored_at}
WHERE consumer = {consumer} AND source = {source} AND event_id = {event_id} AND handled_at < {stored_at};
