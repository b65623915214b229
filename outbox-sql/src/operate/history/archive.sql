-- `outbox cleanup --archive`.

-- name: read_batch
-- Each column after {row_identity} becomes a key of the archive's lines, so its name must never
-- change. {row_identity} and {in_batch} are from scan.sql.
SELECT {row_identity}, o.id, o.state, {micros(o.settled_at)} AS settled_at, o.attempts, o.reason,
    o.event_id, o.aggregate_type, o.aggregate_id, o.event_type, {json_text(o.payload)} AS payload,
    o.payload_bytes, o.content_type, o.schema_version, o.aggregate_version, o.correlation_id,
    o.causation_id, {json_text(o.headers)} AS headers, o.destination, o.message_key,
    {micros(o.deliver_at)} AS deliver_at, {micros(o.created_at)} AS created_at
FROM {outbox_history} o WHERE {in_batch} ORDER BY o.id;

-- name: json_text
{argument}

-- name: json_text (postgres)
{argument}::text
