-- A kept message holds up no aggregate. Its aggregate_key is `kept_under`, which starts with `!` as
-- no aggregate's does, so a consumer of version 1 never looks at it. Retrying it sets its
-- aggregate_key to `kept_from`, its aggregate's own. Both are null in every other row.
--
-- Each statement here can be run again.
ALTER TABLE {{table:_parked}}
    ADD COLUMN IF NOT EXISTS kept_under varchar(255) COLLATE "C",
    ADD COLUMN IF NOT EXISTS kept_from  varchar(255) COLLATE "C";

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
