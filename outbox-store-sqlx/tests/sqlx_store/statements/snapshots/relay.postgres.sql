-- Starting

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
INSERT INTO "shop"."outbox" (event_id) SELECT event_id FROM "shop"."outbox" WHERE N = N;
INSERT INTO "shop"."outbox_held" (event_id) SELECT event_id FROM "shop"."outbox_held" WHERE N = N;
INSERT INTO "shop"."outbox_scheduled" (event_id) SELECT event_id FROM "shop"."outbox_scheduled" WHERE N = N;
INSERT INTO "shop"."outbox_history" (event_id) SELECT event_id FROM "shop"."outbox_history" WHERE N = N;
INSERT INTO "shop"."outbox_relays" (name) SELECT name FROM "shop"."outbox_relays" WHERE N = N;
UPDATE "shop"."outbox_held" SET attempts = N WHERE N = N;
UPDATE "shop"."outbox_lanes" SET fence = N WHERE N = N;
UPDATE "shop"."outbox_relays" SET expires_at = N WHERE N = N;
DELETE FROM "shop"."outbox" WHERE N = N;
DELETE FROM "shop"."outbox_held" WHERE N = N;
DELETE FROM "shop"."outbox_scheduled" WHERE N = N;
DELETE FROM "shop"."outbox_history" WHERE N = N;
DELETE FROM "shop"."outbox_relays" WHERE N = N;
SELECT N FROM "shop"."outbox_settings";
SELECT last_value - (NOT is_called)::int FROM "shop"."outbox_id_seq";
SELECT current_setting('server_encoding');
SELECT N - (SELECT count(*) FROM "shop"."outbox_settings"), coalesce(max(lane_count), N) - count(*) FROM "shop"."outbox_lanes";
SELECT N FROM pg_sequence WHERE seqrelid = '"shop"."outbox_id_seq"'::regclass AND (seqcache <> N OR seqincrement < N OR seqcycle);
SELECT min(id), max(id) FROM "shop"."outbox";
SELECT max(id) FROM "shop"."outbox_held";
SELECT max(id) FROM "shop"."outbox_scheduled";
SELECT w.id FROM (SELECT id FROM "shop"."outbox_held" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop"."outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N;
SELECT w.id FROM (SELECT id FROM "shop"."outbox_scheduled" ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM "shop"."outbox" o WHERE o.id = w.id) IS NOT NULL LIMIT N;
SELECT reused_ids_to FROM "shop"."outbox_lanes" WHERE lane = N;

-- Reporting in, and leasing a lane

SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT lane, CASE WHEN expires_at > (date_part('epoch', statement_timestamp()) * N)::bigint THEN owner END FROM "shop"."outbox_lanes";
SELECT name FROM "shop"."outbox_relays" WHERE expires_at > (date_part('epoch', statement_timestamp()) * N)::bigint;
SELECT N - (SELECT count(*) FROM "shop"."outbox_settings"), coalesce(max(lane_count), N) - count(*) FROM "shop"."outbox_lanes";
UPDATE "shop"."outbox_relays" SET expires_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N WHERE name = $N;
INSERT INTO "shop"."outbox_relays" (name, expires_at) VALUES ($N, (date_part('epoch', statement_timestamp()) * N)::bigint + N);
SELECT name FROM "shop"."outbox_relays" WHERE expires_at < (date_part('epoch', statement_timestamp()) * N)::bigint - N ORDER BY name LIMIT N;
SELECT lane FROM "shop"."outbox_lanes" WHERE lane = ANY('{N}'::bigint[]) AND (owner IS NULL OR owner = $N OR expires_at <= (date_part('epoch', statement_timestamp()) * N)::bigint) ORDER BY lane LIMIT N FOR UPDATE SKIP LOCKED;
UPDATE "shop"."outbox_lanes" SET fence = CASE WHEN fence < (date_part('epoch', statement_timestamp()) * N)::bigint THEN (date_part('epoch', statement_timestamp()) * N)::bigint ELSE fence + N END, owner = $N, expires_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N WHERE lane = ANY('{N}'::bigint[]);
WITH RECURSIVE hop (name) AS (SELECT (SELECT o.awaits FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT N) UNION ALL SELECT (SELECT o.awaits FROM "shop"."outbox_held" o WHERE o.awaits > hop.name ORDER BY o.awaits LIMIT N) FROM hop WHERE name IS NOT NULL) SELECT name FROM hop;
SELECT lane, fence, lane_count, (date_part('epoch', pg_postmaster_start_time()) * N)::bigint, source FROM "shop"."outbox_lanes", "shop"."outbox_settings" WHERE lane = ANY('{N}'::bigint[]) ORDER BY lane;

-- The first fetch, which finds an event for later

SELECT paused FROM "shop"."outbox_settings", "shop"."outbox_lanes" WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N;
SELECT o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type, o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version, CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.headers::text END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.payload::text END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.payload_bytes END, fate FROM (SELECT o.*, CASE WHEN o.deliver_at IS NOT NULL AND CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END > (date_part('epoch', statement_timestamp()) * N)::bigint THEN N WHEN (SELECT N FROM "shop"."outbox_held" h WHERE h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NULL THEN N WHEN (SELECT N FROM "shop"."outbox_held" h WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL THEN N ELSE N END AS fate, sum(size_bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size_bytes AS bytes_before FROM "shop"."outbox" o WHERE o.id >= least(-N::bigint) - N AND N = N AND NOT (N = N) ORDER BY o.id LIMIT N) o WHERE bytes_before < N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.due_at <= (date_part('epoch', statement_timestamp()) * N)::bigint AND N = N AND NOT (N = N) ORDER BY o.due_at LIMIT N;
SELECT o.id, o.size_bytes FROM "shop"."outbox_scheduled" o WHERE o.due_at <= (date_part('epoch', statement_timestamp()) * N)::bigint AND N = N ORDER BY o.due_at, o.id LIMIT N;
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) FROM (SELECT DISTINCT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM "shop"."outbox" o WHERE o.id >= least(-N::bigint) - N AND N = N AND NOT (N = N) ORDER BY o.id LIMIT N) r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop"."outbox_held" h WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) END IS NOT NULL AND (SELECT max(id) FROM "shop"."outbox_held") IS NOT NULL LIMIT N;
SELECT (SELECT N FROM pg_sequence WHERE seqrelid = '"shop"."outbox_id_seq"'::regclass AND (seqcache <> N OR seqincrement < N OR seqcycle)), (SELECT reused_ids_to FROM "shop"."outbox_lanes" WHERE lane = N), (SELECT max(id) FROM "shop"."outbox_held"), (SELECT max(id) FROM "shop"."outbox_scheduled"), (SELECT max(id) FROM "shop"."outbox" WHERE id > (SELECT last_value - (NOT is_called)::int FROM "shop"."outbox_id_seq"));
SELECT * FROM (VALUES ((SELECT last_value - (NOT is_called)::int FROM "shop"."outbox_id_seq"))) v;
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, (SELECT max(id) FROM "shop"."outbox" WHERE id > N);
SELECT unnest(coalesce(array_agg(transactionid::text::bigint) FILTER (WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'), ARRAY[NULL::bigint])) FROM pg_locks GROUP BY virtualtransaction HAVING bool_or(relation = '"shop"."outbox_id_seq"'::regclass AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
SELECT (SELECT retention_seconds FROM "shop"."outbox_settings") FROM "shop"."outbox_lanes" WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N FOR UPDATE;
UPDATE "shop"."outbox_lanes" SET expires_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N;
WITH deleted AS (DELETE FROM "shop"."outbox" AS o WHERE o.id = ANY('{N}'::bigint[]) RETURNING o.*), inserted AS (INSERT INTO "shop"."outbox_scheduled" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, due_at) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END FROM deleted o RETURNING N) SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted);

-- Settling, holding and waking

SELECT (SELECT retention_seconds FROM "shop"."outbox_settings") FROM "shop"."outbox_lanes" WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N FOR UPDATE;
UPDATE "shop"."outbox_lanes" SET expires_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N;
WITH deleted AS (DELETE FROM "shop"."outbox" AS o WHERE o.id = ANY('{N}'::bigint[]) AND CASE WHEN o.id::text || ' ' || o.event_id = ANY($N) THEN true END AND N = N RETURNING o.*), inserted AS (INSERT INTO "shop"."outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', N FROM deleted o RETURNING N) SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted);
WITH deleted AS (DELETE FROM "shop"."outbox" AS o WHERE o.id = ANY('{N}'::bigint[]) RETURNING o.*), inserted AS (INSERT INTO "shop"."outbox_held" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'waiting' FROM deleted o RETURNING N) SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted);
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) FROM (SELECT DISTINCT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[])) r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop"."outbox_held" h WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) END IS NOT NULL;
UPDATE "shop"."outbox_held" AS o SET due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, awaits = NULL, state = 'ready' WHERE o.id = ANY('{N}'::bigint[]);
UPDATE "shop"."outbox_held" AS o SET changed_at = (date_part('epoch', statement_timestamp()) * N)::bigint, state = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN $N END, due_at = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN (date_part('epoch', statement_timestamp()) * N)::bigint + $N END, awaits = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN $N END, attempts = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN $N END, rejections = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN $N END, last_error = CASE WHEN o.id = ANY('{N}'::bigint[]) THEN $N END WHERE o.id = ANY('{N}'::bigint[]) AND o.state <> 'waiting';
SELECT o.id FROM "shop"."outbox_held" o WHERE o.awaits = $N AND N = N ORDER BY o.changed_at LIMIT N;
UPDATE "shop"."outbox_held" AS o SET due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, awaits = NULL, state = 'retrying' WHERE o.id = ANY('{N}'::bigint[]);
SELECT count(*), max(id) FROM (SELECT id, state, aggregate_type, aggregate_id FROM "shop"."outbox_held" WHERE N = N ORDER BY id LIMIT N) o;
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) FROM (SELECT DISTINCT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT id, state, aggregate_type, aggregate_id FROM "shop"."outbox_held" WHERE N = N ORDER BY id LIMIT N) o WHERE state = 'waiting' AND N = N) r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop"."outbox_held" h WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) END IS NOT NULL;

-- Settling a held event

SELECT (SELECT retention_seconds FROM "shop"."outbox_settings") FROM "shop"."outbox_lanes" WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N FOR UPDATE;
UPDATE "shop"."outbox_lanes" SET expires_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N;
WITH deleted AS (DELETE FROM "shop"."outbox" AS o WHERE o.id = ANY('{N}'::bigint[]) AND CASE WHEN o.id::text || ' ' || o.event_id = ANY($N) THEN true END AND N = N RETURNING o.*), inserted AS (INSERT INTO "shop"."outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', N FROM deleted o RETURNING N) SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted);
SELECT o.id, CASE WHEN o.state <> 'waiting' THEN o.id END FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]) AND CASE WHEN o.id::text || ' ' || o.event_id = ANY($N) THEN true END AND N = N;
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id = ANY('{N}'::bigint[])) ORDER BY f.id + N LIMIT N) FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);
UPDATE "shop"."outbox_held" AS o SET due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, awaits = NULL, state = 'ready' WHERE o.id = ANY('{N}'::bigint[]);
WITH deleted AS (DELETE FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]) RETURNING o.*), inserted AS (INSERT INTO "shop"."outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', o.attempts + N FROM deleted o RETURNING N) SELECT (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted);

-- Stopping

UPDATE "shop"."outbox_lanes" SET owner = NULL, expires_at = N, fence = fence + N WHERE lane = N AND fence = N AND (date_part('epoch', pg_postmaster_start_time()) * N)::bigint = N;
DELETE FROM "shop"."outbox_relays" WHERE name = $N;
UPDATE "shop"."outbox_lanes" SET owner = NULL, expires_at = N, fence = fence + N WHERE owner = $N;

