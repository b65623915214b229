-- Opening and ending the transaction in which a consumer's own statements run.

-- name: begin (postgres)
-- For the guard alone, which leaves isolation and timeouts as the caller has them.
BEGIN;

-- name: begin (mysql)
{mysql_settings};
START TRANSACTION;

-- name: begin (sqlite)
BEGIN IMMEDIATE;

-- name: begin_for_loop (postgres)
-- The loop must see what other instances have just parked. If its process freezes, the server frees
-- its locks after {seconds}.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = '{seconds}s';
SET LOCAL idle_in_transaction_session_timeout = '{seconds}s';

-- name: begin_for_loop (mysql)
{mysql_settings}, wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds};
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
START TRANSACTION;

-- name: begin_for_loop (sqlite)
BEGIN IMMEDIATE;

-- name: mysql_settings
-- MySQL rolls a deadlock's victim back whole. With autocommit on, a caller who ignored that error
-- would have each later statement commit by itself, without the marker.
--
-- The driver ends the transaction with a plain COMMIT, which completion_type would turn into a new
-- transaction or a closed connection.
SET @inbox_autocommit = @@autocommit, @inbox_wait = @@wait_timeout,
    @inbox_lock_wait = @@innodb_lock_wait_timeout, @inbox_completion = @@completion_type,
    autocommit = 0, completion_type = 0

-- name: restore_settings

-- name: restore_settings (mysql)
SET autocommit = @inbox_autocommit, wait_timeout = @inbox_wait,
    innodb_lock_wait_timeout = @inbox_lock_wait, completion_type = @inbox_completion;
