-- Logical replication copies this table's rows, but not the changes that they record, so a
-- subscriber is migrated separately. With the wider key, its own row and its publisher's do not
-- clash. With the new column, a subscriber that has not been migrated yet cannot take the
-- publisher's row, which would make it pass for up to date.
DO $$ BEGIN
    EXECUTE (
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I, ADD PRIMARY KEY (version, applied_at)',
                      conrelid::regclass, conname)
        FROM pg_constraint WHERE conrelid = '{{table:_migrations}}'::regclass AND contype = 'p');
END $$;
ALTER TABLE {{table:_migrations}} ADD COLUMN IF NOT EXISTS applied_by text;
ALTER TABLE {{table:_migrations}} ALTER COLUMN applied_by SET DEFAULT current_user;
