-- What only MySQL's catalogue has to be asked about the tables.

-- name: find_index (mysql)
SELECT 1 FROM information_schema.statistics
WHERE table_schema = {mysql_schema} AND table_name = '{table}' AND index_name = '{index}';

-- name: tables_with_narrow_text (mysql)
-- ALTER TABLE … CONVERT TO, run on every table of a database, can narrow ours too.
SELECT DISTINCT CONCAT('`', table_schema, '`.`', table_name, '`') AS quoted_name,
       character_set_name AS character_set
FROM information_schema.columns
WHERE table_schema = {mysql_schema} AND table_name IN ({table_names})
  AND character_set_name <> 'utf8mb4';
