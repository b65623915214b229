-- held retry --all

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT o.id FROM "shop"."outbox_held" o WHERE o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N;
SELECT id FROM "shop"."outbox_settings" FOR UPDATE;
SELECT fence FROM "shop"."outbox_lanes" ORDER BY lane FOR UPDATE;
SELECT o.id, o.size_bytes FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]) AND o.state <> 'waiting' AND N = N;
UPDATE "shop"."outbox_held" AS o SET due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, awaits = NULL, state = 'retrying', rejections = N WHERE o.id = ANY('{N}'::bigint[]);

-- held list, with every filter

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT o.id FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) AND o.event_type = (SELECT convert_from(decode('Ne676564', 'hex'), 'UTF8')) AND o.aggregate_type = (SELECT convert_from(decode('Nf72646572', 'hex'), 'UTF8')) AND o.aggregate_id = (SELECT convert_from(decode('N', 'hex'), 'UTF8')) AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N AND o.state = 'retrying' AND strpos(o.last_error, (SELECT convert_from(decode('Ne6f', 'hex'), 'UTF8'))) > N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) AND o.event_type = (SELECT convert_from(decode('Ne676564', 'hex'), 'UTF8')) AND o.aggregate_type = (SELECT convert_from(decode('Nf72646572', 'hex'), 'UTF8')) AND o.aggregate_id = (SELECT convert_from(decode('N', 'hex'), 'UTF8')) AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N AND CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N AND o.state = 'retrying' AND strpos(o.last_error, (SELECT convert_from(decode('Ne6f', 'hex'), 'UTF8'))) > N ORDER BY o.due_at LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id + N FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);

-- held list --summary

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop"."outbox_held" o WHERE o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N) s GROUP BY state, awaits, cause;

-- held show

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT o.id FROM "shop"."outbox_held" o WHERE o.state = 'dead' AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd31', 'hex'), 'UTF8'))) ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd31', 'hex'), 'UTF8'))) ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd31', 'hex'), 'UTF8'))) ORDER BY o.due_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE N = N AND o.event_id IN ((SELECT convert_from(decode('Nd31', 'hex'), 'UTF8'))) ORDER BY o.id LIMIT N;
SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = (SELECT aggregate_type FROM "shop"."outbox_held" WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM "shop"."outbox_held" WHERE id = N) AND f.state <> 'waiting';
SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = (SELECT aggregate_type FROM "shop"."outbox_held" WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM "shop"."outbox_held" WHERE id = N) AND f.state = 'waiting' ORDER BY f.id + N LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id + N FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);

-- held discard

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT o.id FROM "shop"."outbox_held" o WHERE o.state = 'dead' AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8'))) ORDER BY o.due_at LIMIT N;
SELECT id FROM "shop"."outbox_settings" FOR UPDATE;
SELECT fence FROM "shop"."outbox_lanes" ORDER BY lane FOR UPDATE;
SELECT o.id, o.size_bytes FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]) AND o.state <> 'waiting' AND N = N AND o.event_id IN ((SELECT convert_from(decode('Nd30', 'hex'), 'UTF8')));
SELECT o.id, CASE WHEN o.state = 'waiting' THEN N ELSE N END AS is_head FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]) AND o.state <> 'waiting';
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id = ANY('{N}'::bigint[])) ORDER BY f.id + N LIMIT N) AS id FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);
UPDATE "shop"."outbox_held" AS o SET due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, awaits = NULL, state = 'ready' WHERE o.id = ANY('{N}'::bigint[]);
INSERT INTO "shop"."outbox_history" (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts, reason) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'discarded', o.attempts, coalesce($N, o.last_error) FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);
DELETE FROM "shop"."outbox_held" AS o WHERE o.id = ANY('{N}'::bigint[]);

