-- Each statement here can be run again. Locks are taken in a relay's order: lanes, then history.

-- Set while the id sequence is known to have been set back: the highest id that it may have given
-- out twice.
ALTER TABLE {{table:_lanes}} ADD COLUMN IF NOT EXISTS reused_ids_to bigint;
-- When the last event from before that was written, if some of those were still pending.
ALTER TABLE {{table:_lanes}} ADD COLUMN IF NOT EXISTS reused_ids_after bigint;

-- `outbox migrate` sends new rows to another partition while it indexes this week's. This undoes that.
ALTER TABLE ONLY {{table:_history}}
    ALTER COLUMN week SET DEFAULT floor(date_part('epoch', now()) / 604800)::bigint % 8;

-- A logical subscriber finds a deleted row by this key. Without one it compares whole rows, fails
-- on the json columns, and stops replicating every table. An id alone is no key, because a sequence
-- that is set back gives it out again.
CREATE UNIQUE INDEX IF NOT EXISTS {{name:_history_key}} ON {{table:_history}} (settled_at, id, week, event_id);
ALTER TABLE {{table:_history}} REPLICA IDENTITY USING INDEX {{name:_history_key}};
DO $$
DECLARE
    part record;
BEGIN
    FOR part IN
        SELECT i.indrelid::regclass AS partition_name, c.relname AS index_name
        FROM pg_inherits h JOIN pg_index i ON i.indexrelid = h.inhrelid JOIN pg_class c ON c.oid = h.inhrelid
        WHERE h.inhparent = '{{table:_history_key}}'::regclass
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', part.partition_name, part.index_name);
    END LOOP;
END $$;

-- The key finds rows by time too.
DROP INDEX IF EXISTS {{table:_history_time}};

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
