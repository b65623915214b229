-- The stored settings: `outbox configure`, `pause` and `resume`.

-- name: read_settings
SELECT source, retention_seconds, (SELECT count(*) FROM {outbox_lanes}) AS lanes, paused, archive
FROM {outbox_settings};

-- name: update_settings
UPDATE {outbox_settings} SET source = ?, retention_seconds = {retention_seconds}, archive = {archive};

-- name: set_paused
UPDATE {outbox_settings} SET paused = {paused};

-- An operator's write begins with the next two, which keep out every relay's write.

-- name: lock_settings
-- This comes first. While another operator replaces the lanes, locking only those would wait for
-- the old rows and then miss the new ones.
SELECT id FROM {outbox_settings} {for_update};

-- name: lock_lanes
SELECT fence FROM {outbox_lanes} ORDER BY lane {for_update};

-- name: delete_other_lanes
DELETE FROM {outbox_lanes} WHERE lane <> 0;

-- name: reset_first_lane
-- Its row stays, because it also records that the id sequence was set back.
UPDATE {outbox_lanes} SET lane_count = {lane_count}, fence = {fence}, owner = NULL, expires_at = 0 WHERE lane = 0;

-- name: insert_lanes
-- {rows} is a new_lane for each lane.
INSERT INTO {outbox_lanes} (lane, lane_count, fence, owner, expires_at) VALUES {rows};

-- name: new_lane
({lane}, {lane_count}, {fence}, NULL, 0)

-- name: any_history
SELECT 1 FROM {outbox_history} LIMIT 1;

-- name: any_lane_ever_leased
-- A relay takes its fence from the clock, in microseconds. `configure` only counts up from 0.
SELECT 1 FROM {outbox_lanes} WHERE fence >= 1000000000000 LIMIT 1;
