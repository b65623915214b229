-- Keeping event ids distinct where they are row numbers. bridge.sql lists the placeholders.

-- Numbers that another table sends to the same outbox

-- name: list_bridges (postgres)
SELECT nspname::text AS table_schema, relname::text AS table_name, prosrc AS body
FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid
JOIN pg_namespace n ON n.oid = relnamespace
WHERE tgname LIKE '%_outbox_bridge' AND tgparentid = 0;

-- name: list_bridges (mysql)
SELECT event_object_schema AS table_schema, event_object_table AS table_name, action_statement AS body
FROM information_schema.triggers WHERE trigger_name LIKE '%_outbox_bridge';

-- name: list_bridges (sqlite)
SELECT NULL AS table_schema, tbl_name AS table_name, sql AS body FROM sqlite_master
WHERE type = 'trigger' AND name LIKE '%_outbox_bridge';

-- name: find_other_ledger (postgres)
-- The ledger of another adoption that is copying row numbers to this outbox.
SELECT objoid::regclass::text FROM pg_description
WHERE classoid = 'pg_class'::regclass AND description = '{ledger_comment}'
  AND objoid IS DISTINCT FROM to_regclass('{old_outbox_adopted}');

-- name: find_other_ledger (mysql)
SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables
WHERE table_name LIKE '%_outbox_adopted' AND table_comment = '{ledger_comment}'
  AND NOT (table_schema = {old.mysql_schema} AND table_name = '{old.name}_outbox_adopted');

-- name: find_other_ledger (sqlite)
SELECT name FROM sqlite_master
WHERE instr(lower(sql), lower('{ledger_comment}')) > 0
  AND name <> '{old.name}_outbox_adopted' COLLATE NOCASE;

-- name: find_used_number
-- An event in the outbox whose id is a number that the old table has yet to send.
SELECT event_id FROM {outbox} WHERE {event_id_as_number} >= {first_number_to_send}
UNION ALL SELECT event_id FROM {outbox_held} WHERE {event_id_as_number} >= {first_number_to_send}
UNION ALL SELECT event_id FROM {outbox_scheduled} WHERE {event_id_as_number} >= {first_number_to_send}
UNION ALL SELECT event_id FROM {outbox_history} WHERE {event_id_as_number} >= {first_number_to_send}
LIMIT 1;

-- name: first_number_to_send
coalesce((SELECT min({column.event_id}) FROM {old} WHERE {copies_rows} AND {is_unpublished}),
         (SELECT max({column.event_id}) + 1 FROM {old}), 1)

-- name: event_id_as_number (postgres)
CASE WHEN event_id ~ '^[0-9]+$' THEN event_id::numeric END

-- name: event_id_as_number (mysql)
CASE WHEN event_id REGEXP '^[0-9]+$' THEN CAST(event_id AS DECIMAL(65)) END

-- name: event_id_as_number (sqlite)
CASE WHEN event_id NOT GLOB '*[^0-9]*' THEN CAST(event_id AS INTEGER) END

-- Numbers that SQLite uses again
--
-- It numbers a row after the highest that is left, so a table that is emptied starts over. The table
-- OLD_outbox_highest remembers the highest number used, and one that is not above it gets a suffix.

-- name: number_with_suffix_if_used (sqlite)
{as_name} || CASE WHEN {value} <= (SELECT highest_id FROM {old_outbox_highest})
        THEN '-' || lower(hex(randomblob(8))) ELSE '' END

-- name: watch_for_reused_numbers (sqlite)
-- Until the bridge stands, a new row with the number of a copied one must not pass for copied.
CREATE TABLE IF NOT EXISTS {old_outbox_highest} AS SELECT NULL AS highest_id;
CREATE TRIGGER IF NOT EXISTS {old_outbox_reuse} AFTER INSERT ON {old} FOR EACH ROW
WHEN EXISTS (SELECT 1 FROM {old_outbox_adopted} WHERE adopted_id = {event.original_id})
BEGIN
{remember_new_number};
DELETE FROM {old_outbox_adopted} WHERE adopted_id = {event.original_id};
END;

-- name: remember_existing_numbers (sqlite)
-- Those of the rows in the table, and those of the copied rows that have left it.
{remember_number((SELECT max({column.id}) FROM {old}))};
{remember_number((SELECT max(CAST(adopted_id AS INTEGER)) FROM {old_outbox_adopted} WHERE adopted_id NOT GLOB '*[^0-9]*'))};

-- name: remember_new_number (sqlite)
{remember_number(NEW.{column.id})};

-- name: remember_number (sqlite)
UPDATE {old_outbox_highest} SET highest_id = {argument} WHERE highest_id IS NULL OR highest_id < {argument}
