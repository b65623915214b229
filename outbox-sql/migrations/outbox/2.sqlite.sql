-- Set while the id sequence is known to have been set back: the highest id that it may have given
-- out twice.
ALTER TABLE {{table:_lanes}} ADD COLUMN reused_ids_to INTEGER;
-- When the last event from before that was written, if some of those were still pending.
ALTER TABLE {{table:_lanes}} ADD COLUMN reused_ids_after INTEGER;

-- An event this large can never be sent, and setting it aside would lock every writer out meanwhile.
CREATE TRIGGER {{table:_size_limit}} AFTER INSERT ON {{table:}} WHEN NEW.size_bytes > 67108864
BEGIN
    SELECT RAISE(ABORT, 'this event is over 64 MiB, and an outbox sends at most 32. Store its body elsewhere, and send a reference');
END;

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (2, 0);
