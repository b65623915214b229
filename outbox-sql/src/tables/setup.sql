-- What a relay checks before it takes a lane.

-- name: try_rights
-- Each right that a relay needs, tried on no rows.
{try_insert} {outbox} (event_id) SELECT event_id FROM {outbox} WHERE 1 = 0;
{try_insert} {outbox_held} (event_id) SELECT event_id FROM {outbox_held} WHERE 1 = 0;
{try_insert} {outbox_scheduled} (event_id) SELECT event_id FROM {outbox_scheduled} WHERE 1 = 0;
{try_insert} {outbox_history} (event_id) SELECT event_id FROM {outbox_history} WHERE 1 = 0;
{try_insert} {outbox_relays} (name) SELECT name FROM {outbox_relays} WHERE 1 = 0;
UPDATE {outbox_held} SET attempts = 0 WHERE 1 = 0;
UPDATE {outbox_lanes} SET fence = 0 WHERE 1 = 0;
UPDATE {outbox_relays} SET expires_at = 0 WHERE 1 = 0;
DELETE FROM {outbox} WHERE 1 = 0;
DELETE FROM {outbox_held} WHERE 1 = 0;
DELETE FROM {outbox_scheduled} WHERE 1 = 0;
DELETE FROM {outbox_history} WHERE 1 = 0;
DELETE FROM {outbox_relays} WHERE 1 = 0;

-- name: try_insert
INSERT INTO

-- name: try_insert (mysql)
-- MySQL would complain of the columns left out, even with no row to put them in.
INSERT IGNORE INTO

-- name: try_settings
SELECT 1 FROM {outbox_settings};

-- name: missing_rows
SELECT 1 - (SELECT count(*) FROM {outbox_settings}) AS of_settings,
       coalesce(max(lane_count), 1) - count(*) AS of_lanes
FROM {outbox_lanes};
