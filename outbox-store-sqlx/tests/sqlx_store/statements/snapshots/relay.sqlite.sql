-- Starting

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT N FROM "shop_outbox_settings";
SELECT coalesce(max(id), N) AS id FROM (SELECT max(id) AS id FROM "shop_outbox" UNION ALL SELECT seq FROM sqlite_sequence WHERE name = 'shop_outbox' COLLATE NOCASE);
INSERT INTO "shop_outbox" (event_id) SELECT event_id FROM "shop_outbox" WHERE N = N; INSERT INTO "shop_outbox_held" (event_id) SELECT event_id FROM "shop_outbox_held" WHERE N = N; INSERT INTO "shop_outbox_scheduled" (event_id) SELECT event_id FROM "shop_outbox_scheduled" WHERE N = N; INSERT INTO "shop_outbox_history" (event_id) SELECT event_id FROM "shop_outbox_history" WHERE N = N; INSERT INTO "shop_outbox_relays" (name) SELECT name FROM "shop_outbox_relays" WHERE N = N; UPDATE "shop_outbox_held" SET attempts = N WHERE N = N; UPDATE "shop_outbox_lanes" SET fence = N WHERE N = N; UPDATE "shop_outbox_relays" SET expires_at = N WHERE N = N; DELETE FROM "shop_outbox" WHERE N = N; DELETE FROM "shop_outbox_held" WHERE N = N; DELETE FROM "shop_outbox_scheduled" WHERE N = N; DELETE FROM "shop_outbox_history" WHERE N = N; DELETE FROM "shop_outbox_relays" WHERE N = N;
SELECT encoding FROM pragma_encoding;
SELECT N - (SELECT count(*) FROM "shop_outbox_settings") AS of_settings, coalesce(max(lane_count), N) - count(*) AS of_lanes FROM "shop_outbox_lanes";
SELECT NULL AS is_disordered;
SELECT (SELECT min(id) FROM "shop_outbox") AS lowest_pending, (SELECT max(id) FROM "shop_outbox") AS highest_pending, (SELECT max(id) FROM "shop_outbox_held") AS highest_held, (SELECT max(id) FROM "shop_outbox_scheduled") AS highest_scheduled, coalesce((SELECT w.id FROM (SELECT id FROM "shop_outbox_held" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop_outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N), (SELECT w.id FROM (SELECT id FROM "shop_outbox_scheduled" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop_outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N)) AS used_twice, NULL AS backlog_ends_at, reused_ids_to AS recorded_to, reused_ids_after AS recorded_after FROM (SELECT max(reused_ids_to) AS reused_ids_to, max(reused_ids_after) AS reused_ids_after FROM "shop_outbox_lanes") l;

-- Reporting in, and leasing a lane

SELECT version, breaking FROM "shop_outbox_migrations";
SELECT lane, owner, CASE WHEN expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N ELSE N END AS has_lapsed FROM "shop_outbox_lanes";
SELECT name FROM "shop_outbox_relays" WHERE expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT N - (SELECT count(*) FROM "shop_outbox_settings") AS of_settings, coalesce(max(lane_count), N) - count(*) AS of_lanes FROM "shop_outbox_lanes";
UPDATE "shop_outbox_relays" SET expires_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + N WHERE name = ?;
INSERT INTO "shop_outbox_relays" (name, expires_at) VALUES (?, (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + N);
SELECT name FROM "shop_outbox_relays" WHERE expires_at < (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) - N ORDER BY name LIMIT N;
SELECT lane FROM "shop_outbox_lanes" WHERE lane IN (N) AND (owner IS NULL OR owner = ? OR expires_at <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N)) ORDER BY lane LIMIT N;
SELECT CASE WHEN fence < (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ELSE fence + N END AS fence, lane_count, N AS server, source FROM "shop_outbox_settings", (SELECT max(fence) AS fence, max(lane_count) AS lane_count FROM "shop_outbox_lanes" WHERE lane IN (N)) l;
UPDATE "shop_outbox_lanes" SET fence = N, owner = ?, expires_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + N WHERE lane IN (N);
WITH RECURSIVE hop (name) AS (SELECT (SELECT o.awaits FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT N) UNION ALL SELECT (SELECT o.awaits FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits > hop.name ORDER BY o.awaits LIMIT N) FROM hop WHERE name IS NOT NULL) SELECT name FROM hop;

-- The first fetch, which finds an event for later

SELECT o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type, o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version, CASE WHEN o.deliver_at IS NULL OR (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) IS NOT NULL THEN (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END, CASE WHEN o.size_bytes <= N THEN o.headers END, CASE WHEN o.size_bytes <= N THEN o.payload END, CASE WHEN o.size_bytes <= N THEN o.payload_bytes END, CASE WHEN o.deliver_at IS NOT NULL AND (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N WHEN (SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NULL THEN NULL WHEN (SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL THEN N END AS fate FROM "shop_outbox" o WHERE N = N AND N = N AND NOT (N = N) AND N = N ORDER BY o.id LIMIT N;
SELECT paused AS is_paused, (SELECT count(*) FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N) AS lanes_owned, NULL AS sequence, N AS is_disordered FROM "shop_outbox_settings";
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) AND N = N AND NOT (N = N) ORDER BY o.due_at LIMIT N;
SELECT o.id, o.size_bytes FROM "shop_outbox_scheduled" o WHERE o.due_at <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) AND N = N ORDER BY o.due_at, o.id LIMIT N;
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM "shop_outbox" o WHERE N = N AND N = N AND NOT (N = N) AND N = N ORDER BY o.id LIMIT N) r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) END IS NOT NULL AND (SELECT max(id) FROM "shop_outbox_held") IS NOT NULL LIMIT N;
SELECT (SELECT reused_ids_to FROM "shop_outbox_lanes" WHERE lane = N) AS recorded, (SELECT max(id) FROM "shop_outbox_held") AS held, (SELECT max(id) FROM "shop_outbox_scheduled") AS scheduled, NULL AS ahead;
SELECT (SELECT retention_seconds FROM "shop_outbox_settings") AS retention_seconds FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N ORDER BY lane;
INSERT INTO "shop_outbox_scheduled" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, due_at) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) FROM "shop_outbox" AS o NOT INDEXED WHERE o.id IN (N);
DELETE FROM "shop_outbox" AS o NOT INDEXED WHERE o.id IN (N);

-- A quick fetch, while nothing is held

SELECT o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type, o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version, CASE WHEN o.deliver_at IS NULL OR (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) IS NOT NULL THEN (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END, CASE WHEN o.size_bytes <= N THEN o.headers END, CASE WHEN o.size_bytes <= N THEN o.payload END, CASE WHEN o.size_bytes <= N THEN o.payload_bytes END, CASE WHEN o.deliver_at IS NOT NULL AND (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N END AS fate FROM "shop_outbox" o WHERE N = N AND N = N AND NOT (o.id IN (N)) AND N = N ORDER BY o.id LIMIT N;
SELECT paused AS is_paused, (SELECT count(*) FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N) AS lanes_owned, NULL AS sequence, N AS is_disordered FROM "shop_outbox_settings";
SELECT id, event_id FROM "shop_outbox" WHERE id = N;

-- A poll, which differs from that only on Postgres

SELECT o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type, o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version, CASE WHEN o.deliver_at IS NULL OR (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) IS NOT NULL THEN (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END, CASE WHEN o.size_bytes <= N THEN o.headers END, CASE WHEN o.size_bytes <= N THEN o.payload END, CASE WHEN o.size_bytes <= N THEN o.payload_bytes END, CASE WHEN o.deliver_at IS NOT NULL AND (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N END AS fate FROM "shop_outbox" o WHERE N = N AND N = N AND NOT (o.id IN (N)) AND N = N ORDER BY o.id LIMIT N;
SELECT paused AS is_paused, (SELECT count(*) FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N) AS lanes_owned, NULL AS sequence, N AS is_disordered FROM "shop_outbox_settings";
SELECT id, event_id FROM "shop_outbox" WHERE id = N;

-- Settling, holding and waking

SELECT (SELECT retention_seconds FROM "shop_outbox_settings") AS retention_seconds FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N ORDER BY lane;
UPDATE "shop_outbox_lanes" SET expires_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + N WHERE lane IN (N) AND fence = N AND N = N;
SELECT id, event_id FROM "shop_outbox" WHERE id = N;
INSERT INTO "shop_outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', N FROM "shop_outbox" AS o WHERE o.id BETWEEN N AND N;
DELETE FROM "shop_outbox" AS o WHERE o.id BETWEEN N AND N;
INSERT INTO "shop_outbox_held" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'waiting' FROM "shop_outbox" AS o NOT INDEXED WHERE o.id IN (N);
DELETE FROM "shop_outbox" AS o NOT INDEXED WHERE o.id IN (N);
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N)) r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) END IS NOT NULL;
UPDATE "shop_outbox_held" AS o NOT INDEXED SET due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), awaits = NULL, state = 'ready' WHERE o.id IN (N);
UPDATE "shop_outbox_held" AS o NOT INDEXED SET changed_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), state = CASE WHEN o.id IN (N) THEN ? END, due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + CASE WHEN o.id IN (N) THEN ? END, awaits = CASE WHEN o.id IN (N) THEN ? END, attempts = CASE WHEN o.id IN (N) THEN ? END, rejections = CASE WHEN o.id IN (N) THEN ? END, last_error = CASE WHEN o.id IN (N) THEN ? END WHERE o.id IN (N) AND o.state <> 'waiting';
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits = ? AND N = N ORDER BY o.changed_at LIMIT N;
UPDATE "shop_outbox_held" AS o NOT INDEXED SET due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), awaits = NULL, state = 'retrying' WHERE o.id IN (N);

-- Settling a held event

SELECT (SELECT retention_seconds FROM "shop_outbox_settings") AS retention_seconds FROM "shop_outbox_lanes" WHERE lane IN (N) AND fence = N AND N = N ORDER BY lane;
SELECT o.id, CASE WHEN o.state = 'waiting' THEN N ELSE N END AS is_head FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N) AND json_array(o.id, hex(o.event_id)) IN (SELECT value FROM json_each(?)) AND N = N;
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id IN (N)) ORDER BY f.id LIMIT N) AS id FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);
UPDATE "shop_outbox_held" AS o NOT INDEXED SET due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), awaits = NULL, state = 'ready' WHERE o.id IN (N);
INSERT INTO "shop_outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', o.attempts + N FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);
DELETE FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);

-- Stopping

UPDATE "shop_outbox_lanes" SET owner = NULL, expires_at = N, fence = fence + N WHERE lane IN (N) AND fence = N AND N = N;
DELETE FROM "shop_outbox_relays" WHERE name = ?;
UPDATE "shop_outbox_lanes" SET owner = NULL, expires_at = N, fence = fence + N WHERE owner = ?;

