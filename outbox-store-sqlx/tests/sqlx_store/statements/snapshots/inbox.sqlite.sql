-- the guards alone

INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'a', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N));
SAVEPOINT inbox_intact;
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'b', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
INSERT INTO "shop_inbox_versions" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
UPDATE "shop_inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
RELEASE SAVEPOINT inbox_intact;

-- the loop starts

SELECT N LIMIT N;
INSERT INTO "shop_inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!oldest-marker') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker' LIMIT N;
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) AS now, min((CAST(round((julianday(applied_at, 'auto') - N.N) * N) AS INTEGER) * N)) AS tables_created_at FROM "shop_inbox_migrations";
SELECT handled_at FROM "shop_inbox" WHERE consumer = 'billing' ORDER BY handled_at LIMIT N;
UPDATE "shop_inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker';

-- the loop handles an event, and then a copy of it

INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'c', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N));
SAVEPOINT inbox_intact;
SELECT N AS has_row_security, (SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through') AS deleted_through, (SELECT N FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x') AS has_queue LIMIT N;
RELEASE SAVEPOINT inbox_intact;
ROLLBACK;
UPDATE "shop_inbox" SET handled_at = N WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'c' AND handled_at < N;

-- the loop parks a message

INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
SELECT N FROM "shop_inbox_parked" WHERE event_id = 'd' AND consumer = 'billing' AND aggregate_key = 'shop,order,x' AND source = 'shop';
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'd', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
DELETE FROM "shop_inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'd';
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
INSERT INTO "shop_inbox_parked" (parked_at, body_bytes, consumer, aggregate_key, kept_under, kept_from, source, event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body) VALUES ((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N, 'billing', 'shop,order,x', NULL, NULL, 'shop', 'd', 'paid', 'order', 'x', ?, ?, ?);
SELECT id FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop_inbox_parked" SET reason = ? WHERE id = N;
UPDATE "shop_inbox_holds" SET head = N, due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + NULL, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';

-- the loop handles a batch: a copy, an event behind a parked one, and a new one

SAVEPOINT inbox_intact;
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'c', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)), ('billing', 'shop', 'f', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)), ('billing', 'shop', 'g', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N));
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'c', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'f', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'g', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
SELECT N AS has_row_security, (SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through') AS deleted_through, (SELECT N FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x') AS has_queue LIMIT N;
SELECT aggregate_key FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key IN ('shop,order,x', 'shop,order,x', 'shop,order,y') LIMIT N;
UPDATE "shop_inbox" SET handled_at = N WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'c' AND handled_at < N; DELETE FROM "shop_inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'f';
RELEASE SAVEPOINT inbox_intact;

-- the loop keeps a message that has no handler

INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
SELECT N FROM "shop_inbox_parked" WHERE event_id = 'e' AND consumer = 'billing' AND aggregate_key = 'shop,order,x' AND source = 'shop';
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'e', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
DELETE FROM "shop_inbox" WHERE consumer = 'billing' AND source = 'shop' AND event_id = 'e';
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
SELECT N FROM "shop_inbox_parked" WHERE event_id = 'e' AND consumer = 'billing' AND aggregate_key = '!unhandled' AND source = 'shop';
INSERT INTO "shop_inbox_parked" (parked_at, body_bytes, consumer, aggregate_key, kept_under, kept_from, source, event_id, event_type, aggregate_type, aggregate_id, reason, envelope, body) VALUES ((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N, 'billing', '!unhandled', '!unhandled', 'shop,order,x', 'shop', 'e', 'paid', 'order', 'x', ?, ?, ?);

-- inbox list

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.consumer = 'billing' AND CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END = N AND p.id > N ORDER BY p.id LIMIT N;
SELECT count(*) FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%';
SELECT consumer, state, event_type, count(*) AS count FROM (SELECT p.consumer, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state, p.event_type FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' ORDER BY p.id DESC LIMIT N) newest GROUP BY consumer, state, event_type ORDER BY consumer, state, event_type;

-- inbox show

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id IN (N) ORDER BY p.id DESC;
SELECT body_bytes, kept_under, envelope, body FROM "shop_inbox_parked" WHERE id = ? LIMIT N;

-- inbox retry

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id > N ORDER BY p.id LIMIT N;
INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
SELECT id FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop_inbox_holds" SET head = N, due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
UPDATE "shop_inbox_parked" SET aggregate_key = kept_from WHERE id = N AND aggregate_key = kept_under;

-- the loop resumes a head, fails, and defers it

SELECT aggregate_key FROM "shop_inbox_holds" WHERE consumer = 'billing' AND due_at <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) ORDER BY due_at LIMIT N;
SELECT (SELECT count(*) FROM (SELECT N FROM "shop_inbox_holds" WHERE consumer = 'billing' AND due_at IS NULL LIMIT N) a) + (SELECT count(*) FROM (SELECT N FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = '!too-old' LIMIT N) b) AS stuck;
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) - parked_at AS age FROM "shop_inbox_parked" WHERE id = (SELECT head FROM "shop_inbox_holds" WHERE consumer = 'billing' AND head IS NOT NULL ORDER BY consumer, head LIMIT N);
SAVEPOINT inbox_intact;
SELECT N LIMIT N;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' AND due_at + N <= (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) LIMIT N;
SELECT body_bytes, kept_under, envelope, body FROM "shop_inbox_parked" WHERE id = ? LIMIT N;
DELETE FROM "shop_inbox_parked" WHERE id = N;
SELECT id FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
UPDATE "shop_inbox_holds" SET head = N, due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
ROLLBACK;
INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
UPDATE "shop_inbox_parked" SET reason = ? WHERE id = N;
UPDATE "shop_inbox_holds" SET head = N, due_at = (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) + N, attempts = N, failures = N, timeouts = N WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';

-- the loop keeps a retried message again

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END = N AND p.id > N ORDER BY p.id LIMIT N;
INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
UPDATE "shop_inbox_parked" SET aggregate_key = kept_under WHERE id = N AND aggregate_key = kept_from;

-- inbox discard

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id IN (N) ORDER BY p.id DESC;
INSERT INTO "shop_inbox_holds" (consumer, aggregate_key) VALUES ('billing', 'shop,order,x') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT head, attempts, failures, timeouts FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' LIMIT N;
DELETE FROM "shop_inbox_parked" WHERE id = N;
SELECT id FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x' ORDER BY consumer, aggregate_key, id LIMIT N;
DELETE FROM "shop_inbox_holds" WHERE consumer = 'billing' AND aggregate_key = 'shop,order,x';
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'd', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;
SELECT p.id, p.consumer, coalesce(p.kept_from, p.aggregate_key) AS aggregate_key, p.source, p.event_id, p.event_type, p.aggregate_type, p.aggregate_id, p.reason, p.parked_at, p.body_bytes, h.attempts, CASE WHEN p.aggregate_key = '!too-old' THEN N WHEN p.aggregate_key = '!unhandled' THEN N WHEN h.head <> p.id THEN N WHEN h.due_at IS NOT NULL THEN N ELSE N END AS state FROM "shop_inbox_parked" p LEFT JOIN "shop_inbox_holds" h ON h.consumer = p.consumer AND h.aggregate_key = p.aggregate_key WHERE p.aggregate_key NOT LIKE '!piece-of-%' AND p.id < N ORDER BY p.id DESC LIMIT N;
DELETE FROM "shop_inbox_parked" WHERE id = N AND aggregate_key = kept_under;
INSERT INTO "shop_inbox" (consumer, source, event_id, handled_at) VALUES ('billing', 'shop', 'e', max((CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N), N)) ON CONFLICT DO NOTHING;

-- cleaning up

SELECT N FROM sqlite_master WHERE name = 'shop_inbox_migrations' COLLATE NOCASE;
SELECT version, breaking FROM "shop_inbox_migrations";
SELECT (SELECT count(*) FROM (SELECT N FROM "shop_inbox" WHERE consumer = 'billing' AND handled_at < (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) - N LIMIT N) expired) AS expired, coalesce((SELECT N FROM "shop_inbox" WHERE consumer = 'billing' LIMIT N), (SELECT N FROM "shop_inbox_versions" WHERE consumer = 'billing' LIMIT N), N) AS is_known;
SELECT id FROM (SELECT id, parked_at FROM "shop_inbox_parked" WHERE consumer = 'billing' AND aggregate_key = '!unhandled' ORDER BY consumer, aggregate_key, id LIMIT N) oldest WHERE parked_at < (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) - N;
INSERT INTO "shop_inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!oldest-marker') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker' LIMIT N;
SELECT (CAST(round((julianday('now') - N.N) * N) AS INTEGER) * N) AS now, min((CAST(round((julianday(applied_at, 'auto') - N.N) * N) AS INTEGER) * N)) AS tables_created_at FROM "shop_inbox_migrations";
SELECT handled_at FROM "shop_inbox" WHERE consumer = 'billing' ORDER BY handled_at LIMIT N;
INSERT INTO "shop_inbox_versions" (consumer, aggregate_key) VALUES ('billing', '!markers-deleted-through') ON CONFLICT (consumer, aggregate_key) DO UPDATE SET consumer = excluded.consumer;
SELECT version FROM "shop_inbox_versions" WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through' LIMIT N;
UPDATE "shop_inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!markers-deleted-through';
DELETE FROM "shop_inbox" WHERE rowid IN (SELECT rowid FROM "shop_inbox" WHERE consumer = 'billing' AND handled_at <= N ORDER BY handled_at LIMIT N);
UPDATE "shop_inbox_versions" SET version = N WHERE consumer = 'billing' AND aggregate_key = '!oldest-marker';
SELECT aggregate_key, head FROM "shop_inbox_holds" h WHERE consumer = 'billing' AND due_at IS NULL AND (SELECT p.id FROM "shop_inbox_parked" p WHERE p.id = h.head) IS NULL LIMIT N;

