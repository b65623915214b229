-- the guards alone

INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'a', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N));
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'b', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N)) ON CONFLICT DO NOTHING;
INSERT INTO "shop"."inbox_versions" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
UPDATE "shop"."inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
SAVEPOINT inbox_intact;

-- the loop starts

SELECT (row_security_active('"shop"."inbox"') OR row_security_active('"shop"."inbox_versions"') OR row_security_active('"shop"."inbox_holds"') OR row_security_active('"shop"."inbox_parked"'))::int LIMIT N;
INSERT INTO "shop"."inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!oldest-marker') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker' LIMIT N FOR UPDATE;
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint AS now, min(CASE WHEN applied_at IS NOT NULL THEN (least(greatest(date_part('epoch', applied_at), -Ne12::float8), Ne12::float8) * N)::bigint END) AS tables_created_at FROM "shop"."inbox_migrations";
SELECT handled_at FROM "shop"."inbox" WHERE consumer = 'billing' ORDER BY handled_at LIMIT N;
UPDATE "shop"."inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker';

-- the loop handles an event, and then a copy of it

SET LOCAL statement_timeout = 'Ns';
SET LOCAL idle_in_transaction_session_timeout = 'Ns';
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'c', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N));
SELECT (row_security_active('"shop"."inbox"') OR row_security_active('"shop"."inbox_versions"') OR row_security_active('"shop"."inbox_holds"') OR row_security_active('"shop"."inbox_parked"'))::int AS has_row_security, (SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through') AS deleted_through, (SELECT N FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x') AS has_queue LIMIT N;
SAVEPOINT inbox_intact;
ROLLBACK;
UPDATE "shop"."inbox" SET handled_at = N WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'c' AND handled_at < N;

-- the loop parks a message

INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
SELECT N FROM "shop"."inbox_parked" WHERE event_id = 'd' AND consumer = 'billing' AND aggregate_key = 'shop,order,x' AND source = 'shop';
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'd', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N)) ON CONFLICT DO NOTHING;
DELETE FROM "shop"."inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'd';
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
INSERT INTO "shop"."inbox_parked" (parked_at, body_bytes, consumer, aggregate_key, kept_under, kept_from, source, event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body) VALUES ((date_part('epoch', statement_timestamp()) * N)::bigint, N, 'billing', 'shop,order,x', NULL, NULL, 'shop', 'd', 'paid', 'order', 'x', $N, $N, $N);
SELECT id FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop"."inbox_parked" SET reason = $N WHERE id = N;
UPDATE "shop"."inbox_holds" SET head = N, due_at = (date_part('epoch', statement_timestamp()) * N)::bigint + NULL, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';

-- the loop handles a batch: a copy, an event behind a parked one, and a new one

SET LOCAL statement_timeout = 'Ns';
SET LOCAL idle_in_transaction_session_timeout = 'Ns';
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) SELECT 'billing', source, event_id, greatest((SELECT (date_part('epoch', statement_timestamp()) * N)::bigint), stored_at) FROM (VALUES ('shop', 'c', N), ('shop', 'f', N), ('shop', 'g', N)) listed (source, event_id, stored_at) ON CONFLICT DO NOTHING RETURNING source, event_id;
SELECT (row_security_active('"shop"."inbox"') OR row_security_active('"shop"."inbox_versions"') OR row_security_active('"shop"."inbox_holds"') OR row_security_active('"shop"."inbox_parked"'))::int AS has_row_security, (SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through') AS deleted_through, (SELECT N FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x') AS has_queue LIMIT N;
SELECT aggregate_key FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key IN ('shop,order,x', 'shop,order,x', 'shop,order,y') LIMIT N;
UPDATE "shop"."inbox" SET handled_at = N WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'c' AND handled_at < N; DELETE FROM "shop"."inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'f';
SAVEPOINT inbox_intact;

-- the loop keeps a message that has no handler

INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
SELECT N FROM "shop"."inbox_parked" WHERE event_id = 'e' AND consumer = 'billing' AND aggregate_key = 'shop,order,x' AND source = 'shop';
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'e', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N)) ON CONFLICT DO NOTHING;
DELETE FROM "shop"."inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'e';
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
SELECT N FROM "shop"."inbox_parked" WHERE event_id = 'e' AND consumer = 'billing' AND aggregate_key = '!unhandled' AND source = 'shop';
INSERT INTO "shop"."inbox_parked" (parked_at, body_bytes, consumer, aggregate_key, kept_under, kept_from, source, event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body) VALUES ((date_part('epoch', statement_timestamp()) * N)::bigint, N, 'billing', '!unhandled', '!unhandled', 'shop,order,x', 'shop', 'e', 'paid', 'order', 'x', $N, $N, $N);

-- inbox list

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.consumer = 'billing' AND CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END = N AND p.id > N ORDER BY p.id LIMIT N;
SELECT count(*) FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%';
SELECT consumer, state, event_type, count(*) AS count FROM (SELECT p.consumer, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state, p.event_type FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' ORDER BY p.id DESC LIMIT N) newest GROUP BY consumer, state, event_type ORDER BY consumer, state, event_type;

-- inbox show

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id IN (N) ORDER BY p.id DESC;
SELECT body_bytes, kept_under, envelope, body FROM "shop"."inbox_parked" WHERE id = $N LIMIT N;

-- inbox retry

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id > N ORDER BY p.id LIMIT N;
INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
SELECT id FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop"."inbox_holds" SET head = N, due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
UPDATE "shop"."inbox_parked" SET aggregate_key = kept_from WHERE id = N AND aggregate_key = kept_under;

-- the loop resumes a head, fails, and defers it

SELECT aggregate_key FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND due_at <= (date_part('epoch', statement_timestamp()) * N)::bigint ORDER BY due_at LIMIT N;
SELECT (SELECT count(*) FROM (SELECT N FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND due_at IS NULL LIMIT N) a) + (SELECT count(*) FROM (SELECT N FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = '!too-old' LIMIT N) b) AS stuck;
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint - parked_at AS age FROM "shop"."inbox_parked" WHERE id = (SELECT head FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND head IS NOT NULL ORDER BY consumer, head LIMIT N);
SET LOCAL statement_timeout = 'Ns';
SET LOCAL idle_in_transaction_session_timeout = 'Ns';
SELECT (row_security_active('"shop"."inbox"') OR row_security_active('"shop"."inbox_versions"') OR row_security_active('"shop"."inbox_holds"') OR row_security_active('"shop"."inbox_parked"'))::int LIMIT N;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' AND due_at + N <= (date_part('epoch', statement_timestamp()) * N)::bigint LIMIT N FOR UPDATE SKIP LOCKED;
SELECT body_bytes, kept_under, envelope, body FROM "shop"."inbox_parked" WHERE id = $N LIMIT N;
DELETE FROM "shop"."inbox_parked" WHERE id = N;
SELECT id FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop"."inbox_holds" SET head = N, due_at = (date_part('epoch', statement_timestamp()) * N)::bigint, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
ROLLBACK;
INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
UPDATE "shop"."inbox_parked" SET reason = $N WHERE id = N;
UPDATE "shop"."inbox_holds" SET head = N, due_at = (date_part('epoch', statement_timestamp()) * N)::bigint + N, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';

-- the loop keeps a retried message again

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END = N AND p.id > N ORDER BY p.id LIMIT N;
INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
UPDATE "shop"."inbox_parked" SET aggregate_key = kept_under WHERE id = N AND aggregate_key = kept_from;

-- inbox discard

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id IN (N) ORDER BY p.id DESC;
INSERT INTO "shop"."inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N FOR UPDATE;
DELETE FROM "shop"."inbox_parked" WHERE id = N;
SELECT id FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
DELETE FROM "shop"."inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'd', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N)) ON CONFLICT DO NOTHING;
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop"."inbox_parked" p LEFT JOIN "shop"."inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id < N ORDER BY p.id DESC LIMIT N;
DELETE FROM "shop"."inbox_parked" WHERE id = N AND aggregate_key = kept_under;
INSERT INTO "shop"."inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'e', greatest((date_part('epoch', statement_timestamp()) * N)::bigint, N)) ON CONFLICT DO NOTHING;

-- cleaning up

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."inbox_migrations"');
SELECT version, breaking FROM "shop"."inbox_migrations";
SELECT (SELECT count(*) FROM (SELECT N FROM "shop"."inbox" WHERE consumer = 'billing' AND handled_at < (date_part('epoch', statement_timestamp()) * N)::bigint - N LIMIT N) expired) AS expired, coalesce((SELECT N FROM "shop"."inbox" WHERE consumer = 'billing' LIMIT N), (SELECT N FROM "shop"."inbox_versions" WHERE consumer = 'billing' LIMIT N), N) AS is_known;
SELECT id FROM (SELECT id, parked_at FROM "shop"."inbox_parked" WHERE consumer = 'billing' AND aggregate_key = '!unhandled' ORDER BY consumer, aggregate_key, id LIMIT N) oldest WHERE parked_at < (date_part('epoch', statement_timestamp()) * N)::bigint - N;
INSERT INTO "shop"."inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!oldest-marker') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker' LIMIT N FOR UPDATE;
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint AS now, min(CASE WHEN applied_at IS NOT NULL THEN (least(greatest(date_part('epoch', applied_at), -Ne12::float8), Ne12::float8) * N)::bigint END) AS tables_created_at FROM "shop"."inbox_migrations";
SELECT handled_at FROM "shop"."inbox" WHERE consumer = 'billing' ORDER BY handled_at LIMIT N;
INSERT INTO "shop"."inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!markers-deleted-through') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop"."inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through' LIMIT N FOR UPDATE;
UPDATE "shop"."inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
DELETE FROM "shop"."inbox" WHERE ctid = ANY(ARRAY(SELECT ctid FROM "shop"."inbox" WHERE consumer = 'billing' AND handled_at <= N ORDER BY handled_at LIMIT N FOR UPDATE SKIP LOCKED));
UPDATE "shop"."inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker';
SELECT aggregate_key, head FROM "shop"."inbox_holds" h WHERE consumer = 'billing' AND due_at IS NULL AND (SELECT p.id FROM "shop"."inbox_parked" p WHERE p.id = h.head) IS NULL LIMIT N;

