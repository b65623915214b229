-- doctor

SELECT N;
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_held';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_scheduled';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_history';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_settings';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_lanes';
SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_relays';
SELECT N FROM information_schema.statistics WHERE table_schema = 'shop' AND table_name = 'outbox_held' AND index_name = 'held_order';
SELECT N FROM information_schema.statistics WHERE table_schema = 'shop' AND table_name = 'outbox_held' AND index_name = 'held_heads';
SELECT N FROM information_schema.statistics WHERE table_schema = 'shop' AND table_name = 'outbox_held' AND index_name = 'held_due';
SELECT N FROM information_schema.statistics WHERE table_schema = 'shop' AND table_name = 'outbox_held' AND index_name = 'held_awaits';
SELECT N FROM information_schema.statistics WHERE table_schema = 'shop' AND table_name = 'outbox_scheduled' AND index_name = 'scheduled_due';
SELECT N - (SELECT count(*) FROM `shop`.`outbox_settings`) AS of_settings, coalesce(max(lane_count), N) - count(*) AS of_lanes FROM `shop`.`outbox_lanes`;
SELECT DISTINCT CONCAT('`', table_schema, '`.`', table_name, '`') AS quoted_name, character_set_name AS character_set FROM information_schema.columns WHERE table_schema = 'shop' AND table_name IN ('outbox', 'outbox_held', 'outbox_scheduled', 'outbox_history', 'outbox_settings', 'outbox_lanes', 'outbox_relays') AND character_set_name <> 'utf8mb4';
SELECT N FROM `shop`.`outbox_settings`;
SELECT CAST(auto_increment AS SIGNED) - N AS id FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox';
INSERT IGNORE INTO `shop`.`outbox` (event_id) SELECT event_id FROM `shop`.`outbox` WHERE N = N; INSERT IGNORE INTO `shop`.`outbox_held` (event_id) SELECT event_id FROM `shop`.`outbox_held` WHERE N = N; INSERT IGNORE INTO `shop`.`outbox_scheduled` (event_id) SELECT event_id FROM `shop`.`outbox_scheduled` WHERE N = N; INSERT IGNORE INTO `shop`.`outbox_history` (event_id) SELECT event_id FROM `shop`.`outbox_history` WHERE N = N; INSERT IGNORE INTO `shop`.`outbox_relays` (name) SELECT name FROM `shop`.`outbox_relays` WHERE N = N; UPDATE `shop`.`outbox_held` SET attempts = N WHERE N = N; UPDATE `shop`.`outbox_lanes` SET fence = N WHERE N = N; UPDATE `shop`.`outbox_relays` SET expires_at = N WHERE N = N; DELETE FROM `shop`.`outbox` WHERE N = N; DELETE FROM `shop`.`outbox_held` WHERE N = N; DELETE FROM `shop`.`outbox_scheduled` WHERE N = N; DELETE FROM `shop`.`outbox_history` WHERE N = N; DELETE FROM `shop`.`outbox_relays` WHERE N = N;
DELETE FROM `shop`.`outbox_history` WHERE N = N;
SELECT NULL AS is_disordered;
SELECT (SELECT min(id) FROM `shop`.`outbox`) AS lowest_pending, (SELECT max(id) FROM `shop`.`outbox`) AS highest_pending, (SELECT max(id) FROM `shop`.`outbox_held`) AS highest_held, (SELECT max(id) FROM `shop`.`outbox_scheduled`) AS highest_scheduled, coalesce((SELECT w.id FROM (SELECT id FROM `shop`.`outbox_held` ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM `shop`.`outbox` o WHERE o.id = w.id) IS NOT NULL LIMIT N), (SELECT w.id FROM (SELECT id FROM `shop`.`outbox_scheduled` ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM `shop`.`outbox` o WHERE o.id = w.id) IS NOT NULL LIMIT N)) AS used_twice, NULL AS backlog_ends_at, reused_ids_to AS recorded_to, reused_ids_after AS recorded_after FROM (SELECT max(reused_ids_to) AS reused_ids_to, max(reused_ids_after) AS reused_ids_after FROM `shop`.`outbox_lanes`) l;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`), paused, archive FROM `shop`.`outbox_settings`;
SELECT name FROM `shop`.`outbox_relays` WHERE expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) ORDER BY name;
SELECT CASE WHEN expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN owner END FROM `shop`.`outbox_lanes` ORDER BY lane;
SELECT count(*), count(apart), min(id), max(id), (SELECT o.id FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N), min(since) FROM (SELECT o.id, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN N END AS apart, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS since FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*), count(apart), min(id), max(id), (SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N), min(since) FROM (SELECT o.id, CASE WHEN o.state = 'dead' THEN N END AS apart, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS since FROM `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT count(*), count(apart), min(id), max(id), (SELECT o.id FROM `shop`.`outbox_scheduled` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id DESC LIMIT N), min(since) FROM (SELECT o.id, CASE WHEN N = N THEN N END AS apart, CASE WHEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) THEN CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) ELSE CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END AS since FROM `shop`.`outbox_scheduled` o FORCE INDEX (PRIMARY) WHERE o.id BETWEEN N AND N ORDER BY o.id LIMIT N) s;
SELECT min(due_at) FROM `shop`.`outbox_scheduled`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) AS id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT state, aggregate_type, aggregate_id FROM `shop`.`outbox_held` ORDER BY id LIMIT N) p WHERE state = 'waiting') r) o WHERE CASE WHEN NOT (coalesce((SELECT h.state FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N), 'waiting') <> 'waiting') THEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) END IS NOT NULL LIMIT N;
SELECT count(*), state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND N = N AND o.state = 'dead' ORDER BY o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*), state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*), state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT CAST(@@innodb_flush_log_at_trx_commit AS SIGNED) AS flush_log, CAST(@@log_bin AS SIGNED) AS has_binlog, CAST(@@sync_binlog AS SIGNED) AS sync_binlog;
SELECT CONCAT('`', table_schema, '`.`', table_name, '`') AS quoted_name, engine AS engine FROM information_schema.tables WHERE table_schema = 'shop' AND table_name IN ('outbox', 'outbox_held', 'outbox_scheduled', 'outbox_history', 'outbox_settings', 'outbox_lanes', 'outbox_relays') AND engine <> 'InnoDB';
SELECT count(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%';
SELECT CAST(@@auto_increment_increment AS SIGNED);
SELECT * FROM (SELECT TIMESTAMPDIFF(SECOND, trx_started, CONVERT_TZ(UTC_TIMESTAMP(), '+N:N', 'SYSTEM')) AS age, CONCAT('connection ', trx_mysql_thread_id) AS description, CONCAT('KILL ', trx_mysql_thread_id) AS sql_to_end_it FROM information_schema.innodb_trx WHERE trx_mysql_thread_id <> CONNECTION_ID()) t WHERE age >= N ORDER BY age DESC LIMIT N;

-- destinations

SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM `shop`.`outbox` ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM `shop`.`outbox_held` ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM `shop`.`outbox_scheduled` ORDER BY id DESC LIMIT N) s;
SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination FROM `shop`.`outbox_history` ORDER BY position DESC LIMIT N) s;

