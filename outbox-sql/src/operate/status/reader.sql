-- `outbox status`, apart from its counts (counts.sql) and the settings (../settings.sql).

-- name: live_relays
SELECT name FROM {outbox_relays} WHERE expires_at > {now} ORDER BY name;

-- name: lane_owners
SELECT CASE WHEN expires_at > {now} THEN owner END AS owner FROM {outbox_lanes} ORDER BY lane;
