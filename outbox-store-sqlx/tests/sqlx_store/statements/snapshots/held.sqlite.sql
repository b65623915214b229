-- held retry --all

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_dead" WHERE o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N;
SELECT id FROM "shop_outbox_settings";
SELECT fence FROM "shop_outbox_lanes" ORDER BY lane;
SELECT o.id, o.size_bytes FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N) AND o.state <> 'waiting' AND N = N;
UPDATE "shop_outbox_held" AS o NOT INDEXED SET due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), awaits = NULL, state = 'retrying', rejections = N WHERE o.id IN (N);

-- held list, with every filter

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) AND o.event_type = CAST(x'Ne676564' AS TEXT) AND o.aggregate_type = CAST(x'Nf72646572' AS TEXT) AND o.aggregate_id = CAST(x'N' AS TEXT) AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) < N AND o.state = 'retrying' AND instr(o.last_error, CAST(x'Ne6f' AS TEXT)) > N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) AND o.event_type = CAST(x'Ne676564' AS TEXT) AND o.aggregate_type = CAST(x'Nf72646572' AS TEXT) AND o.aggregate_id = CAST(x'N' AS TEXT) AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) < N AND o.state = 'retrying' AND instr(o.last_error, CAST(x'Ne6f' AS TEXT)) > N ORDER BY o.due_at LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);

-- held list --summary

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_dead" WHERE o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N) s GROUP BY state, awaits, cause;

-- held show

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_dead" WHERE o.state = 'dead' AND N = N AND o.event_id IN (CAST(x'Nd31' AS TEXT)) ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd31' AS TEXT)) ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd31' AS TEXT)) ORDER BY o.due_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o WHERE N = N AND o.event_id IN (CAST(x'Nd31' AS TEXT)) ORDER BY o.id LIMIT N;
SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_heads" WHERE f.aggregate_type = (SELECT aggregate_type FROM "shop_outbox_held" WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM "shop_outbox_held" WHERE id = N) AND f.state <> 'waiting';
SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = (SELECT aggregate_type FROM "shop_outbox_held" WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM "shop_outbox_held" WHERE id = N) AND f.state = 'waiting' ORDER BY f.id LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);

-- held discard

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_dead" WHERE o.state = 'dead' AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_awaits" WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop_outbox_held" o INDEXED BY "shop_outbox_held_due" WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) ORDER BY o.due_at LIMIT N;
SELECT id FROM "shop_outbox_settings";
SELECT fence FROM "shop_outbox_lanes" ORDER BY lane;
SELECT o.id, o.size_bytes FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N) AND o.state <> 'waiting' AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT));
SELECT o.id, CASE WHEN o.state = 'waiting' THEN N ELSE N END AS is_head FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N) AND o.state <> 'waiting';
SELECT (SELECT f.id FROM "shop_outbox_held" f INDEXED BY "shop_outbox_held_order" WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id IN (N)) ORDER BY f.id LIMIT N) AS id FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);
UPDATE "shop_outbox_held" AS o NOT INDEXED SET due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), awaits = NULL, state = 'ready' WHERE o.id IN (N);
INSERT INTO "shop_outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts, reason) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'discarded', o.attempts, coalesce(?, o.last_error) FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);
DELETE FROM "shop_outbox_held" AS o NOT INDEXED WHERE o.id IN (N);

