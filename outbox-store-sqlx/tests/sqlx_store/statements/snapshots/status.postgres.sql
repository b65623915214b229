-- status

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes") AS lanes, paused, archive FROM "shop"."outbox_settings";
SELECT name FROM "shop"."outbox_relays" WHERE expires_at > (date_part('epoch', statement_timestamp()) * N)::bigint ORDER BY name;
SELECT CASE WHEN expires_at > (date_part('epoch', statement_timestamp()) * N)::bigint THEN owner END AS owner FROM "shop"."outbox_lanes" ORDER BY lane;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop"."outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END > (date_part('epoch', statement_timestamp()) * N)::bigint THEN N END AS flagged, CASE WHEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END > CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END THEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END ELSE CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END END AS due_since FROM "shop"."outbox" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop"."outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN o.state = 'dead' THEN N END AS flagged, CASE WHEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END > CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END THEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END ELSE CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END END AS due_since FROM "shop"."outbox_held" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM "shop"."outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN N = N THEN N END AS flagged, CASE WHEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END > CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END THEN CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END ELSE CASE WHEN o.created_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.created_at), -Ne12::float8), Ne12::float8) * N)::bigint END END AS due_since FROM "shop"."outbox_scheduled" o WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT min(due_at) FROM "shop"."outbox_scheduled";
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint;

-- relay --drain

SELECT paused, coalesce((SELECT N FROM "shop"."outbox" o WHERE coalesce(CASE WHEN o.deliver_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.deliver_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N) <= (date_part('epoch', statement_timestamp()) * N)::bigint ORDER BY o.id DESC LIMIT N), CASE WHEN (SELECT N FROM "shop"."outbox_held" o WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT N) = N AND (SELECT count(*) FROM (WITH RECURSIVE hop (name) AS (SELECT (SELECT o.awaits FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL ORDER BY o.awaits LIMIT N) UNION ALL SELECT (SELECT o.awaits FROM "shop"."outbox_held" o WHERE o.awaits > hop.name ORDER BY o.awaits LIMIT N) FROM hop WHERE name IS NOT NULL) SELECT name FROM hop) d) < N THEN N END, (SELECT N FROM "shop"."outbox_scheduled" o WHERE o.due_at <= (date_part('epoch', statement_timestamp()) * N)::bigint ORDER BY o.due_at LIMIT N), N) AS any_due, coalesce((SELECT N FROM "shop"."outbox_held" o ORDER BY o.id DESC LIMIT N), N) AS any_held FROM "shop"."outbox_settings";
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint;
SELECT count(*) FROM "shop"."outbox_held";
SELECT count(*) FROM "shop"."outbox_held" WHERE state = 'dead';
SELECT f.destination, max(f.failed_at) AS failed_at FROM (SELECT o.awaits AS destination, (hashtext(o.aggregate_id) & N) % (SELECT count(*) FROM "shop"."outbox_lanes") AS lane, max(o.changed_at) AS failed_at FROM "shop"."outbox_held" o WHERE o.awaits IS NOT NULL GROUP BY N, N) f JOIN "shop"."outbox_lanes" l ON l.lane = f.lane GROUP BY f.destination, l.owner;
SELECT min(CASE WHEN attempts > rejections THEN coalesce(changed_at, N) ELSE N END) FROM "shop"."outbox_held" WHERE due_at IS NOT NULL;
SELECT (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) AS id FROM (SELECT DISTINCT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id FROM "shop"."outbox_held" ORDER BY id LIMIT N) p WHERE state = 'waiting') r) o WHERE CASE WHEN NOT ((SELECT N FROM "shop"."outbox_held" h WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM "shop"."outbox_held" f WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.id + N LIMIT N) END IS NOT NULL LIMIT N;
SELECT count(*) FROM "shop"."outbox";

-- configure --source

SELECT N FROM "shop"."outbox_history" LIMIT N;
SELECT N FROM "shop"."outbox_lanes" WHERE fence >= N LIMIT N;
SELECT last_value - (NOT is_called)::int AS id FROM "shop"."outbox_id_seq";
SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT id FROM "shop"."outbox_settings" FOR UPDATE;
SELECT fence FROM "shop"."outbox_lanes" ORDER BY lane FOR UPDATE;
SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes") AS lanes, paused, archive FROM "shop"."outbox_settings";
UPDATE "shop"."outbox_settings" SET source = $N, retention_seconds = N, archive = N;
DELETE FROM "shop"."outbox_lanes" WHERE lane <> N;
UPDATE "shop"."outbox_lanes" SET lane_count = N, fence = N, owner = NULL, expires_at = N WHERE lane = N;

-- pause

SELECT N FROM pg_class WHERE oid = to_regclass('"shop"."outbox_migrations"');
SELECT version, breaking FROM "shop"."outbox_migrations";
SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes") AS lanes, paused, archive FROM "shop"."outbox_settings";
UPDATE "shop"."outbox_settings" SET paused = N;

