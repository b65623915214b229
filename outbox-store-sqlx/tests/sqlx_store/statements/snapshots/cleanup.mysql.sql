-- cleanup

SELECT source, retention_seconds, (SELECT count(*) FROM `shop`.`outbox_lanes`), paused, archive FROM `shop`.`outbox_settings`;
SELECT TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N));
SELECT N, o.position, o.id, o.event_id, coalesce(CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED), N), coalesce(o.size_bytes, N) FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N;
SELECT N FROM `shop`.`outbox_history` o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) >= N LIMIT N;
SELECT min(o.position) FROM `shop`.`outbox_history` o WHERE o.position >= N;
SELECT max(o.position) FROM `shop`.`outbox_history` o;
DELETE o FROM `shop`.`outbox_history` AS o WHERE o.position >= N AND o.position < N AND CAST(UNIX_TIMESTAMP(o.settled_at) * N AS SIGNED) < N;

