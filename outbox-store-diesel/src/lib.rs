//! The outbox on diesel and diesel-async: Postgres, MySQL and SQLite.
