-- Copying the rows that are older than the bridge. bridge.sql lists the placeholders.
--
-- The ledger, OLD_outbox_adopted, lists the ids copied so far. Marking the rows themselves would hide
-- them from an old relay that is still running, which would then publish their successors first.

-- name: create_ledger (postgres)
-- By its comment, an adoption of another table finds this one; see numbering.sql.
CREATE TABLE IF NOT EXISTS {old_outbox_adopted} (adopted_id text PRIMARY KEY);
COMMENT ON TABLE {old_outbox_adopted} IS '{ledger_comment}';

-- name: create_ledger (mysql)
CREATE TABLE IF NOT EXISTS {old_outbox_adopted} (adopted_id VARBINARY(1020) PRIMARY KEY)
COMMENT '{ledger_comment}';

-- name: create_ledger (sqlite)
CREATE TABLE IF NOT EXISTS {old_outbox_adopted} (adopted_id TEXT PRIMARY KEY /* {ledger_comment} */);

-- name: drop_ledger
DROP TABLE IF EXISTS {old_outbox_adopted};

-- name: drop_ledger (sqlite)
DROP TRIGGER IF EXISTS {old_outbox_reuse};
DROP TABLE IF EXISTS {old_outbox_adopted};

-- name: ledger_id
{event.original_id}

-- name: ledger_id (mysql)
CAST({event.original_id} AS BINARY)

-- name: is_copied
EXISTS (SELECT 1 FROM {old_outbox_adopted} WHERE adopted_id = {ledger_id})

-- name: awaits_adoption
-- Once there is a bridge, whoever built it has copied all that was to be copied.
{is_unpublished} AND NOT EXISTS ({find_forward_trigger})

-- Checking the rows first

-- name: survey
SELECT count(*) AS unpublished, count(DISTINCT {ledger_id}) AS distinct_ids,
       CASE {when_too_long_for_each_column} END AS too_long_column
FROM {old} WHERE {awaits_adoption};

-- name: when_too_long
WHEN max(length({value})) > {longest} THEN '{label}'

-- name: when_too_long (mysql)
WHEN max(CHAR_LENGTH({value})) > {longest} THEN '{label}'

-- name: find_placeholder_time
-- Some writers put a zero time, or the latest there is, where the textbook has a null.
SELECT 1 FROM {old} WHERE {has_placeholder_time} LIMIT 1;

-- name: has_placeholder_time
{column.published_at} NOT BETWEEN '1971-01-01' AND '9000-01-01'

-- name: has_placeholder_time (sqlite)
-- Any other number counts from the epoch.
({column.published_at} IN (0, '') OR ({column.published_at} GLOB '????-*'
    AND {column.published_at} NOT BETWEEN '1971-01-01' AND '9000-01-01'))

-- name: find_row_that_cannot_be_copied
SELECT * FROM (
    SELECT {id_literal} AS id_literal, {order_problem} AS order_problem
    FROM {old} WHERE {awaits_adoption}
) listed WHERE id_literal IS NULL OR order_problem IS NOT NULL LIMIT 1;

-- Copying them

-- name: list_rows_to_copy
-- It starts from the beginning every time, because paging on from the last id would miss a row that
-- committed late.
SELECT {id_literal} AS id_literal, {order_problem} AS order_problem
FROM {old} WHERE {awaits_adoption} AND NOT {is_copied}
ORDER BY {oldest_first} LIMIT {limit};

-- name: copy_rows
-- {is_in_batch} is `{column.id} IN (…)`, with literals from the list above.
{insert_event} SELECT
    {event_values}
FROM {old} WHERE {is_in_batch} AND {awaits_adoption}
AND NOT {is_copied}
ORDER BY {oldest_first};

-- name: record_copied_rows (postgres)
-- It must commit together with the copy.
INSERT INTO {old_outbox_adopted} SELECT {ledger_id} FROM {old}
WHERE {is_in_batch} AND {awaits_adoption} ON CONFLICT DO NOTHING;

-- name: record_copied_rows (mysql)
INSERT IGNORE INTO {old_outbox_adopted} SELECT {ledger_id} FROM {old}
WHERE {is_in_batch} AND {awaits_adoption};

-- name: record_copied_rows (sqlite)
INSERT OR IGNORE INTO {old_outbox_adopted} SELECT {ledger_id} FROM {old}
WHERE {is_in_batch} AND {awaits_adoption};

-- Marking them as published, once the bridge stands

-- name: list_rows_to_mark
-- Newest first, so that an old relay never sees a row without the ones before it. If nothing was
-- copied, the first condition saves reading the old table.
SELECT {id_literal} AS id_literal, NULL AS order_problem FROM {old}
WHERE EXISTS (SELECT 1 FROM {old_outbox_adopted}) AND {is_unpublished} AND {is_copied}
ORDER BY {newest_first} LIMIT {limit};

-- name: mark_rows
UPDATE {old} SET {column.published_at} = {published_now}
WHERE {column.published_at} IS NULL AND {is_in_batch};

-- name: find_unmarked_row
SELECT 1 FROM {old} WHERE {is_in_batch} AND {is_unpublished} LIMIT 1;

-- A row's id as a literal, which the database has quoted itself

-- name: quoted_id (postgres)
quote_literal({column.id})

-- name: quoted_id (mysql)
concat('_utf8mb4 x''', hex(CONVERT({column.id} USING utf8mb4)), '''')

-- name: quoted_id (sqlite)
nullif(quote({column.id}), 'NULL')

-- name: quoted_integer_id (mysql)
CAST({column.id} AS CHAR)

-- name: quoted_binary_id (mysql)
concat('x''', hex({column.id}), '''')
