-- cleanup

SELECT source, retention_seconds, (SELECT count(*) FROM "shop"."outbox_lanes") AS lanes, paused, archive FROM "shop"."outbox_settings";
SELECT (date_part('epoch', statement_timestamp()) * N)::bigint;
SELECT pg_relation_size(oid) FROM pg_class WHERE oid = '"shop"."outbox_history_N"'::regclass AND relispartition;
SELECT N FROM "shop"."outbox_history" WHERE week = N AND settled_at >= to_timestamp((N) / N.N) LIMIT N;
SET LOCAL lock_timeout = 'Nms'; LOCK TABLE "shop"."outbox_history_N" IN ACCESS EXCLUSIVE MODE;
TRUNCATE "shop"."outbox_history_N";
SELECT o.week AS row_partition, o.ctid::text AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END, N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N;
SELECT N FROM "shop"."outbox_history" o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END >= N LIMIT N;
SELECT N;
SELECT ((pg_relation_size('"shop"."outbox_history_N"') / current_setting('block_size')::bigint) << N) - N AS last_position, pg_relation_filenode('"shop"."outbox_history_N"')::bigint AS file_id;
DELETE FROM "shop"."outbox_history" AS o WHERE o.week = N AND o.ctid >= '(N)' AND o.ctid < '(N)' AND CASE WHEN o.settled_at IS NOT NULL THEN (least(greatest(date_part('epoch', o.settled_at), -Ne12::float8), Ne12::float8) * N)::bigint END < N;

