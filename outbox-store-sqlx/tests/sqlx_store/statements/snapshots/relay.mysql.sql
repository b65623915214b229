-- Starting

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
INSERT IGNORE INTO `shop`.`outbox` (event_id) SELECT event_id FROM `shop`.`outbox` WHERE N = N;
INSERT IGNORE INTO `shop`.`outbox_held` (event_id) SELECT event_id FROM `shop`.`outbox_held` WHERE N = N;
INSERT IGNORE INTO `shop`.`outbox_scheduled` (event_id) SELECT event_id FROM `shop`.`outbox_scheduled` WHERE N = N;
INSERT IGNORE INTO `shop`.`outbox_history` (event_id) SELECT event_id FROM `shop`.`outbox_history` WHERE N = N;
INSERT IGNORE INTO `shop`.`outbox_relays` (name) SELECT name FROM `shop`.`outbox_relays` WHERE N = N;
UPDATE `shop`.`outbox_held` SET attempts = N WHERE N = N;
UPDATE `shop`.`outbox_lanes` SET fence = N WHERE N = N;
UPDATE `shop`.`outbox_relays` SET expires_at = N WHERE N = N;
DELETE FROM `shop`.`outbox` WHERE N = N;
DELETE FROM `shop`.`outbox_held` WHERE N = N;
DELETE FROM `shop`.`outbox_scheduled` WHERE N = N;
DELETE FROM `shop`.`outbox_history` WHERE N = N;
DELETE FROM `shop`.`outbox_relays` WHERE N = N;
SELECT N FROM `shop`.`outbox_settings`;
SELECT CAST(auto_increment AS SIGNED) - N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox';
SELECT N - (SELECT count(*) FROM `shop`.`outbox_settings`), coalesce(max(lane_count), N) - count(*) FROM `shop`.`outbox_lanes`;
SELECT NULL;
SELECT min(id), max(id) FROM `shop`.`outbox`;
SELECT max(id) FROM `shop`.`outbox_held`;
SELECT max(id) FROM `shop`.`outbox_scheduled`;
SELECT w.id FROM (SELECT id FROM `shop`.`outbox_held` ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM `shop`.`outbox` o WHERE o.id = w.id) IS NOT NULL LIMIT N;
SELECT w.id FROM (SELECT id FROM `shop`.`outbox_scheduled` ORDER BY id DESC LIMIT N) w WHERE (SELECT o.id FROM `shop`.`outbox` o WHERE o.id = w.id) IS NOT NULL LIMIT N;
SELECT reused_ids_to FROM `shop`.`outbox_lanes` WHERE lane = N;

-- Reporting in, and leasing a lane

SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT lane, CASE WHEN expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN owner END FROM `shop`.`outbox_lanes`;
SELECT name FROM `shop`.`outbox_relays` WHERE expires_at > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT N - (SELECT count(*) FROM `shop`.`outbox_settings`), coalesce(max(lane_count), N) - count(*) FROM `shop`.`outbox_lanes`;
UPDATE `shop`.`outbox_relays` SET expires_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N WHERE name = ?;
INSERT INTO `shop`.`outbox_relays` (name, expires_at) VALUES (?, TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N);
SELECT name FROM `shop`.`outbox_relays` WHERE expires_at < TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) - N ORDER BY name LIMIT N;
SELECT lane FROM `shop`.`outbox_lanes` WHERE lane IN (N) AND (owner IS NULL OR owner = ? OR expires_at <= TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N))) ORDER BY lane LIMIT N FOR UPDATE SKIP LOCKED;
UPDATE `shop`.`outbox_lanes` SET fence = CASE WHEN fence < TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) ELSE fence + N END, owner = ?, expires_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N WHERE lane IN (N);
SELECT DISTINCT o.awaits FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL;
SELECT lane, fence, lane_count, CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED), source FROM `shop`.`outbox_lanes`, `shop`.`outbox_settings` WHERE lane IN (N) ORDER BY lane;

-- The first fetch, which finds an event for later

SELECT paused FROM `shop`.`outbox_settings`, `shop`.`outbox_lanes` WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N;
SELECT o.id, o.size_bytes, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.content_type, o.correlation_id, o.causation_id, o.destination, o.message_key, o.schema_version, o.aggregate_version, CASE WHEN o.deliver_at IS NULL OR CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > N THEN CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.headers END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.payload END, CASE WHEN fate = N AND o.size_bytes <= N THEN o.payload_bytes END, fate FROM (SELECT id, fate, sum(size_bytes) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size_bytes AS bytes_before FROM (SELECT o.id, o.size_bytes, CASE WHEN o.deliver_at IS NOT NULL AND CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) > TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) THEN N WHEN (SELECT N FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NULL THEN N WHEN (SELECT N FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NOT NULL THEN N ELSE N END AS fate FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE N = N AND N = N AND NOT (N = N) ORDER BY o.id LIMIT N) c) w STRAIGHT_JOIN `shop`.`outbox` o ON o.id = w.id WHERE bytes_before < N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at <= TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) AND N = N AND NOT (N = N) ORDER BY o.due_at LIMIT N;
SELECT o.id, o.size_bytes FROM `shop`.`outbox_scheduled` o WHERE o.due_at <= TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) AND N = N ORDER BY o.due_at, o.id LIMIT N;
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) FROM (SELECT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE N = N AND N = N AND NOT (N = N) ORDER BY o.id LIMIT N) r) o WHERE CASE WHEN NOT ((SELECT N FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) END IS NOT NULL AND (SELECT max(id) FROM `shop`.`outbox_held`) IS NOT NULL LIMIT N;
SELECT (SELECT NULL), (SELECT reused_ids_to FROM `shop`.`outbox_lanes` WHERE lane = N), (SELECT max(id) FROM `shop`.`outbox_held`), (SELECT max(id) FROM `shop`.`outbox_scheduled`), NULL;
SELECT (SELECT retention_seconds FROM `shop`.`outbox_settings`) FROM `shop`.`outbox_lanes` WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N FOR UPDATE;
UPDATE `shop`.`outbox_lanes` SET expires_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N;
INSERT INTO `shop`.`outbox_scheduled` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, due_at) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
DELETE o FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;

-- Settling, holding and waking

SELECT (SELECT retention_seconds FROM `shop`.`outbox_settings`) FROM `shop`.`outbox_lanes` WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N FOR UPDATE;
UPDATE `shop`.`outbox_lanes` SET expires_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N;
INSERT INTO `shop`.`outbox_history` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', N FROM JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[N]', event VARCHAR(N) CHARACTER SET ascii PATH '$[N]')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event) AND N = N;
DELETE o FROM JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[N]', event VARCHAR(N) CHARACTER SET ascii PATH '$[N]')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event) AND N = N;
INSERT INTO `shop`.`outbox_held` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'waiting' FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
DELETE o FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) FROM (SELECT aggregate_type, aggregate_id FROM (SELECT o.aggregate_type, o.aggregate_id FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted) r) o WHERE CASE WHEN NOT ((SELECT N FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) END IS NOT NULL;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET due_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), awaits = NULL, state = 'ready' WHERE o.id = j.wanted;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET changed_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), state = CASE WHEN o.id IN (N) THEN ? END, due_at = CASE WHEN o.id IN (N) THEN TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + ? END, awaits = CASE WHEN o.id IN (N) THEN ? END, attempts = CASE WHEN o.id IN (N) THEN ? END, rejections = CASE WHEN o.id IN (N) THEN ? END, last_error = CASE WHEN o.id IN (N) THEN ? END WHERE o.id = j.wanted AND o.state <> 'waiting';
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits = ? AND N = N ORDER BY o.changed_at LIMIT N;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET due_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), awaits = NULL, state = 'retrying' WHERE o.id = j.wanted;
SELECT count(*), max(id) FROM (SELECT id, state, aggregate_type, aggregate_id FROM `shop`.`outbox_held` FORCE INDEX (PRIMARY) WHERE N = N ORDER BY id LIMIT N) o;
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) FROM (SELECT aggregate_type, aggregate_id FROM (SELECT aggregate_type, aggregate_id FROM (SELECT id, state, aggregate_type, aggregate_id FROM `shop`.`outbox_held` FORCE INDEX (PRIMARY) WHERE N = N ORDER BY id LIMIT N) o WHERE state = 'waiting' AND N = N) r) o WHERE CASE WHEN NOT ((SELECT N FROM `shop`.`outbox_held` h FORCE INDEX (held_heads) WHERE h.aggregate_type = o.aggregate_type AND h.aggregate_id = o.aggregate_id AND h.state <> 'waiting' ORDER BY h.aggregate_type, h.aggregate_id, h.state LIMIT N) IS NOT NULL) THEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) END IS NOT NULL;

-- Settling a held event

SELECT (SELECT retention_seconds FROM `shop`.`outbox_settings`) FROM `shop`.`outbox_lanes` WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N FOR UPDATE;
UPDATE `shop`.`outbox_lanes` SET expires_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) + N WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N;
INSERT INTO `shop`.`outbox_history` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', N FROM JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[N]', event VARCHAR(N) CHARACTER SET ascii PATH '$[N]')) j STRAIGHT_JOIN `shop`.`outbox` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event) AND N = N;
SELECT o.id, CASE WHEN o.state <> 'waiting' THEN o.id END FROM JSON_TABLE(?, '$[*]' COLUMNS (wanted BIGINT PATH '$[N]', event VARCHAR(N) CHARACTER SET ascii PATH '$[N]')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND CAST(CONVERT(o.event_id USING utf8mb4) AS BINARY) = UNHEX(j.event) AND N = N;
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id IN (N)) ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET due_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), awaits = NULL, state = 'ready' WHERE o.id = j.wanted;
INSERT INTO `shop`.`outbox_history` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'published', o.attempts + N FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
DELETE o FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;

-- Stopping

UPDATE `shop`.`outbox_lanes` SET owner = NULL, expires_at = N, fence = fence + N WHERE lane = N AND fence = N AND CAST(CRC32(CONCAT(@@hostname, ':', @@port, ':', @@server_id)) AS SIGNED) = N;
DELETE FROM `shop`.`outbox_relays` WHERE name = ?;
UPDATE `shop`.`outbox_lanes` SET owner = NULL, expires_at = N, fence = fence + N WHERE owner = ?;

