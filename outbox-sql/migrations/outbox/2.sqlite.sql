-- Set while the id sequence is known to have been set back: the highest id that it may have given
-- out twice.
ALTER TABLE {{table:_lanes}} ADD COLUMN reused_ids_to INTEGER;
-- When the last event from before that was written, if some of those were still pending.
ALTER TABLE {{table:_lanes}} ADD COLUMN reused_ids_after INTEGER;

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
