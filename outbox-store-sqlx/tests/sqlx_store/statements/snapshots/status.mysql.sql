-- status

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
SELECT name FROM `shop`.`outbox_relays` WHERE expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) ORDER BY name;
SELECT CASE WHEN expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN owner END AS owner FROM `shop`.`outbox_lanes` ORDER BY lane;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN N END AS flagged, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS due_since FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN o.state = 'dead' THEN N END AS flagged, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS due_since FROM `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*) AS rows_read, count(flagged) AS rows_flagged, min(id) AS first_id, max(id) AS last_id, (SELECT o.id FROM `shop`.`outbox_scheduled` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N) AS highest_id, min(due_since) AS due_since FROM (SELECT o.id, CASE WHEN N = N THEN N END AS flagged, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS due_since FROM `shop`.`outbox_scheduled` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT min(due_at) FROM `shop`.`outbox_scheduled`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));

-- relay --drain

SELECT paused, coalesce((SELECT N FROM `shop`.`outbox` o WHERE coalesce(CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED), N) <= TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) ORDER BY o.id DESC LIMIT N), CASE WHEN (SELECT N FROM `shop`.`outbox_held` o WHERE o.due_at IS NOT NULL ORDER BY o.due_at LIMIT N) = N AND (SELECT count(*) FROM (SELECT DISTINCT o.awaits FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL) d) < N THEN N END, (SELECT N FROM `shop`.`outbox_scheduled` o WHERE o.due_at <= TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) ORDER BY o.due_at LIMIT N), N) AS any_due, coalesce((SELECT N FROM `shop`.`outbox_held` o ORDER BY o.id DESC LIMIT N), N) AS any_held FROM `shop`.`outbox_settings`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT count(*) FROM `shop`.`outbox_held`;
SELECT count(*) FROM `shop`.`outbox_held` WHERE state = 'dead';
SELECT f.destination, max(f.failed_at) AS failed_at FROM (SELECT o.awaits AS destination, CRC32(o.aggregate_id) % (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lane, max(o.changed_at) AS failed_at FROM `shop`.`outbox_held` o WHERE o.awaits IS NOT NULL GROUP BY N, N) f JOIN `shop`.`outbox_lanes` l ON l.lane = f.lane GROUP BY f.destination, l.owner;
SELECT min(CASE WHEN attempts > rejections THEN coalesce(changed_at, N) ELSE N END) FROM `shop`.`outbox_held` WHERE due_at IS NOT NULL;
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id FROM `shop`.`outbox_held` ORDER BY id LIMIT N) p WHERE state = 'waiting') r) o WHERE CASE WHEN NOT (coalesce((SELECT h.state FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N), 'waiting') <> 'waiting') THEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) END IS NOT NULL LIMIT N;
SELECT count(*) FROM `shop`.`outbox`;

-- configure --source

SELECT N FROM `shop`.`outbox_history` LIMIT N;
SELECT N FROM `shop`.`outbox_lanes` WHERE fence >= N LIMIT N;
SELECT CAST(auto_increment AS SIGNED) - N AS id FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT id FROM `shop`.`outbox_settings` FOR UPDATE;
SELECT fence FROM `shop`.`outbox_lanes` ORDER BY lane FOR UPDATE;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
UPDATE `shop`.`outbox_settings` SET source = ?, retention_seconds = N, archive = N;
DELETE FROM `shop`.`outbox_lanes` WHERE lane <> N;
UPDATE `shop`.`outbox_lanes` SET lane_count = N, fence = N, owner = NULL, expires_at = N WHERE lane = N;

-- pause

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
UPDATE `shop`.`outbox_settings` SET paused = N;

