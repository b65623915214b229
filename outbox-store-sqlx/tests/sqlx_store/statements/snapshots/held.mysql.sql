-- held retry --all

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N;
SELECT id FROM `shop`.`outbox_settings` FOR UPDATE;
SELECT fence FROM `shop`.`outbox_lanes` ORDER BY lane FOR UPDATE;
SELECT o.id, o.size_bytes FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND o.state <> 'waiting' AND N = N;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET due_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), awaits = NULL, state = 'retrying', rejections = N WHERE o.id = j.wanted;

-- held list, with every filter

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') AND o.event_type = _utf8mb4 x'Ne676564' AND o.aggregate_type = _utf8mb4 x'Nf72646572' AND o.aggregate_id = _utf8mb4 x'N' AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) >= N AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) < N AND o.state = 'retrying' AND instr(o.last_error, _utf8mb4 x'Ne6f') > N ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') AND o.event_type = _utf8mb4 x'Ne676564' AND o.aggregate_type = _utf8mb4 x'Nf72646572' AND o.aggregate_id = _utf8mb4 x'N' AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) >= N AND CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) < N AND o.state = 'retrying' AND instr(o.last_error, _utf8mb4 x'Ne6f') > N ORDER BY o.due_at LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;

-- held list --summary

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND N = N ORDER BY o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N ORDER BY o.awaits, o.changed_at LIMIT N) s GROUP BY state, awaits, cause;
SELECT count(*) AS heads, state, awaits, cause FROM (SELECT o.state, o.awaits, substr(o.last_error, N, N) AS cause FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N ORDER BY o.due_at LIMIT N) s GROUP BY state, awaits, cause;

-- held show

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND N = N AND o.event_id IN (_utf8mb4 x'Nd31') ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd31') ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd31') ORDER BY o.due_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o WHERE N = N AND o.event_id IN (_utf8mb4 x'Nd31') ORDER BY o.id LIMIT N;
SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_heads) WHERE f.aggregate_type = (SELECT aggregate_type FROM `shop`.`outbox_held` WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM `shop`.`outbox_held` WHERE id = N) AND f.state <> 'waiting';
SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = (SELECT aggregate_type FROM `shop`.`outbox_held` WHERE id = N) AND f.aggregate_id = (SELECT aggregate_id FROM `shop`.`outbox_held` WHERE id = N) AND f.state = 'waiting' ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N;
SELECT o.id, o.event_id, o.event_type, o.aggregate_type, o.aggregate_id, o.state, o.size_bytes, CAST(UNIX_TIMESTAMP(o.created_at) * N AS SIGNED) AS created_at, o.due_at, o.awaits, o.attempts, o.last_error, CASE WHEN o.state = 'waiting' THEN N WHEN (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N OFFSET N) IS NULL THEN (SELECT count(*) FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id) - N ELSE N END AS behind FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;

-- held discard

SELECT N FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'outbox_migrations';
SELECT version, breaking FROM `shop`.`outbox_migrations`;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NULL AND o.changed_at IS NOT NULL AND o.state = 'dead' AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') ORDER BY o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_awaits) WHERE o.awaits IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') ORDER BY o.awaits, o.changed_at LIMIT N;
SELECT o.id FROM `shop`.`outbox_held` o FORCE INDEX (held_due) WHERE o.due_at IS NOT NULL AND N = N AND o.event_id IN (_utf8mb4 x'Nd30') ORDER BY o.due_at LIMIT N;
SELECT id FROM `shop`.`outbox_settings` FOR UPDATE;
SELECT fence FROM `shop`.`outbox_lanes` ORDER BY lane FOR UPDATE;
SELECT o.id, o.size_bytes FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND o.state <> 'waiting' AND N = N AND o.event_id IN (_utf8mb4 x'Nd30');
SELECT o.id, CASE WHEN o.state = 'waiting' THEN N ELSE N END AS is_head FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted AND o.state <> 'waiting';
SELECT (SELECT f.id FROM `shop`.`outbox_held` f FORCE INDEX (held_order) WHERE f.aggregate_type = o.aggregate_type AND f.aggregate_id = o.aggregate_id AND NOT (f.id IN (N)) ORDER BY f.aggregate_type, f.aggregate_id, f.id LIMIT N) AS id FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
UPDATE JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) SET due_at = TIMESTAMPDIFF(MICROSECOND, 'N-N-N', UTC_TIMESTAMP(N)), awaits = NULL, state = 'ready' WHERE o.id = j.wanted;
INSERT INTO `shop`.`outbox_history` (id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, state, attempts, reason) SELECT id, size_bytes, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type, schema_version, aggregate_version, correlation_id, causation_id, headers, destination, message_key, deliver_at, created_at, 'discarded', o.attempts, coalesce(?, o.last_error) FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;
DELETE o FROM JSON_TABLE('[N]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) j STRAIGHT_JOIN `shop`.`outbox_held` o FORCE INDEX (PRIMARY) WHERE o.id = j.wanted;

