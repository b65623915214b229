-- replay, with every filter

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size, o.aggregate_id, CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) AS created_at FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND o.state = 'published' AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') AND o.event_type = _utf8mb4 x'Ne676564' AND o.aggregate_type = _utf8mb4 x'Nf72646572' AND o.aggregate_id = _utf8mb4 x'N' AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) >= N AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) >= N;
SELECT min(o.position) FROM `shop`.`outbox_history` o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM `shop`.`outbox_history` o;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM `shop`.`outbox_history` o WHERE (o.position IN (N)) AND o.id IN (N);
SELECT event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, CAST(UNIX_TIMESTAMP(deliver_at) * N AS SIGNED), CAST(UNIX_TIMESTAMP(created_at) * N AS SIGNED) FROM (SELECT id, settled_at, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, _utf8mb4 x'N' AS destination, message_key, FROM_UNIXTIME(GREATEST(TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)) - N, N) * N.N) AS deliver_at, created_at FROM `shop`.`outbox_history` o WHERE (o.position IN (N)) AND o.id IN (N)) o ORDER BY o.id, o.settled_at;
SELECT CAST(@@max_allowed_packet AS SIGNED) AS bytes;
INSERT INTO `shop`.`outbox` (event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, FROM_UNIXTIME(GREATEST(?, N) * N.N), FROM_UNIXTIME(GREATEST(?, N) * N.N));

-- configure --retention 0 --dry-run

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N AND (o.state <> 'discarded' OR CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N);
SELECT N FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) >= N LIMIT N;
SELECT min(o.position) FROM `shop`.`outbox_history` o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM `shop`.`outbox_history` o;

-- cleanup --archive

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT id FROM `shop`.`outbox_settings` FOR UPDATE;
SELECT fence FROM `shop`.`outbox_lanes` ORDER BY lane FOR UPDATE;
SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
UPDATE `shop`.`outbox_settings` SET source = ?, retention_seconds = N, archive = N;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N;
SELECT N FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) >= N LIMIT N;
SELECT min(o.position) FROM `shop`.`outbox_history` o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM `shop`.`outbox_history` o;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size, o.id, o.state, CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) AS settled_at, o.attempts, o.reason, o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, o.payload AS payload, o.payload_bytes, o.content_type, o.schema_version, o.aggregate_version, o.correlation_id, o.causation_id, o.headers AS headers, o.destination, o.message_key, CAST(UNIX_TIMESTAMP(o.deliver_at) * N AS SIGNED) AS deliver_at, CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) AS created_at FROM `shop`.`outbox_history` o WHERE (o.position IN (N)) AND o.id IN (N) ORDER BY o.id;
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM `shop`.`outbox_history` o WHERE (o.position IN (N)) AND o.id IN (N);
DELETE o FROM `shop`.`outbox_history` AS o WHERE (o.position IN (N)) AND o.id IN (N);

