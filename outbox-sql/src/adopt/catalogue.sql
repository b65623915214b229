-- What the database's catalogue says about a table. bridge.sql lists the placeholders.

-- name: find_schema (postgres)
-- The schema that a name with none refers to. If there is no such table, it is where one would go.
SELECT coalesce((
    SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('{old}')
), current_schema())::text;

-- name: find_schema (mysql)
SELECT DATABASE();

-- name: find_schema (sqlite)

-- name: list_columns (postgres)
SELECT a.attname::text AS name,
       CASE WHEN t.typcategory IN ('S', 'E') THEN 'text'
            ELSE format_type(coalesce(nullif(t.typbasetype, 0), t.oid), NULL) END AS declared_type,
       (pg_get_serial_sequence(c.oid::regclass::text, a.attname) IS NOT NULL)::int AS is_auto_numbered,
       (NOT a.attnotnull)::int AS is_nullable
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
WHERE c.oid = to_regclass('{old}') AND c.relkind IN ('r', 'p') AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum;

-- name: list_columns (mysql)
SELECT column_name AS name, column_type AS declared_type,
       extra LIKE '%auto_increment%' AS is_auto_numbered, is_nullable = 'YES' AS is_nullable
FROM information_schema.columns WHERE table_schema = {old.mysql_schema} AND table_name = '{old.name}'
ORDER BY ordinal_position;

-- name: list_columns (sqlite)
-- A primary key that needs no index is another name for the rowid.
SELECT name, type AS declared_type,
       pk = 1 AND NOT EXISTS (SELECT 1 FROM pragma_index_list('{old.name}') WHERE origin = 'pk') AS is_auto_numbered,
       NOT "notnull" AS is_nullable
FROM pragma_table_xinfo('{old.name}')
UNION ALL
SELECT 'rowid', 'integer', 1, 0 FROM pragma_table_list('{old.name}') WHERE type = 'table' AND NOT wr;

-- name: find_forward_trigger
{find_trigger({old.name}_outbox_bridge)};

-- name: find_mark_trigger
{find_trigger({old.name}_outbox_mark)};

-- name: find_trigger (postgres)
SELECT prosrc AS body, (tgenabled IN ('D', 'R'))::int AS is_disabled
FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
WHERE tgrelid = to_regclass('{old}') AND tgname = '{argument}'

-- name: find_trigger (mysql)
SELECT action_statement AS body, 0 AS is_disabled FROM information_schema.triggers
WHERE event_object_schema = {old.mysql_schema} AND event_object_table = '{old.name}'
  AND trigger_name = '{argument}'

-- name: find_trigger (sqlite)
SELECT sql AS body, 0 AS is_disabled FROM sqlite_master
WHERE type = 'trigger' AND name = '{argument}' COLLATE NOCASE

-- name: find_other_owner (postgres)
-- The table's owner, unless this role has the owner's rights.
SELECT relowner::regrole::text FROM pg_class
WHERE oid = '{old}'::regclass AND NOT pg_has_role(relowner, 'USAGE');

-- name: find_other_owner

-- name: find_time_zone (postgres)
SELECT 1 FROM pg_timezone_names WHERE lower(name) = lower('{zone}');

-- name: find_time_zone (mysql)
SELECT 1 FROM DUAL WHERE CONVERT_TZ('2000-01-01', '{zone}', '+00:00') IS NOT NULL;
