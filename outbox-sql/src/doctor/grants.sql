-- The rights that a relay needs in order to purge history, and the role that is to get them.

-- name: try_to_delete_history
DELETE FROM {outbox_history} WHERE 1 = 0;

-- name: partitions_that_cannot_be_truncated (postgres)
-- A truncation cannot be tried on no rows, so the catalogue is asked instead.
SELECT inhrelid::regclass::text FROM pg_inherits
WHERE inhparent = '{outbox_history}'::regclass AND NOT has_table_privilege(inhrelid, 'TRUNCATE');

-- name: current_role (postgres)
SELECT current_user::text;

-- name: current_role (mysql)
SELECT CURRENT_USER();
