-- replay, with every filter

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N), o.aggregate_id, CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND o.state = 'published' AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) AND o.event_type = (SELECT convert_from(decode('Ne676564', 'hex'), 'UTF8')) AND o.aggregate_type = (SELECT convert_from(decode('Nf72646572', 'hex'), 'UTF8')) AND o.aggregate_id = (SELECT convert_from(decode('N', 'hex'), 'UTF8')) AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N;
SELECT N FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND N = N LIMIT N;
SELECT N;
SELECT ((pg_relation_size('"shop"."outbox_history_N"') / current_setting('block_size')::bigint) << N) - N, pg_relation_filenode('"shop"."outbox_history_N"')::bigint;
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N) FROM "shop"."outbox_history" o WHERE (o.week = N AND o.ctid = ANY('{"(N)"}'::tid[])) AND o.id = ANY('{N}'::bigint[]);
INSERT INTO "shop"."outbox" (event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at) SELECT event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at FROM (SELECT id, settled_at, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, (SELECT convert_from(decode('N', 'hex'), 'UTF8')) AS destination, message_key, to_timestamp(((date_part('epoch', statement_timestamp()) * N)::bigint - N) / N.N) AS deliver_at, created_at FROM "shop"."outbox_history" o WHERE (o.week = N AND o.ctid = ANY('{"(N)"}'::tid[])) AND o.id = ANY('{N}'::bigint[])) o ORDER BY o.id, o.settled_at;

-- configure --retention 0 --dry-run

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes"), paused, archive FROM "shop"."outbox_settings";
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint;
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N) FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N AND (o.state <> 'discarded' OR CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N);
SELECT N FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N LIMIT N;
SELECT N;
SELECT ((pg_relation_size('"shop"."outbox_history_N"') / current_setting('block_size')::bigint) << N) - N, pg_relation_filenode('"shop"."outbox_history_N"')::bigint;

-- cleanup --archive

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT id FROM "shop"."outbox_settings" FOR UPDATE;
SELECT fence FROM "shop"."outbox_lanes" ORDER BY lane FOR UPDATE;
SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes"), paused, archive FROM "shop"."outbox_settings";
UPDATE "shop"."outbox_settings" SET source = $N, retention_seconds = N, archive = N;
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint;
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N) FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N;
SELECT N FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N LIMIT N;
SELECT N;
SELECT ((pg_relation_size('"shop"."outbox_history_N"') / current_setting('block_size')::bigint) << N) - N, pg_relation_filenode('"shop"."outbox_history_N"')::bigint;
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N), o.id, o.state, CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, o.attempts, o.reason, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.payload::text, o.payload_bytes, o.content_type, o.schema_version, o.aggregate_version, o.correlation_id, o.causation_id, o.headers::text, o.destination, o.message_key, CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END, CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END FROM "shop"."outbox_history" o WHERE (o.week = N AND o.ctid = ANY('{"(N)"}'::tid[])) AND o.id = ANY('{N}'::bigint[]) ORDER BY o.id;
SELECT o.week, o.ctid::text, o.id, o.event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N), coalesce(o.size_bytes, N) FROM "shop"."outbox_history" o WHERE (o.week = N AND o.ctid = ANY('{"(N)"}'::tid[])) AND o.id = ANY('{N}'::bigint[]);
DELETE FROM "shop"."outbox_history" AS o WHERE (o.week = N AND o.ctid = ANY('{"(N)"}'::tid[])) AND o.id = ANY('{N}'::bigint[]);

