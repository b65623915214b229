-- doctor

SELECT N;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT N FROM sqlite_master WHERE name = 'shop_outbox' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_scheduled' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_history' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_settings' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_lanes' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_relays' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held_order' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held_heads' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held_due' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held_awaits' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_scheduled_due' COLLATE NOCASE;
SELECT N FROM sqlite_master WHERE name = 'shop_outbox_held_dead' COLLATE NOCASE;
SELECT encoding FROM pragma_encoding;
SELECT N - (SELECT count(*) FROM "shop_outbox_settings") AS of_settings, coalesce(max(lane_count), N) - count(*) AS of_lanes FROM "shop_outbox_lanes";
SELECT N FROM "shop_outbox_settings";
SELECT coalesce(max(id), N) AS id FROM (SELECT max(id) AS id FROM "shop_outbox" UNION ALL SELECT seq FROM sqlite_sequence WHERE name = 'shop_outbox' COLLATE NOCASE);
INSERT INTO "shop_outbox" (event_id) SELECT event_id FROM "shop_outbox" WHERE N = N; INSERT INTO "shop_outbox_held" (event_id) SELECT event_id FROM "shop_outbox_held" WHERE N = N; INSERT INTO "shop_outbox_scheduled" (event_id) SELECT event_id FROM "shop_outbox_scheduled" WHERE N = N; INSERT INTO "shop_outbox_history" (event_id) SELECT event_id FROM "shop_outbox_history" WHERE N = N; INSERT INTO "shop_outbox_relays" (name) SELECT name FROM "shop_outbox_relays" WHERE N = N; UPDATE "shop_outbox_held" SET attempts = N WHERE N = N; UPDATE "shop_outbox_lanes" SET fence = N WHERE N = N; UPDATE "shop_outbox_relays" SET expires_at = N WHERE N = N; DELETE FROM "shop_outbox" WHERE N = N; DELETE FROM "shop_outbox_held" WHERE N = N; DELETE FROM "shop_outbox_scheduled" WHERE N = N; DELETE FROM "shop_outbox_history" WHERE N = N; DELETE FROM "shop_outbox_relays" WHERE N = N;
DELETE FROM "shop_outbox_history" WHERE N = N;
SELECT NULL AS is_disordered;
SELECT (SELECT min(id) FROM "shop_outbox") AS lowest_pending, (SELECT max(id) FROM "shop_outbox") AS highest_pending, (SELECT max(id) FROM "shop_outbox_held") AS highest_held, (SELECT max(id) FROM "shop_outbox_scheduled") AS highest_scheduled, coalesce((SELECT w.id FROM (SELECT id FROM "shop_outbox_held" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop_outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N), (SELECT w.id FROM (SELECT id FROM "shop_outbox_scheduled" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop_outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N)) AS used_twice, NULL AS backlog_ends_at, reused_ids_to AS recorded_to, reused_ids_after AS recorded_after FROM (SELECT max(reused_ids_to) AS reused_ids_to, max(reused_ids_after) AS reused_ids_after FROM "shop_outbox_lanes") l;
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
SELECT name FROM "shop_outbox_relays" WHERE expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ORDER BY name;
SELECT CASE WHEN expires_at > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN owner END AS owner FROM "shop_outbox_lanes" ORDER BY lane;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN o.state = 'dead' THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop_outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN N = N THEN N END AS flagged, CASE WHEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) > (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) THEN (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) ELSE (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) END AS due_since FROM "shop_outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT min(due_at) FROM "shop_outbox_scheduled";
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id FROM "shop_outbox_held" ORDER BY id LIMIT N) p WHERE state = 'waiting') r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop_outbox_held" h INDEXED BY "shop_outbox_held_heads" WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N) END IS NOT NULL LIMIT N;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_dead" WHERE o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous;

-- destinations

SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM "shop_outbox" ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM "shop_outbox_held" ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM "shop_outbox_scheduled" ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM "shop_outbox_history" ORDER BY position DESC LIMIT N) s;

