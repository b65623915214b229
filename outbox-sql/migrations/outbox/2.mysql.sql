-- MySQL commits each statement here on its own, so each one can be run again.

-- Set while the id sequence is known to have been set back: the highest id that it may have given
-- out twice, and when the last pending event from before that was written.
-- Only MariaDB has ADD COLUMN IF NOT EXISTS.
SET @migration_change = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = {{database}} AND table_name = '{{prefix}}_lanes' AND column_name = 'reused_ids_to'),
    'DO 0',
    'ALTER TABLE {{table:_lanes}} ADD COLUMN reused_ids_to BIGINT, ADD COLUMN reused_ids_after BIGINT');
PREPARE migration_change FROM @migration_change;
EXECUTE migration_change;
DEALLOCATE PREPARE migration_change;

INSERT IGNORE INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
