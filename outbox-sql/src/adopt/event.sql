-- Expressions that read a column of the old table, {value}, as a field of an event. event.rs picks
-- among them by the column's role and type. The bridge and the copy share them, so both read alike.

-- name: as_text (postgres)
{value}::text

-- name: as_text (mysql)
CONVERT({value} USING utf8mb4)

-- name: as_text (sqlite)
CAST({value} AS TEXT)

-- Ids and types

-- name: as_name
{as_text}

-- name: as_name (sqlite)
-- A column holds any type, whatever it declares. Sixteen bytes are taken for a UUID.
CASE WHEN typeof({value}) = 'blob' AND length({value}) = 16 THEN {uuid_as_name} ELSE {as_text} END

-- name: uuid_as_name (mysql)
CONVERT(lower(concat(substr(hex({value}), 1, 8), '-', substr(hex({value}), 9, 4), '-',
        substr(hex({value}), 13, 4), '-', substr(hex({value}), 17, 4), '-',
        substr(hex({value}), 21, 12))) USING utf8mb4)

-- name: uuid_as_name (sqlite)
lower(substr(hex({value}), 1, 8) || '-' || substr(hex({value}), 9, 4) || '-' ||
        substr(hex({value}), 13, 4) || '-' || substr(hex({value}), 17, 4) || '-' ||
        substr(hex({value}), 21, 12))

-- name: qualified_id
-- For --qualify-ids.
'{old.label}:' || {value}

-- name: qualified_id (mysql)
concat('{old.label}:', {value})

-- Payloads and headers

-- name: as_json
{as_text}

-- name: as_json (postgres)
{as_text}::json

-- name: text_as_payload
-- Text that is not JSON goes into payload_bytes instead, as Postgres would not take it here.
CASE WHEN {is_json} THEN {as_json} END

-- name: text_as_payload_bytes
CASE WHEN {is_json} THEN NULL ELSE {as_bytes} END

-- name: content_type_of_text
CASE WHEN {is_json} THEN NULL WHEN {is_text} THEN 'text/plain; charset=utf-8' END

-- name: as_bytes (postgres)
convert_to({as_text}, 'UTF8')

-- name: as_bytes (mysql)
CAST({as_text} AS BINARY)

-- name: as_bytes (sqlite)
CAST({value} AS BLOB)

-- name: is_text
{value} IS NOT NULL

-- name: is_text (sqlite)
typeof({value}) NOT IN ('blob', 'null')

-- name: is_json
{is_text} AND json_valid({as_text})

-- name: is_json (postgres)
{is_text} AND {old_outbox_is_json}({as_text})

-- name: create_is_json_function

-- name: create_is_json_function (postgres)
-- Before version 16, Postgres cannot ask whether a text is JSON.
CREATE OR REPLACE FUNCTION {old_outbox_is_json}(text) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN PERFORM $1::json; RETURN true; EXCEPTION WHEN data_exception THEN RETURN false; END $$;

-- Times

-- name: as_created_at (postgres)
-- {instant} is {value} itself if that has a zone, and otherwise {local_time_as_instant}. A time that
-- the outbox cannot hold becomes the present.
coalesce({instant}, {created_now})

-- name: as_created_at (mysql)
CASE WHEN {value} BETWEEN '1970-01-03' AND '2038-01-17' THEN {instant} ELSE {created_now} END

-- name: as_created_at (sqlite)
strftime('%Y-%m-%d %H:%M:%f', coalesce(julianday({instant}, 'auto'), julianday('now')))

-- name: local_time_as_instant (postgres)
({value} AT TIME ZONE {zone})

-- name: local_time_as_instant (mysql)
{timestamp(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', CONVERT_TZ({value}, {zone}, '+00:00')))}

-- name: local_time_as_instant (sqlite)
-- Its times are always in UTC.
{value}

-- name: created_now (postgres)
statement_timestamp()

-- name: created_now (mysql)
NOW(6)

-- name: created_now (sqlite)
strftime('%Y-%m-%d %H:%M:%f', 'now')

-- name: now_as_instant
-- One of this and the next two is {published_now}, by the type of published_at.
CURRENT_TIMESTAMP

-- name: now_as_number (sqlite)
unixepoch()

-- name: now_as_local_time (postgres)
(CURRENT_TIMESTAMP AT TIME ZONE {zone})

-- name: now_as_local_time (mysql)
CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', {zone})

-- name: now_as_local_time (sqlite)
CURRENT_TIMESTAMP
