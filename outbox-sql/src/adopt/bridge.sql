-- The bridge: two triggers on the old table. `outbox adopt --print` shows them filled in.
--
-- OLD_outbox_bridge forwards each new row to the outbox. It runs after the insert, when the row has
-- its id and is known not to have been skipped as a conflict. It forwards a row whose published_at is
-- set too: some writers fill that column with a zero time, and skipping their rows would lose events.
-- OLD_outbox_mark sets published_at in each new row, so that the old relay leaves it alone.
--
-- These placeholders hold for every .sql file in this folder:
--
--   {old}                 The old table, quoted and with its schema
--   {old_outbox_bridge}   Likewise, with that suffix: a trigger, function or table of ours
--   {old.name}            Its name as the catalogue has it
--   {old.label}           SCHEMA.NAME, with no quotes
--   {column.id}, {column.published_at}, {column.event_id}
--                         The old table's column that has this role
--   {is_unpublished}      `published_at IS NULL`, or true if the table has no such column
--   {optional.NAME}       The statement NAME where the table needs it, and otherwise nothing
--   {event.id}, {event.payload}, …
--                         An expression that reads this field from an old row; see event.sql

-- name: insert_event
INSERT INTO {outbox} (event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes,
    content_type, correlation_id, causation_id, headers, created_at)

-- name: event_values
{event.id},
    {event.aggregate_type},
    {event.aggregate_id},
    {event.type},
    {event.payload},
    {event.payload_bytes},
    {event.content_type},
    {event.correlation_id},
    {event.causation_id},
    {event.headers},
    {event.created_at}

-- Forwarding

-- name: create_forward_trigger (postgres)
-- It runs with its creator's rights, so writers need no new grant. Without the REVOKE, anyone could
-- put the function on a table of their own and forge events.
--
-- {body} is forward_body, below.
CREATE OR REPLACE FUNCTION {old_outbox_bridge}() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
{body}
$$;
REVOKE ALL ON FUNCTION {old_outbox_bridge}() FROM PUBLIC;
CREATE TRIGGER "{old.name}_outbox_bridge" AFTER INSERT ON {old} FOR EACH ROW
EXECUTE FUNCTION {old_outbox_bridge}();
ALTER TABLE {old} ENABLE ALWAYS TRIGGER "{old.name}_outbox_bridge";

-- name: create_forward_trigger (mysql, sqlite)
CREATE TRIGGER {old_outbox_bridge} AFTER INSERT ON {old} FOR EACH ROW
{body};

-- name: forward_body (postgres)
-- A writer may take the replica role to skip foreign keys, and its row is an event like any other.
-- But a row that a subscription brings, with no query, was forwarded where it came from.
BEGIN
IF current_setting('session_replication_role') = 'replica' THEN
    IF current_query() IS NULL THEN RETURN NULL; END IF;
    {optional.mark_in_replica_role}
END IF;
{insert_event} VALUES (
    {event_values});
RETURN NULL;
END

-- name: mark_in_replica_role (postgres)
-- The mark trigger does not fire in that role, so published_at is as the writer left it.
IF NEW.{column.published_at} IS NOT NULL THEN RETURN NULL; END IF;
    {mark_new_row};

-- name: forward_body (mysql)
-- One statement, so that the printed script needs no DELIMITER.
{insert_event} VALUES (
    {event_values})

-- name: forward_body (sqlite)
-- Under a writer's INSERT OR IGNORE, the outbox's own constraints would drop the event silently.
BEGIN
{refuse_long_values}
SELECT RAISE(ABORT, 'the event id is null') WHERE {event.original_id} IS NULL;
{insert_event} VALUES (
    {event_values});
{optional.remember_new_number}
END

-- name: refuse_long_value (sqlite)
SELECT RAISE(ABORT, '{label} is longer than {longest} characters') WHERE length({value}) > {longest};

-- Marking

-- name: create_mark_trigger (postgres)
CREATE OR REPLACE FUNCTION {old_outbox_mark}() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
NEW.{column.published_at} = coalesce(NEW.{column.published_at}, {published_now});
RETURN NEW;
END $$;
CREATE TRIGGER "{old.name}_outbox_mark" BEFORE INSERT ON {old} FOR EACH ROW
EXECUTE FUNCTION {old_outbox_mark}();

-- name: create_mark_trigger (mysql)
CREATE TRIGGER {old_outbox_mark} BEFORE INSERT ON {old} FOR EACH ROW
SET NEW.{column.published_at} = coalesce(NEW.{column.published_at}, {published_now});

-- name: create_mark_trigger (sqlite)
-- A trigger here cannot change NEW.
CREATE TRIGGER {old_outbox_mark} AFTER INSERT ON {old} FOR EACH ROW
BEGIN {mark_new_row}; END;

-- name: mark_new_row (postgres, sqlite)
UPDATE {old} SET {column.published_at} = {published_now}
WHERE {column.published_at} IS NULL AND {column.id} = NEW.{column.id};

-- Building and removing it

-- name: lock_out_writers (postgres)
-- Waits for the transactions that have written to the old table, and keeps new ones out.
LOCK TABLE {old} IN SHARE ROW EXCLUSIVE MODE;

-- name: lock_out_writers (mysql)
SET autocommit = 0;
LOCK TABLES {old} WRITE, {outbox} WRITE, {old_outbox_adopted} WRITE;

-- name: lock_out_writers (sqlite)
-- The write transaction has done that already.

-- name: remove_bridge (postgres)
DROP TRIGGER IF EXISTS "{old.name}_outbox_mark" ON {old};
DROP TRIGGER IF EXISTS "{old.name}_outbox_bridge" ON {old};
DROP FUNCTION IF EXISTS {old_outbox_mark}, {old_outbox_bridge}, {old_outbox_is_json};
{drop_ledger};

-- name: remove_bridge (mysql)
-- Each of these commits alone. The mark goes first, or a crash in between would leave rows marked
-- as published that nothing forwards.
DROP TRIGGER IF EXISTS {old_outbox_mark};
DROP TRIGGER IF EXISTS {old_outbox_bridge};
{drop_ledger};

-- name: remove_bridge (sqlite)
DROP TRIGGER IF EXISTS {old_outbox_mark};
DROP TRIGGER IF EXISTS {old_outbox_bridge};
{drop_ledger};
DROP TABLE IF EXISTS {old_outbox_highest};
