-- status

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
SELECT name FROM "shop_outbox_relays" WHERE expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ORDER BY name;
SELECT CASE WHEN expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN owner END AS owner FROM "shop_outbox_lanes" ORDER BY lane;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN o.state = 'dead' THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN N = N THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT min(due_at) FROM "shop_outbox_scheduled";
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);

-- relay --drain

SELECT paused, coalesce((SELECT N FROM "shop_outbox" o WHERE coalesce((CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N), N) <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ORDER BY o.id DESC LIMIT N), CASE WHEN (SELECT N FROM "shop_outbox_held" o WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT N) = N AND (SELECT count(*) FROM (WITH RECURSIVE hop (name) AS (SELECT (SELECT o.awaits FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT N) UNION ALL SELECT (SELECT o.awaits FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits > hop.name ORDER BY o.awaits LIMIT N) FROM hop WHERE name IS NOT NULL) SELECT name FROM hop) d) < N THEN N END, (SELECT N FROM "shop_outbox_scheduled" o WHERE o.due_at <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ORDER BY o.due_at LIMIT N), N) AS any_due, coalesce((SELECT N FROM "shop_outbox_held" o ORDER BY o.id DESC LIMIT N), N) AS any_held FROM "shop_outbox_settings";
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT count(*) FROM "shop_outbox_held";
SELECT count(*) FROM "shop_outbox_held" WHERE state = 'dead';
SELECT f.destination, max(f.failed_at) AS failed_at FROM (SELECT o.awaits AS destination, (coalesce(unicode(substr(o.aggregate_id, -N)), N) + N * coalesce(unicode(substr(o.aggregate_id, -N)), N)) % (SELECT count(*) FROM "shop_outbox_lanes") AS lane, max(o.changed_at) AS failed_at FROM "shop_outbox_held" o WHERE o.awaits IS NOT NULL GROUP BY N, N) f JOIN "shop_outbox_lanes" l ON l.lane = f.lane GROUP BY f.destination, l.owner;
SELECT min(CASE WHEN attempts > rejections THEN coalesce(changed_at, N) ELSE N END) FROM "shop_outbox_held" WHERE due_at IS NOT NULL;
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id FROM "shop_outbox_held" ORDER BY id LIMIT N) p WHERE state = 'waiting') r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) END IS NOT NULL LIMIT N;
SELECT count(*) FROM "shop_outbox";

-- configure --source

SELECT N FROM "shop_outbox_history" LIMIT N;
SELECT N FROM "shop_outbox_lanes" WHERE fence >= N LIMIT N;
SELECT coalesce(max(id), N) AS id FROM (SELECT max(id) AS id FROM "shop_outbox" UNION ALL SELECT seq FROM sqlite_sequence WHERE name = 'shop_outbox' COLLATE NOCASE);
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT id FROM "shop_outbox_settings";
SELECT fence FROM "shop_outbox_lanes" ORDER BY lane;
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
UPDATE "shop_outbox_settings" SET source = ?, retention_seconds = N, archive = N;
DELETE FROM "shop_outbox_lanes" WHERE lane <> N;
UPDATE "shop_outbox_lanes" SET lane_count = N, fence = N, owner = NULL, expires_at = N WHERE lane = N;

-- pause

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
UPDATE "shop_outbox_settings" SET paused = N;

