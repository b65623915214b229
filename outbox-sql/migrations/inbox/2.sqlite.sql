-- A kept message holds up no aggregate. Its aggregate_key is `kept_under`, which starts with `!` as
-- no aggregate's does, so a consumer of version 1 never looks at it. Retrying it sets its
-- aggregate_key to `kept_from`, its aggregate's own. Both are null in every other row.
ALTER TABLE {{table:_parked}} ADD COLUMN kept_under TEXT;
ALTER TABLE {{table:_parked}} ADD COLUMN kept_from TEXT;

-- A head's `failures` set its backoff, and its first timeout spends no attempt. The index finds the
-- oldest head.
ALTER TABLE {{table:_holds}} ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
ALTER TABLE {{table:_holds}} ADD COLUMN timeouts INTEGER NOT NULL DEFAULT 0;
CREATE INDEX {{name:_holds_head}} ON {{table:_holds}} (consumer, head);

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
