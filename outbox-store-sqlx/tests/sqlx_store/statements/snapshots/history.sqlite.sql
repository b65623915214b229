-- replay, with every filter

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size, o.aggregate_id, (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) AS created_at FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND o.state = 'published' AND N = N AND o.event_id IN (CAST(x'Nd30' AS TEXT)) AND o.event_type = CAST(x'Ne676564' AS TEXT) AND o.aggregate_type = CAST(x'Nf72646572' AS TEXT) AND o.aggregate_id = CAST(x'N' AS TEXT) AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N AND (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N;
SELECT min(o.position) FROM "shop_outbox_history" o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM "shop_outbox_history" o;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop_outbox_history" o WHERE (o.position IN (N)) AND o.id IN (N);
INSERT INTO "shop_outbox" (event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at) SELECT event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at FROM (SELECT id, settled_at, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, CAST(x'N' AS TEXT) AS destination, message_key, strftime('%Y-%m-%d %H:%M:%f', ((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) - N) / N.N, 'unixepoch') AS deliver_at, created_at FROM "shop_outbox_history" o WHERE (o.position IN (N)) AND o.id IN (N)) o ORDER BY o.id, o.settled_at;

-- configure --retention 0 --dry-run

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) < N AND (o.state <> 'discarded' OR (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) < N);
SELECT N FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N LIMIT N;
SELECT min(o.position) FROM "shop_outbox_history" o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM "shop_outbox_history" o;

-- cleanup --archive

SELECT N FROM sqlite_master WHERE name = 'shop_outbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_outbox_migrations";
SELECT id FROM "shop_outbox_settings";
SELECT fence FROM "shop_outbox_lanes" ORDER BY lane;
SELECT source, retention_seconds, (SELECT count(*) FROM "shop_outbox_lanes") AS lanes, paused, archive FROM "shop_outbox_settings";
UPDATE "shop_outbox_settings" SET source = ?, retention_seconds = N, archive = N;
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N);
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) < N;
SELECT N FROM "shop_outbox_history" o WHERE o.position >= N AND o.position < N AND (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) >= N LIMIT N;
SELECT min(o.position) FROM "shop_outbox_history" o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM "shop_outbox_history" o;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size, o.id, o.state, (CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N) AS settled_at, o.attempts, o.reason, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.payload AS payload, o.payload_bytes, o.content_type, o.schema_version, o.aggregate_version, o.correlation_id, o.causation_id, o.headers AS headers, o.destination, o.message_key, (CAST(round((julianday(o.deliver_at, 'auto') - N.N) * N) AS INTEGER) * N) AS deliver_at, (CAST(round((julianday(o.created_at, 'auto') - N.N) * N) AS INTEGER) * N) AS created_at FROM "shop_outbox_history" o WHERE (o.position IN (N)) AND o.id IN (N) ORDER BY o.id;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce((CAST(round((julianday(o.settled_at, 'auto') - N.N) * N) AS INTEGER) * N), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop_outbox_history" o WHERE (o.position IN (N)) AND o.id IN (N);
DELETE FROM "shop_outbox_history" AS o WHERE (o.position IN (N)) AND o.id IN (N);

