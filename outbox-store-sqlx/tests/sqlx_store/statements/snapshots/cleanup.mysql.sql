-- cleanup

SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`) AS lanes, paused, archive FROM `shop`.`outbox_settings`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT N AS row_partition, o.position AS row_position, o.id AS row_id, o.event_id AS row_event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N) AS row_settled_at, coalesce(o.size_bytes, N) AS row_size FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N;
SELECT N FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) >= N LIMIT N;
SELECT min(o.position) FROM `shop`.`outbox_history` o WHERE o.position >= N;
SELECT max(o.position) AS last_position, N AS file_id FROM `shop`.`outbox_history` o;
DELETE o FROM `shop`.`outbox_history` AS o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N;

