-- Each statement here can be run again. The tables are locked in the order that consumers use.

-- A head's `failures` set its backoff, and its first timeout spends no attempt. The index finds the
-- oldest head.
ALTER TABLE {{table:_holds}}
    ADD COLUMN IF NOT EXISTS failures bigint NOT NULL DEFAULT 0,
    ADD COLUMN IF NOT EXISTS timeouts bigint NOT NULL DEFAULT 0;
CREATE INDEX IF NOT EXISTS {{name:_holds_head}} ON {{table:_holds}} (consumer, head);

-- A kept message holds up no aggregate. Its aggregate_key is `kept_under`, which starts with `!` as
-- no aggregate's does, so a consumer of version 1 never looks at it. Retrying it sets its
-- aggregate_key to `kept_from`, its aggregate's own. Both are null in every other row.
ALTER TABLE {{table:_parked}}
    ADD COLUMN IF NOT EXISTS kept_under varchar(255) COLLATE "C",
    ADD COLUMN IF NOT EXISTS kept_from  varchar(255) COLLATE "C";

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
