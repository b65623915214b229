-- Heartbeats and leases.

-- name: lease_is_ours
-- Matches each row of a lease's lanes, until that lane changes hands.
lane IN ({lanes}) AND fence = {fence} AND {server_identity} = {server}

-- name: in_lanes
{aggregate_hash} % {lane_count} IN ({lanes})

-- name: server_identity (postgres)
-- A number that changes when another server takes over, which may hand out used ids again.
(date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint

-- name: server_identity (mysql)
CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED)

-- name: server_identity (sqlite)
0

-- name: lock
-- A stalled relay can wake after losing its lane, and hold an event that the new owner has already
-- fetched. The fence turns it away. The lock keeps a takeover or an operator from coming between this
-- check and our commit.
SELECT (SELECT retention_seconds FROM {outbox_settings}) AS retention_seconds
FROM {outbox_lanes} WHERE {is_ours} ORDER BY lane {for_update};

-- name: lock (mysql)
-- Given IN, MySQL may read the other lanes too, and wait for their owners. It refuses FOR UPDATE on a
-- JSON_TABLE, and DISTINCT keeps that in a subquery.
SELECT (SELECT retention_seconds FROM {outbox_settings}) AS retention_seconds
FROM (SELECT DISTINCT wanted FROM JSON_TABLE('[{lanes}]', '$[*]' COLUMNS (wanted INT PATH '$')) t) j
STRAIGHT_JOIN {outbox_lanes} l FORCE INDEX (PRIMARY)
WHERE l.lane = j.wanted AND {is_ours} FOR UPDATE;

-- name: renew
UPDATE {outbox_lanes} SET expires_at = {now} + {ttl} WHERE {is_ours};

-- name: owners
SELECT lane, owner, CASE WHEN expires_at > {now} THEN 0 ELSE 1 END AS has_lapsed FROM {outbox_lanes};

-- name: live_relays
SELECT name FROM {outbox_relays} WHERE expires_at > {now};

-- name: heartbeat
UPDATE {outbox_relays} SET expires_at = {now} + {ttl} WHERE name = ?;

-- name: first_heartbeat
INSERT INTO {outbox_relays} (name, expires_at) VALUES (?, {now} + {ttl});

-- name: relays_dead_for_an_hour
-- They are deleted one by one. A single DELETE would wait on MySQL for the other relays' heartbeats,
-- and they for ours.
SELECT name FROM {outbox_relays} WHERE expires_at < {now} - 3600000000 ORDER BY name LIMIT 16;

-- name: forget_relay
DELETE FROM {outbox_relays} WHERE name = ?;

-- name: lock_free_lanes
SELECT lane FROM {outbox_lanes}
WHERE lane IN ({lanes}) AND (owner IS NULL OR owner = ? OR expires_at <= {now})
ORDER BY lane LIMIT {wanted} {for_update} {skip_locked};

-- name: terms
-- The fence comes from the clock. After a failover, a count could repeat a fence that was handed out
-- but not yet replicated.
SELECT CASE WHEN fence < {now} THEN {now} ELSE fence + 1 END AS fence,
       lane_count, {server_identity} AS server, source
FROM {outbox_settings},
     (SELECT max(fence) AS fence, max(lane_count) AS lane_count FROM {outbox_lanes} WHERE lane IN ({lanes})) l;

-- name: take_lanes
-- Given IN, MySQL may read the other lanes too, but an UPDATE passes their locks.
UPDATE {outbox_lanes} SET fence = {fence}, owner = ?, expires_at = {now} + {ttl} WHERE lane IN ({lanes});

-- name: release
UPDATE {outbox_lanes} SET owner = NULL, expires_at = 0, fence = fence + 1 WHERE {is_ours};

-- name: release_all
UPDATE {outbox_lanes} SET owner = NULL, expires_at = 0, fence = fence + 1 WHERE owner = ?;
