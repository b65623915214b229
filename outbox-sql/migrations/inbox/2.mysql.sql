-- A kept message holds up no aggregate. Its aggregate_key is `kept_under`, which starts with `!` as
-- no aggregate's does, so a consumer of version 1 never looks at it. Retrying it sets its
-- aggregate_key to `kept_from`, its aggregate's own. Both are null in every other row.
--
-- Each statement here can be run again, and only MariaDB has ADD COLUMN IF NOT EXISTS.
SET @migration_change = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = {{database}} AND table_name = '{{prefix}}_parked' AND column_name = 'kept_under'),
    'DO 0',
    'ALTER TABLE {{table:_parked}} ADD COLUMN kept_under VARCHAR(255), ADD COLUMN kept_from VARCHAR(255)');
PREPARE migration_change FROM @migration_change;
EXECUTE migration_change;
DEALLOCATE PREPARE migration_change;

-- A head's `failures` set its backoff, and its first timeout spends no attempt. The index finds the
-- oldest head.
SET @migration_change = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = {{database}} AND table_name = '{{prefix}}_holds' AND column_name = 'failures'),
    'DO 0',
    'ALTER TABLE {{table:_holds}} ADD COLUMN failures BIGINT NOT NULL DEFAULT 0, ADD COLUMN timeouts BIGINT NOT NULL DEFAULT 0, ADD INDEX holds_head (consumer, head)');
PREPARE migration_change FROM @migration_change;
EXECUTE migration_change;
DEALLOCATE PREPARE migration_change;

INSERT IGNORE INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
