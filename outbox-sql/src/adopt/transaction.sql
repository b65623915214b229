-- How adoption's transactions begin and end, on a table that others are using.

-- name: allow_any_plan (postgres)
-- Our sessions forbid scans and sorts, which suits our own tables but not the old one.
SELECT set_config('enable_seqscan', 'on', true), set_config('enable_sort', 'on', true),
       set_config('enable_bitmapscan', 'on', true);

-- name: allow_any_plan

-- name: shorten_lock_waits (postgres)
-- Writers queue behind a request for a lock, so give up soon and try again.
SET LOCAL lock_timeout = '250ms';

-- name: shorten_lock_waits (mysql)
SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1;

-- name: shorten_lock_waits (sqlite)

-- name: lock_out_other_adoptions (postgres)
-- Two runs at once would each find the same rows missing from the ledger. It returns 1 on success.
SELECT 1 FROM {outbox_settings} FOR UPDATE;

-- name: lock_out_other_adoptions (mysql)
-- LOCK TABLES would release a row lock. This one lasts until the connection is closed.
SELECT GET_LOCK('outbox adoption', 1);

-- name: lock_out_other_adoptions (sqlite)
SELECT 1;

-- name: commit_and_unlock
COMMIT;

-- name: commit_and_unlock (mysql)
COMMIT AND NO CHAIN NO RELEASE;
UNLOCK TABLES;
SET autocommit = 1;

-- For the script of `outbox adopt --print`, which runs in a session that is not ours

-- name: begin_script (postgres)
-- A row policy that would hide events becomes an error.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL row_security = off;

-- name: begin_script (mysql)
-- A trigger keeps the sql_mode that it was made under, and a lenient one would cut long ids short.
SET @adopt_sql_mode = @@sql_mode, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION';
BEGIN;

-- name: begin_script (sqlite)
BEGIN IMMEDIATE;

-- name: end_script

-- name: end_script (mysql)
SET sql_mode = @adopt_sql_mode;
