-- cleanup

SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) < N;
SELECT N FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N LIMIT N;
SELECT min(o.position) FROM "shop_outbox_history" o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM "shop_outbox_history" o;
DELETE FROM "shop_outbox_history" AS o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) < N;

